package proxmox

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
)

var (
	// requestKeys steer a request. Sent as if they were settings, some of them would destroy disks.
	requestKeys = strings.Fields(`archive background_delay bwlimit delete digest force ha-managed import-working-storage
		live-restore node pool revert skiplock start storage unique vmid`)
	// serverKeys are read with the rest, but only Proxmox writes them. Removing vmstate would destroy the saved memory.
	serverKeys = strings.Fields(`lock meta parent running-nets-host-mtu runningcpu runningmachine snapstate snaptime vmstate`)

	// growingKeys take one of a list of words to which new versions of Proxmox add.
	growingKeys = strings.Fields(`arch hotplug keyboard ostype scsihw`)

	configKeyPattern = regexp.MustCompile(`^[a-z][a-z0-9_-]*$`)
	dnsNamePattern   = regexp.MustCompile(`^(?i)([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)*[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)
	tagPattern       = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_+.-]*$`)
	uuidPattern      = regexp.MustCompile(`^[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}$`)
	bridgePattern    = regexp.MustCompile(`^[\w.-]*$`)
	trunksPattern    = regexp.MustCompile(`^(\d+(-\d+)?(;\d+(-\d+)?)*)?$`)
	cpuFlagsPattern  = regexp.MustCompile(`^([+-][\w.-]+(;[+-][\w.-]+)*)?$`)
)

const maxDescription = 8192 // characters

// respell turns a setting as people type it into what Proxmox takes.
func respell(key, value string) (string, string) {
	key = lowerWord(key)
	if key == "description" || key == passwordKey {
		return key, value
	}
	value = qemuconf.Respell(key, strings.TrimSpace(value))
	switch {
	case key == "sshkeys" && strings.ContainsAny(value, " \t"):
		return key, encodeSSHKeys([]string{value})
	case key == "cdrom":
		return "ide2", asCDROM(value)
	case disks.Slot(key).Valid() && isCDROM(driveOf(disks.Slot(key), value)):
		return key, asCDROM(value)
	}
	return key, value
}

// checkSetting judges one key and its new value, which is empty for a removal. Where new versions of Proxmox add
// choices, as for CPU and machine types, the verdict is left to the server.
func checkSetting(key, value string) error {
	err := checkText(key, value)
	if err == nil && value != "" && key != "description" {
		err = checkValue(key, strings.TrimSpace(value))
	}
	if err != nil {
		return invalidSetting(key, "%v", err)
	}
	return nil
}

// checkText holds for every key of a VM or a container.
func checkText(key, value string) error {
	switch {
	case !configKeyPattern.MatchString(key):
		return errors.New("is not the name of a setting")
	case slices.Contains(requestKeys, key):
		return errors.New("is a parameter of the request, and not a setting of the guest")
	case slices.Contains(serverKeys, key):
		return errors.New("is written only by Proxmox itself")
	case !utf8.ValidString(value):
		return errors.New("is not UTF-8 text")
	case key == "description":
		if n := utf8.RuneCountInString(value); n > maxDescription {
			return fmt.Errorf("has %d characters, and Proxmox takes %d", n, maxDescription)
		}
	case strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		return errors.New("must not hold a line break or a control character")
	}
	return nil
}

func checkValue(key, value string) error {
	g := grammarOf(key)
	option := func(name string) string { return g.get(g.expanded(value), name) }
	if disks.Slot(key).Valid() {
		_, err := disks.Parse(key, value) // not Validate, which would refuse the options of a later version
		return err
	}
	if slices.Contains(growingKeys, key) {
		return nil
	}
	switch prefix, _ := splitDeviceKey(key); prefix {
	case "name":
		return checkPattern(value, dnsNamePattern,
			"a DNS name: letters, digits and inner hyphens, with dots between the parts")
	case "tags":
		return checkTags(value)
	case "memory":
		return checkRange("the size in MiB", option("current"), 16, math.MaxInt32)
	case "cpu":
		return checkPattern(option("flags"), cpuFlagsPattern, `a list of flags such as "+aes" and "-pcid"`)
	case "smbios":
		if uuid := option("uuid"); uuid != "" {
			return checkPattern(uuid, uuidPattern, "a UUID")
		}
	case "net":
		return checkNIC(option)
	case "hostpci", "usb":
		return checkPassthrough(option)
	case "ipconfig":
		return checkIPConfig(option)
	case "cicustom":
		return checkSnippets(option)
	case "sshkeys":
		return checkSSHKeys(value)
	}
	return qemuconf.Check(key, value)
}

func checkTags(value string) error {
	for _, tag := range splitList(value) {
		if err := checkPattern(tag, tagPattern,
			`a tag: letters, digits and "_", and after the first also "-", "+" and "."`); err != nil {
			return err
		}
	}
	return nil
}

func checkNIC(option func(string) string) error {
	if text := option("macaddr"); text != "" {
		if mac := macOrNil(text); len(mac) != 6 || mac[0]&1 == 1 {
			return fmt.Errorf("%q is not a unicast MAC address of six bytes", text)
		}
	}
	if text := option("rate"); text != "" {
		if rate, err := strconv.ParseFloat(text, 64); err != nil || rate < 0 || math.IsNaN(rate) || math.IsInf(rate, 0) {
			return fmt.Errorf("the rate is %q, and must be a number that is not negative", text)
		}
	}
	return errors.Join(
		checkChoice("the model", option("model"), nicModels...),
		checkPattern(option("bridge"), bridgePattern, "the name of a bridge"),
		checkPattern(option("trunks"), trunksPattern, `a list of VLANs such as "10" and "20-29"`),
		checkRange("the VLAN", option("tag"), 1, 4094),
		checkRange("the MTU", option("mtu"), 1, 65520),
		checkRange("the number of queues", option("queues"), 0, 64),
	)
}

func checkPattern(text string, pattern *regexp.Regexp, expected string) error {
	if !pattern.MatchString(text) {
		return fmt.Errorf("%q is not %s", text, expected)
	}
	return nil
}

// checkChoice lets "" pass, as does checkRange.
func checkChoice(what, text string, choices ...string) error {
	if text != "" && !slices.Contains(choices, text) {
		return fmt.Errorf("%s is %q, and must be one of %s", what, text, strings.Join(choices, ", "))
	}
	return nil
}

func checkRange(what, text string, lowest, highest int) error {
	n, err := strconv.Atoi(text)
	switch {
	case text == "":
	case err != nil:
		return fmt.Errorf("%s is %q, and must be a whole number", what, text)
	case n < lowest:
		return fmt.Errorf("%s is %d, and must be at least %d", what, n, lowest)
	case n > highest:
		return fmt.Errorf("%s is %d, and must be at most %d", what, n, highest)
	}
	return nil
}

func invalidSetting(key, format string, args ...any) error {
	return invalidKey(kindVM, key, fmt.Sprintf(format, args...))
}

func invalidKey(kind guestKind, key, problem string) error {
	if !configKeyPattern.MatchString(key) {
		key = strconv.Quote(key)
	}
	e := localError(ErrInvalid, "invalid %s setting", kind)
	e.Fields = map[string]string{key: problem}
	return e
}
