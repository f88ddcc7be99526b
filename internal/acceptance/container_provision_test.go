//go:build acceptance

package acceptance

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// containerSpec describes a tiny container that stays off, and is destroyed when the test ends.
func (r *run) containerSpec(t *testing.T, name string, source provision.ContainerSource) provision.ContainerSpec {
	spec := provision.ContainerSpec{
		Name: r.owner + "-" + name, Source: source, VMIDRange: r.vmids, Pool: r.pool, MemoryMiB: 64, Power: provision.PowerOff,
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		defer cancel()
		assert.NoError(t, r.provisioner.Containers().Destroy(ctx, spec))
	})
	return spec
}

func (r *run) archiveSpec(t *testing.T, name string) provision.ContainerSpec {
	on := r.storesFor(t, proxmox.ContentContainerRoot)[0]
	spec := r.containerSpec(t, name, provision.Archive{Volume: r.containerArchive(t, on.node)})
	spec.Placement.Nodes, spec.Extra = []string{on.node}, map[string]string{"ostype": "unmanaged", "arch": "amd64"}
	spec.Mounts = []disks.MountWant{{Slot: disks.RootFS, Storage: on.Name, Size: containerVolume}}
	return spec
}

func TestContainerLifecycle(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		containers, spec := r.provisioner.Containers(), r.archiveSpec(t, "ct")
		spec.Password, spec.Description, spec.Features.Nesting = "not a real one", "one\n\ntwo é", new(true)
		spec.Tags, spec.SearchDomains = []string{"Zeta", "alpha"}, []string{"a.test"}
		spec.Mounts = append(spec.Mounts, disks.MountWant{Slot: "mp0", Path: "/data", Size: containerVolume})
		var ct provision.VM
		ensure := func(t *testing.T) {
			var err error
			ct, err = containers.Ensure(r.ctx, spec)
			require.NoError(t, err)
			r.readOnly(t, func() {
				_, err = containers.Ensure(r.ctx, spec)
				require.NoError(t, err)
			})
		}
		step(t, "what only root may set is refused without a write", func(t *testing.T) {
			forRoot := spec
			forRoot.Features.KeyCtl = new(true)
			r.readOnly(t, func() {
				if _, err := containers.Plan(r.ctx, forRoot); err != nil { // the credentials may be root's
					assert.ErrorIs(t, err, proxmox.ErrRootOnly)
				}
			})
		})
		step(t, "create", func(t *testing.T) {
			ensure(t)
			assert.False(t, ct.ContainerConfig.Privileged)
			assert.Equal(t, spec.Description, ct.Description)
		})
		step(t, "a change keeps the volumes", func(t *testing.T) {
			ref := proxmox.ContainerRef(ct.Ref)
			data := r.mountedVolume(t, ref, "mp0")
			spec.Cores, spec.Mounts[1].Size, spec.Mounts[1].Options.Backup = 1, 2*containerVolume, new(true)
			spec.Mounts = append(spec.Mounts, disks.MountWant{Slot: "mp1", Path: "/more", Size: containerVolume})
			ensure(t)
			assert.Equal(t, data, r.mountedVolume(t, ref, "mp0"))
			assert.Len(t, r.containerVolumes(t, ref), 3)
		})
		step(t, "replace", func(t *testing.T) {
			old := ct.Ref
			spec.Generation, spec.Replacement = "2", provision.Replacement{Allow: true, DestroyDisks: []disks.Slot{"mp0", "mp1"}}
			ensure(t)
			assert.NotEqual(t, old, ct.Ref)
			assert.Empty(t, r.containerVolumes(t, proxmox.ContainerRef(old)))
		})
		step(t, "destroy", func(t *testing.T) {
			require.NoError(t, containers.Destroy(r.ctx, spec))
			assert.Empty(t, r.containerVolumes(t, proxmox.ContainerRef(ct.Ref)))
			_, err := containers.Get(r.ctx, spec)
			assert.ErrorIs(t, err, proxmox.ErrVMGone)
		})
	})
}

// TestContainerClonesAtOnce makes twenty clones, or as many as half the range holds.
func TestContainerClonesAtOnce(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		base := r.archiveSpec(t, "base")
		_, err := r.provisioner.Containers().EnsureTemplate(r.ctx, base)
		require.NoError(t, err)

		count := min(20, (r.vmids.Last-r.vmids.First+1)/2)
		var lists [2][]provision.ContainerSpec
		for i := range count {
			spec := r.containerSpec(t, fmt.Sprint("clone-", i), provision.Template{Name: base.Name})
			spec.Placement = base.Placement
			lists[i%2] = append(lists[i%2], spec)
		}
		var wg sync.WaitGroup
		for _, specs := range lists {
			rival := r.newProvisioner(t, r.newClient(t)).Containers()
			wg.Go(func() {
				for _, result := range rival.EnsureAll(r.ctx, specs) {
					assert.NoError(t, result.Err)
				}
			})
		}
		wg.Wait()
		all, err := r.provisioner.Containers().List(r.ctx)
		require.NoError(t, err)
		assert.Len(t, all, count+1)
	})
}
