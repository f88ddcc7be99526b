//go:build acceptance

package acceptance

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const imageSize = 4 * disks.MiB

// template makes a template from an image that cannot boot, and returns its spec.
func (r *run) template(t *testing.T) provision.Spec {
	images := r.storeOn(t, r.storesFor(t, proxmox.ContentImport)[0].node, proxmox.ContentImport)
	data := make([]byte, imageSize)
	copy(data[disks.MiB:], r.owner)
	path := filepath.Join(t.TempDir(), "empty.raw")
	require.NoError(t, os.WriteFile(path, data, 0o600))

	// The provisioner leaves the file on the storage, under a name that it derives from the checksum in this way.
	checksum := fmt.Sprintf("%x", sha256.Sum256(data))
	sum := sha256.Sum256([]byte(checksum))
	sum = sha256.Sum256(sum[:])
	r.fileMarks = append(r.fileMarks, fmt.Sprintf("image-%x", sum[:12]))

	spec := r.spec("template", provision.Image{Path: path, Checksum: proxmox.Checksum(checksum), Storage: images.Name})
	spec.Placement = placement.Rules{Nodes: []string{images.node}}
	spec.Disks = []disks.Want{{Slot: disks.Boot, Storage: r.storeOn(t, images.node, proxmox.ContentImages).Name}}
	bridges, err := r.client.Nodes.Networks(r.ctx, images.node, proxmox.NetworkOptions{Bridges: true})
	require.NoError(t, err)
	if len(bridges) > 0 {
		spec.NICs = map[int]proxmox.NIC{0: {Bridge: bridges[0].Name, LinkDown: new(true)}}
	}
	vm, err := r.provisioner.EnsureTemplate(r.ctx, spec)
	require.NoError(t, err)
	require.True(t, vm.Config.Template)
	return spec
}

// seededClone describes a clone with a larger disk and a seed ISO.
func (r *run) seededClone(name string, template provision.Spec) provision.Spec {
	spec := r.spec(name, provision.Template{Name: template.Name})
	spec.Disks = []disks.Want{{Slot: disks.Boot, Size: 16 * disks.MiB}}
	spec.CloudInit = &provision.CloudInit{Config: cloudinit.Config{Timezone: "UTC"}}
	if len(r.storages) > 0 { // the provisioner would choose among all storages
		spec.Placement.Nodes = template.Placement.Nodes
		for _, s := range r.stores {
			if s.node == spec.Placement.Nodes[0] && slices.Contains(s.Content, proxmox.ContentISO) {
				spec.CloudInit.Storage = s.Name
			}
		}
	}
	return spec
}

// seeds returns the ISOs that have a VM's name in theirs.
func (r *run) seeds(t *testing.T, name string) []disks.VolumeID {
	files, err := r.files(r.ctx)
	require.NoError(t, err)
	var seeds []disks.VolumeID
	for f := range files {
		if strings.Contains(f.id.Name(), name+"-") {
			seeds = append(seeds, f.id)
		}
	}
	return seeds
}

// hasSeed checks that a VM has exactly one seed, and has it attached.
func (r *run) hasSeed(t *testing.T, vm provision.VM) disks.VolumeID {
	t.Helper()
	seeds := r.seeds(t, vm.Name)
	require.Len(t, seeds, 1)
	_, attached := r.config(t, vm.Ref).Disks.Find(seeds[0])
	require.True(t, attached, "%s is not attached", seeds[0])
	return seeds[0]
}

// settled checks that a VM matches its spec, so that nothing is planned or written.
func (r *run) settled(t *testing.T, spec provision.Spec, vm provision.VM) {
	t.Helper()
	p := r.newProvisioner(t, r.client) // as after a restart
	r.readOnly(t, func() {
		plan, err := p.Plan(r.ctx, spec)
		require.NoError(t, err)
		require.Empty(t, plan)
		again, err := p.Ensure(r.ctx, spec)
		require.NoError(t, err)
		assert.Equal(t, vm.Ref, again.Ref)
		assert.Equal(t, vm.Config.Digest, again.Config.Digest)
	})
}

func (r *run) destroy(t *testing.T, spec provision.Spec, vm provision.VM) {
	t.Helper()
	require.NoError(t, r.provisioner.Destroy(r.ctx, spec))
	_, err := r.client.VMs.Locate(r.ctx, vm.Ref.ID)
	assert.ErrorIs(t, err, proxmox.ErrVMGone)
	assert.Empty(t, r.seeds(t, vm.Name))
}

func TestLifeCycle(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		r.storesFor(t, proxmox.ContentISO)
		template := r.template(t)
		r.readOnly(t, func() {
			_, err := r.provisioner.EnsureTemplate(r.ctx, template)
			require.NoError(t, err)
		})
		t.Run("one VM", func(t *testing.T) { r.oneVM(t, r.seededClone("web", template)) })
		t.Run("a fleet", func(t *testing.T) { r.fleet(t, template) })
		t.Run("rivals", func(t *testing.T) { r.rivals(t, r.seededClone("contested", template)) })
		t.Run("sweep", func(t *testing.T) { r.sweep(t, r.seededClone("lost", template)) })
	})
}

func (r *run) oneVM(t *testing.T, spec provision.Spec) {
	type sizes = map[disks.Slot]disks.Size
	spec.Power, spec.Tags, spec.Description = provision.PowerOn, []string{"acceptance"}, "Zoë's VM: 100% #1\nsecond line"
	var vm provision.VM
	var boot disks.VolumeID

	step(t, "preflight and plan", func(t *testing.T) {
		r.readOnly(t, func() {
			report, err := r.provisioner.Preflight(r.ctx, spec)
			require.NoError(t, err)
			t.Log(report)
			assert.True(t, report.OK())
			plan, err := r.provisioner.Plan(r.ctx, spec)
			require.NoError(t, err)
			require.NotEmpty(t, plan)
			assert.Equal(t, "Name", plan[0].Field)
		})
	})
	step(t, "create", func(t *testing.T) {
		var err error
		vm, err = r.provisioner.Ensure(r.ctx, spec)
		require.NoError(t, err)
		assert.True(t, r.vmids.First <= vm.Ref.ID && vm.Ref.ID <= r.vmids.Last, "VMID %d", vm.Ref.ID)
		status, err := r.client.VMs.Status(r.ctx, vm.Ref)
		require.NoError(t, err)
		assert.Equal(t, proxmox.VMRunning, status.State)
		boot = r.hasDisks(t, vm.Ref, sizes{"scsi0": 16 * disks.MiB})["scsi0"]
		r.hasSeed(t, vm)
		r.settled(t, spec, vm)
	})
	step(t, "get and list", func(t *testing.T) {
		got, err := r.provisioner.Get(r.ctx, spec)
		require.NoError(t, err)
		assert.Equal(t, vm.Ref, got.Ref)
		assert.Equal(t, spec.Tags, got.Tags)
		assert.Equal(t, spec.Description, got.Description)
		assert.True(t, got.Ready)
		assert.Equal(t, []string{r.owner + "-template", spec.Name}, r.listed(t))
	})
	step(t, "change while it runs", func(t *testing.T) {
		spec.Tags = []string{"changed"}
		spec.Disks = []disks.Want{{Slot: disks.Boot, Size: 32 * disks.MiB}, {Slot: "scsi5", Size: 16 * disks.MiB}}
		changed, err := r.provisioner.Ensure(r.ctx, spec)
		require.NoError(t, err)
		assert.Equal(t, spec.Tags, changed.Tags)
		assert.Equal(t, vm.UUID, changed.UUID)
		assert.Equal(t, vm.Config.NICs, changed.Config.NICs)
		assert.Equal(t, boot, r.hasDisks(t, vm.Ref, sizes{"scsi0": 32 * disks.MiB, "scsi5": 16 * disks.MiB})["scsi0"])
		r.settled(t, spec, changed)
	})
	step(t, "refuse a restart without leave", func(t *testing.T) {
		larger := spec
		larger.Cores = 2
		r.readOnly(t, func() {
			_, err := r.provisioner.Ensure(r.ctx, larger)
			assert.ErrorIs(t, err, provision.ErrNeedsRestart)
		})
	})
	step(t, "destroy", func(t *testing.T) {
		r.destroy(t, spec, vm)
		r.readOnly(t, func() { assert.NoError(t, r.provisioner.Destroy(r.ctx, spec)) })
		_, err := r.provisioner.Get(r.ctx, spec)
		assert.ErrorIs(t, err, proxmox.ErrVMGone)
	})
}

func (r *run) listed(t *testing.T) []string {
	vms, err := r.provisioner.List(r.ctx)
	require.NoError(t, err)
	var names []string
	for _, vm := range vms {
		names = append(names, vm.Name)
	}
	return names
}

// fleet makes a VM on each of the first nodes that could take one, all at once.
func (r *run) fleet(t *testing.T, template provision.Spec) {
	var specs []provision.Spec
	for i, node := range r.nodes[:min(len(r.nodes), 4)] {
		spec := r.seededClone(fmt.Sprint("fleet", i), template)
		spec.Placement.Nodes = []string{node}
		if _, err := r.provisioner.Plan(r.ctx, spec); errors.Is(err, placement.ErrNoFit) {
			t.Logf("%s is left out: %v", node, err)
			continue
		}
		specs = append(specs, spec)
	}
	require.NotEmpty(t, specs)
	for i, result := range r.provisioner.EnsureAll(r.ctx, specs) {
		require.NoError(t, result.Err)
		assert.Equal(t, specs[i].Placement.Nodes[0], result.VM.Ref.Node)
		r.hasSeed(t, result.VM)
		r.settled(t, specs[i], result.VM)
		r.destroy(t, specs[i], result.VM)
	}
}

// rivals has provisioners that share nothing ensure one name at the same time.
func (r *run) rivals(t *testing.T, spec provision.Spec) {
	var vms [3]provision.VM
	var errs [len(vms)]error
	var wg sync.WaitGroup
	for i := range vms {
		rival := r.newProvisioner(t, r.newClient(t))
		wg.Go(func() { vms[i], errs[i] = rival.Ensure(r.ctx, spec) })
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs[:]...))
	for _, vm := range vms {
		assert.Equal(t, vms[0].Ref, vm.Ref)
	}
	assert.Len(t, slices.DeleteFunc(r.listed(t), func(name string) bool { return name != spec.Name }), 1)
	r.hasDisks(t, vms[0].Ref, map[disks.Slot]disks.Size{"scsi0": 16 * disks.MiB})
	r.hasSeed(t, vms[0])
	r.destroy(t, spec, vms[0])
}

// sweep destroys a VM behind the provisioner's back, which leaves its seed.
func (r *run) sweep(t *testing.T, spec provision.Spec) {
	vm, err := r.provisioner.Ensure(r.ctx, spec)
	require.NoError(t, err)
	seed := r.hasSeed(t, vm)
	strays, err := r.provisioner.Sweep(r.ctx, provision.SweepOptions{Remove: true})
	require.NoError(t, err)
	require.Empty(t, strays)

	require.NoError(t, r.await(r.client.VMs.Destroy(r.ctx, vm.Ref, proxmox.DestroyOptions{})))
	strays, err = r.provisioner.Sweep(r.ctx, provision.SweepOptions{Remove: true})
	require.NoError(t, err)
	require.Len(t, strays, 1)
	assert.Equal(t, seed, strays[0].Volume)
	assert.Empty(t, r.seeds(t, vm.Name))
}
