package qemuconf

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

const defaultHotplug = "network,disk,usb"

var (
	// liveKeys apply to a running VM whatever its hotplug setting. Cloud-init values reach the guest at its next boot.
	liveKeys = strings.Fields(`cicustom cipassword citype ciupgrade ciuser cpulimit cpuunits description hookscript
		ipconfig migrate_downtime migrate_speed name nameserver onboot protection searchdomain shares sshkeys startup tags
		vmstatestorage`)

	liveDriveOption = regexp.MustCompile(`^((m?bps|iops)(_\w+)?|backup|replicate|shared|size|format)$`)
	cloudInitVolume = regexp.MustCompile(`[:/](vm-\d+-)?cloudinit(\.\w+)?$`)
)

func hotplugFeatures(value string) string {
	if value = canonicalFlag(value); value == "" || value == "1" {
		return defaultHotplug
	}
	return value
}

// Hotplugs reports whether a value of the key "hotplug" has a feature, such as "disk".
func Hotplugs(value, feature string) bool {
	return slices.Contains(propstr.List(hotplugFeatures(value)), feature)
}

// HotplugsSlot reports whether a drive can come to or go from a slot of a running VM that hot-plugs disks.
func HotplugsSlot(slot string) bool {
	_, bus, _ := lookup(slot)
	return bus == "scsi" || bus == "virtio"
}

// LiveDriveOption reports whether a change to an option of a disk has its effect while the VM runs: the limits on
// I/O, and what only Proxmox reads. Proxmox leaves some other changes pending, such as that of "cache". The rest, such
// as that of "serial", it writes to the config at once, but the guest sees them only after a restart.
func LiveDriveOption(name string) bool { return liveDriveOption.MatchString(name) }

// AppliesLive reports whether changing a key from old to value has its effect on a running VM with that config.
func AppliesLive(config map[string]string, key, old, value string) bool {
	hot := func(feature string) bool { return Hotplugs(config["hotplug"], feature) }
	s, name, _ := lookup(key)
	if s.kind == drive {
		return driveAppliesLive(key, old, value, hot("disk"))
	}
	switch name {
	case "hotplug":
		return !strings.Contains(old+value, "cpu") && !strings.Contains(old+value, "memory")
	case "memory":
		return hot("memory")
	case "vcpus":
		return hot("cpu")
	case "tablet":
		return hot("usb")
	case "usb":
		return hot("usb") && canHotplugUSB(config)
	case "balloon":
		return (old == "0") == (value == "0")
	case "net":
		bridged := Options(key, old)["bridge"] != "" && Options(key, value)["bridge"] != ""
		sameCard := changesOnly(key, old, value, func(option string) bool {
			return !slices.Contains([]string{"model", "macaddr", "queues", "mtu"}, option)
		})
		return hot("network") || (bridged && sameCard)
	case "agent":
		return old != "" && old != "0" && value != "" &&
			changesOnly(key, old, value, func(option string) bool { return option == "fstrim_cloned_disks" })
	}
	return slices.Contains(liveKeys, name)
}

// changesOnly reports whether two values are the same, but for the options that are allowed to differ.
func changesOnly(key, old, value string, allowed func(option string) bool) bool {
	before, after := Options(key, old), Options(key, value)
	for _, options := range []map[string]string{before, after} {
		maps.DeleteFunc(options, func(option, _ string) bool { return allowed(option) })
	}
	return maps.Equal(before, after)
}

// canHotplugUSB takes Linux or Windows 8 and later, on a machine that is not pinned below version 7.1.
func canHotplugUSB(config map[string]string) bool {
	machine := Options("machine", config["machine"])["type"]
	version, _, _ := strings.Cut(machine[strings.LastIndex(machine, "-")+1:], "+")
	if number, err := strconv.ParseFloat(strings.TrimSuffix(version, ".pxe"), 64); err == nil && number < 7.1 {
		return false
	}
	release, isWindows := strings.CutPrefix(config["ostype"], "win")
	number, _ := strconv.Atoi(release)
	return config["ostype"] == "l26" || (isWindows && number > 7)
}

func driveAppliesLive(key, old, value string, hotplug bool) bool {
	_, bus, _ := lookup(key)
	switch {
	case bus == "efidisk" || bus == "tpmstate":
		return false
	case bus == "unused":
		return true
	case old == "" || value == "":
		return hotplug && HotplugsSlot(key)
	case isRemovable(key, old) || isRemovable(key, value):
		return isRemovable(key, old) == isRemovable(key, value)
	}
	return changesOnly(key, old, value, func(option string) bool { return option == "file" || LiveDriveOption(option) })
}

func isRemovable(key, value string) bool {
	options := Options(key, value)
	return options["media"] == "cdrom" || cloudInitVolume.MatchString(options["file"])
}
