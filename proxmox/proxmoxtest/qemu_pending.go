package proxmoxtest

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// applyPending applies everything that waits in the file of a stopped VM, and saves it. What fails stays pending.
func (w *worker) applyPending(v *vm, f *qmconf.File) error {
	faults := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(f.Deletes)) {
		if err := w.applyDelete(v, f, key); err != nil {
			faults[key] = "unable to apply pending change " + key + " : " + err.Error() + "\n"
			w.logf("%s", strings.TrimSpace(faults[key]))
		}
	}
	f.DropNoOps()
	regenerate := f.CloudInitSlot(f.Pending, "") != ""
	for _, key := range inHashOrder(w.c.seed, f.Pending) {
		if old, ok := f.Drive(key); ok && qmconf.IsSlot(key) {
			w.detach(v.id, f, old)
		}
		f.Props[key] = f.Pending[key]
		delete(f.Pending, key)
	}
	err := w.c.save(v, f)
	if err == nil && regenerate {
		err = w.generateCloudInit(v)
	}
	return cmp.Or(err, badParamsIfAny(faults))
}

func badParamsIfAny(faults map[string]string) error {
	if len(faults) == 0 {
		return nil
	}
	return badParams(faults)
}

// applyDelete removes a key whose removal was pending. A drive's volume is detached or, if forced, destroyed.
func (w *worker) applyDelete(v *vm, f *qmconf.File, key string) error {
	if drive, ok := f.Drive(key); ok && f.Deletes[key] {
		if err := w.require(vmPath(v.id), "VM.Config.Disk"); err != nil {
			return err
		}
		if err := w.deallocate(v.id, f, key, drive); err != nil {
			return err
		}
	} else if ok {
		w.detach(v.id, f, drive)
	}
	delete(f.Props, key)
	delete(f.Deletes, key)
	return nil
}

// errNeedsRestart leaves a change pending without failing the request.
var errNeedsRestart = errors.New("needs a restart")

// liveIf is the outcome of handing a change to QEMU, if that is possible.
func (u *update) liveIf(possible bool) error {
	switch {
	case !possible:
		return errNeedsRestart
	case u.hotplugFailure != "":
		return failf("%s", u.hotplugFailure)
	}
	return nil
}

// isMetadata is true of the keys that QEMU does not see, which therefore never wait.
func isMetadata(f *qmconf.File, key string) bool {
	return f.Schema.IsCloudInit(key) || slices.Contains([]string{
		"description", "hookscript", "lock", "migrate_downtime", "migrate_speed", "name", "onboot", "protection", "shares",
		"startup", "tags", "vmstatestorage",
	}, key)
}

// hotplug applies to a running VM what it can of this write. What fails is an error and yet stays pending.
func (u *update) hotplug() error {
	f, before, faults := u.file, maps.Clone(u.file.Props), map[string]string{}
	applied := func(key string, err error) bool {
		if err != nil && !errors.Is(err, errNeedsRestart) {
			faults[key] = "hotplug problem - " + err.Error() + "\n"
		}
		return err == nil
	}
	for _, key := range slices.Sorted(maps.Keys(f.Deletes)) {
		if u.touched[key] && applied(key, u.unplug(key)) {
			applied(key, u.applyDelete(u.vm, f, key))
		}
	}
	for _, key := range inHashOrder(u.c.seed, f.Pending) {
		if isMetadata(f, key) || u.touched[key] && applied(key, u.plug(key, f.Pending[key])) {
			f.Props[key] = f.Pending[key]
			delete(f.Pending, key)
		}
	}
	f.NoteStale(before)
	err := u.c.save(u.vm, f)
	if slot := f.CloudInitSlot(f.Props, ""); err == nil && (u.touched[slot] || f.Hotplugs("cloudinit") && len(f.Stale) > 0) {
		err = u.generateCloudInit(u.vm)
	}
	return cmp.Or(err, badParamsIfAny(faults))
}

// hotplugsKey says whether a plain key can be set or removed while the VM runs.
func hotplugsKey(f *qmconf.File, key string) bool {
	switch qmconf.Family(key) {
	case "cpuunits", "cpulimit":
		return true
	case "tablet":
		return f.Hotplugs("usb")
	case "usb":
		return f.Hotplugs("usb") && slices.Contains([]string{"l26", "win8", "win10", "win11"}, f.Props["ostype"])
	case "vcpus":
		return f.Hotplugs("cpu")
	case "memory":
		return f.Hotplugs("memory")
	case "net":
		return f.Hotplugs("network")
	case "scsi", "virtio":
		return f.Hotplugs("disk")
	case "hotplug":
		features := f.Props[key] + f.Pending[key]
		return !strings.Contains(features, "cpu") && !strings.Contains(features, "memory")
	case "balloon":
		return (f.Props[key] == "0") == (f.Pending[key] == "0")
	}
	return isMetadata(f, key)
}

func (u *update) unplug(key string) error {
	if isMetadata(u.file, key) {
		return nil
	}
	return cmp.Or(u.liveIf(hotplugsKey(u.file, key)), u.checkNotBootDisk(key))
}

func (u *update) checkNotBootDisk(key string) error {
	if slices.Contains(u.file.BootDisks(), key) {
		return failf("can't unplug bootdisk '%s'", key)
	}
	return nil
}

func (u *update) plug(key, value string) error {
	f := u.file
	next, _ := f.Schema.Parse(key, value)
	switch old := f.Option(key); qmconf.Family(key) {
	case "ide", "sata", "scsi", "virtio":
		return u.plugDrive(key, qmconf.Drive{Props: next})
	case "net":
		rewired := old != nil && old.Has("bridge") && next.Has("bridge") && !differ(old, next, "model", "macaddr", "queues", "mtu")
		return cmp.Or(u.liveIf(rewired || hotplugsKey(f, key)), u.checkBridgeExists(next["bridge"]))
	case "agent":
		return u.liveIf(old != nil && !differ(old, next, "enabled", "type", "freeze-fs-on-backup"))
	}
	return u.liveIf(hotplugsKey(f, key))
}

func (u *update) plugDrive(key string, drive qmconf.Drive) error {
	f := u.file
	old, occupied := f.Drive(key)
	switch {
	case !occupied:
		return u.liveIf(hotplugsKey(f, key))
	case old.IsCDROM() != drive.IsCDROM():
		return failf("unable to change media type")
	case old.IsCDROM():
		if err := u.liveIf(true); err != nil {
			return err
		}
		// A cloud-init volume that gives way to an ISO stays on the storage with no reference.
		if drive.File() == "none" {
			u.detach(u.vmid, f, old)
		}
		return nil
	case old.File() == drive.File():
		// Any other option, such as serial, becomes current although the guest does not get it before a restart.
		return u.liveIf(!differ(old.Props, drive.Props,
			"aio", "cache", "discard", "iothread", "product", "queues", "ro", "ssd", "vendor"))
	}
	if err := cmp.Or(u.liveIf(f.Hotplugs("disk")), u.checkNotBootDisk(key), u.liveIf(hotplugsKey(f, key))); err != nil {
		return err
	}
	u.detach(u.vmid, f, old)
	return nil
}

func differ(a, b qmconf.Props, keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return a[key] != b[key] })
}
