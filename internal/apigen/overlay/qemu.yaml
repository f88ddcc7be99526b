doc: "VMs and their guest agent. Their firewall is in package firewall."

operations:
  GET /nodes/{node}/qemu: {name: List, returns: "[]Status", via: NeverNull}
  POST /nodes/{node}/qemu: {name: Create, returns: task, prefer: VMService.Create,
    note: "With Archive it restores a backup."}
  GET /nodes/{node}/qemu/{vmid}: {name: Index, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  DELETE /nodes/{node}/qemu/{vmid}: {name: Destroy, returns: task, prefer: VMService.Destroy,
    note: "It deletes the guest and the volumes that it owns."}
  GET /nodes/{node}/qemu/{vmid}/agent: {name: AgentIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  POST /nodes/{node}/qemu/{vmid}/agent: {name: AgentCommand, returns: raw, via: Agent}
  POST /nodes/{node}/qemu/{vmid}/agent/exec: {name: AgentExec, returns: AgentProcess, prefer: AgentService.Run}
  GET /nodes/{node}/qemu/{vmid}/agent/exec-status: {name: AgentExecStatus, returns: AgentProcessStatus, via: Once, prefer: AgentService.Run,
    note: "The end of a process is reported once, so a lost reply is not asked for again."}
  GET /nodes/{node}/qemu/{vmid}/agent/file-read: {name: AgentReadFile, returns: AgentFile, prefer: AgentService.ReadFile}
  POST /nodes/{node}/qemu/{vmid}/agent/file-write: {name: AgentWriteFile, prefer: AgentService.WriteFile}
  POST /nodes/{node}/qemu/{vmid}/agent/fsfreeze-freeze: {name: AgentFreeze, returns: int, via: Agent,
    note: "It returns the number of file systems."}
  POST /nodes/{node}/qemu/{vmid}/agent/fsfreeze-status: {name: AgentFreezeStatus, returns: string, via: Agent,
    note: "It returns \"frozen\" or \"thawed\"."}
  POST /nodes/{node}/qemu/{vmid}/agent/fsfreeze-thaw: {name: AgentThaw, returns: int, via: Agent,
    note: "It returns the number of file systems."}
  POST /nodes/{node}/qemu/{vmid}/agent/fstrim: {name: AgentTrim, returns: AgentTrimResult, via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/get-fsinfo: {name: AgentListFileSystems, returns: "[]AgentFileSystem", via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/get-host-name: {name: AgentGetHostname, returns: AgentHostname, via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/get-memory-block-info: {name: AgentGetMemoryBlockInfo, returns: AgentMemoryBlockInfo, via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/get-memory-blocks: {name: AgentListMemoryBlocks, returns: "[]AgentMemoryBlock", via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/get-osinfo: {name: AgentGetOSInfo, returns: AgentOSInfo, via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/get-time: {name: AgentGetTime, returns: int64, via: Agent,
    note: "It returns nanoseconds since 1970."}
  GET /nodes/{node}/qemu/{vmid}/agent/get-timezone: {name: AgentGetTimezone, returns: AgentTimezone, via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/get-users: {name: AgentListUsers, returns: "[]AgentUser", via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/get-vcpus: {name: AgentListVCPUs, returns: "[]AgentVCPU", via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/info: {name: AgentGetInfo, returns: AgentInfo, via: Agent}
  GET /nodes/{node}/qemu/{vmid}/agent/network-get-interfaces: {name: AgentListInterfaces, returns: "[]AgentInterface", via: Agent}
  POST /nodes/{node}/qemu/{vmid}/agent/ping: {name: AgentPing, returns: none, via: Agent}
  POST /nodes/{node}/qemu/{vmid}/agent/set-user-password: {name: AgentSetUserPassword, returns: none, via: Agent}
  POST /nodes/{node}/qemu/{vmid}/agent/shutdown: {name: AgentShutdown, returns: none, via: Agent}
  POST /nodes/{node}/qemu/{vmid}/agent/suspend-disk: {name: AgentSuspendToDisk, returns: none, via: Agent}
  POST /nodes/{node}/qemu/{vmid}/agent/suspend-hybrid: {name: AgentSuspendHybrid, returns: none, via: Agent}
  POST /nodes/{node}/qemu/{vmid}/agent/suspend-ram: {name: AgentSuspendToRAM, returns: none, via: Agent}
  POST /nodes/{node}/qemu/{vmid}/clone: {name: Clone, returns: task, prefer: VMService.Clone}
  GET /nodes/{node}/qemu/{vmid}/cloudinit: {name: ListCloudInitPending, returns: "[]CloudInitChange"}
  PUT /nodes/{node}/qemu/{vmid}/cloudinit: {name: RegenerateCloudInit}
  GET /nodes/{node}/qemu/{vmid}/cloudinit/dump: {name: DumpCloudInit, returns: secret,
    note: "User data may hold a password."}
  GET /nodes/{node}/qemu/{vmid}/config: {name: GetConfig, returns: Config, via: NeverNull, prefer: VMService.Config}
  POST /nodes/{node}/qemu/{vmid}/config: {name: UpdateConfigAsync, returns: task, prefer: VMService.Update,
    note: "It is UpdateConfig as a task, and can also import disks."}
  PUT /nodes/{node}/qemu/{vmid}/config: {name: UpdateConfig, prefer: VMService.Update,
    note: "A new disk in a slot that is in use detaches the old one."}
  POST /nodes/{node}/qemu/{vmid}/dbus-vmstate: {name: ControlDBusVMState}
  GET /nodes/{node}/qemu/{vmid}/feature: {name: CheckFeature, returns: FeatureCheck}
  GET /nodes/{node}/qemu/{vmid}/migrate: {name: CheckMigration, returns: MigrationCheck}
  POST /nodes/{node}/qemu/{vmid}/migrate: {name: Migrate, returns: task, prefer: VMService.Migrate,
    note: "Under HA the task ends once the request is queued."}
  POST /nodes/{node}/qemu/{vmid}/monitor: {name: RunMonitorCommand, returns: string}
  POST /nodes/{node}/qemu/{vmid}/move_disk: {name: MoveDisk, returns: task, prefer: VMService.MoveDisk}
  POST /nodes/{node}/qemu/{vmid}/mtunnel: {name: CreateMigrationTunnel, returns: MigrationTunnel}
  GET /nodes/{node}/qemu/{vmid}/mtunnelwebsocket: {name: GetMigrationWebSocket, returns: MigrationWebSocket,
    note: "It is a plain request, and does not open the WebSocket."}
  GET /nodes/{node}/qemu/{vmid}/pending: {name: ListPending, returns: "[]PendingChange"}
  POST /nodes/{node}/qemu/{vmid}/remote_migrate: {name: RemoteMigrate, returns: task}
  PUT /nodes/{node}/qemu/{vmid}/resize: {name: Resize, returns: task, prefer: VMService.Resize}
  GET /nodes/{node}/qemu/{vmid}/rrd: {name: GetRRDGraph, returns: RRDGraph,
    note: "It draws a PNG file on the node; see [Client.GetRRDData] for the figures."}
  GET /nodes/{node}/qemu/{vmid}/rrddata: {name: GetRRDData, returns: "[]api.Sample"}
  PUT /nodes/{node}/qemu/{vmid}/sendkey: {name: SendKey}
  GET /nodes/{node}/qemu/{vmid}/snapshot: {name: ListSnapshots, returns: "[]Snapshot"}
  POST /nodes/{node}/qemu/{vmid}/snapshot: {name: CreateSnapshot, returns: task, prefer: SnapshotService.Create}
  GET /nodes/{node}/qemu/{vmid}/snapshot/{snapname}: {name: SnapshotIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  DELETE /nodes/{node}/qemu/{vmid}/snapshot/{snapname}: {name: DeleteSnapshot, returns: task, prefer: SnapshotService.Delete}
  GET /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config: {name: GetSnapshotConfig, returns: Config}
  PUT /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config: {name: UpdateSnapshotConfig}
  POST /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/rollback: {name: RollbackSnapshot, returns: task, prefer: SnapshotService.Rollback}
  POST /nodes/{node}/qemu/{vmid}/spiceproxy: {name: CreateSPICEProxy, returns: SPICEProxy}
  GET /nodes/{node}/qemu/{vmid}/status: {name: StatusIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/qemu/{vmid}/status/current: {name: GetStatus, returns: Status}
  POST /nodes/{node}/qemu/{vmid}/status/reboot: {name: Reboot, returns: task}
  POST /nodes/{node}/qemu/{vmid}/status/reset: {name: Reset, returns: task}
  POST /nodes/{node}/qemu/{vmid}/status/resume: {name: Resume, returns: task}
  POST /nodes/{node}/qemu/{vmid}/status/shutdown: {name: Shutdown, returns: task,
    note: "Under HA the task ends once the request is queued."}
  POST /nodes/{node}/qemu/{vmid}/status/start: {name: Start, returns: task,
    note: "Under HA the task ends once the request is queued."}
  POST /nodes/{node}/qemu/{vmid}/status/stop: {name: Stop, returns: task,
    note: "Under HA the task ends once the request is queued."}
  POST /nodes/{node}/qemu/{vmid}/status/suspend: {name: Suspend, returns: task}
  POST /nodes/{node}/qemu/{vmid}/template: {name: MakeTemplate, returns: task, prefer: VMService.MakeTemplate, narrows: disk}
  POST /nodes/{node}/qemu/{vmid}/termproxy: {name: CreateTermProxy, returns: TermProxy, prefer: VMService.Console}
  PUT /nodes/{node}/qemu/{vmid}/unlink: {name: Unlink, prefer: VMService.Unlink,
    note: "With Force, or for an unused disk, it deletes the volume."}
  POST /nodes/{node}/qemu/{vmid}/vncproxy: {name: CreateVNCProxy, returns: VNCProxy}
  GET /nodes/{node}/qemu/{vmid}/vncwebsocket: {name: GetVNCWebSocket, returns: VNCWebSocket, prefer: VMService.Console,
    note: "It is a plain request, and does not open the WebSocket."}

fields:
  secret: cipassword target-endpoint input-data out-data err-data content
  disks.Slot: target-disk

structs:
  RRDGraph: {fields: {string: image}}
  Config: {fields: {string: snapstate, "*int": balloon}}
  Status: {fields: {list: tags, int: shares, int64: disk balloon balloon_min freemem, HAStatus: ha,
    "map[string]Traffic": nics, "map[string]int64": ballooninfo, raw: blockstat proxmox-support}}
  Traffic: {fields: {int64: netin netout}}
  HAStatus: {fields: {bool: managed, string: state group}}
  Snapshot: {fields: {bool: running, string: digest snapstate}}
  MigrationCheck: {fields: {"map[string]Obstacles": not_allowed_nodes, "[]LocalDisk": local_disks}}
  Obstacles: {fields: {"[]HABlocker": blocking-ha-resources}}
  LocalDisk: {fields: {string: drivename, bool: is_attached is_tpmstate is_vmstate replicate shared,
    "map[string]bool": referenced_in_snapshot}}
  MakeTemplateOptions: {fields: {disks.Slot: disk}}
  MoveDiskOptions: {fields: {disks.Slot: disk}}
  ResizeOptions: {fields: {disks.Slot: disk}}
  SPICEProxy: {fields: {string: ca host-subject title}}
  AgentProcessStatus: {fields: {"*int": exitcode}}
  # The agent's replies are those of QEMU's guest agent protocol.
  AgentFileSystem: {fields: {string: name mountpoint type, int64: used-bytes total-bytes, "[]AgentDisk": disk}}
  AgentDisk: {fields: {string: bus-type serial dev, int: bus target unit}}
  AgentHostname: {fields: {string: host-name}}
  AgentInfo: {fields: {string: version, "[]AgentCommandInfo": supported_commands}}
  AgentCommandInfo: {fields: {string: name, bool: enabled success-response}}
  AgentInterface: {fields: {string: name hardware-address, "[]AgentIPAddress": ip-addresses, "map[string]int64": statistics}}
  AgentIPAddress: {fields: {string: ip-address ip-address-type, int: prefix}}
  AgentMemoryBlock: {fields: {int: phys-index, bool: online can-offline}}
  AgentMemoryBlockInfo: {fields: {int64: size}}
  AgentOSInfo: {fields: {string: id name pretty-name version version-id variant variant-id kernel-release kernel-version machine}}
  AgentTimezone: {fields: {string: zone, int: offset}}
  AgentTrimResult: {fields: {"[]AgentTrimmedPath": paths}}
  AgentTrimmedPath: {fields: {string: path error, int64: trimmed minimum}}
  AgentUser: {fields: {string: user domain, float64: login-time}}
  AgentVCPU: {fields: {int: logical-id, bool: online can-offline}}

enums:
  AgentCommandName: command
  Arch: arch
  BIOS: bios
  BlockCause: cause
  Clipboard: clipboard
  CloudInitPart: type=meta
  CloudInitType: citype
  DBusAction: action
  Feature: feature
  Format: format
  HugePages: hugepages
  Lock: lock
  MigrationType: migration_type
  OSType: ostype
  SCSIController: scsihw
  SerialPort: serial
  State: status

rename: {"numa[n]": NUMANodes, HugePages=2: HugePages2MiB, HugePages=1024: HugePages1GiB, Arch=x86_64: ArchX86_64,
  OSType=l24: OSTypeLinux24, OSType=l26: OSTypeLinux26, OSType=wxp: OSTypeWinXP, OSType=wvista: OSTypeWinVista,
  OSType=w2k: OSTypeWin2000, OSType=w2k3: OSTypeWin2003, OSType=w2k8: OSTypeWin2008}

words: SeaBIOS NoCloud ConfigDrive2 OpenNebula LSI LSI53C810 MegaSAS PVSCSI FSFreeze FSInfo OSInfo AArch64 DBus

comments:
  ACPI: Give the guest ACPI
  Action: Whether to start or stop the helper
  Affinity: The host's cores to run on, such as "0,4-7"; for root@pam only
  Agent: The guest agent's settings
  AgentDisk.Serial: The disk's serial number
  AgentDisk.Target: The disk's target on its bus
  AgentExecOptions.Command: The program and its arguments
  AgentFileSystem.Disk: The disks that hold it
  AgentMemoryBlock.Online: Whether it is in use
  AgentOSInfo.Machine: The architecture
  AgentTimezone.Offset: Seconds from UTC
  AgentUser.User: The user's name
  AgentVCPU.Online: Whether it is in use
  AllowKSM: Let the host merge identical pages of this VM
  AMDSEV: Memory encryption on AMD
  Archive: The backup to restore
  Args: Further arguments for QEMU; for root@pam only
  Audio0: The sound device
  Autostart: Has no effect
  BackgroundDelay: Seconds to wait for the task; if it ends in time, the result is NoTask
  Balloon: The least memory under ballooning, in MiB; 0 turns ballooning off
  BalloonInfo: The figures of the guest's balloon driver
  BlockStat: QEMU's statistics of each drive
  NICs: The traffic of each tap device
  ProxmoxSupport: What this build of QEMU supports
  ReferencedInSnapshot: The snapshots that have the volume
  BalloonMin: The least memory under ballooning, in bytes
  BIOS: The firmware
  Boot: The boot order, such as "order=scsi0;net0"
  BootDisk: Boot has replaced it
  Bus: The number of the bus
  BusType: The kind of bus
  CanOffline: Whether it can be taken offline
  CDROM: Another name for ide2
  CICustom: Snippets that replace the generated cloud-init files
  CIPassword: The password that cloud-init sets; replies have a mask
  CIType: The format of the cloud-init drive
  CIUpgrade: Upgrade packages at the first boot
  CIUser: The user that cloud-init sets up
  Clipboard: How the clipboard is shared
  CloudInitChange.Pending: The value that waits for the drive to be made anew
  Command: The command
  Content: The file's content
  Cores: The number of cores in each socket
  Count: The most bytes to read
  CPU: The CPU's model and flags
  CreateSnapshotOptions.VMState: Save the memory too
  CreateTermProxyOptions.Serial: The serial port
  Crypted: Password is a hash already
  Decode: Decode the content; if false, it is returned in Base64
  Dev: The device in the guest
  Disk: The slot, such as "scsi0"
  Domain: The user's Windows domain
  EFIDisk0: The disk for EFI variables
  Encode: Have the server encode Content in Base64; if false, it must be so already
  ErrData: Standard error
  Error: Why it failed
  ErrTruncated: Whether standard error was cut short
  ExitCode: The exit code, if the process ended by itself
  Exited: Whether the process has ended
  File: The path in the guest
  ForceCPU: The CPU argument for QEMU, in a migration; for root@pam only
  FreeMem: Free memory in the guest, in bytes
  Freeze: Start with the CPU halted
  GeneratePassword: Make a password for VNC, in place of the ticket
  HardwareAddress: The MAC address
  HostPCI: PCI devices of the host
  Hotplug: What may be added while the VM runs, such as "disk,network,usb"
  HugePages: The size of the huge pages that back the memory
  IDE: IDE drives
  IDList: The slots to unlink
  ImportWorkingStorage: Where an imported archive is unpacked
  InputData: Standard input
  IntelTDX: Memory encryption on Intel
  IPConfig: The addresses that cloud-init gives to each NIC
  IsAttached: Whether the volume is in a slot
  IsTPMState: Whether the volume holds the TPM's state
  IsVMState: Whether the volume holds saved memory
  DriveName: The slot
  Replicate: Whether the volume is replicated
  IsUnused: Whether the volume is not attached
  IVShmem: Memory that is shared with other VMs or the host
  KeepActive: Leave the volumes active; for root@pam only
  KeepHugePages: Keep the huge pages after a stop
  KernelRelease: The kernel's release
  KernelVersion: The kernel's build
  KVM: Use hardware virtualization
  LiveRestore: Start the VM while it is being restored or imported
  LocalDisk.CDROM: Whether it is a CD-ROM
  LocalDisks: The volumes that are not on shared storage
  LocalResources: The devices that tie the VM to its node
  LocalTime: Set the clock to local time, and not to UTC
  LogicalID: The CPU's number
  LoginTime: The Unix time of the login
  Machine: The machine type, such as "q35"
  MappedResourceInfo: The details of each mapped device
  MappedResources: The mapped devices
  Memory: The memory in MiB, such as "2048"
  Meta: When and by which QEMU the VM was made
  MigratedFrom: The source of a migration; for root@pam only
  MigrateDowntime: The longest pause in a migration, in seconds
  MigrateSpeed: The bandwidth limit of a migration, in MB/s; 0 is none
  MigrationNetwork: The network for the migration, as a CIDR; for root@pam only
  MigrationType: Whether the migration is encrypted; for root@pam only
  Minimum: The smallest range that was trimmed, in bytes
  Mountpoint: Where it is mounted
  NetsHostMTU: The MTU of each NIC, for use within a migration
  NoCheck: For use within a migration; for root@pam only
  NUMA: Show the guest NUMA nodes
  NUMANodes: The NUMA topology
  Offset: The byte to start at
  OutData: Standard output
  OutTruncated: Whether standard output was cut short
  Parallel: Parallel ports of the host
  Paths: The file systems
  PhysIndex: The block's number
  PrettyName: The name for people
  QMPStatus: QEMU's own state, such as "paused"
  Reboot: Allow a reboot; if false, the VM stops instead
  RNG0: The random number generator
  RunningCPU: The CPU that a saved state needs
  RunningMachine: The machine type in use
  RunningNetsHostMTU: The MTU of each NIC that a saved state needs
  RunningQEMU: The version of QEMU in use
  SATA: SATA drives
  SCSI: SCSI drives
  SCSIHW: The SCSI controller
  SendKeyOptions.Key: The key, in QEMU's spelling, such as "ctrl-alt-delete"
  Serial: Serial ports
  Shares: The VM's weight under ballooning
  Signal: The signal that ended the process
  SMBIOS1: The SMBIOS system information, with the UUID
  SMP: Sockets has replaced it
  Snapshot.VMState: Whether the memory was saved
  SPICE: Whether the display has SPICE
  SPICEEnhancements: Folder sharing and video streaming for SPICE
  SSHKeys: The public keys for cloud-init, one on each line, percent-encoded with %20 for a blank
  StartDate: The clock at the start, or "now"
  StateStorage: Where the memory is saved
  StateURI: Where a saved or migrating state comes from; for root@pam only
  Statistics: Counters, such as "rx-bytes"
  Status.Agent: Whether the guest agent is configured
  Status.Balloon: The present memory under ballooning, in bytes
  Status.CPU: The share of its CPUs in use, from 0 to 1
  Status.Disk: Always 0 for a VM
  Status.Serial: Whether the VM has a serial port
  SuccessResponse: Whether the command answers when it succeeds
  SupportedCommands: The agent's commands
  Tablet: Give the guest a USB tablet as its pointer
  TargetDisk: The slot in the target VM
  TDF: Correct the clock's drift
  ToDisk: Save the memory, and stop the VM
  TotalBytes: The size in bytes
  TPMState0: The disk for the TPM's state
  Trimmed: Bytes that were trimmed
  Truncated: Whether the file was cut short
  Unit: The disk's unit number
  USB: USB devices of the host
  UsedBytes: Bytes in use
  Variant: The edition
  VariantID: The edition's ID
  VCPUs: The number of CPUs that are plugged in
  VersionID: The version's ID
  VGA: The display
  VirtIO: VirtIO block drives
  VirtioFS: Directories that are shared with the guest
  VMGenID: The generation ID; "1" makes a new one, and "0" turns it off
  VMState: The saved memory
  VMStateStorage: Where memory is saved by default
  Watchdog: The watchdog device
  Zone: The name of the time zone
