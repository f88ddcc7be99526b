doc: "the definitions of storages, their volumes, and scans for new ones."

operations:
  GET /nodes/{node}/scan: {name: ScanIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/scan/cifs: {name: ScanCIFS, returns: "[]CIFSShare"}
  GET /nodes/{node}/scan/glusterfs: {name: ScanGlusterFS, returns: "[]GlusterFSVolume"}
  GET /nodes/{node}/scan/iscsi: {name: ScanISCSI, returns: "[]ISCSITarget"}
  GET /nodes/{node}/scan/lvm: {name: ScanLVM, returns: "[]VolumeGroup"}
  GET /nodes/{node}/scan/lvmthin: {name: ScanLVMThin, returns: "[]ThinPool"}
  GET /nodes/{node}/scan/nfs: {name: ScanNFS, returns: "[]NFSExport"}
  GET /nodes/{node}/scan/pbs: {name: ScanPBS, returns: "[]PBSDatastore"}
  GET /nodes/{node}/scan/zfs: {name: ScanZFS, returns: "[]ZFSPool"}
  GET /nodes/{node}/storage: {name: ListStatuses, returns: "[]Status"}
  GET /nodes/{node}/storage/{storage}: {name: Index, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/storage/{storage}/content: {name: ListVolumes, returns: "[]Volume", via: NeverNull}
  POST /nodes/{node}/storage/{storage}/content: {name: AllocateVolume, returns: string, prefer: StorageService.AllocateVolume,
    note: "It returns the volume's ID."}
  GET /nodes/{node}/storage/{storage}/content/{volume}: {name: GetVolume, returns: VolumeInfo}
  POST /nodes/{node}/storage/{storage}/content/{volume}: {name: CopyVolume, returns: task, prefer: StorageService.CopyVolume}
  PUT /nodes/{node}/storage/{storage}/content/{volume}: {name: UpdateVolume}
  DELETE /nodes/{node}/storage/{storage}/content/{volume}: {name: DeleteVolume, returns: task, prefer: StorageService.DeleteVolume,
    note: "Proxmox does not check whether a guest uses the volume."}
  POST /nodes/{node}/storage/{storage}/download-url: {name: DownloadURL, returns: task, prefer: StorageService.Download}
  GET /nodes/{node}/storage/{storage}/file-restore/download: {name: DownloadBackupFile, returns: "[]byte", via: Bytes,
    note: "The content is read into memory, up to the limit of [proxmox.WithMaxReplySize]."}
  GET /nodes/{node}/storage/{storage}/file-restore/list: {name: ListBackupFiles, returns: "[]BackupFile"}
  GET /nodes/{node}/storage/{storage}/import-metadata: {name: GetImportMetadata, returns: ImportMetadata}
  POST /nodes/{node}/storage/{storage}/oci-registry-pull: {name: PullOCIImage, prefer: ContainerService.PullImage, returns: task}
  GET /nodes/{node}/storage/{storage}/prunebackups: {name: PreviewPruneBackups, returns: "[]PrunedBackup", narrows: type vmid,
    note: "It deletes nothing."}
  DELETE /nodes/{node}/storage/{storage}/prunebackups: {name: PruneBackups, returns: task, narrows: type vmid}
  GET /nodes/{node}/storage/{storage}/rrd: {name: GetRRDGraph, returns: RRDGraph,
    note: "It draws a PNG file on the node; see [Client.GetRRDData] for the figures."}
  GET /nodes/{node}/storage/{storage}/rrddata: {name: GetRRDData, returns: "[]api.Sample"}
  GET /nodes/{node}/storage/{storage}/status: {name: GetStatus, returns: Status}
  POST /nodes/{node}/storage/{storage}/upload: {name: Upload, returns: task, via: Upload, prefer: StorageService.Upload,
    note: "It makes one attempt, through the client's endpoint, and may fail for a storage of another node."}
  GET /storage: {name: List, returns: "[]Config",
    note: "It returns the definitions; see [Client.ListStatuses] for the state on a node."}
  POST /storage: {name: Create, returns: Saved}
  GET /storage/{storage}: {name: Get, returns: Config}
  PUT /storage/{storage}: {name: Update, returns: Saved}
  DELETE /storage/{storage}: {name: Delete, note: "It removes the definition, and leaves the data."}

fields:
  secret: encryption-key keyring url

structs:
  RRDGraph: {fields: {string: image}}
  Config: {like: POST_/storage, fields: {string: digest, "map[string]string": content-dirs, none: password keyring}}
  Saved: {fields: {GeneratedConfig: config}}
  Status: {fields: {Formats: formats}}
  Volume: {fields: {string: content subtype, Verification: verification}}
  ImportMetadata: {fields: {"map[string]string": create-args, "[]ImportWarning": warnings}}
  UploadOptions: {fields: {none: tmpfilename}} # the server sets it

enums:
  ChecksumAlgorithm: checksum-algorithm
  FileContent: content
  Format: format default
  GuestType: type=lxc
  ImportSource: source
  ImportType: type=vm
  ImportWarningType: type=efi-state-lost
  Preallocation: preallocation
  PruneMark: mark
  SMBVersion: smbversion
  Transport: transport
  Type: type=dir

rename: {SMBVersion=2.0: SMBVersion2_0, SMBVersion=2.1: SMBVersion2_1, SMBVersion=3.0: SMBVersion3_0, SMBVersion=3.11: SMBVersion3_11}

words: BTRFS CIFS ESXi GlusterFS ISCSI ISCSIDirect LVMThin NFS PBS RBD ZFSPool MD5 SHA1 SHA224 SHA256 SHA384 SHA512 ISO
  VZTmpl RDMA CDROM EFI NVMe OVA LSI

comments:
  AllocateVolumeOptions.Size: The size, in KiB or with M or G
  AuthSupported: No longer used
  Base: The volume that holds an LVM storage
  BlockSize: The block size of new ZFS volumes, such as "16k"
  BWLimit: Bandwidth limits, in KiB/s for each kind of operation
  Checksum: The file's checksum, in hexadecimal
  ChecksumAlgorithm: How Checksum was made
  Compression: Unpack the download, as "gz", "lzo", "zst" or "bz2"; for ISO content only
  ComstarHG: The COMSTAR host group
  ComstarTG: The COMSTAR target group
  Config: What the server made up
  Config.ContentDirs: Other directories, by kind of content
  ContentDirs: Other directories for kinds of content, each as kind=path
  CopyVolumeOptions.Target: The new volume
  CreateArgs: The parameters with which to create the guest
  CreateBasePath: Make the storage's directory if it is missing
  CreateSubdirs: Make the directories for each kind of content
  CTime: The Unix time of creation
  DataPool: The Ceph pool for data, with erasure coding
  Datastore: The datastore on the backup server
  Default: The format of new images
  Delay: Seconds to wait for the task; if it ends in time, the result is NoTask
  Disks: The volumes to import, by slot
  Domain: The CIFS domain
  Encrypted: The fingerprint of the backup's key, or "1"
  EncryptionKey: The key for backups, or "autogen"; a stored config has its fingerprint
  Export: The NFS export
  FilePath: The path in the backup, in Base64
  Fingerprint: The SHA-256 fingerprint of the server's certificate
  Formats: The image formats
  FSName: The Ceph file system
  FUSE: Mount CephFS in user space
  ISCSIProvider: The target software on the ZFS server
  IsMountpoint: Treat the storage as offline unless its path, or this one, is mounted
  Keyring: The keyring of an external Ceph cluster
  KRBD: Use the kernel's RBD driver
  Leaf: Whether nothing is below it
  LIOTPG: The LIO target portal group
  ListStatusesOptions.Format: Include the formats
  ListStatusesOptions.Target: Only shared storages that this node has too
  LV: The logical volume
  Mark: What pruning does to the backup
  MasterPubKey: A public RSA key, in Base64, for which each backup's key is also encrypted
  MaxFiles: The number of backups to keep; PruneBackups has replaced it
  MaxProtectedBackups: The most protected backups for each guest; -1 is no limit
  Mkdir: CreateBasePath and CreateSubdirs have replaced it
  MonHost: The monitors of an external Ceph cluster
  Mountpoint: Where the ZFS pool is mounted
  MTime: The Unix time of the last change
  Namespace: The namespace in Ceph or on the backup server
  Net: The NICs, by key
  NoCOW: Turn off copy-on-write, on Btrfs
  NoWriteCache: Turn off the target's write cache
  Options: Mount options
  Parent: The volume that a linked clone is based on
  Pool: The Ceph or ZFS pool
  Portal: The iSCSI portal
  Preallocation: How much of a new image is allocated at once
  Reference: The image, such as "docker.io/library/alpine:3"
  SafeRemove: Zero a logical volume before removing it
  SafeRemoveStepSize: The size of each step of zeroing, in MiB
  SafeRemoveThroughput: The rate of zeroing, in bytes a second
  SelectExisting: Whether a volume is picked, and not allocated
  Server2: The server to use when the first fails
  Share: The CIFS share
  SkipCertVerification: Do not check the server's certificate
  SMBVersion: The SMB protocol's version
  SnapshotAsVolumeChain: Keep snapshots as a chain of volumes
  Source: The kind of source
  Sparse: Allocate ZFS volumes as they fill
  Store: The datastore's name
  Subdir: The directory to mount
  Subtype: The kind of guest in a backup
  Supported: All the formats that it takes
  TaggedOnly: Use only the logical volumes that Proxmox tagged
  Tar: Return a directory as tar.zst, and not as zip
  Target: The iSCSI target
  TargetNode: The node for the copy
  Text: The name for people
  ThinPool: The LVM thin pool
  Transport: How GlusterFS is reached
  UsedFraction: The share in use, from 0 to 1
  Verification: The last check by the backup server
  VG: The volume group
  VGName: The LVM volume group
  VolName: The volume's name
  Warnings: What will not carry over
  ZFSBasePath: The directory of the block devices on the ZFS server
