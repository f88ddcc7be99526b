package provision

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Adoption says which VM [Provisioner.TakeOver] is to take, and how far that has come.
type Adoption struct {
	// VMID is required.
	VMID int
	// Name and UUID are what the VM's config must have, in any letter case. Give at least one, since VMIDs are reused.
	Name, UUID string
	// State is required.
	State AdoptedState
	// Seed names the files that the VM was bootstrapped from, each by its volume ID or its file name, such as
	// "user-data-100.iso". Those that the VM has as a CD-ROM or a snippet are deleted when its own seed would be: by
	// CloudInit.RemoveWhenReady or RemoveNow, and by Destroy. A file that another VM uses stays.
	Seed []string
}

// AdoptedState is how far a VM has come under the tool that made it.
type AdoptedState string

// The states of a VM that is taken over.
const (
	// AdoptedReady has been ready, so no condition of a first boot is asked of it.
	AdoptedReady AdoptedState = "ready"
	// AdoptedBooting has been started with its seed, and is yet to meet the conditions of a first boot.
	AdoptedBooting AdoptedState = "booting"
	// AdoptedUnbuilt has not been started. It gets the hardware and the seed of its spec, on the node where it is.
	AdoptedUnbuilt AdoptedState = "unbuilt"
)

func (a Adoption) clean(f *fieldErrors) Adoption {
	a.Name, a.UUID = strings.TrimSpace(a.Name), stored.Normalise(a.UUID)
	a.State = AdoptedState(stored.Normalise(string(a.State)))
	f.when(a.VMID == 0, "VMID", "is required")
	f.when(a.Name == "" && a.UUID == "", "Adoption", "give the Name or the UUID that the guest must have: its VMID may be another's by now")
	f.err("Adoption.UUID", (&proxmox.VMConfig{SMBIOS: proxmox.SMBIOS{UUID: a.UUID}}).Validate())
	f.when(!slices.Contains([]AdoptedState{AdoptedReady, AdoptedBooting, AdoptedUnbuilt}, a.State),
		"Adoption.State", "%q is not ready, booting or unbuilt", a.State)
	return a
}

// expects fails for a guest that is not the one meant. A kind of guest that has no UUID passes "".
func (a Adoption) expects(g claim.Guest, uuid string) error {
	switch {
	case a.Name != "" && !strings.EqualFold(g.Name, a.Name):
		return fmt.Errorf("%w: %s is named %q, not %q", worded(g.Noun, ErrNotOurs), g.Label(), g.Name, a.Name)
	case a.UUID != "" && uuid != a.UUID:
		return fmt.Errorf("%w: %s (%s) has the UUID %q, not %s", worded(g.Noun, ErrNotOurs), g.Label(), g.Name, uuid, a.UUID)
	}
	return nil
}

// mark has no source, which is what keeps an adopted guest from being recreated.
func (a Adoption) mark(id stored.Identity) stored.Mark {
	return stored.Mark{
		Identity: id, VMID: a.VMID, State: stored.Kept, TracksVolumes: true,
		Built: a.State != AdoptedUnbuilt, Awaited: a.State == AdoptedBooting, Ready: a.State == AdoptedReady,
	}
}

// adopt has the guest at ref marked as the finder's identity, unless it is already. check fails for a guest that was
// not meant. write must carry the digest of the record that it is given.
func adopt[G guestRecord](ctx context.Context, f *finder[G], ref proxmox.VMRef, check, write func(G) error) error {
	record, err := f.kind.read(ctx, ref, "")
	if err != nil {
		return err
	}
	g := record.info()
	switch {
	case g.Blank || claim.Undecided(g.Lock):
		return retry.Later.Errorf("%w: %s is being cloned or restored, so nothing says whose it is", worded(g.Noun, proxmox.ErrLocked), g.Label())
	case g.Marked && !g.Is(f.target.id):
		return fmt.Errorf("%w: %s is marked as %s of %s", worded(g.Noun, ErrNotOurs), g.Label(), g.Mark.Name, g.Mark.Owner)
	case !g.Marked:
		if err := check(record); err != nil {
			return err
		}
		if err := f.checkNameFree(ctx, ref); err != nil {
			return err
		}
		if err := write(record); err != nil {
			return err
		}
	}
	f.p.lastSeen.Store(f.target.key, ref.ID)
	return nil
}

// checkNameFree fails if the identity has another guest than the one at ref.
func (f *finder[G]) checkNameFree(ctx context.Context, ref proxmox.VMRef) error {
	c, err := f.certainCandidates(ctx)
	if err != nil {
		return err
	}
	ours := c.Ours()
	if len(ours) == 1 && ours[0].Ref.ID == ref.ID { // another process has just marked it
		return retry.Conflict.Errorf("%w: %s was changed meanwhile", proxmox.ErrConflict, ours[0].Label())
	}
	lostItsMark := c.MarkLost != nil && c.MarkLost.Ref.ID == ref.ID
	if len(c.MayHoldData(time.Now())) > 0 || (len(ours) > 0 && !lostItsMark) {
		return retry.Permanent.Errorf("%w: %s of %s is %s", proxmox.ErrExists, f.target.name, f.p.owner, ours[0].Label())
	}
	return nil
}
