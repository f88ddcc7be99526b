package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// containerBuild is a create or a restore that passed its checks.
type containerBuild struct {
	*request
	// file starts with the request's keys other than mounts.
	file *qmconf.File
	// mounts holds the request's rootfs and mpN.
	mounts qmconf.Props
	// replaces says that a restore goes over a container that exists.
	replaces bool
	// keepsFirewall is for a caller who may only back up.
	keepsFirewall bool
	// made holds the new volumes, and committed says that a failure now removes the container, even one that existed.
	made      []*volume
	committed bool
}

func (c *Cluster) createContainer(r *request) (any, error) {
	values, err := r.configValues()
	if err != nil {
		return nil, err
	}
	b := &containerBuild{request: r, file: r.schema().NewFile(nil), mounts: qmconf.Props{}}
	if err := b.prepare(values); err != nil {
		return nil, err
	}
	_ = r.sleep(min(forkLag, c.taskTime("vzcreate")/10)) // only a task can be interrupted
	var v *vm
	if b.replaces {
		v, err = r.setLock(r.vmid(), "create", nil)
	} else {
		v, err = r.reserveContainer(r.vmid())
	}
	if err != nil {
		return nil, b.failure(err)
	}
	b.committed = !b.replaces
	return r.forkForVM("vz"+b.verb(), func(w *worker) error { return b.run(w, v) }), nil
}

func (w *worker) reserveContainer(vmid int) (v *vm, err error) {
	err = w.withLock(vmid, 5*time.Second, func() error {
		v, err = w.reserveVMID(vmid)
		return err
	})
	return v, err
}

func (b *containerBuild) verb() string {
	if b.flag("restore") {
		return "restore"
	}
	return "create"
}

func (b *containerBuild) failure(cause error) error {
	return failf("unable to %s CT %d - %v", b.verb(), b.vmid(), cause)
}

// defaultStorage takes the volumes for which the request names no storage.
func (b *containerBuild) defaultStorage() string { return cmp.Or(b.text("storage"), "local") }

func (b *containerBuild) prepare(values qmconf.Props) error {
	// Version 8 makes a privileged container unless told otherwise, and asks no more for it.
	guarded := b.c.version != Version84 && !b.flag("restore")
	unprivileged := b.flagOr("unprivileged", guarded)
	delete(values, "unprivileged")
	if err := b.c.checkQuorum(); err != nil {
		return err
	}
	if guarded && !unprivileged {
		if err := b.require("/", "Sys.Modify"); err != nil {
			return err
		}
	}
	rights := containerRights{vmRights{b.worker, b.vmid(), b.text("pool")}, nil, unprivileged}
	if err := b.checkTarget(rights.vmRights); err != nil {
		return err
	}
	if err := cmp.Or(rights.checkChanges(values, nil), b.checkArchiveAccess()); err != nil {
		return err
	}
	if err := b.takeMounts(values); err != nil {
		return err
	}
	if err := (containerUpdate{worker: b.worker, vmid: b.vmid(), file: b.file}).write(values, nil); err != nil {
		return err
	}
	if unprivileged {
		b.file.Props["unprivileged"] = "1"
	}
	return nil
}

func (b *containerBuild) checkTarget(rights vmRights) error {
	old, err := b.vm(b.vmid())
	b.replaces = err == nil && b.flag("restore") && b.flag("force")
	switch rival := b.c.vms[b.vmid()]; {
	case rival != nil && !b.replaces:
		return rival.existsError()
	case b.replaces && old.running():
		return failf("can't overwrite running container")
	case b.replaces && old.config.On("protection"):
		return failf("unable to restore CT %d - protection mode enabled", old.id)
	case !qmconf.ValidSSHKeys(url.PathEscape(b.text("ssh-public-keys"))):
		return failf("SSH public key validation error")
	}
	if err := b.checkPoolParam(); err != nil {
		return err
	}
	b.keepsFirewall = rights.need("VM.Allocate") != nil
	if b.keepsFirewall && (!b.replaces || !b.can(vmPath(b.vmid()), "VM.Backup")) {
		return deniedf("")
	}
	return nil
}

// checkArchiveAccess does not ask whether the file exists.
func (b *containerBuild) checkArchiveAccess() error {
	named, err := b.c.describeVolume(b.node.Name, b.text("ostemplate"))
	switch {
	case err != nil:
		return err
	case !b.flag("restore"):
		return b.requireVolume(named, "vztmpl")
	case named.backupOf == b.vmid():
		return nil
	}
	return b.requireVolume(named, "backup")
}

// takeMounts moves the mounts out of values, and checks their storages. Unused volumes are dropped.
func (b *containerBuild) takeMounts(values qmconf.Props) error {
	mounts := b.schema().Mounts(values)
	maps.DeleteFunc(values, func(key, _ string) bool { return qmconf.IsMount(key) || qmconf.Family(key) == "unused" })
	if len(mounts) == 0 {
		return b.checkStorage(b.defaultStorage())
	}
	if mounts[0].Key != "rootfs" {
		return failf("mount points configured, but 'rootfs' not set - aborting")
	}
	return addEach(mounts, func(mount qmconf.Mount) error {
		if name, _, allocates := mount.Allocation(); allocates && name == "" && len(mount.Props) == 1 {
			mount.Props["file"] = b.defaultStorage() + ":" + mount.File()
		}
		b.mounts[mount.Key] = mount.String()
		if !mount.IsVolume() {
			return nil
		}
		s, err := b.c.storageOfVolume(mount.File())
		if err != nil {
			return err
		}
		return b.checkStorage(s.Name)
	})
}

func (b *containerBuild) checkStorage(name string) error {
	s, err := b.c.storageOn(b.node.Name, name)
	if err != nil {
		return err
	}
	if !s.holds("rootdir") {
		return badParam("storage", "storage '%s' does not support container directories", name)
	}
	return cmp.Or(b.require("/storage/"+name, "Datastore.AllocateSpace"), s.checkOnline(b.node.Name))
}

// run is the task. The start is a task of its own, and may fail alone.
func (b *containerBuild) run(w *worker, v *vm) error {
	build := b.create
	if b.flag("restore") {
		build = b.restore
	}
	err := w.withLock(v.id, lockWait, func() error {
		if err := build(w, v); err != nil {
			b.cleanUp(v)
			return b.failure(err)
		}
		return nil
	})
	if err != nil {
		if !b.committed {
			w.removeLock(v, "create")
		}
		return err
	}
	if b.has("pool") {
		b.c.vmPools[v.id] = b.text("pool")
	}
	if b.flag("start") {
		w.startLater(v, w.user)
	}
	if b.flag("ha-managed") && b.c.haResource(v.id) == nil {
		w.logf("Add as HA resource")
		b.c.addHAResource(v.id, haStopped)
		if b.flag("start") {
			b.c.haResource(v.id).setState(haStarted)
		}
		b.c.haRequested(v.id)
	}
	return nil
}

func (b *containerBuild) cleanUp(v *vm) {
	discard(b.made)
	if !b.committed {
		return
	}
	delete(b.c.vms, v.id)
	if !b.keepsFirewall {
		b.c.purgeOps(v.id, false)
	}
}

func (b *containerBuild) makeVolumes(w *worker) error {
	b.committed = true
	return addEach(b.schema().Mounts(b.mounts), func(mount qmconf.Mount) error {
		v, err := w.allocateMount(b.vmid(), mount.Drive)
		if v != nil {
			b.made = append(b.made, v)
		} else if err == nil && mount.IsVolume() {
			_, err = w.activate(mount.File())
		}
		b.file.Props[mount.Key] = mount.String()
		return err
	})
}

// create saves the config twice. The first has the description and no lock key, although the task still holds the lock
// file, and the container is in no pool yet.
func (b *containerBuild) create(w *worker, v *vm) error {
	if len(b.mounts) == 0 {
		b.mounts["rootfs"] = b.defaultStorage() + ":4"
	}
	if err := b.makeVolumes(w); err != nil {
		return err
	}
	if err := w.work(0.8); err != nil {
		return err
	}
	template, err := w.activate(b.text("ostemplate"))
	if err != nil {
		return err
	}
	if err := w.unpack(template, v.id, b.file); err != nil {
		return err
	}
	if err := b.c.save(v, b.file); err != nil {
		return err
	}
	if err := w.work(1); err != nil {
		return err
	}
	addContainerDefaults(b.file, v.id)
	return b.c.save(v, b.file)
}

func addContainerDefaults(f *qmconf.File, vmid int) {
	for key, value := range (qmconf.Props{"arch": "amd64", "hostname": fmt.Sprint("CT", vmid), "memory": "512", "swap": "512"}) {
		f.Props[key] = cmp.Or(f.Props[key], value)
	}
}

// setLock checks a guest under its lock file, and sets its lock key. The check may be nil.
func (w *worker) setLock(vmid int, lock string, check func(*vm) error) (locked *vm, err error) {
	err = w.withVM(vmid, func(v *vm) error {
		if err := v.checkUnlocked(); err != nil {
			return err
		}
		if check != nil {
			if err := check(v); err != nil {
				return err
			}
		}
		locked = v
		return w.c.setKey(v, "lock", lock)
	})
	return locked, err
}

// removeLock only logs a failure, after which the lock key stays. It must not be deferred: a killed task leaves the key.
func (w *worker) removeLock(v *vm, lock string) {
	err := w.withLock(v.id, lockWait, func() error {
		if v.config["lock"] != lock {
			return failf("found lock '%s' trying to remove '%s' lock", v.config["lock"], lock)
		}
		return w.c.setKey(v, "lock", "")
	})
	if err != nil {
		w.logf("%v", err)
	}
}
