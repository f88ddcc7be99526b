package qemuconf

import (
	"math"
	"strconv"
	"strings"
)

type kind int

const (
	text kind = iota
	flag
	integer
	decimal
	word     // one of a list
	compound // a property string
	device   // a property string that adds hardware, so that even one with only defaults differs from none
	drive    // a device that holds a volume
)

// setting describes one key, or one family of numbered keys.
type setting struct {
	kind       kind
	privileges []string // any one is enough; none for a key that only root@pam writes
	count      int      // of a family, whose numbers start at 0

	standard        string // the value that an absent key has, if that is always the same
	lowest, highest float64
	words           []string

	defaultOption string // names the part that has no "name="
	options       string // the defaults of the options, as a property string
}

var (
	onCPU       = []string{"VM.Config.CPU"}
	onMemory    = []string{"VM.Config.Memory"}
	onHardware  = []string{"VM.Config.HWType"}
	onOptions   = []string{"VM.Config.Options"}
	onDisk      = []string{"VM.Config.Disk"}
	onNetwork   = []string{"VM.Config.Network"}
	onCloudInit = []string{"VM.Config.Cloudinit", "VM.Config.Network"}
)

func flagSetting(privileges []string, standard string) setting {
	return setting{kind: flag, privileges: privileges, standard: standard}
}

func numberSetting(k kind, privileges []string, standard string, lowest, highest float64) setting {
	return setting{kind: k, privileges: privileges, standard: standard, lowest: lowest, highest: highest}
}

func wordSetting(privileges []string, standard, words string) setting {
	return setting{kind: word, privileges: privileges, standard: standard, words: strings.Fields(words)}
}

func driveSetting(count int) setting {
	return setting{kind: drive, privileges: onDisk, count: count, defaultOption: "file",
		options: "backup=1,discard=ignore,iothread=0,media=disk,pre-enrolled-keys=0,replicate=1,ro=0,scsiblock=0,shared=0,snapshot=0,ssd=0"}
}

const unlimited = math.MaxInt32

var settings = map[string]setting{
	"cores":      numberSetting(integer, onCPU, "1", 1, unlimited),
	"sockets":    numberSetting(integer, onCPU, "1", 1, unlimited),
	"smp":        numberSetting(integer, onCPU, "1", 1, unlimited),
	"vcpus":      numberSetting(integer, onCPU, "", 1, unlimited),
	"cpulimit":   numberSetting(decimal, onCPU, "0", 0, 128),
	"cpuunits":   numberSetting(integer, onCPU, "", 1, 262144), // its default goes by the node's cgroup version
	"numa":       flagSetting(onCPU, "0"),
	"cpu":        {kind: compound, privileges: onCPU, defaultOption: "cputype", options: "hidden=0"},
	"runningcpu": {privileges: onCPU},

	"memory":    {kind: compound, privileges: onMemory, defaultOption: "current", options: "current=512"},
	"balloon":   numberSetting(integer, onMemory, "", 0, unlimited),
	"shares":    numberSetting(integer, onMemory, "1000", 0, 50000),
	"allow-ksm": flagSetting(onMemory, "1"),

	"acpi":           flagSetting(onHardware, "1"),
	"kvm":            flagSetting(onHardware, ""),
	"tablet":         flagSetting(onHardware, ""),
	"hotplug":        {privileges: onHardware, standard: defaultHotplug},
	"machine":        {kind: compound, privileges: onHardware, defaultOption: "type"},
	"runningmachine": {privileges: onHardware},
	"scsihw":         wordSetting(onHardware, "lsi", "lsi lsi53c810 megasas pvscsi virtio-scsi-pci virtio-scsi-single"),
	"vga":            {kind: compound, privileges: onHardware, defaultOption: "type"},
	"watchdog":       {kind: device, privileges: onHardware, defaultOption: "model", options: "model=i6300esb"},
	"smbios1":        {kind: compound, privileges: onHardware},

	"name":        {privileges: onOptions},
	"description": {privileges: onOptions},
	"tags":        {privileges: onOptions},
	"agent": {kind: compound, privileges: onOptions, defaultOption: "enabled",
		options: "enabled=0,freeze-fs-on-backup=1,fstrim_cloned_disks=0,type=virtio"},
	"bios":   wordSetting(onOptions, "seabios", "seabios ovmf"),
	"ostype": wordSetting(onOptions, "other", "l24 l26 other solaris w2k w2k3 w2k8 win7 win8 win10 win11 wvista wxp"),
	"keyboard": wordSetting(onOptions, "",
		"da de de-ch en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sl sv tr"),
	"autostart":        flagSetting(onOptions, "0"),
	"localtime":        flagSetting(onOptions, ""),
	"onboot":           flagSetting(onOptions, "0"),
	"protection":       flagSetting(onOptions, "0"),
	"reboot":           flagSetting(onOptions, "1"),
	"tdf":              flagSetting(onOptions, ""),
	"template":         flagSetting(onOptions, "0"),
	"migrate_downtime": numberSetting(decimal, onOptions, "0.1", 0, unlimited),
	"migrate_speed":    numberSetting(integer, onOptions, "0", 0, unlimited),
	"startdate":        {privileges: onOptions, standard: "now"},
	"startup":          {kind: compound, privileges: onOptions, defaultOption: "order"},
	"freeze":           flagSetting([]string{"VM.PowerMgmt"}, "0"),

	"boot":           {kind: compound, privileges: onDisk, defaultOption: "legacy", options: "legacy=cdn"},
	"bootdisk":       {privileges: onDisk},
	"vmstate":        {privileges: onDisk},
	"vmstatestorage": {privileges: onDisk},
	"cdrom":          {kind: drive, privileges: []string{"VM.Config.CDROM"}, defaultOption: "file"},

	"running-nets-host-mtu": {privileges: onNetwork},

	"cicustom":     {kind: compound, privileges: onCloudInit},
	"cipassword":   {privileges: onCloudInit},
	"citype":       wordSetting(onCloudInit, "", "nocloud configdrive2 opennebula"),
	"ciupgrade":    flagSetting(onCloudInit, "1"),
	"ciuser":       {privileges: onCloudInit},
	"nameserver":   {privileges: onCloudInit},
	"searchdomain": {privileges: onCloudInit},
	"sshkeys":      {privileges: onCloudInit},

	"affinity":           {},
	"amd-sev":            {kind: device, defaultOption: "type"},
	"arch":               wordSetting(nil, "", "x86_64 aarch64"),
	"args":               {},
	"hookscript":         {},
	"hugepages":          wordSetting(nil, "", "any 2 1024"),
	"intel-tdx":          {kind: device, defaultOption: "type"},
	"ivshmem":            {kind: device},
	"keephugepages":      flagSetting(nil, "0"),
	"lock":               {},
	"meta":               {},
	"parent":             {},
	"snaptime":           {},
	"spice_enhancements": {kind: compound, options: "foldersharing=0,videostreaming=off"},
	"vmgenid":            {standard: "0"},
}

// families are the numbered keys, by their prefix.
var families = map[string]setting{
	"ide": driveSetting(4), "sata": driveSetting(6), "scsi": driveSetting(31), "virtio": driveSetting(16),
	"efidisk": driveSetting(1), "tpmstate": driveSetting(1), "unused": driveSetting(256),

	"net": {kind: device, privileges: onNetwork, count: 32, defaultOption: "model",
		options: "firewall=0,link_down=0,queues=0,rate=0"},
	"ipconfig": {kind: compound, privileges: onCloudInit, count: 32},
	"numa":     {kind: device, privileges: onCPU, count: 8},
	"hostpci": {kind: device, privileges: onHardware, count: 16, defaultOption: "host",
		options: "driver=vfio,legacy-igd=0,pcie=0,rombar=1,x-vga=0"},
	"usb":    {kind: device, privileges: onHardware, count: 14, defaultOption: "host", options: "usb3=0"},
	"serial": {privileges: onHardware, count: 4},
	"audio":  {kind: device, privileges: onHardware, count: 1, options: "driver=spice"},
	"rng":    {kind: device, privileges: onHardware, count: 1, defaultOption: "source", options: "max_bytes=1024,period=1000"},
	"virtiofs": {kind: device, privileges: onDisk, count: 10, defaultOption: "dirid",
		options: "cache=auto,direct-io=0,expose-acl=0,expose-xattr=0"},
	"parallel": {count: 3},
}

// lookup returns what is known of a key, and its name without the number if it belongs to a family.
func lookup(key string) (s setting, name string, known bool) {
	if s, ok := settings[key]; ok {
		return s, key, true
	}
	prefix := strings.TrimRight(key, "0123456789")
	digits := key[len(prefix):]
	number, err := strconv.Atoi(digits)
	if err != nil || strconv.Itoa(number) != digits || number >= families[prefix].count {
		return setting{}, key, false
	}
	return families[prefix], prefix, true
}

// KnownKey reports whether a VM's config can hold the key. A later version of Proxmox may have more.
func KnownKey(key string) bool {
	_, _, known := lookup(key)
	return known
}
