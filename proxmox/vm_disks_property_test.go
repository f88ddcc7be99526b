package proxmox_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// diskCase is a VM, wants for it, and what must become of each disk. The fates are drawn first and the wants derived
// from them, so the planner has no part in saying what is right.
type diskCase struct {
	Config   map[string]string
	Want     []disks.Want
	Fates    []diskFate
	Boot     disks.Slot // afterwards; unset if the boot disk is removed or the VM names none
	Refused  bool       // one want cannot be met, so nothing may change
	Running  bool
	TaskTime time.Duration
	Cuts     []diskCut
}

type diskFate struct {
	Volume    disks.VolumeID // before; unset for a new disk
	Slot      disks.Slot     // afterwards; unset for unused or destroyed
	Storage   string         // afterwards
	Serial    string         // follows the data to another storage
	Size      disks.Size     // afterwards, at least
	NoBackup  bool
	Untouched bool
	Destroyed bool
}

// diskCut kills the caller at a request, before or after the server has handled it.
type diskCut struct {
	Request int
	Handled bool
}

type diskCaseBuilder struct {
	*rapid.T
	diskCase
	free []disks.Slot
}

func drawOne[T any](b *diskCaseBuilder, values ...T) T {
	return rapid.SampledFrom(values).Draw(b.T, "choice")
}

func (b *diskCaseBuilder) slot() disks.Slot {
	slot := b.free[0]
	b.free = b.free[1:]
	return slot
}

func (b *diskCaseBuilder) storage() string { return drawOne(b, "local-lvm", "ceph", "zfs", "nfs") }

func (b *diskCaseBuilder) volume(owner, n int) disks.VolumeID {
	storage := b.storage()
	if storage == "nfs" {
		return disks.VolumeID(fmt.Sprintf("nfs:%d/vm-%[1]d-disk-%d.qcow2", owner, n))
	}
	return disks.VolumeID(fmt.Sprintf("%s:vm-%d-disk-%d", storage, owner, n))
}

func drawDiskCase(t *rapid.T) diskCase {
	b := &diskCaseBuilder{T: t, diskCase: diskCase{Config: map[string]string{"net0": "virtio,bridge=vmbr0", "ide2": "none,media=cdrom"}}}
	for _, name := range strings.Fields("ide0 ide1 sata0 sata1 sata2 scsi0 scsi1 scsi2 scsi3 scsi4 scsi10 virtio0 virtio1 virtio2") {
		b.free = append(b.free, disks.Slot(name))
	}
	b.free = rapid.Permutation(b.free).Draw(t, "slots")
	for n := range drawOne(b, 3, 2, 4, 1) {
		b.attached(n)
	}
	for n := range drawOne(b, 1, 0, 2) {
		b.unused(n)
	}
	for range drawOne(b, 1, 0, 2) {
		b.fresh()
	}
	if drawOne(b, true, false) {
		b.foreign()
	}
	b.Want = rapid.Permutation(b.Want).Draw(t, "wants")
	b.Running, b.TaskTime = drawOne(b, false, false, true), drawOne(b, 0, time.Second, 40*time.Second)
	for range drawOne(b, 1, 2, 0, 3) {
		b.Cuts = append(b.Cuts, diskCut{rapid.IntRange(1, 30).Draw(t, "request"), drawOne(b, true, false)})
	}
	return b.diskCase
}

// attached adds a disk of 2G. The first is the boot disk.
func (b *diskCaseBuilder) attached(n int) {
	slot, volume := b.slot(), b.volume(100, n)
	fate := diskFate{Volume: volume, Slot: slot, Storage: volume.Storage(), Serial: fmt.Sprint("data", n), Size: 2 * disks.GiB}
	noted := drawOne(b, ",size=2G", ",size=2G", ",size=2G", ",size=1G", "")
	b.Config[string(slot)] = fmt.Sprintf("%s,serial=%s%s", volume, fate.Serial, noted)
	if slot.Bus() != disks.VirtIO {
		b.Config[string(slot)] += drawOne(b, "", ",ssd=1")
	}
	name := slot
	if n == 0 {
		name = drawOne(b, disks.Boot, slot)
		maps.Copy(b.Config, drawOne(b,
			map[string]string{"boot": "order=ide2;" + string(slot) + ";net0"},
			map[string]string{"boot": "cdn", "bootdisk": string(slot)}))
	}
	switch drawOne(b, "change", "move", "leave", "destroy", "detach", "change", "move by volume") {
	case "change":
		b.keep(disks.Want{Slot: name}, &fate)
	case "move":
		fate.Slot = b.slot()
		b.keep(disks.Want{Slot: fate.Slot, From: name}, &fate)
	case "move by volume":
		fate.Slot = b.slot()
		b.keep(disks.Want{Slot: fate.Slot, Volume: volume}, &fate)
	case "leave":
		fate.Untouched = true
	case "detach":
		fate.Slot = ""
		b.Want = append(b.Want, disks.Want{Slot: slot, Volume: volume, Remove: disks.Detach})
	case "destroy":
		fate.Slot, fate.Destroyed = "", true
		b.Want = append(b.Want, disks.Want{Slot: slot, Volume: volume, Remove: disks.Destroy})
	}
	if n == 0 {
		b.Boot = fate.Slot
	}
	b.Fates = append(b.Fates, fate)
}

// keep adds a want for a disk that stays, with any of a size, a storage and options.
func (b *diskCaseBuilder) keep(want disks.Want, fate *diskFate) {
	want.Size = drawOne(b, 3*disks.GiB, 2*disks.GiB, 0, 2*disks.GiB+1234567)
	fate.Size = max(fate.Size, want.Size)
	if want.Volume == "" && drawOne(b, false, true) {
		want.Storage = b.storage()
		fate.Storage = want.Storage
	}
	if fate.NoBackup = drawOne(b, false, true); fate.NoBackup {
		want.Options = disks.Options{Backup: new(false), Discard: drawOne(b, nil, new(true))}
	}
	b.Want = append(b.Want, want)
}

func (b *diskCaseBuilder) unused(n int) {
	key, volume := fmt.Sprint("unused", n), b.volume(100, 4+n)
	b.Config[key] = string(volume)
	fate := diskFate{Volume: volume, Storage: volume.Storage(), Size: 2 * disks.GiB}
	switch drawOne(b, "attach", "destroy", "leave") {
	case "attach":
		fate.Slot = b.slot()
		b.keep(disks.Want{Slot: fate.Slot, Volume: volume}, &fate)
	case "destroy":
		fate.Destroyed = true
		b.Want = append(b.Want, disks.Want{Slot: drawOne(b, "", disks.Slot(key)), Volume: volume, Remove: disks.Destroy})
	}
	b.Fates = append(b.Fates, fate)
}

func (b *diskCaseBuilder) fresh() {
	want := disks.Want{Slot: b.slot(), Storage: b.storage(), Add: true, Size: drawOne(b, disks.GiB, disks.GiB+1234567)}
	switch firmware := drawOne[disks.Slot](b, "efidisk0", "tpmstate0"); drawOne(b, "create", "import", "firmware") {
	case "import":
		want.Import = diskImage
	case "firmware":
		if !slices.ContainsFunc(b.Want, func(w disks.Want) bool { return w.Slot == firmware }) {
			want.Slot, want.Size = firmware, 0
		}
	}
	b.Want = append(b.Want, want)
	b.Fates = append(b.Fates, diskFate{Slot: want.Slot, Storage: want.Storage, Size: want.Size})
}

func (b *diskCaseBuilder) foreign() {
	slot, volume := b.slot(), b.volume(9999, 0)
	b.Config[string(slot)] = string(volume) + ",size=2G"
	b.Fates = append(b.Fates, diskFate{Volume: volume, Slot: slot, Storage: volume.Storage(), Untouched: true})
	if b.Refused = rapid.IntRange(0, 9).Draw(b.T, "refused") == 7; b.Refused {
		b.Want = append(b.Want, drawOne(b,
			disks.Want{Slot: slot, Size: 3 * disks.GiB}, disks.Want{Slot: slot, Volume: volume, Remove: disks.Destroy}))
	}
}

func TestNoDiskIsLostOrDuplicatedWhereverAnApplyIsCutOff(t *testing.T) {
	cases := 40
	if os.Getenv("PVEKIT_FULL") != "" {
		cases = 1000
	}
	for seed := range cases {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := rapid.Custom(drawDiskCase).Example(seed)
			t.Logf("%+v", c)
			synctest.Test(t, func(t *testing.T) { c.run(t) })
		})
	}
}

func TestEveryKindOfDiskStepSurvivesACutAtEveryRequest(t *testing.T) {
	const gib = disks.GiB
	c := diskCase{
		Config: map[string]string{
			"boot": "order=scsi0", "scsi0": "ceph:vm-100-disk-0,serial=boot,size=2G,ssd=1", "scsi1": "ceph:vm-100-disk-1",
			"scsi2": "zfs:vm-100-disk-0", "unused0": "ceph:vm-100-disk-2", "scsi3": "ceph:vm-100-disk-3,serial=data",
		},
		Want: []disks.Want{
			{Slot: "virtio0", From: disks.Boot, Storage: "zfs", Size: 3 * gib},
			{Slot: "scsi1", Volume: "ceph:vm-100-disk-1", Remove: disks.Detach},
			{Slot: "scsi2", Volume: "zfs:vm-100-disk-0", Remove: disks.Destroy},
			{Slot: "scsi3", Options: disks.Options{Backup: new(false)}},
			{Slot: "scsi4", Volume: "ceph:vm-100-disk-2"},
			{Slot: "scsi5", Size: gib},
			{Slot: "scsi6", Import: diskImage, Storage: "nfs"},
		},
		Fates: []diskFate{
			{Volume: "ceph:vm-100-disk-0", Slot: "virtio0", Storage: "zfs", Serial: "boot", Size: 3 * gib},
			{Volume: "ceph:vm-100-disk-1", Storage: "ceph"},
			{Volume: "zfs:vm-100-disk-0", Destroyed: true},
			{Volume: "ceph:vm-100-disk-3", Slot: "scsi3", Storage: "ceph", Serial: "data", NoBackup: true},
			{Volume: "ceph:vm-100-disk-2", Slot: "scsi4", Storage: "ceph"},
			{Slot: "scsi5", Storage: "zfs", Size: gib},
			{Slot: "scsi6", Storage: "nfs", Size: gib},
		},
		Boot: "virtio0",
	}
	for request, cut := 1, true; cut && !t.Failed(); request++ {
		for _, handled := range []bool{true, false} {
			if !handled && os.Getenv("PVEKIT_FULL") == "" {
				continue // but for the work that is left running, the same as a cut after the request before
			}
			c.Cuts = []diskCut{{request, handled}}
			t.Run(fmt.Sprint(c.Cuts), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { cut = c.run(t) })
			})
		}
	}
}

// run applies the wants, with a new client after each cut, and checks the result. It reports whether a cut hit.
func (c diskCase) run(t *testing.T) (wasCut bool) {
	cluster := startDiskCluster(t, c.Config, c.Running, c.TaskTime)
	before, _ := cluster.VM(diskVM.ID)
	client := simtest.Client(t, cluster)
	apply := func() (disks.Plan, error) {
		return simtest.Client(t, cluster).VMs.ApplyDisks(t.Context(), diskVM, c.Want, proxmox.ApplyDisksOptions{})
	}
	plan, err := client.VMs.ApplyDisks(t.Context(), diskVM, c.Want, proxmox.ApplyDisksOptions{DryRun: true})
	if c.Refused || c.Running && slices.ContainsFunc(plan, func(s disks.Step) bool { return s.NeedsStop }) {
		_, err = apply()
		require.ErrorIs(t, err, map[bool]error{true: disks.ErrForeign, false: proxmox.ErrRunning}[c.Refused])
		require.Empty(t, diskWrites(cluster))
		return false
	}
	require.NoError(t, err)

	for _, cut := range c.Cuts {
		wasCut = cut.during(t, cluster, c.Want)
		c.checkNothingIsLost(t, cluster)
	}
	_, err = apply()
	require.NoError(t, err)
	require.NoError(t, cluster.Idle(t.Context()))
	c.checkFates(t, cluster, before)

	writes := diskWrites(cluster)
	again, err := apply()
	require.NoError(t, err)
	assert.Empty(t, again)
	assert.Equal(t, writes, diskWrites(cluster))
	return wasCut
}

// during applies the wants with a client that dies at the cut: none of its later requests arrives.
func (cut diskCut) during(t *testing.T, cluster *proxmoxtest.Cluster, want []disks.Want) (hit bool) {
	defer cluster.ClearFaults()
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	cluster.AddFault(proxmoxtest.Fault{Nth: cut.Request, DropReply: cut.Handled, DropRequest: !cut.Handled,
		After: cut.Handled, Hook: func(proxmoxtest.Request) { kill() }})
	cluster.AddFault(proxmoxtest.Fault{Nth: cut.Request + 1, Times: 1 << 30, DropRequest: true})
	_, err := simtest.Client(t, cluster).VMs.ApplyDisks(ctx, diskVM, want, proxmox.ApplyDisksOptions{})
	synctest.Wait()
	if ctx.Err() == nil {
		require.NoError(t, err)
	}
	return ctx.Err() != nil
}

// checkNothingIsLost holds at any moment.
func (c diskCase) checkNothingIsLost(t *testing.T, cluster *proxmoxtest.Cluster) {
	vm, _ := cluster.VM(diskVM.ID)
	have := disks.FromConfig(vm.Config)
	seen := map[disks.VolumeID]bool{}
	for drive := range have.All() {
		if volume, ok := drive.Volume(); ok {
			require.False(t, seen[volume], "%s is in two slots: %v", volume, vm.Config)
			seen[volume] = true
		}
	}
	for _, fate := range c.Fates {
		if fate.Volume == "" || fate.Destroyed {
			continue
		}
		drive, found := have.Find(fate.Volume)
		if moved, ok := have.Get(fate.Slot); ok && fate.Serial != "" {
			drive, found = moved, moved.Options().Serial == fate.Serial
		}
		require.True(t, found, "%s has left the config: %v", fate.Volume, vm.Config)
		_, exists := cluster.Volume(diskVM.Node, drive.File())
		require.True(t, exists, "%s is gone", drive.File())
	}
	require.Empty(t, vm.Pending)
	require.Empty(t, vm.PendingDeletes)
}

func (c diskCase) checkFates(t *testing.T, cluster *proxmoxtest.Cluster, before proxmoxtest.VM) {
	c.checkNothingIsLost(t, cluster)
	vm, _ := cluster.VM(diskVM.ID)
	have := disks.FromConfig(vm.Config)
	expected := []string{string(diskImage)}
	for _, fate := range c.Fates {
		if fate.Destroyed {
			continue
		}
		drive, ok := have.Get(fate.Slot)
		if fate.Slot == "" {
			drive, _ = have.Find(fate.Volume)
			ok = drive.Slot().Bus() == disks.Unused
		}
		require.True(t, ok, "%+v: %v", fate, vm.Config)
		id, _ := drive.Volume()
		expected = append(expected, string(id))
		volume, _ := cluster.Volume(diskVM.Node, string(id))
		assert.Equal(t, fate.Storage, id.Storage())
		assert.True(t, fate.Storage != fate.Volume.Storage() || id == fate.Volume, "%s was replaced by %s", fate.Volume, id)
		assert.GreaterOrEqual(t, volume.SizeBytes, int64(fate.Size), id)
		assert.Equal(t, fate.NoBackup, drive.Options().Backup != nil, drive)
		assert.True(t, !fate.Untouched || drive.String() == before.Config[string(fate.Slot)], "%s was changed", drive)
	}
	var stored []string
	for _, volume := range cluster.Volumes() {
		stored = append(stored, volume.ID)
	}
	assert.ElementsMatch(t, expected, stored, "the storages hold these volumes and no others")
	boot, _ := have.Boot()
	assert.Equal(t, c.Boot, boot.Slot())
}
