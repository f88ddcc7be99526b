package disks

// Media says whether the guest sees a disk or a CD-ROM.
type Media string

// The media.
const (
	MediaDisk  Media = "disk"
	MediaCDROM Media = "cdrom"
)

// Format is the format of an image.
type Format string

// The formats that a disk can be made in.
const (
	FormatRaw   Format = "raw"
	FormatQCOW2 Format = "qcow2"
	FormatVMDK  Format = "vmdk"
)

// Cache is QEMU's cache mode.
type Cache string

// The cache modes.
const (
	CacheNone         Cache = "none"
	CacheWriteThrough Cache = "writethrough"
	CacheWriteBack    Cache = "writeback"
	CacheUnsafe       Cache = "unsafe"
	CacheDirectSync   Cache = "directsync"
)

// AIO is the way QEMU does asynchronous I/O.
type AIO string

// The ways.
const (
	AIONative  AIO = "native"
	AIOThreads AIO = "threads"
	AIOIOUring AIO = "io_uring"
)

// ErrorAction is what QEMU does on an I/O error.
type ErrorAction string

// The actions.
const (
	OnErrorIgnore  ErrorAction = "ignore"
	OnErrorReport  ErrorAction = "report"
	OnErrorStop    ErrorAction = "stop"
	OnErrorNoSpace ErrorAction = "enospc" // writes only
)

// EFIType is the layout of the EFI variables. It is fixed once the volume exists.
type EFIType string

// The layouts. Secure Boot needs the larger.
const (
	EFIType2M EFIType = "2m"
	EFIType4M EFIType = "4m"
)

// TPMVersion is the version of a TPM. It is fixed once the volume exists.
type TPMVersion string

// The versions.
const (
	TPMVersion12 TPMVersion = "v1.2"
	TPMVersion20 TPMVersion = "v2.0"
)
