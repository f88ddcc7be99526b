package history

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	firstContainerTemplate = firstTemplate + 2
	archive                = "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst"
)

// containerKeys gives a container's word for a key of a VM. The ledger, the operator and the invariants use the VM's
// words for both kinds, so that one rule holds for both.
func containerKeys() map[string]string {
	return map[string]string{"name": "hostname", "scsi0": "rootfs", dataSlot: "mp0", "scsi2": "mp2", "scsi3": "mp3", "scsi5": "mp5"}
}

// key returns a key as the guest's own config spells it.
func (id identity) key(vmKey string) string {
	if !id.container {
		return vmKey
	}
	return cmp.Or(containerKeys()[vmKey], vmKey)
}

func (m *machine) key(vmKey string) string { return identity{container: m.Container}.key(vmKey) }

// inVMWords translates what the simulator reports.
func inVMWords(c proxmoxtest.Change) proxmoxtest.Change {
	rename := func(config map[string]string) map[string]string {
		config = maps.Clone(config)
		for vmKey, key := range containerKeys() {
			if value, ok := config[key]; ok {
				config[vmKey] = value
				delete(config, key)
			}
		}
		return config
	}
	for i, vm := range c.VMs {
		if vm.Container {
			c.VMs[i].Config, c.VMs[i].Pending = rename(vm.Config), rename(vm.Pending)
		}
	}
	for i, v := range c.Volumes {
		if v.Content == "rootdir" {
			c.Volumes[i].Content = "images"
		}
	}
	return c
}

// inOwnWords translates the parameters of an operator's request.
func (m *machine) inOwnWords(params []string) []string {
	if !m.Container {
		return params
	}
	var own []string
	for pair := range slices.Chunk(params, 2) {
		key, value := m.key(pair[0]), pair[1]
		switch {
		case key == "delete" || key == "disk":
			value = m.key(value)
		case strings.HasPrefix(key, "mp"):
			value += ",mp=/" + key
		case key == "net1":
			value = "name=eth1,bridge=vmbr1"
		case key == "balloon":
			key = "swap"
		case key == "online":
			key = "restart"
		case key == "with-local-disks":
			continue
		}
		own = append(own, key, value)
	}
	return own
}

// collection is the part of an API path before the VMID.
func (m *machine) collection() string {
	if m.Container {
		return "lxc"
	}
	return "qemu"
}

func (m *machine) haID() string {
	if m.Container {
		return "ct:"
	}
	return "vm:"
}

// addContainers gives the cluster what containers are made from. Their templates have the names of those for VMs.
func (l layout) addContainers(cfg *proxmoxtest.Config) {
	for i, s := range cfg.Storages {
		switch s.Name {
		case "local":
			cfg.Storages[i].Content = append(s.Content, "vztmpl")
		case "local-lvm", "ceph":
			cfg.Storages[i].Content = append(s.Content, "rootdir")
		}
	}
	for _, node := range nodeNames() {
		cfg.Volumes = append(cfg.Volumes, proxmoxtest.Volume{ID: archive, Node: node, SizeBytes: gib / 8})
	}
	for i, name := range []string{"debian-13", "debian-12"} {
		template := handMadeContainer(firstContainerTemplate+i, "pve1", name, l.TemplateStorage)
		template.Config["template"] = "1"
		cfg.VMs = append(cfg.VMs, template)
	}
}

func handMadeContainer(vmid int, node, name, storage string) proxmoxtest.VM {
	return proxmoxtest.VM{VMID: vmid, Node: node, Container: true, Config: map[string]string{
		"hostname": name, "unprivileged": "1", "cores": "1", "memory": "1024", "rootfs": storage + ":2", "net0": "name=eth0,bridge=vmbr0,ip=dhcp",
	}}
}

// fit drops from the settings what a container has not.
func (id identity) fit(set settings) settings {
	if !id.container {
		return set
	}
	set.Origin.Seed, set.Origin.User, set.OnChange = "", "", ""
	if slices.Contains([]string{"cpu", "cores", "memory"}, set.Mistake) { // a container's are only limits
		set.Mistake = "root only"
	}
	return set
}

// containerSpec asks of a container what the spec asks of a VM.
func containerSpec(s provision.Spec) provision.ContainerSpec {
	c := provision.ContainerSpec{
		Name: s.Name, Source: provision.Archive{Volume: archive}, VMID: s.VMID, VMIDRange: s.VMIDRange, Placement: s.Placement,
		Cores: s.Cores, MemoryMiB: s.MemoryMiB, Tags: s.Tags, HA: s.HA, Extra: s.Extra, Power: s.Power, Shutdown: s.Shutdown,
		NICs:         map[int]proxmox.ContainerNIC{0: {Bridge: s.NICs[0].Bridge, IP: proxmox.IPConfig{DHCP4: true}}},
		AllowRestart: s.AllowRestart, Generation: s.Generation, Replacement: s.Replacement, MustExist: s.MustExist, Rollback: s.Rollback,
	}
	if template, ok := s.Source.(provision.Template); ok {
		if template.VMID != 0 {
			template.VMID = firstContainerTemplate
		}
		c.Source = template
	}
	if s.Extra["args"] != "" {
		c.Extra = map[string]string{"dev0": "/dev/kvm"}
	}
	if s.Cores == 3 { // a change that needs a restart, as other cores do in a VM
		c.SearchDomains = []string{"three.example"}
	} else {
		c.SearchDomains = []string{"example.com"}
	}
	if !s.Ready.IsZero() {
		c.Ready = provision.Readiness{Timeout: s.Ready.Timeout, Recreate: s.Ready.Recreate}
		c.Ready.Address = "ipv4"
	}
	for _, d := range s.Disks {
		mount := disks.MountWant{Slot: disks.MountSlot(containerKeys()[string(d.Slot)]), Size: d.Size, Storage: d.Storage, Volume: d.Volume, Remove: d.Remove}
		switch {
		case d.Slot == disks.Boot:
			mount.Slot = disks.RootFS
		case d.Remove == "":
			mount.Path, mount.Options.Backup = "/"+string(mount.Slot), new(d.Options.Backup == nil)
		}
		c.Mounts = append(c.Mounts, mount)
	}
	return c
}

// guestCalls are the calls that both kinds of guest have.
type guestCalls interface {
	Ensure(context.Context, provision.Spec) (provision.VM, error)
	EnsureAll(context.Context, []provision.Spec) []provision.Result
	Reconcile(context.Context, provision.Spec, provision.Progress) (provision.Status, error)
	Destroy(context.Context, provision.Spec) error
	ReconcileDestroy(context.Context, provision.Spec, provision.Progress) (provision.Status, error)
	Get(context.Context, provision.Spec) (provision.VM, error)
	List(context.Context) ([]provision.VM, error)
	Plan(context.Context, provision.Spec) (provision.Plan, error)
	Preflight(context.Context, ...provision.Spec) (provision.Report, error)
	TakeOver(context.Context, string, provision.Adoption) (provision.VM, error)
	Release(context.Context, provision.Spec, provision.ReleaseOptions) error
	Move(context.Context, provision.Spec, string, provision.MoveOptions) (provision.VM, error)
	ReconcileMove(context.Context, provision.Spec, string, provision.Progress, provision.MoveOptions) (provision.Status, error)
}

func (c *call) api() guestCalls {
	if c.asks[0].container {
		return containerCalls{c.process.Containers()}
	}
	return c.process.Provisioner
}

type containerCalls struct{ *provision.Containers }

func containerSpecs(specs []provision.Spec) (all []provision.ContainerSpec) {
	for _, s := range specs {
		all = append(all, containerSpec(s))
	}
	return all
}

func (c containerCalls) Ensure(ctx context.Context, s provision.Spec) (provision.VM, error) {
	return c.Containers.Ensure(ctx, containerSpec(s))
}

func (c containerCalls) EnsureAll(ctx context.Context, specs []provision.Spec) []provision.Result {
	return c.Containers.EnsureAll(ctx, containerSpecs(specs))
}

func (c containerCalls) Reconcile(ctx context.Context, s provision.Spec, at provision.Progress) (provision.Status, error) {
	return c.Containers.Reconcile(ctx, containerSpec(s), at)
}

func (c containerCalls) Destroy(ctx context.Context, s provision.Spec) error {
	return c.Containers.Destroy(ctx, containerSpec(s))
}

func (c containerCalls) ReconcileDestroy(ctx context.Context, s provision.Spec, at provision.Progress) (provision.Status, error) {
	return c.Containers.ReconcileDestroy(ctx, containerSpec(s), at)
}

func (c containerCalls) Get(ctx context.Context, s provision.Spec) (provision.VM, error) {
	return c.Containers.Get(ctx, containerSpec(s))
}

func (c containerCalls) Plan(ctx context.Context, s provision.Spec) (provision.Plan, error) {
	return c.Containers.Plan(ctx, containerSpec(s))
}

func (c containerCalls) Preflight(ctx context.Context, specs ...provision.Spec) (provision.Report, error) {
	return c.Containers.Preflight(ctx, containerSpecs(specs)...)
}

func (c containerCalls) Release(ctx context.Context, s provision.Spec, opts provision.ReleaseOptions) error {
	return c.Containers.Release(ctx, containerSpec(s), opts)
}

func (c containerCalls) Move(ctx context.Context, s provision.Spec, node string, opts provision.MoveOptions) (provision.VM, error) {
	return c.Containers.Move(ctx, containerSpec(s), node, opts)
}

func (c containerCalls) ReconcileMove(
	ctx context.Context, s provision.Spec, node string, at provision.Progress, opts provision.MoveOptions,
) (provision.Status, error) {
	return c.Containers.ReconcileMove(ctx, containerSpec(s), node, at, opts)
}
