package disks

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

// Options are the options of a drive. An empty string or nil pointer is unset: it is absent when reading, and left
// alone when editing. A value that a later Proxmox adds is read as it is. Write a pointer as new(true).
type Options struct {
	Media  Media  // a disk or a CD-ROM
	Format Format // in a [Want], used only when a volume is made: on create, import and a move to another storage

	Cache        Cache       // how the node caches the disk
	AIO          AIO         // how QEMU submits I/O
	Discard      *bool       // discard=on or discard=ignore
	DetectZeroes *bool       // detect writes of zeroes, and optimise them
	ReadError    ErrorAction // rerror
	WriteError   ErrorAction // werror
	Backup       *bool       // Proxmox's default is true
	Replicate    *bool       // Proxmox's default is true
	Shared       *bool       // claims that a local volume exists on every node; it does not share it
	Snapshot     *bool       // QEMU's snapshot mode, which throws writes away at shutdown
	Serial       string      // plain text; the percent-encoding is done for you

	SSD       *bool  // not on virtio
	WWN       string // not on virtio
	IOThread  *bool  // scsi and virtio
	ReadOnly  *bool  // ro; scsi and virtio
	Model     string // ide; plain text
	Queues    *int   // scsi
	SCSIBlock *bool  // scsi
	Vendor    string // scsi
	Product   string // scsi

	Total, Read, Write Throttle // Total's rates exclude those of Read and Write

	EFIType         EFIType    // efidisk0
	PreEnrolledKeys *bool      // efidisk0
	MSCert          string     // efidisk0: the year of Microsoft's certificates, such as "2023k"
	TPMVersion      TPMVersion // tpmstate0

	// Clear lists options to remove, by Proxmox's names, such as "cache" or "mbps_rd". It is empty when reading.
	Clear []string
}

// Throttle limits I/O in one direction or in both. A rate of 0 means no limit.
type Throttle struct {
	MBps             *float64 // mbps, in MiB a second; a bps option is read into it too
	MBpsBurst        *float64 // mbps_max; needs MBps
	MBpsBurstSeconds *int     // bps_max_length; needs MBpsBurst
	IOPS             *int     // iops
	IOPSBurst        *int     // iops_max
	IOPSBurstSeconds *int     // iops_max_length; needs IOPSBurst
}

// Options returns the options that the drive sets. One whose text does not fit its type is unset; see [Drive.Option].
func (d Drive) Options() Options {
	var o Options
	for _, f := range o.fields() {
		if text, ok := d.Option(f.name); ok {
			f.value.read(text)
		} else if text, ok := d.Option(bytesName(f.name)); ok {
			if bytes, err := strconv.ParseInt(text, 10, 64); err == nil {
				f.value.read(formatDecimal(float64(bytes) / float64(MiB)))
			}
		}
	}
	return o
}

// With returns the drive with the options that o sets, and without those that it clears. Every other byte stays, as
// does an option that already has the value in another spelling. It refuses a value or an option that the slot does
// not take; rules that span options are left to [Drive.Validate].
func (d Drive) With(o Options) (Drive, error) {
	edited, err := d.with(o)
	if err != nil {
		return Drive{}, invalidf("%s: %w", d.slot, err)
	}
	return edited, nil
}

func (d Drive) with(o Options) (_ Drive, err error) {
	if d.File() == "" {
		return d, errNoFile
	}
	for _, name := range o.Clear {
		if canonical(name) == "file" {
			return d, fmt.Errorf("clearing %q would leave the drive without its volume", name)
		}
		d = d.without(canonical(name))
	}
	for _, f := range o.fields() {
		text, set := f.value.text()
		if !set {
			continue
		}
		if slices.ContainsFunc(o.Clear, func(name string) bool { return canonical(name) == f.name }) {
			return d, fmt.Errorf("%s is both set and cleared", f.name)
		}
		if d, err = d.set(f, text); err != nil {
			return d, err
		}
	}
	return d, nil
}

func (d Drive) set(f field, text string) (_ Drive, err error) {
	old, had := d.Option(f.name)
	if had && f.value.means(old) {
		return d, nil
	}
	if err := checkOption(d.slot.Bus(), f.name, text); err != nil {
		return d, err
	}
	if _, spelt := propstr.Get(d.text, f.name, ""); !spelt {
		d = d.without(f.name)
	}
	d.text, err = propstr.Set(d.text, f.name, text, "")
	return d, err
}

// without removes an option in all its spellings.
func (d Drive) without(name string) Drive {
	for key := range propstr.All(d.text) {
		if canonical(key) == name || key != "" && key == bytesName(name) {
			d.text = propstr.Delete(d.text, key, "")
		}
	}
	return d
}

// bytesName returns the name of the same rate in bytes a second, or "". It is never written: the server turns any
// value of it into no limit.
func bytesName(name string) string {
	if name == "mbps" || name == "mbps_rd" || name == "mbps_wr" {
		return name[1:]
	}
	return ""
}

// field ties an option's name to its place in an Options.
type field struct {
	name  string
	value fieldValue
}

type fieldValue interface {
	text() (text string, set bool)
	read(text string)
	means(text string) bool // for a value that is set: is text a spelling of it?
}

func (o *Options) fields() [44]field {
	return [...]field{
		{"media", word[Media]{&o.Media}},
		{"format", word[Format]{&o.Format}},
		{"cache", word[Cache]{&o.Cache}},
		{"aio", word[AIO]{&o.AIO}},
		{"discard", discard{&o.Discard}},
		{"detect_zeroes", flag{&o.DetectZeroes}},
		{"rerror", word[ErrorAction]{&o.ReadError}},
		{"werror", word[ErrorAction]{&o.WriteError}},
		{"backup", flag{&o.Backup}},
		{"replicate", flag{&o.Replicate}},
		{"shared", flag{&o.Shared}},
		{"snapshot", flag{&o.Snapshot}},
		{"serial", escaped{&o.Serial}},
		{"ssd", flag{&o.SSD}},
		{"wwn", word[string]{&o.WWN}},
		{"iothread", flag{&o.IOThread}},
		{"ro", flag{&o.ReadOnly}},
		{"model", escaped{&o.Model}},
		{"queues", count{&o.Queues}},
		{"scsiblock", flag{&o.SCSIBlock}},
		{"vendor", word[string]{&o.Vendor}},
		{"product", word[string]{&o.Product}},
		{"mbps", rate{&o.Total.MBps}},
		{"mbps_max", rate{&o.Total.MBpsBurst}},
		{"bps_max_length", count{&o.Total.MBpsBurstSeconds}},
		{"iops", count{&o.Total.IOPS}},
		{"iops_max", count{&o.Total.IOPSBurst}},
		{"iops_max_length", count{&o.Total.IOPSBurstSeconds}},
		{"mbps_rd", rate{&o.Read.MBps}},
		{"mbps_rd_max", rate{&o.Read.MBpsBurst}},
		{"bps_rd_max_length", count{&o.Read.MBpsBurstSeconds}},
		{"iops_rd", count{&o.Read.IOPS}},
		{"iops_rd_max", count{&o.Read.IOPSBurst}},
		{"iops_rd_max_length", count{&o.Read.IOPSBurstSeconds}},
		{"mbps_wr", rate{&o.Write.MBps}},
		{"mbps_wr_max", rate{&o.Write.MBpsBurst}},
		{"bps_wr_max_length", count{&o.Write.MBpsBurstSeconds}},
		{"iops_wr", count{&o.Write.IOPS}},
		{"iops_wr_max", count{&o.Write.IOPSBurst}},
		{"iops_wr_max_length", count{&o.Write.IOPSBurstSeconds}},
		{"efitype", word[EFIType]{&o.EFIType}},
		{"pre-enrolled-keys", flag{&o.PreEnrolledKeys}},
		{"ms-cert", word[string]{&o.MSCert}},
		{"version", word[TPMVersion]{&o.TPMVersion}},
	}
}

type word[T ~string] struct{ p *T }

func (w word[T]) text() (string, bool)   { return string(*w.p), *w.p != "" }
func (w word[T]) read(text string)       { *w.p = T(text) }
func (w word[T]) means(text string) bool { return string(*w.p) == text }

type escaped struct{ p *string }

func (e escaped) text() (string, bool) {
	return strings.ReplaceAll(url.QueryEscape(*e.p), "+", "%20"), *e.p != ""
}
func (e escaped) read(text string)       { *e.p = unescape(text) }
func (e escaped) means(text string) bool { return *e.p == unescape(text) }

// unescape keeps text with a stray "%", which the server accepts.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

type flag struct{ p **bool }

func (f flag) text() (string, bool)   { return formatPointer(*f.p, either("1", "0")) }
func (f flag) read(text string)       { *f.p = pointerIf(propstr.Bool(text)) }
func (f flag) means(text string) bool { return holds(*f.p, text, propstr.Bool) }

type discard struct{ p **bool }

func (d discard) text() (string, bool)   { return formatPointer(*d.p, either("on", "ignore")) }
func (d discard) read(text string)       { *d.p = pointerIf(parseDiscard(text)) }
func (d discard) means(text string) bool { return holds(*d.p, text, parseDiscard) }

func parseDiscard(text string) (on, ok bool) { return text == "on", text == "on" || text == "ignore" }

type count struct{ p **int }

func (c count) text() (string, bool)   { return formatPointer(*c.p, strconv.Itoa) }
func (c count) read(text string)       { *c.p = pointerIf(parseCount(text)) }
func (c count) means(text string) bool { return holds(*c.p, text, parseCount) }

func parseCount(text string) (int, bool) {
	n, err := strconv.Atoi(text)
	return n, err == nil
}

type rate struct{ p **float64 }

func (r rate) text() (string, bool)   { return formatPointer(*r.p, formatDecimal) }
func (r rate) read(text string)       { *r.p = pointerIf(parseDecimal(text)) }
func (r rate) means(text string) bool { return holds(*r.p, text, parseDecimal) }

func parseDecimal(text string) (float64, bool) {
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil && decimal.MatchString(text)
}

func formatDecimal(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }

func either(yes, no string) func(bool) string {
	return func(b bool) string {
		if b {
			return yes
		}
		return no
	}
}

func formatPointer[T any](p *T, format func(T) string) (string, bool) {
	if p == nil {
		return "", false
	}
	return format(*p), true
}

func pointerIf[T any](value T, ok bool) *T {
	if !ok {
		return nil
	}
	return new(value)
}

func holds[T comparable](p *T, text string, parse func(string) (T, bool)) bool {
	value, ok := parse(text)
	return ok && value == *p
}
