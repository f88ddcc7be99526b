package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// maxNotes is the most characters that Proxmox takes as a description.
const maxNotes = 8192

func setMark(config *proxmox.VMConfig, m stored.Mark) {
	config.Description = withMark(stored.UserText(config.Description), m)
}

// withMark puts the mark below a text. If that is too long, it leaves out what the mark can do without: the careful
// reading of a mark that lacks those fields is safe.
func withMark(text string, m stored.Mark) string {
	if utf8.RuneCountInString(m.Below(text)) > maxNotes {
		m.Volumes, m.Detached = nil, ""
	}
	if utf8.RuneCountInString(m.Below(text)) > maxNotes {
		m.TracksVolumes = false
		m.SeedUUID, m.SeedMACs, m.SeedPassword = "", "", ""
	}
	return m.Below(text)
}

// updateMark changes only the mark. The digest makes it fail if anyone changed the VM since it was read.
func (e env) updateMark(ctx context.Context, vm *vmRecord, edit func(*stored.Mark)) error {
	next, m := vm.config.Clone(), vm.Mark
	edit(&m)
	setMark(next, m)
	return e.client.VMs.Update(ctx, vm.Ref, next)
}

// updateSteps returns the step that writes next, or none if next is what the VM has.
func (g *desired) updateSteps(s *observed, phase Phase, next *proxmox.VMConfig, summary string) []step {
	diff := next.Changes()
	if len(diff) == 0 {
		return nil
	}
	var changes []Change
	var keys []string
	for _, c := range diff {
		keys = append(keys, c.Key)
		if c.Key != "description" || stored.UserText(c.Old) != stored.UserText(c.New) { // the mark's bookkeeping is no change to plan
			changes = append(changes, s.describeChange(c))
		}
	}
	if len(changes) == 0 {
		summary = cmp.Or(summary, "update the owner mark")
	}
	return []step{{
		phase:   phase,
		changes: changes,
		writes:  diff,
		summary: cmp.Or(summary, "set "+strings.Join(keys, ", ")),
		frees:   s.freedBy(next),
		do:      func(ctx context.Context, e env) (result, error) { return g.update(ctx, e, s, next) },
	}}
}

func (s *observed) describeChange(c proxmox.ConfigChange) Change {
	change := Change{Field: c.Key, Description: c.String(), Impact: s.impact(c.NeedsRestart || s.isPending(c))}
	if c.Key == "description" {
		change.Description = "change the description"
	}
	return change
}

// update writes a config. A running VM may leave pending what was expected to apply at once, and that would then fire
// at some later start. So it is either applied by a restart, or taken back.
func (g *desired) update(ctx context.Context, e env, s *observed, next *proxmox.VMConfig) (result, error) {
	diff := next.Changes()
	writeErr := e.client.VMs.Update(ctx, s.Ref, next)
	onlyNotes := !slices.ContainsFunc(diff, func(c proxmox.ConfigChange) bool { return c.Key != "description" && c.Key != "tags" })
	if !s.running() || onlyNotes || (writeErr != nil && classify(writeErr) == retry.Conflict) {
		return result{}, writeErr
	}
	pending, err := e.client.VMs.Pending(ctx, s.Ref)
	if err != nil {
		return result{}, errors.Join(writeErr, err)
	}
	var stuck []Change
	var keys []string
	for _, c := range pending.Changes {
		if slices.ContainsFunc(diff, func(ours proxmox.ConfigChange) bool { return ours.Key == c.Key }) {
			stuck = append(stuck, s.describeChange(c))
			keys = append(keys, c.Key)
		}
	}
	switch {
	case len(stuck) == 0:
		return result{}, writeErr
	case g.mayStop(): // the next pass finds them pending, and restarts the VM
		if writeErr != nil {
			e.warn(ctx, "the running VM did not take the change, so it is restarted: %v", writeErr)
		}
		return result{}, nil
	}
	if err := e.client.VMs.Revert(ctx, s.Ref, keys, proxmox.RevertOptions{Digest: pending.Current.Digest}); err != nil {
		return result{}, errors.Join(writeErr, err)
	}
	if writeErr != nil { // the hot-plug failed, and the server has said why
		return result{}, writeErr
	}
	return result{}, &ChangeError{stuck}
}

// markStep changes only the mark, which is no change to plan.
func markStep(vm *vmRecord, phase Phase, summary string, edit func(*stored.Mark)) step {
	return step{phase: phase, summary: summary, do: func(ctx context.Context, e env) (result, error) {
		return result{}, e.updateMark(ctx, vm, edit)
	}}
}
