package provision

import (
	"context"

	"github.com/pvekit/pvekit/proxmox"
)

func (k vmKind) readCached(ctx context.Context, ref proxmox.VMRef, pool string) (*vmRecord, error) {
	vm, err := k.p.inventory.cache.Cached().VM(ctx, ref)
	if err != nil {
		return nil, err
	}
	m := recordOf(ref, pool, vm.Config)
	m.cachedStatus = &vm.Status
	return m, nil
}

// statusOf asks the VM's node, unless the record has come from the cache with its status.
func (p *Provisioner) statusOf(ctx context.Context, m *vmRecord) (proxmox.VMStatus, error) {
	if m.cachedStatus != nil {
		return *m.cachedStatus, nil
	}
	return m.requests(p.client).Status(ctx, m.Ref)
}

func (k vmKind) rowsOn(ctx context.Context, node string, since generation) ([]proxmox.GuestResource, error) {
	return readShared(ctx, &k.p.inventory, readKey{kind: "VMs", node: node}, since, func() ([]proxmox.GuestResource, error) {
		vms, err := k.p.client.VMs.List(ctx, node)
		rows := make([]proxmox.GuestResource, len(vms))
		for i, vm := range vms {
			rows[i] = proxmox.GuestResource{VMID: vm.Ref.ID, Node: node, Name: vm.Name, Tags: vm.Tags, Lock: vm.Lock}
		}
		return rows, err
	})
}
