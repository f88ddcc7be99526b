package provision

import "context"

// Ensure brings a VM to its spec, from any state, and blocks until it is ready. It makes the VM if there is none, and
// writes nothing if all is as it should be. After any failure, or the death of the process, call it again.
//
// It rides out errors for the time of [WithRetryTimeout]. With an error, the VM is as far as it is known; see
// [IsPermanent]. A VM that it has stopped for a change which then fails is started again on its old config. That goes on
// for up to 90 seconds after ctx has ended.
func (p *Provisioner) Ensure(ctx context.Context, spec Spec) (VM, error) {
	return p.loop(ctx, spec, opEnsure)
}

// EnsureTemplate is [Provisioner.Ensure] for a template, typically of an [Image]. Concurrent calls make one. It is
// never started, so the spec has no CloudInit, Ready or HA. Its disks cannot change afterwards.
func (p *Provisioner) EnsureTemplate(ctx context.Context, spec Spec) (VM, error) {
	return p.loop(ctx, spec, opEnsureTemplate)
}

// Destroy stops and destroys the VM or template of that name with the volumes that it owns, removes its seeds, and
// confirms that it is gone. It reads only the spec's Name, VMID, VMIDRange and Shutdown: the power is cut, unless
// Shutdown.BeforeDestroy is set. It succeeds if there is no such VM, and never touches one without this owner's mark.
//
// It fails rather than guess: while a node that may have the VM is offline, with [ErrUnmarked] if the VM's notes were
// replaced, with [ErrDuplicate] if two VMs have its mark, and with [ErrVolumeInUse] if another VM has attached one of its
// disks. To know that, it reads the config of every VM that can reach those disks, unless the cluster log shows that it
// has no need to.
func (p *Provisioner) Destroy(ctx context.Context, spec Spec) error {
	_, err := p.loop(ctx, spec, opDestroy)
	return err
}

func (p *Provisioner) loop(ctx context.Context, spec Spec, op operation) (VM, error) {
	g, err := p.check(spec, op)
	if err != nil {
		return VM{}, err
	}
	return p.newVMRun(g, "").toTheEnd(ctx)
}

func (r vmRun) toTheEnd(ctx context.Context) (VM, error) {
	defer r.vm.closeConsole()
	err := r.loop(ctx)
	if err != nil {
		r.p.placer.release(r.target.key)
	} else {
		r.p.placer.expireLater(r.target.key)
	}
	return r.describe(err == nil), err
}
