package placement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/placement"
)

func TestAContainerNeedsStorageForRootVolumesAndIsNotLinkedOnFiles(t *testing.T) {
	s := cluster(2)
	s.Nodes[1].Storages = append(s.Nodes[1].Storages,
		storage("files", "dir", false, 100, placement.ContentContainerRoot, placement.ContentImages),
		storage("tank", "zfspool", false, 50, placement.ContentContainerRoot))
	r := placement.Request{Key: "ct:a", Container: true, CPUs: 1, MemoryMiB: 512, Disks: []placement.Disk{{Name: "rootfs", SizeBytes: gib}}}

	d := place(t, s, placement.Policy{}, r)
	assert.Equal(t, []string{"pve2", "files"}, []string{d.Node, d.Disks[0].Storage})
	_, err := placement.Place(s, placement.Policy{}, on(r, "pve1"))
	assert.Contains(t, reason(t, err, "pve1").Message, "rootdir")

	r.Disks, r.Templates = nil, []placement.Source{template(9100, "pve2", "tank")}
	assert.False(t, place(t, s, placement.Policy{}, r).Clone.Full)
	r.Templates = []placement.Source{template(9100, "pve2", "files")}
	assert.True(t, place(t, s, placement.Policy{}, r).Clone.Full)
	r.Container = false
	assert.False(t, place(t, s, placement.Policy{}, on(r, "pve2")).Clone.Full)
}
