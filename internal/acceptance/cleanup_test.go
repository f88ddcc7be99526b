//go:build acceptance

package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// file is a volume, with a node that has it.
type file struct {
	node string
	id   disks.VolumeID
}

// files lists the volumes of the kinds that tests make. One on a shared storage is listed once.
func (r *run) files(ctx context.Context) (map[file]bool, error) {
	files, seen := map[file]bool{}, map[string]bool{}
	for _, s := range r.stores {
		if s.Shared && seen[s.Name] {
			continue
		}
		seen[s.Name] = true
		for _, content := range []proxmox.Content{proxmox.ContentImages, proxmox.ContentISO, proxmox.ContentImport} {
			if !slices.Contains(s.Content, content) {
				continue
			}
			volumes, err := r.client.Storage.Volumes(ctx, s.node, s.Name, proxmox.VolumeOptions{Content: content})
			if err != nil {
				return nil, err
			}
			for _, v := range volumes {
				files[file{s.node, v.ID}] = true
			}
		}
	}
	return files, nil
}

// cleanUp removes what the test made, and goes on after a failure. VMs go through their owner mark, and files by the
// random part of their names. A disk that outlives its VM is only reported, since a VMID proves nothing.
func (r *run) cleanUp(ctx context.Context) error {
	var errs []error
	for _, name := range slices.Backward(r.names) { // clones before their template
		errs = append(errs, r.provisioner.Destroy(ctx, provision.Spec{Name: name, VMIDRange: r.vmids}))
	}

	files, err := r.files(ctx)
	errs = append(errs, err)
	for f := range files {
		vmid, _ := f.id.Owner()
		switch {
		case r.before[f]:
		case r.used[vmid]:
			errs = append(errs, fmt.Errorf("the disk %s on %s has outlived its VM", f.id, f.node))
		case slices.ContainsFunc(r.fileMarks, func(mark string) bool { return strings.Contains(f.id.Name(), mark) }):
			task, err := r.client.Storage.DeleteVolume(ctx, f.node, f.id)
			if err == nil {
				_, err = r.client.Tasks.Wait(ctx, task)
			}
			errs = append(errs, err)
		}
	}

	cluster, err := r.client.Cluster.Resources(ctx, proxmox.ResourceOptions{Kind: proxmox.ResourceGuests})
	for _, guest := range cluster.Guests {
		if strings.HasPrefix(guest.Name, r.owner) {
			errs = append(errs, fmt.Errorf("%v is left", guest.Ref()))
		}
	}
	return errors.Join(append(errs, err)...)
}

// These two always use the simulator, which checks at the end that it is as it began.

func TestCleanUpRemovesWhatAnInterruptedTestLeft(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/nodes/*/qemu/*/clone", "/nodes/*/storage/*/upload", "/nodes/*/qemu/*/status/start"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			c, target := simulate(t, proxmoxtest.Version91)
			r := begin(t, target)
			spec := r.seededClone("web", r.template(t))
			spec.Power = provision.PowerOn

			ctx, interrupt := context.WithCancel(r.ctx)
			defer interrupt()
			c.AddFault(proxmoxtest.Fault{Path: path, Nth: 1, After: true, Hook: func(proxmoxtest.Request) { interrupt() }})
			_, err := r.provisioner.Ensure(ctx, spec)
			require.ErrorIs(t, err, context.Canceled)
		})
	}
}

func TestCleanUpReportsADiskThatOutlivedItsVM(t *testing.T) {
	t.Parallel()
	_, target := simulate(t, proxmoxtest.Version91)
	r := begin(t, target)
	on := r.storesFor(t, proxmox.ContentImages)[0]
	vmid := r.blankVM(t, "leaky", on).ID
	stray, err := r.client.Storage.AllocateVolume(r.ctx, proxmox.Allocation{
		Node: on.node, Storage: on.Name, VMID: vmid, Name: fmt.Sprintf("vm-%d-stray", vmid), Size: disks.MiB,
	})
	require.NoError(t, err)

	require.ErrorContains(t, r.cleanUp(r.ctx), string(stray))
	require.NoError(t, r.await(r.client.Storage.DeleteVolume(r.ctx, on.node, stray)))
}
