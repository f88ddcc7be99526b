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
		m.SeedUUID, m.SeedMACs, m.SeedPassword, m.SeedParts = "", "", "", ""
	}
	return m.Below(text)
}

// updateMark changes only the mark. The digest makes it fail if anyone changed the VM since it was read.
func (e env) updateMark(ctx context.Context, vm *vmRecord, edit func(*stored.Mark)) error {
	if e.cached {
		return retry.Conflict.Errorf("%s must be read again before a write", vm.Label())
	}
	next, m := vm.config.Clone(), vm.Mark
	edit(&m)
	setMark(next, m)
	return vm.requests(e.client).Update(ctx, vm.Ref, next)
}

// updateSteps returns the step that writes next, or none if next is what the VM has.
func (g *desired) updateSteps(s *observed, phase Phase, next *proxmox.VMConfig, summary string) []step {
	steps := g.writeSteps(s, phase, next.Changes(), summary, func(ctx context.Context, e env) error {
		return s.requests(e.client).Update(ctx, s.Ref, next)
	})
	for i := range steps {
		steps[i].frees = s.freedBy(next)
	}
	return steps
}

// writeSteps returns the step that sends a config write of either kind of guest, or none if it changes nothing.
func (g *desired) writeSteps(s *observed, phase Phase, diff []proxmox.ConfigChange, summary string, write func(context.Context, env) error) []step {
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
		do:      func(ctx context.Context, e env) (result, error) { return g.afterWrite(ctx, e, s, diff, write(ctx, e)) },
	}}
}

func (s *observed) describeChange(c proxmox.ConfigChange) Change {
	change := Change{Field: c.Key, Description: c.String(), Impact: s.impact(c.NeedsRestart || s.isPending(c))}
	if c.Key == "description" {
		change.Description = "change the description"
	}
	return change
}

// update writes a VM's config.
func (g *desired) update(ctx context.Context, e env, s *observed, next *proxmox.VMConfig) (result, error) {
	return g.afterWrite(ctx, e, s, next.Changes(), e.client.VMs.Update(ctx, s.Ref, next))
}

// afterWrite follows a config write. A running VM may leave pending what was expected to apply at once, and that would then fire
// at some later start. So it is either applied by a restart, or taken back.
func (g *desired) afterWrite(ctx context.Context, e env, s *observed, diff []proxmox.ConfigChange, writeErr error) (result, error) {
	onlyNotes := !slices.ContainsFunc(diff, func(c proxmox.ConfigChange) bool { return c.Key != "description" && c.Key != "tags" })
	if !s.running() || onlyNotes || (writeErr != nil && classify(writeErr) == retry.Conflict) {
		return result{}, writeErr
	}
	now, err := e.p.kindOf(s.isContainer()).read(ctx, s.Ref, s.Pool)
	if err != nil {
		return result{}, errors.Join(writeErr, err)
	}
	var stuck []Change
	var keys []string
	for _, c := range now.pending {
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
			e.warn(ctx, "the running %s did not take the change, so it is restarted: %v", s.Noun, writeErr)
		}
		return result{}, nil
	}
	if err := s.requests(e.client).Revert(ctx, s.Ref, keys, proxmox.RevertOptions{Digest: now.Digest}); err != nil {
		return result{}, errors.Join(writeErr, err)
	}
	if writeErr != nil { // the hot-plug failed, and the server has said why
		return result{}, writeErr
	}
	return result{}, g.target().refuse(stuck)
}

// markStep changes only the mark, which is no change to plan.
func markStep(vm *vmRecord, phase Phase, summary string, edit func(*stored.Mark)) step {
	return step{phase: phase, summary: summary, do: func(ctx context.Context, e env) (result, error) {
		return result{}, e.updateMark(ctx, vm, edit)
	}}
}

// writeStep writes a config, and shows no change in a plan.
func writeStep(s *observed, phase Phase, summary string, next *proxmox.VMConfig) step {
	return step{phase: phase, summary: summary, do: func(ctx context.Context, e env) (result, error) {
		return result{}, s.requests(e.client).Update(ctx, s.Ref, next)
	}}
}
