doc: "Ceph's daemons, pools, file systems and flags."

operations:
  GET /cluster/ceph: {name: ClusterIndex, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /cluster/ceph/flags: {name: ListFlags, returns: "[]Flag"}
  PUT /cluster/ceph/flags: {name: UpdateFlags, returns: task}
  GET /cluster/ceph/flags/{flag}: {name: GetFlag}
  PUT /cluster/ceph/flags/{flag}: {name: UpdateFlag}
  GET /cluster/ceph/metadata: {name: GetMetadata, returns: Metadata}
  GET /cluster/ceph/status: {name: GetClusterStatus}
  GET /nodes/{node}/ceph: {name: NodeIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/ceph/cfg: {name: ConfigIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/ceph/cfg/db: {name: ListConfigDB, returns: "[]ConfigEntry"}
  GET /nodes/{node}/ceph/cfg/raw: {name: GetConfigFile}
  GET /nodes/{node}/ceph/cfg/value: {name: GetConfigValues, returns: "map[string]map[string]string"}
  GET /nodes/{node}/ceph/cmd-safety: {name: CheckSafety, returns: SafetyCheck}
  GET /nodes/{node}/ceph/crush: {name: GetCRUSHMap}
  GET /nodes/{node}/ceph/fs: {name: ListFileSystems, returns: "[]FileSystem"}
  POST /nodes/{node}/ceph/fs/{name}: {name: CreateFileSystem, returns: task}
  POST /nodes/{node}/ceph/init: {name: Init}
  GET /nodes/{node}/ceph/log: {name: GetLog, returns: "[]api.LogLine"}
  GET /nodes/{node}/ceph/mds: {name: ListMetadataServers, returns: "[]MetadataServer"}
  POST /nodes/{node}/ceph/mds/{name}: {name: CreateMetadataServer, returns: task}
  DELETE /nodes/{node}/ceph/mds/{name}: {name: DestroyMetadataServer, returns: task}
  GET /nodes/{node}/ceph/mgr: {name: ListManagers, returns: "[]Manager"}
  POST /nodes/{node}/ceph/mgr/{id}: {name: CreateManager, returns: task}
  DELETE /nodes/{node}/ceph/mgr/{id}: {name: DestroyManager, returns: task}
  GET /nodes/{node}/ceph/mon: {name: ListMonitors, returns: "[]Monitor"}
  POST /nodes/{node}/ceph/mon/{monid}: {name: CreateMonitor, returns: task}
  DELETE /nodes/{node}/ceph/mon/{monid}: {name: DestroyMonitor, returns: task}
  GET /nodes/{node}/ceph/osd: {name: GetOSDTree}
  POST /nodes/{node}/ceph/osd: {name: CreateOSD, returns: task}
  GET /nodes/{node}/ceph/osd/{osdid}: {name: OSDIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  DELETE /nodes/{node}/ceph/osd/{osdid}: {name: DestroyOSD, returns: task}
  POST /nodes/{node}/ceph/osd/{osdid}/in: {name: MarkOSDIn}
  GET /nodes/{node}/ceph/osd/{osdid}/lv-info: {name: GetOSDVolume, returns: OSDVolume}
  GET /nodes/{node}/ceph/osd/{osdid}/metadata: {name: GetOSDMetadata, returns: OSDMetadata}
  POST /nodes/{node}/ceph/osd/{osdid}/out: {name: MarkOSDOut}
  POST /nodes/{node}/ceph/osd/{osdid}/scrub: {name: ScrubOSD}
  GET /nodes/{node}/ceph/pool: {name: ListPools, returns: "[]Pool"}
  POST /nodes/{node}/ceph/pool: {name: CreatePool, returns: task}
  GET /nodes/{node}/ceph/pool/{name}: {name: PoolIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  PUT /nodes/{node}/ceph/pool/{name}: {name: UpdatePool, returns: task}
  DELETE /nodes/{node}/ceph/pool/{name}: {name: DestroyPool, returns: task}
  GET /nodes/{node}/ceph/pool/{name}/status: {name: GetPoolStatus, returns: PoolStatus}
  POST /nodes/{node}/ceph/restart: {name: RestartServices, returns: task, narrows: service}
  GET /nodes/{node}/ceph/rules: {name: ListCRUSHRules, returns: "[]CRUSHRule"}
  POST /nodes/{node}/ceph/start: {name: StartServices, returns: task, narrows: service}
  GET /nodes/{node}/ceph/status: {name: GetNodeStatus}
  POST /nodes/{node}/ceph/stop: {name: StopServices, returns: task, narrows: service}

fields:
  int: size

structs:
  ConfigEntry: {fields: {secret: value}} # the manager's modules keep their passwords there
  OSDDevice: {fields: {int64: size}}
  Metadata: {fields: {"map[string]DaemonMetadata": mds mgr mon, "map[string]NodeMetadata": node, "[]raw": osd}}
  NodeMetadata: {fields: {Version: version}}
  Version: {fields: {"[]string": parts}}
  Monitor: {fields: {string: host, bool: direxists service}}
  MetadataServer: {fields: {string: name}}
  Manager: {fields: {string: name}}
  OSDMetadata: {fields: {"[]OSDDevice": devices, OSD: osd}}
  PoolStatus: {fields: {"[]string": application_list}}

enums:
  FlagName: flag name
  MetadataScope: scope
  SafetyAction: action
  ServiceType: service
  Application: application
  AutoscaleMode: pg_autoscale_mode
  DeviceRole: device type=wal
  PoolType: type=erasure

words: PG PGP RBD RGW WAL DB HB GMT KB CRUSH CephX ECProfile ObjectStore MonID OSDs

comments:
  Action: What would be done to the daemon
  Addr: The daemon's address
  Addrs: The daemon's addresses
  AddStorage: Also define a storage for it
  AddStorages: Also define a storage for it
  Application: What the pool is for
  ApplicationList: What the pool is for
  ApplicationMetadata: The settings of each application
  AutoscaleStatus: The autoscaler's view of the pool
  BackAddr: The address on the cluster network
  BuildCommit: The commit that it was built from
  BytesUsed: Bytes in use
  CanUpdateAtRuntime: Whether a change needs no restart
  CephRelease: The name of Ceph's release
  CephVersion: Ceph's version, in full
  CephVersionShort: Ceph's version number
  Cleanup: Also wipe the disk
  ClusterNetwork: The network for replication, as a CIDR
  ConfigKeys: The settings to read, each as section:key, with semicolons between them
  CreationTime: When the volume was made
  CRUSHDeviceClass: The device class, such as "ssd"
  CRUSHRule: The rule that places the data
  CRUSHRuleName: The rule that places the data
  DataPool: The pool for the files' data
  DBDev: The block device for the database
  DBDevSize: The size of the database, in GiB
  Deep: Also compare the data
  Dev: The block device
  Device: What the device is for
  Devices: The block devices
  DevNode: The path of the block device
  DirExists: Whether its directory is on the node
  DisableCephX: Turn off Ceph's authentication
  Encrypted: Encrypt the OSD
  ErasureCoding: Makes an erasure-coded pool
  FastRead: Whether reads go to all shards at once
  FrontAddr: The address on the public network
  HashPSPool: Whether the pool's ID is hashed into placement
  HBBackAddr: The heartbeat address on the cluster network
  HBFrontAddr: The heartbeat address on the public network
  HotStandby: Keep the standby's cache warm
  LVName: The logical volume
  LVPath: The path of the logical volume
  LVSize: The size in bytes
  LVUUID: The UUID of the logical volume
  Mask: The daemons that the setting is limited to
  MDS: The metadata servers
  MemSwapKB: Swap, in KiB
  MemTotalKB: Memory, in KiB
  MemUsage: Memory in use, in bytes
  Metadata.Node: The nodes
  MetadataPool: The pool for the files' metadata
  Mgr: The managers
  MinSize: The number of copies below which I/O stops
  Mon: The monitors
  MonAddress: The addresses to listen on
  Network: The public network, as a CIDR
  NoBackfill: Suspend backfilling
  NoDeepScrub: Suspend deep scrubbing
  NoDelete: Whether the pool is safe from deletion
  NoDown: Do not mark OSDs down
  NoIn: Do not mark OSDs in when they start
  NoOut: Do not mark OSDs out
  NoPGChange: Whether the number of placement groups is fixed
  NoRebalance: Suspend rebalancing
  NoRecover: Suspend recovery
  NoScrub: Suspend scrubbing
  NoSizeChange: Whether the number of copies is fixed
  NoTierAgent: Suspend cache tiering
  NoUp: Do not let OSDs start
  OSD: What Ceph knows of the OSD
  OSDData: The OSD's directory
  OSDDevice.Size: The size in bytes
  OSDObjectStore: The kind of object store
  OSDsPerDevice: The number of OSDs on the device
  Parts: The numbers of the version
  Pause: Suspend reads and writes
  PercentUsed: The share in use
  PGAutoscaleMode: Whether Ceph adjusts the number of placement groups
  PGBits: No longer used
  PGNum: The number of placement groups
  PGNumFinal: The number of placement groups that Ceph is aiming for
  PGNumMin: The fewest placement groups
  PGPNum: The number of placement groups that placement uses
  Pool: The pool's number
  PoolName: The pool's name
  Quorum: Whether the monitor is in the quorum
  Rank: The daemon's rank
  RemoveECProfile: Also remove the erasure code profile
  RemoveStorages: Also remove the storages that use the pool
  Safe: Whether the action keeps the data available
  Scope: How much to return
  Section: The section of the config
  Service: The kind of daemon, or such as "osd.1" where one can be named
  Service.bool: Whether the node has a unit for it
  Size: The number of copies
  StandbyReplay: Whether the standby keeps its cache warm
  Statistics: The pool's usage
  Str: The version as text
  SupportDiscard: Whether the device can discard
  TargetSize: How large the autoscaler should assume the pool will grow
  TargetSizeRatio: The expected share of the pool, for the autoscaler
  UseGMTHitset: Whether hit sets are timed in GMT
  Verbose: Include statistics
  VGName: The volume group
  WALDev: The block device for the write-ahead log
  WALDevSize: The size of the write-ahead log, in GiB
  WriteFadviseDontneed: Whether writes bypass the cache
