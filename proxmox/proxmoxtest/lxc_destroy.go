package proxmoxtest

import (
	"cmp"
	"slices"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func (c *Cluster) destroyContainer(r *request) (any, error) {
	return r.checkThenFork("vzdestroy", r.checkContainerDestroy, func(w *worker, v *vm) error {
		if v.running() {
			w.logf("forced to stop CT %d before destroying!", v.id)
			_ = w.haltContainer(v, stopOrder{}) // only a shutdown can fail
		}
		if err := cmp.Or(w.work(1), c.checkQuorum()); err != nil {
			return err
		}
		if err := w.freeContainerVolumes(v); err != nil {
			return err
		}
		if r.flag("destroy-unreferenced-disks") {
			if err := w.freeUnreferenced(v); err != nil {
				return err
			}
		}
		w.dropGuest(v, r.flag("purge"))
		return nil
	})
}

func (r *request) checkContainerDestroy(v *vm) error {
	if v.config.On("protection") {
		return failf("can't remove CT %d - protection mode enabled", v.id)
	}
	if err := cmp.Or(v.checkUnlocked(), r.checkPurge(v)); err != nil {
		return err
	}
	if v.running() && !r.flag("force") {
		return failf("unable to destroy CT %d - container is running", v.id)
	}
	return nil
}

// freeContainerVolumes destroys the container's own volumes, unused and pending ones too. It stops at a failure, and
// the config then names volumes that are gone.
func (w *worker) freeContainerVolumes(v *vm) error {
	var ids []string
	for _, section := range []qmconf.Props{v.config, v.file.Pending} {
		for _, mount := range w.schema().Mounts(section) {
			ids = append(ids, mount.File())
		}
		for _, key := range section.Keys() {
			if qmconf.Family(key) == "unused" {
				ids = append(ids, section[key])
			}
		}
	}
	for i, id := range ids {
		if slices.Index(ids, id) < i {
			continue
		}
		if err := w.freeMount(v.id, id); err != nil {
			return err
		}
	}
	return nil
}
