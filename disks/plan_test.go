package disks_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
)

// vm returns the drives of VM 100, which boots from 2G in scsi0, with some "key: value" lines added or replaced.
// A line without a value removes its key.
func vm(lines ...string) disks.Set {
	config := map[string]string{
		"boot":  "order=scsi0;ide2;net0",
		"scsi0": "lvm:vm-100-disk-0,cache=writeback,size=2G,ssd=1",
		"ide2":  "none,media=cdrom",
		"net0":  "virtio",
	}
	for _, line := range lines {
		key, value, ok := strings.Cut(line, ": ")
		if config[key] = value; !ok {
			delete(config, key)
		}
	}
	return disks.FromConfig(config)
}

type wants = []disks.Want

const (
	disk1     = "lvm:vm-100-disk-1"
	csiVolume = "lvm:vm-9999-pvc-1"
	image     = "nfs:import/debian.qcow2"
	stopped   = " [needs the VM stopped]"
)

func TestPlans(t *testing.T) {
	for name, c := range map[string]struct {
		have disks.Set
		want wants
		plan []string
	}{
		"a larger size grows in place": {vm(), wants{{Slot: disks.Boot, Size: 20 * gib}}, []string{"scsi0: grow to 20G"}},
		"an equal size does nothing":   {vm(), wants{{Slot: "scsi0", Size: 2 * gib}}, nil},
		"an unset size does nothing":   {vm(), wants{{Slot: "scsi0", Storage: "lvm"}}, nil},
		"a size that the storage rounded up is equal": {
			vm("scsi1: " + disk1 + ",size=12M"), wants{{Slot: "scsi1", Size: 10737418}}, nil},
		"a missing size is measured first": {
			vm("scsi1: " + disk1), wants{{Slot: "scsi1", Size: gib}},
			[]string{"scsi1: read the size from the storage", "scsi1: grow to 1G"}},
		"a data disk goes beside the boot disk, wherever that is going": {
			vm(), wants{{Slot: "scsi1", Size: gib}, {Slot: disks.Boot, Storage: "ceph", Size: 3 * gib}},
			[]string{"scsi0: move lvm:vm-100-disk-0 to ceph", "scsi1: create 1G on ceph", "scsi0: grow to 3G"}},
		"add one": {vm(), wants{{Slot: "virtio0", Size: gib, Add: true}}, []string{"virtio0: create 1G on lvm"}},
		"a mentioned boot disk is not ambiguous": {
			vm(), wants{{Slot: "sata0", Size: gib}, {Slot: disks.Boot}}, []string{"sata0: create 1G on lvm" + stopped}},
		"a finished move is not repeated": {
			vm("boot: order=virtio0", "virtio0: "+disk1, "scsi0: "+csiVolume),
			wants{{Slot: "virtio0", From: "scsi0"}}, nil},
		"a named volume moves": {
			vm("scsi1: " + disk1), wants{{Slot: "scsi2", Volume: disk1}}, []string{"scsi2: move here from scsi1" + stopped}},
		"an empty VM gets an image, and disks beside it": {
			disks.Set{}, wants{{Slot: "scsi1", Size: gib}, {Slot: "scsi0", Import: image, Storage: "ceph", Size: 8 * gib}},
			[]string{"scsi0: import " + image + " to ceph", "scsi1: create 1G on ceph", "scsi0: grow to 8G"}},
		"an import leaves a taken slot alone": {vm(), wants{{Slot: "scsi0", Import: image}}, nil},
		"without a boot order the first disk boots": {
			vm("boot"), wants{{Slot: disks.Boot, Size: 3 * gib}}, []string{"scsi0: grow to 3G"}},
		"firmware disks have no size": {
			vm(), wants{{Slot: "tpmstate0", Size: 1}, {Slot: "efidisk0", Options: disks.Options{EFIType: disks.EFIType4M}}},
			[]string{"efidisk0: create on lvm (efitype=4m)" + stopped, "tpmstate0: create on lvm" + stopped}},
		"the format of an existing volume is left": {
			vm(), wants{{Slot: "scsi0", Options: disks.Options{Format: disks.FormatQCOW2}}}, nil},
		"a throttle applies at once": {
			vm(), wants{{Slot: "scsi0", Options: disks.Options{Total: disks.Throttle{IOPS: new(9)}}}},
			[]string{"scsi0: set options (iops=9)"}},
		"a cache mode waits for a stop": {
			vm(), wants{{Slot: "scsi0", Options: disks.Options{Clear: []string{"cache"}}}},
			[]string{"scsi0: set options (no cache)" + stopped}},
		"hot-plugging can be off": {
			vm("hotplug: network,usb"), wants{{Slot: "scsi1", Size: gib}}, []string{"scsi1: create 1G on lvm" + stopped}},
		"an unused volume is attached": {
			vm("unused3: " + disk1), wants{{Slot: "scsi1", Volume: disk1}}, []string{"scsi1: attach " + disk1}},
		"detaching keeps the data": {
			vm(), wants{{Slot: "scsi0", Volume: "lvm:vm-100-disk-0", Remove: disks.Detach}},
			[]string{"scsi0: detach lvm:vm-100-disk-0" + stopped}},
		"destroying detaches first and deletes last": {
			vm("scsi1: " + disk1), wants{{Slot: "scsi1", Volume: disk1, Remove: disks.Destroy}, {Slot: "scsi2", Size: gib}},
			[]string{"scsi1: detach " + disk1, "scsi2: create 1G on lvm", "unused0: destroy " + disk1 + " [destroys data]"}},
		"an empty list of options is no option": {
			vm(), wants{{Volume: disk1, Remove: disks.Destroy, Options: disks.Options{Clear: []string{}}}}, nil},
		"a removal spares the next disk in the slot": {
			vm("scsi1: lvm:vm-100-disk-2"), wants{{Slot: "scsi1", Volume: disk1, Remove: disks.Destroy}}, nil},
		"a removal spares the next volume with the number": {
			vm("unused0: lvm:vm-100-disk-2"), wants{{Slot: "unused0", Volume: disk1, Remove: disks.Destroy}}, nil},
		"a removal spares a wanted disk that got the old name": {
			vm("scsi2: " + disk1 + ",size=1G"),
			wants{{Slot: "scsi1", Volume: disk1, Remove: disks.Destroy}, {Slot: "scsi2", Size: gib}}, nil},
		"undeclared, foreign and unreadable drives are left alone": {
			vm("scsi1: "+disk1, "scsi2: "+csiVolume, "scsi3: ???", "unused0: lvm:vm-100-disk-5"), wants{{Slot: disks.Boot}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			for range 2 {
				plan, err := disks.NewPlan(100, c.have, c.want)
				require.NoError(t, err)
				var lines []string
				for _, step := range plan {
					lines = append(lines, step.String())
				}
				assert.Equal(t, c.plan, lines)
				slices.Reverse(c.want)
			}
		})
	}
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	data := vm("scsi1: " + disk1 + ",size=1G")
	for message, c := range map[string]struct {
		have disks.Set
		want wants
	}{
		"cannot shrink to 1G":              {vm(), wants{{Slot: disks.Boot, Size: gib}}},
		"From: disks.Boot to move":         {vm(), wants{{Slot: "virtio0", Import: image}}},
		"belongs to VMID 9999":             {vm("scsi1: " + csiVolume), wants{{Slot: "scsi1", Size: gib}}},
		"is left alone":                    {vm("unused0: " + csiVolume), wants{{Volume: csiVolume, Remove: disks.Destroy}}},
		"which is no disk":                 {vm(), wants{{Slot: "ide2", Size: gib}}},
		"(unreadable)":                     {vm("scsi1: ???"), wants{{Slot: "scsi1", Size: gib}}},
		"two wants speak of scsi0":         {vm(), wants{{Slot: disks.Boot}, {Slot: "scsi0"}}},
		"two wants speak of scsi1":         {data, wants{{Slot: "scsi1", Volume: disk1, Remove: disks.Destroy}, {Slot: "scsi1", Size: gib}}},
		"two wants name the volume":        {data, wants{{Slot: "scsi1", Volume: disk1}, {Volume: disk1, Remove: disks.Destroy}}},
		"has no boot disk":                 {vm("boot: order=net0"), wants{{Slot: disks.Boot}}},
		"would make ide0 the boot disk":    {vm("boot"), wants{{Slot: disks.Boot}, {Slot: "ide0", Size: gib}}},
		"would make scsi1 the boot disk":   {vm("boot: order=scsi1;scsi0"), wants{{Slot: disks.Boot}, {Slot: "scsi1", Size: gib}}},
		"set Size or Import":               {vm(), wants{{Slot: "scsi1"}}},
		"set Storage":                      {disks.Set{}, wants{{Slot: "scsi0", Size: gib}}},
		"cannot move here":                 {data, wants{{Slot: "scsi1", From: disks.Boot}}},
		"no disk in scsi5":                 {vm(), wants{{Slot: "scsi1", From: "scsi5"}}},
		"detach that first":                {vm("unused0: " + disk1), wants{{Slot: "scsi0", Volume: disk1}}},
		"has no volume":                    {vm(), wants{{Slot: "scsi1", Volume: disk1}}},
		"is attached at scsi1":             {data, wants{{Volume: disk1, Remove: disks.Destroy}}},
		"passed-through":                   {vm("scsi1: /dev/sdb,size=1G"), wants{{Slot: "scsi1", Size: 2 * gib}}},
		"version is v1.2":                  {vm("tpmstate0: " + disk1), wants{{Slot: "tpmstate0", Options: disks.Options{TPMVersion: disks.TPMVersion20}}}},
		"mbps_max needs mbps":              {vm(), wants{{Slot: "scsi0", Options: disks.Options{Total: disks.Throttle{MBpsBurst: new(1.0)}}}}},
		"virtio drives have no option ssd": {vm(), wants{{Slot: "virtio1", Size: gib, Options: disks.Options{SSD: new(true)}}}},
		"more than the limit":              {vm(), make(wants, 513)},
	} {
		plan, err := disks.NewPlan(100, c.have, c.want)
		assert.ErrorContains(t, err, message)
		assert.ErrorIs(t, err, disks.ErrRefused, message)
		assert.Empty(t, plan, message)
	}
}

func TestWhatAStorageAddsIsNoShrink(t *testing.T) {
	for _, c := range []struct {
		have   string
		want   disks.Size
		shrink bool
	}{
		{"3145736K", 3 * gib, false}, {"3149208K", 3 * gib, false}, {"1028M", 1025 * mib, false}, {"2272M", 2252 * mib, false},
		{"2304M", 2180 * mib, false}, {"2252M", 2 * gib, true}, {"2G", 1536 * mib, true}, {"3105M", 3 * gib, true},
	} {
		plan, err := disks.NewPlan(100, vm("scsi1: lvm:vm-100-disk-1,size="+c.have), wants{{Slot: "scsi1", Size: c.want}})
		assert.Empty(t, plan, c)
		assert.Equal(t, c.shrink, err != nil, "%v: %v", c, err)
		assert.Equal(t, c.shrink, errors.As(err, new(*disks.ShrinkError)), c)
	}
}

func TestALINSTORVolumeHasItsOwnerAtTheEnd(t *testing.T) {
	grow := wants{{Slot: "scsi1", Size: 2 * gib}}
	_, err := disks.NewPlan(100, vm("scsi1: drbd:pm-4e5f6a7b_9999,size=1G"), grow)
	assert.ErrorIs(t, err, disks.ErrForeign)
	plan, err := disks.NewPlan(100, vm("scsi1: drbd:pm-4e5f6a7b_100,size=1G"), grow)
	require.NoError(t, err)
	assert.Len(t, plan, 1)
}

func TestOnlyAnOptionThatTheGuestWouldMissNeedsAStop(t *testing.T) {
	have := vm("scsi1: lvm:vm-100-disk-1,iothread=0,size=1G")
	for want, options := range map[string]disks.Options{
		"scsi1: set options (serial=a) [needs the VM stopped]": {Serial: "a"},
		"scsi1: set options (backup=0)":                        {Backup: new(false), SSD: new(false)},
		"no changes":                                           {Backup: new(true), SSD: new(false), Clear: []string{"iothread"}},
	} {
		plan, err := disks.NewPlan(100, have, wants{{Slot: "scsi1", Options: options}})
		require.NoError(t, err)
		assert.Equal(t, want, plan.String())
	}
}

func TestRefusalsAreTyped(t *testing.T) {
	_, err := disks.NewPlan(100, vm(), wants{{Slot: disks.Boot, Size: 2*gib - 256*mib}})
	assert.Equal(t, &disks.ShrinkError{Slot: "scsi0", Have: 2 * gib, Want: 2*gib - 256*mib}, err)
	_, err = disks.NewPlan(100, vm(), wants{{Slot: "virtio0", Size: 20 * gib}})
	assert.Equal(t, &disks.AmbiguousError{Slot: "virtio0", Boot: "scsi0"}, err)
	_, err = disks.NewPlan(100, vm("scsi1: "+csiVolume), wants{{Slot: "scsi1"}})
	assert.ErrorIs(t, err, disks.ErrForeign)
}

func TestAWantIsCheckedWithoutTheVM(t *testing.T) {
	for message, want := range map[string]disks.Want{
		"is not a slot":           {Slot: "scsi99"},
		"name the slot":           {Slot: "unused0"},
		"write 20 * disks.GiB":    {Slot: "scsi0", Size: 20},
		"negative":                {Slot: "scsi0", Size: -gib},
		"name of a storage":       {Slot: "scsi0", Storage: "lvm:1,ro=1"},
		"is not a volume ID":      {Slot: "scsi0", Import: image + ",ro=1"},
		`"lvm:8" is not a volume`: {Slot: "scsi0", Volume: "lvm:8"},
		"exclude each other":      {Slot: "virtio0", From: disks.Boot, Add: true},
		"gets a new ID":           {Slot: "scsi1", Volume: disk1, Storage: "ceph"},
		"name its Volume":         {Slot: "unused0", Remove: disks.Destroy},
		"only Slot and Volume":    {Slot: "scsi1", Volume: disk1, Remove: disks.Detach, Size: gib},
		"is neither":              {Slot: "scsi1", Volume: disk1, Remove: "delete"},
		"set CD-ROMs":             {Slot: "ide0", Options: disks.Options{Media: disks.MediaCDROM}},
		"cache is":                {Slot: disks.Boot, Options: disks.Options{Cache: "fast"}},
		"needs the option":        {Slot: "tpmstate0", Import: image},
	} {
		assert.ErrorContains(t, want.Validate(), message)
		assert.ErrorIs(t, want.Validate(), disks.ErrRefused, message)
	}
}

func firstStep(t *testing.T, have disks.Set, want disks.Want) disks.Step {
	t.Helper()
	plan, err := disks.NewPlan(100, have, wants{want})
	require.NoError(t, err)
	require.NotEmpty(t, plan)
	return plan[0]
}

func TestStepsSendOnlyWhatTheyNeed(t *testing.T) {
	type params = map[string]string
	const moved = "lvm:vm-100-disk-0,cache=writeback,size=2G"
	toVirtIO := disks.Want{Slot: "virtio0", From: disks.Boot}
	for _, c := range []struct {
		have disks.Set
		want disks.Want
		sent params
	}{
		{vm(), disks.Want{Slot: disks.Boot, Size: 3*gib + 1}, params{"disk": "scsi0", "size": "3145729K"}},
		{vm(), disks.Want{Slot: "scsi1", Size: 512 * mib}, params{"scsi1": "lvm:0.5"}},
		{vm(), disks.Want{Slot: "scsi1", Import: image}, params{"scsi1": "lvm:0,import-from=" + image}},
		{vm(), toVirtIO, params{"virtio0": moved, "delete": "scsi0", "boot": "order=virtio0;ide2;net0"}},
		{vm("net0", "ide2"), toVirtIO, params{"virtio0": moved, "delete": "scsi0", "boot": "order=virtio0"}},
		{vm("boot: cdn", "bootdisk: scsi0"), toVirtIO, params{"virtio0": moved, "delete": "scsi0", "bootdisk": "virtio0"}},
		{vm("unused0: " + disk1), disks.Want{Slot: "scsi1", Volume: disk1}, params{"scsi1": disk1}},
		{vm(), disks.Want{Slot: "scsi0", Storage: "nfs", Options: disks.Options{Format: disks.FormatQCOW2}},
			params{"disk": "scsi0", "storage": "nfs", "format": "qcow2", "delete": "1"}},
		{vm("scsi0: " + moved + ",future=x"), disks.Want{Slot: "scsi0", Options: disks.Options{Discard: new(true)}},
			params{"scsi0": moved + ",future=x,discard=on"}},
	} {
		sent, err := firstStep(t, c.have, c.want).Params(c.have)
		require.NoError(t, err)
		assert.Equal(t, c.sent, sent)
	}
}

func TestAStaleStepHitsNothingElse(t *testing.T) {
	const other = "lvm:vm-100-disk-2"
	create := firstStep(t, vm(), disks.Want{Slot: "scsi1", Size: gib})
	detach := firstStep(t, vm("scsi1: "+disk1), disks.Want{Slot: "scsi1", Volume: disk1, Remove: disks.Detach})
	destroy := firstStep(t, vm("unused0: "+disk1), disks.Want{Volume: disk1, Remove: disks.Destroy})
	attach := firstStep(t, vm("unused0: "+disk1), disks.Want{Slot: "scsi2", Volume: disk1})
	for _, step := range []disks.Step{create, detach, destroy, attach} {
		_, err := step.Params(vm("scsi1: "+other, "scsi3: "+disk1, "unused0: lvm:vm-100-disk-3"))
		assert.ErrorIs(t, err, disks.ErrStale, step)
	}
	sent, err := destroy.Params(vm("unused0: "+other, "unused1: "+disk1))
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"delete": "unused1"}, sent)
}

// FuzzPlan checks that the planner ends on any config, and that its first step fits that config.
func FuzzPlan(f *testing.F) {
	f.Add("boot: cdn\nbootdisk: scsi0\nscsi1: "+disk1+",size=1G", "virtio0", "boot", "", "ceph", int64(gib), "scsi1", disk1, true)
	f.Add("unused0: "+disk1+"\nboot", "scsi1", "", disk1, "", int64(3*gib), "", csiVolume, true)
	f.Add("scsi1: size=1,volume="+disk1, "scsi1", "", "", "ceph", int64(gib), "scsi0", "lvm:vm-100-disk-0", false)
	f.Fuzz(func(t *testing.T, config, slot, from, volume, storage string, size int64, oldSlot, old string, destroy bool) {
		have := vm(strings.Split(config, "\n")...)
		want := wants{
			{Slot: disks.Slot(slot), From: disks.Slot(from), Volume: disks.VolumeID(volume), Storage: storage,
				Size: disks.Size(size), Options: disks.Options{Backup: new(false), Clear: []string{"cache"}}},
			{Slot: disks.Slot(oldSlot), Volume: disks.VolumeID(old), Remove: disks.Detach},
		}
		if destroy {
			want[1].Remove = disks.Destroy
		}
		plan, err := disks.NewPlan(100, have, want)
		if err != nil {
			require.ErrorIs(t, err, disks.ErrRefused)
			return
		}
		for i, step := range plan {
			require.True(t, !step.DestroysData || destroy && string(step.Volume) == old, step)
			if i == 0 {
				_, err := step.Params(have)
				require.NoError(t, err)
			}
		}
	})
}

func TestExceedsTakesNoRealShrinkForRounding(t *testing.T) {
	for _, c := range []struct {
		have, want disks.Size
		exceeds    bool
	}{
		{4, 1, false}, {2272, 2252, false}, {2304, 2252, false}, {10240, 10000, false},
		{48, 16, true}, {128, 1, true}, {1024, 800, true}, {2305, 2252, true},
	} {
		assert.Equal(t, c.exceeds, (c.have * disks.MiB).Exceeds(c.want*disks.MiB), "%+v", c)
	}
}
