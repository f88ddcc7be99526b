// Package seed turns a spec's cloud-init settings into what a VM boots with. It makes no request.
//
// Two choices are made apart. A [Format] says what the guest reads, and a [Delivery] how that reaches the VM.
package seed

import (
	"net"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
)

// Format renders seeds of one kind. It gives the same seed for the same guest in every release: another fingerprint
// would make every VM need a replacement.
type Format interface {
	Render(Guest) (Seed, error)
}

// Guest is what a seed may depend on.
type Guest struct {
	UUID     string
	Hostname string
	MACs     map[int]net.HardwareAddr // by device number
	// Parts replace those that the format would make.
	Parts cloudinit.Seed
	// LoadedUserData replaces the user-data, and is no part of the fingerprint, since it may be rotated.
	LoadedUserData []byte
}

// Seed is rendered for one VM. It has either files or settings.
type Seed struct {
	Fingerprint string
	Parts       Parts
	// PasswordFingerprint stands for the one setting that cannot be read back from a config.
	PasswordFingerprint string
	UserData            []byte
	HasNetwork          bool

	Files    Files
	Settings *proxmox.CloudInit
}

// Files are a seed's files in the layout of its format.
type Files interface {
	ISO() ([]byte, error)
	Snippets(storage, stem string) (files []cloudinit.Snippet, cicustom string, err error)
}
