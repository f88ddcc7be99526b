package provision

import (
	"context"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// vmDriver is the driver of one call on a QEMU VM.
type vmDriver struct {
	vmKind
	spec *desired

	progress    *stored.Progress
	placed      *decision // made beforehand, for a whole fleet
	seen        *observed
	report      *guest.Report // of the check that found the guest ready
	console     *guest.Console
	mark        stored.Mark // as last seen, whatever has become stale since
	puttingBack bool
	undo        map[string]string // the old values, as the mark had them when putting back began
	checked     checkHistory
	watching    bool // this call has begun the copy that the mark notes

	seedTriedFor string // the UUID of the successor whose seed this call has made beforehand
}

// vmRun is one call on a VM.
type vmRun struct {
	*run[*vmRecord]
	vm *vmDriver
}

func (p *Provisioner) newVMRun(g *desired, progress Progress) vmRun {
	d := &vmDriver{vmKind: vmKind{p}, spec: g}
	var ofKind driver[*vmRecord] = d
	if g.isContainer() {
		ofKind = containerDriver{d, containerKind{d.vmKind}}
	}
	r := newRun(p, g.target(), ofKind, progress)
	d.progress = &r.progress
	return vmRun{r, d}
}

// describe returns the VM as far as it is known.
func (r vmRun) describe(done bool) VM {
	switch {
	case r.vm.seen != nil:
		vm := r.vm.seen.describe(r.vm.report)
		vm.Ready = vm.Ready && done
		return vm
	case r.ref.ID != 0:
		return VM{Name: r.name, Ref: r.ref, Container: r.vm.spec.isContainer()}
	}
	return VM{}
}

func (d *vmDriver) converge(ctx context.Context, e env, t tracked[*vmRecord]) (action, error) {
	if d.seen == nil {
		d.seen = &observed{cluster: t.cluster}
		if t.justMade {
			d.seen.powerKnown, d.seen.status.State = true, proxmox.VMStopped
		}
		if m := t.record.Mark; m.Built && m.Adopted() && m.Seed == "" && d.spec.CloudInit != nil && !d.spec.CreateOnly {
			e.warn(ctx, "CloudInit does not apply to an adopted VM")
		}
	}
	s := d.seen
	s.vmRecord, d.mark = t.record, t.record.Mark
	if t.predecessor != nil { // that is the one to put back
		d.mark = (*t.predecessor).Mark
	}
	if s.Mark.Job != 0 && !s.Hibernated() {
		return d.finishJob(ctx, e, s)
	}
	if d.puttingBack {
		return d.nextInPuttingBack(ctx, s)
	}
	if next, err := d.reviewCopy(ctx, e, s); next != (action{}) || err != nil {
		return next, err
	}
	if next, err := d.reviewPlace(ctx, s); next != (action{}) || err != nil {
		return next, err
	}
	steps, err := d.checkedSteps(ctx, e, s)
	if err != nil {
		return action{}, err
	}
	if s.Mark.Replaces != 0 && (len(steps) == 0 || steps[0].afterPredecessor) {
		if t.predecessor == nil {
			return action{}, nil
		}
		return d.trySeed(ctx, s, *t.predecessor)
	}
	if len(steps) == 0 {
		return d.awaitGuest(ctx, e, s)
	}
	return take(d.guardCopy(s, steps[0])), nil
}

func (d *vmDriver) forget(stale staleness) {
	if stale >= stalePower {
		d.report = nil
	}
	if stale == staleAll {
		d.seen = nil
	} else if stale == stalePower && d.seen != nil {
		d.seen.powerKnown = false
	}
}

func (d *vmDriver) alarm() <-chan struct{} { return d.console.Failed() }

func (d *vmDriver) outcome() string {
	switch {
	case d.puttingBack && d.keptChange():
		return "runs with the change"
	case d.puttingBack:
		return "runs on its old config"
	case d.spec.op == opDestroy:
		return "is gone"
	case d.spec.op == opEnsureTemplate:
		return "is a template"
	case d.spec.Power == PowerOff && !d.spec.CreateOnly:
		return "is stopped"
	case (d.spec.Power == PowerKeep || d.spec.CreateOnly) && d.seen != nil && d.seen.status.State != proxmox.VMRunning:
		return "is left " + string(d.seen.status.State)
	case d.spec.Ready.IsZero():
		return "is running"
	}
	return "is ready"
}
