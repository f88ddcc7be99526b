package provision

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// newVM is a VM that is about to be made.
type newVM struct {
	at   decision
	mark stored.Mark

	cpu     string // for a VM that is created empty, and whose spec names none
	oldCPU  string // why it does not get one
	live    liveImport
	archive archiveFile // that a container is made from
}

func (d *vmDriver) create(ctx context.Context, e env, l *listing, m stored.Mark, discarded []*vmRecord) (action, error) {
	at, err := d.place(ctx, l)
	if err != nil {
		return action{}, err
	}
	at.converted = d.convertedImage(ctx, at.Node, discarded)
	vm, dry, err := d.p.dryRunSafest(ctx, d.spec, l, at, m, d.p.reserveAnew)
	if err != nil {
		return action{}, err
	}
	if err := d.checked.report(ctx, e, dry); err != nil {
		return action{}, err
	}
	if len(vm.live.copies) > 0 {
		return take(d.spec.importStep(l, vm)), nil
	}
	d.watching = true
	return take(d.spec.createStep(l, vm)), nil
}

// beforeCreation waits for the tasks of an earlier VM of that ID, and sees to it that no VM is made for nothing.
func (g *desired) beforeCreation(ctx context.Context, e env, vm *newVM) (*wait, error) {
	w, err := e.p.awaitTasksOf(ctx, PhaseCreating, noun.VM, vm.mark.VMID, []string{vm.at.firstNode(), vm.at.Node}, vmKind{}.changesGuest)
	if w == nil && err == nil {
		_, err = g.loadUserData(ctx)
	}
	return w, err
}

func (g *desired) createStep(l *listing, vm *newVM) step {
	at := vm.at
	ref := proxmox.VMRef{Node: at.firstNode(), ID: vm.mark.VMID}
	s := step{phase: PhaseCreating, summary: g.creation(at.Decision, ref.ID)}
	if at.Clone != nil {
		s.storageLockKey = l.storageKey(at.Clone.Node, cmp.Or(at.Clone.Storage, at.template.bootStorage()))
	}
	s.do = func(ctx context.Context, e env) (result, error) {
		if w, err := g.beforeCreation(ctx, e, vm); w != nil || err != nil {
			return result{wait: w}, err
		}
		if err := vm.beforeClone(ctx, e, l); err != nil {
			return result{}, err
		}
		e.p.placer.bind(g.id.Name, ref.ID)
		task, err := vm.cloneOrCreate(ctx, e.client, g, ref)
		res, err := started(task, err)
		res.made = ref
		return res, err
	}
	return s
}

func (g *desired) creation(d placement.Decision, vmid int) string {
	kind := g.noun()
	switch {
	case d.Clone == nil:
		return fmt.Sprintf("create %s %d on %s", kind, vmid, d.Node)
	case d.Clone.Full:
		return fmt.Sprintf("clone %d in full to %s %d on %s", d.Clone.VMID, kind, vmid, d.Clone.Target)
	}
	return fmt.Sprintf("clone %d linked to %s %d on %s", d.Clone.VMID, kind, vmid, d.Clone.Target)
}

// emptyConfig is what a VM that is not cloned starts from.
func (g *desired) emptyConfig() (*proxmox.VMConfig, error) {
	config := &proxmox.VMConfig{OSType: "l26", SCSIController: "virtio-scsi-single", Serial: map[int]string{0: "socket"}}
	if blank, ok := g.Source.(Blank); ok && blank.ISO != "" {
		if err := config.SetCDROM("ide2", blank.ISO); err != nil {
			return nil, err
		}
	}
	return config, config.Overlay(g.config)
}

// predict is the observed state that the clone or create call will leave.
func (vm *newVM) predict(g *desired, l *listing) (*observed, error) {
	s, err := g.predict(l, vm.at.template, vm.mark)
	if err != nil {
		return nil, err
	}
	s.Ref.Node = vm.at.firstNode()
	if s.isContainer() {
		return s, nil
	}
	s.config.CPU.Type = cmp.Or(s.config.CPU.Type, vm.cpu)
	values := s.config.Values()
	values["name"], values["description"] = g.Name, vm.mark.Below(g.Description)
	s.config = proxmox.NewVMConfig(values)
	return s, nil
}

// writes returns the keys that the create call sends, given the predicted config. A clone call sends none.
func (vm *newVM) writes(predicted *observed) []proxmox.ConfigChange {
	if vm.at.template != nil {
		return nil
	}
	var writes []proxmox.ConfigChange
	values := predicted.config.Values()
	if predicted.isContainer() {
		values = predicted.container.config.Values()
	}
	for _, key := range sortedKeys(values) {
		writes = append(writes, proxmox.ConfigChange{Key: key, New: values[key]})
	}
	return writes
}

func (vm *newVM) cloneOrCreate(ctx context.Context, client *proxmox.Client, g *desired, ref proxmox.VMRef) (proxmox.UPID, error) {
	d, description := vm.at, vm.mark.Below(g.Description)
	if d.Clone != nil {
		opts := g.cloneOptions(d)
		opts.Name, opts.Description = g.Name, description
		return client.VMs.Clone(ctx, d.template.Ref, ref.ID, opts)
	}
	config, err := g.emptyConfig()
	if err != nil {
		return "", err
	}
	config.Name, config.Description = g.Name, description
	config.CPU.Type = cmp.Or(config.CPU.Type, vm.cpu)
	config.SMBIOS.UUID = cmp.Or(config.SMBIOS.UUID, newUUID()) // Proxmox makes none if any of SMBIOS is set
	return client.VMs.Create(ctx, ref, config, proxmox.CreateOptions{Pool: g.Pool})
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
