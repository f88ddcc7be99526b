package proxmoxtest

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func containerVolumeRoutes() []route {
	anyVolume := enumParam(qmconf.MountKeysWithUnused()...)
	return []route{
		{method: http.MethodPut, path: containerAPI + "/resize", allow: onVM("VM.Config.Disk"), handle: (*Cluster).resizeMount,
			params: params{"disk": enumParam(qmconf.MountKeys()...).required(), "digest": digestParam(), "size": newSizeParam()}},
		{method: http.MethodPost, path: containerAPI + "/move_volume", allow: onVM("VM.Config.Disk"), handle: (*Cluster).moveMount,
			params: params{
				"volume": anyVolume.required(), "storage": storageParam(), "delete": boolParam(), "digest": digestParam(),
				"bwlimit": bandwidthParam(), "target-vmid": vmidParam(), "target-volume": anyVolume, "target-digest": digestParam(),
			}},
	}
}

func (c *Cluster) storageOfVolume(id string) (*storage, error) {
	name, _, ok := qmconf.SplitVolume(id)
	if !ok {
		return nil, failf("unable to parse volume ID '%s'", id)
	}
	return c.storage(name)
}

// mountAllocation reads the form STORAGE:GiB, whose size is rounded down to whole MiB.
func mountAllocation(mount qmconf.Drive) (storageName string, size int64, ok bool) {
	storageName, size, ok = mount.Allocation()
	return storageName, size / mib * mib, ok && storageName != ""
}

// containerFormat is a plain directory or dataset on ZFS, and for the size 0 on file storage.
func (s *storage) containerFormat(size int64) string {
	if s.Type == StorageZFS || (s.fileBased() && size == 0) {
		return "subvol"
	}
	return "raw"
}

func (w *worker) allocateForContainer(vmid int, storageName string, size int64) (*volume, error) {
	s, err := w.c.storage(storageName)
	if err != nil {
		return nil, err
	}
	if !s.holds("rootdir") && s.Type != StorageZFS {
		return nil, failf("content type 'rootdir' is not available or configured on storage '%s'", s.Name)
	}
	return w.allocate(w.node.Name, s, vmid, s.containerFormat(size), "", size)
}

// allocateMount makes the volume that a mount asks for, and points the mount at it. It is nil if none is asked for.
func (w *worker) allocateMount(vmid int, mount qmconf.Drive) (*volume, error) {
	storageName, size, allocates := mountAllocation(mount)
	if !allocates {
		return nil, nil
	}
	v, err := w.allocateForContainer(vmid, storageName, size)
	if err != nil {
		return nil, err
	}
	mount.Props["file"] = v.id()
	mount.SetSize(size)
	return v, nil
}

// copyMount copies a mount's files to a new volume, by default on the same storage, and points the mount at that.
func (w *worker) copyMount(vmid int, mount qmconf.Drive, storageName string) (source, copied *volume, err error) {
	if !mount.IsVolume() {
		return nil, nil, failf("cannot copy volumes of type %s", mount.MountType())
	}
	if source, err = w.activate(mount.File()); err != nil {
		return nil, nil, err
	}
	if copied, err = w.allocateForContainer(vmid, cmp.Or(storageName, source.storage.Name), source.size); err != nil {
		return nil, nil, err
	}
	mount.Props["file"] = copied.id()
	mount.SetSize(source.size)
	return source, copied, nil
}

// freeMount destroys a volume if the container owns it. Unlike a VM's, a failure ends the task.
func (w *worker) freeMount(vmid int, id string) error {
	if strings.HasPrefix(id, "/") {
		return nil
	}
	v, err := w.c.describeVolume(w.node.Name, id)
	switch {
	case err != nil:
		return err
	case v.vmid != vmid:
		w.logf("ignore deletion of '%s', CT %d isn't the owner!", id, vmid)
		return nil
	case v.stored() == nil && v.storage.fileBased():
		w.logf("disk image '%s' does not exist", v.path())
	}
	return w.freeIfStored(v)
}

// mount parses a key that may not be set, which the server reports as a malformed value.
func (v *vm) mount(key string) (qmconf.Drive, error) {
	if mount, ok := v.file.Drive(key); ok {
		return mount, nil
	}
	const missing = "property is missing and it is not optional"
	fields := map[string]string{"volume": missing}
	if key != "rootfs" {
		fields["mp"] = missing
	}
	return qmconf.Drive{}, &apiError{status: http.StatusInternalServerError, message: "format error\n", fields: fields}
}

func (c *Cluster) resizeMount(r *request) (any, error) {
	var (
		mount qmconf.Drive
		disk  *volume
		size  int64
	)
	check := func(v *vm) (err error) {
		mount, err = v.mount(r.text("disk"))
		err = cmp.Or(v.checkUnlocked(), r.require(vmPath(v.id), "VM.Config.Options"), checkUnmodified(r, v.file.Digest()), err)
		if err != nil {
			return err
		}
		disk, size, err = r.planResize(mount)
		return err
	}
	return r.checkThenFork("resize", check, func(w *worker, v *vm) error {
		w.announce("update CT %d: resize --disk %s --size %s", v.id, r.text("disk"), r.text("size"))
		if err := w.work(1); err != nil {
			return err
		}
		if disk.format == "subvol" && disk.storage.fileBased() {
			return failf("can't resize this image format")
		}
		if err := disk.resize(size); err != nil {
			return err
		}
		mount.SetSize(size)
		return c.setKey(v, r.text("disk"), mount.String())
	})
}

func (r *request) planResize(mount qmconf.Drive) (disk *volume, size int64, err error) {
	if disk, err = r.c.describeVolume(r.node.Name, mount.File()); err != nil {
		return nil, 0, err
	}
	if disk.vmid != r.vmid() {
		line := map[Version]int{Version84: 1984, Version91: 2339}[r.c.version]
		return nil, 0, failf("can't resize mount point owned by another container (%d) at /usr/share/perl5/PVE/API2/LXC.pm line %d.",
			disk.vmid, line)
	}
	if err := r.require("/storage/"+disk.storage.Name, "Datastore.AllocateSpace"); err != nil {
		return nil, 0, err
	}
	if disk, err = r.activate(mount.File()); err != nil {
		return nil, 0, err
	}
	switch size = disk.sizeAskedFor(r.text("size")); {
	case size < disk.size:
		return nil, 0, failf("unable to shrink disk size")
	case size == disk.size:
		return nil, 0, failf("disk is already at specified size")
	}
	return disk, size, nil
}

func (c *Cluster) moveMount(r *request) (any, error) {
	switch {
	case r.has("storage") && r.has("target-vmid"):
		return nil, failf("either set storage or target-vmid, but not both")
	case r.has("target-vmid"):
		return r.reassignMount()
	case !r.has("storage"):
		return nil, badParams(map[string]string{"storage": noMoveTarget, "target-vmid": noMoveTarget})
	}
	if err := r.require("/storage/"+r.text("storage"), "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	v, err := r.setLock(r.vmid(), "disk", r.checkMountMove)
	if err != nil {
		return nil, err
	}
	return r.forkForVM("move_volume", func(w *worker) error {
		w.announce("move volume CT %d: move --volume %s --storage %s", v.id, r.text("volume"), r.text("storage"))
		err := r.moveMountToStorage(w, v)
		w.removeLock(v, "disk")
		return err
	}), nil
}

func (r *request) checkMountMove(v *vm) error {
	key := r.text("volume")
	mount, err := v.mount(key)
	switch {
	case v.running():
		return failf("cannot move volumes of a running container")
	case !qmconf.IsMount(key):
		return failf("cannot move volume '%s', only configured volumes can be moved to another storage", key)
	case err != nil:
		return err
	case r.flag("delete") && v.file.InSnapshot(mount.File()):
		return failf("you can't move a volume with snapshots and delete the source")
	}
	return checkUnmodified(r, v.file.Digest())
}

// moveMountToStorage copies again when the volume is on that storage already.
func (r *request) moveMountToStorage(w *worker, v *vm) error {
	key := r.text("volume")
	mount, err := v.mount(key)
	if err != nil {
		return err
	}
	source, copied, err := w.copyMount(v.id, mount, r.text("storage"))
	if err != nil {
		return err
	}
	copied.contents = source.contents
	if err = w.work(1); err == nil {
		if v.isTemplate() {
			copied.makeBase()
			mount.Props["file"] = copied.id()
		}
		f := v.file.With(key, mount.String())
		if !r.flag("delete") {
			f.AddUnused(source.id())
		}
		err = w.c.save(v, f)
	}
	if err != nil {
		copied.remove()
		return err
	}
	if !r.flag("delete") {
		return nil
	}
	if err := w.free(source); err != nil {
		w.logf("%v", err)
		f := v.file.Clone()
		f.AddUnused(source.id())
		return w.c.save(v, f)
	}
	return nil
}

func (r *request) reassignMount() (any, error) {
	if err := r.require(vmPath(r.number("target-vmid")), "VM.Config.Disk"); err != nil {
		return nil, err
	}
	h, err := r.checkMountHandover()
	if err != nil {
		return nil, err
	}
	return r.forkHandover("move_volume", h, r.checkMountHandover, (*worker).handOverMount)
}

func (r *request) checkMountHandover() (h handover, err error) {
	h = handover{from: r.c.vms[r.vmid()], to: r.c.vms[r.number("target-vmid")], fromKey: r.text("volume")}
	h.toKey = cmp.Or(r.text("target-volume"), h.fromKey)
	if err := r.checkHandoverContainers(h); err != nil {
		return h, err
	}
	h.drive, h.volume, err = r.disk(h.from, h.fromKey)
	switch {
	case !h.from.config.Has(h.fromKey):
		return h, failf("volume '%s' for container '%d' does not exist", h.fromKey, h.from.id)
	case h.to.config.Has(h.toKey):
		return h, failf("Target volume key '%s' is already in use for container '%d'", h.toKey, h.to.id)
	case h.from.file.InSnapshot(h.drive.File()):
		return h, failf("Cannot move volume used by a snapshot to another container")
	case err != nil || h.volume.isBase() || (h.volume.storage.fileBased() && h.volume.format == "subvol"):
		return h, failf("Storage does not support moving of this disk to another container")
	case h.from.running() && qmconf.IsMount(h.fromKey):
		return h, failf("Cannot move in-use volume while the source CT is running - detach or shutdown first")
	}
	return h, nil
}

func (r *request) checkHandoverContainers(h handover) error {
	switch {
	case h.fromKey == "rootfs" || h.toKey == "rootfs":
		return failf("Cannot move to/from 'rootfs'")
	case !qmconf.IsMount(h.fromKey) && qmconf.IsMount(h.toKey):
		return failf("Moving an unused volume to a used one is not possible")
	case h.from == nil:
		return failf("could not find CT %d", r.vmid())
	case h.to == nil:
		return failf("could not find CT %s", r.text("target-vmid"))
	case h.from.node != h.to.node:
		return failf("Both containers need to be on the same node (%s != %s)", h.from.node, h.to.node)
	}
	return r.checkHandoverConfigs(h.from, h.to)
}

func (w *worker) handOverMount(h handover) error {
	if err := cmp.Or(w.work(1), w.c.checkQuorum()); err != nil {
		return err
	}
	volume, err := w.activate(h.volume.id())
	if err != nil {
		return err
	}
	w.logf("moving volume '%s' from container '%d' to '%d'", h.fromKey, h.from.id, h.to.id)
	volume.reassign(h.to.id)
	h.drive.Props["file"] = volume.id()
	if err := w.c.setKey(h.from, h.fromKey, ""); err != nil {
		return err
	}
	if !qmconf.IsMount(h.toKey) {
		return w.c.setKey(h.to, h.toKey, volume.id())
	}
	// The volume has left its old container, so a protected target loses track of it.
	u := w.updateOf(h.to)
	if err := u.write(qmconf.Props{h.toKey: h.drive.String()}, nil); err != nil {
		return err
	}
	if err := w.c.save(h.to, u.file); err != nil {
		return err
	}
	return w.generateLXCConfig(h.to)
}
