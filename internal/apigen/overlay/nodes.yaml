doc: "a node's status, network, disks, hardware, packages, services, certificates and tasks."

operations:
  GET /nodes: {name: List, returns: "[]Node", via: NeverNull}
  GET /nodes/{node}: {name: Index, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /nodes/{node}/aplinfo: {name: ListAppliances, returns: "[]Appliance"}
  POST /nodes/{node}/aplinfo: {name: DownloadAppliance, returns: task}
  GET /nodes/{node}/apt: {name: APTIndex, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /nodes/{node}/apt/changelog: {name: GetPackageChangelog}
  GET /nodes/{node}/apt/repositories: {name: GetRepositories, returns: Repositories}
  POST /nodes/{node}/apt/repositories: {name: UpdateRepository}
  PUT /nodes/{node}/apt/repositories: {name: AddRepository}
  GET /nodes/{node}/apt/update: {name: ListPackageUpdates, returns: "[]Package"}
  POST /nodes/{node}/apt/update: {name: RefreshPackages, returns: task,
    note: "It fetches the package lists, and installs nothing."}
  GET /nodes/{node}/apt/versions: {name: ListPackageVersions, returns: "[]Package"}
  GET /nodes/{node}/capabilities: {name: CapabilitiesIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/capabilities/qemu: {name: QEMUCapabilitiesIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/capabilities/qemu/cpu: {name: ListCPUModels, returns: "[]CPUModel"}
  GET /nodes/{node}/capabilities/qemu/cpu-flags: {name: ListCPUFlags, returns: "[]CPUFlag"}
  GET /nodes/{node}/capabilities/qemu/machines: {name: ListMachines, returns: "[]Machine"}
  GET /nodes/{node}/capabilities/qemu/migration: {name: GetMigrationCapabilities, returns: MigrationCapabilities}
  GET /nodes/{node}/certificates: {name: CertificatesIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  POST /nodes/{node}/certificates/custom: {name: UploadCustomCertificate, returns: Certificate}
  DELETE /nodes/{node}/certificates/custom: {name: DeleteCustomCertificate}
  GET /nodes/{node}/certificates/info: {name: ListCertificates, returns: "[]Certificate"}
  GET /nodes/{node}/config: {name: GetConfig, returns: Config}
  PUT /nodes/{node}/config: {name: UpdateConfig}
  GET /nodes/{node}/disks: {name: DisksIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/disks/directory: {name: ListDirectories, returns: "[]Directory"}
  POST /nodes/{node}/disks/directory: {name: CreateDirectory, returns: task}
  DELETE /nodes/{node}/disks/directory/{name}: {name: DeleteDirectory, returns: task}
  POST /nodes/{node}/disks/initgpt: {name: InitGPT, returns: task}
  GET /nodes/{node}/disks/list: {name: ListDisks, returns: "[]Disk"}
  GET /nodes/{node}/disks/lvm: {name: GetVolumeGroups, returns: VolumeGroups}
  POST /nodes/{node}/disks/lvm: {name: CreateVolumeGroup, returns: task}
  DELETE /nodes/{node}/disks/lvm/{name}: {name: DeleteVolumeGroup, returns: task}
  GET /nodes/{node}/disks/lvmthin: {name: ListThinPools, returns: "[]ThinPool"}
  POST /nodes/{node}/disks/lvmthin: {name: CreateThinPool, returns: task}
  DELETE /nodes/{node}/disks/lvmthin/{name}: {name: DeleteThinPool, returns: task}
  GET /nodes/{node}/disks/smart: {name: GetSMART, returns: SMART}
  PUT /nodes/{node}/disks/wipedisk: {name: WipeDisk, returns: task, note: "It erases the disk or partition."}
  GET /nodes/{node}/disks/zfs: {name: ListZFSPools, returns: "[]ZFSPool"}
  POST /nodes/{node}/disks/zfs: {name: CreateZFSPool, returns: task}
  GET /nodes/{node}/disks/zfs/{name}: {name: GetZFSPool, returns: ZFSPoolStatus}
  DELETE /nodes/{node}/disks/zfs/{name}: {name: DeleteZFSPool, returns: task}
  GET /nodes/{node}/dns: {name: GetDNS, returns: DNS}
  PUT /nodes/{node}/dns: {name: UpdateDNS, note: "It replaces all the settings."}
  POST /nodes/{node}/execute: {name: Execute, returns: "[]ExecuteResult",
    note: "It makes several calls below /nodes/{node}. What each returns is in its result's Extra, as \"data\"."}
  GET /nodes/{node}/hardware: {name: HardwareIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/hardware/pci: {name: ListPCIDevices, returns: "[]PCIDevice"}
  GET /nodes/{node}/hardware/pci/{pci-id-or-mapping}: {name: PCIDeviceIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/hardware/pci/{pci-id-or-mapping}/mdev: {name: ListMediatedDevices, returns: "[]MediatedDevice"}
  GET /nodes/{node}/hardware/usb: {name: ListUSBDevices, returns: "[]USBDevice"}
  GET /nodes/{node}/hosts: {name: GetHosts, returns: Hosts}
  POST /nodes/{node}/hosts: {name: UpdateHosts}
  GET /nodes/{node}/journal: {name: GetJournal}
  POST /nodes/{node}/migrateall: {name: MigrateAll, returns: task, narrows: vms}
  GET /nodes/{node}/netstat: {name: GetNetstat, returns: "[]GuestTraffic"}
  GET /nodes/{node}/network: {name: ListInterfaces, returns: "[]Interface"}
  POST /nodes/{node}/network: {name: CreateInterface, note: "The change is pending until [Client.ApplyNetwork]."}
  PUT /nodes/{node}/network: {name: ApplyNetwork, returns: task}
  DELETE /nodes/{node}/network: {name: RevertNetwork, note: "It drops the pending changes."}
  GET /nodes/{node}/network/{iface}: {name: GetInterface, returns: Interface}
  PUT /nodes/{node}/network/{iface}: {name: UpdateInterface,
    note: "Send the addresses every time: without them the interface's method becomes \"manual\". The change is pending until [Client.ApplyNetwork]."}
  DELETE /nodes/{node}/network/{iface}: {name: DeleteInterface,
    note: "The change is pending until [Client.ApplyNetwork]."}
  GET /nodes/{node}/query-oci-repo-tags: {name: ListOCITags}
  GET /nodes/{node}/query-url-metadata: {name: GetURLMetadata, returns: URLMetadata, prefer: StorageService.InspectDownload}
  GET /nodes/{node}/report: {name: GetReport, returns: secret,
    note: "The report quotes config files, with the passwords and tokens in them."}
  GET /nodes/{node}/rrd: {name: GetRRDGraph, returns: RRDGraph,
    note: "It draws a PNG file on the node; see [Client.GetRRDData] for the figures."}
  GET /nodes/{node}/rrddata: {name: GetRRDData, returns: "[]api.Sample"}
  GET /nodes/{node}/services: {name: ListServices, returns: "[]Service"}
  GET /nodes/{node}/services/{service}: {name: ServiceIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  POST /nodes/{node}/services/{service}/reload: {name: ReloadService, returns: task}
  POST /nodes/{node}/services/{service}/restart: {name: RestartService, returns: task}
  POST /nodes/{node}/services/{service}/start: {name: StartService, returns: task}
  GET /nodes/{node}/services/{service}/state: {name: GetService, returns: Service}
  POST /nodes/{node}/services/{service}/stop: {name: StopService, returns: task}
  POST /nodes/{node}/spiceshell: {name: CreateSPICEShell, returns: SPICEProxy}
  POST /nodes/{node}/startall: {name: StartAll, returns: task, narrows: vms}
  GET /nodes/{node}/status: {name: GetStatus, returns: Status}
  POST /nodes/{node}/status: {name: RebootOrShutdown}
  POST /nodes/{node}/stopall: {name: StopAll, returns: task, narrows: vms}
  GET /nodes/{node}/subscription: {name: GetSubscription, returns: Subscription}
  POST /nodes/{node}/subscription: {name: RefreshSubscription}
  PUT /nodes/{node}/subscription: {name: SetSubscription}
  DELETE /nodes/{node}/subscription: {name: DeleteSubscription}
  POST /nodes/{node}/suspendall: {name: SuspendAll, returns: task, narrows: vms}
  GET /nodes/{node}/syslog: {name: GetSyslog, returns: "[]api.LogLine"}
  GET /nodes/{node}/tasks: {name: ListTasks, returns: "[]Task", prefer: TaskService.List,
    note: "It lists only finished tasks unless Source says otherwise, and 50 unless Limit does."}
  GET /nodes/{node}/tasks/{upid}: {name: TaskIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  DELETE /nodes/{node}/tasks/{upid}: {name: StopTask, note: "The node must be upid.Node()."}
  GET /nodes/{node}/tasks/{upid}/log: {name: GetTaskLog, returns: "[]api.LogLine", prefer: TaskService.Log,
    note: "The node must be upid.Node(). It returns 50 lines unless Limit is set."}
  GET /nodes/{node}/tasks/{upid}/status: {name: GetTaskStatus, returns: TaskStatus, prefer: TaskService.Wait,
    note: "The node must be upid.Node()."}
  POST /nodes/{node}/termproxy: {name: CreateTermProxy, returns: TermProxy}
  GET /nodes/{node}/time: {name: GetTime, returns: Time}
  PUT /nodes/{node}/time: {name: SetTimezone}
  GET /nodes/{node}/version: {name: GetVersion, returns: Version}
  POST /nodes/{node}/vncshell: {name: CreateVNCShell, returns: VNCProxy}
  GET /nodes/{node}/vncwebsocket: {name: GetVNCWebSocket, returns: VNCWebSocket,
    note: "It is a plain request, and does not open the WebSocket."}
  POST /nodes/{node}/wakeonlan: {name: WakeOnLAN, returns: string, note: "It returns the MAC address that it woke."}

fields:
  secret: commands

structs:
  RRDGraph: {fields: {string: image}}
  Node: {fields: {string: id type, int64: disk maxdisk}}
  Status: {fields: {int64: uptime idle, float64: wait, string: kversion, Usage: memory swap rootfs, KSM: ksm, BootInfo: boot-info,
    CPUInfo: cpuinfo, Kernel: current-kernel, "[]float64": loadavg}}
  KSM: {fields: {int64: shared}}
  CPUInfo: {fields: {string: flags, float64: mhz, bool: hvm, int: user_hz}}
  Task: {fields: {string: tokenid, bool: saved}}
  TaskStatus: {fields: {string: tokenid}}
  Appliance: {fields: {string: architecture description headline infopage location maintainer manageurl md5sum os package section
      sha512sum source template type version}}
  ExecuteResult: {fields: {int: status, string: message, "map[string]string": errors}}
  GuestTraffic: {fields: {int: vmid, string: dev, int64: in out}}
  Interface: {fields: {"[]string": altnames, string: bridge_stp bridge_fd}}
  Repositories: {fields: {"[]RepositoryError": errors, "[]RepositoryFile": files, "[]RepositoryInfo": infos,
    "[]StandardRepository": standard-repos}}
  RepositoryFile: {fields: {"[]Repository": repositories}}
  Repository: {fields: {"[]RepositoryOption": Options}}
  StandardRepository: {fields: {"*bool": status, string: description}}
  VolumeGroups: {fields: {"[]VolumeGroup": children}}
  VolumeGroup: {fields: {"[]PhysicalVolume": children}}
  ZFSPoolStatus: {fields: {"[]VDev": children}}
  VDev: {fields: {"[]VDev": children, bool: leaf}}
  Disk: {fields: {string: type wearout by_id_link, int: rpm}}
  Subscription: {fields: {secret: key signature}}
  SetSubscriptionOptions: {fields: {secret: key}}
  UploadCustomCertificateOptions: {fields: {secret: key}}
  GetURLMetadataOptions: {fields: {secret: url}}
  GetConfigOptions: {fields: {string: property}}
  GetTaskLogOptions: {fields: {none: download}} # the reply would not be JSON
  SPICEProxy: {fields: {string: ca host-subject title}}

enums:
  ActiveState: active-state
  AddressMethod: method method6
  Arch: Arch
  BondMode: bond_mode
  BootMode: mode
  Compression: compression
  DiskFilter: type=journal_disks
  FileSystem: filesystem
  GuestArch: arch
  HashPolicy: bond_xmit_hash_policy
  InterfaceType: type=bridge
  MachineType: type=q35
  NodeState: status=online
  PackageState: CurrentState
  PowerCommand: command
  RAIDLevel: raidlevel
  RepositoryFormat: FileType file-type
  ServiceName: service
  ServiceState: state
  ShellCommand: cmd
  SubscriptionState: status=expired
  TaskSource: source
  TaskState: status=running
  UnitState: unit-state

rename: {"{pci-id-or-mapping}": device, desc: Description, msg: Message, GuestArch=x86_64: GuestArchX86_64}

words: OVS OVSBond OVSIntPort OVSPort ARP ND VIDs ALB RR SLB TLB XOR LACP DRAID DRAID2 DRAID3 RAID10 RAIDZ RAIDZ2 RAIDZ3
  LZJB ZLE LZ4 XFS EFI I440FX NotFound PhysDev SvcNodeIP TunnelIP PVEDaemon PVEProxy PVEStatd PVEScheduler PVEFW
  SPICEProxy SSHD KSMTuned LXCFS QMEventd CRM LRM PPC64EL S390X RISC64 AArch64 FRR

comments:
  ACME: The ACME account, and the domains for the standalone challenge
  ACMEDomain: The domains of the node's certificate
  Action: What ZFS advises
  ActiveState: The unit's state in systemd
  Address: The IPv4 address
  Address6: The IPv6 address
  AddStorage: Also define a storage for it
  Alloc: Bytes in use
  AltNames: The interface's other names
  Architecture: The architecture
  AShift: The sector size, as a power of two
  Attributes: The SMART attributes
  Autostart: Bring it up at boot
  Available: Bytes that can still be used
  BallooningTarget: The share of memory in use that ballooning aims for, in percent
  BondMode: How the bond spreads traffic
  BondPrimary: The preferred port of an active-backup bond
  BondXmitHashPolicy: What picks the port for a packet
  BootInfo: How the node booted
  BridgeAccess: The port's access VLAN
  BridgeARPNDSuppress: Whether the port suppresses ARP and neighbour discovery
  BridgeLearning: Whether the port learns MAC addresses
  BridgeMulticastFlood: Whether the port gets flooded multicast
  BridgeFD: The forwarding delay, in seconds
  BridgeSTP: Whether spanning tree is "on" or "off"
  BridgePorts: The interfaces in the bridge
  BridgeUnicastFlood: Whether the port gets flooded unicast
  BridgeVIDs: The allowed VLANs, such as "2" or "100-200"
  BridgeVLANAware: Whether the bridge filters by VLAN
  BusNum: The USB bus
  ByIDLink: The disk's path in /dev/disk/by-id
  Certificates: The chain, in PEM
  Changes: What this revision changes
  CheckTime: The Unix time of the last check
  Children: The entries one level down
  CIDR: The IPv4 address with its prefix length
  CIDR6: The IPv6 address with its prefix length
  Cksum: The number of checksum errors
  Class: The device's class
  CleanupConfig: Also take the storage out of the cluster's config
  CleanupDisks: Also wipe the disks
  Cmd: What runs in place of a login
  CmdOpts: Its arguments, with NUL between them
  Command: What the node does
  Commands: A JSON array of objects with path, method and args
  Comments: The comment of the IPv4 settings
  Comments6: The comment of the IPv6 settings
  Components: The components, such as "main"
  Compression: The compression of the pool
  Cores: The number of cores
  CPUInfo: The node's CPUs
  CurrentKernel: The running kernel
  CurrentState: The package's state in dpkg
  Custom: Whether the cluster defines it
  Data: The text of /etc/hosts
  Dedup: The deduplication ratio
  Device: The device
  DeviceName: The device's name
  Devices: The block devices
  DevNum: The device's number on its bus
  DevPath: The path of the block device
  Disk: The block device, such as "/dev/sdb"
  Disk.Parent: The disk of a partition
  Disk.Used: What the disk is used for
  DNS1: The first name server
  DNS2: The second name server
  DNS3: The third name server
  DRAIDConfig: The layout of a dRAID pool
  EndCursor: Stop before this entry
  Error: What is wrong
  Errors: What is wrong
  Errors.bool: Only tasks that failed
  Exists: Whether the device is present
  ExitStatus: How the task ended; "OK" and "WARNINGS" with a number are successes
  Families: The address families
  Files: The files that list repositories
  FileSystem: The file system to make
  FileType: The file's format
  Flags: The CPU's flags, with blanks between them
  Frag: Fragmentation, in percent
  Gateway: The IPv4 gateway
  Gateway6: The IPv6 gateway
  GPT: Whether the disk has a GPT
  GuestTraffic.Dev: The NIC, such as "net0"
  Handle: The ID of a standard repository
  Headline: A line about it
  Health: The verdict of the device or pool
  HealthOnly: Return only the verdict
  HVM: Whether the CPU has hardware virtualization
  Idle: Always 0
  Iface: The interface's name
  In: Bytes that the guest received
  IncludePartitions: Also list partitions
  Index: The repository's place in its file, from 0
  InfoPage: The URL of its page
  Infos: Notes on the repositories
  IOMMUGroup: The IOMMU group; -1 for none
  Issuer: Who signed it
  Kind: The kind of note
  KSM: Memory that is shared between guests
  KSM.Shared: Bytes that are shared
  KVersion: The kernel's version
  LastEntries: Only this many of the newest entries
  Leaf: Whether nothing is below it
  LinkType: The type of the link
  LoadAvg: The load over 1, 5 and 15 minutes
  LocalTime: The Unix time plus the time zone's offset
  Location: The URL to download it from
  LV: The logical volume
  LVSize: The size in bytes
  Machine: The architecture
  Maintainer: Who maintains it
  ManagerVersion: The running version of pve-manager
  ManageURL: The URL of its own interface
  Manufacturer: Who made it
  MD5Sum: Its MD5 checksum
  MediatedDevice.Available: The number that can still be made
  MetadataSize: The size of the metadata, in bytes
  MetadataUsed: Bytes of the metadata in use
  Method: How the IPv4 address is set
  Method6: How the IPv6 address is set
  MHz: The clock rate
  MIMEType: The content type
  Mode: The kind of firmware
  Model: The model
  Mounted: Whether it is mounted
  Netmask: The IPv4 netmask
  Netmask6: The IPv6 prefix length
  NextDueDate: When the subscription ends
  Node.Disk: Bytes in use on the root file system
  NotAfter: The Unix time at which it expires
  NotBefore: The Unix time from which it is valid
  Notify: Send a notification of new packages
  NotifyStatus: The version that was last notified
  OldVersion: The installed version
  Options: Further options
  Options6: Further options of the IPv6 settings
  Origin: Who publishes it
  OS: The operating system
  OSDID: The Ceph OSD on the disk; -1 for none
  OSDIDList: The Ceph OSDs on the disk
  Out: Bytes that the guest sent
  OVSBonds: The interfaces in the Open vSwitch bond
  OVSBridge: The Open vSwitch bridge that it belongs to
  OVSOptions: Further Open vSwitch options
  OVSPorts: The interfaces in the Open vSwitch bridge
  OVSTag: The VLAN tag in Open vSwitch
  Package: The package's name
  PCIClassBlacklist: The classes of devices to leave out
  PEM: The certificate
  Priority: The priority
  ProdID: The USB product ID
  Product: The product's name
  ProductName: The product's name
  Property: The one setting that is meant
  PStart: The start of the process, in clock ticks since boot
  PublicKeyBits: The size of the key
  PublicKeyType: The key's algorithm
  PVEVersion: The version of pve-manager
  Quiet: Log less
  RAIDLevel: The layout of the pool
  Read: The number of read errors
  Reference: The image's repository
  RegDate: When the key was registered
  RegenerateFRR: Also write the routing config anew
  Repositories: The repositories
  Restart: Restart the API server, so that it takes effect
  RootFS: The root file system
  RPM: Revolutions a minute
  RunningKernel: The running kernel
  SAN: The alternative names
  Saved: Whether the task is in the node's archive
  Scan: The last scrub or resilver
  Search: The search domain
  Section: The section
  SecureBoot: Whether Secure Boot is on
  Serial: The serial number
  ServerID: The ID of the node's hardware
  Service: The service's name
  SHA512Sum: Its SHA-512 checksum
  Signature: The signature of an offline key
  SkipSMART: Do not query the disks' health
  Slaves: The interfaces in the bond
  Source: Where it comes from
  Speed: The speed, in Mbit/s
  SSLFingerprint: The SHA-256 fingerprint of the node's certificate
  StandardRepos: Proxmox's own repositories
  StandardRepository.Status: Whether it is enabled
  StartallOnbootDelay: Seconds between the boot and the start of guests
  StartCursor: Start after this entry
  Status.Memory: The memory, in bytes
  Status.Swap: The swap, in bytes
  StatusFilter: Only tasks that ended so, as "ok", "warning", "error" or "unknown"
  Subject: Whom it is for
  SubsystemDevice: The subsystem's ID
  SubsystemDeviceName: The subsystem's name
  SubsystemVendor: The subsystem vendor's ID
  SubsystemVendorName: The subsystem vendor's name
  Suites: The suites, such as "trixie"
  SysName: The kernel's name
  Task.Status: How the task ended, or "RUNNING"
  Template: The template's file name
  Text: The report as text
  Title: A short name
  TypeFilter: Only tasks of this type, such as "vzdump"
  Types: The kinds of package, such as "deb"
  UnitFile: Where systemd's unit for the mount is stored
  UnitState: Whether systemd starts the unit at boot
  UplinkID: The uplink's ID
  URIs: Where the repository is
  USBPath: The path of ports to the device
  UserFilter: Only tasks of this user
  UserHz: Clock ticks in a second
  UUID: The UUID for the partition table
  Values: The values
  VendID: The USB vendor ID
  Vendor: The vendor
  VendorName: The vendor's name
  Verbose: Include names, and not only IDs
  VG: The volume group
  VLANID: The VLAN tag
  VLANRawDevice: The interface that carries the VLAN
  VMs: The guests
  VolumeGroup: The volume group
  VXLANID: The VXLAN ID
  VXLANLocalTunnelIP: The local address of the tunnel
  VXLANPhysDev: The interface that carries the tunnel
  VXLANSvcNodeIP: The address for flooded traffic
  Wait: The share of time spent waiting for I/O, from 0 to 1
  WakeOnLAN: How the node is woken
  Wearout: The life that is left, in percent, or "N/A"
  Write: The number of write errors
  WWN: The disk's world wide name
