doc: "ACME accounts and challenge plugins, and the ordering of a node's certificate."

operations:
  GET /cluster/acme: {name: Index, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /cluster/acme/account: {name: ListAccounts, returns: "[]string", via: Index}
  POST /cluster/acme/account: {name: RegisterAccount, returns: task}
  GET /cluster/acme/account/{name}: {name: GetAccount, returns: Account}
  PUT /cluster/acme/account/{name}: {name: UpdateAccount, returns: task}
  DELETE /cluster/acme/account/{name}: {name: DeactivateAccount, returns: task}
  GET /cluster/acme/challenge-schema: {name: ListChallengeSchemas, returns: "[]ChallengeSchema"}
  GET /cluster/acme/directories: {name: ListDirectories, returns: "[]Directory"}
  GET /cluster/acme/meta: {name: GetDirectoryMeta, returns: DirectoryMeta}
  GET /cluster/acme/plugins: {name: ListPlugins, returns: "[]Plugin"}
  POST /cluster/acme/plugins: {name: CreatePlugin}
  GET /cluster/acme/plugins/{id}: {name: GetPlugin, returns: Plugin}
  PUT /cluster/acme/plugins/{id}: {name: UpdatePlugin}
  DELETE /cluster/acme/plugins/{id}: {name: DeletePlugin}
  GET /cluster/acme/tos: {name: GetTermsOfService}
  GET /nodes/{node}/certificates/acme: {name: NodeIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  POST /nodes/{node}/certificates/acme/certificate: {name: OrderCertificate, returns: task}
  PUT /nodes/{node}/certificates/acme/certificate: {name: RenewCertificate, returns: task}
  DELETE /nodes/{node}/certificates/acme/certificate: {name: RevokeCertificate, returns: task}

fields:
  secret: data eab-hmac-key
  string: api

structs:
  Account: {fields: {raw: account}}

enums: {ChallengeType: type=standalone}

comments:
  Account: The account as the CA describes it
  API: The DNS provider, by its ID in ListChallengeSchemas
  CAAIdentities: The names by which the CA knows itself in CAA records
  Contact: Mail addresses
  Data: The provider's credentials as KEY=value lines, in Base64 when they are sent
  Directory: The URL of the CA's directory
  EABHMACKey: The key for external account binding
  EABKID: The key ID for external account binding
  ExternalAccountRequired: Whether the CA demands external account binding
  Location: The account's URL
  Plugin: The plugin's ID
  Schema: The fields that the provider's credentials have
  TermsOfService: The URL of the CA's terms
  TOS: The URL of the terms that were accepted
  TOSURL: The URL of the CA's terms; sending it accepts them
  ValidationDelay: Seconds to wait for DNS before validation
  Website: The CA's home page
