package qemuconf

import (
	"slices"
	"strings"
)

// Privileges returns the privileges on the VM that allow writing a key. Any one of them is enough. It is empty for a
// key that is unknown, or that only root@pam writes.
//
// Some writes need more or others. A CD-ROM drive needs VM.Config.CDROM in place of VM.Config.Disk, and a cloud-init
// drive VM.Config.CDROM and VM.Config.Cloudinit. "startup" also needs Sys.Modify on /. Storages, bridges and mappings
// have privileges of their own.
func Privileges(key string) []string {
	s, _, _ := lookup(key)
	return slices.Clone(s.privileges)
}

// RootOnly reports whether only root@pam, and not through a token, may change a key from old to value. It is false
// for an unknown key, and if nothing changes.
func RootOnly(key, old, value string) bool {
	s, name, known := lookup(key)
	if !known || Same(key, old, value) {
		return false
	}
	// Proxmox checks the old value as well, so a device of the node cannot be removed either. A drive can.
	return len(s.privileges) == 0 || isNodeDevice(name, key, old) || isNodeDevice(name, key, value) ||
		(s.kind == drive && hasNodePath(key, value))
}

func isNodeDevice(name, key, value string) bool {
	options := Options(key, value)
	switch name {
	case "serial":
		return value != "" && value != "socket"
	case "usb":
		return options["host"] != "" && !strings.EqualFold(options["host"], "spice")
	case "hostpci":
		return options["host"] != "" || options["romfile"] != ""
	}
	return false
}

func hasNodePath(key, value string) bool {
	options := Options(key, value)
	return strings.HasPrefix(options["file"], "/") || strings.HasPrefix(options["import-from"], "/")
}
