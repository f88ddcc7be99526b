doc: "containers. Their firewall is in package firewall."

operations:
  GET /nodes/{node}/lxc: {name: List, returns: "[]Status", via: NeverNull}
  POST /nodes/{node}/lxc: {name: Create, prefer: ContainerService.Create, returns: task,
    note: "With Restore it restores the backup that OSTemplate names. With Force too it destroys every volume of the container, also one that the backup lacks: see [proxmox.ContainerService.Restore]."}
  GET /nodes/{node}/lxc/{vmid}: {name: Index, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  DELETE /nodes/{node}/lxc/{vmid}: {name: Destroy, prefer: ContainerService.Destroy, returns: task,
    note: "It deletes the guest and the volumes that it owns."}
  POST /nodes/{node}/lxc/{vmid}/clone: {name: Clone, prefer: ContainerService.Clone, returns: task}
  GET /nodes/{node}/lxc/{vmid}/config: {name: GetConfig, prefer: ContainerService.Config, returns: Config, via: NeverNull}
  PUT /nodes/{node}/lxc/{vmid}/config: {name: UpdateConfig, prefer: ContainerService.Update}
  GET /nodes/{node}/lxc/{vmid}/feature: {name: CheckFeature, returns: FeatureCheck}
  GET /nodes/{node}/lxc/{vmid}/interfaces: {name: ListInterfaces, prefer: ContainerService.Interfaces, returns: "[]Interface"}
  GET /nodes/{node}/lxc/{vmid}/migrate: {name: CheckMigration, returns: MigrationCheck}
  POST /nodes/{node}/lxc/{vmid}/migrate: {name: Migrate, prefer: ContainerService.Migrate, returns: task,
    note: "Under HA the task ends once the request is queued."}
  POST /nodes/{node}/lxc/{vmid}/move_volume: {name: MoveVolume, prefer: ContainerService.MoveVolume, returns: task}
  POST /nodes/{node}/lxc/{vmid}/mtunnel: {name: CreateMigrationTunnel, returns: MigrationTunnel}
  GET /nodes/{node}/lxc/{vmid}/mtunnelwebsocket: {name: GetMigrationWebSocket, returns: MigrationWebSocket,
    note: "It is a plain request, and does not open the WebSocket."}
  GET /nodes/{node}/lxc/{vmid}/pending: {name: ListPending, returns: "[]PendingChange"}
  POST /nodes/{node}/lxc/{vmid}/remote_migrate: {name: RemoteMigrate, returns: task}
  PUT /nodes/{node}/lxc/{vmid}/resize: {name: Resize, prefer: ContainerService.Resize, returns: task}
  GET /nodes/{node}/lxc/{vmid}/rrd: {name: GetRRDGraph, returns: RRDGraph,
    note: "It draws a PNG file on the node; see [Client.GetRRDData] for the figures."}
  GET /nodes/{node}/lxc/{vmid}/rrddata: {name: GetRRDData, returns: "[]api.Sample"}
  GET /nodes/{node}/lxc/{vmid}/snapshot: {name: ListSnapshots, returns: "[]Snapshot"}
  POST /nodes/{node}/lxc/{vmid}/snapshot: {name: CreateSnapshot, prefer: ContainerService.CreateSnapshot, returns: task}
  GET /nodes/{node}/lxc/{vmid}/snapshot/{snapname}: {name: SnapshotIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  DELETE /nodes/{node}/lxc/{vmid}/snapshot/{snapname}: {name: DeleteSnapshot, prefer: ContainerService.DeleteSnapshot, returns: task}
  GET /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/config: {name: GetSnapshotConfig, returns: Config}
  PUT /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/config: {name: UpdateSnapshotConfig}
  POST /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/rollback: {name: RollbackSnapshot, prefer: ContainerService.RollbackSnapshot, returns: task}
  POST /nodes/{node}/lxc/{vmid}/spiceproxy: {name: CreateSPICEProxy, returns: SPICEProxy}
  GET /nodes/{node}/lxc/{vmid}/status: {name: StatusIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/lxc/{vmid}/status/current: {name: GetStatus, returns: Status}
  POST /nodes/{node}/lxc/{vmid}/status/reboot: {name: Reboot, returns: task}
  POST /nodes/{node}/lxc/{vmid}/status/resume: {name: Resume, returns: task}
  POST /nodes/{node}/lxc/{vmid}/status/shutdown: {name: Shutdown, returns: task,
    note: "Under HA the task ends once the request is queued."}
  POST /nodes/{node}/lxc/{vmid}/status/start: {name: Start, returns: task,
    note: "Under HA the task ends once the request is queued."}
  POST /nodes/{node}/lxc/{vmid}/status/stop: {name: Stop, returns: task,
    note: "Under HA the task ends once the request is queued."}
  POST /nodes/{node}/lxc/{vmid}/status/suspend: {name: Suspend, returns: task}
  POST /nodes/{node}/lxc/{vmid}/template: {name: MakeTemplate, prefer: ContainerService.MakeTemplate,
    note: "The server converts the volumes in a task that it does not name, so they may not be ready when this returns."}
  POST /nodes/{node}/lxc/{vmid}/termproxy: {name: CreateTermProxy, returns: TermProxy}
  POST /nodes/{node}/lxc/{vmid}/vncproxy: {name: CreateVNCProxy, returns: VNCProxy}
  GET /nodes/{node}/lxc/{vmid}/vncwebsocket: {name: GetVNCWebSocket, returns: VNCWebSocket,
    note: "It is a plain request, and does not open the WebSocket."}

fields:
  secret: env target-endpoint
  string: disk volume target-volume

structs:
  RRDGraph: {fields: {string: image}}
  Config: {fields: {string: parent snapstate, int64: snaptime, "[][]secret": lxc}}
  PendingChange: {fields: {secret: value pending}} # the key may be env
  Status: {fields: {list: tags, string: type, int: pid, int64: swap, HAStatus: ha, float64: pressurecpufull}}
  HAStatus: {fields: {bool: managed, string: state group}}
  Snapshot: {fields: {bool: running, string: digest snapstate}}
  MigrationCheck: {fields: {"map[string]Obstacles": not-allowed-nodes}}
  Obstacles: {fields: {"[]HABlocker": blocking-ha-resources}}
  Interface: {fields: {"[]IPAddress": ip-addresses}}
  SPICEProxy: {fields: {string: ca host-subject title}}

enums: {Arch: arch, BlockCause: cause, ConsoleMode: cmode, Feature: feature, Lock: lock, OSType: ostype, State: status}

words: ArchLinux CentOS NixOS OpenSUSE

comments:
  CMode: What the console shows
  Console: Attach /dev/console
  Cores: The number of cores; all of them if it is unset
  Debug: Log more at the start
  Dev: Devices of the host
  Disk: The volume, as "rootfs" or such as "mp0"
  Entrypoint: The command that runs as init
  Env: The environment, as NAME=value pairs with NUL between them
  Features: What the container may do beyond the default
  HardwareAddress: The MAC address
  HWAddr: The MAC address
  IgnoreUnpackErrors: Go on if the template unpacks with errors
  Inet: An IPv4 address, as a CIDR
  Inet6: An IPv6 address, as a CIDR
  LXC: Raw LXC settings, each as a key and a value
  MaxSwap: Swap, in bytes
  MP: Mount points
  OSTemplate: The volume of the template, or of the backup to restore
  Password: The password of root in the container
  Restart: Stop a running container, and start it on the target
  Restore: OSTemplate is a backup
  RootFS: The root volume
  SSHPublicKeys: Keys for root, one on each line
  Status.Disk: Bytes in use on the root volume
  Status.Swap: Swap in use, in bytes
  Swap: Swap, in MiB
  TargetVolume: The key of the volume in the target container
  TTY: The number of terminals
  Unprivileged: Map the container's users to unprivileged ones
  Volume: The volume, as "rootfs" or such as "mp0"
