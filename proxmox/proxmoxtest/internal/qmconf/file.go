package qmconf

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// File is a guest's configuration file. Edit a Clone and Settle it, as the server reads, edits and writes the file.
type File struct {
	Props                      // the current values
	Pending   Props            // values that wait for a restart
	Deletes   map[string]bool  // keys whose removal waits, and whether it was forced
	Snapshots map[string]Props // by name
	Stale     Props            // cloud-init settings as the drive still has them; "" for one that it lacks
	Schema    *Schema
}

// NewFile returns a file that holds a copy of values.
func (s *Schema) NewFile(values Props) *File {
	f := &File{Props{}, Props{}, map[string]bool{}, map[string]Props{}, Props{}, s}
	maps.Copy(f.Props, values)
	return f
}

// Clone returns a deep copy.
func (f *File) Clone() *File {
	clone := f.Schema.NewFile(f.Props)
	maps.Copy(clone.Pending, f.Pending)
	maps.Copy(clone.Deletes, f.Deletes)
	maps.Copy(clone.Stale, f.Stale)
	for name, snapshot := range f.Snapshots {
		clone.Snapshots[name] = maps.Clone(snapshot)
	}
	return clone
}

// With returns a copy in which one current value is changed or, if empty, removed.
func (f *File) With(key, value string) *File {
	clone := f.Clone()
	if clone.Props[key] = value; value == "" {
		delete(clone.Props, key)
	}
	return clone
}

// Digest returns a SHA-1 that covers every section.
func (f *File) Digest() string {
	// fmt prints maps in key order.
	return sha1Hex(fmt.Sprintf("%q %q %v %q %q", f.Props, f.Pending, f.Deletes, f.Snapshots, f.Stale))
}

func sha1Hex(text string) string {
	sum := sha1.Sum([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Settle changes the values that differ from old as writing the file and reading it back would.
func (f *File) Settle(old *File) error {
	if sockets := f.Props["smp"]; sockets != "" && !f.On("sockets") {
		f.Props["sockets"] = sockets
		delete(f.Props, "cores")
	}
	delete(f.Props, "smp")
	if text := f.Props["description"]; text == "" || (f.Schema.container && f.Schema.Description(text) == "") {
		delete(f.Props, "description")
	}
	if err := errors.Join(f.settle(f.Props, old.Props), f.settle(f.Pending, old.Pending)); err != nil {
		return err
	}
	maps.DeleteFunc(f.Props, func(key, volume string) bool {
		if Family(key) != "unused" {
			return false
		}
		return f.Attaches(f.Props, volume, "") || (!f.Schema.container && f.Attaches(f.Pending, volume, ""))
	})
	return nil
}

func (f *File) settle(section, old Props) error {
	for key, value := range section {
		if was, ok := old[key]; ok && was == value {
			continue
		}
		if key == RawKey {
			continue
		}
		if key == "description" && f.Schema.container {
			section[key] = f.Schema.Description(value)
			continue
		}
		if key == "description" {
			section[key] = strings.TrimRightFunc(value, unicode.IsSpace)
			continue
		}
		if f.Schema.container && strings.Contains(value, "\n") {
			return fmt.Errorf("detected invalid newline inside property '%s'", key)
		}
		if strings.ContainsAny(value, "\r\n") {
			return fmt.Errorf("unable to parse value of '%s' - property contains a line feed", key)
		}
		if value = strings.TrimSpace(value); value == "" {
			value = " "
		}
		if n, err := strconv.Atoi(value); err == nil && f.Schema.Kind(key) == Integer {
			value = strconv.Itoa(n)
		}
		section[key] = value
		if _, problem := f.Schema.Check(key, value); problem != "" && key != "lock" {
			delete(section, key)
		}
	}
	return nil
}

// Drive parses the current value of a key.
func (f *File) Drive(key string) (Drive, bool) {
	if !f.Has(key) {
		return Drive{}, false
	}
	return f.Schema.ParseDrive(key, f.Props[key])
}

// Option parses the current value of a key that holds a property string. It is nil when the key is not set.
func (f *File) Option(key string) Props {
	if !f.Has(key) {
		return nil
	}
	props, _ := f.Schema.Parse(key, f.Props[key])
	return props
}

// Drives yields the readable drives of one section in key order, without the unused ones.
func (f *File) Drives(section Props) iter.Seq2[string, Drive] {
	return func(yield func(string, Drive) bool) {
		for _, key := range section.Keys() {
			if !IsSlot(key) && !IsMount(key) {
				continue
			}
			if drive, ok := f.Schema.ParseDrive(key, section[key]); ok && !yield(key, drive) {
				return
			}
		}
	}
}

// Attaches reports whether a section has the volume in a slot other than skip.
func (f *File) Attaches(section Props, volume, skip string) bool {
	for key, drive := range f.Drives(section) {
		if key != skip && drive.File() == volume {
			return true
		}
	}
	return false
}

// InUse reports whether a snapshot, or a slot other than skip, has the volume.
func (f *File) InUse(volume, skip string) bool {
	return f.InSnapshot(volume) || f.Attaches(f.Props, volume, skip)
}

// InSnapshot reports whether a snapshot has the volume.
func (f *File) InSnapshot(volume string) bool {
	for _, snapshot := range f.Snapshots {
		if f.Attaches(snapshot, volume, "") {
			return true
		}
	}
	return false
}

// RenameVolume changes every reference to a volume.
func (f *File) RenameVolume(from, to string) {
	for _, ref := range f.References() {
		if ref.File() != from {
			continue
		}
		section := f.Props
		if ref.Pending {
			section = f.Pending
		} else if ref.Snapshot != "" {
			section = f.Snapshots[ref.Snapshot]
		}
		ref.Props["file"] = to
		section[ref.Key] = ref.String()
	}
}

// NoteStale records which settings of the cloud-init drive have changed since before, and what the drive still holds.
func (f *File) NoteStale(before Props) {
	if f.CloudInitSlot(f.Props, "") == "" {
		return
	}
	for _, key := range slices.Concat(before.Keys(), f.Keys()) {
		if !f.Schema.IsCloudInit(key) && key != "name" && Family(key) != "net" {
			continue
		}
		if !f.Stale.Has(key) {
			f.Stale[key] = before[key]
		}
		if f.Stale[key] == f.Props[key] {
			delete(f.Stale, key)
		}
	}
}

// Reference is one mention of a volume, path or empty tray in a file.
type Reference struct {
	Drive
	Key      string // a slot, unusedN or vmstate
	Snapshot string // the snapshot that holds it, if any
	Pending  bool
}

// Attached reports whether the reference is in a slot of the current configuration.
func (r Reference) Attached() bool {
	return r.Snapshot == "" && !r.Pending && (IsSlot(r.Key) || IsMount(r.Key))
}

// References lists every mention of a volume: the current ones first, then pending ones, then those of snapshots.
func (f *File) References() []Reference {
	var all []Reference
	add := func(section Props, snapshot string, pending bool) {
		for key, drive := range f.Drives(section) {
			all = append(all, Reference{drive, key, snapshot, pending})
		}
		for _, key := range section.Keys() {
			if key == "vmstate" || Family(key) == "unused" {
				all = append(all, Reference{Drive{Props{"file": section[key]}}, key, snapshot, pending})
			}
		}
	}
	add(f.Props, "", false)
	add(f.Pending, "", true)
	for _, name := range slices.Sorted(maps.Keys(f.Snapshots)) {
		add(f.Snapshots[name], name, false)
	}
	return all
}

// AddUnused lists a volume under the lowest free unusedN, unless it is listed already.
func (f *File) AddUnused(volume string) {
	for key, value := range f.Props {
		if value == volume && Family(key) == "unused" {
			return
		}
	}
	for i := 0; ; i++ {
		if key := "unused" + strconv.Itoa(i); !f.Has(key) {
			f.Props[key] = volume
			return
		}
	}
}

// DropNoOps forgets pending changes that would change nothing.
func (f *File) DropNoOps() {
	maps.DeleteFunc(f.Pending, func(key, value string) bool { return f.Has(key) && f.Props[key] == value })
	maps.DeleteFunc(f.Deletes, func(key string, _ bool) bool { return !f.Has(key) })
}

// CloudInitSlot returns the slot, other than skip, in which a section has a cloud-init drive, or "".
func (f *File) CloudInitSlot(section Props, skip string) string {
	for key, drive := range f.Drives(section) {
		if key != skip && drive.IsCloudInit() {
			return key
		}
	}
	return ""
}

// BootOrder returns the devices of "boot: order=". It is empty with the legacy syntax.
func (f *File) BootOrder() []string { return Split(f.Option("boot")["order"]) }

// BootDisks returns the slots that the guest may boot from, in either syntax.
func (f *File) BootDisks() []string {
	if boot := f.Option("boot"); boot == nil || boot.Has("legacy") {
		return Split(f.Props["bootdisk"])
	}
	return slices.DeleteFunc(f.BootOrder(), func(device string) bool { return !IsSlot(device) })
}

// BootDiskSize returns the size= of the first boot disk, or 0.
func (f *File) BootDiskSize() int64 {
	for _, slot := range f.BootDisks() {
		if drive, ok := f.Drive(slot); ok && !drive.IsCDROM() {
			return drive.Size()
		}
	}
	return 0
}

// DefaultBootOrder returns the first disk, the first CD-ROM and the first NIC.
func (f *File) DefaultBootOrder() []string {
	var order []string
	for _, cdrom := range []bool{false, true} {
		for _, slot := range slots[:len(slots)-2] {
			if drive, ok := f.Drive(slot); ok && drive.IsCDROM() == cdrom {
				order = append(order, slot)
				break
			}
		}
	}
	nics := numbered("net", 32)
	if i := slices.IndexFunc(nics, f.Has); i >= 0 {
		order = append(order, nics[i])
	}
	return order
}

// Int returns the value of an integer key, or fallback.
func (p Props) Int(key string, fallback int) int {
	if n, err := strconv.Atoi(p[key]); err == nil {
		return n
	}
	return fallback
}

// MemoryMiB returns the configured memory.
func (f *File) MemoryMiB() int { return f.Option("memory").Int("current", 512) }

// CPUs returns sockets times cores.
func (f *File) CPUs() int { return f.Int("sockets", 1) * f.Int("cores", 1) }

// Hotplugs reports whether the guest takes changes of a kind ("disk", "network", …) while it runs.
func (f *File) Hotplugs(feature string) bool {
	features := f.Props["hotplug"]
	if features == "" || features == "1" {
		features = "network,disk,usb"
	}
	return slices.Contains(Split(features), feature)
}

// IsWindows reports whether an ostype is a version of Windows.
func IsWindows(ostype string) bool { return strings.HasPrefix(ostype, "w") }
