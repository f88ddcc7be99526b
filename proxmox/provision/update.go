package provision

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
)

func setMark(config *proxmox.VMConfig, m mark) {
	config.Description = m.describe(userText(config.Description))
}

// remark changes only the mark. The digest makes it fail if anyone changed the VM since it was read.
func (r *run) remark(ctx context.Context, vm *machine, edit func(*mark)) error {
	next, m := vm.config.Clone(), vm.mark
	edit(&m)
	setMark(next, m)
	return r.p.client.VMs.Update(ctx, vm.ref, next)
}

// updateSteps returns the step that writes next, or none if next is what the VM has.
func updateSteps(s *scene, phase Phase, next *proxmox.VMConfig, summary string) []step {
	diff := next.Changes()
	if len(diff) == 0 {
		return nil
	}
	var changes []Change
	var keys []string
	for _, c := range diff {
		keys = append(keys, c.Key)
		if c.Key != "description" || userText(c.Old) != userText(c.New) { // the mark's bookkeeping is no change to plan
			changes = append(changes, s.describeChange(c))
		}
	}
	return []step{{
		phase:   phase,
		changes: changes,
		summary: cmp.Or(summary, "set "+strings.Join(keys, ", ")),
		do:      func(ctx context.Context, r *run) error { return r.update(ctx, s, next) },
	}}
}

func (s *scene) describeChange(c proxmox.ConfigChange) Change {
	change := Change{Field: c.Key, Description: c.String(), Impact: s.impact(c.NeedsRestart)}
	if c.Key == "description" {
		change.Description = "change the description"
	}
	return change
}

// update writes a config. A running VM may leave pending what was expected to apply at once, and that would then fire
// at some later start. So it is either applied by a restart now, or taken back.
func (r *run) update(ctx context.Context, s *scene, next *proxmox.VMConfig) error {
	diff := next.Changes()
	err := r.p.client.VMs.Update(ctx, s.ref, next)
	onlyNotes := !slices.ContainsFunc(diff, func(c proxmox.ConfigChange) bool { return c.Key != "description" && c.Key != "tags" })
	if !s.running() || onlyNotes || err != nil && classify(err) == overtaken {
		return err
	}
	pending, readErr := r.p.client.VMs.Pending(ctx, s.ref)
	if readErr != nil {
		return cmp.Or(err, readErr)
	}
	var stuck []Change
	var keys []string
	for _, c := range pending.Changes {
		if slices.ContainsFunc(diff, func(ours proxmox.ConfigChange) bool { return ours.Key == c.Key }) {
			stuck, keys = append(stuck, s.describeChange(c)), append(keys, c.Key)
		}
	}
	switch {
	case len(stuck) == 0:
		return err
	case r.mayStop():
		return powerStep(s, shutDown).do(ctx, r)
	}
	err = r.p.client.VMs.Revert(ctx, s.ref, keys, proxmox.RevertOptions{Digest: pending.Current.Digest})
	return cmp.Or[error](err, &ChangeError{stuck})
}
