package provision

import (
	"context"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/proxmox"
)

// revertPending takes back pending changes that would undo the spec at the next start.
func (g *desired) revertPending(s *observed) ([]step, error) {
	keys, err := g.pendingAgainstSpec(s)
	if len(keys) == 0 || err != nil {
		return nil, err
	}
	var changes []Change
	for _, c := range s.pending {
		if slices.Contains(keys, c.Key) {
			changes = append(changes, Change{Field: c.Key, Description: "revert the pending change of " + c.String(), Impact: InPlace})
		}
	}
	return []step{{phase: PhaseConfiguring, changes: changes, do: func(ctx context.Context, e env) (result, error) {
		return result{}, s.requests(e.client).Revert(ctx, s.Ref, keys, proxmox.RevertOptions{Digest: s.Digest})
	}}}, nil
}

func (g *desired) pendingAgainstSpec(s *observed) ([]string, error) {
	if s.isContainer() {
		return g.containerPendingAgainstSpec(s)
	}
	if s.afterPending == nil {
		return nil, nil
	}
	after := s.afterPending.Clone()
	if err := g.layOver(s, after); err != nil {
		return nil, err
	}
	if g.boot != "" {
		if err := after.Set("boot", g.boot); err != nil {
			return nil, err
		}
	}
	var keys []string
	for _, c := range s.pending {
		slot := disks.Slot(c.Key)
		drive, _ := s.config.Disks.Get(slot)
		named := slices.ContainsFunc(g.Disks, func(w disks.Want) bool { return w.Remove != "" && string(w.Volume) == drive.File() })
		switch {
		case slices.ContainsFunc(after.Changes(), func(needed proxmox.ConfigChange) bool { return needed.Key == c.Key }):
			keys = append(keys, c.Key)
		case c.New == "" && drive.IsDisk() && !named && slices.Contains(g.trackedSlots(s), slot): // it would lose a disk that it wants
			keys = append(keys, c.Key)
		case drive.IsDisk() && c.New == "" && slices.ContainsFunc(g.unattached(nil), func(a attachment) bool { return a.is(drive.File()) }):
			keys = append(keys, c.Key)
		}
	}
	return keys, nil
}

// isPending reports a key whose new value the running VM has not taken.
func (m *vmRecord) isPending(c proxmox.ConfigChange) bool {
	return slices.ContainsFunc(m.pending, func(p proxmox.ConfigChange) bool { return p.Key == c.Key && qemuconf.Same(c.Key, p.New, c.New) })
}

// withPending adds to a plan the pending changes of others that it will set off. A stop, a start and any write to a
// stopped VM apply all that is pending.
func (s *observed) withPending(steps []step) []step {
	plan := planOf(steps)
	stops := slices.ContainsFunc(plan, func(c Change) bool { return c.Impact == NeedsRestart || c.Description == string(shutDown) })
	if len(plan) == 0 || (s.running() && !stops) {
		return steps
	}
	last := &steps[len(steps)-1]
	for _, c := range s.pending {
		if !slices.ContainsFunc(plan, func(planned Change) bool { return planned.Field == c.Key }) {
			last.summary = last.String()
			last.changes = append(last.changes, Change{Field: c.Key, Description: "apply the pending change of " + c.String(), Impact: InPlace})
		}
	}
	return steps
}
