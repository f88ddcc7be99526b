package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// relocate returns the step that gives a half-built VM another place, or none if the one in its mark is still the best.
func (d *vmDriver) relocate(ctx context.Context, s *observed, lost moveReason, inOthersWay bool) (action, error) {
	g := d.spec
	move, err := d.p.placeAgain(ctx, g, s, lost, inOthersWay, d.p.reserveAgain)
	if err != nil {
		return action{}, err
	}
	leaves := move.discard || move.decision.Node != s.finalNode()
	switch {
	case leaves && s.Mark.PlacedFor != g.placementFingerprint() && isRecent(s.Mark.PlacedAt):
		// Two replicas whose specs differ would otherwise send it to and fro, and neither would finish it.
		d.p.placer.release(g.key())
		return action{wait: waitFor(PhaseConfiguring, "the process that has just placed %s for another spec", s.Label())}, nil
	case move.discard:
		return take(d.beginAgain(s, lost.why)), nil
	}
	old, next := s.Mark, g.withDecision(s.Mark, move.decision)
	next.Used = old.Used || s.used
	sameNode := cmp.Or(next.Node, s.Ref.Node) == s.finalNode()
	sameSeed := sameNode && old.SeedStorage == next.SeedStorage
	if sameSeed && old.PlacedFor != next.PlacedFor {
		if sameSeed, err = d.p.seedsAreOfItsKind(ctx, g, s); err != nil {
			return action{}, err
		}
	}
	if sameSeed && (next.Node == "" || old.Storage == next.Storage) && maps.Equal(old.DiskStorage, next.DiskStorage) {
		return action{}, nil
	}
	if err := d.p.checkWithMark(ctx, g, s, next); err != nil {
		return action{}, err
	}
	summary := fmt.Sprintf("place it anew, since %s: %s", lost.why, move.decision)
	write := func(ctx context.Context, e env) error {
		for _, warning := range move.decision.warnings {
			e.warn(ctx, "%s", warning)
		}
		if inOthersWay {
			defer d.p.placer.noteMove(g.key())
		}
		return e.updateMark(ctx, s.vmRecord, func(m *stored.Mark) { *m = next })
	}
	mayHoldSeed := s.cluster.takes(s.Ref.Node, old.SeedStorage, proxmox.ContentISO) || s.cluster.takes(s.Ref.Node, old.SeedStorage, proxmox.ContentSnippets)
	if !sameSeed && old.State == stored.Kept && mayHoldSeed { // only the mark says where an upload has gone
		return take(clearSeedsStep(s, summary, write)), nil
	}
	return take(step{phase: PhaseConfiguring, summary: summary, do: func(ctx context.Context, e env) (result, error) {
		return result{stale: staleAll}, write(ctx, e)
	}}), nil
}

// seedsAreOfItsKind is false where an earlier spec has left an ISO and this one wants snippets, or the other way round.
func (p *Provisioner) seedsAreOfItsKind(ctx context.Context, g *desired, s *observed) (bool, error) {
	if g.CloudInit == nil || s.Mark.State != stored.Kept {
		return true, nil
	}
	files, err := p.seedsOf(ctx, s.vmRecord)
	return !slices.ContainsFunc(files, func(f SeedFile) bool { return contentOf(f.Volume) != g.CloudInit.delivery().Content() }), err
}

// move is how a half-built VM gets to a place that serves.
type move struct {
	decision *decision
	discard  bool // it cannot get there as it is
}

// decider takes the first of the requests that fits. The error is that of the last.
type decider func(context.Context, *desired, *listing, []placementRequest) (*decision, error)

// placeAgain keeps the VM's node if it can, and else migrates the VM. Where neither works it is made anew, if a new VM
// would fit or if it is in the way of others.
func (p *Provisioner) placeAgain(ctx context.Context, g *desired, s *observed, lost moveReason, inOthersWay bool, decide decider) (move, error) {
	l, err := p.inventory.listWithStorages(ctx)
	if err != nil {
		return move{}, err
	}
	anywhere, err := p.existingRequest(ctx, l, g, s)
	if err != nil {
		return move{}, err
	}
	anywhere.Unfit = slices.Concat(anywhere.Unfit, lost.unfit)
	asPlanned := anywhere
	asPlanned.Unfit = slices.Concat(anywhere.Unfit, p.awayFrom(l, placement.Rules{}, []string{s.finalNode()}))
	held, err := p.inventory.held(ctx)
	if err != nil {
		return move{}, err
	}
	if !held.Has(fmt.Sprint("/vms/", s.Ref.ID), "VM.Migrate") && !held.Has("/pool/"+s.Mark.Pool, "VM.Migrate") {
		anywhere.NoMigration = true
	}

	d, refusal := decide(ctx, g, l, []placementRequest{asPlanned, anywhere})
	if !errors.Is(refusal, placement.ErrNoFit) {
		return move{decision: d}, refusal
	}
	if !g.mayDiscard(l, s) || reasonFor(refusal, s.Ref.Node).Cause == placement.CauseOffline {
		return move{}, refusal
	}
	if used, err := (vmKind{p}).showsUse(ctx, s.vmRecord); used || err != nil {
		return move{}, cmp.Or(err, refusal)
	}
	if inOthersWay {
		return move{discard: true}, nil
	}
	at, err := p.placeUnreserved(ctx, l, g)
	if err != nil {
		return move{}, refusal
	}
	_, dry, err := p.dryRunNew(ctx, g, l, at, g.target().newMark(s.Ref.ID, 1))
	return move{discard: true}, cmp.Or(err, dry.err())
}

// mayDiscard is false for a VM that holds more than its spec would make again, or that could not be removed whole.
func (g *desired) mayDiscard(l *listing, s *observed) bool {
	if g.MustExist || s.used || s.hasSnapshots() || !s.Expendable(time.Now()) {
		return false
	}
	if slices.Contains(l.storagesUnread, s.Ref.Node) {
		return false
	}
	for _, volume := range s.volumes() {
		away := slices.ContainsFunc(l.Storages, func(row proxmox.StorageResource) bool {
			return row.Node == s.Ref.Node && row.Name == volume.Storage() && !row.Active
		})
		if away || len(s.unusedVolumes()) > 0 {
			return false
		}
	}
	return true
}

// reserveAgain is the decider of a call that acts.
func (p *Provisioner) reserveAgain(ctx context.Context, g *desired, l *listing, requests []placementRequest) (d *decision, refusal error) {
	pl := &p.placer
	pl.release(g.key())
	var scope snapshotScope
	scope.add(g, requests[0])
	err := p.withLedger(ctx, l, scope, func(v *view) {
		if d, refusal = p.firstThatFits(v, requests, pl.ledger.Reserve); refusal != nil {
			pl.readAgain(requests[0].Request)
			return
		}
		pl.noteDecision(d.Decision, v.cluster)
		pl.bind(g.key(), requests[0].Existing.VMID)
	})
	return d, cmp.Or(err, refusal)
}

// tryOut is the decider that reserves nothing.
func (p *Provisioner) tryOut(ctx context.Context, g *desired, l *listing, requests []placementRequest) (*decision, error) {
	var scope snapshotScope
	scope.add(g, requests[0])
	v, err := p.view(ctx, l, new(devices), scope)
	if err != nil {
		return nil, err
	}
	return p.firstThatFits(v, requests, func(r placement.Request) (placement.Decision, error) {
		return placement.Place(v.Snapshot, p.policy, r)
	})
}

func (p *Provisioner) firstThatFits(v *view, requests []placementRequest, place func(placement.Request) (placement.Decision, error)) (_ *decision, err error) {
	for _, w := range requests {
		var d placement.Decision
		if d, err = place(p.besideGroup(v, w.Request)); err == nil {
			return w.toDecision(d), nil
		}
	}
	return nil, err
}
