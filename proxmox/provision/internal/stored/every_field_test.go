package stored

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// The literals here are in users' clusters. Add a line for a new field, and change none.

// everyMarkField has each field as it is written, in the order of a mark, with what it reads as.
var everyMarkField = []struct {
	text string
	want Mark
}{
	{"owner=prod", Mark{Identity: Identity{Owner: "prod"}}},
	{"name=web-1", Mark{Identity: Identity{Name: "web-1"}}},
	{"vmid=100", Mark{VMID: 100}},
	{"state=kept", Mark{State: Kept}},
	{"group=control+plane", Mark{Group: "control plane"}},
	{"source=0a1b2c3d4e5f", Mark{Source: "0a1b2c3d4e5f"}},
	{"pool=a%2Fb", Mark{Pool: "a/b"}},
	{"boot=2", Mark{Boot: 2}},
	{"built=1", Mark{Built: true}},
	{"trial=1", Mark{Trial: true}},
	{"awaited=1", Mark{Awaited: true}},
	{"ready=1", Mark{Ready: true}},
	{"attempt=K7Q2", Mark{Attempt: "K7Q2"}},
	{"seed=0a1b2c3d4e5f", Mark{Seed: "0a1b2c3d4e5f"}},
	{"seed-storage=local", Mark{SeedStorage: "local"}},
	{"seed-state=removed", Mark{SeedState: SeedRemoved}},
	{"unlisted=ide2", Mark{Unlisted: "ide2"}},
	{"seed-uuid=6f9619ff", Mark{SeedUUID: "6f9619ff"}},
	{"seed-macs=0-bc2411000001", Mark{SeedMACs: "0-bc2411000001"}},
	{"seed-password=0a1b2c3d4e5f", Mark{SeedPassword: "0a1b2c3d4e5f"}},
	{"seed-parts=aa_bb_cc_dd_ee", Mark{SeedParts: "aa_bb_cc_dd_ee"}},
	{"seed-swap=storing", Mark{SeedSwap: SeedStoring}},
	{"deadline=1700000000", Mark{Deadline: 1700000000}},
	{"restarting=1", Mark{Restarting: true}},
	{"restarts=aa-1700000000", Mark{Restarts: "aa-1700000000"}},
	{"volumes=1", Mark{TracksVolumes: true}},
	{"detached=aa_bb", Mark{Detached: "aa_bb"}},
	{"image-path=0a1b2c3d4e5f", Mark{Image: ImageFile{Path: "0a1b2c3d4e5f"}}},
	{"image=0a1b2c3d4e5f", Mark{Image: ImageFile{Content: "0a1b2c3d4e5f"}}},
	{"inherited=1", Mark{InheritedSettings: true}},
	{"used=1", Mark{Used: true}},
	{"node=pve2", Mark{Node: "pve2"}},
	{"storage=tank", Mark{Storage: "tank"}},
	{"cpus=4", Mark{CPUs: 4}},
	{"memory=2048", Mark{MemoryMiB: 2048}},
	{"placed-for=0a1b2c3d4e5f", Mark{PlacedFor: "0a1b2c3d4e5f"}},
	{"placed-at=1700000000", Mark{PlacedAt: 1700000000}},
	{"finishing=1700000000", Mark{Finishing: 1700000000}},
	{"import=live", Mark{Import: Live}},
	{"copy=scsi0_scsi1", Mark{Copy: Copy{Slots: "scsi0_scsi1"}}},
	{"copy-before=0a1b2c3d4e5f", Mark{Copy: Copy{Before: "0a1b2c3d4e5f"}}},
	{"copy-node=pve1", Mark{Copy: Copy{Node: "pve1"}}},
	{"copy-vmid=9000", Mark{Copy: Copy{VMID: 9000}}},
	{"copy-at=1700000000", Mark{Copy: Copy{At: 1700000000}}},
	{"suspect=thin%3Avm-100-disk-0", Mark{Suspect: "thin:vm-100-disk-0"}},
	{"generation=0a1b2c3d4e5f", Mark{Generation: "0a1b2c3d4e5f"}},
	{"replacing=1", Mark{Replacing: true}},
	{"replaces=101", Mark{Replaces: 101}},
	{"macs=0-bc2411000001", Mark{MACs: "0-bc2411000001"}},
	{"address=192.0.2.5", Mark{Address: "192.0.2.5"}},
	{"address-claimed=1700000000", Mark{AddressClaimed: 1700000000}},
	{"static=192.0.2.7_192.0.2.8", Mark{StaticAddresses: ListOf([]string{"192.0.2.7", "192.0.2.8"})}},
	{"firewall-at=1700000000", Mark{FirewallAt: 1700000000}},
	{"unlisted-cds=ide0_ide1", Mark{UnlistedCDs: "ide0_ide1"}},
	{"claims=data_logs", Mark{Claims: "data_logs"}},
	{"unstarted=1", Mark{Unstarted: true}},
	{"seed-node=pve1", Mark{SeedNode: "pve1"}},
	{"adopted-seed=a%3Aiso%2Fx%2Cb%3Aiso%2Fy", Mark{AdoptedSeed: AdoptedSeed{}.With([]disks.VolumeID{"a:iso/x", "b:iso/y"})}},
	{"adopted-seed-node=pve1", Mark{AdoptedSeed: AdoptedSeed{Node: "pve1"}}},
	{"adopted-seed-tried=1", Mark{AdoptedSeed: AdoptedSeed{Tried: true}}},
	{"job=1700000000", Mark{Job: 1700000000}},
	{"move-from=pve1", Mark{Move: Move{From: "pve1"}}},
	{"move-to=pve2", Mark{Move: Move{To: "pve2"}}},
	{"move-storage=tank", Mark{Move: Move{Storage: "tank"}}},
	{"move-slot=ide2", Mark{Move: Move{Slot: "ide2"}}},
	{"move-iso=a%3Aiso%2Fx", Mark{Move: Move{ISO: "a:iso/x"}}},
	{"move-back=1", Mark{Move: Move{Back: true}}},
	{"restored=0a1b2c3d4e5f", Mark{Restore: Restore{Archive: "0a1b2c3d4e5f"}}},
	{"restored-at=1700000000", Mark{Restore: Restore{At: 1700000000}}},
	{"restoring=1", Mark{Restore: Restore{Copied: true}}},
	{"ha-rule=1", Mark{HARule: true}},
	{"privileged=1", Mark{Privileged: true}},
	{"keys=0a1b2c3d4e5f", Mark{Keys: "0a1b2c3d4e5f"}},
	{"disk.scsi1=tank", Mark{DiskStorage: map[disks.Slot]string{"scsi1": "tank"}}},
	{"undo.cores=2", Mark{Undo: map[string]string{"cores": "2"}}},
	{"volume.scsi1=ceph%3Avm-100-disk-1", Mark{Volumes: map[disks.Slot]disks.VolumeID{"scsi1": "ceph:vm-100-disk-1"}}},
	{"attached.scsi2=data", Mark{Attached: map[disks.Slot]string{"scsi2": "data"}}},
	{"note.step=a+b", Mark{Annotations: map[string]string{"step": "a b"}}},
	{"fix.scsi1=-", Mark{Restore: Restore{Fixes: map[string]string{"scsi1": "-"}}}},
}

// unsetFields names the exported fields of a struct, at any depth, that have their zero value.
func unsetFields(v reflect.Value) (names []string) {
	for i := range v.NumField() {
		field, value := v.Type().Field(i), reflect.Indirect(v.Field(i))
		switch {
		case !field.IsExported():
		case !value.IsValid() || value.IsZero():
			names = append(names, field.Name)
		case value.Kind() == reflect.Struct:
			names = append(names, unsetFields(value)...)
		}
	}
	return names
}

func readManual(t *testing.T) string {
	text, err := os.ReadFile("../../../../docs/stored-formats.md")
	require.NoError(t, err)
	return string(text)
}

func TestEveryFieldOfTheMarkStaysAsStoredAndIsInTheManual(t *testing.T) {
	manual, line := readManual(t), "pvekit/1"
	for _, field := range everyMarkField {
		var got Mark
		assert.True(t, got.set(field.text), field.text)
		assert.Equal(t, field.want, got, field.text)
		line += " " + field.text

		end := strings.IndexAny(field.text, ".=")
		listed := regexp.MustCompile("`" + field.text[:end] + map[byte]string{'.': `\.[A-Z]+`}[field.text[end]] + "`")
		assert.True(t, listed.MatchString(manual), "docs/stored-formats.md lacks %s", field.text)
	}
	whole, _, err := ParseMark(line)
	require.NoError(t, err)
	assert.Equal(t, line, whole.String())
	assert.Empty(t, unsetFields(reflect.ValueOf(whole)), "add a line to everyMarkField")
}

func TestTheWordsOfTheMarkStayAsStored(t *testing.T) {
	assert.Equal(t, []ClaimState{"new", "kept", "discarded"}, []ClaimState{New, Kept, Discarded})
	assert.Equal(t, []SeedState{"ejected", "removed"}, []SeedState{SeedEjected, SeedRemoved})
	assert.Equal(t, []SeedSwap{"storing", "deleting"}, []SeedSwap{SeedStoring, SeedDeleting})
	assert.Equal(t, []ImportRole{"live", "scratch"}, []ImportRole{Live, Scratch})
}

func TestEveryFieldOfTheProgressStaysAsStoredAndIsInTheManual(t *testing.T) {
	const text = `{"v":1,"for":"cb12962dc586","destroy":true,"phase":"creating","tasks":["UPID:a"],"await":["UPID:b"],"made":100,` +
		`"attempt":"K7Q2","foreign":[101],"boot":2,"follows":"pvekit/1 owner=prod","rollback":"it failed","setbacks":3,"failures":4,` +
		`"waits":5,"failingSince":6,"unknownSince":7,"lastTry":8,"firstPoll":true,"lockedSince":9,"lastStep":"aa","repeats":10,` +
		`"taken":{"aa":11},"freeing":{"node":"pve1","vmid":102,"uuid":"6f9619ff","volumes":["ceph:vm-102-disk-0"],"at":12},` +
		`"destroyed":103,"seedStorage":"local","seedNode":"pve2"}`
	want := Progress{
		Version: 1, For: "cb12962dc586", Destroy: true, Phase: "creating", Tasks: []proxmox.UPID{"UPID:a"}, Await: []proxmox.UPID{"UPID:b"},
		Made: 100, Attempt: "K7Q2", Foreign: []int{101}, Boot: 2, Follows: "pvekit/1 owner=prod", Rollback: "it failed",
		State:     retry.State{Errors: 3, Unknowns: 4, Waits: 5, FailingSince: 6, UnknownSince: 7, LastTry: 8},
		FirstPoll: true, LockedSince: 9, LastStep: "aa", Repeats: 10, Taken: map[string]int{"aa": 11},
		Freeing:   &Freeing{Node: "pve1", VMID: 102, UUID: "6f9619ff", Volumes: []disks.VolumeID{"ceph:vm-102-disk-0"}, At: 12},
		Destroyed: 103, SeedStorage: "local", SeedNode: "pve2",
	}
	assert.Equal(t, want, OpenProgress(text, Identity{"prod", "web-1"}, true))
	assert.Equal(t, text, want.String())
	assert.Empty(t, unsetFields(reflect.ValueOf(want)), "add the new field to this test")

	manual := readManual(t)
	for _, key := range regexp.MustCompile(`"(\w+)":`).FindAllStringSubmatch(strings.Replace(text, `"aa":`, "", 1), -1) {
		assert.True(t, strings.Contains(manual, "`"+key[1]+"`"), "docs/stored-formats.md lacks %s", key[1])
	}
}

func TestTheNamesOfArchivesAndHARulesStayAsStored(t *testing.T) {
	assert.EqualValues(t, "nfs:vztmpl/pvekit1-archive-3304adc7ac435ad7d017246b.tar.zst",
		ArchiveVolume("nfs", "d41d8cd98f00b204e9800998ecf8427e", ".tar.zst"))
	assert.Equal(t, "pvekit1-a59ebd10ce56-7fe70c149dbb", HARuleName("prod", "db"))
}
