package proxmox

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/propstr"
)

// ConfigChange is one key whose value differs, in Proxmox's own spelling. A password is masked.
type ConfigChange struct {
	Key string
	Old string // empty if the key is added
	New string // empty if the key is removed
	// NeedsRestart says that a running VM, given its hotplug setting, keeps the old value until Proxmox restarts it.
	// A reboot from inside the guest is not enough.
	NeedsRestart bool
}

// String describes the change, as in `cores: "2" -> "4"`.
func (c ConfigChange) String() string {
	switch {
	case c.Old == "":
		return fmt.Sprintf("%s: add %q", c.Key, c.New)
	case c.New == "":
		return fmt.Sprintf("%s: remove %q", c.Key, c.Old)
	}
	return fmt.Sprintf("%s: %q -> %q", c.Key, c.Old, c.New)
}

// Changes lists, by key, what differs from what was read: it is what [VMService.Update] would send. Mere spelling does
// not count, such as the order of options and tags, "on" for "1", or what Proxmox adds to a value that it stores.
func (c *VMConfig) Changes() []ConfigChange {
	values, _ := c.encode()
	return c.changesTo(values)
}

func (c *VMConfig) changesTo(values map[string]string) []ConfigChange {
	var changes []ConfigChange
	for _, key := range keysOfBoth(values, c.read) {
		change := ConfigChange{Key: key, Old: c.read[key], New: values[key]}
		if c.satisfies(change) {
			continue
		}
		if key == passwordKey {
			change.New = Password(change.New).String()
		}
		change.NeedsRestart = !c.appliesLive(change)
		changes = append(changes, change)
	}
	return changes
}

// maxCPUUnits is where Proxmox caps cpuunits under cgroup version 2.
const maxCPUUnits = 10000

// satisfies reports whether the stored value already is what writing the new one would leave.
func (c *VMConfig) satisfies(change ConfigChange) bool {
	key, old, value := change.Key, change.Old, change.New
	switch {
	case old == value:
		return true
	case key == passwordKey:
		return value == passwordMask
	case disks.Slot(key).Valid():
		return driveSatisfies(driveOf(disks.Slot(key), old), driveOf(disks.Slot(key), value))
	case key == "vmgenid" && value == "1": // asks for a generated one
		return uuidPattern.MatchString(old)
	case key == "cpuunits" && intOrZero(value) > maxCPUUnits:
		return intOrZero(old) == maxCPUUnits
	case key == "machine" && strings.HasPrefix(c.read["ostype"], "w"):
		if canonicalValue(key, unpinnedMachine(old)) == canonicalValue(key, value) {
			return true // Proxmox pins the machine version of a Windows guest
		}
	}
	return canonicalValue(key, old) == canonicalValue(key, value)
}

func unpinnedMachine(text string) string {
	return rewriteOptions(text, func(key, value string) string {
		switch {
		case strings.HasPrefix(value, "pc-q35-"):
			value = "q35"
		case strings.HasPrefix(value, "pc-i440fx-"):
			value = "pc"
		}
		return optionText(key, value)
	})
}

// canonicalValue gives equal text for values that mean the same. It serves only for comparing.
func canonicalValue(key, value string) string {
	if key == "description" {
		value = strings.TrimRightFunc(value, unicode.IsSpace)
		if value == "0" { // false to Perl, so Proxmox does not store it
			return ""
		}
		return value
	}
	key, value = respell(key, value)
	prefix, number := splitDeviceKey(key)
	g, compound := grammars[prefix]
	switch {
	case key == "tags":
		return canonicalSet(strings.ToLower(value))
	case key == "hotplug" && value != "":
		return canonicalSet(hotplugFeatures(value))
	case key == "sshkeys":
		return cmp.Or(encodeSSHKeys(decodeSSHKeys(value)), value)
	case key == "nameserver", key == "searchdomain":
		return cmp.Or(encodeAddresses(decodeAddresses(value)), strings.Join(splitList(value), " "))
	case key == "vmgenid":
		return strings.ToLower(value)
	case slices.Contains(numberKeys, key):
		return canonicalNumber(value)
	case key == "boot":
		value = compactBoot(value)
		fallthrough
	case compound, prefix == "numa" && number >= 0:
		return fmt.Sprintf("%q", g.options(value))
	}
	return value
}

func canonicalSet(list string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(splitList(list)))), ";")
}

func canonicalNumber(text string) string {
	if f, err := strconv.ParseFloat(text, 64); err == nil {
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
	return text
}

var flagOptions = strings.Fields(`backup detect_zeroes direct-io enabled expose-acl expose-xattr firewall foldersharing
	freeze-fs-on-backup fstrim_cloned_disks hidden host-tunnel iothread legacy-igd link_down pcie pre-enrolled-keys
	replicate ro rombar scsiblock shared snapshot ssd usb3 x-vga`)

// options returns the canonical value of each option.
func (g grammar) options(text string) map[string]string {
	options := map[string]string{}
	for key, value := range propstr.All(g.expanded(text)) {
		key = cmp.Or(key, g.defaultKey)
		if on, ok := propstr.Bool(value); ok && slices.Contains(flagOptions, key) {
			value = flagText(on)
		}
		switch key {
		case "macaddr", "uuid":
			value = strings.ToLower(value)
		case "flags", "trunks":
			value = canonicalSet(value)
		case "order":
			value = strings.Join(splitList(value), ";")
		case "current", "memory", "mtu", "queues", "rate", "tag":
			value = canonicalNumber(value)
		case "gw6":
			value = cmp.Or(encodeAddresses(decodeAddresses(value)), value)
		case "ip6":
			if prefix, err := netip.ParsePrefix(value); err == nil {
				value = prefix.String()
			}
		}
		options[key] = value
	}
	return options
}

// differIn reports whether two values differ in one of the named options.
func (g grammar) differIn(old, value string, names ...string) bool {
	before, after := g.options(old), g.options(value)
	return slices.ContainsFunc(names, func(name string) bool { return before[name] != after[name] })
}
