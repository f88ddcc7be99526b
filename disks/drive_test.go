package disks_test

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
)

func parse(t testing.TB, key, value string) disks.Drive {
	t.Helper()
	drive, err := disks.Parse(key, value)
	require.NoError(t, err)
	return drive
}

func TestEveryKindIsRecognised(t *testing.T) {
	for _, c := range []struct {
		value     string
		kind      disks.Kind
		hasVolume bool
	}{
		{"lvm:vm-1-disk-0,size=2G", disks.KindVolume, true},
		{"size=2G,volume=dir:1/vm-1-disk-0.raw", disks.KindVolume, true},
		{"zfs:base-9-disk-0/vm-1-disk-0", disks.KindLinkedClone, true},
		{"dir:9/base-9-disk-0.raw/1/vm-1-disk-0.qcow2", disks.KindLinkedClone, true},
		{"lvm:0.5", disks.KindAllocation, false},
		{"lvm:0,import-from=dir:import/a.raw", disks.KindImport, false},
		{"/dev/disk/by-id/usb-0:0", disks.KindPassthrough, false},
		{"dir:iso/vm-1-cloudinit.iso,media=cdrom", disks.KindISO, true},
		{"dir:iso/old.ISO", disks.KindISO, true},
		{"none,media=cdrom", disks.KindEmptyTray, false},
		{"cdrom,media=cdrom", disks.KindHostCDROM, false},
		{"lvm:cloudinit", disks.KindCloudInit, false},
		{"dir:1/vm-1-cloudinit.qcow2,media=cdrom", disks.KindCloudInit, true},
		{"vm-1-disk-0", disks.KindUnreadable, false},
	} {
		drive := parse(t, "ide0", c.value)
		_, hasVolume := drive.Volume()
		assert.Equal(t, c.kind, drive.Kind(), c.value)
		assert.Equal(t, c.hasVolume, hasVolume, c.value)
	}
	size, _ := parse(t, "ide0", "lvm:0.001").AllocationSize()
	assert.Equal(t, 1049*disks.KiB, size)
}

func TestStoredSizesAreReadAsTheServerReadsThem(t *testing.T) {
	for text, want := range map[string]disks.Size{"32": 32, "2.2G": 2362232012, "4MiB": 4 * mib, "0T": 0, "1.9": 1} {
		size, ok := parse(t, "scsi0", "ab:c,size="+text).Size()
		assert.True(t, ok, text)
		assert.Equal(t, want, size, text)
	}
	for _, text := range []string{"", "32g", "32GB", ".5G", "99999999999T"} {
		_, ok := parse(t, "scsi0", "ab:c,size="+text).Size()
		assert.False(t, ok, text)
	}
}

func TestValidateNamesTheFault(t *testing.T) {
	for line, want := range map[string]string{
		"scsi0 ab:c,future=1":               `"future" is not a drive option`,
		"virtio0 ab:c,ssd=1":                "virtio drives have no option ssd",
		"scsi0 ab:c,discard=1":              "must be one of on, ignore",
		"scsi0 ab:c,volume=ab:d":            "file is given twice",
		"scsi0 ab:c,size=":                  "needs a value",
		"scsi0 ab:c,queues=1":               "at least 2",
		"scsi0 ab:c,mbps=0,mbps_max=2":      "mbps_max needs mbps",
		"scsi0 ab:c,mbps=0.0,mbps_rd=2":     "exclude each other",
		"scsi0 ab:c,bps=0,mbps_wr=2":        "exclude each other",
		"scsi0 ab:c,iops_rd_length=2":       "iops_rd_max_length needs iops_rd_max",
		"ide2 none,media=cdrom,snapshot=on": "media=cdrom excludes",
		"virtio0 none,media=cdrom":          "cannot be a CD-ROM",
		"tpmstate0 ab:c,format=qed":         "one of raw, qcow2, vmdk",
		"unused0 /dev/sdb":                  "must be a volume ID",
	} {
		key, value, _ := strings.Cut(line, " ")
		assert.ErrorContains(t, parse(t, key, value).Validate(), want, line)
	}
	for _, value := range []string{"ab:c,mbps=0,mbps_rd=2", "ab:c,bps=1,mbps_max=2", "ab:c,iops_max=2", ",ab:c, ,cyls=x,cyls=y"} {
		assert.NoError(t, parse(t, "scsi0", value).Validate(), value)
	}
}

func TestUnsetDiffersFromFalse(t *testing.T) {
	drive := parse(t, "scsi0", "ab:c,backup=No,discard=ignore,serial=a%20b,iops_rd_length=3,bps_wr=1572864,ssd=maybe")
	assert.Equal(t, disks.Options{
		Backup: new(false), Discard: new(false), Serial: "a b",
		Read: disks.Throttle{IOPSBurstSeconds: new(3)}, Write: disks.Throttle{MBps: new(1.5)},
	}, drive.Options())
}

func TestEveryOptionIsReadAndWrittenUnderItsOwnName(t *testing.T) {
	covered := map[string]bool{"Clear": true}
	for key, options := range map[string]string{
		"scsi0": "media=disk,format=raw,cache=none,aio=native,discard=on,detect_zeroes=0,rerror=stop,werror=enospc," +
			"backup=0,replicate=1,shared=0,snapshot=1,serial=s,ssd=1,wwn=0x5000c500a1b2c3d4,iothread=0,ro=1,queues=4," +
			"scsiblock=0,vendor=v,product=p,mbps=1.5,mbps_max=2,bps_max_length=3,iops=4,iops_max=5,iops_max_length=6",
		"ide0": "model=m,mbps_rd=1,mbps_rd_max=2,bps_rd_max_length=3,iops_rd=4,iops_rd_max=5,iops_rd_max_length=6," +
			"mbps_wr=7,mbps_wr_max=8,bps_wr_max_length=9,iops_wr=10,iops_wr_max=11,iops_wr_max_length=12",
		"efidisk0":  "efitype=4m,pre-enrolled-keys=1,ms-cert=2023k",
		"tpmstate0": "version=v2.0",
	} {
		read := parse(t, key, "ab:c,"+options).Options()
		written, err := parse(t, key, "ab:c").With(read)
		require.NoError(t, err)
		assert.Equal(t, "ab:c,"+options, written.String())
		require.NoError(t, written.Validate())
		for field, value := range reflect.ValueOf(read).Fields() {
			covered[field.Name] = covered[field.Name] || !value.IsZero()
		}
	}
	for name, ok := range covered {
		assert.True(t, ok, name)
	}
}

func TestAnEditChangesOnlyWhatItNames(t *testing.T) {
	for _, c := range []struct {
		before string
		edit   disks.Options
		after  string
	}{
		{"size=1.5G,,file=ab:c,future=x,ssd=yes", disks.Options{Discard: new(true)}, "size=1.5G,,file=ab:c,future=x,ssd=yes,discard=on"},
		{"ab:c,ssd=yes,mbps=1.50", disks.Options{SSD: new(true), Total: disks.Throttle{MBps: new(1.5)}}, "ab:c,ssd=yes,mbps=1.50"},
		{"ab:c,ssd=yes,size=1G", disks.Options{SSD: new(false)}, "ab:c,ssd=0,size=1G"},
		{"ab:c,iops_rd_length=3", disks.Options{Read: disks.Throttle{IOPSBurstSeconds: new(4)}}, "ab:c,iops_rd_max_length=4"},
		{"ab:c,bps=1048576", disks.Options{Total: disks.Throttle{MBps: new(1.0)}}, "ab:c,mbps=1"},
		{"ab:c,cache=none,future=x,ro=1", disks.Options{Clear: []string{"cache", "future", "aio", "mbps"}}, "ab:c,ro=1"},
		{"ab:c", disks.Options{Serial: "a b,ro=1+"}, "ab:c,serial=a%20b%2Cro%3D1%2B"},
	} {
		edited, err := parse(t, "scsi0", c.before).With(c.edit)
		require.NoError(t, err)
		assert.Equal(t, c.after, edited.String())
	}
}

func TestABadEditIsRefused(t *testing.T) {
	for want, edit := range map[string]disks.Options{
		"vendor is":             {Vendor: "a,ro=1"},
		"control character":     {Product: "a\nb"},
		"cache is":              {Cache: "fast"},
		"no option model":       {Model: "m"},
		"must be a number":      {Total: disks.Throttle{MBps: new(math.NaN())}},
		"without its volume":    {Clear: []string{"volume"}},
		"both set and cleared":  {SSD: new(true), Clear: []string{"ssd"}},
		"at most 60 characters": {Serial: strings.Repeat("é", 11)},
	} {
		_, err := parse(t, "scsi0", "ab:c").With(edit)
		assert.ErrorContains(t, err, want)
	}
}

func TestSetKeepsUnreadableDrivesInSlotOrder(t *testing.T) {
	drives := map[string]string{"scsi10": "ab:c", "scsi2": "???", "scsi0": "", "unused0": "ab:d", "ide2": "ab:cloudinit"}
	config := map[string]string{"scsihw": "lsi", "vmstate": "ab:e", "boot": "order=scsi10"}
	for key, value := range drives {
		config[key] = value
	}
	set := disks.FromConfig(config)
	assert.Equal(t, drives, set.Config())

	var slots []disks.Slot
	for drive := range set.With(parse(t, "scsi3", "ab:f")).Without("unused0").All() {
		slots = append(slots, drive.Slot())
	}
	assert.Equal(t, []disks.Slot{"ide2", "scsi0", "scsi2", "scsi3", "scsi10"}, slots)
	assert.Equal(t, drives, set.Config(), "an edit makes a new set")

	free, _ := set.NextFree(disks.SCSI)
	assert.Equal(t, disks.Slot("scsi1"), free)
	_, ok := set.With(parse(t, "efidisk0", "ab:g")).NextFree(disks.EFIDisk)
	assert.False(t, ok)
	cloudInit, _ := set.CloudInit()
	assert.Equal(t, disks.Slot("ide2"), cloudInit.Slot())
}

func TestBootDiskIsFoundInBothSyntaxes(t *testing.T) {
	for _, c := range []struct {
		boot, bootdisk string
		want           disks.Slot
	}{
		{"order=net0;ide2;sata5;virtio0;scsi0", "scsi0", "virtio0"},
		{"cdn", "virtio0", "virtio0"},
		{"legacy=c", "scsi0", "scsi0"},
		{"", "scsi0", "scsi0"},
		{"cdn", "ide2", ""},
		{"order=net0", "scsi0", ""},
		{" ", "", ""},
	} {
		boot, ok := disks.FromConfig(map[string]string{
			"boot": c.boot, "bootdisk": c.bootdisk,
			"net0": "virtio", "ide2": "none,media=cdrom", "scsi0": "ab:c", "virtio0": "ab:d",
		}).Boot()
		assert.Equal(t, c.want, boot.Slot(), c)
		assert.Equal(t, c.want != "", ok, c)
	}
}

func editOneOption() string {
	drive, _ := disks.Parse("scsi0", "local-lvm:vm-100-disk-0,cache=writeback,discard=ignore,iothread=1,size=32G,ssd=1")
	drive, _ = drive.With(disks.Options{Discard: new(true)})
	return drive.String()
}

func TestParseEditPrintTakesAtMostFourAllocations(t *testing.T) {
	require.Contains(t, editOneOption(), "discard=on")
	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { editOneOption() }), 4.0)
}

func BenchmarkParseEditPrint(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		editOneOption()
	}
}

func FuzzDrive(f *testing.F) {
	f.Add("scsi0", "local:1/vm-1-disk-0.raw,iops_rd_max=2,iops_rd_length=3,bps=1,size=1.5G,serial=a%20", "a,b=c")
	f.Add("ide2", "file=local:iso/a=b.iso,,media=cdrom", "é")
	f.Add("efidisk0", "ab:0,import-from=/a,efitype=4m", "")
	f.Fuzz(func(t *testing.T, key, value, serial string) {
		if disks.Slot(key).Valid() {
			require.Equal(t, map[string]string{key: value}, disks.FromConfig(map[string]string{key: value}).Config())
		}
		drive, err := disks.Parse(key, value)
		if err != nil {
			return
		}
		require.Equal(t, value, drive.String())
		valid := drive.Validate() == nil
		size, _ := drive.Size()
		require.GreaterOrEqual(t, size, disks.Size(0))

		edited, err := drive.With(disks.Options{Serial: serial})
		if err != nil || serial == "" {
			return
		}
		want := drive.Options()
		want.Serial = serial
		require.Equal(t, want, edited.Options())
		require.Equal(t, drive.Kind(), edited.Kind())
		require.True(t, !valid || edited.Validate() == nil, "the edit broke a valid drive")
		others := func(d disks.Drive) []string {
			return slices.DeleteFunc(strings.Split(d.String(), ","), func(p string) bool { return strings.HasPrefix(p, "serial=") })
		}
		require.Equal(t, others(drive), others(edited))
	})
}
