//go:build acceptance

package acceptance

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// served makes a running VM with a boot disk, and returns its spec.
func (r *run) served(t *testing.T, name string) (provision.Spec, provision.VM) {
	on := r.storeOn(t, r.storesFor(t, proxmox.ContentImages)[0].node, proxmox.ContentImages)
	spec := r.spec(name, provision.Blank{})
	spec.Power, spec.Placement.Nodes = provision.PowerOn, []string{on.node}
	spec.Disks = []disks.Want{{Slot: "scsi0", Size: 16 * disks.MiB, Storage: on.Name}}
	if slices.Contains([]string{"dir", "nfs", "cifs"}, on.Type) { // for snapshots
		spec.Disks[0].Options.Format = disks.FormatQCOW2
	}
	spec.CloudInit = &provision.CloudInit{
		Config: cloudinit.Config{Timezone: "UTC"}, Storage: r.storeOn(t, on.node, proxmox.ContentISO).Name,
	}
	vm, err := r.provisioner.Ensure(r.ctx, spec)
	require.NoError(t, err)
	return spec, vm
}

func withDataDisk(spec provision.Spec) provision.Spec {
	data := spec.Disks[0]
	data.Slot = "scsi1"
	spec.Disks = append(slices.Clone(spec.Disks), data)
	return spec
}

func volumeIn(t *testing.T, vm provision.VM, slot disks.Slot) string {
	drive, ok := vm.Config.Disks.Get(slot)
	require.True(t, ok, "%s is empty", slot)
	return drive.File()
}

func (r *run) post(path string, params url.Values) (task proxmox.UPID, err error) {
	err = r.client.Do(r.ctx, http.MethodPost, path, params, &task)
	return task, err
}

func (r *run) requireRunning(t *testing.T, ref proxmox.VMRef) proxmox.VMStatus {
	t.Helper()
	status, err := r.client.VMs.Status(r.ctx, ref)
	require.NoError(t, err)
	require.Equal(t, proxmox.VMRunning, status.State)
	return status
}

func TestRollback(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		spec, vm := r.served(t, "rolled-back")
		err := r.await(r.client.Snapshots.Create(r.ctx, vm.Ref, "before", proxmox.SnapshotOptions{}))
		if errors.Is(err, proxmox.ErrUnsupported) {
			t.Skip("the storage has no snapshots")
		}
		require.NoError(t, err)

		spec = withDataDisk(spec)
		spec.CloudInit.RemoveWhenReady = true
		spec.Ready.Probe = func(context.Context, guest.Report) (bool, error) { return true, nil }
		vm, err = r.provisioner.Ensure(r.ctx, spec)
		require.NoError(t, err)
		require.NoError(t, r.await(r.client.Snapshots.Rollback(r.ctx, vm.Ref, "before", proxmox.RollbackOptions{})))

		after, err := r.provisioner.Ensure(r.ctx, spec)
		require.NoError(t, err)
		assert.Equal(t, volumeIn(t, vm, "scsi1"), volumeIn(t, after, "scsi1"), "the data disk was swapped")
		assert.Equal(t, "none", volumeIn(t, after, "ide2"), "the seed is back")
		r.requireRunning(t, vm.Ref)
		r.settled(t, spec, after)
		r.destroy(t, spec, after)
	})
}

// backUp returns an archive that is deleted when the test ends.
func (r *run) backUp(t *testing.T, ref proxmox.VMRef) string {
	storage := r.storeOn(t, ref.Node, proxmox.ContentBackup).Name
	list := func() []proxmox.Volume {
		backups, err := r.client.Storage.Volumes(r.ctx, ref.Node, storage, proxmox.VolumeOptions{Content: proxmox.ContentBackup, VMID: ref.ID})
		require.NoError(t, err)
		return backups
	}
	before := list()
	// remove=0 spares the backups of an earlier VM with this ID.
	err := r.await(r.post("/nodes/"+ref.Node+"/vzdump", url.Values{"vmid": {strconv.Itoa(ref.ID)}, "storage": {storage}, "remove": {"0"}}))
	require.NoError(t, err)
	made := slices.DeleteFunc(list(), func(v proxmox.Volume) bool {
		return slices.ContainsFunc(before, func(old proxmox.Volume) bool { return old.ID == v.ID })
	})
	require.Len(t, made, 1)
	t.Cleanup(func() { assert.NoError(t, r.await(r.client.Storage.DeleteVolume(r.ctx, ref.Node, made[0].ID))) })
	return string(made[0].ID)
}

func (r *run) restore(ref proxmox.VMRef, archive string, params url.Values) (proxmox.UPID, error) {
	params.Set("vmid", strconv.Itoa(ref.ID))
	params.Set("archive", archive)
	return r.post("/nodes/"+ref.Node+"/qemu", params)
}

func TestRestore(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		r.storesFor(t, proxmox.ContentBackup)
		spec, _ := r.served(t, "restored")
		spec = withDataDisk(spec)
		spec.Disks[1].Options.Backup = new(false)
		vm, err := r.provisioner.Ensure(r.ctx, spec)
		require.NoError(t, err)
		archive := r.backUp(t, vm.Ref)

		step(t, "in place, with a new UUID and without the data disk", func(t *testing.T) {
			require.NoError(t, r.await(r.client.VMs.Stop(r.ctx, vm.Ref, proxmox.StopOptions{})))
			task, err := r.restore(vm.Ref, archive, url.Values{"force": {"1"}, "unique": {"1"}})
			require.NoError(t, err)
			blank := 0
			for state := (proxmox.TaskResult{}); !state.Done; time.Sleep(100 * time.Millisecond) {
				_, err := r.newProvisioner(t, r.client).Get(r.ctx, spec)
				require.NotErrorIs(t, err, proxmox.ErrVMGone)
				if errors.Is(err, proxmox.ErrLocked) {
					blank++
				}
				state, err = r.client.Tasks.Status(r.ctx, task)
				require.NoError(t, err)
			}
			t.Logf("Get met the restore %d times", blank)

			after, err := r.provisioner.Ensure(r.ctx, spec)
			require.NoError(t, err)
			assert.Equal(t, vm.Ref, after.Ref)
			assert.NotEqual(t, vm.UUID, after.UUID)
			assert.Equal(t, volumeIn(t, vm, "scsi1"), volumeIn(t, after, "scsi1"), "the data disk was swapped")
			r.settled(t, spec, after)
		})
		step(t, "beside its successor", func(t *testing.T) {
			r.destroy(t, spec, vm)
			spec.VMID = r.freeIDOtherThan(t, vm.Ref.ID)
			successor, err := r.provisioner.Ensure(r.ctx, spec)
			require.NoError(t, err)
			params := url.Values{}
			if r.pool != "" {
				params.Set("pool", r.pool)
			}
			task, err := r.restore(vm.Ref, archive, params)
			require.NoError(t, err)
			defer func() { assert.NoError(t, r.await(r.client.VMs.Destroy(r.ctx, vm.Ref, proxmox.DestroyOptions{}))) }()
			require.NoError(t, r.await(task, nil))

			r.readOnly(t, func() {
				_, err := r.provisioner.Ensure(r.ctx, spec)
				assert.ErrorIs(t, err, provision.ErrDuplicate)
				assert.ErrorIs(t, r.provisioner.Destroy(r.ctx, spec), provision.ErrDuplicate)
			})
			r.requireRunning(t, successor.Ref)
		})
	})
}

func (r *run) freeIDOtherThan(t *testing.T, not int) int {
	for vmid := r.vmids.Last; vmid >= r.vmids.First; vmid-- {
		free, err := r.client.Cluster.IDFree(r.ctx, vmid)
		require.NoError(t, err)
		if free && vmid != not {
			return vmid
		}
	}
	t.Skip("the range has no second free VMID")
	return 0
}

func TestChangesThatCannotWork(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		spec, vm := r.served(t, "changed")
		for name, edit := range map[string]func(*provision.Spec){
			"a bridge":  func(s *provision.Spec) { s.NICs = map[int]proxmox.NIC{0: {Bridge: "vmbr4093"}} },
			"a storage": func(s *provision.Spec) { s.Disks = []disks.Want{{Slot: "sata1", Size: disks.MiB, Storage: r.owner}} },
			"a CPU":     func(s *provision.Spec) { s.CPU.Type = "x86-64-v2-aes" },
			"cores":     func(s *provision.Spec) { s.Cores = 8000 },
		} {
			t.Run(name, func(t *testing.T) {
				changed := spec
				changed.MemoryMiB, changed.AllowRestart = 96, true
				edit(&changed)
				r.readOnly(t, func() {
					_, planErr := r.provisioner.Plan(r.ctx, changed)
					_, err := r.provisioner.Ensure(r.ctx, changed)
					t.Log(err)
					assert.Error(t, planErr)
					assert.Error(t, err)
				})
			})
		}
		r.settled(t, spec, vm)
	})
}

func TestAChangeThatFailsAfterTheShutdown(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		spec, vm := r.served(t, "put-back")
		// No dry run can predict this: the start fails for as long as the VM has the new memory.
		client := r.newClient(t, proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				if strings.HasSuffix(req.URL.Path, "/status/start") && r.config(t, vm.Ref).MemoryMiB != spec.MemoryMiB {
					return nil, provision.Permanent(errors.New("the start fails"))
				}
				return next.RoundTrip(req)
			})
		}))
		changed := spec
		changed.MemoryMiB, changed.AllowRestart = 96, true
		_, err := r.newProvisioner(t, client).Ensure(r.ctx, changed)
		require.ErrorContains(t, err, "it runs on its old config")
		assert.Equal(t, int64(spec.MemoryMiB)<<20, r.requireRunning(t, vm.Ref).MemoryBytes)
		after, err := r.provisioner.Get(r.ctx, spec)
		require.NoError(t, err)
		r.settled(t, spec, after)
	})
}
