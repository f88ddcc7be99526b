doc: "metric servers, and the export of metrics."

operations:
  GET /cluster/metrics: {name: Index, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /cluster/metrics/export: {name: Export, returns: Series}
  GET /cluster/metrics/server: {name: ListServers, returns: "[]Server"}
  GET /cluster/metrics/server/{id}: {name: GetServer, returns: Server}
  POST /cluster/metrics/server/{id}: {name: CreateServer}
  PUT /cluster/metrics/server/{id}: {name: UpdateServer}
  DELETE /cluster/metrics/server/{id}: {name: DeleteServer}

fields:
  secret: token otel-headers

structs:
  Server: {like: "POST_/cluster/metrics/server/{id}"}
  Series: {fields: {"[]Point": data}}

enums:
  Compression: otel-compression
  InfluxDBProtocol: influxdbproto
  MetricType: type=gauge
  OTelProtocol: otel-protocol
  Protocol: proto
  ServerType: type=graphite

words: OTel InfluxDB OpenTelemetry

comments:
  APIPathPrefix: A path before InfluxDB's API, for a reverse proxy
  Bucket: The InfluxDB bucket or database
  Data: The measurements
  History: Also return the last half hour
  InfluxDBProto: How InfluxDB is reached
  LocalOnly: Only the node that answers
  MaxBodySize: The largest request to InfluxDB, in bytes
  Metric: The name of what was measured
  NodeList: Only these nodes, with commas between them
  Organization: The InfluxDB organization
  OTelCompression: How requests to the collector are compressed
  OTelHeaders: Further HTTP headers, as JSON in Base64
  OTelMaxBodySize: The largest request to the collector, in bytes
  OTelPath: The path at the collector
  OTelProtocol: How the collector is reached
  OTelResourceAttributes: Further attributes, as JSON in Base64
  OTelTimeout: Seconds to wait for the collector
  OTelVerifySSL: Whether the collector's certificate is checked
  Path: The root of the Graphite path
  Proto: How Graphite is reached
  StartTime: Only measurements after this Unix time
  Timestamp: The Unix time of the measurement
  Token: The InfluxDB token
  VerifyCertificate: Whether InfluxDB's certificate is checked
