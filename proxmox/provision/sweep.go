package provision

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/disks"
)

// SeedFile is a seed ISO or snippet on a storage.
type SeedFile struct {
	Name   string         // of the VM that it was made for
	Node   string         // that has it; for a shared storage, one of them
	Volume disks.VolumeID // such as "local:iso/pvekit1-….iso"
}

// SweepOptions are the optional arguments of [Provisioner.Sweep].
type SweepOptions struct {
	Remove bool // delete what is found
}

// Sweep finds this owner's seeds that no VM uses, as after one was deleted by hand, or its spec was changed while it was
// half built. It spares a seed whose VM is hidden from the caller, locked or on a node that is offline, and it cannot
// search such a node. A storage that cannot be listed is named in the error, which comes beside what the others hold.
func (p *Provisioner) Sweep(ctx context.Context, opts SweepOptions) (_ []SeedFile, err error) {
	ctx, end := p.startPlainCall(ctx, "Sweep", "")
	defer end(&err)
	if p.err != nil {
		return nil, p.err
	}
	l, err := p.inventory.listWithStorages(ctx)
	if err != nil {
		return nil, err
	}
	files, failures, err := p.searchSeeds(ctx, l, "")
	if err != nil {
		return nil, err
	}
	strays, err := p.unusedSeeds(ctx, files, nil)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, storage := range slices.Sorted(maps.Keys(failures)) {
		errs = append(errs, failures[storage])
	}
	if !opts.Remove {
		return strays, errors.Join(errs...)
	}
	for _, file := range strays {
		task, err := p.client.Storage.DeleteVolume(ctx, file.Node, file.Volume)
		if err == nil {
			err = p.awaitTask(ctx, task)
		}
		errs = append(errs, err)
	}
	return strays, errors.Join(errs...)
}
