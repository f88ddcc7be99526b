package provision

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

func (c CloudInit) content() proxmox.Content {
	switch c.delivery() {
	case bySnippets:
		return proxmox.ContentSnippets
	case byNative:
		return proxmox.ContentImages
	}
	return proxmox.ContentISO
}

// prepareSeed adds to the first config write what must be in place before the seed is delivered.
func (g *goal) prepareSeed(s *scene, next *proxmox.VMConfig, m *mark) (err error) {
	if g.CloudInit == nil {
		return nil
	}
	if m.seedStorage == "" && g.CloudInit.Native == nil {
		if m.seedStorage = g.CloudInit.Storage; m.seedStorage == "" {
			if m.seedStorage, err = s.cluster.storageFor(cmp.Or(m.node, s.ref.Node), g.CloudInit.content()); err != nil {
				return err
			}
		}
	}
	if next.SCSIController == "" && g.CloudInit.Slot == "" && seedBus(next) == disks.SCSI && !hasSCSIDrive(next) {
		next.SCSIController = "virtio-scsi-pci" // cloud kernels lack a driver for the default
	}
	slot, err := g.seedSlot(next)
	if err != nil {
		return err
	}
	// Proxmox cannot remove one cloud-init drive and add another in one write.
	for drive := range s.config.Disks.All() {
		if !isSeed(drive) || drive.Slot() == slot {
			continue
		}
		value := ""
		if next.Protection != nil && *next.Protection {
			value = "none,media=cdrom" // protection forbids removing a drive, not emptying it
		}
		if err := next.Set(string(drive.Slot()), value); err != nil {
			return err
		}
	}
	return nil
}

// relocateSeed follows a spec that names another storage than the mark, as after the first choice refused the upload.
func (g *goal) relocateSeed(s *scene) ([]step, error) {
	c := g.CloudInit
	if s.mark.built || c == nil || c.Native != nil || c.Storage == "" || s.mark.seedStorage == "" || c.Storage == s.mark.seedStorage {
		return nil, nil
	}
	return []step{clearSeedsStep(s, "put the seed on "+c.Storage, func(ctx context.Context, r *run) error {
		return r.remark(ctx, s.machine, func(m *mark) { m.seedStorage = c.Storage })
	})}, nil
}

// clearSeedsStep deletes a VM's seed files, and once there are none, does then.
func clearSeedsStep(s *scene, description string, then func(context.Context, *run) error) step {
	return step{
		phase:   PhaseSeeding,
		changes: []Change{{Field: "CloudInit", Description: description, Impact: InPlace}},
		do: func(ctx context.Context, r *run) error {
			files, err := r.p.seedsOf(ctx, s.machine)
			if err != nil {
				return err
			} else if len(files) > 0 {
				return deleteSeedsStep(PhaseSeeding, files).do(ctx, r)
			}
			return then(ctx, r)
		},
	}
}

// seedStep delivers the seed, and attaches it in the write that marks the VM as built. It renders only when it is
// taken: the MACs of new NICs do not exist before.
func (g *goal) seedStep(s *scene, next *proxmox.VMConfig, m mark) step {
	return step{
		phase:   PhaseSeeding,
		changes: []Change{{Field: "CloudInit", Description: fmt.Sprint("deliver ", g.CloudInit), Impact: s.impact(true)}},
		do: func(ctx context.Context, r *run) error {
			seed, err := g.renderToDeliver(ctx, s)
			if err != nil {
				return err
			}
			if len(seed.UserData) > 0 {
				for _, finding := range cloudinit.Lint(seed.UserData) {
					r.warn(ctx, "user-data: %s", finding)
				}
			}
			slot, err := g.seedSlot(next)
			if err != nil {
				return err
			}
			if err := r.deliver(ctx, s, seed, slot, next); err != nil {
				return err
			}
			if m.seed = seed.fingerprint; !slices.Contains(next.Boot, string(slot)) {
				m.unlisted = string(slot)
			}
			setMark(next, m)
			return r.p.client.VMs.Update(ctx, s.ref, next)
		},
	}
}

// deliver puts the seed's files on their storage, and edits next to use them.
func (r *run) deliver(ctx context.Context, s *scene, seed rendered, slot disks.Slot, next *proxmox.VMConfig) error {
	r.uploaded = true
	switch c := r.CloudInit; c.delivery() {
	case byISO:
		volume, err := r.uploadISO(ctx, s, seed)
		if err != nil {
			return err
		}
		return next.SetCDROM(slot, volume)
	case bySnippets:
		if err := r.writeSnippets(ctx, s, seed, next); err != nil {
			return err
		}
		return addCloudInitDrive(next, slot, s.bootStorage())
	default:
		// A snippet that the template names would switch these settings off.
		if c.Native.User != "" || c.Native.Password != "" || len(c.Native.SSHAuthorizedKeys) > 0 {
			next.CloudInit.Custom.User = ""
		}
		if len(c.Native.IPConfigs) > 0 {
			next.CloudInit.Custom.Network = ""
		}
		if err := next.Overlay(&proxmox.VMConfig{CloudInit: *c.Native}); err != nil {
			return err
		}
		next.CloudInit.Password = c.Native.Password // Overlay would keep the template's
		return addCloudInitDrive(next, slot, cmp.Or(c.Storage, s.bootStorage()))
	}
}

func (r *run) uploadISO(ctx context.Context, s *scene, seed rendered) (disks.VolumeID, error) {
	image, err := seed.ISO()
	if err != nil {
		return "", hopeless.errorf("%w", err)
	}
	return r.p.client.Storage.Upload(ctx, proxmox.Upload{
		Node: s.ref.Node, Storage: s.mark.seedStorage, Content: proxmox.ContentISO,
		Name: s.seedName().stem(seed.fingerprint) + ".iso", Body: bytes.NewReader(image), Size: int64(len(image)),
	})
}

func (r *run) writeSnippets(ctx context.Context, s *scene, seed rendered, next *proxmox.VMConfig) error {
	files, cicustom, err := seed.Snippets(s.mark.seedStorage, s.seedName().stem(seed.fingerprint))
	if err != nil {
		return hopeless.errorf("%w", err)
	}
	for _, file := range files {
		if err := r.p.snippets.WriteSnippet(ctx, s.ref.Node, disks.VolumeID(file.Volume), file.Data); err != nil {
			return err
		}
	}
	// Files that are not listed would fail the start, or could never be removed.
	listed, err := r.p.seedsOf(ctx, s.machine)
	if err != nil {
		return err
	} else if len(listed) < len(files) {
		return hopeless.errorf("%s lists %d of the %d snippets that were written: check the writer's directory, and grant "+
			"Datastore.Allocate on /storage/%s", s.ref.Node, len(listed), len(files), s.mark.seedStorage)
	}
	// Proxmox fills a missing network-config from ipconfigN, and without those leaves the NIC down.
	if _, hasNIC := next.NICs[0]; hasNIC && len(seed.NetworkConfig) == 0 && len(next.CloudInit.IPConfigs) == 0 {
		next.CloudInit.IPConfigs = map[int]proxmox.IPConfig{0: {DHCP4: true}}
	}
	return next.Set("cicustom", cicustom)
}

func addCloudInitDrive(next *proxmox.VMConfig, slot disks.Slot, storage string) error {
	if _, ok := next.Disks.CloudInit(); ok {
		return nil
	}
	if storage == "" {
		return hopeless.errorf("the VM has no boot disk to put a cloud-init drive beside: use the ISO")
	}
	return next.Set(string(slot), storage+":cloudinit")
}

// restoreSeed uploads a missing ISO again before a start, which would fail without it. The failed upload of a rival
// deletes the file, and so may an operator.
func (r *run) restoreSeed(ctx context.Context, s *scene) error {
	if r.uploaded || r.CloudInit == nil || r.CloudInit.delivery() != byISO || s.mark.seed == "" || s.mark.seedState != "" {
		return nil
	}
	drive, attached := s.seedDrive()
	if !attached || r.CloudInit.LoadUserData != nil && !s.mark.trial { // it might load another
		return nil
	}
	files, err := r.p.seedsOf(ctx, s.machine)
	if err != nil || slices.ContainsFunc(files, func(f SeedFile) bool { return string(f.Volume) == drive.File() }) {
		return err
	}
	seed, err := r.renderToDeliver(ctx, s)
	if err == nil {
		_, err = r.uploadISO(ctx, s, seed)
	}
	return err
}
