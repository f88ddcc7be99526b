package provision_test

import (
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// providerLayouts are those of a provider that hands its machines over.
func providerLayouts() []layout {
	same := func(*proxmoxtest.Config) {}
	oldVM := func(running bool) func(*world) { return func(w *world) { w.addOldVM(running) } }
	return []layout{
		{name: "a customized clone of a snapshot, for creation only", cluster: withNFSForDisks, setUp: (*world).addGoldenVM,
			only: create, storage: "nfs", seeds: 1, spec: func(s *provision.Spec) {
				s.Source, s.Disks[0].Storage = provision.Template{VMID: 500, Snapshot: "golden", Format: disks.FormatQCOW2}, "nfs"
				s.CreateOnly, s.DisplayName, s.AddTags = true, "shown", []string{"added"}
				customized(s)
			}},
		{name: "taken over unbuilt, with a seed to replace", cluster: same, setUp: oldVM(false),
			adoption: new(adoption(provision.AdoptedUnbuilt)), only: create, storage: "ceph", seeds: 1, spec: createOnly},
		{name: "taken over ready, with a seed to destroy", cluster: same, setUp: oldVM(true),
			adoption: new(adoption(provision.AdoptedReady)), only: destroy, spec: createOnly},
	}
}
