package disks

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

var errNoFile = errors.New("the drive names no volume, path or \"none\"")

// Validate reports whether Proxmox VE 9 would parse the drive, and if not, why. It checks the grammar alone: the API
// may still refuse a volume that does not exist.
func (d Drive) Validate() error {
	if !d.slot.Valid() {
		return slotError(string(d.slot))
	}
	err := d.checkParts()
	if err == nil {
		err = d.checkCombination()
	}
	if err != nil {
		return invalidf("%s: %w", d.slot, err)
	}
	return nil
}

func (d Drive) checkParts() error {
	var seen []string
	for key, value := range propstr.All(d.text) {
		if key == "" && strings.Contains(value, "=") {
			return fmt.Errorf("%.40q has no name before the \"=\"", value)
		}
		if key != "" || value != "none\n" && value != "cdrom\n" {
			value = strings.TrimSuffix(value, "\n") // the server's patterns end in $, which allows one
		}
		name := canonical(key)
		switch {
		case value == "" || key != "" && strings.Contains(value, "\n"):
			return fmt.Errorf("%.40q needs a value on one line", name)
		case name == "cyls" || name == "heads" || name == "secs" || name == "trans":
			continue // accepted and discarded
		case slices.Contains(seen, name):
			return fmt.Errorf("%s is given twice; every part but the volume needs a \"name=\"", name)
		}
		if err := checkOption(d.slot.Bus(), name, value); err != nil {
			return err
		}
		seen = append(seen, name)
	}
	if !slices.Contains(seen, "file") {
		return errNoFile
	}
	return nil
}

func checkOption(bus Bus, name, value string) error {
	rule, known := rules[name]
	switch {
	case !known:
		return fmt.Errorf("%.40q is not a drive option", name)
	case !rule.buses.has(bus):
		return fmt.Errorf("%s drives have no option %s", bus, name)
	case bus == Unused:
		rule.syntax = syntax{"a volume ID", func(s string) bool { return VolumeID(s).valid() }}
	case bus == TPMState && name == "format":
		rule.syntax = oneOf("raw", "qcow2", "vmdk")
	}
	if !rule.accepts(value) {
		return fmt.Errorf("%s is %.80q, but must be %s", name, value, rule.expected)
	}
	return nil
}

// checkCombination checks the rules that span options.
func (d Drive) checkCombination() error {
	for _, way := range []string{"", "_rd", "_wr"} {
		if d.has("bps"+way) && d.has("mbps"+way) {
			return fmt.Errorf("bps%[1]s and mbps%[1]s exclude each other", way)
		}
		for _, pair := range [][2]string{
			{"mbps" + way + "_max", "mbps" + way},
			{"bps" + way + "_max_length", "mbps" + way + "_max"},
			{"iops" + way + "_max_length", "iops" + way + "_max"},
		} {
			if d.limits(pair[0]) && !d.limits(pair[1]) {
				return fmt.Errorf("%s needs %s", pair[0], pair[1])
			}
		}
		for _, total := range []string{"mbps", "iops"} {
			if way != "" && d.limits(total) && d.limits(total+way) {
				return fmt.Errorf("%s and %s exclude each other", total, total+way)
			}
		}
	}
	if media, _ := d.Option("media"); Media(media) != MediaCDROM {
		return nil
	}
	snapshot, _ := d.Option("snapshot")
	if on, _ := propstr.Bool(snapshot); on || d.has("format") {
		return errors.New("media=cdrom excludes format and snapshot=1")
	}
	if d.slot.Bus() == VirtIO {
		return errors.New("a virtio drive cannot be a CD-ROM: use ide, sata or scsi")
	}
	return nil
}

func (d Drive) has(name string) bool {
	_, ok := d.Option(name)
	return ok
}

// limits reports whether the server counts a throttle as set. Only "0" is not, while "0.0" is, and so is any bps,
// which becomes an mbps of "0.000".
func (d Drive) limits(name string) bool {
	if value, ok := d.Option(name); ok {
		return value != "0"
	}
	bps, isRate := strings.CutPrefix(name, "m")
	return isRate && !strings.HasSuffix(name, "_max") && d.has(bps)
}

// canonical resolves the default key and the aliases.
func canonical(key string) string {
	switch key {
	case "", "volume":
		return "file"
	case "bps_rd_length":
		return "bps_rd_max_length"
	case "bps_wr_length":
		return "bps_wr_max_length"
	case "iops_rd_length":
		return "iops_rd_max_length"
	case "iops_wr_length":
		return "iops_wr_max_length"
	}
	return key
}

// rule is where an option may stand and what it may hold.
type rule struct {
	buses busSet
	syntax
}

type busSet []Bus

func (s busSet) has(bus Bus) bool { return slices.Contains(s, bus) }

var rules = func() map[string]rule {
	guest := busSet{IDE, SCSI, VirtIO, SATA}
	attached := append(busSet{EFIDisk, TPMState}, guest...)
	table := map[string]rule{}
	add := func(names string, buses busSet, s syntax) {
		for name := range strings.FieldsSeq(names) {
			table[name] = rule{buses, s}
		}
	}
	boolean := syntax{"1 or 0", func(s string) bool { _, ok := propstr.Bool(s); return ok }}
	source := func(s string) bool { return strings.HasPrefix(s, "/") || VolumeID(s).valid() }

	add("file", append(busSet{Unused}, attached...), syntax{`a volume ID, an absolute path, "none" or "cdrom"`,
		func(s string) bool { return s == "none" || s == "cdrom" || source(s) }})
	add("import-from", attached, syntax{"a volume ID or an absolute path", source})
	add("size", attached, syntax{"a size such as 32G", storedSize.MatchString})
	add("format", attached, oneOf("raw", "qcow", "qcow2", "qed", "vmdk", "cloop"))

	add("media", guest, oneOf("disk", "cdrom"))
	add("cache", guest, oneOf("none", "writethrough", "writeback", "unsafe", "directsync"))
	add("aio", guest, oneOf("native", "threads", "io_uring"))
	add("discard", guest, oneOf("on", "ignore"))
	add("rerror", guest, oneOf("ignore", "report", "stop"))
	add("werror", guest, oneOf("ignore", "report", "stop", "enospc"))
	add("backup replicate detect_zeroes shared snapshot", guest, boolean)
	add("serial", guest, matching(`[-%\w.!~*'()]{0,60}`, "at most 60 characters, percent-encoded"))
	add("bps bps_rd bps_wr iops iops_rd iops_wr iops_max iops_rd_max iops_wr_max", guest,
		syntax{"a whole number", integer.MatchString})
	add("mbps mbps_rd mbps_wr mbps_max mbps_rd_max mbps_wr_max", guest, syntax{"a number", decimal.MatchString})
	add("bps_max_length bps_rd_max_length bps_wr_max_length iops_max_length iops_rd_max_length iops_wr_max_length",
		guest, atLeast(1))

	add("ssd", busSet{IDE, SCSI, SATA}, boolean)
	add("wwn", busSet{IDE, SCSI, SATA}, matching(`0x[0-9a-fA-F]{16}`, "0x and 16 hex digits"))
	add("iothread ro", busSet{SCSI, VirtIO}, boolean)
	add("model", busSet{IDE}, matching(`[-%\w.!~*'()]{0,120}`, "at most 120 characters, percent-encoded"))
	add("scsiblock", busSet{SCSI}, boolean)
	add("queues", busSet{SCSI}, atLeast(2))
	add("vendor", busSet{SCSI}, matching(`[-\w\s\v]{0,8}`, "at most 8 letters, digits, blanks, - or _"))
	add("product", busSet{SCSI}, matching(`[-\w\s\v]{0,16}`, "at most 16 letters, digits, blanks, - or _"))
	add("efitype", busSet{EFIDisk}, oneOf("2m", "4m"))
	add("pre-enrolled-keys", busSet{EFIDisk}, boolean)
	add("ms-cert", busSet{EFIDisk}, oneOf("2011", "2023", "2023w", "2023k"))
	add("version", busSet{TPMState}, oneOf("v1.2", "v2.0"))
	return table
}()

// syntax is a check of a value, with the words for what it expects.
type syntax struct {
	expected string
	accepts  func(string) bool
}

var (
	integer = regexp.MustCompile(`^[+-]?\d+$`)
	decimal = regexp.MustCompile(`^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$`)
)

func oneOf(values ...string) syntax {
	return syntax{"one of " + strings.Join(values, ", "), func(s string) bool { return slices.Contains(values, s) }}
}

func matching(pattern, expected string) syntax {
	return syntax{expected, regexp.MustCompile("^" + pattern + "$").MatchString}
}

func atLeast(minimum int64) syntax {
	return syntax{fmt.Sprint("a whole number of at least ", minimum), func(s string) bool {
		n, _ := strconv.ParseInt(s, 10, 64) // out of range gives the nearest value
		return integer.MatchString(s) && n >= minimum
	}}
}
