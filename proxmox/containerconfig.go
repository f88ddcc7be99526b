package proxmox

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/lxcconf"
)

// ContainerConfig is a container's configuration, for reading and for writing. It works as a [VMConfig] does: read
// one, edit its fields and pass it to [ContainerService.Update]; or fill in an empty one for [ContainerService.Create].
//
// A field's zero value means that the key is not set, so clearing a field of a config that was read removes the key.
// A NIC's name and MAC stay until they are replaced. What has no field is kept as text, and is reached with
// [ContainerConfig.Get] and [ContainerConfig.Set]. Volumes change only through [ContainerService.ApplyMounts].
//
// A ContainerConfig is not safe for concurrent edits. Copy it with [ContainerConfig.Clone].
type ContainerConfig struct {
	Hostname    string   // a DNS name, which need not be unique
	Description string   // compared without the white space at its end, where Proxmox puts a line break
	Tags        []string // compared as a set, without regard to case
	OSType      string   // such as "debian" or "unmanaged"; Proxmox detects it
	Arch        string   // such as "amd64"; Proxmox detects it
	OnBoot      *bool    // start when the node boots
	Protection  *bool    // refuse to destroy the container, and to add, change or remove its mount points

	// Privileged makes root in the container root on the node. It is fixed once the container exists.
	Privileged bool
	Features   ContainerFeatures // what the container may do beyond the default

	Cores     int     // unset, it may use all of the node's
	CPULimit  float64 // the CPU time that it may use, in CPUs
	CPUUnits  int     // its weight against other guests; Proxmox's default is 100, and it stores at most 10000
	MemoryMiB int     // Proxmox's default is 512
	SwapMiB   *int    // a new container gets 512 if it is unset; after that, unset means none

	NICs          map[int]ContainerNIC // by number: NICs[0] is net0. Delete an entry to remove the NIC
	Nameservers   []netip.Addr         // DNS servers; with neither these nor SearchDomains, the node's are used
	SearchDomains []string             // for DNS
	Timezone      string               // such as "Europe/Vienna", or "host"

	// Environment is that of the container's init process, from version 9.1. A caller without VM.Config.Options does
	// not see it.
	Environment map[string]Password
	Extra       map[string]string // every key that has no field, other than those of volumes

	Template bool   // never written; see [ContainerService.MakeTemplate]
	Lock     string // why the container is locked, such as "create"; never written
	Digest   string // identifies the version that was read

	stored *containerText // nil until something is read or set
}

// containerText is never changed once it is shared. It is behind a pointer, so that %v does not show the environment.
type containerText struct {
	read map[string]string // as Proxmox gave it; nil if the config was not read
	text map[string]string // read, and then Set: what the fields are written over. "" records a removal
	raw  []RawLXC
}

// RawLXC is a setting of LXC itself, which root has put in the container's config file. The API cannot write one.
type RawLXC struct {
	Key   string   // such as "lxc.cap.drop"; it may occur several times
	Value Password // masked in print, since that of "lxc.environment" may be a secret
}

// NewContainerConfig returns the config that reading these keys and values from Proxmox would give. It cannot fail.
func NewContainerConfig(values map[string]string) *ContainerConfig {
	read := map[string]string{}
	maps.Copy(read, values)
	delete(read, "lock")
	delete(read, "digest")
	c := &ContainerConfig{
		NICs: map[int]ContainerNIC{}, Extra: map[string]string{}, Lock: values["lock"], Digest: values["digest"],
		Privileged: true, // unless a key says otherwise
		stored:     &containerText{read: read, text: read},
	}
	bound := c.properties()
	for key, value := range read {
		if p, ok := bound.find(key); ok {
			p.parse(value)
		} else if !disks.MountSlot(key).Valid() {
			c.Extra[key] = value
		}
	}
	return c
}

func (c *ContainerConfig) texts() containerText { return *cmp.Or(c.stored, &containerText{}) }

// Mounts returns the root, the mount points and the unused volumes, as they were read.
func (c *ContainerConfig) Mounts() disks.Mounts { return disks.MountsFromConfig(c.texts().read) }

// RawLXC returns the raw settings in their order. Proxmox leaves them out of [ContainerService.Pending].
func (c *ContainerConfig) RawLXC() []RawLXC { return slices.Clone(c.texts().raw) }

// properties ties the fields to their keys.
func (c *ContainerConfig) properties() configProperties {
	return configProperties{
		single: []property{
			textProperty("hostname", &c.Hostname),
			tidiedProperty("description", &c.Description, func(text string) string { return text }),
			listProperty("tags", &c.Tags, ";"),
			wordProperty("ostype", &c.OSType),
			wordProperty("arch", &c.Arch),
			flagProperty("onboot", &c.OnBoot),
			flagProperty("protection", &c.Protection),
			privilegedProperty(&c.Privileged),
			compoundProperty("features", c.Features.properties),
			intProperty("cores", &c.Cores),
			decimalProperty("cpulimit", &c.CPULimit),
			intProperty("cpuunits", &c.CPUUnits),
			intProperty("memory", &c.MemoryMiB),
			countProperty("swap", &c.SwapMiB),
			scalarProperty("nameserver", &c.Nameservers, decodeAddresses, encodeAddresses),
			listProperty("searchdomain", &c.SearchDomains, " "),
			textProperty("timezone", &c.Timezone),
			environmentProperty(&c.Environment),
			switchProperty("template", &c.Template),
		},
		numbered: []deviceFamily{devices("net", maxContainerNICs, &c.NICs, containerNICProperty)},
	}
}

// encode returns every key as the fields say it. A value that cannot be written is reported, and stands in the result
// as unwritable, so that it still counts as a change.
func (c *ContainerConfig) encode() (map[string]string, error) {
	values, bound := c.Mounts().Config(), c.properties()
	var errs []error
	for key, value := range c.Extra {
		if _, typed := bound.find(key); typed || disks.MountSlot(key).Valid() {
			errs = append(errs, invalidContainerSetting(key, "does not belong in Extra: use its field, or ApplyMounts"))
			value = unwritable
		}
		values[key] = value
	}
	errs = append(errs, bound.formatInto(values, c.texts().text, invalidContainerSetting))
	return values, errors.Join(errs...)
}

// written is encode with a name for each new NIC that has none.
func (c *ContainerConfig) written() (map[string]string, error) {
	values, err := c.encode()
	for number := range c.NICs {
		if key := containerNICKey(number); values[key] != unwritable && c.texts().read[key] == "" {
			values[key] = namedNIC(values[key], number)
		}
	}
	return values, err
}

// Values returns every key with its value in Proxmox's own spelling, less the digest, the lock and the raw settings.
// The environment is masked.
func (c *ContainerConfig) Values() map[string]string {
	values, _ := c.written()
	if _, ok := values[environmentKey]; ok {
		values[environmentKey] = passwordMask
	}
	return values
}

// Get returns one of the [ContainerConfig.Values].
func (c *ContainerConfig) Get(key string) (string, bool) {
	value, ok := c.Values()[lowerWord(key)]
	return value, ok
}

// Set gives any key a value in Proxmox's own spelling, as "pct set" takes it, and updates the key's field if it has
// one. An empty value removes the key. The value replaces the old one whole, except that a NIC keeps its name and MAC
// unless the value has them.
//
// Set refuses "lock", the parameters that steer a request, and with [ErrUnsafeDiskChange] the keys of volumes.
func (c *ContainerConfig) Set(key, value string) error {
	key = lowerWord(key)
	value = lxcconf.Respell(key, value)
	stored := c.texts()
	p, typed := c.properties().find(key)
	if prefix, _ := splitDeviceKey(key); typed && prefix == "net" {
		old, _ := p.format(stored.text[key])
		value = containerNICGrammar.inherit(old, value)
	}
	if err := checkContainerSetting(key, value); err != nil {
		return err
	}
	if typed {
		p.parse(value)
	} else {
		setOrDelete(&c.Extra, key, value)
	}
	text := map[string]string{}
	maps.Copy(text, stored.text)
	text[key] = value
	stored.text = text
	c.stored = &stored
	return nil
}

// Clone returns a copy that can be edited without touching c. It remembers what c read.
func (c *ContainerConfig) Clone() *ContainerConfig {
	clone := &ContainerConfig{stored: c.stored}
	overlayValue(reflect.ValueOf(clone).Elem(), reflect.ValueOf(c).Elem())
	return clone
}

// Overlay copies onto c what is set in want, and leaves the rest of c alone, by the rules of [VMConfig.Overlay].
// It copies no volume. It leaves c as it was if the result would not pass [ContainerConfig.Validate].
func (c *ContainerConfig) Overlay(want *ContainerConfig) error {
	if want == nil {
		return nil
	}
	values, err := want.encode()
	if err != nil {
		return err
	}
	next, fields := c.Clone(), want.Clone()
	fields.Digest, fields.Lock = "", ""
	for _, key := range slices.Sorted(maps.Keys(want.texts().text)) {
		if slices.Contains(serverKeys, key) || disks.MountSlot(key).Valid() {
			continue
		}
		if err := next.Set(key, values[key]); err != nil {
			return err
		}
	}
	overlayValue(reflect.ValueOf(next).Elem(), reflect.ValueOf(fields).Elem())
	if err := next.Validate(); err != nil {
		return err
	}
	*c = *next
	return nil
}

// Changes lists, by key, what differs from what was read: it is what [ContainerService.Update] would send. Mere
// spelling does not count, nor does what Proxmox adds to a value that it stores.
func (c *ContainerConfig) Changes() []ConfigChange {
	values, _ := c.written()
	return containerChanges(c.texts().read, values)
}

func containerChanges(old, values map[string]string) []ConfigChange {
	var changes []ConfigChange
	for _, key := range keysOfBoth(old, values) {
		if lxcconf.Same(key, old[key], values[key]) {
			continue
		}
		change := ConfigChange{Key: key, Old: old[key], New: values[key]}
		change.NeedsRestart = !lxcconf.AppliesLive(key, change.Old, change.New)
		if key == environmentKey {
			change.Old, change.New = Password(change.Old).String(), Password(change.New).String()
		}
		changes = append(changes, change)
	}
	return changes
}
