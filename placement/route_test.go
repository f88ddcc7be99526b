package placement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/placement"
)

type edit func(*placement.Snapshot, *placement.Request)

func mode(m placement.CloneMode) edit {
	return func(_ *placement.Snapshot, r *placement.Request) { r.Clone = m }
}

func templateOn(storage, format string) edit {
	return func(_ *placement.Snapshot, r *placement.Request) {
		r.Templates[0].Volumes[0].Storage, r.Templates[0].Volumes[0].Format = storage, format
	}
}

func wanted(storage string) edit {
	return func(_ *placement.Snapshot, r *placement.Request) { r.Disks[0].Storage = storage }
}

func only(node int, storages ...placement.Storage) edit {
	return func(s *placement.Snapshot, _ *placement.Request) { s.Nodes[node].Storages = storages }
}

func everywhere(st placement.Storage) edit {
	return func(s *placement.Snapshot, _ *placement.Request) {
		for i := range s.Nodes {
			s.Nodes[i].Storages = append(s.Nodes[i].Storages, st)
		}
	}
}

func source(change func(*placement.Source)) edit {
	return func(_ *placement.Snapshot, r *placement.Request) { change(&r.Templates[0]) }
}

func alreadyCloned(_ *placement.Snapshot, r *placement.Request) { r.Existing = &r.Templates[0] }

// The template is on pve1, and the VM must go to pve2.
func TestRoutesAreOnesTheServerAccepts(t *testing.T) {
	cloudInit := source(func(s *placement.Source) {
		s.Volumes = append(s.Volumes, placement.Volume{Name: "ide2", Storage: "local-lvm", SizeBytes: 4 << 20, Copied: true})
	})
	iso := func(storage string) edit {
		return source(func(s *placement.Source) { s.ISOStorages = []string{storage} })
	}
	dir, zfs := storage("dir", "dir", false, 100), storage("tank", "zfspool", false, 100)
	thin := storage("thin2", "lvmthin", false, 100)
	tests := []struct {
		name  string
		edits []edit
		want  string
	}{
		{"shared template", nil, "linked clone of 9000 from pve1, scsi0 on ceph"},
		{"shared template, full", []edit{mode(placement.CloneFull)}, "full clone of 9000 from pve1, scsi0 on ceph"},
		{"shared template to other shared storage", []edit{everywhere(storage("nfs", "nfs", true, 99)), wanted("nfs")},
			"full clone of 9000 from pve1 onto nfs, scsi0 on nfs"},
		{"shared template to local storage", []edit{wanted("local-lvm")},
			"full clone of 9000 from pve1 onto local-lvm, migration from pve1, scsi0 on local-lvm"},
		{"storage that only the target has", []edit{only(1, thin), wanted("thin2")},
			"full clone of 9000 from pve1 onto local-lvm, migration from pve1 onto thin2, scsi0 on thin2"},
		{"target storage that no migration can write", []edit{only(1, zfs, cluster(1).Nodes[0].Storages[ceph]), wanted("tank")},
			"linked clone of 9000 from pve1, scsi0 moved to tank"},
		{"local template", []edit{templateOn("local-lvm", "")},
			"full clone of 9000 from pve1, migration from pve1, scsi0 on local-lvm"},
		{"local template to shared storage", []edit{templateOn("local-lvm", ""), wanted("ceph")},
			"full clone of 9000 from pve1 onto ceph, migration from pve1, scsi0 on ceph"},
		{"local cloud-init drive on a shared template", []edit{cloudInit},
			"linked clone of 9000 from pve1, migration from pve1, ide2 on local-lvm, scsi0 on ceph"},
		{"shared ISO", []edit{iso("cephfs")}, "linked clone of 9000 from pve1, scsi0 on ceph"},
		{"shared LVM has no linked clones", []edit{everywhere(storage("san", "lvm", true, 99)), templateOn("san", "")},
			"full clone of 9000 from pve1, scsi0 on san"},
		{"template on a storage hidden from the token", []edit{templateOn("secret", ""), wanted("local-lvm")},
			"full clone of 9000 from pve1 onto local-lvm, migration from pve1, scsi0 on local-lvm"},
		{"raw file to LVM", []edit{only(0, dir), only(1, thin), templateOn("dir", "")},
			"full clone of 9000 from pve1, migration from pve1 onto thin2, scsi0 on thin2"},
		{"cloned already", []edit{templateOn("local-lvm", ""), alreadyCloned}, "migration from pve1, scsi0 on local-lvm"},

		{"qcow2 file to LVM", []edit{only(0, dir), only(1, thin), templateOn("dir", "qcow2")}, "reach"},
		{"ZFS to LVM", []edit{only(0, zfs), only(1, thin), templateOn("tank", "")}, "reach"},
		{"linked clone of a local template", []edit{templateOn("local-lvm", ""), mode(placement.CloneLinked)}, "reach"},
		{"linked clone onto another storage", []edit{mode(placement.CloneLinked), wanted("local-lvm")}, "reach"},
		{"local ISO", []edit{iso("local")}, "reach"},
		{"host device", []edit{source(func(s *placement.Source) { s.LocalDevices = true })}, "reach"},
		{"existing local linked clone", []edit{everywhere(zfs), templateOn("tank", ""), alreadyCloned,
			source(func(s *placement.Source) { s.Volumes[0].Linked = true })}, "reach"},
		{"migration ruled out", []edit{templateOn("local-lvm", ""),
			func(_ *placement.Snapshot, r *placement.Request) { r.NoMigration = true }}, "reach"},
		{"template's node offline", []edit{
			func(s *placement.Snapshot, _ *placement.Request) { s.Nodes[0].Online = false }}, "reach"},
		{"no room on the way", []edit{only(0, storage("local-lvm", "lvmthin", false, 1)), templateOn("local-lvm", "")}, "space"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			s, r := cluster(2), on(vm("a", 4), "pve2")
			for _, e := range tt.edits {
				e(&s, &r)
			}
			d, err := placement.Place(s, placement.Policy{}, r)
			if err != nil {
				why := reason(t, err, "pve2")
				t.Log(why)
				assert.Equal(t, tt.want, string(why.Cause), why)
				return
			}
			require.Equal(t, "a on pve2: "+tt.want, d.String())
			if d.Clone != nil {
				assert.Equal(t, d.Migration == nil, d.Clone.Target == "pve2")
			}
		})
	}
}

func TestEachNodeUsesItsOwnCopyOfALocalTemplate(t *testing.T) {
	requests := vms(3, 4)
	for i := range requests {
		requests[i].Templates = []placement.Source{
			template(9001, "pve1", "local-lvm"), template(9002, "pve2", "local-lvm"), template(9003, "pve3", "local-lvm"),
		}
	}
	decisions, err := placement.PlaceAll(cluster(3), placement.Policy{}, requests)
	require.NoError(t, err)
	for i, d := range decisions {
		assert.Equal(t, &placement.Clone{VMID: 9001 + i, Node: d.Node, Target: d.Node}, d.Clone)
		assert.Nil(t, d.Migration)
	}
}

func TestANodeInMaintenanceStillLendsItsTemplate(t *testing.T) {
	s := cluster(2)
	s.Nodes[0].Maintenance = true
	assert.Equal(t, "pve2", place(t, s, placement.Policy{}, vm("a", 4)).Node)
}

func TestOfEqualNodesTheOneWithoutAMigrationWins(t *testing.T) {
	r := vm("a", 4)
	r.Templates = []placement.Source{template(9000, "pve3", "local-lvm")}
	assert.Equal(t, "pve3", place(t, cluster(4), placement.Policy{}, r).Node)
}

func TestLinkedCloneOnAThirdPartyStorageIsTriedOnlyOnRequest(t *testing.T) {
	s, r := cluster(1), vm("a", 4)
	s.Nodes[0].Storages[ceph].Type = "drbd"
	assert.True(t, place(t, s, placement.Policy{}, r).Clone.Full)
	r.Clone = placement.CloneLinked
	assert.Equal(t, []string{"whether ceph (drbd) has linked clones"}, place(t, s, placement.Policy{}, r).Unchecked)
}
