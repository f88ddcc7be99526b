package placement_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/placement"
)

func TestPreferShared(t *testing.T) {
	roomyLocal := func() placement.Snapshot {
		s := cluster(2)
		for i := range s.Nodes {
			s.Nodes[i].Storages[localLVM] = storage("local-lvm", "lvmthin", false, 9000)
		}
		return s
	}
	fromLocal := func(r *placement.Request) { r.Templates = []placement.Source{template(9000, "pve1", "local-lvm")} }
	for name, c := range map[string]struct {
		edit func(*placement.Snapshot, *placement.Request)
		want string
	}{
		"a new disk": {func(_ *placement.Snapshot, r *placement.Request) { r.Templates = nil }, "a on pve1: scsi0 on ceph"},
		"a local template is copied": {
			func(_ *placement.Snapshot, r *placement.Request) { fromLocal(r) },
			"a on pve1: full clone of 9000 from pve1 onto ceph, scsi0 on ceph"},
		"a clone that must be linked stays": {
			func(_ *placement.Snapshot, r *placement.Request) { fromLocal(r); r.Clone = placement.CloneLinked },
			"a on pve1: linked clone of 9000 from pve1, scsi0 on local-lvm"},
		"a named storage wins": {
			func(_ *placement.Snapshot, r *placement.Request) { r.Templates, r.Disks[0].Storage = nil, "local-lvm" },
			"a on pve1: scsi0 on local-lvm"},
		"a full shared storage refuses nothing": {
			func(_ *placement.Snapshot, r *placement.Request) { fromLocal(r); r.Disks[0].SizeBytes = 3000 * gib },
			"a on pve1: linked clone of 9000 from pve1, scsi0 on local-lvm"},
		"the node that has it is taken, though it is fuller": {
			func(s *placement.Snapshot, r *placement.Request) {
				r.Templates, s.Guests = nil, []placement.Guest{running(100, "pve2", 32)}
				s.Nodes[0].Storages = slices.Delete(s.Nodes[0].Storages, ceph, ceph+1)
			}, "a on pve2: scsi0 on ceph"},
	} {
		s, r := roomyLocal(), vm("a", 1)
		r.PreferShared = true
		c.edit(&s, &r)
		assert.Equal(t, c.want, place(t, s, placement.Policy{}, r).String(), name)
	}
}

func TestAnUnfitNodeIsRefusedInTheCallersWordsAndEndsAReservation(t *testing.T) {
	l, r := newLedger(t, cluster(2), placement.Policy{}), vm("a", 1)
	assert.Equal(t, "pve1", reserve(t, l, r).Node)
	r.Unfit = []placement.Reason{{Node: " PVE1", Cause: placement.CauseStorage, Message: "lacks a.iso"}}
	d := reserve(t, l, r)
	assert.Equal(t, "pve2", d.Node)
	assert.Equal(t, []placement.Reason{{Node: "pve1", Cause: placement.CauseStorage, Message: "lacks a.iso"}}, d.Rejected)
}

func TestANodeTakesOnlyACopyOfItsArchitecture(t *testing.T) {
	s, r := cluster(3), vm("a", 1)
	s.Nodes[0].Arch, s.Nodes[1].Arch, s.Nodes[2].Arch = "x86_64", "aarch64", "aarch64"
	r.Templates[0].Arch = "x86_64"
	_, err := placement.Place(s, placement.Policy{}, on(r, "pve3"))
	assert.Equal(t, placement.CauseCPU, reason(t, err, "pve3").Cause)

	arm := template(9001, "pve2", "ceph")
	arm.Arch = "aarch64"
	r.Templates = append(r.Templates, arm)
	assert.Equal(t, 9001, place(t, s, placement.Policy{}, on(r, "pve3")).Clone.VMID)
}
