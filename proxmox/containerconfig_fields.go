package proxmox

import (
	"errors"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pvekit/pvekit/internal/propstr"
)

// ContainerFeatures are what a container may do beyond the default. A token may change only Nesting, and only on an
// unprivileged container. All else needs a password login as root@pam, even to turn it off.
type ContainerFeatures struct {
	Nesting *bool // run containers inside it; recent versions of systemd need this too
	KeyCtl  *bool // use the kernel's key rings, as Docker does
	FUSE    *bool // mount FUSE file systems
	MkNod   *bool // make some device nodes
}

func (f *ContainerFeatures) properties() []property {
	return []property{
		flagProperty("nesting", &f.Nesting), flagProperty("keyctl", &f.KeyCtl), flagProperty("fuse", &f.FUSE),
		flagProperty("mknod", &f.MkNod),
	}
}

// ContainerNIC is a network interface of a container. Zero fields are unset.
type ContainerNIC struct {
	Name     string           // inside the container; unset keeps it, and a new netN is called ethN
	MAC      net.HardwareAddr // unset keeps the address; for a new NIC Proxmox chooses one
	Bridge   string           // a bridge or SDN vnet
	IP       IPConfig         // what Proxmox writes to the container's network files
	VLAN     int              // 1 to 4094, or [NoVLAN]
	Trunks   []string         // the VLANs to pass through, such as "10"; no ranges
	Firewall *bool            // pass its traffic through the container's firewall
	LinkDown *bool            // as if its cable were pulled
	MTU      int              // from 64 to that of the bridge
	RateMBps float64          // a limit in megabytes a second
}

const maxContainerNICs = 32

// Proxmox gives a NIC a new MAC on every write that has none.
var containerNICGrammar = grammar{sticky: []string{"name", "hwaddr"}}

func containerNICKey(number int) string { return "net" + strconv.Itoa(number) }

func containerNICProperty(key string, n *ContainerNIC) property {
	return containerNICGrammar.property(key, func() []property {
		return append([]property{
			textProperty("name", &n.Name),
			textProperty("bridge", &n.Bridge),
			flagProperty("firewall", &n.Firewall),
			macProperty("hwaddr", &n.MAC),
			flagProperty("link_down", &n.LinkDown),
			intProperty("mtu", &n.MTU),
			decimalProperty("rate", &n.RateMBps),
			vlanProperty(&n.VLAN),
			listProperty("trunks", &n.Trunks, ";"),
		}, n.IP.properties()...)
	})
}

func namedNIC(text string, number int) string {
	if containerNICGrammar.get(text, "name") != "" {
		return text
	}
	return strings.TrimSuffix("name=eth"+strconv.Itoa(number)+","+text, ",")
}

// privilegedProperty is the key "unprivileged", whose absence means privileged.
func privilegedProperty(field *bool) property {
	decode := func(text string) bool {
		unprivileged, _ := propstr.Bool(text)
		return !unprivileged
	}
	return scalarProperty("unprivileged", field, decode, func(privileged bool) string { return flagText(!privileged) })
}

const environmentKey = "env"

var variableName = regexp.MustCompile(`^\w+$`)

// environmentProperty is a list of NAME=value with NUL between the entries. Its errors quote no value.
func environmentProperty(field *map[string]Password) property {
	decode := func(text string) map[string]Password {
		var variables map[string]Password
		for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == 0 }) {
			if variables == nil {
				variables = map[string]Password{}
			}
			name, value, _ := strings.Cut(entry, "=")
			variables[name] = Password(value)
		}
		return variables
	}
	encode := func(variables map[string]Password) string {
		entry := func(name string) string { return name + "=" + variables[name].Reveal() }
		return strings.Join(convert(slices.Sorted(maps.Keys(variables)), entry), "\x00")
	}
	p := scalarProperty(environmentKey, field, decode, encode)
	format := p.format
	p.format = func(base string) (string, error) {
		old := decode(base)
		for name, value := range *field {
			if was, ok := old[name]; (!ok || was != value) && !validVariable(name, value.Reveal()) {
				return "", errors.New(`takes names of letters, digits and "_", and values without a control ` +
					"character or a blank at the end")
			}
		}
		return format(base)
	}
	return p
}

// validVariable refuses a blank at the end, which Proxmox drops when it reads the config again.
func validVariable(name, value string) bool {
	return variableName.MatchString(name) && !strings.ContainsFunc(value, unicode.IsControl) && !strings.HasSuffix(value, " ")
}
