package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// SeedPolicy says what becomes of a built VM whose seed differs from the spec's.
type SeedPolicy string

// The policies. The zero value means SeedReplace.
const (
	// SeedReplace makes the VM need a replacement.
	SeedReplace SeedPolicy = "replace"
	// SeedIgnore leaves the VM with the seed that it has. The spec's seed is for new VMs.
	SeedIgnore SeedPolicy = "ignore"
	// SeedRedeliver swaps the seed, or changes native settings in place. The guest is not restarted for that, and applies
	// little of a new seed unless its instance ID is new too: [Provisioner.Plan] says what it will do. A seed that has
	// been removed does not come back.
	SeedRedeliver SeedPolicy = "redeliver"
)

func (g *desired) checkSeedPolicy(f *fieldErrors) {
	const field = "CloudInit.OnChange"
	c := g.CloudInit
	c.OnChange = SeedPolicy(stored.Normalise(string(c.OnChange)))
	f.when(!slices.Contains([]SeedPolicy{"", SeedReplace, SeedIgnore, SeedRedeliver}, c.OnChange), field,
		"%q is not replace, ignore or redeliver", c.OnChange)
	f.when(c.OnChange == SeedRedeliver && (c.LoadUserData != nil || g.Customize != nil), field,
		"cannot deliver a seed again without LoadUserData or Customize, which are called only while the VM is being built")
}

// seedReplacement says why the VM's seed needs a replacement, or returns "".
func (g *desired) seedReplacement(s *observed) (string, error) {
	if !g.seedApplies(s) || g.CloudInit.OnChange == SeedIgnore {
		return "", nil
	}
	same, err := g.hasSameSeed(s)
	switch {
	case err != nil || same:
		return "", err
	case s.Mark.Seed == "":
		return "it was built without a seed, and may have booted", nil
	case g.CloudInit.OnChange != SeedRedeliver:
		rendered, err := g.render(s)
		return fmt.Sprint(s.seedDifference(rendered), ", and it may have booted with the old one; a new VM repeats the whole first boot, ",
			"and has new SSH host keys"), err
	case !g.keepsDelivery(s) && !g.seedIsGone(s):
		return fmt.Sprintf("its seed has changed, and was not delivered by %s before", g.CloudInit.delivery()), nil
	}
	return "", nil
}

func (s *observed) seedDifference(rendered seed.Seed) seed.Difference {
	return rendered.Parts.Since(seed.Parts(s.Mark.SeedParts))
}

// keepsDelivery reports whether the spec's seed can take the place of the VM's. Any files can, once an operator has
// ejected those that it had.
func (g *desired) keepsDelivery(s *observed) bool {
	content := g.CloudInit.delivery().Content()
	if s.hasNativeSeed() || content == "" {
		return s.hasNativeSeed() && content == ""
	}
	drive, attached := seed.Drive(s.config)
	return !attached || (drive.Kind() == disks.KindCloudInit) == (content == proxmox.ContentSnippets)
}

// seedIsGone reports a seed that has been removed, or is about to be.
func (g *desired) seedIsGone(s *observed) bool { return s.Mark.SeedState != "" || g.removesSeed(s) }

// seedIsOutdated reports a VM that has another seed than a spec which would deliver its own again. After a rollback the
// config names the snapshot's files, and the mark the latest.
func (g *desired) seedIsOutdated(s *observed) (bool, error) {
	if !g.seedApplies(s) || g.CloudInit.OnChange != SeedRedeliver || g.doneBuilding(s) {
		return false, nil
	}
	same, err := g.hasSameSeed(s)
	return !same || (s.seedWasRolledBack() && g.keepsDelivery(s)), err
}

func (s *observed) seedWasRolledBack() bool {
	stem := s.seedName().Stem(s.Mark.Seed)
	return slices.ContainsFunc(s.seedFilesInUse(), func(v disks.VolumeID) bool { return !strings.Contains(string(v), stem) })
}

// redelivers reports whether a step is to deliver the seed again. Its error is that of the steps too.
func (g *desired) redelivers(s *observed) bool {
	outdated, err := g.seedIsOutdated(s)
	return err == nil && outdated && !g.seedIsGone(s)
}

// redeliverSeed stores the new files beside the old ones, and swaps them in one config write. The mark says beforehand
// that there may be files to delete, so that none is left whenever the process dies and whatever the next spec is.
func (g *desired) redeliverSeed(s *observed) ([]step, error) {
	if !g.redelivers(s) {
		return nil, nil
	}
	rendered, err := g.render(s)
	if err != nil {
		return nil, err
	}
	next, m := s.config.Clone(), s.Mark
	files, slot, err := g.attachAgain(s, rendered, next)
	if err != nil {
		return nil, err
	}
	writes := next.Changes()
	g.noteDelivered(s, rendered, &m)
	var steps []step
	if len(files) > 0 {
		m.SeedSwap, m.Unlisted = stored.SeedDeleting, unlisted(s.config, slot)
	}
	if len(files) > 0 && s.Mark.SeedSwap != stored.SeedStoring {
		steps = append(steps, swapStep(s, stored.SeedStoring, "note that the seed is being swapped"))
	}
	setMark(next, m)

	needsStop := slices.ContainsFunc(writes, func(c proxmox.ConfigChange) bool { return c.NeedsRestart })
	return append(steps, step{
		phase:   PhaseSeeding,
		changes: []Change{{Field: "CloudInit", Description: g.describeRedelivery(s, rendered), Impact: s.impact(needsStop)}},
		summary: "deliver the seed again",
		writes:  writes,
		do: func(ctx context.Context, e env) (result, error) {
			g.warnOfSeed(ctx, e, rendered)
			if err := g.storeSeed(ctx, e, s, files); err != nil {
				return result{}, err
			}
			return g.update(ctx, e, s, next)
		},
	}), nil
}

// attachAgain keeps the seed in its drive, where a running VM takes it at once.
func (g *desired) attachAgain(s *observed, rendered seed.Seed, next *proxmox.VMConfig) (files []seed.File, slot disks.Slot, err error) {
	if drive, ok := seed.Drive(s.config); ok {
		slot = drive.Slot()
	} else if slot, err = g.seedSlot(s.withArch(next)); err != nil {
		return nil, "", err
	}
	if files, err = g.attachSeed(s, rendered, slot, next); err != nil {
		return nil, "", err
	}
	switch rendered.PasswordFingerprint {
	case s.Mark.SeedPassword: // Proxmox would salt it anew, which changes the instance ID
		next.CloudInit.Password = ""
	case "":
		err = next.Set("cipassword", "")
	}
	return files, slot, retry.Permanent.Wrap(err)
}

func (g *desired) describeRedelivery(s *observed, rendered seed.Seed) string {
	c, difference := g.CloudInit, s.seedDifference(rendered)
	why := difference.String()
	if s.seedWasRolledBack() {
		why, difference = "a rollback has brought back an earlier seed", seed.Difference{}
	}
	text := fmt.Sprintf("deliver the seed again, since %s; %s", why, difference.Effect(c.OS, c.delivery()))
	if c.RemoveWhenReady {
		text += "; the seed is removed once the guest is ready, read or not"
	}
	return text
}

func swapStep(s *observed, to stored.SeedSwap, summary string) step {
	return markStep(s.vmRecord, PhaseSeeding, summary, func(m *stored.Mark) { m.SeedSwap = to })
}

// clearSwappedSeed deletes the files that a swap has left unused, be they the old or the new ones.
func (g *desired) clearSwappedSeed(s *observed) ([]step, error) {
	switch {
	case s.Mark.SeedSwap == "" || g.redelivers(s):
		return nil, nil
	case s.Mark.SeedSwap == stored.SeedStoring: // the new digest keeps another process from attaching what is deleted next
		return []step{swapStep(s, stored.SeedDeleting, "note that the swap of the seed is given up")}, nil
	}
	return []step{{
		phase:   PhaseSeeding,
		changes: []Change{{Field: "CloudInit", Description: "delete the files of the seed that it no longer uses", Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			if unlist := s.unlistSeed(); !unlist.isDone() {
				return unlist.step.do(ctx, e)
			}
			files, err := e.p.seedsOf(ctx, s.vmRecord)
			if err != nil {
				return result{}, err
			}
			files = slices.DeleteFunc(files, func(f SeedFile) bool { return slices.Contains(s.volumes(), f.Volume) })
			unused, err := e.p.unusedSeeds(ctx, files, nil)
			switch {
			case err != nil:
				return result{}, err
			case len(unused) > 0:
				return deleteSeeds(ctx, e, unused)
			case len(files) > 0:
				warnOfKeptSeed(ctx, e, files[0])
			}
			return swapStep(s, "", "").do(ctx, e)
		},
	}}, nil
}

// checkRedelivery asks beforehand for the right to delete the old files too.
func (c *vmCheck) checkRedelivery(ctx context.Context) {
	if c.partial || !c.g.withAddress(c.s).redelivers(c.s) {
		return
	}
	content, storage := c.g.CloudInit.delivery().Content(), c.s.Mark.SeedStorage
	if content == "" {
		return
	}
	c.useStorage(ctx, "CloudInit.Storage", storage, content)
	c.need("/storage/"+storage, "Datastore.Allocate")
	if content == proxmox.ContentISO {
		c.need("/storage/"+storage, "Datastore.AllocateTemplate")
	}
}

// checkIgnoredSeed is for a start, before which any other seed is stored again if its files are missing.
func (c *vmCheck) checkIgnoredSeed(ctx context.Context) {
	g := c.g.withAddress(c.s)
	if !c.starts || !g.seedApplies(c.s) || g.CloudInit.OnChange != SeedIgnore || c.s.Mark.SeedState != "" {
		return
	}
	if same, err := g.hasSameSeed(c.s); same || err != nil {
		return
	}
	for _, file := range c.s.seedFilesInUse() {
		if err := c.findListedFile(ctx, "CloudInit", file, contentOf(file)); err != nil {
			c.fail(TopicSource, fmt.Errorf("%w, without which %s cannot start; the spec has another seed, so set OnChange to SeedRedeliver", err, c.s.Ref))
		}
	}
}

// seedProblems warns of a changed seed that is not delivered although the spec asks for that.
func (g *desired) seedProblems(s *observed) []problem {
	if outdated, err := g.withAddress(s).seedIsOutdated(s); err != nil || !outdated || !g.seedIsGone(s) {
		return nil
	}
	return []problem{{topic: TopicUserData, warning: true, err: errors.New("the seed has changed, and is not delivered again: " +
		"a seed that is removed does not come back, so only a replacement gets the new one")}}
}
