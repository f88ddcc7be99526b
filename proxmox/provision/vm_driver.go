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

	placed      *decision // made beforehand, for a whole fleet
	seen        *observed
	report      *guest.Report // of the check that found the guest ready
	console     *guest.Console
	mark        stored.Mark // as last seen, whatever has become stale since
	puttingBack bool
	undo        map[string]string // the old values, as the mark had them when putting back began
	checked     checkHistory
	watching    bool // this call has begun the copy that the mark notes
}

// vmRun is one call on a VM.
type vmRun struct {
	*run[*vmRecord]
	vm *vmDriver
}

func (p *Provisioner) newVMRun(g *desired, progress Progress) vmRun {
	d := &vmDriver{vmKind: vmKind{p}, spec: g}
	return vmRun{newRun(p, g.target(), driver[*vmRecord](d), progress), d}
}

// describe returns the VM as far as it is known.
func (r vmRun) describe(done bool) VM {
	switch {
	case r.vm.seen != nil:
		vm := r.vm.seen.describe(r.vm.report)
		vm.Ready = vm.Ready && done
		return vm
	case r.ref.ID != 0:
		return VM{Name: r.name, Ref: r.ref}
	}
	return VM{}
}

func (d *vmDriver) converge(ctx context.Context, e env, t tracked[*vmRecord]) (action, error) {
	if d.seen == nil {
		d.seen = &observed{cluster: t.cluster}
		if t.justMade {
			d.seen.powerKnown, d.seen.status.State = true, proxmox.VMStopped
		}
		if m := t.record.Mark; m.Built && m.Adopted() && d.spec.CloudInit != nil {
			e.warn(ctx, "CloudInit does not apply to an adopted VM")
		}
	}
	s := d.seen
	s.vmRecord, d.mark = t.record, t.record.Mark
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
	case d.spec.Power == PowerOff:
		return "is stopped"
	case d.spec.Ready.IsZero():
		return "is running"
	}
	return "is ready"
}
