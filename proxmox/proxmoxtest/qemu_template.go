package proxmoxtest

import "github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"

// makeTemplate saves the flag first, and a failure keeps it.
func (c *Cluster) makeTemplate(r *request) (any, error) {
	check := func(v *vm) error {
		switch err := v.checkUnlocked(); {
		case err != nil:
			return err
		case len(v.file.Snapshots) > 0:
			return failf("unable to create template, because VM contains snapshots")
		case v.isTemplate() && !r.has("disk"):
			return failf("you can't convert a template to a template")
		case v.running():
			return failf("you can't convert a VM to template if VM is running")
		}
		return nil
	}
	return r.checkThenFork("qmtemplate", check, func(w *worker, v *vm) error {
		if err := c.setKey(v, "template", "1"); err != nil {
			return err
		}
		if err := w.work(1); err != nil {
			return err
		}
		return w.convertDisks(v, r.text("disk"))
	})
}

// convertDisks turns the disks of a template, or the one in the slot only, into base volumes, and saves after each.
func (w *worker) convertDisks(v *vm, only string) error {
	return addEach(qmconf.Slots(), func(key string) error {
		drive, named, err := w.disk(v, key)
		if err != nil || drive.IsCDROM() || (only != "" && only != key) || !named.canBecomeBase() {
			return nil
		}
		release, err := w.lockStorage(v.node, named.storage)
		if err != nil {
			return err
		}
		defer release()
		disk, err := w.activate(drive.File())
		if err != nil {
			return err
		}
		disk.makeBase()
		drive.Props["file"] = disk.id()
		return w.c.setKey(v, key, drive.String())
	})
}
