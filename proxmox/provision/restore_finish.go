package provision

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// finishRestore puts right what Proxmox's restore leaves: disks out of their slots, and a seed that is gone. It needs
// only the mark, so any call can do it.
func (d *vmDriver) finishRestore(ctx context.Context, e env, s *observed) (action, error) {
	if err := d.readStatus(ctx, s); err != nil {
		return action{}, err
	}
	fixes := s.Mark.Restore.Fixes
	for _, key := range sortedKeys(fixes) {
		if next, err := s.fixSlot(disks.Slot(key), fixes[key]); !next.isDone() || err != nil {
			return next, err
		}
	}
	if next := s.unlistSeed(); !next.isDone() {
		return next, nil
	}
	if next, err := d.spec.reseed(ctx, e, s); !next.isDone() || err != nil {
		return next, err
	}

	next, m := s.config.Clone(), s.Mark
	if fixes["protection"] != "" {
		next.Protection = new(true)
	}
	m.Job, m.Restore.Copied, m.Restore.Fixes = 0, false, nil
	d.spec.noteFirewallAgain(&m)
	m.Volumes = s.volumesNowIn(m.Volumes)
	for slot := range m.Volumes {
		if _, filled := s.config.Disks.Get(slot); !filled {
			delete(m.Volumes, slot)
		}
	}
	var unused []string
	for _, volume := range s.unusedVolumes() {
		e.warn(ctx, "%s is kept as an unused disk: remove it once it is not needed", volume)
		unused = append(unused, stored.Fingerprint(string(volume)))
	}
	m.Detached = strings.Join(unused, "_")
	setMark(next, m)
	return take(writeStep(s, PhaseRestoring, "note that the restore is over", next)), nil
}

// fixSlot returns the next step in giving a slot the drive that the mark notes for it.
func (s *observed) fixSlot(slot disks.Slot, value string) (action, error) {
	if !slot.Valid() {
		return action{}, nil
	}
	now, filled := s.config.Disks.Get(slot)
	current, _ := now.Volume()
	drive, _ := disks.Parse(string(slot), value)
	volume, _ := drive.Volume()
	want := disks.Want{Slot: slot, Volume: volume, Options: drive.Options()}
	want.Options.Format = ""
	next := s.config.Clone()
	switch {
	case value == emptySlot && slices.Contains(s.ownedVolumes(), current):
		want = disks.Want{Slot: slot, Volume: current, Remove: disks.Detach}
	case drive.Kind() == disks.KindISO && now.Kind() == disks.KindEmptyTray && s.Mark.SeedState == "":
		err := next.SetCDROM(slot, volume)
		return take(writeStep(s, PhaseSeeding, "put the seed back into its drive", next)), err
	case filled || !slices.Contains(s.unusedVolumes(), volume):
		return action{}, nil
	}
	plan, err := disks.NewPlan(s.Ref.ID, s.config.Disks, []disks.Want{want})
	if err != nil || len(plan) == 0 {
		return action{}, err
	}
	return take(step{phase: PhaseDisks, summary: plan[0].String(), do: func(ctx context.Context, e env) (result, error) {
		return started(e.client.VMs.StartDiskStep(ctx, s.Ref, s.config, plan[0]))
	}}), nil
}

// reseed stores the seed again. An archive only names its files, which went with the VM, and have its old VMID.
func (g *desired) reseed(ctx context.Context, e env, s *observed) (action, error) {
	own := s.seedName()
	named := slices.DeleteFunc(volumesIn(s.config), func(v disks.VolumeID) bool {
		name, ok := stored.ParseSeedName(v)
		return !ok || name.Owner != own.Owner || name.Name != own.Name
	})
	if len(named) == 0 {
		return action{}, nil
	}
	files, err := e.p.listSeeds(ctx, s.Ref.Node, named[0].Storage(), "", func(n stored.SeedName) bool { return n.Name == own.Name })
	if err != nil {
		return action{}, err
	}
	stillThere := len(notAmong(files, named)) == 0
	if stillThere && len(s.seedFilesInUse()) == len(named) {
		return action{}, nil
	}
	drive, _ := seed.Drive(s.config)
	next := s.config.Clone()
	rendered, err := g.seedAgain(ctx, s, contentOf(named[0]))
	switch {
	case err == nil:
		return take(step{phase: PhaseSeeding, summary: "store the seed again", do: func(ctx context.Context, e env) (result, error) {
			if err := g.deliver(ctx, e, s, rendered, drive.Slot(), next); err != nil {
				return result{}, err
			}
			return result{}, e.client.VMs.Update(ctx, s.Ref, next)
		}}), nil
	case !errors.Is(err, errSeedLost):
		return action{}, err
	case stillThere:
		return action{}, nil
	}
	e.warn(ctx, "it will start without a seed, since that is gone and %v", err)
	m := s.Mark
	m.SeedState, next.CloudInit.Custom = stored.SeedRemoved, proxmox.CloudInitSnippets{}
	setMark(next, m)
	err = next.SetCDROM(drive.Slot(), "")
	return take(writeStep(s, PhaseSeeding, "take out the seed that is gone", next)), err
}
