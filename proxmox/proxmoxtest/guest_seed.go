package proxmoxtest

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/isofs"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// guestSeed is what a guest makes of its cloud-init data.
type guestSeed struct {
	found bool
	// complete is false for a seed without user-data or meta-data.
	complete bool
	// static holds the addresses that it sets, by lower-case MAC.
	static map[string][]netip.Prefix
}

func bootSlot(conf *qmconf.File) string {
	order := conf.BootOrder()
	if len(order) == 0 {
		order = conf.DefaultBootOrder()
	}
	for _, slot := range order {
		if drive, ok := conf.Drive(slot); ok && !drive.IsCDROM() {
			return slot
		}
	}
	return ""
}

// canSee reports whether a cloud kernel has a driver for the slot's controller.
func canSee(conf *qmconf.File, slot string, noAHCI bool) bool {
	switch bus := qmconf.Family(slot); bus {
	case qmconf.Family(bootSlot(conf)):
		return true
	case "scsi":
		return !strings.HasPrefix(cmp.Or(conf.Props["scsihw"], "lsi"), "lsi")
	case "sata", "ide":
		return !noAHCI || bus == "ide" && !strings.Contains(conf.Props["machine"], "q35")
	}
	return true
}

func (c *Cluster) findSeed(v *vm, noAHCI bool) guestSeed {
	for slot, drive := range v.file.Drives(v.config) {
		if !canSee(v.file, slot, noAHCI) {
			continue
		}
		if drive.IsCloudInit() {
			return c.generatedSeed(v)
		}
		if seed := readSeed(c.fileData(v.node, drive.File())); seed.found {
			return seed
		}
	}
	return guestSeed{}
}

func (c *Cluster) generatedSeed(v *vm) guestSeed {
	seed := guestSeed{found: true, complete: true, static: map[string][]netip.Prefix{}}
	if snippet := v.file.Option("cicustom")["network"]; snippet != "" {
		seed.static = staticAddresses(c.fileData(v.node, snippet))
		return seed
	}
	for _, key := range v.file.Keys() {
		if index, ok := strings.CutPrefix(key, "ipconfig"); ok {
			addresses := v.file.Option(key)
			seed.static[strings.ToLower(v.file.Option("net" + index)["macaddr"])] = prefixes(addresses["ip"], addresses["ip6"])
		}
	}
	return seed
}

// readSeed reads a NoCloud or ConfigDrive image. Any other ISO is no seed.
func readSeed(data []byte) guestSeed {
	label, files := isofs.Read(data)
	if label == "config-2" || label == "CONFIG-2" {
		return guestSeed{found: true, complete: true}
	}
	if label != "cidata" && label != "CIDATA" {
		return guestSeed{}
	}
	return guestSeed{
		found: true, complete: files["user-data"] != nil && files["meta-data"] != nil,
		static: staticAddresses(files["network-config"]),
	}
}

// seedNetwork is network-config in either version, with or without its wrapper.
type seedNetwork struct {
	Network *seedNetwork
	Config  []struct {
		MAC     string `yaml:"mac_address"`
		Subnets []struct{ Address string }
	}
	Ethernets map[string]struct {
		Match     struct{ MACAddress string }
		Addresses []string
	}
}

func staticAddresses(networkConfig []byte) map[string][]netip.Prefix {
	var network seedNetwork
	_ = yaml.Unmarshal(networkConfig, &network) // what cannot be read sets no address
	if network.Network != nil {
		network = *network.Network
	}
	static := map[string][]netip.Prefix{}
	for _, nic := range network.Config {
		for _, subnet := range nic.Subnets {
			static[nic.MAC] = append(static[nic.MAC], prefixes(subnet.Address)...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(network.Ethernets)) {
		nic := network.Ethernets[name]
		static[nic.Match.MACAddress] = prefixes(nic.Addresses...)
	}
	return static
}

// prefixes passes over words such as "dhcp".
func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			list = append(list, prefix)
		}
	}
	return list
}
