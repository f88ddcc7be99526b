package provision

import (
	"cmp"
	"context"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// decision is placement's, with what the provisioner needs to carry it out.
type decision struct {
	placement.Decision
	template        *vmRecord      // the copy that it names
	converted       disks.VolumeID // the spec's image as raw, if a scratch VM on the node has it
	cpus, memoryMiB int
	warnings        []string // what could not be checked, and what would keep HA from recovering the VM
}

// firstNode is where the VM appears, before any migration.
func (d decision) firstNode() string {
	if d.Clone != nil {
		return d.Clone.Target
	}
	return d.Node
}

// place uses the fleet's decision once, if it still holds. After that the ledger returns the reservation, or decides anew.
func (d *vmDriver) place(ctx context.Context, l *listing) (*decision, error) {
	early := d.placed
	d.placed = nil
	if early != nil && d.p.placer.stillHolds(d.spec.key(), l) {
		return early, nil
	}
	decisions, errs := d.p.reserve(ctx, l, []*desired{d.spec})
	return decisions[0], errs[0]
}

// reserve places VMs as one batch. If they do not all fit, it places those that do, and gives the others their reasons.
func (p *Provisioner) reserve(ctx context.Context, l *listing, specs []*desired) ([]*decision, []error) {
	decisions, errs := make([]*decision, len(specs)), make([]error, len(specs))
	pl := &p.placer
	var placing []placementRequest
	var at []int
	var scope snapshotScope
	for i, g := range specs {
		var w placementRequest
		if w, errs[i] = p.placementRequest(ctx, l, g); errs[i] != nil {
			continue
		}
		if pl.stillHolds(g.key(), l) {
			pl.hold(g.key())
		} else {
			pl.release(g.key())
		}
		scope.add(g, w)
		placing, at = append(placing, w), append(at, i)
	}
	if len(placing) == 0 {
		return decisions, errs
	}

	err := p.withLedger(ctx, l, scope, func(v *view) {
		requests := make([]placement.Request, len(placing))
		for n, w := range placing {
			requests[n] = p.besideGroup(v, w.Request)
		}
		batch, batchErr := pl.ledger.ReserveAll(requests)
		for n, i := range at {
			var d placement.Decision
			if batchErr == nil {
				d = batch[n]
			} else if d, errs[i] = pl.ledger.Reserve(requests[n]); errs[i] != nil {
				pl.readAgain(requests[n])
				continue
			}
			pl.noteDecision(d, v.cluster)
			decisions[i] = placing[n].toDecision(d)
		}
	})
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return decisions, errs
}

// placeUnreserved decides where a VM would go now.
func (p *Provisioner) placeUnreserved(ctx context.Context, l *listing, g *desired) (*decision, error) {
	w, err := p.placementRequest(ctx, l, g)
	if err != nil {
		return nil, err
	}
	return p.tryOut(ctx, g, l, []placementRequest{w})
}

// completeMark adds the decision, so that a rerun finishes the same VM in the same place, and others count it there.
func (g *desired) completeMark(m stored.Mark, d *decision) stored.Mark {
	m.Group, m.Source, m.Pool = g.Placement.Group, g.sourceFingerprint(), g.Pool
	return g.withDecision(m, d)
}

func (g *desired) withDecision(m stored.Mark, d *decision) stored.Mark {
	m.ClearPlacement()
	m.CPUs, m.MemoryMiB = d.cpus, d.memoryMiB
	m.PlacedFor, m.PlacedAt = g.placementFingerprint(), int(time.Now().Unix())
	m.SeedStorage, m.DiskStorage = d.SeedStorage, map[disks.Slot]string{}
	if d.Migration != nil {
		m.Node, m.Storage = d.Node, d.Migration.Storage
	}
	for _, disk := range d.Disks {
		m.DiskStorage[disks.Slot(disk.Name)] = disk.Storage
	}
	return m
}
