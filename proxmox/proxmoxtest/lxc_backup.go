package proxmoxtest

import (
	"cmp"
	"strconv"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// writeContainerArchive keeps a container down for the whole of a backup in stop mode, where a VM boots again at once.
func (r *request) writeContainerArchive(w *worker, v *vm, file *volume, share float64) (err error) {
	if file.archive, err = w.newArchive(v); err != nil {
		return err
	}
	restart := r.text("mode") == "stop" && v.running()
	if restart {
		w.logf("INFO: stopping virtual guest")
		if err := w.haltContainer(v, stopOrder{graceful: true, force: true, timeout: 10 * time.Minute}); err != nil {
			return err
		}
	}
	w.logf("INFO: creating vzdump archive '%s'", file.path())
	if err = w.work(share); err == nil {
		err = r.storeArchive(w, v, file)
	}
	if restart {
		w.logf("INFO: restarting vm")
		if err := w.launchContainer(v); err != nil {
			w.logf("ERROR: %v", err)
		}
	}
	return err
}

// restore makes the new volumes, destroys all the old ones, and only then reads the data. From the first of these steps
// on, a failure removes the container.
func (b *containerBuild) restore(w *worker, v *vm) error {
	file, err := w.activate(b.text("ostemplate"))
	if err != nil {
		return err
	}
	saved := file.archive
	if saved == nil || saved.kind != lxcGuest {
		return failf("ERROR: archive contains no configuration file")
	}
	w.logf("recovering backed-up configuration from '%s'", file.id())
	if err := cmp.Or(b.checkSavedConfig(saved.config, v), b.planSavedMounts(saved.config)); err != nil {
		return err
	}
	if err := b.makeVolumes(w); err != nil {
		return err
	}
	if b.replaces {
		if err := w.freeContainerVolumes(v); err != nil {
			return err
		}
		if err := b.c.save(v, b.schema().NewFile(qmconf.Props{"lock": "create"})); err != nil {
			return err
		}
	}
	if err := w.work(1); err != nil {
		return err
	}
	for key, disk := range saved.disks {
		mount, _ := b.file.Drive(key)
		if restored, err := w.activate(mount.File()); err == nil {
			restored.contents = disk.contents
		}
	}
	b.mergeSavedConfig(w, saved)
	if saved.config.On("template") {
		b.c.makeBases(v.node, b.file, "")
	}
	return b.c.save(v, b.file)
}

// checkSavedConfig also settles whether the container is to be unprivileged.
func (b *containerBuild) checkSavedConfig(saved qmconf.Props, old *vm) error {
	err := eachValue(saved, func(key, value string) error {
		if b.has(key) {
			return nil
		}
		return b.checkBridge(key, value)
	})
	if !b.has("unprivileged") && saved.Has("unprivileged") {
		b.file.Props["unprivileged"] = saved["unprivileged"]
	}
	switch {
	case err != nil || b.file.On("unprivileged"):
		return err
	case b.c.version == Version84 && old.config.On("unprivileged"):
		return vmRights{b.worker, old.id, b.text("pool")}.need("VM.Allocate")
	case b.c.version != Version84 && (!b.replaces || old.config.On("unprivileged")):
		return b.require("/", "Sys.Modify")
	}
	return nil
}

// planSavedMounts asks for each of the backup's volumes anew on one storage, unless the request has mounts of its own.
func (b *containerBuild) planSavedMounts(saved qmconf.Props) error {
	if len(b.mounts) > 0 {
		return nil
	}
	return addEach(b.schema().Mounts(saved), func(mount qmconf.Mount) error {
		switch {
		case !mount.IsVolume() && !b.isRoot():
			return failf("restoring '%s' to %s mount is only possible for root", mount.Key, mount.MountType())
		case mount.IsVolume() && !mount.Has("size"):
			return failf("unable to detect disk size - please specify %s (size)", mount.Key)
		case mount.IsVolume():
			mount.Props["file"] = b.defaultStorage() + ":" + strconv.FormatFloat(float64(mount.Size())/float64(gib), 'f', -1, 64)
		}
		b.mounts[mount.Key] = mount.String()
		return nil
	})
}

func (b *containerBuild) mergeSavedConfig(w *worker, saved *archive) {
	old := b.schema().NewFile(saved.config)
	if b.flag("unique") {
		b.c.renewContainerMACs(old)
	}
	for key, value := range old.Props {
		switch {
		case qmconf.IsMount(key) || key == "unprivileged":
		case key == qmconf.RawKey && !b.isRoot():
			w.warnf("skipping custom lxc options, restore manually as root:\n%s", value)
		case key == "features" && !b.isRoot() && old.On("unprivileged") && !b.file.On("unprivileged"):
			w.logf("changing from unprivileged to privileged, skipping features")
		case !b.file.Has(key) || (b.flag("unique") && qmconf.Family(key) == "net"):
			b.file.Props[key] = value
		}
	}
	addContainerDefaults(b.file, b.vmid())
	if saved.firewall != nil && !b.keepsFirewall {
		b.c.ops.firewalls[b.vmid()] = saved.firewall.clone()
	}
}
