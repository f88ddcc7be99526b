package provision

import (
	"context"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// findCached returns the identity's guest if the cached reader shows exactly one, finished and at rest. Otherwise it
// returns nil, which proves nothing: the caller must then search with direct reads.
func (f *finder[G]) findCached(ctx context.Context) (*tracked[G], error) {
	read := f.kind.readCached
	switch freshnessOf(ctx) {
	case freshListing:
		return nil, nil
	case freshGuest:
		read = f.kind.read
	case freshNothing:
	}
	v, id := &f.p.inventory, f.target.id
	l, err := v.listCached(ctx)
	if err != nil {
		return nil, err
	}
	if l.began > f.since && !v.chosen { // the search costs no more than this would
		return nil, nil
	}
	window := f.target.ids.Window(id, l.has)
	rows := l.guests(slices.Concat(v.namedIn(l, id.Name), window)...)
	rows = append(claim.Likely(rows, id, window), l.guests(f.lastSeen())...)

	limited, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	verdict, records := claim.Verdict{ID: id}, map[int]G{}
	for _, row := range rows {
		if _, done := records[row.VMID]; done || !f.kind.holds(row) {
			continue
		}
		if l.offline(row.Node) {
			return nil, nil
		}
		record, err := read(limited, row.Ref(), row.Pool)
		if err != nil || verdict.Add(record.info()) != nil {
			return nil, ctx.Err()
		}
		records[row.VMID] = record
	}
	if len(verdict.Ours()) != 1 || !verdict.HasKept() || !f.isAtRest(verdict.Live[0]) {
		return nil, nil
	}
	vmid := verdict.Live[0].Ref.ID
	f.p.lastSeen.LoadOrStore(f.target.key, vmid) // what a direct search has noted is newer
	return &tracked[G]{record: records[vmid], cluster: l}, nil
}

func (f *finder[G]) isAtRest(g claim.Guest) bool {
	if g.Pool != "" && !f.p.inventory.chosen { // only a new listing can say that it is still in that pool
		return false
	}
	m := g.Mark
	return m.Built && !m.Replacing && m.Replaces == 0 && !m.Restarting && (f.progress.Made == 0 || f.progress.Made == g.Ref.ID)
}

// chooseCached is choose for a guest that needs nothing, or only time to boot. It reports false in every other case.
func (r *run[G]) chooseCached(ctx context.Context) (action, bool, error) {
	if _, busy := r.p.inventory.busy.Load(r.target.key); busy || r.progress.Rollback != "" {
		return action{}, false, nil
	}
	found, err := r.finder.findCached(ctx)
	if found == nil || err != nil {
		return action{}, false, err
	}
	r.ref = found.record.info().Ref
	e := r.env()
	e.cached = true
	next, err := r.driver.converge(ctx, e, *found)
	if err == nil && (next.isDone() || (next.wait != nil && next.wait.phase == PhaseBooting)) {
		return next, true, nil
	}
	r.driver.forget(staleAll)
	return action{}, false, ctx.Err()
}

// noteStatus spares a guest with work under way the look at the cache, which would only come before the direct reads.
func (v *clusterReads) noteStatus(name string, status Status, err error) {
	if err == nil && (status.Phase == PhaseDone || status.Phase == PhaseBooting) {
		v.busy.Delete(name)
		return
	}
	v.busy.Store(name, true)
}

// nameIndex finds the rows of one listing by name, so that a pass over all guests does not read every row for each.
type nameIndex struct {
	began generation
	vmids map[string][]int
}

// namedIn returns the VMIDs whose rows have a name, or its tag.
func (v *clusterReads) namedIn(l *listing, name string) []int {
	index := v.names.Load()
	if index == nil || index.began != l.began {
		index = &nameIndex{l.began, indexNames(l.Guests)}
		v.names.Store(index)
	}
	return index.vmids[name]
}

func indexNames(rows []proxmox.GuestResource) map[string][]int {
	vmids := make(map[string][]int, len(rows))
	for _, row := range rows {
		for _, name := range slices.Compact([]string{stored.Normalise(row.Name), stored.NameTag.Label(row.Tags)}) {
			vmids[name] = append(vmids[name], row.VMID)
		}
	}
	return vmids
}
