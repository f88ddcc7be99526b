package proxmoxtest

import (
	"cmp"
	"errors"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func vmMigrateRoutes() []route {
	const path = vmAPI + "/migrate"
	return []route{
		{method: http.MethodGet, path: path, allow: onVM("VM.Migrate"), protected: true,
			handle: (*Cluster).readMigrationLimits, params: params{"target": nodeParam()}},
		{method: http.MethodPost, path: path, allow: onVM("VM.Migrate"), handle: (*Cluster).requestMigration, params: params{
			"target": nodeParam().required(), "online": boolParam(), "with-local-disks": boolParam(), "force": boolParam(),
			"targetstorage": listParam(), "bwlimit": intParam().atLeast(0), "migration_network": stringParam(),
			"migration_type": enumParam("secure", "insecure"), "with-conntrack-state": boolParam().only(Version91),
		}},
	}
}

// migration is a request to move a VM.
type migration struct {
	target             string
	online, localDisks bool
	// restart gives a running container timeout to shut down, and starts it on the target.
	restart bool
	timeout time.Duration
	// storages maps local storages to those on the target. The empty name stands for all others.
	storages map[string]string
}

func (m migration) storageFor(source *storage) string {
	if source.Shared {
		return source.Name
	}
	return cmp.Or(m.storages[source.Name], m.storages[""], source.Name)
}

func (c *Cluster) requestMigration(r *request) (any, error) {
	m := migration{target: r.text("target"), online: r.flag("online"), localDisks: r.flag("with-local-disks")}
	if m.target == r.node.Name {
		return nil, badParam("target", "target is local node.")
	}
	v, err := r.unlockedVM(r.vmid())
	err = cmp.Or(c.checkQuorum(), c.checkNode(m.target), r.checkRootOnly("force", "migration_type", "migration_network"), err)
	if err != nil {
		return nil, err
	}
	if v.running() && !m.online {
		return nil, failf("can't migrate running VM without --online")
	}
	if m.storages, err = r.storageMap("targetstorage", m.target); err != nil {
		return nil, err
	}
	if missing := c.missingStorages(v, m.target); len(m.storages) == 0 && len(missing) > 0 {
		_, err := c.storageOn(m.target, missing[0])
		return nil, err
	}
	return r.forkMigration(m), nil
}

func (r *request) forkMigration(m migration) string {
	if r.c.haManaged(r.vmid()) { // every other option is dropped
		what := "migration for " + r.guestName() + " to node " + m.target
		return r.askHA("hamigrate", what, func(ha *haResource) { ha.queueMove(m.target) })
	}
	return r.forkForVM(r.kind.taskType("migrate"), func(w *worker) error { return w.migrate(r.vmid(), m) })
}

// storageMap reads a parameter such as targetstorage: "1" for the same names, one storage for all, or SOURCE:TARGET pairs.
func (r *request) storageMap(parameter, target string) (map[string]string, error) {
	storages := map[string]string{}
	for _, entry := range splitList(r.text(parameter)) {
		if entry == "1" {
			continue
		}
		from, to, paired := strings.Cut(entry, ":")
		if !paired {
			from, to = "", entry
		}
		s, err := r.c.storageOn(target, to)
		err = cmp.Or(r.require(vmPath(r.vmid()), "VM.Config.Disk"), err, r.require("/storage/"+to, "Datastore.AllocateSpace"))
		if err != nil {
			return nil, err
		}
		if storages[from] = to; !s.holds(r.kind.content()) {
			return nil, failf("storage '%s' does not support %s", to, r.kind.either("vm images", "CT rootdirs"))
		}
	}
	return storages, nil
}

// missingStorages returns the storages of the VM's drives that a node does not have.
func (c *Cluster) missingStorages(v *vm, node string) []string {
	var missing []string
	for _, drive := range v.file.Drives(v.config) {
		if name, _, ok := qmconf.SplitVolume(drive.File()); ok && !slices.Contains(missing, name) {
			if _, err := c.storageOn(node, name); err != nil {
				missing = append(missing, name)
			}
		}
	}
	return missing
}

// localDevices returns the keys that tie a VM to its node's hardware, and apart from them those that use a mapping.
func localDevices(v *vm) (raw, mapped []string) {
	raw, mapped = []string{}, []string{}
	for _, key := range v.config.Keys() {
		if !slices.Contains([]string{"usb", "hostpci", "serial", "parallel", "ivshmem"}, qmconf.Family(key)) {
			continue
		}
		if device := v.file.Option(key); device.Has("mapping") {
			mapped = append(mapped, key)
		} else if v.config[key] != "socket" && !strings.EqualFold(device["host"], "spice") {
			raw = append(raw, key)
		}
	}
	return raw, mapped
}

// localVolumes returns the first reference to each volume, path or host drive that other nodes cannot see.
func (c *Cluster) localVolumes(v *vm) []qmconf.Reference {
	seen := map[string]bool{"none": true}
	return slices.DeleteFunc(v.file.References(), func(ref qmconf.Reference) bool {
		volume, err := c.describeVolume(v.node, ref.File())
		skip := seen[ref.File()] || err == nil && volume.storage.Shared || err != nil && ref.On("shared")
		seen[ref.File()] = true
		return skip
	})
}

func (c *Cluster) readMigrationLimits(r *request) (any, error) {
	v, err := r.unlockedVM(r.vmid())
	if err := cmp.Or(c.checkQuorum(), err); err != nil {
		return nil, err
	}
	raw, mapped := localDevices(v)
	info, disks := object{}, []object{}
	for _, key := range mapped {
		if info[key] = (object{"name": v.file.Option(key)["mapping"]}); v.running() || qmconf.Family(key) == "usb" {
			raw = append(raw, key)
		}
	}
	for _, ref := range c.localVolumes(v) {
		disks = append(disks, localDiskRow(ref))
	}
	allowed, refused := c.migrationTargets(v)
	reply := object{
		"running": flag(v.running()), "allowed_nodes": allowed, "not_allowed_nodes": refused, "local_disks": disks,
		"local_resources": raw, "mapped-resources": mapped, "mapped-resource-info": info,
	}
	if c.version == Version91 {
		reply["has-dbus-vmstate"] = 1
	} else if v.running() {
		delete(reply, "allowed_nodes")
		delete(reply, "not_allowed_nodes")
	}
	return reply, nil
}

func localDiskRow(ref qmconf.Reference) object {
	row := object{
		"volid": ref.File(), "cdrom": flag(ref.IsCDROM()), "replicate": flag(ref.Props["replicate"] != "0"),
		"shared": flag(ref.On("shared")), "is_attached": flag(ref.Attached()), "is_vmstate": flag(ref.Key == "vmstate"),
		"is_unused": flag(qmconf.Family(ref.Key) == "unused"), "is_tpmstate": flag(ref.Key == "tpmstate0"),
	}
	if ref.Has("size") {
		row["size"] = ref.Size()
	}
	if qmconf.IsSlot(ref.Key) {
		row["drivename"] = ref.Key
	}
	return row
}

// migrationTargets lists every other node as refused, as the server does; an allowed one has an empty list of reasons.
func (c *Cluster) migrationTargets(v *vm) (allowed []string, refused object) {
	allowed, refused = []string{}, object{}
	for _, n := range c.nodes {
		if n.Name == v.node {
			continue
		}
		reasons := object{}
		if missing := c.missingStorages(v, n.Name); len(missing) > 0 {
			reasons["unavailable_storages"] = missing
		}
		if missing := c.missingMappings(v, n.Name); len(missing) > 0 {
			reasons["unavailable-resources"] = missing
		}
		if refused[n.Name] = reasons; len(reasons) == 0 {
			allowed = append(allowed, n.Name)
		}
	}
	return allowed, refused
}

func (w *worker) stampf(format string, args ...any) {
	w.logf(time.Now().Format(time.DateTime)+" "+format, args...)
}

// migrate is the task. It fails with "migration aborted" before the memory is copied, and with "migration problems"
// from then on, whether or not the VM has moved. Only the log has the cause.
func (w *worker) migrate(vmid int, m migration) error {
	if w.kind == lxcGuest {
		return w.endMigration(w.migrateContainer(vmid, m))
	}
	var v *vm
	err := w.withVM(vmid, func(found *vm) error {
		if err := w.checkMigration(found, m); err != nil {
			return err
		}
		v = found
		return w.c.setKey(v, "lock", "migrate")
	})
	if err == nil {
		w.stampf("starting migration of VM %d to node '%s' (%s)", vmid, m.target, w.c.node(m.target).ip)
		if err = w.transfer(v, m); err != nil {
			w.logAbort(err)
			_ = w.c.setKey(v, "lock", "") // without a quorum the lock stays
		}
	}
	return w.endMigration(err)
}

func (w *worker) endMigration(err error) error {
	took := time.Time{}.Add(time.Since(w.task.Started)).Format(time.TimeOnly)
	_, problems := errors.AsType[liveFailure](err)
	if late := w.task.fault.lateFailure; err == nil && late != "" {
		w.stampf("ERROR: %s", late)
		problems = true
	}
	if problems {
		w.stampf("ERROR: migration finished with problems (duration %s)", took)
		return failf("migration problems")
	}
	if err != nil {
		w.stampf("ERROR: migration aborted (duration %s): %v", took, err)
		return failf("migration aborted")
	}
	w.stampf("migration finished successfully (duration %s)", took)
	return nil
}

// liveFailure is a failure to hand a running VM over to the target.
type liveFailure struct{ error }

func (w *worker) logAbort(err error) {
	if _, live := errors.AsType[liveFailure](err); !live {
		w.stampf("ERROR: %v", err)
		w.stampf("aborting phase 1 - cleanup resources")
		return
	}
	w.stampf("ERROR: online migrate failure - %v", err)
	w.stampf("aborting phase 2 - cleanup resources")
	w.stampf("migrate_cancel")
}

// copyMemory starts a QEMU on the target and sends it the running VM.
func (w *worker) copyMemory(f *qmconf.File, target string) error {
	w.stampf("starting VM on remote node '%s'", target)
	remote := *w
	remote.node = w.c.node(target)
	err := cmp.Or(remote.checkHardware(f), remote.checkNICs(f))
	for _, drive := range f.Drives(f.Props) {
		if disk, unknown := w.c.describeVolume(target, drive.File()); unknown == nil {
			err = cmp.Or(err, disk.storage.checkOnline(target))
		}
	}
	if err != nil {
		w.stampf("[%s] %v", target, err)
		return liveFailure{failf("remote command failed with exit code 255")}
	}
	if err := cmp.Or(w.work(1), w.checkReachable(target)); err != nil {
		return liveFailure{err}
	}
	return nil
}

func (w *worker) checkMigration(v *vm, m migration) error {
	raw, mapped := localDevices(v)
	switch missing, err := w.c.missingMappings(v, m.target), v.checkUnlocked(); {
	case err != nil:
		return err
	case v.running() && !m.online:
		return failf("can't migrate running VM without --online")
	case len(raw) > 0:
		return failf("can't migrate VM which uses local devices: %s", strings.Join(raw, ", "))
	case len(missing) > 0:
		return failf("can't migrate to '%s': missing mapped devices %s", m.target, strings.Join(missing, ", "))
	case v.running() && len(mapped) > 0:
		return failf("can't live migrate running VM which uses following mapped devices: %s", strings.Join(mapped, ", "))
	}
	return w.checkReachable(m.target)
}

func (w *worker) checkReachable(node string) error {
	if n := w.c.node(node); n.down {
		w.stampf("ssh: connect to host %s port 22: No route to host", n.ip)
		return failf("Can't connect to destination address using public key")
	}
	return nil
}

// transfer copies the local volumes, moves the config, and only then removes the originals.
func (w *worker) transfer(v *vm, m migration) error {
	local := w.c.localVolumes(v)
	if err := w.scanVolumes(v, m, local); err != nil {
		return failf("Problem found while scanning volumes - %v", err)
	}
	f := v.file.Clone()
	delete(f.Props, "lock")
	originals, copies, err := w.sendVolumes(v, m, local, f)
	if err == nil && v.running() {
		err = w.copyMemory(f, m.target)
	} else if err == nil {
		err = cmp.Or(w.work(1), w.checkReachable(m.target))
	}
	if err == nil {
		err = w.c.save(v, f)
	}
	if err != nil {
		discard(copies)
		return err
	}
	v.node = m.target
	discard(originals)
	return nil
}

func (w *worker) scanVolumes(v *vm, m migration, local []qmconf.Reference) error {
	blocked := false
	for _, ref := range local {
		use := "attached"
		if !ref.Attached() {
			use = "unused"
		}
		w.stampf("found local disk '%s' (%s)", ref.File(), use)
		if obstacle := w.migrationObstacle(v, m, ref); obstacle != "" {
			w.stampf("can't migrate local disk '%s': %s", ref.File(), obstacle)
			blocked = true
		}
	}
	if blocked {
		return failf("can't migrate VM - check log")
	}
	return addEach(local, func(ref qmconf.Reference) error {
		if volume, _ := w.c.describeVolume(v.node, ref.File()); volume.name != volume.key().name {
			base := path.Base(strings.TrimSuffix(volume.name, volume.key().name))
			return failf("can't migrate '%s' as it's a clone of '%s' at /usr/share/perl5/PVE/QemuMigrate.pm line 565.",
				ref.File(), base)
		}
		return nil
	})
}

// migrationObstacle returns why a local volume cannot move, or nothing.
func (w *worker) migrationObstacle(v *vm, m migration, ref qmconf.Reference) string {
	if _, _, ok := qmconf.SplitVolume(ref.File()); !ok {
		return "local file/device"
	}
	if ref.IsTray() {
		return "local cdrom image"
	}
	volume, err := w.activate(ref.File())
	if err == nil {
		_, err = w.c.storageOn(m.target, m.storageFor(volume.storage))
	}
	snapshotted := v.file.InSnapshot(ref.File()) && !ref.IsCDROM()
	switch {
	case err != nil:
		return err.Error()
	case volume.vmid != v.id:
		return "owned by other VM (owner = VM " + strconv.Itoa(volume.vmid) + ")"
	case snapshotted && v.running():
		return "online storage migration not possible if non-replicated snapshot exists"
	case snapshotted && volume.storage.Type != StorageZFS && volume.format != "qcow2":
		return "non-migratable snapshot exists"
	case volume.hasLinkedClones():
		return "referenced by linked clone(s)"
	case isMirrored(v, ref) && !m.localDisks:
		return "can't live migrate attached local disks without with-local-disks option"
	}
	return ""
}

// isMirrored says that QEMU copies the volume itself, which it can do between any two storages.
func isMirrored(v *vm, ref qmconf.Reference) bool {
	return v.running() && ref.Attached() && !ref.IsCloudInit() && ref.Key != "tpmstate0"
}

// sendVolumes points f at each copy that it makes.
func (w *worker) sendVolumes(v *vm, m migration, local []qmconf.Reference, f *qmconf.File) (originals, copies []*volume, err error) {
	err = addEach(local, func(ref qmconf.Reference) error {
		original, copied, err := w.sendVolume(v, m, ref)
		if err == nil {
			originals, copies = append(originals, original), append(copies, copied)
			f.RenameVolume(ref.File(), copied.id())
		}
		return err
	})
	return originals, copies, err
}

// sendVolume makes the copy on the target node, under the same name if that is free.
func (w *worker) sendVolume(v *vm, m migration, ref qmconf.Reference) (original, copied *volume, err error) {
	if original, err = w.activate(ref.File()); err != nil {
		return nil, nil, err
	}
	from, format := original.storage, original.format
	to, _ := w.c.storage(m.storageFor(from)) // the scan found it
	if !isMirrored(v, ref) && (!to.supportsFormat(format) || from.Type == StorageZFS != (to.Type == StorageZFS)) {
		return nil, nil, failf("storage migration for '%s' to storage '%s' failed - cannot migrate from storage type '%s' to '%s'",
			ref.File(), to.Name, from.Type, to.Type)
	}
	if !to.supportsFormat(format) {
		format = "raw"
	}
	name := strings.TrimSuffix(strings.NewReplacer("base-", "vm-", "basevol-", "subvol-").Replace(path.Base(original.name)), "."+original.format)
	if to.hasDisk(m.target, v.id, name) {
		name = ""
	} else if to.fileBased() {
		name += "." + format
	}
	if copied, err = w.allocate(m.target, to, v.id, format, name, original.size); err != nil {
		return nil, nil, err
	}
	copied.contents = original.contents
	how := byConvert // the stream of a stopped VM is cut as finely
	if isMirrored(v, ref) {
		how = byFullMirror
	}
	if err := w.fillCopy(copied, original, how); err != nil {
		copied.remove()
		return nil, nil, err
	}
	if original.isBase() {
		copied.makeBase()
	}
	w.stampf("volume '%s' is '%s' on the target", ref.File(), copied.id())
	return original, copied, nil
}
