package qemuconf

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pvekit/pvekit/internal/propstr"
)

// NICModels returns the kinds of network card.
func NICModels() []string {
	return []string{"e1000", "e1000-82540em", "e1000-82544gc", "e1000-82545em", "e1000e", "i82551", "i82557b", "i82559er",
		"ne2k_isa", "ne2k_pci", "pcnet", "rtl8139", "virtio", "vmxnet3"}
}

// Respell turns a boolean or a word as people type it, such as "Yes" or "OVMF", into what Proxmox takes. Other values
// come back as they are.
func Respell(key, value string) string {
	s, _, _ := lookup(key)
	switch {
	case s.kind == flag, key == "hotplug":
		return canonicalFlag(value)
	case s.kind == word:
		return strings.ToLower(value)
	}
	return value
}

// Same reports whether two values differ only in spelling, such as the order of options and tags, or "on" for "1".
// Unlike for [Equivalent], a default that is spelt out differs from one that is left out.
func Same(key, a, b string) bool { return a == b || canonical(key, a) == canonical(key, b) }

// canonical gives equal text for values that are the [Same].
func canonical(key, value string) string {
	if key == "description" {
		value = strings.TrimRightFunc(value, unicode.IsSpace)
		if value == "0" { // false to Perl, so Proxmox does not store it
			return ""
		}
		return value
	}
	if key == "cipassword" {
		return value
	}
	s, _, _ := lookup(key)
	value = Respell(key, strings.TrimSpace(value))
	switch {
	case value == "":
	case key == "tags":
		return canonicalSet(strings.ToLower(value))
	case key == "hotplug":
		return "[" + canonicalSet(hotplugFeatures(value))
	case key == "sshkeys":
		return canonicalSSHKeys(value)
	case key == "nameserver", key == "searchdomain":
		return canonicalAddresses(value)
	case key == "vmgenid":
		return strings.ToLower(value)
	case s.kind == integer, s.kind == decimal:
		return canonicalNumber(value)
	case s.hasOptions():
		return fmt.Sprintf("%q", Options(key, value))
	}
	return value
}

func (s setting) hasOptions() bool { return s.kind == compound || s.kind == device || s.kind == drive }

var flagOptions = strings.Fields(`backup base64 detect_zeroes direct-io enable-s3 enable-s4 enabled expose-acl expose-xattr
	firewall foldersharing freeze-fs-on-backup fstrim_cloned_disks hidden host-tunnel iothread legacy-igd link_down pcie
	pre-enrolled-keys replicate ro rombar scsiblock shared snapshot ssd usb3 x-vga`)

// Options returns the options in the value of a key. Each has one name, whichever alias it was given by, and one
// spelling. The result is for comparing, and not for writing back.
func Options(key, value string) map[string]string {
	s, family, _ := lookup(key)
	options := map[string]string{}
	for name, text := range propstr.All(value) {
		switch {
		case name == "", name == "volume" && s.kind == drive:
			name = s.defaultOption
		case family == "net" && slices.Contains(NICModels(), name):
			options["model"] = name
			name = "macaddr"
		case family == "agent" && (name == "freeze-fs" || name == "guest-fsfreeze"):
			name = "freeze-fs-on-backup"
		}
		options[name] = canonicalOption(name, text)
	}
	if _, ordered := options["order"]; ordered && key == "boot" {
		delete(options, "legacy")
	}
	if key == "smbios1" {
		decodeSMBIOS(options)
	}
	return options
}

func canonicalOption(name, value string) string {
	switch name {
	case "macaddr", "uuid":
		return strings.ToLower(value)
	case "flags", "trunks":
		return canonicalSet(value)
	case "order":
		return strings.Join(propstr.List(value), ";")
	case "current", "max_bytes", "memory", "mtu", "period", "queues", "rate", "tag":
		return canonicalNumber(value)
	case "gw6":
		return canonicalAddresses(value)
	case "ip6":
		if prefix, err := netip.ParsePrefix(value); err == nil {
			return prefix.String()
		}
	}
	if slices.Contains(flagOptions, name) {
		return canonicalFlag(value)
	}
	return value
}

// decodeSMBIOS leaves the plain texts, which one flag says are all in base64.
func decodeSMBIOS(options map[string]string) {
	encoded := options["base64"] == "1"
	delete(options, "base64")
	for name, value := range options {
		plain, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "="))
		if encoded && name != "uuid" && err == nil {
			options[name] = string(plain)
		}
	}
}

func canonicalFlag(value string) string {
	switch on, ok := propstr.Bool(value); {
	case !ok:
		return value
	case on:
		return "1"
	}
	return "0"
}

func canonicalSet(list string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(propstr.List(list)))), ";")
}

func canonicalNumber(text string) string {
	if f, err := strconv.ParseFloat(text, 64); err == nil {
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
	return text
}

func canonicalAddresses(list string) string {
	items := propstr.List(list)
	for i, item := range items {
		if address, err := netip.ParseAddr(item); err == nil {
			items[i] = address.String()
		}
	}
	return strings.Join(items, " ")
}

// canonicalSSHKeys takes keys that are plain or percent-encoded. Blank lines and comments are no keys.
func canonicalSSHKeys(value string) string {
	if plain, err := url.PathUnescape(value); err == nil && !strings.ContainsAny(value, " \t") {
		value = plain
	}
	var keys []string
	for line := range strings.Lines(value) {
		line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
		if line != "" && !strings.HasPrefix(line, "#") {
			keys = append(keys, line)
		}
	}
	return cmp.Or(strings.Join(keys, "\n"), value)
}
