package proxmoxtest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func vmDiskRoutes() []route {
	anyDisk := enumParam(qmconf.SlotsWithUnused()...)
	return []route{
		{method: http.MethodPut, path: vmAPI + "/resize", allow: onVM("VM.Config.Disk"), handle: (*Cluster).resizeDisk,
			params: params{
				"disk": enumParam(qmconf.Slots()...).required(), "digest": digestParam(), "skiplock": boolParam(),
				"size": newSizeParam(),
			}},
		{method: http.MethodPost, path: vmAPI + "/move_disk", allow: onVM("VM.Config.Disk"), handle: (*Cluster).moveDisk,
			params: params{
				"disk": anyDisk.required(), "storage": storageParam(), "format": formatParam(), "delete": boolParam(),
				"digest": digestParam(), "bwlimit": intParam().atLeast(0),
				"target-vmid": vmidParam(), "target-disk": anyDisk, "target-digest": digestParam(),
			}},
	}
}

func newSizeParam() param { return stringParam().pattern(`\+?\d+(\.\d+)?[KMGT]?`).required() }

// sizeAskedFor reads a size that is absolute or, with a plus sign, added to the volume's.
func (v *volume) sizeAskedFor(text string) int64 {
	text, relative := strings.CutPrefix(text, "+")
	size, _ := qmconf.ParseSize(text)
	if relative {
		size += v.size
	}
	return size
}

// disk returns the drive under a key with its volume, which need not exist.
func (w *worker) disk(v *vm, key string) (qmconf.Drive, *volume, error) {
	drive, ok := v.file.Drive(key)
	if !ok {
		return drive, nil, failf("disk '%s' does not exist", key)
	}
	volume, err := w.c.describeVolume(v.node, drive.File())
	return drive, volume, err
}

// resizeDisk checks nothing before its task starts, not even that the VM exists.
func (c *Cluster) resizeDisk(r *request) (any, error) {
	if err := r.checkRootOnly("skiplock"); err != nil {
		return nil, err
	}
	return r.forkForVM("resize", func(w *worker) error {
		return w.withVM(r.vmid(), func(v *vm) error {
			drive, volume, err := w.disk(v, r.text("disk"))
			if err := cmp.Or(r.checkDigest(v), r.checkLockKey(v), err); err != nil {
				return err
			}
			if drive.IsCDROM() {
				return failf("you can't resize a cdrom")
			}
			if err := w.require("/storage/"+volume.storage.Name, "Datastore.AllocateSpace"); err != nil {
				return err
			}
			return w.grow(v, r.text("disk"), drive, r.text("size"))
		})
	}), nil
}

// grow compares the size with the volume's and not with size=, and records it as it was asked for.
func (w *worker) grow(v *vm, key string, drive qmconf.Drive, sizeText string) error {
	volume, err := w.activate(drive.File())
	if err != nil {
		return err
	}
	size := volume.sizeAskedFor(sizeText)
	if size < volume.size {
		return failf("shrinking disks is not supported")
	}
	if err := w.work(1); err != nil || size == volume.size {
		return err
	}
	w.announce("update VM %d: resize --disk %s --size %s", v.id, key, sizeText)
	if err := volume.resize(size); err != nil {
		return err
	}
	if volume.storage.fileBased() && !v.running() {
		w.logf("Image resized.")
	}
	drive.SetSize(size)
	return w.c.setKey(v, key, drive.String())
}

const noMoveTarget = "both 'storage' and 'target-vmid' missing, either needs to be set"

func (c *Cluster) moveDisk(r *request) (any, error) {
	if r.has("storage") == r.has("target-vmid") {
		problem := noMoveTarget
		if r.has("storage") {
			problem = "either set 'storage' or 'target-vmid', but not both"
		}
		return nil, badParams(map[string]string{"storage": problem, "target-vmid": problem})
	}
	if r.has("target-vmid") {
		return r.reassignDisk()
	}
	if err := r.require("/storage/"+r.text("storage"), "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	return r.checkThenFork("qmmove", r.checkMove, r.moveToStorage)
}

func (r *request) checkMove(v *vm) error {
	drive, volume, err := r.disk(v, r.text("disk"))
	if drive.IsTray() {
		err = failf("you can't move a cdrom")
	}
	if err := cmp.Or(v.checkUnlocked(), checkUnmodified(r, v.file.Digest()), err); err != nil {
		return err
	}
	if volume.storage.Name == r.text("storage") && cmp.Or(r.text("format"), volume.format) == volume.format {
		return failf("you can't move to the same storage with same format")
	}
	s, err := r.c.storageOn(v.node, r.text("storage"))
	if err != nil {
		return err
	}
	if err = checkHoldsImages(s); err == nil && r.flag("delete") && !drive.IsCDROM() && v.file.InUse(drive.File(), r.text("disk")) {
		return failf("you can't move a disk with snapshots and delete the source")
	}
	return err
}

// moveToStorage copies the disk. The source becomes unusedN unless its removal was asked for.
func (r *request) moveToStorage(w *worker, v *vm) error {
	key, f := r.text("disk"), v.file.Clone()
	w.announce("move disk VM %d: move --disk %s --storage %s", v.id, key, r.text("storage"))
	drive, source, _ := w.disk(v, key)
	if key == "tpmstate0" && v.running() {
		return failf("storage migration failed: cannot move TPM state while VM is running")
	}
	s, _ := w.c.storage(r.text("storage")) // checked already
	copied, err := w.copyDrive(key, drive, v.id, true, diskPlan{storage: s, format: r.text("format")})
	if err != nil {
		return failf("storage migration failed: %v", err)
	}
	if original := source.stored(); original != nil {
		copied.contents = original.contents
	}
	if f.Props[key] = drive.String(); !r.flag("delete") {
		f.AddUnused(source.id())
	}
	if err = w.work(1); err == nil {
		if v.isTemplate() {
			w.c.makeBases(v.node, f, key)
		}
		err = w.c.save(v, f)
	}
	if err != nil {
		copied.remove()
		return failf("storage migration failed: %v", err)
	}
	if r.flag("delete") {
		w.freeOrLog(source)
	}
	return nil
}

// handover is the move of a disk from one VM to another.
type handover struct {
	from, to       *vm
	fromKey, toKey string
	// drive is the disk as the receiving slot will have it.
	drive  qmconf.Drive
	volume *volume
}

func (r *request) reassignDisk() (any, error) {
	if err := r.require(vmPath(r.number("target-vmid")), "VM.Config.Disk"); err != nil {
		return nil, err
	}
	if r.vmid() == r.number("target-vmid") {
		return nil, badParam("target-vmid", "must be different than source VMID to reassign disk")
	}
	h, err := r.checkHandover()
	if err != nil {
		return nil, err
	}
	return r.forkHandover("qmmove", h, r.checkHandover, (*worker).handOverDisk)
}

// forkHandover starts a task that locks both guests, and checks again before it runs.
func (r *request) forkHandover(kind string, h handover, check func() (handover, error), run func(*worker, handover) error) (any, error) {
	if err := r.require("/storage/"+h.volume.storage.Name, "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	return r.fork(kind, fmt.Sprintf("%d-%s>%d-%s", h.from.id, h.fromKey, h.to.id, h.toKey), func(w *worker) error {
		for _, vmid := range slices.Compact([]int{h.from.id, h.to.id}) {
			release, err := w.lockVM(vmid, lockWait)
			if err != nil {
				return err
			}
			defer release()
		}
		h, err := check()
		if err != nil {
			return err
		}
		return run(w, h)
	}), nil
}

func (r *request) checkHandover() (h handover, err error) {
	h = handover{from: r.c.vms[r.vmid()], to: r.c.vms[r.number("target-vmid")], fromKey: r.text("disk")}
	h.toKey = cmp.Or(r.text("target-disk"), h.fromKey)
	if err := r.checkHandoverVMs(h.from, h.to); err != nil {
		return h, err
	}
	drive, volume, err := r.disk(h.from, h.fromKey)
	switch {
	case !h.from.config.Has(h.fromKey):
		return h, failf("Disk '%s' for VM '%d' does not exist", h.fromKey, h.from.id)
	case h.to.config.Has(h.toKey):
		return h, failf("Target disk key '%s' is already in use for VM '%d'", h.toKey, h.to.id)
	case drive.IsTray():
		return h, failf("CD drive contents can't be moved to another VM")
	case err != nil:
		return h, failf("Volume '%s' not managed by PVE", drive.File())
	case h.from.file.InUse(drive.File(), h.fromKey):
		return h, failf("Can't move disk used by a snapshot to another VM")
	case h.from.running() && qmconf.IsSlot(h.fromKey):
		return h, failf("Cannot move disk to another VM while the source VM is running - detach first")
	}
	value, ok := drive.String(), false
	if !qmconf.IsSlot(h.toKey) {
		value = drive.File()
	}
	if h.drive, ok = r.c.schema().ParseDrive(h.toKey, value); !ok {
		_, problem := r.c.schema().Check(h.toKey, value)
		problem = strings.NewReplacer("invalid format - ", "", h.toKey+".", "").Replace(problem)
		return h, failf("failed to parse source disk for target disk format - %s", problem)
	}
	h.volume = volume
	return h, nil
}

func (r *request) checkHandoverVMs(from, to *vm) error {
	switch {
	case from == nil:
		return failf("could not find VM %d", r.vmid())
	case to == nil:
		return failf("could not find target VM %s", r.text("target-vmid"))
	case from.node != to.node:
		return failf("Both VMs need to be on the same node (%s != %s)", from.node, to.node)
	}
	return r.checkHandoverConfigs(from, to)
}

func (r *request) checkHandoverConfigs(from, to *vm) error {
	for i, v := range []*vm{from, to} {
		if _, err := r.unlockedVM(v.id); err != nil {
			return err
		}
		if v.isTemplate() {
			return failf("Can't move %s", r.kind.either("disks from or to template VMs", "volumes from or to template CT"))
		}
		if digest := r.text([]string{"digest", "target-digest"}[i]); digest != "" && digest != v.file.Digest() {
			return failf("%s %d: detected modified configuration - file changed by other user? Try again.",
				r.kind.either("VM", "Container"), v.id)
		}
	}
	return nil
}

func (w *worker) handOverDisk(h handover) error {
	if err := cmp.Or(w.work(1), w.c.checkQuorum()); err != nil {
		return err
	}
	volume, err := w.activate(h.volume.id())
	if err != nil {
		return err
	}
	w.logf("moving disk '%s' from VM '%d' to '%d'", h.fromKey, h.from.id, h.to.id)
	volume.reassign(h.to.id)
	h.drive.Props["file"] = volume.id()
	f := h.from.file.Clone()
	if order := f.BootOrder(); slices.Contains(order, h.fromKey) {
		w.logf("removing disk '%s' from boot order config", h.fromKey)
		f.Props["boot"] = qmconf.PrintBootOrder(slices.DeleteFunc(order, func(key string) bool { return key == h.fromKey }))
	}
	w.logf("removing disk '%s' from VM '%d' config", h.fromKey, h.from.id)
	delete(f.Props, h.fromKey)
	if err := w.c.save(h.from, f); err != nil {
		return err
	}
	if !qmconf.IsSlot(h.toKey) {
		return w.c.setKey(h.to, h.toKey, volume.id())
	}
	values := qmconf.Props{h.toKey: h.drive.String()}
	attach := update{vmRights: vmRights{vmid: h.to.id}, vm: h.to, values: values, summary: summarise(values)}
	w.announce("update VM %d: %s", h.to.id, attach.summary)
	return attach.run(w)
}
