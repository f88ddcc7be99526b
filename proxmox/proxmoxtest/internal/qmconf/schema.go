package qmconf

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// Schema is the set of configuration keys of one major version. It never changes.
type Schema struct {
	keys      map[string]key
	container bool
}

type key struct {
	rule
	privileges []string
}

var (
	schema8 = sync.OnceValue(func() *Schema { return newSchema(8) })
	schema9 = sync.OnceValue(func() *Schema { return newSchema(9) })
)

// For returns the schema of Proxmox VE 8 or 9.
func For(major int) *Schema {
	if major < 9 {
		return schema8()
	}
	return schema9()
}

// Keys returns every key that the API takes.
func (s *Schema) Keys() []string { return slices.Sorted(maps.Keys(s.keys)) }

// Check reports whether the API takes a key and, if so, what is wrong with the value, or "".
func (s *Schema) Check(name, value string) (known bool, problem string) {
	k, ok := s.keys[name]
	if !ok {
		return false, ""
	}
	return true, k.check(name, value)
}

// Exists reports whether a key can be in a configuration, and so can be deleted. That includes the server's own.
func (s *Schema) Exists(name string) bool {
	_, ok := s.keys[name]
	if s.container {
		return ok || name == "parent" || name == "snaptime"
	}
	return ok || slices.Contains([]string{"meta", "parent", "snaptime", "vmstate", "runningcpu", "runningmachine"}, name)
}

// Kind returns the declared type of a key.
func (s *Schema) Kind(name string) Kind {
	if name == "snaptime" {
		return Integer
	}
	if kind := s.keys[name].kind; kind != "" {
		return kind
	}
	return String
}

// Enum returns the values of a key that takes one of a few, or nil.
func (s *Schema) Enum(name string) []string { return s.keys[name].enum }

// Parse reads the value of a key that holds a property string.
func (s *Schema) Parse(name, value string) (Props, bool) {
	g := s.keys[name].grammar
	if g == nil {
		return nil, false
	}
	props, err := g.parse(name, value)
	return props, err == nil
}

// Privileges returns the privileges on the VM of which any one lets a caller set or delete a key. There are none for
// keys that only root@pam may write, and for those whose check depends on the value.
func (s *Schema) Privileges(name string) []string { return s.keys[name].privileges }

// DependsOnValue reports whether the right to write a key is checked only as its value is applied.
func DependsOnValue(name string) bool {
	return IsSlot(name) ||
		slices.Contains([]string{"cdrom", "tags", "unused", "serial", "usb", "hostpci", "virtiofs"}, Family(name))
}

// IsCloudInit reports whether a key is one of the native cloud-init settings.
func (s *Schema) IsCloudInit(name string) bool {
	return slices.Contains(s.Privileges(name), "VM.Config.Cloudinit")
}

func newSchema(major int) *Schema {
	counts := map[string]int{
		"ide": 4, "sata": 6, "scsi": 31, "virtio": 16, "efidisk": 1, "tpmstate": 1, "unused": 256, "net": 32,
		"ipconfig": 32, "hostpci": 16, "usb": 14, "serial": 4, "parallel": 3, "numa": 8, "virtiofs": 10,
	}
	return buildSchema(counts, keyClasses(major))
}

// buildSchema takes the size of each numbered family, and the keys by privilege.
func buildSchema(counts map[string]int, classes map[string]rules) *Schema {
	s := &Schema{keys: map[string]key{}}
	for privileges, set := range classes {
		for name, r := range set {
			names := []string{name}
			if family, ok := strings.CutSuffix(name, "#"); ok {
				names = numbered(family, counts[family])
			}
			for _, name := range names {
				s.keys[name] = key{r, strings.Fields(privileges)}
			}
		}
	}
	return s
}

// keyClasses returns the keys by privilege. A name that ends in "#" stands for a numbered family.
func keyClasses(major int) map[string]rules {
	positive := integer(1, unbounded)
	memory := rules{
		"memory":  nested(grammar{main: "current", required: []string{"current"}, rules: rules{"current": integer(16, unbounded)}}),
		"balloon": integer(0, unbounded), "shares": integer(0, 50000),
	}
	if major >= 9 {
		memory["allow-ksm"] = boolean
	}
	return map[string]rules{
		"VM.Config.CPU": {
			"cores": positive, "sockets": positive, "smp": positive, "vcpus": positive, "numa": boolean,
			"cpulimit": number(0, 128), "cpuunits": integer(1, 262144), "cpu": cpuRule(), "numa#": numaRule(),
		},
		"VM.Config.Memory":  memory,
		"VM.Config.HWType":  hardwareKeys(major),
		"VM.Config.Options": generalKeys(),
		"VM.PowerMgmt":      {"freeze": boolean},
		"VM.Config.Network": {"net#": netRule()},
		"VM.Config.Disk": {
			"boot": bootRule(), "bootdisk": verified(IsSlot, "invalid boot disk '%s'"),
			"vmstatestorage": matching(storageID, "storage ID '%s' contains illegal characters"),
		},
		"VM.Config.Cloudinit VM.Config.Network": cloudInitKeys(),
		"":                                      unclassedKeys(major),
	}
}

const dnsLabel = `[a-zA-Z0-9]([a-zA-Z0-9\-]*[a-zA-Z0-9])?`

// The rules that VMs and containers share.
var (
	dnsName      = matching(`(`+dnsLabel+`\.)*`+dnsLabel, "value does not look like a valid DNS name")
	startupOrder = matching(`,*((order=|up=|down=)?\d+(,+|$))+`, "unable to parse startup options")
	tagList      = listOf(matching(`\w[\w\-+.]*`, "invalid characters in tag"))
	unicastMAC   = matching(`(?i)[a-f0-9][02468ace](:[a-f0-9]{2}){5}`, "value does not look like a valid unicast MAC address")
	diskSize     = verified(sizeRE.MatchString, "value does not look like a valid disk size")
)

func generalKeys() rules {
	return rules{
		"agent": nested(grammar{main: "enabled", required: []string{"enabled"}, rules: rules{
			"enabled": boolean, "fstrim_cloned_disks": boolean, "freeze-fs-on-backup": boolean, "type": oneOf("virtio isa"),
		}}),
		"autostart": boolean, "localtime": boolean, "onboot": boolean, "protection": boolean, "reboot": boolean,
		"tdf": boolean, "template": boolean, "bios": oneOf("seabios ovmf"), "description": anyText.upTo(8192),
		"keyboard":         oneOf("de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr"),
		"migrate_downtime": number(0, unbounded), "migrate_speed": integer(0, unbounded),
		"name":      dnsName,
		"ostype":    oneOf("other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris"),
		"startdate": pattern(`now|\d{4}-\d{1,2}-\d{1,2}(T\d{1,2}:\d{1,2}:\d{1,2})?`),
		"startup":   startupOrder,
	}
}

func hardwareKeys(major int) rules {
	return rules{
		"acpi": boolean, "kvm": boolean, "tablet": boolean, "machine": machineRule(major), "smbios1": smbiosRule(),
		"scsihw":  oneOf("lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"),
		"hotplug": listOf(matching(`[01]|network|disk|cpu|memory|usb|cloudinit`, "invalid hotplug feature '%s'")),
		"vga": nested(grammar{main: "type", rules: rules{
			"type":   oneOf("cirrus qxl qxl2 qxl3 qxl4 none serial0 serial1 serial2 serial3 std virtio virtio-gl vmware"),
			"memory": integer(4, 512), "clipboard": oneOf("vnc"),
		}}),
		"watchdog": nested(grammar{main: "model", rules: rules{
			"model": oneOf("i6300esb ib700"), "action": oneOf("reset shutdown poweroff pause debug none"),
		}}),
		"audio0": nested(grammar{required: []string{"device"}, rules: rules{
			"device": oneOf("ich9-intel-hda intel-hda AC97"), "driver": oneOf("spice none"),
		}}),
		"rng0": nested(grammar{main: "source", required: []string{"source"}, rules: rules{
			"source":    oneOf("/dev/urandom /dev/random /dev/hwrng"),
			"max_bytes": integer(-unbounded, unbounded), "period": integer(-unbounded, unbounded),
		}}),
	}
}

func cloudInitKeys() rules {
	return rules{
		"cicustom":   nested(grammar{rules: rules{"user": volumeID, "network": volumeID, "meta": volumeID, "vendor": volumeID}}),
		"cipassword": anyText, "ciuser": anyText, "searchdomain": anyText, "ciupgrade": boolean, "sshkeys": urlEncoded,
		"citype": oneOf("configdrive2 nocloud opennebula"), "ipconfig#": ipConfigRule(),
		"nameserver": listOf(matching(`[\w:.\-]+`, "value does not look like a valid address")),
	}
}

// unclassedKeys are root's alone, except those for which DependsOnValue holds.
func unclassedKeys(major int) rules {
	set := rules{
		"affinity": matching(`\d+(-\d+)?(,\d+(-\d+)?)*`, "invalid range: %s"), "args": anyText, "amd-sev": anyText,
		"arch": oneOf("x86_64 aarch64"), "hookscript": volumeID, "hugepages": oneOf("any 2 1024"), "keephugepages": boolean,
		"lock":    oneOf("backup clone create migrate rollback snapshot snapshot-delete suspending suspended"),
		"vmgenid": pattern(uuid + `|[01]`), "tags": tagList,
		"serial#": pattern(`/dev/.+|socket`), "parallel#": pattern(`/dev/parport\d+|/dev/usb/lp\d+`),
		"usb#": usbRule(), "hostpci#": pciRule(major),
		"ivshmem": nested(grammar{required: []string{"size"}, rules: rules{
			"size": integer(1, unbounded), "name": pattern(`[a-zA-Z0-9\-]+`),
		}}),
		"spice_enhancements": nested(grammar{rules: rules{"foldersharing": boolean, "videostreaming": oneOf("off all filter")}}),
		"virtiofs#": nested(grammar{main: "dirid", required: []string{"dirid"}, rules: rules{
			"dirid": configID, "cache": oneOf("auto always metadata never"),
			"direct-io": boolean, "expose-acl": boolean, "expose-xattr": boolean,
		}}),
	}
	for family, g := range driveGrammars(major) {
		set[family+"#"] = nested(g)
	}
	set["cdrom"] = set["ide#"]
	if major >= 9 {
		set["intel-tdx"] = anyText
	}
	return set
}
