package disks

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pvekit/pvekit/internal/propstr"
)

// MountWant says how one volume of a container should be. Like a [Want] it describes a state, and what it leaves unset
// is left alone.
//
//	{Slot: disks.RootFS, Size: 8 * disks.GiB}                   grow the root
//	{Slot: "mp0", Path: "/data", Size: 50 * disks.GiB}          have a volume, made if the slot is empty
//	{Slot: "mp1", Path: "/old", Volume: "ceph:vm-100-disk-2"}   mount an unused volume
//	{Slot: "mp1", Volume: "ceph:vm-100-disk-2", Remove: disks.Detach}
type MountWant struct {
	// Slot is [RootFS] or such as "mp0". It may be unset only to destroy an unused volume.
	Slot MountSlot

	// Path is where the container sees the volume. A new mount point needs it, and the root takes none.
	Path string

	// Size is the size of a new volume, rounded up to whole MiB. A smaller volume is grown to it.
	Size Size

	// Unlimited makes a new volume without a size, in place of Size: a plain directory on a directory storage, or a
	// subvolume without a quota on ZFS and Btrfs. It can fill its storage. It has no effect on a volume that exists.
	Unlimited bool

	// Storage is where the volume should be. A volume that is elsewhere is copied, and the old one removed. Unset, a
	// volume stays where it is, and a new one goes beside the root.
	Storage string

	// Options are the options to set. All others stay.
	Options MountOptions

	// Add allows a blank volume in an empty Slot although the container has an unused volume that no want names.
	// Without it that is refused, since the unused volume may be the one that was in this slot.
	Add bool

	// Volume names one of the container's volumes. It is mounted in Slot if it is unused, or else removed.
	Volume VolumeID

	// Remove detaches or destroys Volume. It acts only on that volume, and only in Slot or among the unused ones.
	Remove Removal
}

// MountOptions are the options of a container's volume. Nil fields are left alone.
type MountOptions struct {
	Backup    *bool // include it in backups; Proxmox leaves a mount point out by default, and always includes the root
	ReadOnly  *bool // the container cannot write to it
	ACL       *bool // POSIX access control lists; the default is the file system's
	Quota     *bool // user quotas; not in an unprivileged container, nor on ZFS
	Replicate *bool // include it in storage replication, as Proxmox does by default
	// Flags are among discard, lazytime, noatime, nodev, noexec and nosuid. An empty list that is not nil clears them.
	Flags []string
}

var mountFlags = []string{"discard", "lazytime", "noatime", "nodev", "noexec", "nosuid"}

// Validate checks what can be checked without the container. Its errors match [ErrRefused].
func (w MountWant) Validate() error {
	check := w.checkKeep
	if w.Remove != "" {
		check = w.checkRemove
	}
	if err := cmp.Or(Want{Volume: w.Volume, Storage: w.Storage}.checkNames(), check()); err != nil {
		return refuse("mount %.80s: %w", cmp.Or(string(w.Slot), string(w.Volume), "without a slot"), err)
	}
	return nil
}

func (w MountWant) checkRemove() error {
	if err := w.Remove.check(w.Volume); err != nil {
		return err
	}
	switch {
	case w.Slot == RootFS:
		return errors.New("the root goes only with the container")
	case !w.Slot.mounted() && (w.Slot != "" || w.Remove == Detach):
		return errors.New("name the slot that the volume is mounted in, from mp0 to mp255")
	case !reflect.DeepEqual(w, MountWant{Slot: w.Slot, Volume: w.Volume, Remove: w.Remove}):
		return errors.New("a removal takes only Slot and Volume")
	}
	return nil
}

func (w MountWant) checkKeep() error {
	switch {
	case !w.Slot.mounted():
		return errors.New("name the slot: rootfs, or mp0 to mp255")
	case w.Size < 0, w.Size > maxDiskSize:
		return fmt.Errorf("the size %s is negative, or over the limit of %s", w.Size, maxDiskSize)
	case w.Size > 0 && w.Size < MiB:
		return fmt.Errorf("the size is %d bytes: write %[1]d * disks.GiB if that is what you mean", int64(w.Size))
	case w.Size > 0 && w.Unlimited:
		return errors.New("a volume has either a Size or is Unlimited: set one")
	case w.Slot == RootFS && (w.path() != "" || w.Options.Backup != nil):
		return errors.New("the root takes neither Path nor Backup: it is always at / and in every backup")
	case w.Volume != "" && w.Add:
		return errors.New("an existing volume (Volume) and a new one (Add) exclude each other")
	case w.Volume != "" && w.Storage != "" && w.Storage != w.Volume.Storage():
		return errors.New("a volume gets a new ID on another storage: mount it first, then set Storage in place of Volume")
	}
	for _, flag := range w.Options.flags() {
		if !slices.Contains(mountFlags, flag) {
			return fmt.Errorf("the flag %.40q is not one of %s", flag, strings.Join(mountFlags, ", "))
		}
	}
	return w.checkPath()
}

const maxMountPath = 4096

func (w MountWant) checkPath() error {
	text := strings.TrimSpace(w.Path)
	switch {
	case text == "", w.Slot == RootFS:
		return nil
	case len(text) > maxMountPath:
		return fmt.Errorf("the path is longer than %d bytes", maxMountPath)
	case !strings.HasPrefix(text, "/"), slices.Contains(strings.Split(text, "/"), ".."), w.path() == "/":
		return fmt.Errorf(`the path %.200q must start with "/", lie below it, and have no ".."`, text)
	case !utf8.ValidString(text), strings.ContainsAny(text, ",="), strings.ContainsFunc(text, unicode.IsControl):
		return fmt.Errorf(`the path %.200q must be text without ",", "=" or a control character`, text)
	case w.path() != strings.TrimSpace(w.path()):
		return fmt.Errorf("the path %.200q ends in a blank, which Proxmox may drop", text)
	}
	return nil
}

// path returns the wanted path in its shortest form, or "" if none is wanted.
func (w MountWant) path() string {
	path := cleanMountPath(strings.TrimSpace(w.Path))
	if w.Slot == RootFS && path == "/" {
		return ""
	}
	return path
}

func (o MountOptions) flags() []string { return flagSet(strings.ToLower(strings.Join(o.Flags, ";"))) }

func flagSet(list string) []string {
	return slices.Compact(slices.Sorted(slices.Values(propstr.List(list))))
}

// edit returns m with the wanted path and options, and a description of each change. An option that already means
// what is wanted keeps its text, and so does a default that is left out. The want must be valid.
func (w MountWant) edit(m Mount) (Mount, []string) {
	var changes []string
	set := func(name, value string) {
		if value == "" {
			m.text = propstr.Delete(m.text, name, "volume")
			changes = append(changes, "no "+name)
			return
		}
		m.text, _ = propstr.Set(m.text, name, value, "volume")
		changes = append(changes, name+"="+value)
	}
	if path := w.path(); path != "" && path != m.Path() {
		set("mp", path)
	}
	for _, option := range []struct {
		name, standard string
		want           *bool
	}{
		{"acl", "", w.Options.ACL}, {"backup", "0", w.Options.Backup}, {"quota", "0", w.Options.Quota},
		{"replicate", "1", w.Options.Replicate}, {"ro", "0", w.Options.ReadOnly},
	} {
		text, _ := m.Option(option.name)
		on, known := propstr.Bool(cmp.Or(text, option.standard))
		switch {
		case option.want == nil, known && on == *option.want:
		case *option.want:
			set(option.name, "1")
		default:
			set(option.name, "0")
		}
	}
	flags, _ := m.Option("mountoptions")
	if w.Options.Flags != nil && !slices.Equal(flagSet(flags), w.Options.flags()) {
		set("mountoptions", strings.Join(w.Options.flags(), ";"))
	}
	return m, changes
}

// allocation is the request for a new volume. Proxmox takes GiB there, and drops what is less than a MiB.
func allocation(storage string, size Size) string {
	return storage + ":" + strconv.FormatFloat(float64(size.roundUp(MiB))/float64(GiB), 'f', -1, 64)
}

// checkMountWants checks each want, and that no two name one slot or one volume.
func checkMountWants(wants []MountWant) error {
	if len(wants) > maxWants {
		return refuse("%d wants are more than the limit of %d", len(wants), maxWants)
	}
	named := map[string]bool{}
	for _, w := range wants {
		if err := w.Validate(); err != nil {
			return err
		}
		for _, name := range []string{string(w.Slot), string(w.Volume)} {
			if name != "" && named[name] {
				return refuse("two wants name %s: merge them, or apply one and then the other", name)
			}
			named[name] = true
		}
	}
	return nil
}
