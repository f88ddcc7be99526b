package cloudinit

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// OS is the system that reads a seed. The zero value is any that runs cloud-init.
type OS string

// The systems without cloud-init.
const (
	Flatcar      OS = "flatcar"       // Ignition and systemd-networkd, in the image for the platform proxmoxve
	FedoraCoreOS OS = "fedora-coreos" // Ignition and NetworkManager, in the image for the platform proxmoxve
	Talos        OS = "talos"         // the image for the platform nocloud
	Windows      OS = "windows"       // with cloudbase-init
)

func (os OS) usesIgnition() bool { return os == Flatcar || os == FedoraCoreOS }

func (os OS) title() string {
	switch os {
	case Flatcar:
		return "Flatcar"
	case FedoraCoreOS:
		return "Fedora CoreOS"
	case Talos:
		return "Talos"
	case Windows:
		return "cloudbase-init"
	}
	return "cloud-init"
}

// otherWay says how to get a network setting that the system's seed cannot hold.
func (os OS) otherWay() string {
	switch {
	case os == Talos:
		return "set it in the machine config"
	case os.usesIgnition():
		return "write the profile in the Ignition config"
	}
	return "set it with a script in the user-data"
}

// Guest is what one guest is to be told. [Guest.Seed] puts each part where the guest's system looks for it.
type Guest struct {
	// OS chooses the formats.
	OS OS
	// UserData is in the system's own format: what [Combine] returns, an Ignition config, a Talos machine config, or a
	// script or cloud-config for cloudbase-init. It may be empty.
	UserData []byte
	// MetaData gives the host name. On Windows, the keys "admin_username" and "admin_pass" of its Extra set up an account.
	MetaData MetaData
	// Network is checked against what the system can take. Without it or NetworkConfig, the guest uses DHCP.
	Network *Network
	// NetworkConfig is a file to pass in place of Network: version 1 or 2, or for Windows a network_data.json.
	// Flatcar and Fedora CoreOS take none.
	NetworkConfig []byte
	// VendorData is for cloud-init alone.
	VendorData []byte
}

// Format prints only the system, whatever the verb.
func (g Guest) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "cloudinit.Guest{for %s}", g.OS.title()) }

// LogValue returns the summary of [Guest.Format].
func (g Guest) LogValue() slog.Value { return summary(g) }

// Validate returns all that the system could not read, each a [*FieldError]. It accepts an empty instance ID and
// interfaces without a MAC. User-data for cloud-init is never refused: see [Guest.Lint].
func (g Guest) Validate() error {
	p := newProblems()
	g.check(p)
	return p.err()
}

func (g Guest) check(p problems) {
	if known := []OS{Flatcar, FedoraCoreOS, Talos, Windows}; g.OS != "" && !slices.Contains(known, g.OS) {
		p.add("OS", "%q is not one of %q; leave it unset for cloud-init", g.OS, known)
		return
	}
	g.MetaData.tree(p.below("MetaData"))
	if g.Network != nil {
		g.network().check(p.below("Network"), g.OS)
		g.network().checkSupport(p.below("Network"), g.OS)
	}
	if g.Network != nil && len(g.NetworkConfig) > 0 {
		p.add("NetworkConfig", "is set beside Network; choose one")
	}
	p.addErrors("NetworkConfig", g.lintNetworkConfig())
	if g.OS == "" {
		return
	}
	p.addErrors("UserData", g.lintUserData())
	if len(g.VendorData) > 0 {
		p.add("VendorData", "is for cloud-init alone; put it in the user-data")
	}
}

// network has its defaults, and is empty for a guest without one. Version 2 can express all that other systems read.
func (g Guest) network() Network {
	n := *cmp.Or(g.Network, &Network{})
	if g.OS != "" {
		n.Version = 2
	}
	return n.withDefaults()
}

// Seed renders the files. Pack them with [Seed.ConfigDrive] for Windows, and with [Seed.ISO] or [Seed.Snippets] for the
// rest. It needs an instance ID, and the MAC of each interface.
//
// An Ignition config gets /etc/hostname and the network's files added, except at paths that it has already. On Windows a
// byte-order mark is dropped. All other bytes pass through untouched.
func (g Guest) Seed() (Seed, error) {
	p := newProblems()
	g.check(p)
	p.required("MetaData.InstanceID", strings.TrimSpace(g.MetaData.InstanceID))
	g.network().requireMACs(p.below("Network"))
	if err := p.err(); err != nil {
		return Seed{}, err
	}
	if g.OS == Windows {
		return g.windowsSeed()
	}
	s := Seed{UserData: g.UserData, MetaData: g.MetaData.tree(p).document(""), NetworkConfig: g.NetworkConfig, VendorData: g.VendorData}
	if g.OS.usesIgnition() {
		return g.withIgnition(s)
	}
	// Talos takes the host name only beside a network-config. With an empty one it still uses DHCP.
	if g.Network != nil || (g.OS == Talos && len(s.NetworkConfig) == 0) {
		s.NetworkConfig = g.network().document()
	}
	// Talos fails on an empty machine config. It takes a cloud-config for none, and waits to be given one.
	if g.OS == Talos && detect(s.UserData) == formatEmpty {
		s.UserData = []byte(configHeader)
	}
	return s, nil
}

// withIgnition has Ignition write the host name and the network. Afterburn takes a host name only from a cloud-config,
// and a network only for the initramfs.
func (g Guest) withIgnition(s Seed) (Seed, error) {
	config, err := readIgnition(g.UserData, g.OS)
	if err != nil {
		return Seed{}, err
	}
	var files []guestFile
	if name := trimHostname(g.MetaData.Hostname); name != "" {
		files = append(files, guestFile{"/etc/hostname", 0o644, []byte(name + "\n")})
	}
	n := g.network()
	if g.OS == Flatcar {
		files = append(files, n.networkdFiles()...)
	} else {
		files = append(files, n.keyfiles()...)
	}
	s.NetworkConfig = n.afterburnNetwork().document("")
	s.UserData, err = config.withFiles(files)
	return s, err
}

func (g Guest) windowsSeed() (s Seed, err error) {
	s.UserData = bytes.TrimPrefix(g.UserData, []byte(byteOrderMark))
	s.NetworkConfig = bytes.TrimPrefix(g.NetworkConfig, []byte(byteOrderMark))
	if g.Network != nil {
		if s.NetworkConfig, err = g.network().openStack(); err != nil {
			return Seed{}, err
		}
	}
	s.MetaData, err = g.MetaData.openStack()
	return s, err
}
