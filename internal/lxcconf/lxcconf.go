// Package lxcconf knows the keys of a container's config: who may write them, which apply to a running container, and
// which values differ only in spelling. It follows pve-container 5.2 and 6.0.
package lxcconf

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/internal/qemuconf"
)

// family returns "net" for "net3", and any other key as it is.
func family(key string) string { return strings.TrimRight(key, "0123456789") }

var knownKeys = strings.Fields(`arch cmode console cores cpulimit cpuunits debug description dev entrypoint env features
	hookscript hostname memory mp nameserver net onboot ostype protection rootfs searchdomain startup swap tags template timezone tty
	unprivileged unused`)

// KnownKey reports whether a container's config can have the key.
func KnownKey(key string) bool { return slices.Contains(knownKeys, family(key)) }

// Privilege returns the privilege on the container that writing a key needs, or "" for a key that only root@pam writes.
//
// A volume also needs Datastore.AllocateSpace on its storage, and a NIC SDN.Use on its old and its new bridge. At
// create, "tags" is checked on the container alone, so a privilege on its pool is not enough, and a privileged
// container needs Sys.Modify on / from version 9. A resize needs VM.Config.Options beside VM.Config.Disk.
func Privilege(key string) string {
	switch family(key) {
	case "cores", "cpulimit", "cpuunits":
		return "VM.Config.CPU"
	case "memory", "swap":
		return "VM.Config.Memory"
	case "rootfs", "mp":
		return "VM.Config.Disk"
	case "net", "hostname", "nameserver", "searchdomain":
		return "VM.Config.Network"
	case "features":
		return "VM.Allocate"
	case "dev", "hookscript":
		return ""
	}
	return "VM.Config.Options"
}

// RootOnly reports whether only root@pam, and not through a token, may change a key from old to value. An empty value
// is a removal.
func RootOnly(key, old, value string, privileged bool) bool {
	if old == value {
		return false
	}
	switch family(key) {
	case "features":
		// Proxmox compares the text of the other features, so even keyctl=0 in place of none is a change.
		before, after := maps.Collect(propstr.All(old)), maps.Collect(propstr.All(value))
		delete(before, "nesting")
		delete(after, "nesting")
		return privileged || !maps.Equal(before, after)
	case "rootfs", "mp":
		source, _ := propstr.Get(value, "volume", "volume")
		return strings.HasPrefix(source, "/")
	}
	return Privilege(key) == ""
}

var liveKeys = strings.Fields(`cores cpulimit cpuunits description hookscript hostname memory onboot protection startup
	swap tags unused`)

// AppliesLive reports whether Proxmox applies a change at once to a running container. It leaves any other pending
// until the container stops. A new host name is stored at once, and the container sees it at its next start.
func AppliesLive(key, old, value string) bool {
	switch name := family(key); name {
	case "mp", "dev":
		return old == ""
	case "net":
		return value != "" || len(key) == len("net0") // Proxmox unplugs only net0 to net9
	default:
		return slices.Contains(liveKeys, name)
	}
}

// Same reports whether two values differ only in spelling, or in what Proxmox does to a value that it stores.
// Unlike for [Equivalent], a default that is spelt out differs from one that is left out.
func Same(key, a, b string) bool {
	switch name := family(key); name {
	case "description", "tags", "nameserver", "searchdomain", "startup":
		return qemuconf.Same(key, a, b)
	case "net", "features":
		return (a == "") == (b == "") && maps.Equal(options(key, a), options(key, b))
	}
	return canonical(key, a) == canonical(key, b)
}

var (
	defaults = map[string]string{
		"arch": "amd64", "cmode": "tty", "console": "1", "cpulimit": "0", "cpuunits": "100", "debug": "0", "memory": "512",
		"onboot": "0", "protection": "0", "swap": "0", "template": "0", "tty": "2", "unprivileged": "0",
	}
	flagKeys   = strings.Fields("console debug onboot protection template unprivileged")
	numberKeys = strings.Fields("cores cpulimit cpuunits memory swap tty")
	// flagOptions are those of a NIC and of the features. Each is off if it is left out.
	flagOptions = strings.Fields("firewall force_rw_sys fuse host-managed keyctl link_down mknod nesting")
)

// Equivalent reports whether two values have the same effect: they are the [Same], or differ only in defaults that
// one spells out. An absent key is "".
func Equivalent(key, a, b string) bool {
	name := family(key)
	if name != "net" && name != "features" {
		return Same(key, cmp.Or(a, defaults[key]), cmp.Or(b, defaults[key]))
	}
	before, after := options(key, a), options(key, b)
	for _, all := range []map[string]string{before, after} {
		maps.DeleteFunc(all, func(option, value string) bool { return value == "0" && slices.Contains(flagOptions, option) })
	}
	return maps.Equal(before, after)
}

// maxCPUUnits is where Proxmox caps cpuunits under cgroup version 2.
const maxCPUUnits = 10000

func canonical(key, value string) string {
	if key == "env" {
		return value
	}
	value = Respell(key, value)
	number, err := strconv.ParseFloat(value, 64)
	if err != nil || !slices.Contains(numberKeys, key) {
		return value
	}
	if key == "cpuunits" {
		number = min(number, maxCPUUnits)
	}
	return strconv.FormatFloat(number, 'f', -1, 64)
}

// Respell turns a value as people type it, such as " Yes", into what Proxmox takes.
func Respell(key, value string) string {
	if key == "description" || key == "env" {
		return value
	}
	value = strings.TrimSpace(value)
	switch {
	case slices.Contains(flagKeys, key):
		return asFlag(value)
	case key == "arch", key == "cmode", key == "ostype":
		return strings.ToLower(value)
	}
	return value
}

func asFlag(value string) string { return qemuconf.Respell("onboot", value) }

// options returns the options of a NIC or of the features, each in one spelling.
func options(key, value string) map[string]string {
	all := qemuconf.Options(key, value) // the options that a VM's NIC has too
	for option, text := range all {
		switch {
		case option == "type" && text == "veth": // the only type, which Proxmox adds
			delete(all, option)
		case option == "hwaddr":
			all[option] = strings.ToLower(text)
		case slices.Contains(flagOptions, option):
			all[option] = asFlag(text)
		}
	}
	return all
}
