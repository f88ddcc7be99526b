package provision

import (
	"context"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Proxmox appends every CD-ROM that is written to the boot order, and the client takes it out with a second write. The
// mark names the slots, so that a later call can do that if the first was cut off.

// unlistSeed is for a write of the seed's drive.
func (s *observed) unlistSeed() action {
	return s.unlist([]string{s.Mark.Unlisted}, PhaseSeeding, "take the seed out of the boot order")
}

func (s *observed) unlist(slots []string, phase Phase, summary string) action {
	without := func(order []string) []string {
		return slices.DeleteFunc(slices.Clone(order), func(device string) bool { return slices.Contains(slots, device) })
	}
	if after := s.afterPending; after != nil && len(after.Boot) > len(s.config.Boot) && slices.Equal(without(after.Boot), s.config.Boot) {
		return take(step{phase: phase, summary: summary, do: func(ctx context.Context, e env) (result, error) {
			return result{}, e.client.VMs.Revert(ctx, s.Ref, []string{"boot"}, proxmox.RevertOptions{Digest: s.Digest})
		}})
	}
	next := s.config.Clone()
	next.Boot = without(next.Boot)
	if s.running() || len(next.Boot) == len(s.config.Boot) {
		return action{}
	}
	return take(writeStep(s, phase, summary, next))
}

// unlistedCDs returns the slots of the ISOs that next writes, and that the boot order does not have.
func unlistedCDs(next *proxmox.VMConfig) stored.List {
	var slots []string
	for _, c := range next.Changes() {
		if drive, _ := next.Disks.Get(disks.Slot(c.Key)); drive.Kind() == disks.KindISO && !slices.Contains(next.Boot, c.Key) {
			slots = append(slots, c.Key)
		}
	}
	return stored.ListOf(slots)
}

// unlistCDs is for the write that attached ISOs.
func (s *observed) unlistCDs() []step {
	if s.Mark.UnlistedCDs == "" {
		return nil
	}
	if next := s.unlist(s.Mark.UnlistedCDs.Words(), PhaseDisks, "take a CD-ROM out of the boot order"); !next.isDone() {
		return []step{*next.step}
	}
	return []step{markStep(s.vmRecord, PhaseDisks, "note that the boot order is as it was", func(m *stored.Mark) { m.UnlistedCDs = "" })}
}
