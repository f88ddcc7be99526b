doc: "notification endpoints and matchers."

operations:
  GET /cluster/notifications: {name: Index, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /cluster/notifications/endpoints: {name: EndpointsIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /cluster/notifications/endpoints/gotify: {name: ListGotifyEndpoints, returns: "[]GotifyEndpoint"}
  POST /cluster/notifications/endpoints/gotify: {name: CreateGotifyEndpoint}
  GET /cluster/notifications/endpoints/gotify/{name}: {name: GetGotifyEndpoint, returns: GotifyEndpoint}
  PUT /cluster/notifications/endpoints/gotify/{name}: {name: UpdateGotifyEndpoint}
  DELETE /cluster/notifications/endpoints/gotify/{name}: {name: DeleteGotifyEndpoint}
  GET /cluster/notifications/endpoints/sendmail: {name: ListSendmailEndpoints, returns: "[]SendmailEndpoint"}
  POST /cluster/notifications/endpoints/sendmail: {name: CreateSendmailEndpoint}
  GET /cluster/notifications/endpoints/sendmail/{name}: {name: GetSendmailEndpoint, returns: SendmailEndpoint}
  PUT /cluster/notifications/endpoints/sendmail/{name}: {name: UpdateSendmailEndpoint}
  DELETE /cluster/notifications/endpoints/sendmail/{name}: {name: DeleteSendmailEndpoint}
  GET /cluster/notifications/endpoints/smtp: {name: ListSMTPEndpoints, returns: "[]SMTPEndpoint"}
  POST /cluster/notifications/endpoints/smtp: {name: CreateSMTPEndpoint}
  GET /cluster/notifications/endpoints/smtp/{name}: {name: GetSMTPEndpoint, returns: SMTPEndpoint}
  PUT /cluster/notifications/endpoints/smtp/{name}: {name: UpdateSMTPEndpoint}
  DELETE /cluster/notifications/endpoints/smtp/{name}: {name: DeleteSMTPEndpoint}
  GET /cluster/notifications/endpoints/webhook: {name: ListWebhookEndpoints, returns: "[]WebhookEndpoint"}
  POST /cluster/notifications/endpoints/webhook: {name: CreateWebhookEndpoint}
  GET /cluster/notifications/endpoints/webhook/{name}: {name: GetWebhookEndpoint, returns: WebhookEndpoint}
  PUT /cluster/notifications/endpoints/webhook/{name}: {name: UpdateWebhookEndpoint}
  DELETE /cluster/notifications/endpoints/webhook/{name}: {name: DeleteWebhookEndpoint}
  GET /cluster/notifications/matcher-field-values: {name: ListMatcherFieldValues, returns: "[]MatcherFieldValue"}
  GET /cluster/notifications/matcher-fields: {name: ListMatcherFields, returns: "[]MatcherField"}
  GET /cluster/notifications/matchers: {name: ListMatchers, returns: "[]Matcher"}
  POST /cluster/notifications/matchers: {name: CreateMatcher}
  GET /cluster/notifications/matchers/{name}: {name: GetMatcher, returns: Matcher}
  PUT /cluster/notifications/matchers/{name}: {name: UpdateMatcher}
  DELETE /cluster/notifications/matchers/{name}: {name: DeleteMatcher}
  GET /cluster/notifications/targets: {name: ListTargets, returns: "[]Target"}
  POST /cluster/notifications/targets/{name}/test: {name: TestTarget}

fields:
  secret: token url
  "[]secret": secret header

enums: {HTTPMethod: method, MatchMode: mode=all, Origin: origin, SMTPMode: mode=tls, TargetType: type}

words: StartTLS

comments:
  Author: The sender's name
  Body: The template of the request's body, in Base64
  Field: The name of a field of notifications
  FromAddress: The sender's address
  Header: HTTP headers, each as name=NAME,value=BASE64
  InvertMatch: Match what the rules do not
  MailToUser: Users to whose addresses mail goes
  MatchCalendar: The times that match, such as "mon..fri 9-17"
  MatchField: Rules such as "exact:type=vzdump"
  MatchSeverity: The severities that match
  Method: The HTTP method
  Mode.MatchMode: Whether all rules must match, or any
  Mode.SMTPMode: How the connection is secured
  Origin: Whether it is built in
  Secret: Values for the templates, each as name=NAME,value=BASE64; replies have only the names
  Target: The endpoints to notify
  Token: The Gotify token
  URL: The template of the URL, which often holds a token
