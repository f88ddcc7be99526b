package proxmox

import (
	"cmp"
	"encoding/base64"
	"errors"
	"net"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/internal/qemuconf"
)

// NIC is a network device. Zero fields are unset.
type NIC struct {
	Model    NICModel         // unset keeps the model; a new NIC is virtio
	MAC      net.HardwareAddr // unset keeps the address; for a new NIC Proxmox chooses one
	Bridge   string           // a bridge or SDN vnet; without one the guest is behind QEMU's NAT, which before 9.1 takes root@pam
	VLAN     int              // 1 to 4094, or [NoVLAN]
	Trunks   []string         // the VLANs to pass through, such as "10" or "20-29"
	Firewall *bool            // pass its traffic through the VM's firewall
	LinkDown *bool            // as if its cable were pulled
	MTU      int              // 1 takes the bridge's
	Queues   int              // packet queues, at most 64
	RateMBps float64          // a limit in megabytes a second
}

// NoVLAN as [NIC.VLAN] removes the tag, also in [VMConfig.Overlay], where 0 leaves it alone.
const NoVLAN = -1

// NICModel is the network card that the guest sees.
type NICModel string

// The usual models. Proxmox knows further, older ones.
const (
	NICVirtIO  NICModel = "virtio"
	NICE1000   NICModel = "e1000"
	NICE1000E  NICModel = "e1000e"
	NICRTL8139 NICModel = "rtl8139"
	NICVMXNet3 NICModel = "vmxnet3"
)

var nicModels = qemuconf.NICModels()

func (n *NIC) properties() []property {
	return []property{
		wordProperty("model", &n.Model),
		macProperty("macaddr", &n.MAC),
		textProperty("bridge", &n.Bridge),
		flagProperty("firewall", &n.Firewall),
		flagProperty("link_down", &n.LinkDown),
		intProperty("mtu", &n.MTU),
		intProperty("queues", &n.Queues),
		decimalProperty("rate", &n.RateMBps),
		vlanProperty(&n.VLAN),
		listProperty("trunks", &n.Trunks, ";"),
	}
}

func vlanProperty(field *int) property {
	return scalarProperty("tag", field, intOrZero, func(vlan int) string {
		if vlan == NoVLAN {
			return ""
		}
		return intText(vlan)
	})
}

func macProperty(key string, field *net.HardwareAddr) property {
	return scalarProperty(key, field, macOrNil, func(mac net.HardwareAddr) string { return strings.ToUpper(mac.String()) })
}

func macOrNil(text string) net.HardwareAddr {
	mac, _ := net.ParseMAC(text)
	return mac
}

// expandNIC turns "virtio=MAC", where the model acts as a key, into "virtio,macaddr=MAC".
func expandNIC(text string) string {
	return rewriteOptions(text, func(key, value string) string {
		if slices.Contains(nicModels, key) {
			return key + ",macaddr=" + value
		}
		return optionText(key, value)
	})
}

func compactNIC(text string) string {
	model, _ := propstr.Get(text, "model", "model")
	head := cmp.Or(model, string(NICVirtIO))
	text = propstr.Delete(text, "model", "model")
	if mac, ok := propstr.Get(text, "macaddr", ""); ok && slices.Contains(nicModels, head) {
		head, text = head+"="+mac, propstr.Delete(text, "macaddr", "")
	} else if strings.Contains(head, "=") {
		head = "model=" + head
	}
	return strings.TrimSuffix(head+","+text, ",")
}

// CPU is the processor that the guest sees. Zero fields are unset. How many there are is part of [VMConfig].
type CPU struct {
	Type   string   // such as "host" or "x86-64-v2-AES"
	Flags  []string // such as "+aes" or "-pcid"
	Hidden *bool    // do not identify as a KVM guest
}

func (c *CPU) properties() []property {
	return []property{
		textProperty("cputype", &c.Type), listProperty("flags", &c.Flags, ";"), flagProperty("hidden", &c.Hidden),
	}
}

// AgentConfig says whether and how Proxmox talks to the QEMU guest agent. Zero fields are unset.
type AgentConfig struct {
	Enabled         *bool  // add the channel; the guest must have the agent installed
	Type            string // "virtio" or "isa"
	TrimClonedDisks *bool  // run fstrim after a disk is moved or the VM migrated
	FreezeOnBackup  *bool  // freeze the guest's file systems for a backup
}

func (a *AgentConfig) properties() []property {
	return []property{
		flagProperty("enabled", &a.Enabled),
		wordProperty("type", &a.Type),
		flagProperty("fstrim_cloned_disks", &a.TrimClonedDisks),
		flagProperty("freeze-fs-on-backup", &a.FreezeOnBackup),
	}
}

// expandAgent settles on the one name for freezing that both version 8 and version 9 know.
func expandAgent(text string) string {
	return rewriteOptions(text, func(key, value string) string {
		if key == "freeze-fs" || key == "guest-fsfreeze" {
			key = "freeze-fs-on-backup"
		}
		return optionText(key, value)
	})
}

// compactAgent spells out "enabled", without which Proxmox takes no other option.
func compactAgent(text string) string {
	if _, ok := propstr.Get(text, "enabled", "enabled"); !ok && text != "" {
		return "0," + text
	}
	return text
}

// SMBIOS is what the guest reads as its system information. The fields hold plain text; the base64 that Proxmox
// wants is added and removed on the way. Zero fields are unset.
type SMBIOS struct {
	UUID         string // unset keeps the UUID; for a new VM Proxmox chooses one
	Manufacturer string // sys_vendor in a Linux guest's /sys/class/dmi/id
	Product      string // product_name there
	Version      string // product_version
	Serial       string // product_serial
	SKU          string // product_sku
	Family       string // product_family
}

var smbiosTexts = []string{"manufacturer", "product", "version", "serial", "sku", "family"}

func (s *SMBIOS) properties() []property {
	properties := []property{textProperty("uuid", &s.UUID)}
	for i, field := range []*string{&s.Manufacturer, &s.Product, &s.Version, &s.Serial, &s.SKU, &s.Family} {
		properties = append(properties, scalarProperty(smbiosTexts[i], field, fromBase64, toBase64))
	}
	return properties
}

func toBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func fromBase64(text string) string {
	if plain, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "=")); err == nil {
		return string(plain)
	}
	return ""
}

// expandSMBIOS encodes the texts of an old config, since one flag covers them all, and leaves the flag out.
func expandSMBIOS(text string) string {
	flag, _ := propstr.Get(text, "base64", "")
	encoded, _ := propstr.Bool(flag)
	return rewriteOptions(propstr.Delete(text, "base64", ""), func(key, value string) string {
		if !encoded && slices.Contains(smbiosTexts, key) {
			value = toBase64(value)
		}
		return optionText(key, value)
	})
}

func compactSMBIOS(text string) string {
	for key := range propstr.All(text) {
		if slices.Contains(smbiosTexts, key) {
			return text + ",base64=1"
		}
	}
	return text
}

// BIOS is a VM's firmware.
type BIOS string

// The kinds of firmware. OVMF is UEFI, and wants an EFI disk to keep its settings on.
const (
	SeaBIOS BIOS = "seabios"
	OVMF    BIOS = "ovmf"
)

// Machine is the chipset that QEMU emulates. Zero fields are unset.
type Machine struct {
	Type   string // such as "q35", "pc" or "pc-q35-9.0"
	VIOMMU string // "intel" or "virtio"
}

func (m *Machine) properties() []property {
	return []property{wordProperty("type", &m.Type), wordProperty("viommu", &m.VIOMMU)}
}

// Display is the graphics card. Zero fields are unset.
type Display struct {
	Type      string // such as "std", "virtio", "qxl", "serial0" or "none"
	MemoryMiB int    // video memory
	Clipboard string // "vnc"
}

func (d *Display) properties() []property {
	return []property{
		wordProperty("type", &d.Type), intProperty("memory", &d.MemoryMiB), wordProperty("clipboard", &d.Clipboard),
	}
}

// PCIDevice is a device that is passed through from the node. It needs either Mapping or Host. Zero fields are unset.
type PCIDevice struct {
	Mapping    string // the name of a [DeviceMapping]
	Host       string // addresses such as "0000:01:00.0", with ";" between them; for root@pam only
	PCIe       *bool  // needs a q35 machine
	ROMBar     *bool  // let the guest see the device's ROM; Proxmox's default is true
	PrimaryGPU *bool  // x-vga: the guest uses it as its main display
	MDev       string // the type of mediated device
}

func (d *PCIDevice) properties() []property {
	return []property{
		textProperty("host", &d.Host),
		textProperty("mapping", &d.Mapping),
		textProperty("mdev", &d.MDev),
		flagProperty("pcie", &d.PCIe),
		flagProperty("rombar", &d.ROMBar),
		flagProperty("x-vga", &d.PrimaryGPU),
	}
}

// USBDevice is a device that is passed through from the node. It needs either Mapping or Host. Zero fields are unset.
type USBDevice struct {
	Mapping string // the name of a [DeviceMapping]
	Host    string // "spice"; or, for root@pam only, "vendor:product" or "bus-port"
	USB3    *bool  // the device or port is USB 3; modern guests do not need it
}

func (d *USBDevice) properties() []property {
	return []property{textProperty("host", &d.Host), textProperty("mapping", &d.Mapping), flagProperty("usb3", &d.USB3)}
}

func checkPassthrough(option func(string) string) error {
	if (option("host") == "") == (option("mapping") == "") {
		return errors.New("needs either a mapping or a host device")
	}
	return nil
}
