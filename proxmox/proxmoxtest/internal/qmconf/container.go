package qmconf

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// RawKey holds a container's raw LXC settings, as the "key: value" lines of its file.
const RawKey = "lxc"

var (
	containerSchema8 = sync.OnceValue(func() *Schema { return newContainerSchema(8) })
	containerSchema9 = sync.OnceValue(func() *Schema { return newContainerSchema(9) })

	mountKeys = slices.Concat([]string{"rootfs"}, numbered("mp", 256))
	dotsRE    = regexp.MustCompile(`/\.\.?(/|$)|^\.\./`)
)

// ForContainers returns the schema of a container in Proxmox VE 8 or 9.
func ForContainers(major int) *Schema {
	if major < 9 {
		return containerSchema8()
	}
	return containerSchema9()
}

// MountKeys returns rootfs and the mpN keys, in the order in which the server walks them.
func MountKeys() []string { return slices.Clone(mountKeys) }

// MountKeysWithUnused returns MountKeys and then the unusedN keys.
func MountKeysWithUnused() []string { return slices.Concat(mountKeys, numbered("unused", 256)) }

// IsMount reports whether key is rootfs or an mpN.
func IsMount(key string) bool { return key == "rootfs" || Family(key) == "mp" }

// Mount is a parsed rootfs or mpN value with its key.
type Mount struct {
	Drive
	Key string
}

// Mounts returns the readable mounts of a section: rootfs, and then the others by number.
func (s *Schema) Mounts(section Props) []Mount {
	var mounts []Mount
	for key, value := range section {
		if !IsMount(key) {
			continue
		}
		if drive, ok := s.ParseDrive(key, value); ok {
			mounts = append(mounts, Mount{drive, key})
		}
	}
	slices.SortFunc(mounts, func(a, b Mount) int { return slices.Index(mountKeys, a.Key) - slices.Index(mountKeys, b.Key) })
	return mounts
}

// MountType is "volume", "bind" or "device".
func (d Drive) MountType() string {
	switch {
	case strings.HasPrefix(d.File(), "/dev/"):
		return "device"
	case strings.HasPrefix(d.File(), "/"):
		return "bind"
	}
	return "volume"
}

// IsVolume reports whether a mount is on a storage, and not a path of the host.
func (d Drive) IsVolume() bool { return d.MountType() == "volume" }

// parseMount files the volume under the name that a drive has for it.
func (s *Schema) parseMount(key, value string) (Drive, bool) {
	if !IsMount(key) && Family(key) != "unused" {
		return Drive{}, false
	}
	props, ok := s.Parse(key, value)
	if !ok {
		return Drive{}, false
	}
	props["file"] = props["volume"]
	delete(props, "volume")
	d := Drive{props}
	if d.Has("size") {
		d.SetSize(d.Size())
	}
	return d, true
}

// PrintContainerNet prints a container's parsed netN value.
func PrintContainerNet(p Props) string { return p.Print("name="+p["name"], "name") }

// Description returns a description as it reads back from the file.
func (s *Schema) Description(text string) string {
	if !s.container {
		return strings.TrimSpace(text)
	}
	if text = strings.TrimRight(text, "\n"); text == "" {
		return ""
	}
	return text + "\n"
}

// RawPairs splits the value of RawKey into keys and values.
func RawPairs(lines string) [][2]string {
	var pairs [][2]string
	for line := range strings.Lines(lines) {
		if at := strings.IndexAny(line, ":="); at > 0 {
			pairs = append(pairs, [2]string{strings.TrimSpace(line[:at]), strings.TrimSpace(line[at+1:])})
		}
	}
	return pairs
}

func newContainerSchema(major int) *Schema {
	const network = "VM.Config.Network"
	mountPath := verified(func(path string) bool { return !dotsRE.MatchString(path) }, "%s contains illegal character sequences")
	const option = `(discard|lazytime|noatime|nodev|noexec|nosuid)`
	root := rules{
		"volume": mountPath, "size": diskSize, "mountoptions": pattern(option + `(;` + option + `)*`),
		"acl": boolean, "ro": boolean, "quota": boolean, "replicate": boolean, "shared": boolean,
	}
	point := maps.Clone(root)
	point["mp"], point["backup"] = mountPath, boolean
	s := buildSchema(map[string]int{"mp": 256, "unused": 256, "dev": 256, "net": 32}, map[string]rules{
		"VM.Config.CPU":    {"cores": integer(1, 8192), "cpulimit": number(0, 8192), "cpuunits": integer(0, 500000)},
		"VM.Config.Memory": {"memory": integer(16, unbounded), "swap": integer(0, unbounded)},
		"VM.Config.Disk": {
			"rootfs": nested(grammar{main: "volume", required: []string{"volume"}, rules: root}),
			"mp#":    nested(grammar{main: "volume", required: []string{"mp", "volume"}, rules: point}),
		},
		network: {
			"net#": containerNetRule(major), "hostname": dnsName.upTo(255), "searchdomain": listOf(dnsName),
			"nameserver": listOf(verified(isAddress, "value does not look like a valid IP address")),
		},
		"VM.Config.Options": containerOptions(major),
		"": {
			"hookscript": volumeID, "tags": tagList,
			"features": nested(grammar{rules: rules{
				"mount": pattern(`[a-zA-Z0-9_; ]+`), "nesting": boolean, "keyctl": boolean, "fuse": boolean,
				"mknod": boolean, "force_rw_sys": boolean,
			}}),
			"dev#": nested(grammar{main: "path", rules: rules{
				"path": matching(`/dev/.*`, "%s is not a valid device path"), "mode": pattern(`0[0-7]{3}`),
				"uid": integer(0, unbounded), "gid": integer(0, unbounded), "deny-write": boolean,
			}}),
		},
	})
	s.container = true
	return s
}

func isAddress(text string) bool {
	addr, err := netip.ParseAddr(text)
	return err == nil && (addr.Zone() == "" || strings.HasPrefix(text, "fe80:"))
}

func containerOptions(major int) rules {
	set := rules{
		"lock":   oneOf("backup create destroyed disk fstrim migrate mounted rollback snapshot snapshot-delete"),
		"arch":   oneOf("amd64 i386 arm64 armhf riscv32 riscv64"),
		"ostype": oneOf("debian devuan ubuntu centos fedora opensuse archlinux alpine gentoo nixos unmanaged"),
		"cmode":  oneOf("shell console tty"), "tty": integer(0, 6), "description": anyText.upTo(8192), "startup": startupOrder,
		"onboot": boolean, "template": boolean, "console": boolean, "protection": boolean, "unprivileged": boolean,
		"debug": boolean, "timezone": matching(`host|UTC|[A-Z][A-Za-z]+(/[\w+\-]+)+`, "invalid time zone '%s'"),
		"unused#": nested(grammar{main: "volume", required: []string{"volume"}, rules: rules{"volume": volumeID}}),
	}
	if major >= 9 {
		const printable = `[^\x00-\x08\x10-\x1F\x7F]`
		set["entrypoint"] = pattern(printable + `+`)
		set["env"] = pattern(`\w+=` + printable + `*(\x00\w+=` + printable + `*)*`)
	}
	return set
}

func containerNetRule(major int) rule {
	name := pattern(`[-_.\w]+`)
	set := rules{
		"type": oneOf("veth"), "name": name, "bridge": name, "hwaddr": unicastMAC, "mtu": integer(64, 65535),
		"firewall": boolean, "link_down": boolean, "tag": integer(1, 4094), "trunks": pattern(`\d+(;\d+)*`),
		"rate": number(-unbounded, unbounded),
	}
	maps.Copy(set, ipConfigRule().grammar.rules)
	if major >= 9 {
		set["host-managed"] = boolean
	}
	return nested(grammar{required: []string{"name"}, rules: set})
}
