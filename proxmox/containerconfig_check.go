package proxmox

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/lxcconf"
	"github.com/pvekit/pvekit/internal/qemuconf"
)

var (
	// containerRequestKeys steer a request, beside the requestKeys that a VM has too.
	containerRequestKeys = strings.Fields(`ignore-unpack-errors ostemplate password restore ssh-public-keys`)

	containerTrunksPattern = regexp.MustCompile(`^(\d+(;\d+)*)?$`)
	plainDecimalPattern    = regexp.MustCompile(`^\d+(\.\d+)?$`)
)

// Validate reports the changes that Proxmox would refuse, or that cannot be sent as they are meant. It makes no
// request, and does not judge values that were read and left alone. Create and Update call it.
func (c *ContainerConfig) Validate() error {
	values, err := c.written()
	errs := []error{err}
	for _, change := range c.Changes() {
		if value := values[change.Key]; value != unwritable {
			errs = append(errs, checkContainerSetting(change.Key, value), c.checkChange(change, values))
		}
	}
	return errors.Join(errs...)
}

// checkChange judges what depends on the rest of the config.
func (c *ContainerConfig) checkChange(change ConfigChange, values map[string]string) error {
	key, exists := change.Key, c.texts().read != nil
	switch prefix, _ := splitDeviceKey(key); {
	case key == "template":
		// At create, Proxmox would set the flag and leave the volumes as they are.
		return invalidContainerSetting(key, "cannot be written: use MakeTemplate, or clone the template")
	case key == "unprivileged" && exists:
		return invalidContainerSetting(key, "is fixed once the container exists")
	case (key == "memory" || key == "ostype") && change.New == "":
		return invalidContainerSetting(key, "cannot be removed")
	case prefix == "net" && change.New != "":
		name := containerNICGrammar.get(change.New, "name")
		for number := range c.NICs {
			other := containerNICKey(number)
			if other != key && name != containerNICGrammar.get(change.Old, "name") &&
				name == containerNICGrammar.get(values[other], "name") {
				return invalidContainerSetting(key, "has the name %q, as another NIC does", name)
			}
		}
	}
	return nil
}

// checkContainerSetting judges one key and its new value, which is empty for a removal.
func checkContainerSetting(key, value string) error {
	var err error
	switch {
	case disks.MountSlot(key).Valid():
		return localError(ErrUnsafeDiskChange, "writing %s could replace or destroy a volume: use ApplyMounts", key)
	case strings.HasPrefix(key, "lxc"):
		err = errors.New("is a raw LXC setting, which only root can write, in the config file on the node")
	case slices.Contains(containerRequestKeys, key):
		err = errors.New("is not a setting: it can be given only when the container is made, in its ContainerSource")
	case key == environmentKey:
		err = checkText(key, strings.ReplaceAll(value, "\x00", " "))
	default:
		err = checkText(key, value)
	}
	if err == nil && value != "" {
		err = checkContainerValue(key, lxcconf.Respell(key, value))
	}
	if err != nil {
		return invalidContainerSetting(key, "%v", err)
	}
	return nil
}

const maxHostname = 255

func checkContainerValue(key, value string) error {
	switch prefix, _ := splitDeviceKey(key); prefix {
	case "hostname":
		return errors.Join(checkValue("name", value), checkRange("the length", strconv.Itoa(len(value)), 1, maxHostname))
	case "tags":
		return checkTags(value)
	case "onboot", "protection", "console", "debug", "unprivileged":
		return qemuconf.Check("onboot", value)
	case "cores":
		return checkRange("the number", value, 1, 8192)
	case "cpulimit":
		return checkPattern(value, plainDecimalPattern, "a number of CPUs such as 1.5")
	case "cpuunits":
		return checkRange("the weight", value, 1, 500_000)
	case "memory":
		return checkRange("the size in MiB", value, 16, math.MaxInt32)
	case "swap":
		return checkRange("the size in MiB", value, 0, math.MaxInt32)
	case "net":
		return checkContainerNIC(func(name string) string { return containerNICGrammar.get(value, name) })
	}
	return nil
}

func checkContainerNIC(option func(string) string) error {
	shared := map[string]string{
		"macaddr": option("hwaddr"), "bridge": option("bridge"), "tag": option("tag"), "rate": option("rate"),
	}
	return errors.Join(
		checkNIC(func(name string) string { return shared[name] }),
		checkIPConfig(func(name string) string { return strings.TrimPrefix(option(name), "manual") }), // no address
		checkPattern(option("name"), bridgePattern, "the name of an interface"),
		checkPattern(option("trunks"), containerTrunksPattern, `a list of VLANs such as "10" and "20"`),
		checkRange("the MTU", option("mtu"), 64, 65535),
	)
}

func invalidContainerSetting(key, format string, args ...any) error {
	return invalidKey(kindContainer, key, fmt.Sprintf(format, args...))
}
