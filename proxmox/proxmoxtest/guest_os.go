package proxmoxtest

import (
	"cmp"
	"encoding/json"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/isofs"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// GuestOS is the system in a guest. It decides which seed the guest reads, and what it takes from it.
type GuestOS string

// The systems. The zero value is Debian with cloud-init. The others have no cloud-init, use DHCP without a seed, and
// treat each boot as their first. Each has an agent, unless its outcome is [GuestNoAgent].
const (
	GuestFlatcar      GuestOS = "flatcar"       // Ignition and systemd-networkd; a seed that it cannot read stops the boot
	GuestFedoraCoreOS GuestOS = "fedora-coreos" // the same, with NetworkManager
	GuestTalos        GuestOS = "talos"         // the nocloud platform
	GuestWindows      GuestOS = "windows"       // cloudbase-init, whose work shows at the end of the boot
)

func (os GuestOS) valid() bool {
	return slices.Contains([]GuestOS{"", GuestFlatcar, GuestFedoraCoreOS, GuestTalos, GuestWindows}, os)
}

// guestSetup is what a system without cloud-init has made of its seed.
type guestSetup struct {
	hostname string
	static   map[string][]netip.Prefix // by lower-case MAC
	files    map[string][]byte
	failed   bool
}

// setUp has a system without cloud-init read its seed, and returns the addresses that it sets.
func (m *scripted) setUp(c *Cluster, v *vm) guestSeed {
	var setup guestSetup
	switch m.OS {
	case GuestTalos:
		setup = talosSetup(c.seedFiles(v, m.OS, "cidata", "CIDATA"))
	case GuestWindows:
		setup = windowsSetup(c.seedFiles(v, m.OS, "config-2", "CONFIG-2"))
		if c.generatesConfigDrive(v) {
			setup = guestSetup{hostname: netBIOSName(v.config["name"]), static: c.generatedSeed(v).static}
		}
	default:
		setup = ignitionSetup(c.seedFiles(v, m.OS, "cidata"), m.OS)
	}
	m.hostname = cmp.Or(setup.hostname, m.OS.imageHostname())
	maps.Copy(m.written, setup.files)
	switch {
	case setup.failed && m.OS == GuestTalos: // it starts no extension, and so no agent
		m.Outcome = GuestNoAgent
	case setup.failed:
		m.Outcome = GuestDracut
	case m.Outcome == GuestHealthy:
		m.Outcome = GuestNoCloudInit
	}
	return guestSeed{found: true, complete: true, static: setup.static}
}

func (os GuestOS) imageHostname() string {
	if os == GuestWindows {
		return "WIN-TEMPLATE"
	}
	return "localhost"
}

// currentHostname has Windows keep the name of its image until cloudbase-init has restarted it.
func (m *scripted) currentHostname() string {
	if m.OS == GuestWindows && time.Since(m.started) < m.BootTime*3/4 {
		return m.OS.imageHostname()
	}
	return m.hostname
}

// missingFile is the system's own text for it.
func (m *scripted) missingFile() string {
	if m.OS == GuestWindows {
		return "The system cannot find the file specified."
	}
	return "No such file or directory"
}

// sees reports whether the system has a driver for a CD-ROM's controller. Windows brings none for SCSI.
func (os GuestOS) sees(conf *qmconf.File, slot string) bool {
	if os == GuestWindows {
		return qmconf.Family(slot) != "scsi" || qmconf.Family(bootSlot(conf)) == "scsi"
	}
	return canSee(conf, slot, false)
}

// generatedFormat is the one in which Proxmox writes its own drive.
func generatedFormat(v *vm) string {
	if strings.HasPrefix(v.config["ostype"], "w") {
		return cmp.Or(v.config["citype"], "configdrive2")
	}
	return cmp.Or(v.config["citype"], "nocloud")
}

func (c *Cluster) generatesConfigDrive(v *vm) bool {
	for slot, drive := range v.file.Drives(v.config) {
		if drive.IsCloudInit() && GuestWindows.sees(v.file, slot) {
			return generatedFormat(v) == "configdrive2"
		}
	}
	return false
}

// seedFiles returns the files, by path, of the first drive with one of the labels. It is nil if there is none.
func (c *Cluster) seedFiles(v *vm, os GuestOS, labels ...string) map[string][]byte {
	for slot, drive := range v.file.Drives(v.config) {
		if !os.sees(v.file, slot) {
			continue
		}
		if drive.IsCloudInit() && generatedFormat(v) == "nocloud" && slices.Contains(labels, "cidata") {
			return c.generatedFiles(v)
		}
		if label, files := isofs.Read(c.fileData(v.node, drive.File())); slices.Contains(labels, label) {
			return files
		}
	}
	return nil
}

// generatedFiles are those of Proxmox's NoCloud drive. Of its own settings, only the host name is among them.
func (c *Cluster) generatedFiles(v *vm) map[string][]byte {
	files := map[string][]byte{
		"user-data": []byte("#cloud-config\nhostname: " + v.config["name"] + "\n"), "meta-data": []byte("instance-id: generated\n"),
		"network-config": []byte("version: 1\nconfig: []\n"), "vendor-data": {},
	}
	for option, name := range map[string]string{"user": "user-data", "meta": "meta-data", "network": "network-config", "vendor": "vendor-data"} {
		if snippet := v.file.Option("cicustom")[option]; snippet != "" {
			files[name] = c.fileData(v.node, snippet)
		}
	}
	return files
}

// talosSetup takes nothing from the meta-data unless there is a network-config.
func talosSetup(files map[string][]byte) guestSetup {
	userData, hasUserData := files["user-data"]
	setup := guestSetup{failed: hasUserData && len(userData) == 0}
	network, hasNetwork := files["network-config"]
	if !hasNetwork {
		return setup
	}
	var names struct {
		Hostname string
		Local    string `yaml:"local-hostname"`
	}
	_ = yaml.Unmarshal(userData, &names) // Talos passes over these errors too
	_ = yaml.Unmarshal(files["meta-data"], &names)
	setup.hostname, _, _ = strings.Cut(cmp.Or(names.Hostname, names.Local), ".")
	setup.static = staticAddresses(network)
	return setup
}

func windowsSetup(files map[string][]byte) guestSetup {
	var meta struct{ Hostname string }
	if json.Unmarshal(files["openstack/latest/meta_data.json"], &meta) != nil {
		return guestSetup{}
	}
	var network struct {
		Links []struct {
			ID  string
			MAC string `json:"ethernet_mac_address"`
		}
		Networks []struct {
			Link, Type, Netmask string
			Address             string `json:"ip_address"`
		}
	}
	_ = json.Unmarshal(files["openstack/latest/network_data.json"], &network) // the plugin fails, and DHCP stays
	setup := guestSetup{hostname: netBIOSName(meta.Hostname), static: map[string][]netip.Prefix{}}
	for _, link := range network.Links {
		mac := strings.ToLower(link.MAC)
		for _, n := range network.Networks {
			if n.Link == link.ID && (n.Type == "ipv4" || n.Type == "ipv6") {
				setup.static[mac] = append(setup.static[mac], withNetmask(n.Address, n.Netmask)...)
			}
		}
	}
	return setup
}

func withNetmask(address, netmask string) []netip.Prefix {
	ip, badAddress := netip.ParseAddr(address)
	mask, badMask := netip.ParseAddr(netmask)
	if badAddress != nil || badMask != nil {
		return prefixes(address)
	}
	bits, _ := net.IPMask(mask.AsSlice()).Size()
	return []netip.Prefix{netip.PrefixFrom(ip, bits)}
}

func netBIOSName(name string) string {
	name, _, _ = strings.Cut(name, ".")
	name = name[:min(len(name), 15)]
	if stem, ok := strings.CutSuffix(name, "-"); ok {
		return stem + "0"
	}
	return name
}
