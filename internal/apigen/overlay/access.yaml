doc: "users, groups, roles, API tokens, grants, realms and second factors."

operations:
  GET /access: {name: Index, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /access/acl: {name: ListACL, returns: "[]ACLEntry",
    note: "A caller who may not see the grants gets an empty list."}
  PUT /access/acl: {name: UpdateACL,
    note: "It grants roles, or with Delete revokes them. Either may be repeated. A grant on a path replaces what that path would inherit."}
  GET /access/domains: {name: ListRealms, returns: "[]Realm"}
  POST /access/domains: {name: CreateRealm}
  GET /access/domains/{realm}: {name: GetRealm, returns: Realm}
  PUT /access/domains/{realm}: {name: UpdateRealm}
  DELETE /access/domains/{realm}: {name: DeleteRealm}
  POST /access/domains/{realm}/sync: {name: SyncRealm, returns: task}
  GET /access/groups: {name: ListGroups, returns: "[]Group"}
  POST /access/groups: {name: CreateGroup}
  GET /access/groups/{groupid}: {name: GetGroup, returns: Group}
  PUT /access/groups/{groupid}: {name: UpdateGroup}
  DELETE /access/groups/{groupid}: {name: DeleteGroup}
  GET /access/openid: {name: OpenIDIndex, returns: "[]string", via: Index, note: "It returns the names below that path."}
  POST /access/openid/auth-url: {name: CreateOpenIDAuthURL, returns: string}
  POST /access/openid/login: {name: OpenIDLogin, returns: Ticket}
  PUT /access/password: {name: ChangePassword}
  GET /access/permissions: {name: GetPermissions, returns: "map[string]map[string]bool", prefer: AccessService.Permissions,
    note: "It maps a path to privileges, and each to whether it propagates. A privilege whose value is false is still granted."}
  GET /access/roles: {name: ListRoles, returns: "[]Role"}
  POST /access/roles: {name: CreateRole, note: "The name must not begin with \"pve\", in any letter case."}
  GET /access/roles/{roleid}: {name: GetRole, returns: "map[string]bool", note: "The keys are the role's privileges."}
  PUT /access/roles/{roleid}: {name: UpdateRole, note: "It replaces the privileges, unless Append is true. Without Privs it leaves the role with none."}
  DELETE /access/roles/{roleid}: {name: DeleteRole, note: "Its grants go too."}
  GET /access/tfa: {name: ListTFAUsers, returns: "[]TFAUser"}
  GET /access/tfa/{userid}: {name: ListTFAEntries, returns: "[]TFAEntry"}
  POST /access/tfa/{userid}: {name: CreateTFAEntry, returns: NewTFAEntry}
  GET /access/tfa/{userid}/{id}: {name: GetTFAEntry, returns: TFAEntry}
  PUT /access/tfa/{userid}/{id}: {name: UpdateTFAEntry}
  DELETE /access/tfa/{userid}/{id}: {name: DeleteTFAEntry}
  GET /access/ticket: {name: GetTicket, note: "It does nothing; use [Client.CreateTicket]."}
  POST /access/ticket: {name: CreateTicket, returns: Ticket, note: "A client logs in by itself, and does not need this."}
  GET /access/users: {name: ListUsers, returns: "[]User"}
  POST /access/users: {name: CreateUser}
  GET /access/users/{userid}: {name: GetUser, returns: UserConfig}
  PUT /access/users/{userid}: {name: UpdateUser}
  DELETE /access/users/{userid}: {name: DeleteUser, note: "The user's tokens and grants go too."}
  GET /access/users/{userid}/tfa: {name: GetTFATypes, returns: TFATypes}
  GET /access/users/{userid}/token: {name: ListTokens, returns: "[]Token"}
  GET /access/users/{userid}/token/{tokenid}: {name: GetToken, returns: Token}
  POST /access/users/{userid}/token/{tokenid}: {name: CreateToken, returns: NewToken,
    note: "The secret is in this reply alone: if the reply is lost, delete the token and make it again. With PrivSep, a token has only what is granted to both it and its user."}
  PUT /access/users/{userid}/token/{tokenid}: {name: UpdateToken, returns: Token}
  DELETE /access/users/{userid}/token/{tokenid}: {name: DeleteToken, note: "Its grants go too."}
  PUT /access/users/{userid}/unlock-tfa: {name: UnlockTFA, note: "It reports whether the user was locked out."}
  POST /access/vncticket: {name: VerifyVNCTicket}
  GET /cluster/jobs/realm-sync: {name: ListRealmSyncJobs, returns: "[]RealmSyncJob"}
  GET /cluster/jobs/realm-sync/{id}: {name: GetRealmSyncJob, returns: RealmSyncJob}
  POST /cluster/jobs/realm-sync/{id}: {name: CreateRealmSyncJob}
  PUT /cluster/jobs/realm-sync/{id}: {name: UpdateRealmSyncJob}
  DELETE /cluster/jobs/realm-sync/{id}: {name: DeleteRealmSyncJob}

fields:
  secret: certkey client-key code totp challenge otp tfa-challenge keys value tfa CSRFPreventionToken

structs:
  Realm:
    like: POST_/access/domains
    fields: {string: digest plugin, secret: tfa, none: password check-connection}
  Role: {fields: {list: privs}}
  Group: {fields: {list: users members}}
  User: {fields: {"[]Token": tokens}}
  UserConfig: {fields: {"map[string]Token": tokens}}
  NewToken: {fields: {Token: info}}
  TFAUser: {fields: {"[]TFAEntry": entries}}
  NewTFAEntry: {fields: {"[]secret": recovery}}
  Ticket: {fields: {"map[string]map[string]bool": cap, bool: NeedTFA}}
  RealmSyncJob:
    like: POST_/cluster/jobs/realm-sync/{id}
    fields: {string: type}

enums:
  GranteeType: type=token
  RealmType: type=pam
  TFAType: type=totp
  RealmTFAType: realm=oath
  UserTFAType: user=oath
  LDAPMode: mode
  SyncScope: scope
  TLSVersion: sslversion

rename: {ugid: Grantee, full-tokenid: FullTokenID, sslversion: SSLVersion, TLSVersion=tlsv1: TLSVersion10,
  TLSVersion=tlsv1_1: TLSVersion11, TLSVersion=tlsv1_2: TLSVersion12, TLSVersion=tlsv1_3: TLSVersion13,
  LDAPMode=ldap+starttls: LDAPModeStartTLS}

comments:
  ACLEntry.Path: Where the role is granted
  ACLEntry.Type: What kind of thing the grantee is
  ACRValues: The authentication context classes to ask the OpenID provider for
  Append: Add to the present list, in place of replacing it
  AuthID: The user or token
  AutoCreate: Make a user at the first login
  BaseDN: Where the search for users starts
  BindDN: The account that searches the directory
  Cap: What the web interface should offer, by area and privilege
  CAPath: The path of the trusted certificates on the nodes
  CaseSensitive: Whether letter case matters in user names
  Cert: The path of the client certificate
  CertKey: The path of the client certificate's key
  Challenge: The challenge of a U2F or WebAuthn registration
  CheckConnection: Try to reach the server before saving
  ClientID: The ID at the OpenID provider
  ClientKey: The secret at the OpenID provider
  Code: The authorization code from the OpenID provider
  ConfirmationPassword: The caller's own password
  Created: The Unix time of creation
  CSRFPreventionToken: What writes must send with the ticket
  Default: Whether the login form starts with this realm
  Domain: The Active Directory domain
  DryRun: Report the changes, and make none
  Email: The mail address
  EnableNew: Whether users that a sync adds may log in
  Entries: The user's second factors
  Expire: The Unix time of expiry; 0 is never
  Filter: The LDAP filter that selects users
  FirstName: The given name
  FullTokenID: The ID to log in with, as user@realm!name
  GetPermissionsOptions.Path: Only this path
  Grantee: The user, group or token
  GroupClasses: The LDAP object classes of groups
  GroupDN: Where the search for groups starts
  GroupFilter: The LDAP filter that selects groups
  GroupID: The group's name
  GroupNameAttr: The LDAP attribute that names a group
  Groups: Names of groups
  GroupsAutoCreate: Make the groups that a login claims
  GroupsClaim: The OpenID claim that lists groups
  GroupsOverwrite: Replace a user's groups at each login
  Info: The token's settings
  IssuerURL: The OpenID provider
  Keys: The user's OTP keys, or a mark that second factors exist
  LastName: The family name
  LastRun: The Unix time of the last run
  ListUsersOptions.Enabled: Only the users that are enabled, or only the others
  ListUsersOptions.Full: Include groups and tokens
  Members: The users in the group, as GetGroup gives them
  Mode: How the connection to the directory is secured
  Multiple: Ask for all kinds of second factor
  NeedTFA: Whether the ticket is only good for sending a second factor
  NewFormat: Ignored since version 8
  NewToken.Value: The secret, which is never shown again
  OTP: A one-time code
  Plugin: The Perl module of a built-in realm
  Privs: Privileges, such as "VM.Audit"
  PrivSep: Whether the token needs grants of its own; if false, it has all of its user's
  Prompt: The prompt to ask the OpenID provider for
  Propagate: Whether the grant also holds below the path
  Purge: Also remove the grants of users and groups that have gone
  QueryUserInfo: Also read claims from the provider's userinfo endpoint
  Realm: The realm's name
  RealmType: The type of the user's realm
  Recovery: The recovery keys, which are never shown again
  RedirectURL: Where the OpenID provider sends the browser back to
  RemoveVanished: What to remove when it has left the directory, as "none" or any of "acl;entry;properties"
  RoleID: The role's name
  Roles: Names of roles
  Scope: What a sync reads
  Scopes: The OpenID scopes, with blanks between them
  Secure: Use LDAPS; Mode has replaced it
  Server1: The directory server
  Server2: The server to use when the first fails
  Special: Whether the role is built in
  SSLVersion: The TLS version
  SyncAttributes: Which LDAP attribute fills each of a user's fields, as field=attribute pairs
  SyncDefaultsOptions: The defaults of a sync, as a property string
  TFA: The second factor that the realm demands; for Yubico it holds an API key
  TFAChallenge: The partial ticket that this call answers
  TFALockedUntil: The Unix time until which second factors are refused
  TFATypes.Realm: The second factor that the realm demands
  TFATypes.User: The user's second factor
  TokenID: The token's name, without its user
  Tokens: API tokens
  TOTP: The otpauth URI of a TOTP factor
  TOTPLocked: Whether TOTP is refused after too many failures
  Types: The kinds of second factor that the user has
  UpdateACLOptions.Delete: Revoke the roles, in place of granting them
  UpdateACLOptions.Path: Where the roles apply, such as "/pool/prod"
  UpdateACLOptions.Tokens: Tokens, each as user@realm!name
  UserAttr: The LDAP attribute that names a user
  UserClasses: The LDAP object classes of users
  UserID: The user, as name@realm
  UsernameClaim: The OpenID claim that names a user
  Users: Users, each as name@realm
  Value: The code or response that proves the new factor
  Verify: Whether the server's certificate is checked
