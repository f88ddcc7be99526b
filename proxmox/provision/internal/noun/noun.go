// Package noun says what a message calls a guest.
package noun

import "github.com/pvekit/pvekit/proxmox"

// Noun is the word for one kind of guest. The zero value is VM.
type Noun int

// The kinds of guest.
const (
	VM Noun = iota
	Container
)

// Of returns Container, or else VM.
func Of(container bool) Noun {
	if container {
		return Container
	}
	return VM
}

func (n Noun) String() string {
	if n == Container {
		return "container"
	}
	return "VM"
}

// At names one guest, as in "container 100 on pve1".
func (n Noun) At(ref proxmox.VMRef) string {
	if n == Container {
		return proxmox.ContainerRef(ref).String()
	}
	return ref.String()
}

// TakesNamedVolumes reports whether a message may advise one for this kind of guest.
func (n Noun) TakesNamedVolumes() bool { return n == VM }
