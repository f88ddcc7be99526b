package proxmoxtest

import "cmp"

func (c *Cluster) destroyVM(r *request) (any, error) {
	v, err := r.vm(r.vmid())
	if err := cmp.Or(r.checkRootOnly("skiplock"), err); err != nil {
		return nil, err
	}
	if err := r.checkDestroy(v); err != nil {
		return nil, err
	}
	return r.forkForVM("qmdestroy", func(w *worker) error {
		// The task knows only the ID. By the time it has the lock, that may be another VM's.
		if err := w.work(0.5); err != nil {
			return err
		}
		return w.withVM(r.vmid(), func(v *vm) error {
			if err := cmp.Or(r.checkDestroy(v), r.checkDestroyLate(v), c.checkQuorum()); err != nil {
				return err
			}
			if err := w.work(0.5); err != nil {
				return err
			}
			return w.removeVM(v, r.flag("purge"), r.flag("destroy-unreferenced-disks"))
		})
	}), nil
}

func (r *request) checkDestroy(v *vm) error {
	if v.config.On("protection") {
		return failf("can't remove VM %d - protection mode enabled", v.id)
	}
	if err := r.checkPurge(v); err != nil {
		return err
	}
	if v.running() || v.prelaunch {
		return failf("VM %d is running - destroy failed", v.id)
	}
	return nil
}

// checkPurge refuses to leave an HA resource or a replication job without its guest.
func (r *request) checkPurge(v *vm) error {
	switch {
	case r.c.haResource(v.id) != nil && !r.flag("purge"):
		return failf("unable to remove %s %d - used in HA resources and purge parameter not set.", v.kind(), v.id)
	case r.c.replicated(v.id) && !r.flag("purge"):
		return failf("There is a replication job '%d-0' for guest '%[1]d' - Please remove that first.", v.id)

	}
	return nil
}

// checkDestroyLate has the refusals that only the task reports.
func (r *request) checkDestroyLate(v *vm) error {
	if err := r.checkLockKey(v); err != nil && v.config["lock"] != "suspended" {
		return err
	}
	for _, ref := range v.file.References() {
		if base, err := r.c.volume(v.node, ref.File()); err == nil && v.isTemplate() && base.hasLinkedClones() {
			return failf("base volume '%s' is still in use by linked cloned", ref.File())
		}
	}
	return nil
}

// removeVM destroys a VM with the volumes that it owns. ISOs, snippets and the disks of other VMs stay.
// So does a volume that cannot be freed, and the task succeeds all the same.
func (w *worker) removeVM(v *vm, purge, unreferenced bool) error {
	for _, ref := range v.file.References() {
		if ref.IsTray() || (ref.Snapshot != "" && ref.Key != "vmstate") {
			continue
		}
		if err := w.freeIfStored(w.ownedVolume(v.id, ref.File())); err != nil {
			w.logf("Could not remove disk '%s', check manually: %v", ref.File(), err)
		}
	}
	if unreferenced {
		if err := w.freeUnreferenced(v); err != nil {
			return err
		}
	}
	w.dropGuest(v, purge)
	return nil
}

func (w *worker) freeUnreferenced(v *vm) error {
	disks, err := w.c.disksOf(v.node, v.id)
	for _, disk := range disks {
		w.freeOrLog(disk)
	}
	return err
}

// dropGuest is the last step of a destroy.
func (w *worker) dropGuest(v *vm, purge bool) {
	if purge {
		w.logf("purging %s %d from related configurations..", v.kind(), v.id)
	}
	if w.c.haResource(v.id) != nil {
		w.logf("NOTE: removed %s %d from HA resource configuration.", v.kind(), v.id)
	}
	w.c.purgeOps(v.id, purge)
	w.c.forgetVM(v.id)
}
