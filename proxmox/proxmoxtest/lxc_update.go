package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// containerUpdate is one write of a container's config. Unlike a VM's, it is saved only if every key could be applied.
// Volumes that it made or destroyed until then stay so.
type containerUpdate struct {
	*worker
	vmid int
	file *qmconf.File
	// running is the container if changes must be hot-plugged, and otherwise nil.
	running *vm
	// hotplugFailure is what a test wants hot-plugging to fail with.
	hotplugFailure string
}

func (w *worker) updateOf(v *vm) containerUpdate {
	u := containerUpdate{worker: w, vmid: v.id, file: v.file.Clone()}
	if v.running() {
		u.running = v
	}
	return u
}

func (c *Cluster) putContainerConfig(r *request) (any, error) {
	values, err := r.configValues()
	if err != nil {
		return nil, err
	}
	if len(values) == 0 && !r.has("delete") && !r.has("revert") {
		return nil, failf("no options specified")
	}
	deletes, reverts := splitList(r.text("delete")), splitList(r.text("revert"))
	return nil, r.withVM(r.vmid(), func(v *vm) error {
		rights := containerRights{vmRights{worker: r.worker, vmid: v.id}, v.config, v.config.On("unprivileged")}
		err := cmp.Or(v.checkUnlocked(), checkUnmodified(r, v.file.Digest()),
			rights.checkChanges(nil, slices.Concat(deletes, reverts)), r.checkContainerKeyLists(values, deletes, reverts),
			rights.checkChanges(values, nil))
		if err != nil {
			return err
		}
		u := r.updateOf(v)
		u.hotplugFailure = r.taskFault.hotplugFailure
		for _, key := range reverts {
			delete(u.file.Pending, key)
			delete(u.file.Deletes, key)
		}
		if err := u.write(values, deletes); err != nil {
			return err
		}
		if err := c.save(v, u.file); err != nil {
			return err
		}
		return r.generateLXCConfig(v)
	})
}

func (w *worker) checkContainerKeyLists(values qmconf.Props, deletes, reverts []string) error {
	for _, key := range reverts {
		switch {
		case !w.schema().Exists(key):
			return badParam("revert", "unknown option '%s'", key)
		case values.Has(key):
			return badParam("revert", "you can't use '-%s' and '-revert %[1]s' at the same time", key)
		}
	}
	for _, key := range deletes {
		switch {
		case !w.schema().Exists(key):
			return badParam("delete", "unknown option '%s'", key)
		case values.Has(key):
			return badParam("delete", "you can't use '-%s' and -delete %[1]s' at the same time", key)
		case slices.Contains(reverts, key):
			return badParam("delete", "you can't use '-delete %s' and '-revert %[1]s' at the same time", key)
		}
	}
	return nil
}

// generateLXCConfig stands for writing LXC's own file. That follows the save, so its failure undoes nothing.
func (w *worker) generateLXCConfig(v *vm) error {
	if !v.config.On("arch") {
		return failf("missing 'arch' - internal error")
	}
	return eachValue(v.config, func(key, _ string) error {
		if qmconf.Family(key) != "net" {
			return nil
		}
		return w.checkMTU(key, v.file.Option(key))
	})
}

// bridgeMTU is that of every simulated bridge.
const bridgeMTU = 1500

// checkMTU reads the bridge's MTU, and so also fails for a NIC without a bridge.
func (w *worker) checkMTU(key string, nic qmconf.Props) error {
	if !w.c.hasBridge(w.node.Name, nic["bridge"]) {
		return failf("bridge '%s' does not exist", nic["bridge"])
	}
	if nic.Int("mtu", 0) > bridgeMTU {
		return failf("%s: MTU size '%s' is bigger than bridge MTU '%d'", key, nic["mtu"], bridgeMTU)
	}
	return nil
}

// write makes the changes pending, and applies those that it can. It leaves older pending changes alone.
func (u containerUpdate) write(values qmconf.Props, deletes []string) error {
	if err := addEach(deletes, u.stageDelete); err != nil {
		return err
	}
	if err := eachValue(values, u.stageValue); err != nil {
		return err
	}
	u.file.DropNoOps()
	return badParamsIfAny(u.apply(func(key string) bool { return values.Has(key) || slices.Contains(deletes, key) }))
}

// stageDelete leaves a value that is only pending: that takes revert.
func (u containerUpdate) stageDelete(key string) error {
	f, family := u.file, qmconf.Family(key)
	switch {
	case !f.Has(key) && !f.Pending.Has(key):
		return nil
	case key == "memory" || key == "rootfs" || key == "ostype":
		return failf("unable to delete required option '%s'", key)
	case key == "unprivileged":
		return failf("unable to delete read-only option: '%s'", key)
	case (family == "mp" || family == "unused") && f.On("protection"):
		return failf("can't remove CT %d drive '%s' - protection mode enabled", u.vmid, key)
	}
	f.Deletes[key] = false
	return nil
}

func (u containerUpdate) stageValue(key, value string) error {
	if err := u.checkValue(key, value); err != nil {
		return err
	}
	switch key {
	case "nameserver", "searchdomain":
		value = strings.Join(splitList(value), " ")
	case "tags":
		value = u.c.tags.stored(value)
	}
	u.file.Pending[key] = value
	delete(u.file.Deletes, key)
	return nil
}

func (u containerUpdate) checkValue(key, value string) error {
	switch qmconf.Family(key) {
	case "unprivileged":
		return failf("unable to modify read-only option: '%s'", key)
	case "rootfs", "mp":
		if u.file.On("protection") {
			return failf("can't update CT %d drive '%s' - protection mode enabled", u.vmid, key)
		}
		mount, _ := u.schema().ParseDrive(key, value)
		return u.checkMountStorage(mount)
	case "hookscript":
		if _, err := u.c.volume(u.node.Name, value); err != nil {
			return badParam(key, "script '%s' does not exist\n", value)
		}
	case "net":
		nic, _ := u.schema().Parse(key, value)
		if nic.On("host-managed") && nic["ip6"] == "auto" && !nic.On("link_down") {
			return failf("%s: SLAAC is not supported for host-managed network configuration.", key)
		}
		if nic.On("mtu") {
			return u.checkMTU(key, nic)
		}
	}
	return nil
}

func (u containerUpdate) checkMountStorage(mount qmconf.Drive) error {
	if !mount.IsVolume() {
		return nil
	}
	s, err := u.c.storageOfVolume(mount.File())
	if err == nil && !s.holds("rootdir") {
		return failf("storage '%s' does not allow content type 'rootdir' (Container)", s.Name)
	}
	return err
}

// apply carries out the pending changes that are selected, and returns the failures by key.
func (u containerUpdate) apply(selected func(key string) bool) map[string]string {
	f, faults := u.file, map[string]string{}
	attempt := func(key string, removal bool, change func(string) error) {
		if !selected(key) || (u.running != nil && !u.hotplugs(key, removal)) {
			return
		}
		err := u.scriptedFailure(key)
		if err == nil {
			err = change(key)
		}
		if err != nil && u.running != nil {
			faults[key] = fmt.Sprintf("unable to hotplug %s: %v\n", key, err)
		} else if err != nil {
			faults[key] = fmt.Sprintf("unable to apply pending change %s : %v\n", key, err)
			u.logf("%s", strings.TrimSpace(faults[key]))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(f.Deletes)) {
		attempt(key, true, u.applyDelete)
	}
	for _, key := range f.Pending.Keys() {
		attempt(key, false, u.applyValue)
	}
	return faults
}

// isContainerMetadata is true of the keys that apply at once without a word to the running container.
func isContainerMetadata(key string) bool {
	return slices.Contains([]string{"description", "onboot", "startup", "protection", "hostname", "hookscript", "cores", "tags", "lock"}, key)
}

func (u containerUpdate) scriptedFailure(key string) error {
	if u.running == nil || u.hotplugFailure == "" || isContainerMetadata(key) {
		return nil
	}
	return failf("%s", u.hotplugFailure)
}

func (u containerUpdate) hotplugs(key string, removal bool) bool {
	switch qmconf.Family(key) {
	case "memory", "swap", "cpulimit", "cpuunits":
		return true
	case "net": // the server's pattern for a removal has one digit
		return !removal || len(key) == len("net0")
	case "mp", "dev":
		return !u.file.Has(key)
	case "unused":
		return removal
	}
	return isContainerMetadata(key)
}

// applyDelete lists the volume of a mount point as unused whoever owns it, and destroys an unused one.
func (u containerUpdate) applyDelete(key string) error {
	f := u.file
	switch qmconf.Family(key) {
	case "mp":
		u.keepUnused(key)
	case "unused":
		if volume := f.Props[key]; !f.InUse(volume, "") && !f.Attaches(f.Pending, volume, "") {
			if err := u.freeMount(u.vmid, volume); err != nil {
				return err
			}
		}
	}
	delete(f.Props, key)
	delete(f.Deletes, key)
	return nil
}

func (u containerUpdate) keepUnused(key string) {
	if old, ok := u.file.Drive(key); ok && old.IsVolume() {
		u.file.AddUnused(old.File())
	}
}

// applyValue has no case for rootfs, like the server: it is stored as sent, and the old volume is forgotten.
func (u containerUpdate) applyValue(key string) error {
	f := u.file
	value := f.Pending[key]
	switch qmconf.Family(key) {
	case "mp":
		mount, _ := f.Schema.ParseDrive(key, value)
		if err := u.prepareMountPoint(mount); err != nil {
			return err
		}
		u.keepUnused(key)
		value = mount.String()
	case "net":
		value = u.c.completeNIC(key, value)
		if err := u.plugNIC(key, value); err != nil {
			return err
		}
	}
	f.Props[key] = value
	delete(f.Pending, key)
	return nil
}

// prepareMountPoint makes the volume, or takes the size of one that exists. Only a running container needs it to.
func (u containerUpdate) prepareMountPoint(mount qmconf.Drive) error {
	if _, _, allocates := mount.Allocation(); allocates {
		_, err := u.allocateMount(u.vmid, mount)
		return err
	}
	if !mount.IsVolume() {
		return nil
	}
	v, err := u.activate(mount.File())
	if err == nil {
		mount.SetSize(v.size)
	} else if u.running != nil {
		return err
	}
	return nil
}

// plugNIC removes a NIC whose MAC or name changes, and saves that, before it tries the new one.
func (u containerUpdate) plugNIC(key, value string) error {
	if u.running == nil {
		return nil
	}
	nic, _ := u.schema().Parse(key, value)
	if old := u.file.Option(key); old != nil && differ(old, nic, "hwaddr", "name") {
		delete(u.file.Props, key)
		if err := u.c.save(u.running, u.file); err != nil {
			return err
		}
	}
	return u.checkMTU(key, nic)
}

// completeNIC reprints a container's NIC, with a new MAC if it has none. It leaves a value that it cannot read.
func (c *Cluster) completeNIC(key, value string) string {
	nic, ok := lxcGuest.schema(c.version).Parse(key, value)
	if !ok {
		return value
	}
	nic["type"] = "veth"
	nic["hwaddr"] = cmp.Or(nic["hwaddr"], c.newMAC())
	return qmconf.PrintContainerNet(nic)
}

// renewContainerMACs gives each NIC of a copy an address of its own.
func (c *Cluster) renewContainerMACs(f *qmconf.File) {
	for _, key := range f.Keys() {
		if nic := f.Option(key); nic != nil && qmconf.Family(key) == "net" {
			delete(nic, "hwaddr")
			f.Props[key] = c.completeNIC(key, qmconf.PrintContainerNet(nic))
		}
	}
}
