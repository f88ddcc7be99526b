package proxmox

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// liveKeys apply to a running VM whatever its hotplug setting. Cloud-init values reach the guest at its next boot.
var liveKeys = strings.Fields(`cicustom cipassword citype ciupgrade ciuser cpulimit cpuunits description hookscript
	ipconfig migrate_downtime migrate_speed name nameserver onboot protection searchdomain shares sshkeys startup tags
	vmstatestorage`)

func hotplugFeatures(value string) string {
	if value == "" || value == "1" {
		return "network,disk,usb"
	}
	return value
}

// appliesLive reports whether Proxmox would try the change on the running VM rather than leave it pending.
func (c *VMConfig) appliesLive(change ConfigChange) bool {
	old, value := change.Old, change.New
	hot := func(feature string) bool {
		return slices.Contains(splitList(hotplugFeatures(c.read["hotplug"])), feature)
	}
	if slot := disks.Slot(change.Key); slot.Valid() {
		return driveAppliesLive(slot, old, value, hot("disk"))
	}
	prefix, _ := splitDeviceKey(change.Key)
	g := grammars[prefix]
	switch prefix {
	case "hotplug":
		return !strings.Contains(old+value, "cpu") && !strings.Contains(old+value, "memory")
	case "memory":
		return hot("memory")
	case "vcpus":
		return hot("cpu")
	case "tablet":
		return hot("usb")
	case "usb":
		return hot("usb") && c.canHotplugUSB()
	case "balloon":
		return (old == "0") == (value == "0")
	case "net":
		bridged := g.get(old, "bridge") != "" && g.get(value, "bridge") != ""
		return hot("network") || bridged && !g.differIn(old, value, "model", "macaddr", "queues", "mtu")
	case "agent":
		before, after := g.options(old), g.options(value)
		delete(before, "fstrim_cloned_disks")
		delete(after, "fstrim_cloned_disks")
		return old != "" && old != "0" && value != "" && maps.Equal(before, after)
	}
	return slices.Contains(liveKeys, prefix)
}

// canHotplugUSB takes Linux or Windows 8 and later, on a machine that is not pinned below version 7.1.
func (c *VMConfig) canHotplugUSB() bool {
	machine := grammarOf("machine").get(c.read["machine"], "type")
	version, _, _ := strings.Cut(machine[strings.LastIndex(machine, "-")+1:], "+")
	if number, err := strconv.ParseFloat(strings.TrimSuffix(version, ".pxe"), 64); err == nil && number < 7.1 {
		return false
	}
	windows, isWindows := strings.CutPrefix(c.read["ostype"], "win")
	return c.read["ostype"] == "l26" || isWindows && intOrZero(windows) > 7
}

func driveAppliesLive(slot disks.Slot, old, value string, hotplug bool) bool {
	bus := slot.Bus()
	switch {
	case bus == disks.EFIDisk || bus == disks.TPMState:
		return false
	case bus == disks.Unused:
		return true
	case old == "" || value == "":
		return hotplug && (bus == disks.SCSI || bus == disks.VirtIO)
	case isRemovable(driveOf(slot, old)) || isRemovable(driveOf(slot, value)):
		return isRemovable(driveOf(slot, old)) == isRemovable(driveOf(slot, value))
	}
	return !driveGrammar.differIn(old, value, "aio", "cache", "discard", "iothread", "product", "queues", "ro", "ssd",
		"vendor")
}
