# The rules for every package. The type areaSpec in overlay.go describes the keys.

fields:
  secret: password confirmation-password ticket vncticket
  task: upid

wide: alloc avail available bytes_used checktime created ctime disk diskread diskwrite endtime expire free last-run
  localtime lv_size maxdisk maxmem maxswap mem mem_swap_kb mem_total_kb mem_usage memhost metadata_size metadata_used mtime
  netin netout next-run notafter notbefore offset pstart since size snaptime start-time starttime target_size
  tfa-locked-until time timestamp total until uptime used asn

blanks: pve-iface-list pve-vlan-id-or-range-list

enums: {Consolidation: cf, Keyboard: keyboard, Timeframe: timeframe, VLANProtocol: vlan-protocol}

rename: {cf: Consolidation, maxworkers: LegacyMaxWorkers,
  ds: DataSources, VLANProtocol=802.1q: VLANProtocol8021Q, VLANProtocol=802.1ad: VLANProtocol8021AD}

words: ACL AD AMD64 API ARM64 ARMHF BIOS CA CephFS DHCP DNS FS FSTrim HA HTML5 HTTP HTTPS IP IPSet KSM LDAP LDAPS LV LVM LXC LZO
  MAC OATH OpenID OpenVZ OSD OVMF PAM PCI PVE QCOW2 QEMU RAM RISCV32 RISCV64 SDN SMTP SSL TCP TLS TOTP TTY U2F UDP UID URL USB UUID
  VG VLAN VM VMDK VNC VNet VV VXLAN WebAuthn XtermJS ZFS DBus VMState DeCH EnGB EnUS FrBE FrCA FrCH PtBR

comments:
  Active: Whether it is up
  AllowedNodes: The nodes that could take the guest
  Arch: The architecture
  Avail: Bytes that can still be used
  BlockingHAResources: The HA resources whose rules forbid the move
  Bridges: The bridges that must exist
  BWLimit: The bandwidth limit, in KiB/s
  CA: The CA's certificate, in PEM
  Cause: The kind of rule in the way
  Cert: The CA's certificate, in PEM
  ClusterName: The cluster's name
  Comment: Free text
  Consolidation: How the measurements of one step are combined
  Content: The kind of content, such as "images" or "iso"
  Content.list: The kinds of content, such as "images" and "iso"
  CPU: The share of the CPUs in use, from 0 to 1
  CPULimit: The most CPU time, in cores; 0 is no limit
  CPUs: The number of CPUs
  CPUUnits: The guest's weight in the scheduler
  Current: Return the values in effect, and not the pending ones
  DataSources: The figures to draw
  Delete: Settings to remove, by Proxmox's names
  Delete.bool: Delete the source afterwards
  Delete.int: Not 0 if the removal of the setting is pending
  DependentHAResources: The HA resources that would move along
  Description: Free text
  DestroyUnreferencedDisks: Also delete every volume of this VMID that the config does not name
  Digest: The config's digest; a write that carries it fails if the config has changed since
  Disable: Turns it off
  DiskRead: Bytes read since the start
  DiskWrite: Bytes written since the start
  Enable: Whether it is on
  Enabled: Whether it is on
  EndTime: The Unix time of the end
  Feature: What to check for
  Filename: The file's name
  Fingerprint: The SHA-256 fingerprint of the certificate
  Force: Go ahead where Proxmox would refuse or skip; this may overwrite or delete data
  ForceStop: Cut the power if the shutdown times out
  Format: The image format
  Free: Bytes that are free
  Full: Copy the disks, in place of making a linked clone
  Group: The HA group
  HA: The state or settings of high availability
  HAManaged: Also add the guest to HA
  HasDBusVMState: Whether the node can migrate the firewall's connections
  HasFeature: Whether the guest's storages allow it
  Height: The height in pixels
  HookScript: A snippet that runs at each start and stop; for root@pam only
  Host: The host
  Hostname: The host name
  HostSubject: The subject of the node's certificate
  ID: The ID
  Image: The PNG, with one character for each byte
  IP: The IP address
  IPAddress: The address
  IPAddresses: The addresses
  IPAddressType: The address family
  Key: The key
  Keyboard: The keyboard layout for VNC
  LegacyMaxWorkers: The older spelling of MaxWorkers, and the only one that early servers take
  Level: The level
  Limit: The most entries to return
  Lock: The operation that holds the guest's config
  MailTo: The recipients of mail
  Managed: Whether the guest is an HA resource
  MaxCPU: The number of CPUs
  MaxDisk: The size of the root disk or storage, in bytes
  MaxMem: The memory, in bytes
  MaxWorkers: The most tasks to run at once
  MDev: Whether the device offers mediated devices
  Mem: Memory in use, in bytes
  MemHost: Memory in use as the host sees it, in bytes
  Memory: The memory, in MiB
  Message: What happened, in words
  MTU: The MTU, in bytes
  Name: The name
  Nameserver: The guest's name servers
  Net: NICs
  NetIn: Bytes received since the start
  NetOut: Bytes sent since the start
  NewID: The VMID of the clone
  NextRun: The Unix time of the next run
  Node: The node's name
  Nodes: Names of nodes
  NotAllowedNodes: What keeps the guest from each of the other nodes
  Notes: Free text
  OnBoot: Start the guest when its node boots
  Online: Migrate the guest while it runs
  OSType: The guest's operating system
  OverruleShutdown: Abort a shutdown that is under way
  Parent: The snapshot that this one follows
  Password: The password
  Path: The path
  Pending: The value that waits for a restart
  PID: The process ID
  Pool: The resource pool
  Port: The port
  Prefix: The prefix length
  PressureCPUFull: The share of the last ten seconds in which all tasks waited for a CPU, in percent
  PressureCPUSome: The share of the last ten seconds in which some tasks waited for a CPU, in percent
  PressureIOFull: The share of the last ten seconds in which all tasks waited for I/O, in percent
  PressureIOSome: The share of the last ten seconds in which some tasks waited for I/O, in percent
  PressureMemoryFull: The share of the last ten seconds in which all tasks waited for memory, in percent
  PressureMemorySome: The share of the last ten seconds in which some tasks waited for memory, in percent
  Protected: Whether the backup is safe from pruning and removal
  Protection: Forbid the removal of the guest and its disks
  Proxy: The SPICE proxy to connect through
  PruneBackups: Which backups to keep; as text, such as "keep-last=3,keep-weekly=4"
  Purge: Also take the guest out of backup jobs, replication and HA
  Release: The release
  RepoID: The commit that it was built from
  Revert: Pending changes to drop, by Proxmox's names
  Running: Whether the guest is running
  Schedule: A calendar event, such as "sun 01:00" or "*/15"
  SearchDomain: The guest's DNS search domains
  Server: The server's name or address
  Shared: Whether all nodes see the same content
  SID: The HA resource, such as "vm:100"
  Since: Only entries from this time on; a number is a Unix time
  Size: The size in bytes
  Size.string: The new size, such as "20G", or "+5G" to add to it; a disk cannot shrink
  SkipLock: Ignore the guest's lock; for root@pam only
  SnapName: The snapshot's name
  Snapshot: Read this snapshot's config
  SnapState: The step at which an operation on the snapshot stands
  SnapTime: The Unix time of the snapshot
  Socket: The path of the tunnel's socket
  Sockets: The number of CPU sockets
  Start.bool: Start the guest afterwards
  Start.int: The first entry to return, from 0
  StartTime: The Unix time of the start
  Startup: The order and delays of starts and shutdowns with the node
  State: The state
  Status: The status
  Storage: The storage's name
  Storages: The storages that must exist
  Tags: The guest's tags
  Target: The target node
  TargetBridge: The bridge on the other cluster, or source:target pairs
  TargetDigest: The digest of the target guest's config
  TargetEndpoint: The other cluster, as a property string with host, apitoken and fingerprint
  TargetStorage: The storage on the target, or source:target pairs
  TargetVMID: The VMID of the target guest
  Template: Whether the guest is a template
  Ticket: The ticket
  Time: The Unix time
  Timeframe: How far back the series goes
  Timeout: Seconds to wait
  Timezone: The time zone, such as "Europe/Vienna"
  Title: The title for the viewer's window
  TLSPort: The port for TLS
  TokenID: The token's name, without its user
  Total: The size in bytes
  Type: The type
  UnavailableStorages: The guest's storages that the node lacks
  Unique: Give a restored guest new MAC addresses
  Until: Only entries up to this time; a number is a Unix time
  Unused: Volumes that are not attached
  UPID: The task
  Uptime: Seconds since the start
  URL: The URL
  Used: Bytes in use
  User: The user, as name@realm
  Username: The user's name
  Value: The value
  VerifyCertificates: Whether the certificate of the URL's host is checked
  Version: The version
  VLANProtocol: The VLAN standard
  VMID: The guest's ID
  VNCTicket: The ticket of the proxy
  VolID: The volume, as storage:name
  Volume: The volume
  WebSocket: Prepare the proxy for a WebSocket
  Width: The width in pixels
  WithConntrackState: Also migrate the firewall's connections
  WithLocalDisks: Also migrate the disks on local storage
