package proxmoxtest

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func snapshotRoutes(kind guestKind) []route {
	all := kind.api() + "/snapshot"
	one := all + "/{snapname}"
	name, mayWrite := snapshotParam().required(), onVM("VM.Snapshot")
	create := params{"snapname": name, "description": stringParam()}
	if kind == qemuGuest {
		create["vmstate"] = boolParam()
	}
	return []route{
		{method: http.MethodGet, path: all, allow: onVM("VM.Audit"), protected: true, handle: (*Cluster).listSnapshots},
		{method: http.MethodPost, path: all, allow: mayWrite, handle: (*Cluster).createSnapshot,
			params: create},
		{method: http.MethodDelete, path: one, allow: mayWrite, handle: (*Cluster).deleteSnapshot,
			params: params{"snapname": name, "force": boolParam()}},
		{method: http.MethodGet, path: one + "/config", allow: onVM("VM.Snapshot", "VM.Snapshot.Rollback", "VM.Audit"),
			handle: (*Cluster).readSnapshot, params: params{"snapname": name}},
		{method: http.MethodPut, path: one + "/config", allow: mayWrite, handle: (*Cluster).describeSnapshot,
			params: params{"snapname": name, "description": stringParam()}},
		{method: http.MethodPost, path: one + "/rollback", allow: onVM("VM.Snapshot", "VM.Snapshot.Rollback"),
			handle: (*Cluster).rollBack, params: params{"snapname": name, "start": boolParam()}},
	}
}

// listSnapshots ends with a row "current", which is no snapshot.
func (c *Cluster) listSnapshots(r *request) (any, error) {
	v, err := r.vm(r.vmid())
	if err != nil {
		return nil, err
	}
	var rows []object
	add := func(values qmconf.Props, row object) {
		if rows = append(rows, row); values.Has("parent") {
			row["parent"] = values["parent"]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.file.Snapshots)) {
		s := v.file.Snapshots[name]
		row := object{"name": name, "snaptime": s.Int("snaptime", 0), "description": s["description"]}
		if !v.container {
			row["vmstate"] = flag(s.Has("vmstate"))
		}
		add(s, row)
	}
	add(v.config, object{"name": "current", "description": "You are here!", "digest": v.file.Digest(), "running": flag(v.running())})
	return rows, nil
}

func (c *Cluster) readSnapshot(r *request) (any, error) {
	v, err := r.vm(r.vmid())
	if err != nil {
		return nil, err
	}
	values, err := v.section(r.text("snapname"))
	reply := r.wireConfig(values)
	delete(reply, qmconf.RawKey)
	return reply, err
}

func (c *Cluster) describeSnapshot(r *request) (any, error) {
	if !r.has("description") {
		return nil, nil
	}
	return nil, r.withVM(r.vmid(), func(v *vm) error {
		if err := cmp.Or(v.checkUnlocked(), r.checkSnapshotExists(v)); err != nil {
			return err
		}
		f := v.file.Clone()
		f.Snapshots[r.text("snapname")]["description"] = r.schema().Description(r.text("description"))
		return c.save(v, f)
	})
}

// underLockKey checks a VM, sets its lock key, spends the task's time, and then has edit change the unlocked file.
// Only the key guards the VM meanwhile, and a killed task leaves it.
func (r *request) underLockKey(w *worker, lock string, check func(*vm) error, edit func(*vm, *qmconf.File) error) error {
	locked, err := w.setLock(r.vmid(), lock, check)
	if err != nil {
		return err
	}
	failure := w.workFrozen(locked, lock == "snapshot" && !r.flag("vmstate"), 1)
	return w.withVM(r.vmid(), func(v *vm) error {
		if err := cmp.Or(failure, w.c.setKey(v, "lock", ""), check(v)); err != nil {
			return err
		}
		f := v.file.Clone()
		if err := edit(v, f); err != nil {
			return err
		}
		return w.c.save(v, f)
	})
}

// frozen returns the part of a section that a snapshot takes and a rollback brings back.
func frozen(section qmconf.Props) qmconf.Props {
	values := maps.Clone(section)
	maps.DeleteFunc(values, func(key, _ string) bool {
		return slices.Contains([]string{"unused", "description", "lock", "snaptime", "vmstate"}, qmconf.Family(key))
	})
	return values
}

func (c *Cluster) createSnapshot(r *request) (any, error) {
	name := r.text("snapname")
	if name == "current" || (r.kind == qemuGuest && strings.EqualFold(name, "pending")) || (r.kind == lxcGuest && name == "vzdump") {
		return nil, failf("unable to use snapshot name '%s' (reserved name)", strings.ToLower(name))
	}
	if _, err := r.vm(r.vmid()); err != nil && r.kind == qemuGuest {
		return nil, err
	}
	return r.forkForVM(r.kind.taskType("snapshot"), func(w *worker) error {
		w.announce("snapshot %s %d: %s", r.kind.either("VM", "container"), r.vmid(), r.text("snapname"))
		return r.underLockKey(w, "snapshot", r.checkNewSnapshot, func(v *vm, f *qmconf.File) error {
			snapshot := frozen(f.Props)
			if snapshot["snaptime"] = strconv.FormatInt(time.Now().Unix(), 10); r.text("description") != "" {
				snapshot["description"] = r.schema().Description(r.text("description"))
			}
			if r.flag("vmstate") && v.running() {
				state, err := w.saveState(v, "", name)
				if err != nil {
					return err
				}
				snapshot["vmstate"] = state.id()
			}
			f.Snapshots[name], f.Props["parent"] = snapshot, name
			return nil
		})
	}), nil
}

func (r *request) checkNewSnapshot(v *vm) error {
	if v.isTemplate() {
		return failf("you can't take a snapshot if it's a template")
	}
	if v.file.Snapshots[r.text("snapname")] != nil {
		return failf("snapshot name '%s' already used", r.text("snapname"))
	}
	for _, drive := range v.file.Drives(v.config) {
		if drive.IsCDROM() {
			continue
		}
		if volume, err := r.c.describeVolume(v.node, drive.File()); err != nil || !volume.canSnapshot() {
			return failf("snapshot feature is not available")
		}
		if _, err := r.activate(drive.File()); err != nil {
			return err
		}
	}
	return nil
}

func (r *request) checkSnapshotExists(v *vm) error {
	_, err := v.section(r.text("snapname"))
	return err
}

func (c *Cluster) deleteSnapshot(r *request) (any, error) {
	name := r.text("snapname")
	return r.forkForVM(r.kind.taskType("delsnapshot"), func(w *worker) error {
		w.announce("delete snapshot VM %d: %s", r.vmid(), r.text("snapname"))
		return r.underLockKey(w, "snapshot-delete", r.checkSnapshotExists, func(v *vm, f *qmconf.File) error {
			gone := f.Snapshots[name]
			delete(f.Snapshots, name)
			w.freeOrLog(w.ownedVolume(v.id, gone["vmstate"]))
			for _, child := range append(slices.Collect(maps.Values(f.Snapshots)), f.Props) {
				if child["parent"] != name {
					continue
				}
				if child["parent"] = gone["parent"]; !gone.Has("parent") {
					delete(child, "parent")
				}
			}
			w.keepAsUnused(v, f, gone)
			return nil
		})
	}), nil
}

// keepAsUnused lists the VM's disks that were attached only in a section that is about to go.
func (w *worker) keepAsUnused(v *vm, f *qmconf.File, section qmconf.Props) {
	for _, drive := range f.Drives(section) {
		if !drive.IsCDROM() && w.ownedVolume(v.id, drive.File()) != nil && !f.Attaches(f.Props, drive.File(), "") {
			f.AddUnused(drive.File())
		}
	}
}

func (c *Cluster) rollBack(r *request) (any, error) {
	name := r.text("snapname")
	return r.forkForVM(r.kind.taskType("rollback"), func(w *worker) error {
		w.announce("rollback snapshot %s %d: %s", r.kind.either("VM", "LXC"), r.vmid(), r.text("snapname"))
		return r.underLockKey(w, "rollback", r.checkRollback, func(v *vm, f *qmconf.File) error {
			c.powerOff(v)
			before, snapshot := frozen(f.Props), f.Snapshots[name]
			maps.DeleteFunc(f.Props, func(key, _ string) bool { return before.Has(key) })
			maps.Copy(f.Props, frozen(snapshot))
			clear(f.Pending)
			clear(f.Deletes)
			w.keepAsUnused(v, f, before)
			if f.Props["parent"] = name; f.On("vmgenid") {
				f.Props["vmgenid"] = c.newUUID()
			}
			if err := c.save(v, f); err != nil {
				return err
			}
			if c.shrinkToConfig(v); snapshot.Has("vmstate") {
				c.powerOn(v)
			} else if r.flag("start") {
				w.startLater(v, w.user)
			}
			return nil
		})
	}), nil
}

// shrinkToConfig gives each disk the size that it had in the snapshot just restored.
func (c *Cluster) shrinkToConfig(v *vm) {
	for _, drive := range v.file.Drives(v.config) {
		if volume, err := c.volume(v.node, drive.File()); err == nil && !drive.IsCDROM() && drive.Size() > 0 {
			_ = volume.resize(drive.Size()) // only thick LVM can refuse, and it has no snapshots
		}
	}
}

// checkRollback knows that ZFS can go back only to a volume's newest snapshot.
func (r *request) checkRollback(v *vm) error {
	name := r.text("snapname")
	snapshot, err := v.section(name)
	if err != nil || v.config["parent"] == name {
		return err
	}
	for _, drive := range v.file.Drives(snapshot) {
		if volume, err := r.c.volume(v.node, drive.File()); err == nil && !drive.IsCDROM() && volume.storage.Type == StorageZFS {
			return failf("can't rollback, '%s' is not most recent snapshot on '%s'", name, drive.File())
		}
	}
	return nil
}
