package provision_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// What operators, backups and restores do to a VM, through the API.

const destroyPath = "/nodes/*/qemu/*"

func (w *world) post(path string, params url.Values) proxmox.UPID {
	w.Helper()
	var task proxmox.UPID
	require.NoError(w, w.client().Do(w.ctx, http.MethodPost, path, params, &task))
	return task
}

func (w *world) setByHand(ref proxmox.VMRef, key, value string) {
	w.Helper()
	path := fmt.Sprintf("/nodes/%s/qemu/%d/config", ref.Node, ref.ID)
	require.NoError(w, w.client().Do(w.ctx, http.MethodPut, path, url.Values{key: {value}}, nil))
}

func (w *world) stopByHand(ref proxmox.VMRef) {
	w.await(w.client().VMs.Stop(w.ctx, ref, proxmox.StopOptions{}))
}

func (w *world) snapshot(ref proxmox.VMRef) {
	w.await(w.client().Snapshots.Create(w.ctx, ref, "before", proxmox.SnapshotOptions{}))
}

func (w *world) rollBack(ref proxmox.VMRef) {
	w.await(w.client().Snapshots.Rollback(w.ctx, ref, "before", proxmox.RollbackOptions{}))
	time.Sleep(time.Minute) // the listing catches up
}

func withBackups(cfg *proxmoxtest.Config) {
	cfg.Storages = append(cfg.Storages, proxmoxtest.Storage{Name: "vault", Type: proxmoxtest.StorageNFS, Content: []string{"backup"}})
	cfg.Timing.Tasks = map[string]time.Duration{"qmrestore": 5 * time.Minute}
}

func (w *world) backUp(ref proxmox.VMRef) (archive string) {
	w.Helper()
	w.await(w.post("/nodes/"+ref.Node+"/vzdump", url.Values{"vmid": {strconv.Itoa(ref.ID)}, "storage": {"vault"}}), nil)
	backups, err := w.client().Storage.Volumes(w.ctx, ref.Node, "vault", proxmox.VolumeOptions{VMID: ref.ID})
	require.NoError(w, err)
	return string(backups[len(backups)-1].ID)
}

// beginRestore returns while the disks are being copied, and the listing has lost the VM's name.
func (w *world) beginRestore(ref proxmox.VMRef, archive string, flags ...string) proxmox.UPID {
	w.Helper()
	params := url.Values{"vmid": {strconv.Itoa(ref.ID)}, "archive": {archive}}
	if _, exists := w.VM(ref.ID); exists {
		w.stopByHand(ref)
		flags = append(flags, "force")
	}
	for _, flag := range flags {
		params.Set(flag, "1")
	}
	task := w.post("/nodes/"+ref.Node+"/qemu", params)
	time.Sleep(time.Minute)
	return task
}

func (w *world) vm(ref proxmox.VMRef) proxmoxtest.VM {
	w.Helper()
	vm, ok := w.VM(ref.ID)
	require.True(w, ok, "%s is gone", ref)
	return vm
}

func (w *world) volumeIn(ref proxmox.VMRef, slot string) string {
	volume, _, _ := strings.Cut(w.vm(ref).Config[slot], ",")
	return volume
}

// adoptByHand makes VM 105 ours, far from the window of its name.
func (w *world) adoptByHand(prepare func(proxmox.VMRef)) proxmox.VMRef {
	w.Helper()
	ref := proxmox.VMRef{Node: "pve1", ID: 105}
	require.NoError(w, w.AddVM(proxmoxtest.VM{VMID: ref.ID, Node: ref.Node, Config: map[string]string{"name": "old-db", "scsi0": "ceph:8"}}))
	prepare(ref)
	_, err := w.provisioner().Adopt(w.ctx, "web-1", ref.ID)
	require.NoError(w, err)
	w.ensure(web())
	return ref
}

// requireSettled checks that a spec plans no change, and writes nothing.
func (w *world) requireSettled(spec provision.Spec) {
	w.Helper()
	plan, err := w.provisioner().Plan(w.ctx, spec)
	require.NoError(w, err)
	require.Empty(w, plan)
	require.Empty(w, writes(w.requests(func() { w.ensure(spec) })))
}

func withDataDisk(s *provision.Spec) {
	s.Disks = append(s.Disks, disks.Want{Slot: "scsi1", Size: 5 * disks.GiB})
}

func restartingFor(cores int) func(*provision.Spec) {
	return func(s *provision.Spec) { s.Cores, s.AllowRestart = cores, true }
}
