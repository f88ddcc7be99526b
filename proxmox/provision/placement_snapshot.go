package provision

import (
	"cmp"
	"context"
	"slices"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const defaultMemoryMiB = 512

// Snapshot reads the cluster for package placement. This owner's VMs have their name as Key, and its containers "ct:"
// and their name. Both have their group. A
// half-built VM of any owner has its final node and size.
//
// It takes three requests, one for each node's bridges, and one or two for each VM that may be half built: a new one,
// or a stopped one that a provisioner may have made. So it does not know which PCI devices other VMs hold. ZFS storage
// adds one, a lack of Datastore.Audit one for each node, and [WithoutTags] one for each VM. A node that does not answer
// counts as offline.
func (p *Provisioner) Snapshot(ctx context.Context) (_ placement.Snapshot, err error) {
	ctx, end := p.startPlainCall(ctx, "Snapshot", "")
	defer end(&err)
	if p.err != nil {
		return placement.Snapshot{}, p.err
	}
	l, err := p.inventory.listWithStorages(ctx)
	if err != nil {
		return placement.Snapshot{}, err
	}
	return p.snapshot(ctx, l, new(devices), snapshotScope{groups: p.untagged})
}

// Policy returns that of [WithPolicy], to go with a [Provisioner.Snapshot].
func (p *Provisioner) Policy() placement.Policy { return p.policy }

// snapshotScope is what a snapshot is taken for.
type snapshotScope struct {
	ranges []stored.Range // of the VMs to place, whose peers may lie there untagged
	pci    bool           // a VM to place needs a mapped device
	groups bool           // a VM to place has a group
	// reserved reports a VM whose reservation is counted in its place, and which therefore needs no read. It may be nil.
	reserved func(name string) bool
}

func (f *snapshotScope) add(g *desired, w placementRequest) {
	f.pci = f.pci || len(w.PCIMappings) > 0
	f.groups = f.groups || g.Placement.Group != ""
	if !slices.Contains(f.ranges, g.ids) {
		f.ranges = append(f.ranges, g.ids)
	}
}

func (f snapshotScope) covers(other snapshotScope) bool {
	return !other.pci && (f.groups || !other.groups) &&
		!slices.ContainsFunc(other.ranges, func(r stored.Range) bool { return !slices.Contains(f.ranges, r) })
}

// inRange reports a VMID that a provisioner is likely to have chosen.
func (f snapshotScope) inRange(vmid int) bool {
	holds := func(r stored.Range) bool { return r.First <= vmid && vmid <= r.Last }
	return holds(stored.Range(Range{}.orDefault())) || slices.ContainsFunc(f.ranges, holds)
}

// view is a snapshot with what the provisioner knows beside it.
type view struct {
	placement.Snapshot
	cluster *listing
	scope   snapshotScope
	marks   map[int]stored.Mark // of the VMs that were read
}

func (p *Provisioner) snapshot(ctx context.Context, l *listing, known *devices, f snapshotScope) (placement.Snapshot, error) {
	v, err := p.view(ctx, l, known, f)
	if err != nil {
		return placement.Snapshot{}, err
	}
	return v.Snapshot, nil
}

// view fails only with its context. What cannot be read counts as the listing shows it.
func (p *Provisioner) view(ctx context.Context, l *listing, known *devices, f snapshotScope) (*view, error) {
	known.refresh(ctx, p.client, l)
	v := &view{cluster: l, scope: f, marks: map[int]stored.Mark{}}
	v.Guests = make([]placement.Guest, len(l.Guests))
	templates := templateShapes(l)
	untouched := p.untouchedGuests(ctx, l, f, templates)
	var refs []proxmox.VMRef
	var at []int
	for i, row := range l.Guests {
		g := &v.Guests[i]
		*g = p.listedGuest(row)
		g.CPUs = countedCPUs(l, row)
		if claim.Undecided(row.Lock) || l.offline(row.Node) || known.dead(row.Node) {
			continue
		}
		if g.Key != "" && f.reserved != nil && f.reserved(g.Key) {
			continue
		}
		holdsDevices := f.pci && !row.Template && !row.Container && known.mapsDevicesOn(row.Node) // only a config says which
		if !holdsDevices && !g.Building && (!p.hidesItsPlace(row, f, templates) || untouched[row.VMID]) {
			continue
		}
		if settled, ok := known.guests[row.VMID]; ok && !holdsDevices && settled.is(row) {
			p.refine(v, g, settled)
		} else {
			refs, at = append(refs, row.Ref()), append(at, i)
		}
	}

	readings := readEach(ctx, refs, nodeOfRef, nodeTimeout, func(ctx context.Context, ref proxmox.VMRef) (guestReading, error) {
		row, _ := l.guest(ref.ID)
		return p.readGuest(ctx, row)
	})
	if err := ctx.Err(); err != nil {
		*known = devices{}
		return nil, err
	}
	for n, read := range readings {
		row := l.Guests[at[n]]
		read.value.row = row
		p.refine(v, &v.Guests[at[n]], read.value)
		if isDeadNode(read.err) || (read.err == nil && read.value.settled()) {
			known.guests[row.VMID] = read.value
		}
	}
	for _, row := range l.Nodes {
		v.Nodes = append(v.Nodes, known.node(l, row))
	}
	return v, nil
}

// shape is what a clone has of its template until it is configured.
type shape struct {
	cpus        int
	memoryBytes int64
}

func templateShapes(l *listing) map[shape]bool {
	shapes := map[shape]bool{}
	for _, row := range l.Guests {
		if row.Template {
			shapes[shape{row.CPUs, row.MemoryBytes}] = true
		}
	}
	return shapes
}

// hidesItsPlace reports a VM whose mark may say what its row does not: its final node and size, its owner or its group.
func (p *Provisioner) hidesItsPlace(row proxmox.GuestResource, f snapshotScope, templates map[shape]bool) bool {
	switch {
	case row.Template:
		return false
	case row.State == proxmox.VMRunning:
		endsReservation := p.untagged && f.reserved != nil && f.reserved(guestKey(stored.Normalise(row.Name), row.Container))
		return endsReservation || (f.groups && p.mayBeOursUntagged(row, f))
	}
	return p.untagged || stored.NameTag.Label(row.Tags) != "" || f.inRange(row.VMID) || templates[shape{row.CPUs, row.MemoryBytes}]
}

// untouchedGuests spares a snapshot the reading of a crowd of stopped VMs without tags: those that the cluster log does
// not name. One of them may be a clone that nobody has configured yet, which checks its own room before it goes on.
func (p *Provisioner) untouchedGuests(ctx context.Context, l *listing, f snapshotScope, templates map[shape]bool) map[int]bool {
	untouched := map[int]bool{}
	for _, row := range l.Guests {
		if row.State == proxmox.VMStopped && stored.NameTag.Label(row.Tags) == "" && p.hidesItsPlace(row, f, templates) {
			untouched[row.VMID] = true
		}
	}
	if len(untouched) <= maxUnaccounted || p.untagged || f.groups {
		return nil
	}
	named := p.inventory.guestsInLog(ctx, l.began)
	if named == nil {
		return nil
	}
	for vmid := range named {
		delete(untouched, vmid)
	}
	return untouched
}

func (p *Provisioner) mayBeOursUntagged(row proxmox.GuestResource, f snapshotScope) bool {
	return p.untagged || (stored.NameTag.Label(row.Tags) == "" && f.inRange(row.VMID))
}

func (p *Provisioner) listedGuest(row proxmox.GuestResource) placement.Guest {
	g := placement.Guest{
		VMID: row.VMID, Node: row.Node, CPUs: row.CPUs, MemoryMiB: int(disks.Size(row.MemoryBytes) / disks.MiB),
		Running: row.State == proxmox.VMRunning, Template: row.Template, Container: row.Container,
		Building: !row.Known || (claim.Nameless(row) && row.State != proxmox.VMRunning) || claim.Undecided(row.Lock),
	}
	if id := stored.TaggedIdentity(row.Tags); id.Owner == p.owner && !claim.Undecided(row.Lock) {
		if row.Template || (!claim.Nameless(row) && stored.Normalise(row.Name) != id.Name) {
			// A fresh clone has its template's tags, and a reused VMID its predecessor's name and figures.
			g.Building = !row.Template
		} else {
			g.Key, g.Group = guestKey(id.Name, row.Container), stored.GroupTag.Label(row.Tags)
		}
	}
	return g
}

// guestReading is what a snapshot has read of one VM.
type guestReading struct {
	row     proxmox.GuestResource
	vm      *vmRecord // nil if it could not be read
	running bool      // although the row does not say so yet
}

func (p *Provisioner) readGuest(ctx context.Context, row proxmox.GuestResource) (r guestReading, err error) {
	if r.vm, err = p.readRow(ctx, row); err != nil {
		return r, err
	}
	// Another owner's VM stops counting as half built some seconds before the listing shows that it runs.
	if m := r.vm.Mark; r.vm.Marked && m.Built && m.Owner != p.owner && row.State == proxmox.VMStopped {
		status, err := r.vm.requests(p.client).Status(ctx, row.Ref())
		r.running = err == nil && status.State != proxmox.VMStopped
	}
	return r, nil
}

// settled reports a reading that may be used again while the row stays the same.
func (r guestReading) settled() bool {
	identified := r.row.Known || stored.NameTag.Label(r.row.Tags) != ""
	return identified && (!r.vm.Marked || r.vm.Mark.Built)
}

func (r guestReading) is(row proxmox.GuestResource) bool {
	was := r.row
	return was.Node == row.Node && was.Name == row.Name && was.State == row.State && was.MemoryBytes == row.MemoryBytes &&
		slices.Equal(was.Tags, row.Tags)
}

func (p *Provisioner) refine(v *view, g *placement.Guest, r guestReading) {
	if r.vm == nil || (r.vm.isContainer() && !r.vm.Marked) {
		return
	}
	config, m := r.vm.config, r.vm.Mark
	g.CPUs, g.MemoryMiB = size(config)
	g.Template, g.Running, g.Key, g.Group = config.Template, g.Running || r.running, "", ""
	g.Volumes, g.PCIMappings = sourceOf(r.vm).Volumes, pciMappings(config)
	switch {
	case !r.vm.Marked:
		return
	case m.State == stored.Discarded:
		g.Building = false
		return
	case !m.Built:
		g.Building, g.Node = true, cmp.Or(m.Node, g.Node)
		if m.State == stored.New && m.SizeIsPlausible() { // it still has its template's size
			g.CPUs, g.MemoryMiB = m.CPUs, m.MemoryMiB
		}
	}
	v.marks[g.VMID] = m
	if m.Owner == p.owner {
		g.Key, g.Group, g.Building = r.vm.key(), m.Group, !m.Built
	}
}

// size fills in Proxmox's defaults.
func size(config *proxmox.VMConfig) (cpus, memoryMiB int) {
	return max(config.Cores, 1) * max(config.Sockets, 1), cmp.Or(config.MemoryMiB, defaultMemoryMiB)
}
