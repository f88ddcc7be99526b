package proxmoxtest

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// containerClone is a clone whose source has the lock key "disk", and whose target has "create".
type containerClone struct {
	*request
	source, clone *vm
	target        string
	full          bool
	mounts        []qmconf.Mount
}

// cloneContainer sets both lock keys before it answers, so a second clone of the source is refused at once.
func (c *Cluster) cloneContainer(r *request) (any, error) {
	job := &containerClone{request: r, target: r.text("target")}
	if job.target == "" || job.target == "localhost" {
		job.target = r.node.Name
	}
	if err := cmp.Or(r.checkPoolParam(), c.checkNode(job.target)); err != nil {
		return nil, err
	}
	err := cmp.Or(job.checkStorage(), c.checkQuorum())
	if err != nil {
		return nil, err
	}
	if job.source, err = r.setLock(r.vmid(), "disk", nil); err != nil {
		return nil, err
	}
	if job.clone, err = r.reserveContainer(r.number("newid")); err == nil {
		if err = job.writeConfig(); err != nil {
			job.removeClone()
		}
	}
	if err != nil {
		r.removeLock(job.source, "disk")
		return nil, err
	}
	return r.forkForVM("vzclone", job.run), nil
}

func (job *containerClone) checkStorage() error {
	if !job.has("storage") {
		return nil
	}
	s, err := job.c.storageOn(job.node.Name, job.text("storage"))
	if err != nil {
		return err
	}
	if _, err = job.c.storageOn(job.target, s.Name); err == nil && job.target != job.node.Name && !s.Shared {
		return failf("can't clone to non-shared storage '%s'", s.Name)
	}
	return err
}

func (job *containerClone) removeClone() {
	job.c.purgeOps(job.clone.id, false)
	delete(job.c.vms, job.clone.id)
}

// writeConfig gives the clone its whole config but for the volumes.
func (job *containerClone) writeConfig() error {
	job.full = job.flagOr("full", !job.source.isTemplate())
	if job.has("storage") && !job.full {
		return failf("parameter 'storage' not allowed for linked clones")
	}
	config, err := job.source.section(job.text("snapname"))
	if err != nil {
		return err
	}
	if err := cmp.Or(job.checkMounts(config), eachValue(config, job.checkBridge)); err != nil {
		return err
	}
	job.mounts = job.schema().Mounts(config)
	f := job.schema().NewFile(config)
	maps.DeleteFunc(f.Props, func(key, _ string) bool {
		return qmconf.IsMount(key) || slices.Contains([]string{"unused", "parent", "snaptime", "template"}, qmconf.Family(key))
	})
	job.c.renewContainerMACs(f)
	f.Props["lock"] = "create"
	for _, key := range []string{"hostname", "description"} {
		if job.text(key) != "" {
			f.Props[key] = job.text(key)
		}
	}
	job.c.copyFirewall(job.source.id, job.clone.id)
	return job.c.save(job.clone, f)
}

func (job *containerClone) checkMounts(config qmconf.Props) error {
	shared := true
	for key, mount := range job.source.file.Drives(config) {
		if !mount.IsVolume() {
			return failf("unable to clone mountpoint '%s' (type %s)", key, mount.MountType())
		}
		s, err := job.c.storageOfVolume(mount.File())
		if job.has("storage") {
			s, err = job.c.storage(job.text("storage"))
		}
		if err != nil {
			return err
		}
		if err := job.require("/storage/"+s.Name, "Datastore.AllocateSpace"); err != nil {
			return err
		}
		shared = shared && s.Shared
		if job.full && job.source.running() && !job.has("snapname") {
			return failf("Cannot do full clones on a running container without snapshots")
		}
		if !job.full && !job.mountHasFeature(mount, "clone") {
			return failf("Linked clone feature for '%s' is not available", mount.File())
		}
	}
	if job.target != job.node.Name && !shared {
		return failf("can't clone CT to node '%s' (CT uses local storage)", job.target)
	}
	return nil
}

// run is the task. It frees the source before it has finished with the clone.
func (job *containerClone) run(w *worker) error {
	made, err := job.copyMounts(w)
	if err == nil && job.has("pool") {
		job.c.vmPools[job.clone.id] = job.text("pool")
	}
	w.removeLock(job.source, "disk")
	if err != nil {
		discard(made)
		job.removeClone()
		return failf("clone failed: %v", err)
	}
	return w.withLock(job.clone.id, lockWait, func() error {
		if err := job.setCloneKey("lock", ""); err != nil {
			return err
		}
		job.clone.node = job.target
		return nil
	})
}

func (job *containerClone) setCloneKey(key, value string) error {
	if job.clone.config["lock"] != "create" {
		return failf("Lost 'create' config lock, aborting.")
	}
	return job.c.setKey(job.clone, key, value)
}

func (job *containerClone) copyMounts(w *worker) (made []*volume, err error) {
	for _, mount := range job.mounts {
		v, err := job.copyMount(w, mount)
		if err != nil {
			return made, err
		}
		made = append(made, v)
		if err := w.work(1 / float64(len(job.mounts))); err != nil {
			return made, err
		}
		if err := job.setCloneKey(mount.Key, mount.String()); err != nil {
			return made, err
		}
	}
	return made, w.work(1)
}

func (job *containerClone) copyMount(w *worker, mount qmconf.Mount) (*volume, error) {
	if job.full {
		w.logf("create full clone of mountpoint %s (%s)", mount.Key, mount.File())
		_, v, err := w.copyMount(job.clone.id, mount.Drive, job.text("storage"))
		return v, err
	}
	w.logf("create linked clone of mount point %s (%s)", mount.Key, mount.File())
	base, err := w.activate(mount.File())
	if err != nil {
		return nil, err
	}
	v, err := w.linkClone(base, job.clone.id)
	if err != nil {
		return nil, err
	}
	mount.Props["file"] = v.id()
	return v, nil
}

// mountHasFeature knows that a linked clone on file storage would be qcow2, which a container cannot use.
func (r *request) mountHasFeature(mount qmconf.Drive, feature string) bool {
	v, err := r.c.describeVolume(r.node.Name, mount.File())
	if err != nil {
		return false
	}
	switch fromSnapshot := r.has("snapname"); feature {
	case "snapshot":
		return v.canSnapshot() && !v.isBase()
	case "clone":
		return !v.storage.fileBased() && v.canLinkClone(fromSnapshot)
	case "template":
		return v.canBecomeBase()
	default:
		return (!fromSnapshot || v.canCopySnapshot()) && (v.format != "subvol" || !v.storage.fileBased())
	}
}

// mountWithout returns the volume of the first mount that lacks a feature, or "".
func (r *request) mountWithout(config qmconf.Props, feature string) string {
	for _, mount := range r.schema().Mounts(config) {
		if !r.mountHasFeature(mount.Drive, feature) {
			return mount.File()
		}
	}
	return ""
}

func (c *Cluster) readContainerFeature(r *request) (any, error) {
	v, err := r.vm(r.vmid())
	if err != nil {
		return nil, err
	}
	config, err := v.section(r.text("snapname"))
	if err != nil {
		return nil, err
	}
	return object{"hasFeature": flag(r.mountWithout(config, r.text("feature")) == "")}, nil
}

// makeContainerTemplate answers null. Its task holds the lock file but sets no lock key, and sets the flag last.
func (c *Cluster) makeContainerTemplate(r *request) (any, error) {
	release, err := r.lockVM(r.vmid(), lockWait)
	if err != nil {
		return nil, err
	}
	v, err := r.unlockedVM(r.vmid())
	if err == nil {
		err = v.checkCanBecomeTemplate()
	}
	if err != nil {
		release()
		return nil, err
	}
	r.forkForVM("vztemplate", func(w *worker) error {
		defer release()
		if volume := r.mountWithout(v.config, "template"); volume != "" {
			return failf("Template feature is not available for '%s'", volume)
		}
		if err := cmp.Or(w.work(1), w.activateMounts(v), c.checkQuorum()); err != nil {
			return err
		}
		f := v.file.With("template", "1")
		c.makeBases(v.node, f, "")
		if err := c.save(v, f); err != nil {
			return err
		}
		return w.generateLXCConfig(v)
	})
	return nil, nil
}

func (v *vm) checkCanBecomeTemplate() error {
	switch {
	case len(v.file.Snapshots) > 0:
		return failf("unable to create template, because CT contains snapshots")
	case v.isTemplate():
		return failf("you can't convert a template to a template")
	case v.running():
		return failf("you can't convert a CT to template if the CT is running")
	}
	return nil
}
