doc: "the cluster's members, resources, settings and log, and actions on many guests."

operations:
  GET /cluster: {name: Index, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /cluster/bulk-action: {name: BulkActionIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /cluster/bulk-action/guest: {name: BulkGuestIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  POST /cluster/bulk-action/guest/migrate: {name: MigrateGuests, returns: task, narrows: vms}
  POST /cluster/bulk-action/guest/shutdown: {name: ShutdownGuests, returns: task, narrows: vms}
  POST /cluster/bulk-action/guest/start: {name: StartGuests, returns: task, narrows: vms}
  POST /cluster/bulk-action/guest/suspend: {name: SuspendGuests, returns: task, narrows: vms}
  GET /cluster/config: {name: ConfigIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  POST /cluster/config: {name: Create, returns: task, note: "It makes the node a cluster of one."}
  GET /cluster/config/apiversion: {name: GetJoinAPIVersion}
  GET /cluster/config/join: {name: GetJoinInfo, returns: JoinInfo}
  POST /cluster/config/join: {name: Join, returns: task}
  GET /cluster/config/nodes: {name: ListNodes, returns: "[]Node",
    note: "They are those of corosync's config; a standalone node has none."}
  POST /cluster/config/nodes/{node}: {name: AddNode, returns: AddedNode}
  DELETE /cluster/config/nodes/{node}: {name: RemoveNode}
  GET /cluster/config/qdevice: {name: GetQDeviceStatus, returns: "map[string]string"}
  GET /cluster/config/totem: {name: GetTotem}
  GET /cluster/jobs: {name: JobsIndex, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /cluster/jobs/schedule-analyze: {name: AnalyzeSchedule, returns: "[]ScheduledRun"}
  GET /cluster/log: {name: GetLog, returns: "[]LogEntry"}
  GET /cluster/nextid: {name: GetNextID, note: "The ID is not reserved, so two callers may get the same one."}
  GET /cluster/options: {name: GetSettings, returns: Settings}
  PUT /cluster/options: {name: UpdateSettings}
  GET /cluster/resources: {name: ListResources, returns: "[]Resource", via: NeverNull, prefer: ClusterService.Resources,
    note: "Names, states and figures are about ten seconds old."}
  GET /cluster/status: {name: GetStatus, returns: "[]StatusEntry"}
  GET /cluster/tasks: {name: ListTasks, returns: "[]Task",
    note: "It has the running tasks and the most recent ones of each node."}
  GET /version: {name: GetVersion, returns: Version}

fields:
  secret: corosync_authkey http_proxy

structs:
  Settings:
    like: PUT_/cluster/options
    fields: {list: allowed-tags registered-tags, CRSSettings: crs, HASettings: ha, MigrationSettings: migration,
      NextIDSettings: next-id, NotifySettings: notify, ReplicationSettings: replication, TagStyle: tag-style, U2FSettings: u2f,
      UserTagAccess: user-tag-access, WebAuthnSettings: webauthn}
  Resource: {fields: {list: tags content}}
  JoinInfo: {fields: {"[]Node": nodelist}}
  Node: {fields: {string: ring1_addr}}
  LogEntry: {fields: {string: id msg node tag user, int: pid pri, int64: time uid}}
  Task: {fields: {string: id node status tokenid type user, int64: starttime endtime, bool: saved}}

enums:
  Console: console
  Fencing: fencing=watchdog
  NotifyWhen: fencing=never replication=never
  RebalanceMethod: ha-auto-rebalance-method
  Language: language
  NetworkType: network-type
  ResourceType: type=openvz
  ResourceFilter: type=vm
  StatusType: type=cluster
  MigrationType: type=insecure
  ShutdownPolicy: shutdown_policy
  Scheduler: ha
  PackageUpdates: package-updates
  TagOrdering: ordering
  TagShape: shape
  UserAllow: user-allow

rename: {pri: Priority, msg: Message, Language=ca: LanguageCa}

words: ZhCN ZhTW TOPSIS

comments:
  AllowedTags: The tags that the caller may use
  AllowSubdomains: Whether subdomains of the origin are accepted
  APIVersion: The join protocol of the new node
  AppID: The U2F application's URL
  BWLimit: Default bandwidth limits, in KiB/s for each kind of operation
  CaseSensitive: Whether letter case matters in tags
  CgroupMode: The node's cgroup version
  ColorMap: The colours of tags
  ConfigDigest: The digest of corosync's config
  ConsentText: Text to show before a login
  Console: The default console viewer
  CorosyncAuthKey: The cluster's key
  CorosyncConf: The cluster's corosync config
  CRS: How resources are scheduled
  CRSSettings.HA: The scheduler for HA
  EmailFrom: The sender of notifications
  Fencing: How HA fences a node
  Fingerprint: The SHA-256 fingerprint of the member's certificate
  HAAutoRebalance: Move HA resources to even out the load
  HAAutoRebalanceHoldDuration: The rounds for which an imbalance must last
  HAAutoRebalanceMargin: The least gain for which a resource is moved
  HAAutoRebalanceMethod: How moves are scored
  HAAutoRebalanceThreshold: The imbalance at which resources are moved
  HARebalanceOnStart: Choose the best node when an HA resource starts
  HAState: The state under HA
  HTTPProxy: The proxy for downloads, whose URL may hold a password
  Iterations: The number of runs to return
  Language: The default language of the web interface
  Link: The node's corosync links
  Local: Whether this node answered
  Lower: The lowest VMID to offer
  MACPrefix: The prefix of generated MAC addresses
  Max: The most entries to return
  MigrateGuestsOptions.Online: Migrate running guests too
  Migration: The network and the encryption of migrations
  MigrationUnsecure: Migration has replaced it
  Network: The network
  NetworkType: The kind of network
  NewNodeIP: The address of the new node
  NextID: The range of the VMIDs that GetNextID offers
  NodeID: The node's number in corosync
  NodeList: The members
  Notify: Which notifications are sent
  NotifySettings.Fencing: When fencing is reported
  NotifySettings.Replication: When a failed replication is reported
  Online: Whether the node is up
  Ordering: How tags are sorted
  Origin: The URL of the web interface
  PackageUpdates: When package updates are reported
  PluginType: The storage's type
  PreferredNode: The member to join through
  Priority: The syslog priority
  Protocol: The fabric's protocol
  PVEAddr: The node's address
  PVEFP: The SHA-256 fingerprint of the node's certificate
  Quorate: Whether the cluster has a majority
  QuorumVotes: The node's votes
  RegisteredTags: Tags that only a caller with Sys.Modify on / may set
  Replication: The network and the encryption of replication
  Resource.Disk: Bytes in use
  Ring0Addr: The address of corosync's link 0
  Ring1Addr: The address of corosync's link 1
  RP: The name of the relying party
  Saved: Whether the task is in the node's archive
  SDN: The SDN zone
  Shape: How tags are drawn
  ShutdownPolicy: What happens to HA resources when their node shuts down
  StateStorage: Where the memory is saved
  StatusEntry.Nodes: The number of nodes
  Tag: The program that logged it
  TagStyle: How tags are shown
  TargetFencing: No longer used
  TargetPackageUpdates: No longer used
  TargetReplication: No longer used
  Timestamp: The Unix time
  ToDisk: Save the memory, and stop the VMs
  TokenCoefficient: Milliseconds that each node adds to corosync's token timeout
  Totem: The totem section of corosync's config
  U2F: The U2F settings
  UID: The entry's number on its node
  Upper: The VMID above the highest to offer
  UserAllow: Which tags users may set
  UserAllowList: The tags that users may set, with semicolons between them
  UserTagAccess: Which tags users may set
  UTC: The time as text
  VMs: The guests
  Votes: The node's votes
  Warnings: What to look at
  WebAuthn: The WebAuthn settings
  ZoneType: The SDN zone's type
