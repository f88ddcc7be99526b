package provision

import (
	"context"
	"errors"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// removesSeed reports whether the spec wants the VM's seed gone by now.
func (g *desired) removesSeed(s *observed) bool {
	c := g.CloudInit
	return c != nil && ((c.RemoveWhenReady && s.Mark.Ready) || (c.RemoveNow && s.Mark.Built && !s.Mark.Unstarted))
}

// removalOnceReady is for Plan: no step stands for it until the guest has been seen ready.
func (g *desired) removalOnceReady(s *observed) Plan {
	c, m := g.CloudInit, s.Mark
	if c == nil || !c.RemoveWhenReady || !g.watched() || !m.Built || m.Ready || m.Seed == "" || m.SeedState != "" {
		return nil
	}
	return Plan{{Field: "CloudInit", Description: "remove the seed once the guest is ready", Impact: InPlace}}
}

// removeSeed takes two steps, each noted in the mark, so that a rerun neither leaks the files nor brings them back.
func (g *desired) removeSeed(s *observed) ([]step, error) {
	m := s.Mark
	switch {
	case m.SeedState == stored.SeedEjected:
		return []step{clearSeedsStep(s, "delete the seed's files", func(ctx context.Context, e env) error {
			return finishEjecting(ctx, e, s)
		})}, nil
	case m.SeedState != "" || m.Seed == "" || !g.removesSeed(s):
		return nil, nil
	}
	return g.eject(s)
}

// ejectAgain is for a VM that a rollback has given its seed back, since the notes are not rolled back. The files may
// be gone, so this comes before the start.
func (g *desired) ejectAgain(s *observed) ([]step, error) {
	if s.Mark.SeedState == "" || len(s.seedFilesInUse()) == 0 {
		return nil, nil
	}
	return g.eject(s)
}

func (g *desired) eject(s *observed) ([]step, error) {
	next, m := s.config.Clone(), s.Mark
	if drive, ok := seed.Drive(s.config); ok { // a running VM can eject, but not lose the drive
		if err := next.SetCDROM(drive.Slot(), ""); err != nil {
			return nil, err
		}
	}
	if slices.Contains(s.seedFilesInUse(), next.CloudInit.Custom.User) {
		next.CloudInit.Custom = proxmox.CloudInitSnippets{}
	}
	m.SeedState = stored.SeedEjected
	m.Trial, m.Attempt, m.Deadline = false, "", 0 // it has been ready, or its caller says that it serves
	setMark(next, m)
	return g.updateSteps(s, PhaseSeeding, next, "eject the seed"), nil
}

// finishEjecting also takes back what an eject that was cut off leaves pending: Proxmox appends even an empty drive to
// the boot order.
func finishEjecting(ctx context.Context, e env, s *observed) error {
	if s.afterPending != nil && slices.Equal(s.afterPending.Boot, append(slices.Clone(s.config.Boot), s.Mark.Unlisted)) {
		return e.client.VMs.Revert(ctx, s.Ref, []string{"boot"}, proxmox.RevertOptions{Digest: s.config.Digest})
	}
	return e.updateMark(ctx, s.vmRecord, func(m *stored.Mark) { m.SeedState = stored.SeedRemoved })
}

// clearSeedsStep deletes a VM's seed files, and once there are none, does then.
func clearSeedsStep(s *observed, description string, then func(context.Context, env) error) step {
	return step{
		phase:   PhaseSeeding,
		changes: []Change{{Field: "CloudInit", Description: description, Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			files, err := e.p.unsharedSeedsOf(ctx, e, s.vmRecord)
			if err != nil {
				return result{}, err
			}
			if len(files) > 0 {
				return deleteSeeds(ctx, e, files)
			}
			return result{}, then(ctx, e)
		},
	}
}

func deleteSeedsStep(phase Phase, files []SeedFile) step {
	return step{phase: phase, summary: "delete " + string(files[0].Volume), do: func(ctx context.Context, e env) (result, error) {
		return deleteSeeds(ctx, e, files)
	}}
}

func deleteSeeds(ctx context.Context, e env, files []SeedFile) (result, error) {
	var all result
	for _, file := range files {
		res, err := started(e.client.Storage.DeleteVolume(ctx, file.Node, file.Volume))
		if err != nil && !errors.Is(err, proxmox.ErrNotFound) {
			return all, err
		}
		all.tasks = append(all.tasks, res.tasks...)
	}
	return all, nil
}
