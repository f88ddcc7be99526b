package provision

import (
	"flag"
	"strings"
	"testing"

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
	want := mark{
		identity: identity{"ns/prod 1", "web-1"}, vmid: 334054, claim: claimKept, group: "control plane", source: "0a1b2c3d4e5f",
		pool: "ci", boot: 2, built: true, trial: true, awaited: true, attempt: "K7Q2", ready: true, seed: "5f4e3d2c1b0a", seedStorage: "cephfs",
		seedState: seedEjected, unlisted: "ide2", node: "pve2", storage: "local-lvm",
		diskHome: map[disks.Slot]string{disks.Boot: "ceph", "scsi1": "tank"},
	}
	assert.Equal(t, "notes\n\n"+storedMark, want.describe("notes"))
	for _, description := range []string{storedMark, "notes\n\n" + storedMark, "notes\r\n\r\n  " + storedMark + " \r\nmore"} {
		got, found, err := readMark(description)
		require.NoError(t, err)
		assert.True(t, found)
		assert.Equal(t, want, got)
		assert.NotContains(t, userText(description), "pvekit")
	}
}

func TestAMarkOfALaterReleaseKeepsItsFieldsOrIsRefused(t *testing.T) {
	m, _, err := readMark(storedMark + " later=x%20y")
	require.NoError(t, err)
	assert.Equal(t, storedMark+" later=x%20y", m.String())

	m, found, err := readMark("pvekit/2 owner=prod name=web-1 vmid=100 state=kept")
	assert.ErrorContains(t, err, "upgrade pvekit")
	assert.True(t, found)
	assert.Equal(t, identity{"prod", "web-1"}, m.identity)
}

func TestStoredTagsOpenWhole(t *testing.T) {
	stored := []string{"pvekit1-owner-ns_2fprod_201", "pvekit1-name-web-1", "pvekit1-group-a_5fb.c"}
	m := mark{identity: identity{"ns/prod 1", "web-1"}, group: "a_b.c"}
	assert.Equal(t, stored, m.tags())
	assert.Equal(t, m.identity, taggedIdentity(stored))
	assert.Equal(t, m.group, tagLabel(stored, groupTag))
}

func TestAnyLabelStaysTextInTheMarkAndTheTags(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		label := rapid.StringN(1, 20, -1).Draw(t, "label")
		m := mark{identity: identity{label, "web-1"}, vmid: 100, claim: claimNew, group: label}
		got, _, err := readMark(m.describe("notes"))
		require.NoError(t, err)
		require.Equal(t, m, got)
		require.NoError(t, (&proxmox.VMConfig{Tags: m.tags()}).Validate())
		require.Equal(t, m.identity, taggedIdentity(m.tags()))
	})
}

func TestStoredFileNamesOpenWhole(t *testing.T) {
	const stem = "pvekit1-a59ebd10ce56-web-100-334054-6f9619ff-8b86-4011-b42d-00cf4fc964ff-42754d397d21"
	want := seedName{fingerprint("prod"), "web-100", 334054, "6f9619ff-8b86-4011-b42d-00cf4fc964ff"}
	assert.Equal(t, stem, want.stem("42754d397d21"))
	for _, volume := range []disks.VolumeID{"local:iso/" + stem + ".iso", "cephfs:snippets/" + stem + "-user.yaml"} {
		got, ok := parseSeedName(volume)
		assert.True(t, ok)
		assert.Equal(t, want, got)
	}

	image, err := Image{Checksum: "d41d8cd98f00b204e9800998ecf8427e", Format: disks.FormatQCOW2, Storage: "nfs"}.volume(nil, "")
	require.NoError(t, err)
	assert.EqualValues(t, "nfs:import/pvekit1-image-3304adc7ac435ad7d017246b.qcow2", image)
}

func TestStoredProgressOpensWhole(t *testing.T) {
	const stored = Progress(`{"v":1,"for":"cb12962dc586","phase":"creating","tasks":["UPID:pve1:00000001:00000002:00000003:qmclone:9000:ci@pve!t:"],` +
		`"await":["UPID:pve2:00000004:00000005:00000006:resize:100:ci@pve:"],"made":100,"attempt":"K7Q2","foreign":[101],"boot":2,"rollback":"it failed",` +
		`"setbacks":1,"failures":1,"waits":3,"lockedSince":1700000000,"lastStep":"0a1b2c3d4e5f","repeats":1}`)
	id := identity{"prod", "web-1"}
	assert.Equal(t, stored, stored.open(id, toVM).save())
	assert.Equal(t, 100, stored.open(id, toVM).Made)
	assert.Zero(t, stored.open(identity{"prod", "web-2"}, toVM).save(), "another VM's progress")
	assert.Zero(t, stored.open(id, toNothing).save(), "the progress of a creation")
	assert.Zero(t, Progress(`{"v":2,"for":"cb12962dc586","made":100}`).open(id, toVM).save())
}

// A changed fingerprint would call every VM's source or seed changed, and a changed window would miss half-made VMs.
func TestFingerprintsAndWindowsStayAsStored(t *testing.T) {
	free := func(int) bool { return false }
	assert.Equal(t, []int{304996, 304997, 304998, 304999, 305000, 305001, 305002, 305003}, Range{}.window(identity{"prod", "web-1"}, free))
	assert.Equal(t, []int{101, 102, 103, 104, 100}, Range{100, 104}.window(identity{"prod", "web-1"}, free))

	var got []string
	for _, source := range []Source{
		Template{VMID: 9000, Name: " Debian-13", Tags: []string{"b", "A"}},
		Image{URL: "https://images.example/a.qcow2", Checksum: "MD5:d41d8cd98f00b204e9800998ecf8427e"}, Image{Path: "a.raw"}, Blank{},
	} {
		got = append(got, source.clean(new(faults)).fingerprint())
	}
	got = append(got, (&goal{Spec: Spec{Source: Blank{}}, purpose: toTemplate}).sourceFingerprint())

	vm := &scene{machine: &machine{config: proxmox.NewVMConfig(map[string]string{"smbios1": "uuid=6f9619ff-8b86-4011-b42d-00cf4fc964ff"})}}
	for _, c := range []CloudInit{{UserData: []byte("#!/bin/sh\n")}, {Native: &proxmox.CloudInit{User: "ops", Password: "x"}}} {
		g, f := (&Provisioner{owner: "prod"}).inspect(Spec{Name: "web-1", Source: Blank{}, CloudInit: &c}, toVM)
		require.Empty(t, f)
		seed, err := g.render(vm)
		require.NoError(t, err)
		got = append(got, seed.fingerprint)
	}
	assert.Equal(t, []string{
		"c403387291ac", "d58ad3a93409", "c03ad6b8bed3", "5bcf177b9c08", "031084fc02eb", "42754d397d21", "922d56ec67d7",
	}, got)
}

func TestUniqueNamesStayAsStored(t *testing.T) {
	assert.Equal(t, "cp-0-a-77874e0eaac9", UniqueName("CP_0.a", "default"))
	assert.Equal(t, "8a211615f7ac", UniqueName("…"))
	assert.NotEqual(t, UniqueName("cp-0", "a"), UniqueName("cp-0", "b"))
	assert.Regexp(t, `^a{49}-[0-9a-f]{12}$`, UniqueName(strings.Repeat("a", 49)+"-"+strings.Repeat("b", 200)))
}
