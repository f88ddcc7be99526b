package disks_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
)

const (
	gib = disks.GiB
	mib = disks.MiB
)

func TestParseSizeReadsWhatPeopleType(t *testing.T) {
	for text, want := range map[string]disks.Size{
		"20G": 20 * gib, "20GiB": 20 * gib, "20Gi": 20 * gib, " 20 gib\r\n": 20 * gib, "020G": 20 * gib,
		"1.5T": 1536 * gib, ".5g": 512 * mib, "512m": 512 * mib, "4k": 4096, "1000B": 1000, "0": 0,
		"2.2G": 2362232012, "9007199254740993B": 9007199254740993,
	} {
		got, err := disks.ParseSize(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestParseSizeSaysWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{
		"20GB": "write 20G or 20GiB", "512mb": "write 512M or 512MiB", "20": "write 20G for GiB", "1P": "unknown unit",
		"": "like 20G", "-1G": "like 20G", "+1G": "like 20G", "1,5G": "like 20G", "1e3G": "like 20G",
		"8388608T": "too large", "0.5B": "less than one byte", strings.Repeat("9", 1000) + "G": "longer than 64",
	} {
		_, err := disks.ParseSize(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestSlotsAreExactButParsedLoosely(t *testing.T) {
	slot, err := disks.ParseSlot(" SCSI30\n")
	require.NoError(t, err)
	assert.Equal(t, disks.SCSI, slot.Bus())
	assert.Equal(t, 30, slot.Index())
	for _, text := range []string{"", "scsi", "scsihw", "scsi01", "scsi31", "scsi-1", "ide4", "efidisk1", "vmstate", "0"} {
		_, err := disks.ParseSlot(text)
		assert.ErrorContains(t, err, "is not a slot", text)
		assert.Equal(t, -1, disks.Slot(text).Index(), text)
	}
}

func TestVolumeKnowsItsOwner(t *testing.T) {
	for id, want := range map[disks.VolumeID]int{
		"lvm:vm-100-disk-0":                                     100,
		"lvm:base-9000-disk-0":                                  9000,
		"lvm:vm-9999-pvc-0a1b":                                  9999,
		"zfs:base-9000-disk-0/vm-100-disk-0":                    100,
		"dir:100/vm-100-disk-0.qcow2":                           100,
		"dir:100/vm-200-disk-0.raw":                             100,
		"dir:100/data.raw":                                      100,
		"dir:9000/base-9000-disk-0.raw/100/vm-100-disk-0.qcow2": 100,
		"dir:iso/vm-100-cloudinit.iso":                          0,
		"san:0.0.1.scsi-36001405":                               0,
	} {
		owner, ok := id.Owner()
		assert.Equal(t, want, owner, id)
		assert.Equal(t, want != 0, ok, id)
	}
	assert.Equal(t, "local", disks.VolumeID("local:iso/a:b.iso").Storage())
	assert.Equal(t, "iso/a:b.iso", disks.VolumeID("local:iso/a:b.iso").Name())
}

func TestSizesSlotsAndVolumesMarshalAsText(t *testing.T) {
	type spec struct {
		Slot   disks.Slot
		Size   disks.Size
		Volume disks.VolumeID
	}
	for text, value := range map[string]spec{
		`{"Slot":"boot","Size":"1536M","Volume":"ceph:vm-1-disk-0"}`: {disks.Boot, 1536 * mib, "ceph:vm-1-disk-0"},
		`{"Slot":"","Size":"0B","Volume":""}`:                        {},
	} {
		encoded, err := json.Marshal(value)
		require.NoError(t, err)
		assert.Equal(t, text, string(encoded))
		var decoded spec
		require.NoError(t, json.Unmarshal(encoded, &decoded))
		assert.Equal(t, value, decoded)
	}
	for _, text := range []string{`{"Slot":"scsi99"}`, `{"Size":"20"}`, `{"Size":20}`, `{"Volume":"vm-1-disk-0"}`} {
		assert.Error(t, json.Unmarshal([]byte(text), new(spec)), text)
	}
}

// FuzzNames checks that whatever a parser accepts prints as text which reads back the same.
func FuzzNames(f *testing.F) {
	for _, seed := range []string{"1.5TiB", "1000b", " Scsi3", "zfs:base-9-disk-0/vm-1-disk-0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		readsBack(t, text, disks.ParseSize)
		readsBack(t, text, disks.ParseSlot)
		readsBack(t, text, disks.ParseVolumeID)
		owner, _ := disks.VolumeID(text).Owner()
		require.GreaterOrEqual(t, owner, 0)
	})
}

func readsBack[T interface{ String() string }](t *testing.T, text string, parse func(string) (T, error)) {
	if value, err := parse(text); err == nil {
		again, err := parse(value.String())
		require.NoError(t, err)
		require.Equal(t, value, again)
	}
}
