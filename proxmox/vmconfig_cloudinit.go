package proxmox

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// CloudInit holds Proxmox's own cloud-init settings, from which it generates the VM's cloud-init drive. They do nothing
// without such a drive: add one with cfg.Set("ide2", "STORAGE:cloudinit"). Zero fields are unset.
type CloudInit struct {
	// Type is the format of the generated drive.
	Type CloudInitType
	// User is the account that gets the password and keys, in place of the image's default user.
	User string
	// Password is plain or a crypt hash. Proxmox never gives it back, so it is empty after a read, and setting it always
	// counts as a change. cfg.Get("cipassword") tells whether there is one, and cfg.Set("cipassword", "") removes it.
	Password          Password
	SSHAuthorizedKeys []string          // plain public keys, as in authorized_keys; an entry may be a whole file of them
	Nameservers       []netip.Addr      // DNS servers; with neither these nor SearchDomains, the node's are used
	SearchDomains     []string          // for DNS
	Upgrade           *bool             // upgrade packages on the first boot; Proxmox's default is true
	IPConfigs         map[int]IPConfig  // by the number of the NIC
	Custom            CloudInitSnippets // files that replace generated parts
}

// CloudInitType is the format of the generated drive.
type CloudInitType string

// The formats. The default is ConfigDrive for Windows guests and NoCloud for all others.
const (
	CloudInitNoCloud     CloudInitType = "nocloud"
	CloudInitConfigDrive CloudInitType = "configdrive2"
	CloudInitOpenNebula  CloudInitType = "opennebula"
)

func (c *CloudInit) properties() []property {
	return []property{
		wordProperty("citype", &c.Type),
		textProperty("ciuser", &c.User),
		c.Password.property(),
		scalarProperty("sshkeys", &c.SSHAuthorizedKeys, decodeSSHKeys, encodeSSHKeys),
		scalarProperty("nameserver", &c.Nameservers, decodeAddresses, encodeAddresses),
		listProperty("searchdomain", &c.SearchDomains, " "),
		flagProperty("ciupgrade", &c.Upgrade),
		compoundProperty("cicustom", c.Custom.properties),
	}
}

const (
	passwordKey  = "cipassword"
	passwordMask = "**********" // what Proxmox shows in its place
)

// Password is text that is masked wherever it is printed, logged or marshalled. See [Password.Reveal].
type Password string

// Reveal returns the text.
func (p Password) Reveal() string { return string(p) }

// String returns a mask, or "" if there is no password.
func (p Password) String() string {
	if p == "" {
		return ""
	}
	return passwordMask
}

// Format prints [Password.String] for every verb.
func (p Password) Format(state fmt.State, _ rune) { _, _ = io.WriteString(state, p.String()) }

// MarshalText returns [Password.String], which keeps the password out of structured logs.
func (p Password) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

func (p *Password) property() property {
	return property{
		key:   passwordKey,
		parse: func(string) { *p = "" },
		format: func(base string) (string, error) {
			if *p == "" {
				return base, nil
			}
			return string(*p), nil
		},
	}
}

func sshKeyLines(text string) []string {
	var keys []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); line != "" {
			keys = append(keys, line)
		}
	}
	return keys
}

func decodeSSHKeys(text string) []string {
	plain, _ := url.PathUnescape(text)
	return sshKeyLines(plain)
}

// encodeSSHKeys percent-encodes the value itself. Proxmox refuses "+" for a blank, and a raw "+", "@" or "=".
func encodeSSHKeys(keys []string) string {
	plain := strings.Join(sshKeyLines(strings.Join(keys, "\n")), "\n")
	return strings.ReplaceAll(url.QueryEscape(plain), "+", "%20")
}

// withoutComments drops the "#" lines of encoded SSH keys, which Proxmox refuses. Other keys stay byte for byte.
func withoutComments(text string) string {
	keys := decodeSSHKeys(text)
	if !slices.ContainsFunc(keys, isComment) {
		return text
	}
	return encodeSSHKeys(slices.DeleteFunc(keys, isComment))
}

func isComment(line string) bool { return strings.HasPrefix(line, "#") }

// checkSSHKeys never quotes a key, which may be a private one.
func checkSSHKeys(text string) error {
	keys := decodeSSHKeys(text)
	if len(keys) == 0 {
		return errors.New("is neither public keys nor their percent-encoded form")
	}
	if withoutComments(text) == "" {
		return errors.New("holds only comments, and no key")
	}
	for i, key := range keys {
		switch {
		case isComment(key):
		case strings.Contains(key, "PRIVATE KEY-----"), strings.HasPrefix(key, "PuTTY-User-Key-File"):
			return errors.New("holds a private key: give the public one, from the .pub file")
		case !strings.Contains(strings.Join(strings.Fields(key), " "), " AAAA"):
			return fmt.Errorf(`line %d is not an OpenSSH public key such as "ssh-ed25519 AAAA…"`, i+1)
		}
	}
	return nil
}

func decodeAddresses(text string) []netip.Addr {
	var addresses []netip.Addr
	for _, item := range splitList(text) {
		address, err := netip.ParseAddr(item)
		if err != nil {
			return nil // a host name, which Proxmox allows: the whole value stays text
		}
		addresses = append(addresses, address)
	}
	return addresses
}

func encodeAddresses(addresses []netip.Addr) string {
	var items []string
	for _, address := range addresses {
		if address.IsValid() {
			items = append(items, address.String())
		}
	}
	return strings.Join(items, " ")
}

// IPConfig is the addressing of one NIC. Each family is either static or automatic. Zero fields are unset.
type IPConfig struct {
	IPv4     netip.Prefix // the address with its prefix length, such as 192.0.2.10/24
	Gateway4 netip.Addr   // the default route; it needs IPv4
	DHCP4    bool         // in place of IPv4

	IPv6     netip.Prefix // the address with its prefix length, such as 2001:db8::10/64
	Gateway6 netip.Addr   // the default route; it needs IPv6
	DHCP6    bool         // in place of IPv6
	SLAAC    bool         // take an address from router advertisements, in place of IPv6
}

func (c *IPConfig) properties() []property {
	return []property{
		addressingProperty("ip", &c.IPv4, &c.DHCP4, new(bool)),
		gatewayProperty("gw", &c.Gateway4),
		addressingProperty("ip6", &c.IPv6, &c.DHCP6, &c.SLAAC),
		gatewayProperty("gw6", &c.Gateway6),
	}
}

func addressingProperty(key string, static *netip.Prefix, dhcp, auto *bool) property {
	return property{
		key: key,
		parse: func(text string) {
			*static, _ = netip.ParsePrefix(text)
			*dhcp, *auto = text == "dhcp", text == "auto"
		},
		format: func(base string) (string, error) {
			old, _ := netip.ParsePrefix(base)
			switch {
			case old == *static && *dhcp == (base == "dhcp") && *auto == (base == "auto"):
				return base, nil
			case *dhcp && *auto, static.IsValid() && (*dhcp || *auto):
				return "", fmt.Errorf("%s can be only one of static, DHCP and SLAAC", key)
			case *dhcp:
				return "dhcp", nil
			case *auto:
				return "auto", nil
			}
			text, err := static.MarshalText()
			return string(text), err
		},
	}
}

func gatewayProperty(key string, field *netip.Addr) property {
	return scalarProperty(key, field, func(text string) netip.Addr {
		address, _ := netip.ParseAddr(text)
		return address
	}, func(address netip.Addr) string { return encodeAddresses([]netip.Addr{address}) })
}

// overlay replaces each family whole if want gives its address, since the old gateway may not suit the new address.
func (c IPConfig) overlay(want IPConfig) IPConfig {
	if want.IPv4.IsValid() || want.DHCP4 || want.Gateway4.IsValid() {
		c.IPv4, c.Gateway4, c.DHCP4 = want.IPv4, want.Gateway4, want.DHCP4
	}
	if want.IPv6.IsValid() || want.DHCP6 || want.SLAAC || want.Gateway6.IsValid() {
		c.IPv6, c.Gateway6, c.DHCP6, c.SLAAC = want.IPv6, want.Gateway6, want.DHCP6, want.SLAAC
	}
	return c
}

// checkIPConfig is stricter than the write, which takes a stray gateway and fails only when the drive is generated.
func checkIPConfig(option func(string) string) error {
	for _, family := range []struct {
		name, ip, gateway string
		bits              int
	}{{"IPv4", option("ip"), option("gw"), 32}, {"IPv6", option("ip6"), option("gw6"), 128}} {
		prefix, _ := netip.ParsePrefix(family.ip)
		gateway, _ := netip.ParseAddr(family.gateway)
		automatic := family.ip == "" || family.ip == "dhcp" || family.ip == "auto" && family.bits == 128
		switch {
		case !automatic && prefix.Addr().BitLen() != family.bits:
			return fmt.Errorf("%q is not an %s address with a prefix length", family.ip, family.name)
		case family.gateway == "":
		case automatic:
			return fmt.Errorf("an %s gateway needs a static %[1]s address", family.name)
		case gateway.BitLen() != family.bits || gateway.Zone() != "":
			return fmt.Errorf("the gateway %q is not a plain %s address", family.gateway, family.name)
		}
	}
	return nil
}

// CloudInitSnippets names files, such as "local:snippets/user.yaml", that each replace one part of the generated
// drive. A User file switches off the user, password, SSH keys and host name. Zero fields are unset.
type CloudInitSnippets struct {
	User    disks.VolumeID // user-data
	Network disks.VolumeID // network-config
	Meta    disks.VolumeID // meta-data
	Vendor  disks.VolumeID // vendor-data
}

func (s *CloudInitSnippets) properties() []property {
	return []property{
		textProperty("meta", &s.Meta),
		textProperty("network", &s.Network),
		textProperty("user", &s.User),
		textProperty("vendor", &s.Vendor),
	}
}

// checkSnippets is stricter than the write, which takes any volume and leaves the VM unable to start.
func checkSnippets(option func(string) string) error {
	for _, part := range []string{"meta", "network", "user", "vendor"} {
		volume := disks.VolumeID(option(part))
		if volume != "" && (volume.Storage() == "" || !strings.HasPrefix(volume.Name(), "snippets/")) {
			return fmt.Errorf("%s is %q, and not a snippet such as local:snippets/%[1]s.yaml", part, volume)
		}
	}
	return nil
}
