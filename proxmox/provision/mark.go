package provision

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pvekit/pvekit/disks"
)

const markVersion = "1"

// markLine finds a mark of any version, also after an editor indented it or saved CRLF.
var markLine = regexp.MustCompile(`(?m)^[ \t]*pvekit/(\d+) +(owner=.*)$`)

// claim is how far a VM has come in the race between VMs of one identity.
type claim string

const (
	claimNew       claim = "new"       // as the clone or create call left it; a rival may still win
	claimKept      claim = "kept"      // it won
	claimDiscarded claim = "discarded" // whoever sees it removes it
)

// seedState is how far the removal of a seed has come.
type seedState string

const (
	seedEjected seedState = "ejected"
	seedRemoved seedState = "removed"
)

// mark is the line in a VM's description that says whose it is. It is also the VM's memory: whatever a rerun cannot
// read off the config stands here. docs/stored-formats.md describes it.
type mark struct {
	identity
	vmid   int // a copy inherits the description, and must not be taken for ours
	claim  claim
	group  string
	source string // fingerprint of the spec's source; empty for an adopted VM
	pool   string

	// What placement decided, held until the VM is built.
	node     string
	storage  string
	diskHome map[disks.Slot]string

	boot    int    // the boot attempt; on a discarded VM, that of its successor, or 0 for none
	built   bool   // every step before the first start is done, so it may have booted
	trial   bool   // its first boot is being watched, and may be given up
	awaited bool   // it has conditions, and has not met them yet
	ready   bool   // has been ready
	attempt string // the attempt that may roll it back, until the VM is handed to a caller

	seedStorage string // chosen before the upload, so that a rerun overwrites and leaves no second copy
	seed        string // fingerprint of the seed that it got
	seedState   seedState
	unlisted    string // the seed's slot, if it does not belong in the boot order

	unknown []string // fields of later releases, written back as they are
}

const diskHomeKey = "disk."

// readMark finds the mark in a description. With an error, m still says whose it seems to be.
func readMark(description string) (m mark, found bool, err error) {
	match := markLine.FindStringSubmatch(description)
	if match == nil {
		return mark{}, false, nil
	}
	for field := range strings.FieldsSeq(match[2]) {
		if !m.set(field) {
			m.unknown = append(m.unknown, field)
		}
	}
	if match[1] != markVersion {
		err = fmt.Errorf("its owner mark has version %s and this release reads version %s: upgrade pvekit",
			match[1], markVersion)
	} else if !slices.Contains([]claim{claimNew, claimKept, claimDiscarded}, m.claim) {
		err = fmt.Errorf("its owner mark has the unknown state %q: mend the line in the VM's notes", m.claim)
	}
	return m, true, err
}

// userText returns a description without its mark, trimmed as the server trims it.
func userText(description string) string {
	return strings.TrimRightFunc(markLine.ReplaceAllString(description, ""), unicode.IsSpace)
}

// markField binds a key to exactly one of a text, a number and a flag.
type markField struct {
	key    string
	text   *string
	number *int
	flag   *bool
}

// fields lists the keys in the order in which they are written.
func (m *mark) fields() []markField {
	return []markField{
		{key: "owner", text: &m.owner},
		{key: "name", text: &m.name},
		{key: "vmid", number: &m.vmid},
		{key: "state", text: (*string)(&m.claim)},
		{key: "group", text: &m.group},
		{key: "source", text: &m.source},
		{key: "pool", text: &m.pool},
		{key: "boot", number: &m.boot},
		{key: "built", flag: &m.built},
		{key: "trial", flag: &m.trial},
		{key: "awaited", flag: &m.awaited},
		{key: "ready", flag: &m.ready},
		{key: "attempt", text: &m.attempt},
		{key: "seed", text: &m.seed},
		{key: "seed-storage", text: &m.seedStorage},
		{key: "seed-state", text: (*string)(&m.seedState)},
		{key: "unlisted", text: &m.unlisted},
		{key: "node", text: &m.node},
		{key: "storage", text: &m.storage},
	}
}

func (m *mark) set(field string) (known bool) {
	key, escaped, _ := strings.Cut(field, "=")
	value, err := url.QueryUnescape(escaped)
	if err != nil {
		return false
	}
	if slot, ok := strings.CutPrefix(key, diskHomeKey); ok {
		if m.diskHome == nil {
			m.diskHome = map[disks.Slot]string{}
		}
		m.diskHome[disks.Slot(slot)] = value
		return true
	}
	for _, f := range m.fields() {
		switch {
		case f.key != key:
			continue
		case f.text != nil:
			*f.text = value
		case f.number != nil:
			*f.number, err = strconv.Atoi(value)
		default:
			*f.flag = value == "1"
		}
		return err == nil
	}
	return false
}

func (m mark) String() string {
	line := []string{"pvekit/" + markVersion}
	for _, f := range m.fields() {
		switch {
		case f.text != nil && *f.text != "":
			line = append(line, f.key+"="+url.QueryEscape(*f.text))
		case f.number != nil && *f.number != 0:
			line = append(line, f.key+"="+strconv.Itoa(*f.number))
		case f.flag != nil && *f.flag:
			line = append(line, f.key+"=1")
		}
	}
	for _, slot := range slices.Sorted(maps.Keys(m.diskHome)) {
		line = append(line, diskHomeKey+string(slot)+"="+url.QueryEscape(m.diskHome[slot]))
	}
	return strings.Join(append(line, m.unknown...), " ")
}

func (m mark) adopted() bool { return m.source == "" }

// describe puts the mark below the user's text.
func (m mark) describe(text string) string {
	if text == "" {
		return m.String()
	}
	return text + "\n\n" + m.String()
}

// compare orders VMs of one identity: kept beats new, then the lowest ID wins.
func (m mark) compare(other mark) int {
	if kept := m.claim == claimKept; kept != (other.claim == claimKept) {
		if kept {
			return -1
		}
		return 1
	}
	return cmp.Compare(m.vmid, other.vmid)
}
