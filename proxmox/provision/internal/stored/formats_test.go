package stored

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// The literals here are in users' clusters. A release that fails one of these tests loses their VMs.

const storedMark = "pvekit/1 owner=ns%2Fprod+1 name=web-1 vmid=334054 state=kept group=control+plane source=0a1b2c3d4e5f pool=ci " +
	"boot=2 built=1 trial=1 awaited=1 ready=1 attempt=K7Q2 seed=5f4e3d2c1b0a seed-storage=cephfs seed-state=ejected unlisted=ide2 node=pve2 " +
	"storage=local-lvm disk.boot=ceph disk.scsi1=tank"

func TestAStoredMarkOpensWhole(t *testing.T) {
	want := Mark{
		Identity: Identity{"ns/prod 1", "web-1"}, VMID: 334054, State: Kept, Group: "control plane", Source: "0a1b2c3d4e5f",
		Pool: "ci", Boot: 2, Built: true, Trial: true, Awaited: true, Attempt: "K7Q2", Ready: true, Seed: "5f4e3d2c1b0a", SeedStorage: "cephfs",
		SeedState: SeedEjected, Unlisted: "ide2", Node: "pve2", Storage: "local-lvm",
		DiskStorage: map[disks.Slot]string{disks.Boot: "ceph", "scsi1": "tank"},
	}
	assert.Equal(t, "notes\n\n"+storedMark, want.Below("notes"))
	for _, description := range []string{storedMark, "notes\n\n" + storedMark, "notes\r\n\r\n  " + storedMark + " \r\nmore"} {
		got, found, err := ParseMark(description)
		require.NoError(t, err)
		assert.True(t, found)
		assert.Equal(t, want, got)
		assert.NotContains(t, UserText(description), "pvekit")
	}
}

func TestAMarkOfALaterReleaseKeepsItsFieldsOrIsRefused(t *testing.T) {
	m, _, err := ParseMark(storedMark + " later=x%20y")
	require.NoError(t, err)
	assert.Equal(t, storedMark+" later=x%20y", m.String())

	m, found, err := ParseMark("pvekit/2 owner=prod name=web-1 vmid=100 state=kept")
	assert.ErrorContains(t, err, "upgrade pvekit")
	assert.True(t, found)
	assert.Equal(t, Identity{"prod", "web-1"}, m.Identity)
}

func TestStoredTagsOpenWhole(t *testing.T) {
	stored := []string{"pvekit1-owner-ns_2fprod_201", "pvekit1-name-web-1", "pvekit1-group-a_5fb.c"}
	m := Mark{Identity: Identity{"ns/prod 1", "web-1"}, Group: "a_b.c"}
	assert.Equal(t, stored, m.Tags())
	assert.Equal(t, m.Identity, TaggedIdentity(stored))
	assert.Equal(t, m.Group, GroupTag.Label(stored))
}

func TestAnyLabelStaysTextInTheMarkAndTheTags(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		label := rapid.StringN(1, 20, -1).Draw(t, "label")
		m := Mark{Identity: Identity{label, "web-1"}, VMID: 100, State: New, Group: label}
		got, _, err := ParseMark(m.Below("notes"))
		require.NoError(t, err)
		require.Equal(t, m, got)
		require.NoError(t, (&proxmox.VMConfig{Tags: m.Tags()}).Validate())
		require.Equal(t, m.Identity, TaggedIdentity(m.Tags()))
	})
}

func TestStoredFileNamesOpenWhole(t *testing.T) {
	const stem = "pvekit1-a59ebd10ce56-web-100-334054-6f9619ff-8b86-4011-b42d-00cf4fc964ff-42754d397d21"
	want := SeedName{Fingerprint("prod"), "web-100", 334054, "6f9619ff-8b86-4011-b42d-00cf4fc964ff"}
	assert.Equal(t, stem, want.Stem("42754d397d21"))
	for _, volume := range []disks.VolumeID{"local:iso/" + stem + ".iso", "cephfs:snippets/" + stem + "-user.yaml"} {
		got, ok := ParseSeedName(volume)
		assert.True(t, ok)
		assert.Equal(t, want, got)
	}
}

func TestStoredProgressOpensWhole(t *testing.T) {
	const stored = `{"v":1,"for":"cb12962dc586","phase":"creating","tasks":["UPID:pve1:00000001:00000002:00000003:qmclone:9000:ci@pve!t:"],` +
		`"await":["UPID:pve2:00000004:00000005:00000006:resize:100:ci@pve:"],"made":100,"attempt":"K7Q2","foreign":[101],"boot":2,"rollback":"it failed",` +
		`"setbacks":1,"failures":1,"waits":3,"lockedSince":1700000000,"lastStep":"0a1b2c3d4e5f","repeats":1}`
	id := Identity{"prod", "web-1"}
	assert.Equal(t, stored, OpenProgress(stored, id, false).String())
	assert.Equal(t, 100, OpenProgress(stored, id, false).Made)
	assert.Zero(t, OpenProgress(stored, Identity{"prod", "web-2"}, false).String(), "another VM's progress")
	assert.Zero(t, OpenProgress(stored, id, true).String(), "the progress of a creation")
	assert.Zero(t, OpenProgress(`{"v":2,"for":"cb12962dc586","made":100}`, id, false).String())
}

// A changed window would miss half-made guests.
func TestWindowsStayAsStored(t *testing.T) {
	free := func(int) bool { return false }
	assert.Equal(t, []int{304996, 304997, 304998, 304999, 305000, 305001, 305002, 305003}, Range{100_000, 999_999}.Window(Identity{"prod", "web-1"}, free))
	assert.Equal(t, []int{101, 102, 103, 104, 100}, Range{100, 104}.Window(Identity{"prod", "web-1"}, free))
}

func TestTheMarksLaterFieldsOpenWhole(t *testing.T) {
	const line = "pvekit/1 owner=prod name=web-1 vmid=100 state=kept seed-uuid=6f9619ff seed-macs=0-bc2411000001_2-bc2411000002 " +
		"seed-password=0a1b2c3d4e5f deadline=1700000000 restarting=1 restarts=aa-1700000000_bb-1700000100_aa-1700000200 volumes=1 " +
		"detached=0a1b2c3d4e5f undo.bios= undo.cores=2 volume.scsi1=ceph%3Avm-100-disk-1"
	m, _, err := ParseMark(line)
	require.NoError(t, err)
	assert.Empty(t, m.unknown)
	assert.Equal(t, line, m.String())
	assert.Equal(t, map[string]string{"bios": "", "cores": "2"}, m.Undo)
	assert.EqualValues(t, "ceph:vm-100-disk-1", m.Volumes["scsi1"])
	assert.Equal(t, "bc:24:11:00:00:02", m.SeedMACs.Map()[2].String())
	assert.Equal(t, m.SeedMACs, MACsOf(m.SeedMACs.Map()))
	assert.Equal(t, 2, m.Restarts.Count("aa", time.Unix(1700000000, 0)))
	assert.Equal(t, 1, m.Restarts.Count("aa", time.Unix(1700000001, 0)))
	assert.EqualValues(t, "aa-1700000200_cc-1700000300", m.Restarts.With("cc", time.Unix(1700000300, 0), time.Unix(1700000150, 0)))
}
