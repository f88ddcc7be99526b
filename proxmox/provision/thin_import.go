package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// liveImport is how a new VM gets its disks onto a pool that does not zero. Only the create call takes it, and it
// starts the VM. So that call makes a VM that cannot boot, and the spec's hardware follows once it has been stopped.
//
// A qcow2 image arrives exactly only as raw. A scratch VM converts it first. That is marked as discarded from the
// start, so the engine makes its successor and then removes it, as after a failed boot.
type liveImport struct {
	copies  []diskCopy
	image   disks.VolumeID // of the spec's source
	staging string         // the storage on which to convert the image
}

const scratchSlot disks.Slot = "scsi0"

// importStep takes the place of createStep.
func (g *desired) importStep(l *listing, vm *newVM) step {
	ref := proxmox.VMRef{Node: vm.at.Node, ID: vm.mark.VMID}
	stages := vm.live.staging != ""
	s := step{
		phase: PhaseCreating, summary: g.creation(vm.at.Decision, ref.ID) + ", with a live import",
		storageLockKey: l.storageKey(ref.Node, vm.live.copies[0].storage),
	}
	if stages {
		s.summary = fmt.Sprintf("convert the image to raw on %s, in the scratch VM %d", vm.live.staging, ref.ID)
	}
	s.do = func(ctx context.Context, e env) (result, error) {
		if w, err := g.beforeCreation(ctx, e, vm); w != nil || err != nil {
			return result{wait: w}, err
		}
		image := vm.at.converted
		if source, ok := g.Source.(Image); ok && image == "" && vm.live.importsImage() {
			predicted := &observed{vmRecord: newVMRecord(ref, g.Pool, &proxmox.VMConfig{}), cluster: l, image: vm.live.image}
			found, res, err := source.fetch(ctx, e, predicted)
			if found == "" || err != nil {
				return res, err
			}
			image = found
		}
		copies := vm.live.from(image)
		if err := checkRoomBefore(ctx, e, copies, 1); err != nil {
			return result{}, err
		}
		config, err := g.importerConfig(vm, copies, image, stages)
		if err != nil {
			return result{}, err
		}
		if !stages {
			e.p.placer.bind(g.id.Name, ref.ID)
		}
		res, err := started(e.client.VMs.Create(ctx, ref, config, proxmox.CreateOptions{Pool: g.Pool, LiveImport: !stages}))
		res.made = ref
		return res, err
	}
	return s
}

func (live liveImport) importsImage() bool {
	return slices.ContainsFunc(live.copies, func(c diskCopy) bool { return c.source == live.image })
}

// from returns the copies with the volume that really holds the image.
func (live liveImport) from(image disks.VolumeID) []diskCopy {
	copies := slices.Clone(live.copies)
	for i, c := range copies {
		if c.source == live.image {
			copies[i].source = image
		}
	}
	return copies
}

// convertedImage returns the disk of a scratch VM. Its config was written only once the conversion had succeeded.
func (d *vmDriver) convertedImage(ctx context.Context, node string, discarded []*vmRecord) disks.VolumeID {
	for _, vm := range discarded {
		drive, _ := vm.config.Disks.Get(scratchSlot)
		volume, ok := drive.Volume()
		usable := ok && vm.Mark.Import == stored.Scratch && vm.Ref.Node == node
		if usable && vm.Mark.Source == d.spec.sourceFingerprint() && vm.Mark.Image == d.p.identifyImage(ctx, d.spec) {
			return volume
		}
	}
	return ""
}

// importerConfig has no NIC, and only an empty CD-ROM drive to boot from.
func (g *desired) importerConfig(vm *newVM, copies []diskCopy, image disks.VolumeID, scratch bool) (*proxmox.VMConfig, error) {
	final, err := g.emptyConfig()
	if err != nil {
		return nil, err
	}
	values := final.Values()
	maps.DeleteFunc(values, func(key, _ string) bool { return !slices.Contains([]string{"ostype", "machine", "scsihw", "kvm"}, key) })
	m := vm.mark
	m.Import = stored.Live
	if scratch {
		m = stored.Mark{
			Identity: m.Identity, VMID: m.VMID, State: stored.Discarded, Source: m.Source, Image: m.Image, Boot: m.Boot, Import: stored.Scratch,
		}
		values[string(scratchSlot)] = fmt.Sprintf("%s:0,import-from=%s,format=raw", vm.live.staging, image)
		copies = nil
	}
	for _, c := range copies {
		values[string(c.slot)] = fmt.Sprintf("%s:0,import-from=%s", c.storage, c.source)
	}
	tray := "ide2"
	if values[tray] != "" {
		tray = "sata5"
	}
	values[tray], values["boot"], values["memory"] = "none,media=cdrom", "order="+tray, "128"

	config := &proxmox.VMConfig{Name: g.Name, Description: m.Below(g.Description)}
	for _, key := range sortedKeys(values) {
		if err := config.Set(key, values[key]); err != nil {
			return nil, err
		}
	}
	return config, nil
}

// cannotBoot reports a VM that is still as importerConfig made it. That it runs is then no sign of use.
func (m *vmRecord) cannotBoot() bool {
	if m.Mark.Import == "" || len(m.config.Boot) != 1 {
		return false
	}
	drive, _ := m.config.Disks.Get(disks.Slot(m.config.Boot[0]))
	return drive.File() == "none"
}

// endImport turns a VM that has filled its disks into what an ordinary create call leaves. The claim is still open, so
// each step is followed by a new search.
func (d *vmDriver) endImport(ctx context.Context, e env, s *observed) (action, error) {
	task, found, err := d.p.creationTask(ctx, s.vmRecord)
	switch {
	case err != nil:
		return action{}, err
	case found && !task.Done:
		return action{wait: waitForTask(PhaseCreating, task.UPID).on([]proxmox.UPID{task.UPID})}, nil
	}
	if s.status, err = e.client.VMs.Status(ctx, s.Ref); err != nil {
		return action{}, err
	}
	used, err := d.p.wasUsed(ctx, s.vmRecord, s.status)
	succeeded := found && !taskFailed(task)
	switch {
	case err != nil:
		return action{}, err
	case used && (!succeeded || !s.cannotBoot()):
		return action{}, invalid("someone has used %s before its import was confirmed: destroy it", s.Ref)
	case !succeeded: // root may have cleared the lock of a failed one
		return take(d.beginAgain(s, "nothing shows that its live import succeeded")), nil
	case s.running():
		return take(searchAfter(d.spec.powerStep(s, cutPower))), nil
	}
	vm := &newVM{}
	vm.at.Node = s.Ref.Node
	if err := d.p.chooseCPU(ctx, d.spec, s.cluster, vm); err != nil {
		return action{}, err
	}
	next, err := d.spec.afterImport(s.vmRecord, vm.cpu)
	if err != nil {
		return action{}, err
	}
	return take(searchAfter(writeStep(s, PhaseCreating, "give it its hardware", next))), nil
}

// creationTask finds the task that made a VM, and not one that made an earlier VM of that ID. Both times are the node's.
func (p *Provisioner) creationTask(ctx context.Context, vm *vmRecord) (task proxmox.Task, found bool, err error) {
	tasks, err := p.client.Tasks.List(ctx, vm.Ref.Node, proxmox.TaskListOptions{VMID: vm.Ref.ID, Type: "qmcreate", Limit: 1})
	if err != nil || len(tasks) == 0 {
		return task, false, err
	}
	seconds, _ := strconv.ParseInt(qemuconf.Options("meta", vm.config.Values()["meta"])["ctime"], 10, 64) // zero matches no task
	made := time.Unix(seconds, 0)
	if made.Before(tasks[0].UPID.Started()) || (tasks[0].Done && made.After(tasks[0].Ended)) {
		return task, false, nil
	}
	return tasks[0], true, nil
}

// afterImport is the VM's config with what the create call would have set, had it not imported.
func (g *desired) afterImport(vm *vmRecord, cpu string) (*proxmox.VMConfig, error) {
	final, err := g.emptyConfig()
	if err != nil {
		return nil, err
	}
	values := final.Values()
	next := vm.config.Clone()
	if vm.cannotBoot() {
		if err := next.Set(next.Boot[0], ""); err != nil {
			return nil, err
		}
	}
	next.Boot, next.MemoryMiB = nil, 0
	if values["ide2"] != "" {
		next.Boot = append(next.Boot, "ide2")
		if err := next.Set("ide2", values["ide2"]); err != nil {
			return nil, err
		}
	}
	if nics := slices.Sorted(maps.Keys(final.NICs)); len(nics) > 0 {
		next.Boot = append(next.Boot, fmt.Sprint("net", nics[0]))
	}
	next.Serial, next.CPU.Type = final.Serial, cpu
	if err := next.Overlay(g.config); err != nil {
		return nil, err
	}
	m := vm.Mark
	m.Import = ""
	setMark(next, m)
	return next, nil
}

// predictImport is endImport for a dry run.
func (g *desired) predictImport(s *observed) error {
	if s.Mark.Import != stored.Live {
		return nil
	}
	next, err := g.afterImport(s.vmRecord, "")
	if err != nil {
		return err
	}
	s.vmRecord = newVMRecord(s.Ref, s.Pool, proxmox.NewVMConfig(next.Values()))
	s.status, s.powerKnown = proxmox.VMStatus{State: proxmox.VMStopped}, true
	return nil
}
