package provision

import (
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Replacement says what Ensure does when only a new VM can match the spec. The zero value refuses, with an
// [ErrNeedsReplacement].
type Replacement struct {
	// Allow lets Ensure replace the VM. It first makes the successor, stopped, so there must be a free VMID and room for
	// its disks. Only then is the old VM shut down and DESTROYED, with its boot disk and its snapshots. The successor gets
	// its named volumes, its address from a range, its MACs and its annotations. It has another VMID and UUID.
	// A spec that leaves out one of those volumes is refused: set [Volume].Detach to go on without it.
	Allow bool
	// DestroyDisks names the slots whose disks may be lost too. A VM that owns any other disk beside its boot disk, EFI
	// disk and TPM state is not replaced: that is an [ErrHoldsData].
	DestroyDisks []disks.Slot
}

// generationOf gives a spec's Generation as the mark holds it.
func generationOf(text string) string {
	if text = strings.TrimSpace(text); text == "" {
		return ""
	}
	return stored.Fingerprint("generation", text)
}
