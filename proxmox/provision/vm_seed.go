package provision

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

func (g *desired) seedSlot(config *proxmox.VMConfig) (disks.Slot, error) {
	slot, err := seed.Slot(config, g.CloudInit.OS, g.CloudInit.Slot, g.wantsSlot)
	return slot, retry.Permanent.Wrap(err)
}

// prepareSeed adds to the first config write what must be in place before the seed is delivered.
func (g *desired) prepareSeed(s *observed, next *proxmox.VMConfig, m *stored.Mark) (err error) {
	c := g.CloudInit
	if c == nil {
		return nil
	}
	if content := c.delivery().Content(); content != "" {
		m.SeedStorage = cmp.Or(m.SeedStorage, c.Storage)
		if m.SeedStorage == "" {
			if m.SeedStorage, err = s.cluster.storageFor(cmp.Or(m.Node, s.Ref.Node), content); err != nil {
				return err
			}
		}
	}
	if c.Slot == "" && seed.LacksController(s.withArch(next), c.OS) {
		next.SCSIController = "virtio-scsi-pci"
	}
	slot, err := g.seedSlot(s.withArch(next))
	if err != nil {
		return err
	}
	// Proxmox cannot remove one cloud-init drive and add another in one write.
	for drive := range s.config.Disks.All() {
		if !seed.IsDrive(drive) || drive.Slot() == slot {
			continue
		}
		value := ""
		if isOn(next.Protection) {
			value = "none,media=cdrom" // protection forbids removing a drive, not emptying it
		}
		if err := next.Set(string(drive.Slot()), value); err != nil {
			return err
		}
	}
	return nil
}

// relocateSeed follows a spec that names another storage than the mark, as after the first choice refused the upload.
func (g *desired) relocateSeed(s *observed) ([]step, error) {
	c := g.CloudInit
	if s.Mark.Built || c == nil || c.delivery().Content() == "" {
		return nil, nil
	}
	if c.Storage == "" || s.Mark.SeedStorage == "" || c.Storage == s.Mark.SeedStorage {
		return nil, nil
	}
	return []step{clearSeedsStep(s, "put the seed on "+c.Storage, func(ctx context.Context, e env) error {
		return e.updateMark(ctx, s.vmRecord, func(m *stored.Mark) { m.SeedStorage = c.Storage })
	})}, nil
}

// seedStep delivers the seed, and attaches it in the write that marks the VM as built. It renders only when it is
// taken: the MACs of new NICs do not exist before.
func (g *desired) seedStep(s *observed, next *proxmox.VMConfig, m stored.Mark) step {
	return step{
		phase:   PhaseSeeding,
		changes: []Change{{Field: "CloudInit", Description: fmt.Sprint("deliver ", g.CloudInit), Impact: s.impact(true)}},
		frees:   g.freedBySeed(s),
		do: func(ctx context.Context, e env) (result, error) {
			rendered, err := g.renderToDeliver(ctx, s)
			if err != nil {
				return result{}, err
			}
			g.warnOfSeed(ctx, e, rendered)
			slot, err := g.seedSlot(s.withArch(next))
			if err != nil {
				return result{}, err
			}
			if err := g.deliver(ctx, e, s, rendered, slot, next); err != nil {
				return result{}, err
			}
			g.noteDelivered(s, rendered, &m)
			m.Unlisted = unlisted(next, slot)
			setMark(next, m)
			return result{}, e.client.VMs.Update(ctx, s.Ref, next)
		},
	}
}

// unlisted returns the seed's slot if the boot order does not have it.
func unlisted(config *proxmox.VMConfig, slot disks.Slot) string {
	if slices.Contains(config.Boot, string(slot)) {
		return ""
	}
	return string(slot)
}

// freedBySeed returns the generated drive whose slot an ISO takes.
func (g *desired) freedBySeed(s *observed) *stored.Freeing {
	if g.CloudInit.delivery().Content() != proxmox.ContentISO {
		return nil
	}
	return s.freedBy(&proxmox.VMConfig{})
}

// deliver puts the seed's files on their storage, and edits next to use them.
func (g *desired) deliver(ctx context.Context, e env, s *observed, rendered seed.Seed, slot disks.Slot, next *proxmox.VMConfig) error {
	files, err := g.attachSeed(s, rendered, slot, next)
	if err != nil {
		return err
	}
	return g.storeSeed(ctx, e, s, files)
}

// attachSeed edits next to use the seed, and returns the files that must be stored first.
func (g *desired) attachSeed(s *observed, rendered seed.Seed, slot disks.Slot, next *proxmox.VMConfig) ([]seed.File, error) {
	delivery := g.CloudInit.delivery()
	at := seed.Place{
		Slot: slot, Stem: s.seedName().Stem(rendered.Fingerprint), FileStorage: s.Mark.SeedStorage, DriveStorage: s.bootStorage(),
	}
	if delivery.Content() == "" { // the spec's storage has no file to take
		at.DriveStorage = cmp.Or(g.CloudInit.Storage, at.DriveStorage)
	}
	files, err := delivery.Attach(next, rendered, at)
	return files, retry.Permanent.Wrap(err)
}

func (g *desired) storeSeed(ctx context.Context, e env, s *observed, files []seed.File) error {
	delivery := g.CloudInit.delivery()
	if delivery.Content() == proxmox.ContentSnippets {
		return writeSnippets(ctx, e, s.vmRecord, files)
	}
	for _, file := range files {
		_, err := e.client.Storage.Upload(transport.AttachNext(ctx), proxmox.Upload{
			Node: s.Ref.Node, Storage: file.Volume.Storage(), Content: delivery.Content(),
			Name: path.Base(file.Volume.Name()), Body: bytes.NewReader(file.Data), Size: int64(len(file.Data)),
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func writeSnippets(ctx context.Context, e env, vm *vmRecord, files []seed.File) error {
	for _, file := range files {
		if err := e.p.snippets.WriteSnippet(ctx, vm.Ref.Node, file.Volume, file.Data); err != nil {
			return err
		}
	}
	// Files that are not listed would fail the start, or could never be removed.
	listed, err := e.p.seedsOf(ctx, vm)
	if err != nil {
		return err
	}
	listed = slices.DeleteFunc(listed, func(l SeedFile) bool { // an earlier seed's may be there too
		return !slices.ContainsFunc(files, func(f seed.File) bool { return f.Volume == l.Volume })
	})
	if len(listed) < len(files) {
		return retry.Permanent.Errorf("%s lists %d of the %d snippets that were written: check the writer's directory, and grant "+
			"Datastore.Allocate on /storage/%s", vm.Ref.Node, len(listed), len(files), vm.Mark.SeedStorage)
	}
	return nil
}

// restoreSeed stores missing files again before a start, which would fail without them. The failed upload of another
// process deletes them, a restore or a failover may bring the VM without them, and an operator may delete them.
func (g *desired) restoreSeed(ctx context.Context, e env, s *observed) error {
	c, needed := g.CloudInit, s.seedFilesInUse()
	if s.seenUnbuilt || c == nil || len(needed) == 0 || s.Mark.SeedState != "" {
		return nil
	}
	neverBooted := s.Mark.Unstarted && s.Mark.Restore.Archive == "" // a restore sets Unstarted too
	if g.Customize != nil && !neverBooted {                         // it is not called again
		return nil
	}
	sameDelivery := strings.HasPrefix(needed[0].Name(), string(c.delivery().Content())+"/")
	if !sameDelivery || needed[0].Storage() != s.Mark.SeedStorage || (c.LoadUserData != nil && !s.Mark.Trial && !neverBooted) { // it might load another
		return nil
	}
	files, err := e.p.seedsOf(ctx, s.vmRecord)
	if errors.Is(err, proxmox.ErrPermission) { // a start needs no privilege on the storage
		return nil
	}
	if err != nil {
		return err
	}
	if len(notAmong(files, needed)) == 0 {
		return nil
	}
	rendered, err := g.renderToDeliver(ctx, s)
	if err != nil || rendered.Fingerprint != s.Mark.Seed {
		return err
	}
	drive, _ := seed.Drive(s.config)
	return g.deliver(ctx, e, s, rendered, drive.Slot(), s.config.Clone())
}
