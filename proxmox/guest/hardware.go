package guest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

func (q *diagnoser) lookAtBootOrder() {
	_, boots := q.cfg.Disks.Boot()
	switch {
	case !slices.ContainsFunc(slices.Collect(q.cfg.Disks.All()), bootable):
		q.see(CauseNoBootDisk, "the VM has no disk to boot from")
	case !boots && len(q.cfg.Boot) > 0: // without an order, the firmware tries every disk
		q.see(CauseNoBootDisk, "the boot order (%s) names no disk", strings.Join(q.cfg.Boot, ", "))
	}
}

func bootable(d disks.Drive) bool {
	return d.IsDisk() && slices.Contains([]disks.Bus{"ide", "sata", "scsi", "virtio"}, d.Slot().Bus())
}

// lookAtDisks finds full storages. When the root file system may be what is missing, it also guesses why.
func (q *diagnoser) lookAtDisks(ctx context.Context, rootSuspect bool) {
	boot, boots := q.cfg.Disks.Boot()
	if rootSuspect && boots {
		q.guessHidden("the boot disk", boot.Slot())
	}
	storages, err := q.client.Storage.List(ctx, q.ref.Node)
	if err != nil {
		q.skip("the storages", err)
		return
	}
	bootVolume, _ := boot.Volume()
	for _, name := range q.storageNames() {
		i := slices.IndexFunc(storages, func(s proxmox.StorageStatus) bool { return s.Name == name })
		if i < 0 {
			q.skip("storage "+name, "that needs the Datastore.Audit privilege")
			continue
		}
		q.lookAtStorage(storages[i], rootSuspect && name == bootVolume.Storage())
	}
}

func (q *diagnoser) storageNames() []string {
	var names []string
	for d := range q.cfg.Disks.All() {
		if volume, ok := d.Volume(); ok && bootable(d) {
			names = append(names, volume.Storage())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (q *diagnoser) lookAtStorage(s proxmox.StorageStatus, rootSuspect bool) {
	if !s.Active {
		q.see(CauseStorageInactive, "storage %s is not active on %s", s.Name, q.ref.Node)
		return
	}
	kind := "storage"
	if s.Type == "lvmthin" {
		kind = "the LVM-thin pool"
	}
	space := fmt.Sprintf("%.1f of %.1f GiB free", float64(s.Free)/float64(disks.GiB), float64(s.Total)/float64(disks.GiB))
	// One per cent of a large storage is still plenty.
	if s.Total > 0 && s.Free < min(s.Total/100, disks.GiB) {
		q.see(CauseStorageFull, "%s %s is full (%s)", kind, s.Name, space)
	}
	if s.Type == "lvmthin" && rootSuspect {
		q.guess(CausePoolZeroing, "the boot disk is on %s %s (%s), and if that does not zero new blocks, old data can corrupt "+
			"the partition table of an import or a full clone; check `lvs -o+zero` on %s", kind, s.Name, space, q.ref.Node)
	}
}

// seedSlots returns the drives that may hold a seed. The API does not show an ISO's label.
func (q *diagnoser) seedSlots() []disks.Slot {
	var slots []disks.Slot
	for d := range q.cfg.Disks.All() {
		if d.Kind() == disks.KindCloudInit || d.Kind() == disks.KindISO {
			slots = append(slots, d.Slot())
		}
	}
	return slots
}

func (q *diagnoser) explainNoSeed() {
	if len(q.seedSlots()) == 0 {
		q.see(CauseNoSeed, "the VM has neither a cloud-init drive nor an ISO")
		return
	}
	q.guessHiddenSeed()
	q.guess(CauseBadSeed, "the seed is not labelled cidata, or lacks meta-data or user-data")
}

func (q *diagnoser) guessHiddenSeed() {
	for _, slot := range q.seedSlots() {
		q.guessHidden("the seed", slot)
	}
}

// guessHidden knows the controllers that cloud kernels are built without.
func (q *diagnoser) guessHidden(what string, slot disks.Slot) {
	controller := cmp.Or(q.cfg.SCSIController, "lsi")
	machine, _ := q.cfg.Get("machine")
	switch bus := slot.Bus(); {
	case bus == "scsi" && strings.HasPrefix(controller, "lsi"):
		q.guess(CauseHiddenBus, "%s is %s, on an %s controller, for which cloud kernels have no driver; "+
			"set scsihw to virtio-scsi-single", what, slot, controller)
	case bus == "sata", bus == "ide" && strings.Contains(machine, "q35"):
		q.guess(CauseHiddenBus, "%s is %s, which on this machine needs the AHCI driver that some cloud kernels lack, "+
			"such as Debian 12's; move it to a VirtIO SCSI slot", what, slot)
	}
}
