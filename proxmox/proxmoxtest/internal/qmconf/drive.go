package qmconf

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const storageID = `[a-zA-Z][a-zA-Z0-9\-_.]*[a-zA-Z0-9]`

var (
	volumeIDRE  = regexp.MustCompile(`^(` + storageID + `):(.+)$`)
	newDiskRE   = regexp.MustCompile(`^(?:([^/:\s]+):)?(\d+(?:\.\d+)?)$`)
	sizeRE      = regexp.MustCompile(`^(\d+(?:\.\d+)?)(?:([KMGT])(?:iB)?)?$`)
	cloudInitRE = regexp.MustCompile(`[:/](?:vm-\d+-)?cloudinit(?:\.(?:raw|qcow|qcow2|qed|vmdk|cloop))?$`)
)

// slots lists the drive keys in the order in which the server walks them.
var slots = slices.Concat(numbered("ide", 4), numbered("scsi", 31), numbered("virtio", 16), numbered("sata", 6),
	[]string{"efidisk0", "tpmstate0"})

func numbered(prefix string, count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys
}

// Slots returns the drive keys, without unusedN, in the order in which the server walks them.
func Slots() []string { return slices.Clone(slots) }

// SlotsWithUnused returns Slots and then the unusedN keys.
func SlotsWithUnused() []string { return slices.Concat(slots, numbered("unused", 256)) }

// IsSlot reports whether key is one of Slots.
func IsSlot(key string) bool { return slices.Contains(slots, key) }

// Family returns a key without its index: "scsi" for "scsi3".
func Family(key string) string { return strings.TrimRight(key, "0123456789") }

// SplitVolume cuts a volume ID into its storage and name.
func SplitVolume(id string) (storage, name string, ok bool) {
	m := volumeIDRE.FindStringSubmatch(id)
	if m == nil {
		return "", "", false
	}
	return m[1], m[2], true
}

// ParseSize reads a size such as "1.5G" as bytes.
func ParseSize(text string) (int64, bool) {
	m := sizeRE.FindStringSubmatch(text)
	if m == nil {
		return 0, false
	}
	n, _ := strconv.ParseFloat(m[1], 64)
	if m[2] != "" {
		n = math.Ldexp(n, 10*(strings.Index("KMGT", m[2])+1))
	}
	return saturate(n), true
}

// saturate truncates n, and keeps absurd sizes far enough from the limit of int64 to be rounded and added.
func saturate(n float64) int64 { return int64(min(n, 1<<61)) }

// FormatSize prints bytes in the largest unit that divides them.
func FormatSize(bytes int64) string {
	unit := ""
	for _, next := range []string{"K", "M", "G", "T"} {
		if bytes%1024 != 0 {
			break
		}
		bytes, unit = bytes/1024, next
	}
	return strconv.FormatInt(bytes, 10) + unit
}

// Drive is a parsed drive string. The zero Drive has no file.
type Drive struct{ Props }

// File returns the volume ID, path, "none" or "cdrom".
func (d Drive) File() string { return d.Props["file"] }

// IsCDROM reports whether the drive has media=cdrom, as cloud-init drives do too.
func (d Drive) IsCDROM() bool { return d.Props["media"] == "cdrom" }

// IsCloudInit reports whether the file names a generated cloud-init volume.
func (d Drive) IsCloudInit() bool { return cloudInitRE.MatchString(d.File()) }

// IsTray reports whether the drive is a CD-ROM other than the cloud-init drive.
func (d Drive) IsTray() bool { return d.IsCDROM() && !d.IsCloudInit() }

// Allocation reads the form STORAGE:GiB, whose size is rounded up to whole KiB.
func (d Drive) Allocation() (storage string, bytes int64, ok bool) {
	m := newDiskRE.FindStringSubmatch(d.File())
	if m == nil {
		return "", 0, false
	}
	gib, _ := strconv.ParseFloat(m[2], 64)
	return m[1], saturate(math.Ceil(gib*(1<<20)) * 1024), true
}

// Size returns the size= option in bytes, or 0.
func (d Drive) Size() int64 {
	bytes, _ := ParseSize(d.Props["size"])
	return bytes
}

// SetSize sets the size= option.
func (d Drive) SetSize(bytes int64) { d.Props["size"] = FormatSize(bytes) }

// String prints the drive as the server stores it.
func (d Drive) String() string {
	if d.Has("mp") {
		return d.Print(d.File()+",mp="+d.Props["mp"], "file", "mp")
	}
	return d.Print(d.File(), "file")
}

// ParseDrive reads the value of a drive or unusedN key. It fails when the options contradict each other, too.
func (s *Schema) ParseDrive(key, value string) (Drive, bool) {
	if s.container {
		return s.parseMount(key, value)
	}
	if !IsSlot(key) && Family(key) != "unused" {
		return Drive{}, false
	}
	props, ok := s.Parse(key, value)
	if !ok || !settleThrottles(props) {
		return Drive{}, false
	}
	d := Drive{props}
	if d.IsCDROM() && (d.On("snapshot") || d.On("format") || Family(key) == "virtio" || d.On("trans") ||
		d.On("cyls") || d.On("heads") || d.On("secs")) {
		return Drive{}, false
	}
	if d.Has("size") {
		d.SetSize(d.Size())
	}
	return d, true
}

// settleThrottles checks the limits against each other. Like the server, it turns every bps value into "no limit".
func settleThrottles(p Props) bool {
	for _, dir := range []string{"", "_rd", "_wr"} {
		if p.Has("bps" + dir) {
			if p.Has("mbps" + dir) {
				return false
			}
			delete(p, "bps"+dir)
			p["mbps"+dir] = "0.000"
		}
		for option, base := range map[string]string{
			"mbps" + dir + "_max":        "mbps" + dir,
			"bps" + dir + "_max_length":  "mbps" + dir + "_max",
			"iops" + dir + "_max_length": "iops" + dir + "_max",
		} {
			if p.On(option) && !p.On(base) {
				return false
			}
		}
		if dir != "" && (p.On("mbps") && p.On("mbps"+dir) || p.On("iops") && p.On("iops"+dir)) {
			return false
		}
	}
	return true
}

type rules = map[string]rule

const badVolume = "unable to parse volume ID '%s'"

var (
	volumeID    = verified(volumeIDRE.MatchString, badVolume)
	urlEncoded  = matching(`[-%a-zA-Z0-9_.!~*'()]*`, "invalid urlencoded string: %s")
	imageFormat = oneOf("raw qcow qed qcow2 vmdk cloop")
)

// driveGrammars returns the grammar of each family of drive keys.
func driveGrammars(major int) map[string]grammar {
	image := rules{
		"file":        matching(`(?s)none|cdrom|/.*|`+storageID+`:.+`, badVolume),
		"import-from": matching(`(?s)/.*|`+storageID+`:.+`, badVolume),
		"size":        diskSize,
	}
	common := commonDriveRules(major)
	solid := rules{"ssd": boolean, "wwn": pattern(`0x[0-9a-fA-F]{16}`)}
	virtual := rules{"iothread": boolean, "ro": boolean}
	efi := rules{"format": imageFormat, "efitype": oneOf("2m 4m"), "pre-enrolled-keys": boolean,
		"ms-cert": oneOf("2011 2023 2023w 2023k")}
	tpm := rules{"version": oneOf("v1.2 v2.0")}
	if major >= 9 {
		tpm["format"] = oneOf("raw qcow2 vmdk")
	}
	return map[string]grammar{
		"ide":    driveGrammar(major, image, common, solid, rules{"model": urlEncoded.upTo(120)}),
		"sata":   driveGrammar(major, image, common, solid),
		"virtio": driveGrammar(major, image, common, virtual),
		"scsi": driveGrammar(major, image, common, solid, virtual, rules{
			"queues": integer(2, unbounded), "scsiblock": boolean,
			"vendor": pattern(`[\w\-\s]{0,8}`), "product": pattern(`[\w\-\s]{0,16}`),
		}),
		"efidisk":  driveGrammar(major, image, efi),
		"tpmstate": driveGrammar(major, image, tpm),
		"unused":   driveGrammar(major, rules{"file": volumeID}),
	}
}

func driveGrammar(major int, sets ...rules) grammar {
	g := grammar{main: "file", required: []string{"file"}, rules: rules{}, lastWins: major < 9}
	for _, set := range sets {
		maps.Copy(g.rules, set)
	}
	g.aliases = map[string]string{"volume": "file"}
	for _, rate := range []string{"bps_rd", "bps_wr", "iops_rd", "iops_wr"} {
		g.aliases[rate+"_length"] = rate + "_max_length"
	}
	if major >= 9 {
		g.ignored = []string{"cyls", "heads", "secs", "trans"}
	}
	return g
}

func commonDriveRules(major int) rules {
	count, rate, seconds := integer(-unbounded, unbounded), number(-unbounded, unbounded), integer(1, unbounded)
	set := rules{
		"media": oneOf("cdrom disk"), "format": imageFormat, "discard": oneOf("ignore on"),
		"cache": oneOf("none writethrough writeback unsafe directsync"), "aio": oneOf("native threads io_uring"),
		"rerror": oneOf("ignore report stop"), "werror": oneOf("enospc ignore report stop"),
		"serial": urlEncoded.upTo(60), "backup": boolean, "replicate": boolean, "detect_zeroes": boolean,
		"shared": boolean, "snapshot": boolean,
	}
	for _, dir := range []string{"", "_rd", "_wr"} {
		set["bps"+dir], set["iops"+dir], set["iops"+dir+"_max"] = count, count, count
		set["mbps"+dir], set["mbps"+dir+"_max"] = rate, rate
		set["bps"+dir+"_max_length"], set["iops"+dir+"_max_length"] = seconds, seconds
	}
	if major < 9 {
		set["cyls"], set["heads"], set["secs"], set["trans"] = count, count, count, oneOf("none lba auto")
	}
	return set
}
