package disks_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
)

const (
	ctRoot  = "local:100/vm-100-disk-0.raw"
	ctData  = "local:100/vm-100-disk-1.raw"
	ctSpare = "zfs:subvol-100-disk-0"
)

func containerWith(more map[string]string) disks.Mounts {
	config := map[string]string{"rootfs": ctRoot + ",size=4G", "mp0": ctData + ",mp=/data,future=x,size=8G", "mp1": "/srv,mp=/srv"}
	maps.Copy(config, more)
	return disks.MountsFromConfig(config)
}

func ExampleNewMountPlan() {
	have := disks.MountsFromConfig(map[string]string{"rootfs": "local-lvm:vm-100-disk-0,size=4G", "mp0": "/srv,mp=/srv"})
	plan, err := disks.NewMountPlan(100, have, []disks.MountWant{
		{Slot: disks.RootFS, Size: 8 * disks.GiB},
		{Slot: "mp1", Path: "/data", Size: 50 * disks.GiB, Options: disks.MountOptions{Backup: new(true)}},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(plan)
	// Output:
	// mp1: create 50G on local-lvm (mp=/data, backup=1)
	// rootfs: grow to 8G
}

func TestOnlyTheKeysOfVolumesAreMountSlots(t *testing.T) {
	for _, slot := range []disks.MountSlot{"rootfs", "mp0", "mp255", "unused0", "unused255"} {
		assert.True(t, slot.Valid(), slot)
		assert.Equal(t, strings.HasPrefix(string(slot), "unused"), slot.Unused(), slot)
	}
	for _, slot := range []disks.MountSlot{"", "mp", "mp256", "mp01", "MP0", "mp0\n", "unused256", "scsi0", "dev0"} {
		assert.False(t, slot.Valid() || slot.Unused(), slot)
	}
}

func TestAMountIsRead(t *testing.T) {
	have := containerWith(map[string]string{"mp2": "mp=deep//er/,volume=" + ctSpare + ",backup=yes", "mp3": "/dev/sdb,mp=/b,backup=1"})
	var got []string
	for m := range have.All() {
		volume, _ := m.Volume()
		size, _ := m.Size()
		got = append(got, fmt.Sprint(m.Slot(), " ", volume, " ", m.Path(), " ", size, " ", m.InBackups()))
	}
	assert.Equal(t, []string{
		"rootfs " + ctRoot + " / 4G true", "mp0 " + ctData + " /data 8G false", "mp1  /srv 0B false",
		"mp2 " + ctSpare + " /deep/er 0B true", "mp3  /b 0B false",
	}, got)
}

func TestMountPlans(t *testing.T) {
	spare := map[string]string{"unused0": ctSpare}
	type wants = []disks.MountWant
	for name, c := range map[string]struct {
		more  map[string]string
		want  wants
		first map[string]string // the parameters of the first step
		plan  string
	}{
		"defaults and spelling are no change": {want: wants{
			{Slot: "mp0", Path: " /data/ ", Size: 8 * disks.GiB, Storage: "local", Options: disks.MountOptions{
				Backup: new(false), Replicate: new(true), Flags: []string{},
			}},
			{Slot: disks.RootFS, Path: "/", Size: 4*disks.GiB - disks.MiB},
		}, plan: "no changes"},
		"the root keeps its size option": {
			want:  wants{{Slot: disks.RootFS, Options: disks.MountOptions{ACL: new(false), Flags: []string{"NoSuid", "noatime"}}}},
			first: map[string]string{"rootfs": ctRoot + ",size=4G,acl=0,mountoptions=noatime;nosuid"},
			plan:  "rootfs: set options (acl=0, mountoptions=noatime;nosuid) [needs the container stopped]",
		},
		"a new volume goes where the root will be, in whole MiB": {
			want:  wants{{Slot: "mp2", Path: "/a b", Size: 31*disks.MiB + 1}, {Slot: disks.RootFS, Storage: "zfs", Size: 5 * disks.GiB}},
			first: map[string]string{"volume": "rootfs", "storage": "zfs", "delete": "1"},
			plan: "rootfs: move " + ctRoot + " to zfs [needs the container stopped]\nmp2: create 32505857B on zfs (mp=/a b)\n" +
				"rootfs: grow to 5G",
		},
		"a blank volume beside an unused one is asked for": {
			more: spare, want: wants{{Slot: "mp2", Path: "/new", Size: 31*disks.MiB + 1, Add: true}},
			first: map[string]string{"mp2": "local:0.03125,mp=/new"}, plan: "mp2: create 32505857B on local (mp=/new)",
		},
		"a volume without a limit": {
			want:  wants{{Slot: "mp2", Path: "/dir", Unlimited: true}, {Slot: "mp0", Unlimited: true}},
			first: map[string]string{"mp2": "local:0,mp=/dir"}, plan: "mp2: create on local (mp=/dir)",
		},
		"attach": {
			more: spare, want: wants{{Slot: "mp2", Path: "/old", Volume: ctSpare}},
			first: map[string]string{"mp2": ctSpare + ",mp=/old"}, plan: "mp2: attach " + ctSpare + " (mp=/old)",
		},
		"destroy comes last, and frees the path": {
			want:  wants{{Slot: "mp0", Volume: ctData, Remove: disks.Destroy}, {Slot: "mp2", Path: "/data", Size: disks.GiB}},
			first: map[string]string{"delete": "mp0"},
			plan: "mp0: detach " + ctData + " [needs the container stopped]\nmp2: create 1G on local (mp=/data)\n" +
				"unused: destroy " + ctData + " [destroys data]",
		},
		"a slot that holds another volume by now is safe": {
			want: wants{{Slot: "mp0", Volume: ctSpare, Remove: disks.Destroy}}, plan: "no changes",
		},
	} {
		t.Run(name, func(t *testing.T) {
			have := containerWith(c.more)
			plan, err := disks.NewMountPlan(100, have, c.want)
			require.NoError(t, err)
			assert.Equal(t, c.plan, plan.String())
			if c.first != nil {
				params, err := plan[0].Params(have)
				require.NoError(t, err)
				assert.Equal(t, c.first, params)
			}
		})
	}
}

func TestMountPlansThatAreRefused(t *testing.T) {
	have := containerWith(map[string]string{
		"unused0": ctSpare, "mp4": "local:200/vm-200-disk-0.raw,mp=/theirs", "mp5": ctData + ",mp=/twice",
		"mp6": "local:100/subvol-100-disk-2.subvol,mp=/dir,size=0T", "mp7": "/dev/sdb,mp=/device",
	})
	for text, w := range map[string]disks.MountWant{
		"cannot shrink":             {Slot: disks.RootFS, Size: disks.GiB},
		"no size limit":             {Slot: "mp6", Size: disks.GiB},
		`"/srv", which is no`:       {Slot: "mp1", Options: disks.MountOptions{ReadOnly: new(true)}},
		`"/dev/sdb", which is no`:   {Slot: "mp7", Path: "/device"},
		"belongs to VMID 200":       {Slot: "mp4", Volume: "local:200/vm-200-disk-0.raw", Remove: disks.Detach},
		"may belong there":          {Slot: "mp2", Path: "/new", Size: disks.GiB},
		"both be mounted at /srv":   {Slot: "mp2", Path: "/srv/", Size: disks.GiB, Add: true},
		"is mounted in mp5":         {Slot: "mp0", Volume: ctData, Remove: disks.Destroy},
		"is mounted in rootfs":      {Volume: ctRoot, Remove: disks.Destroy},
		"also mounted in mp5":       {Slot: "mp0", Storage: "zfs"},
		"detach it there first":     {Slot: "mp2", Path: "/x", Volume: ctData},
		"detach that first":         {Slot: disks.RootFS, Volume: ctSpare},
		"has no volume":             {Slot: "mp2", Path: "/x", Volume: "zfs:subvol-100-disk-9"},
		"only with the container":   {Slot: disks.RootFS, Volume: ctRoot, Remove: disks.Detach},
		"name its Volume too":       {Slot: "mp0", Remove: disks.Destroy},
		"takes only Slot":           {Slot: "mp0", Volume: ctData, Remove: disks.Detach, Size: disks.GiB},
		"or is Unlimited":           {Slot: "mp0", Size: disks.GiB, Unlimited: true},
		"set Size":                  {Slot: "mp2", Path: "/x"},
		"set Path to make":          {Slot: "mp2", Size: disks.GiB},
		"set Path to mount":         {Slot: "mp2", Volume: ctSpare},
		"8 * disks.GiB":             {Slot: "mp2", Path: "/x", Size: 8},
		`must be text without ","`:  {Slot: "mp0", Path: "/x,ro=1"},
		`have no ".."`:              {Slot: "mp0", Path: "/a/../b"},
		"neither Path nor Backup":   {Slot: disks.RootFS, Options: disks.MountOptions{Backup: new(true)}},
		"not the name of a storage": {Slot: "mp0", Storage: "a,b"},
		"is not one of":             {Slot: "mp0", Options: disks.MountOptions{Flags: []string{"rw"}}},
		"name the slot":             {Slot: "unused0"},
	} {
		_, err := disks.NewMountPlan(100, have, []disks.MountWant{w})
		require.ErrorIs(t, err, disks.ErrRefused, text)
		require.ErrorContains(t, err, text)
	}
	_, err := disks.NewMountPlan(100, disks.Mounts{}, []disks.MountWant{{Slot: disks.RootFS, Storage: "local", Size: disks.GiB}})
	require.ErrorContains(t, err, "has no rootfs")
	_, err = disks.NewMountPlan(100, have, []disks.MountWant{{Slot: "mp0"}, {Slot: "mp0"}})
	require.ErrorContains(t, err, "two wants name mp0")
}

func TestAMountStepThatNoLongerFitsIsStale(t *testing.T) {
	for _, step := range []disks.MountStep{
		{Kind: disks.StepCreate, Slot: "mp0", Storage: "local", Size: disks.GiB, Path: "/x"},
		{Kind: disks.StepCreate, Slot: disks.RootFS, Storage: "local", Size: disks.GiB},
		{Kind: disks.StepAttach, Slot: "mp0", Volume: ctSpare, Path: "/x"},
		{Kind: disks.StepDestroy, Volume: ctData},
		{Kind: disks.StepDetach, Slot: "mp0", Volume: ctSpare},
		{Kind: disks.StepDetach, Slot: "mp1"},
		{Kind: disks.StepDetach, Slot: "unused0", Volume: ctSpare},
		{Kind: disks.StepSetOptions, Slot: "mp1", Path: "/x"},
		{Kind: disks.StepMoveStorage, Slot: "mp0", Volume: ctData, Storage: "local"},
	} {
		_, err := step.Params(containerWith(map[string]string{"unused0": ctSpare}))
		assert.ErrorIs(t, err, disks.ErrStale, step)
	}
}

func TestTheMountsOfANewContainer(t *testing.T) {
	root := disks.MountWant{Slot: disks.RootFS, Storage: "zfs", Size: 1536 * disks.MiB}
	data := disks.MountWant{Slot: "mp3", Path: "/data", Size: disks.TiB, Options: disks.MountOptions{Backup: new(true)}}
	mounts, err := disks.NewMounts([]disks.MountWant{data, root})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"rootfs": "zfs:1.5", "mp3": "zfs:1024,mp=/data,backup=1"}, mounts.Config())

	for _, want := range [][]disks.MountWant{
		nil, {data}, {{Slot: disks.RootFS, Storage: "zfs"}}, {root, {Slot: "mp0", Path: "/x", Volume: ctSpare}},
		{root, data, {Slot: "mp0", Path: "/data", Size: disks.GiB}},
	} {
		_, err := disks.NewMounts(want)
		assert.ErrorIs(t, err, disks.ErrRefused, want)
	}
}

// Any text comes back as it was, and an edit leaves every part that it does not name.
func FuzzMountRoundTrip(f *testing.F) {
	f.Add(ctData+",mp=/data,acl=1,mountoptions=nosuid;noatime,size=32M", "/srv")
	f.Add("mp=/a b,,volume="+ctSpare+",ro=off,ro=1,x==,size=0T\n", "/a b/")
	f.Add("/dev/sdb1,mp=/x", "")
	f.Add("\xff,=,", "/,")
	f.Fuzz(func(t *testing.T, text, path string) {
		config := map[string]string{"rootfs": text, "mp0": text}
		require.Equal(t, config, disks.MountsFromConfig(config).Config())

		have := disks.MountsFromConfig(map[string]string{"mp0": text})
		want := []disks.MountWant{{Slot: "mp0", Path: path, Options: disks.MountOptions{ReadOnly: new(true)}}}
		plan, err := disks.NewMountPlan(100, have, want)
		if err != nil || len(plan) == 0 {
			return
		}
		params, err := plan[0].Params(have)
		require.NoError(t, err)
		others := func(text string) (parts []string) {
			for part := range strings.SplitSeq(text, ",") {
				if !strings.HasPrefix(part, "ro=") && !strings.HasPrefix(part, "mp=") {
					parts = append(parts, part)
				}
			}
			return parts
		}
		require.Equal(t, others(text), others(params["mp0"]))
		plan, err = disks.NewMountPlan(100, disks.MountsFromConfig(params), want)
		require.NoError(t, err)
		require.Empty(t, plan)
	})
}
