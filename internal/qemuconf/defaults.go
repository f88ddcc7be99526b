package qemuconf

import (
	"cmp"
	"maps"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

// Equivalent reports whether two values of a key give the same VM, because they differ only in spelling or in a
// default that one of them spells out.
//
// It takes the VM for an x86 one under KVM, which decides the default CPU, machine and display. It knows no default
// for "tablet", "localtime", "tdf" and "citype", which often differs. [EquivalentIn] does both from the config.
func Equivalent(key, a, b string) bool { return EquivalentIn(nil, key, a, b) }

// EquivalentIn is [Equivalent] for a VM whose other keys are those of config. For a VM on a node that is not x86,
// config must hold "arch".
func EquivalentIn(config map[string]string, key, a, b string) bool {
	s, _, _ := lookup(key)
	a, b = strings.TrimSpace(a), strings.TrimSpace(b)
	if !s.hasOptions() {
		standard := cmp.Or(s.standard, dependentDefault(config, key))
		return Same(key, cmp.Or(a, standard), cmp.Or(b, standard))
	}
	if s.kind != compound && (a == "") != (b == "") {
		return false
	}
	return maps.Equal(s.effectiveOptions(config, key, a), s.effectiveOptions(config, key, b))
}

// effectiveOptions returns the options of a value, without those that are at their default.
func (s setting) effectiveOptions(config map[string]string, key, value string) map[string]string {
	options := Options(key, value)
	for name, standard := range propstr.All(s.options) {
		if options[name] == standard {
			delete(options, name)
		}
	}
	if options[s.defaultOption] == dependentDefault(config, key) {
		delete(options, s.defaultOption)
	}
	return options
}

// dependentDefault returns a default that goes by other keys, or "" if it cannot be told. For a key with options, it
// is that of the default option.
func dependentDefault(config map[string]string, key string) string {
	arm := config["arch"] == "aarch64"
	windows := strings.HasPrefix(config["ostype"], "w")
	off := func(key string) bool { return canonicalFlag(config[key]) == "0" }
	switch key {
	case "kvm":
		return choose(config["arch"] == "", "1", "") // it is off if the VM's architecture is not the node's
	case "cpu":
		return choose(arm, "", choose(off("kvm"), "qemu64", "kvm64"))
	case "machine":
		return choose(arm, "virt", "pc")
	case "vga":
		before2008 := config["ostype"] == "wxp" || config["ostype"] == "w2k" || config["ostype"] == "w2k3"
		return choose(arm, "virtio", choose(before2008, "cirrus", "std"))
	}
	if config == nil {
		return ""
	}
	switch key {
	case "tablet":
		display := Options("vga", config["vga"])["type"]
		return choose(strings.HasPrefix(display, "qxl") || strings.HasPrefix(display, "serial"), "0", "1")
	case "localtime":
		return choose(windows, "1", "0")
	case "tdf":
		return choose(windows && !off("acpi"), "1", "0")
	case "citype":
		return choose(windows, "configdrive2", "nocloud")
	}
	return ""
}

func choose(condition bool, then, otherwise string) string {
	if condition {
		return then
	}
	return otherwise
}
