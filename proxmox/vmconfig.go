package proxmox

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// VMConfig is a VM's configuration, for reading and for writing. Read one, edit its fields and pass it to
// [VMService.Update]; or fill in an empty one for [VMService.Create].
//
// A field's zero value means that the key is not set, so that Proxmox's default applies. Clearing a field of a config
// that was read therefore removes the key. MACs and the SMBIOS UUID are the exception: they stay until replaced.
//
// Nothing is lost on the way. An option that has no field, or a value that its field cannot hold, is kept as text,
// survives edits of its neighbours, and is reached with [VMConfig.Get] and [VMConfig.Set].
//
// A VMConfig is not safe for concurrent edits. Copy it with [VMConfig.Clone].
type VMConfig struct {
	Name        string   // a DNS name, which need not be unique
	Description string   // compared without the white space at its end, which Proxmox drops
	Tags        []string // compared as a set, without regard to case
	OSType      string   // such as "l26" or "win11"
	OnBoot      *bool    // start when the node boots
	Protection  *bool    // refuse to destroy the VM or remove its disks

	Cores      int   // per socket
	Sockets    int   // Proxmox's default is 1
	VCPUs      int   // plugged in at start; all of them if unset
	CPU        CPU   // the model that the guest sees
	NUMA       *bool // show the guest a NUMA topology; memory hot-plug needs it
	MemoryMiB  int   // Proxmox's default is 512
	BalloonMiB *int  // the least memory that ballooning leaves; 0 turns it off

	BIOS           BIOS        // the firmware
	Machine        Machine     // the chipset that QEMU emulates
	SMBIOS         SMBIOS      // the system information, with the VM's UUID
	SCSIController string      // such as "virtio-scsi-single"
	Boot           []string    // drives and NICs in boot order, such as "scsi0"; empty for an old-style "cdn"
	Agent          AgentConfig // the channel to the guest agent
	Display        Display     // the graphics card

	// The keys of these maps are the numbers of the devices: NICs[0] is net0. Delete an entry to remove its device.
	NICs   map[int]NIC
	Serial map[int]string    // "socket", or the path of a device on the node
	PCI    map[int]PCIDevice // hostpciN
	USB    map[int]USBDevice // usbN

	CloudInit CloudInit         // Proxmox's own cloud-init settings
	Disks     disks.Set         // edit one drive with [VMConfig.Set], and data disks with [VMService.ApplyDisks]
	Extra     map[string]string // every key that has no field

	Template bool   // Create honours it; for an existing VM, see [VMService.MakeTemplate]
	Lock     string // why the VM is locked, such as "clone"; never written
	Digest   string // identifies the version that was read

	read map[string]string // as Proxmox gave it, and never changed; nil if the config was not read
	text map[string]string // read, and then Set: what the fields are written over. "" records a removal
	next bool              // read includes the pending values
}

// NewVMConfig returns the config that reading these keys and values from Proxmox would give. It cannot fail.
func NewVMConfig(values map[string]string) *VMConfig {
	c := &VMConfig{
		NICs: map[int]NIC{}, Serial: map[int]string{}, PCI: map[int]PCIDevice{}, USB: map[int]USBDevice{},
		CloudInit: CloudInit{IPConfigs: map[int]IPConfig{}}, Extra: map[string]string{},
		Lock: values["lock"], Digest: values["digest"], read: make(map[string]string, len(values)),
	}
	for key, value := range values {
		switch key {
		case "lock", "digest":
		case passwordKey:
			c.read[key] = passwordMask
		default:
			c.read[key] = value
		}
	}
	c.text = maps.Clone(c.read)
	bound := c.properties()
	for key, value := range c.read {
		if p, ok := bound.find(key); ok {
			p.parse(value)
		} else if !disks.Slot(key).Valid() {
			c.Extra[key] = value
		}
	}
	c.Disks = disks.FromConfig(c.read)
	return c
}

// properties ties the fields to their keys.
func (c *VMConfig) properties() configProperties {
	return configProperties{
		single: append([]property{
			textProperty("name", &c.Name),
			tidiedProperty("description", &c.Description, strings.Clone),
			listProperty("tags", &c.Tags, ";"),
			wordProperty("ostype", &c.OSType),
			flagProperty("onboot", &c.OnBoot),
			flagProperty("protection", &c.Protection),
			intProperty("cores", &c.Cores),
			intProperty("sockets", &c.Sockets),
			intProperty("vcpus", &c.VCPUs),
			compoundProperty("cpu", c.CPU.properties),
			flagProperty("numa", &c.NUMA),
			compoundProperty("memory", func() []property { return []property{intProperty("current", &c.MemoryMiB)} }),
			countProperty("balloon", &c.BalloonMiB),
			wordProperty("bios", &c.BIOS),
			compoundProperty("machine", c.Machine.properties),
			compoundProperty("smbios1", c.SMBIOS.properties),
			wordProperty("scsihw", &c.SCSIController),
			compoundProperty("boot", func() []property { return []property{listProperty("order", &c.Boot, ";")} }),
			compoundProperty("agent", c.Agent.properties),
			compoundProperty("vga", c.Display.properties),
			switchProperty("template", &c.Template),
		}, c.CloudInit.properties()...),
		numbered: []deviceFamily{
			devices("net", 32, &c.NICs, compoundDevice((*NIC).properties)),
			devices("hostpci", 16, &c.PCI, compoundDevice((*PCIDevice).properties)),
			devices("usb", 14, &c.USB, compoundDevice((*USBDevice).properties)),
			devices("ipconfig", 32, &c.CloudInit.IPConfigs, compoundDevice((*IPConfig).properties)),
			devices("serial", 4, &c.Serial, textProperty[string]),
		},
	}
}

// encode returns every key as Proxmox takes it, the password included. A value that cannot be written is reported,
// and stands in the result as unwritable, so that it still counts as a change.
func (c *VMConfig) encode() (map[string]string, error) {
	values := make(map[string]string, len(c.text))
	maps.Copy(values, c.Disks.Config())
	var errs []error
	bound := c.properties()
	for key, value := range c.Extra {
		if _, typed := bound.find(key); typed || key == "cdrom" || disks.Slot(key).Valid() {
			errs = append(errs, invalidSetting(key, "does not belong in Extra: use its field, or Set"))
			value = unwritable
		}
		values[key] = value
	}
	errs = append(errs, bound.formatInto(values, c.text, invalidSetting))
	return values, errors.Join(errs...)
}

// formatInto writes each field over its text in base, adds the result to values, and drops the keys that are empty.
func (b configProperties) formatInto(values, base map[string]string, invalid func(key, format string, args ...any) error) error {
	var errs []error
	for p := range b.all() {
		text, err := p.format(base[p.key])
		if err != nil {
			errs, text = append(errs, invalid(p.key, "%v", err)), unwritable
		}
		if text != "" {
			values[p.key] = cmp.Or(values[p.key], text)
		}
	}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	return errors.Join(errs...)
}

const unwritable = "(invalid)"

// Values returns every key with its value in Proxmox's own spelling, less the digest and the lock. A password is
// masked.
func (c *VMConfig) Values() map[string]string {
	values, _ := c.encode()
	if _, ok := values[passwordKey]; ok {
		values[passwordKey] = passwordMask
	}
	return values
}

// Get returns one of the [VMConfig.Values].
func (c *VMConfig) Get(key string) (string, bool) {
	value, ok := c.Values()[lowerWord(key)]
	return value, ok
}

// Set gives any key a value in Proxmox's own spelling, as "qm set" takes it, and updates the key's field if it has
// one. An empty value removes the key. The value replaces the old one whole, except that a NIC keeps its MAC and
// smbios1 its UUID unless the value has one. SSH keys may be plain or percent-encoded.
//
// Set refuses the parameters that steer a request, such as "delete" and "force", and the keys that only Proxmox writes.
func (c *VMConfig) Set(key, value string) error {
	key, value = respell(key, value)
	if err := checkSetting(key, value); err != nil {
		return err
	}
	p, typed := c.properties().find(key)
	switch {
	case key == passwordKey && value != "":
		c.CloudInit.Password = Password(value) // never in c.text, which %v would show
		return nil
	case typed:
		old, _ := p.format(c.text[key])
		value = grammarOf(key).inherit(old, value)
		p.parse(value)
	case disks.Slot(key).Valid():
		values := c.Values()
		setOrDelete(&values, key, value)
		c.Disks = disks.FromConfig(values)
	default:
		setOrDelete(&c.Extra, key, value)
	}
	text := map[string]string{} // a fresh map, since a plain copy of c shares the old one
	maps.Copy(text, c.text)
	text[key] = value
	c.text = text
	return nil
}

func setOrDelete[K, V comparable](m *map[K]V, key K, value V) {
	var zero V
	if value == zero {
		delete(*m, key)
		return
	}
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// SetCDROM puts an ISO in the CD-ROM drive at slot, adding the drive if there is none. With no volume it leaves the
// drive empty. To remove the drive itself, call [VMConfig.Set] with an empty value.
func (c *VMConfig) SetCDROM(slot disks.Slot, iso disks.VolumeID) error {
	if bus := slot.Bus(); bus != disks.IDE && bus != disks.SATA && bus != disks.SCSI {
		return invalidSetting(string(slot), "cannot hold a CD-ROM: use an ide, sata or scsi slot")
	}
	if iso != "" && (iso.Storage() == "" || strings.ContainsAny(string(iso), ",=")) {
		return invalidSetting(string(slot), "%q is not a volume ID such as local:iso/seed.iso", iso)
	}
	return c.Set(string(slot), cmp.Or(string(iso), "none")+",media=cdrom")
}

// Validate reports the changes that Proxmox would refuse, or that cannot be sent as they are meant. It makes no
// request, and does not judge values that were read and left alone. Create and Update call it.
func (c *VMConfig) Validate() error {
	values, err := c.encode()
	errs := []error{err}
	for _, change := range c.changesTo(values) {
		if value := values[change.Key]; value != unwritable {
			errs = append(errs, checkSetting(change.Key, value))
		}
	}
	edited := c.read["balloon"] != values["balloon"] || c.read["memory"] != values["memory"]
	if edited && c.BalloonMiB != nil && c.MemoryMiB > 0 && *c.BalloonMiB > c.MemoryMiB {
		errs = append(errs, invalidSetting("balloon", "%d MiB is more than the memory, %d MiB", *c.BalloonMiB, c.MemoryMiB))
	}
	return errors.Join(errs...)
}

// configProperties are the properties of one config.
type configProperties struct {
	single   []property
	numbered []deviceFamily
}

func (b configProperties) find(key string) (property, bool) {
	if i := slices.IndexFunc(b.single, func(p property) bool { return p.key == key }); i >= 0 {
		return b.single[i], true
	}
	prefix, number := splitDeviceKey(key)
	for _, family := range b.numbered {
		if family.prefix == prefix && number >= 0 && number < family.limit {
			return family.device(number), true
		}
	}
	return property{}, false
}

func (b configProperties) all() iter.Seq[property] {
	return func(yield func(property) bool) {
		for _, p := range b.single {
			if !yield(p) {
				return
			}
		}
		for _, family := range b.numbered {
			for _, number := range family.numbers() {
				if !yield(family.device(number)) {
					return
				}
			}
		}
	}
}

var deviceKeyPattern = regexp.MustCompile(`^[a-z]+(0|[1-9][0-9]{0,3})$`)

// splitDeviceKey splits "net3" into "net" and 3. Any other kind of key comes back whole, with -1.
func splitDeviceKey(key string) (string, int) {
	prefix := strings.TrimRight(key, "0123456789")
	if prefix == key || !deviceKeyPattern.MatchString(key) {
		return key, -1
	}
	number, _ := strconv.Atoi(key[len(prefix):])
	return prefix, number
}

// deviceFamily ties numbered keys, such as net0 to net31, to a map.
type deviceFamily struct {
	prefix  string
	limit   int
	numbers func() []int
	device  func(number int) property
}

func devices[T any](prefix string, limit int, m *map[int]T, bind func(key string, device *T) property) deviceFamily {
	device := func(number int) property {
		key := prefix + strconv.Itoa(number)
		parse := func(text string) {
			if text == "" {
				delete(*m, number)
				return
			}
			var value T
			bind(key, &value).parse(text)
			if *m == nil {
				*m = map[int]T{}
			}
			(*m)[number] = value
		}
		format := func(base string) (string, error) {
			value, ok := (*m)[number]
			switch {
			case !ok:
				return "", nil
			case number < 0 || number >= limit:
				return "", fmt.Errorf("is out of range: the numbers run from 0 to %d", limit-1)
			}
			return bind(key, &value).format(base)
		}
		return property{key: key, parse: parse, format: format}
	}
	return deviceFamily{prefix, limit, func() []int { return slices.Sorted(maps.Keys(*m)) }, device}
}

func compoundDevice[T any](properties func(*T) []property) func(string, *T) property {
	return func(key string, device *T) property {
		return compoundProperty(key, func() []property { return properties(device) })
	}
}
