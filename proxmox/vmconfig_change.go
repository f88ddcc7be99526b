package proxmox

import (
	"fmt"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
)

// ConfigChange is one key whose value differs, in Proxmox's own spelling. A password is masked.
type ConfigChange struct {
	Key string // such as "cores" or "net0"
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
		change.NeedsRestart = !qemuconf.AppliesLive(c.read, key, change.Old, change.New)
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
		if qemuconf.Same(key, unpinnedMachine(old), value) {
			return true // Proxmox pins the machine version of a Windows guest
		}
	}
	return qemuconf.Same(key, old, value)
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
