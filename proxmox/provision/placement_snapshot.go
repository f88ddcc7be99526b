package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const (
	deviceTTL = 30 * time.Second
	// nodeTimeout bounds a read from a node that has died since the listing.
	nodeTimeout   = 10 * time.Second
	parallelReads = 8

	defaultMemoryMiB = 512
)

// Snapshot reads the cluster for package placement. This owner's VMs have their name as Key, and their group.
//
// It takes three requests, one for each node's bridges, and one for each VM that is
// too new to have figures or tags; so it does not know which PCI devices settled VMs hold. A caller without
// Datastore.Audit needs one more for each node. A node that does not answer counts as offline.
func (p *Provisioner) Snapshot(ctx context.Context) (placement.Snapshot, error) {
	if p.err != nil {
		return placement.Snapshot{}, p.err
	}
	l, err := p.inventory.listWithStorages(ctx)
	if err != nil {
		return placement.Snapshot{}, err
	}
	return p.snapshot(ctx, l, new(devices), snapshotScope{})
}

// devices is what the listing does not say of nodes. It changes seldom.
type devices struct {
	at          time.Time
	nodes       map[string]*nodeDevices
	mappings    []proxmox.DeviceMapping
	mappingsErr error
}

type nodeDevices struct {
	bridges []proxmox.NetworkInterface
	err     error
}

// snapshotScope is what a snapshot is taken for.
type snapshotScope struct {
	ranges []stored.Range // of the VMs to place, whose peers may lie there untagged
	pci    bool           // a VM to place needs a mapped device
	// ledger's reservations are counted in place of their VMs, which therefore need no read.
	ledger *placement.Ledger
}

func (f *snapshotScope) add(g *desired, w placementRequest) {
	f.pci = f.pci || len(w.PCIMappings) > 0
	if !slices.Contains(f.ranges, g.ids) {
		f.ranges = append(f.ranges, g.ids)
	}
}

func (f snapshotScope) reserved(name string) (reserved bool) {
	if f.ledger != nil {
		_, reserved = f.ledger.Reserved(name)
	}
	return reserved
}

// abandoned reports a VM that may be a clone whose run died before the tags were written: its ID follows from its name.
func (f snapshotScope) abandoned(owner string, row proxmox.GuestResource) bool {
	if row.Template || row.State != proxmox.VMStopped || stored.NameTag.Label(row.Tags) != "" {
		return false
	}
	id := stored.Identity{Owner: owner, Name: stored.Normalise(row.Name)}
	near := func(r stored.Range) bool { return r.Near(id, row.VMID) }
	return near(stored.Range(Range{}.orDefault())) || slices.ContainsFunc(f.ranges, near)
}

func (p *Provisioner) snapshot(ctx context.Context, l *listing, known *devices, f snapshotScope) (placement.Snapshot, error) {
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	read := func(do func(context.Context)) {
		reads.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
			defer cancel()
			do(ctx)
			return nil
		})
	}

	if known.nodes == nil || time.Since(known.at) > deviceTTL {
		*known = devices{at: time.Now(), nodes: map[string]*nodeDevices{}}
		read(func(ctx context.Context) { known.mappings, known.mappingsErr = p.client.Cluster.PCIMappings(ctx) })
	}
	for _, node := range l.onlineNodes() {
		if d := known.nodes[node]; d == nil || d.err != nil {
			d = new(nodeDevices)
			known.nodes[node] = d
			read(func(ctx context.Context) {
				d.bridges, d.err = p.client.Nodes.Networks(ctx, node, proxmox.NetworkOptions{Bridges: true})
			})
		}
	}

	_ = reads.Wait() // no read fails the snapshot

	snapshot := placement.Snapshot{Guests: make([]placement.Guest, len(l.Guests))}
	for i, row := range l.Guests {
		g := &snapshot.Guests[i]
		*g = p.listedGuest(row)
		if row.Container || claim.Undecided(row.Lock) || l.offline(row.Node) || f.reserved(g.Key) {
			continue
		}
		// Only a config says which devices a VM holds.
		if g.Building || f.abandoned(p.owner, row) || (f.pci && !row.Template && known.mapsDevicesOn(row.Node)) {
			read(func(ctx context.Context) {
				if m, err := p.readVM(ctx, row.Ref(), ""); err == nil { // otherwise it has just gone, or its node has
					p.refine(g, m)
				}
			})
		}
	}
	_ = reads.Wait()
	if err := ctx.Err(); err != nil {
		*known = devices{}
		return placement.Snapshot{}, err
	}
	for _, row := range l.Nodes {
		snapshot.Nodes = append(snapshot.Nodes, known.node(l, row))
	}
	return snapshot, nil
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
			g.Key, g.Group = id.Name, stored.GroupTag.Label(row.Tags)
		}
	}
	return g
}

func (p *Provisioner) refine(g *placement.Guest, m *vmRecord) {
	g.CPUs, g.MemoryMiB = size(m.config)
	g.Template, g.Key, g.Group = m.config.Template, "", ""
	g.Volumes, g.PCIMappings = sourceOf(m).Volumes, pciMappings(m.config)
	if m.Marked && m.Mark.Owner == p.owner && m.Mark.State != stored.Discarded {
		g.Key, g.Group, g.Node = m.Mark.Name, m.Mark.Group, cmp.Or(m.Mark.Node, g.Node)
		g.Building = !m.Mark.Built
	}
}

// size fills in Proxmox's defaults.
func size(config *proxmox.VMConfig) (cpus, memoryMiB int) {
	return max(config.Cores, 1) * max(config.Sockets, 1), cmp.Or(config.MemoryMiB, defaultMemoryMiB)
}

func isDeadNode(err error) bool {
	return errors.Is(err, proxmox.ErrNodeUnreachable) || errors.Is(err, context.DeadlineExceeded)
}

func (d *devices) mapsDevicesOn(node string) bool {
	return slices.ContainsFunc(d.mappings, func(m proxmox.DeviceMapping) bool { return slices.Contains(m.Nodes(), node) })
}

func (d *devices) node(l *listing, row proxmox.NodeResource) placement.Node {
	n := placement.Node{
		Name: row.Name, Online: row.Online, Maintenance: row.Maintenance,
		CPUs: row.CPUs, MemoryBytes: row.MemoryBytes, FiguresHidden: row.Online && !row.Known,
		BridgesUnknown: true, PCIMappingsUnknown: d.mappingsErr != nil,
	}
	if read := d.nodes[row.Name]; read != nil {
		n.BridgesUnknown = read.err != nil
		n.Online = n.Online && !isDeadNode(read.err)
		for _, bridge := range read.bridges {
			n.Bridges = append(n.Bridges, bridge.Name)
		}
	}
	for _, mapping := range d.mappings {
		here := slices.DeleteFunc(slices.Clone(mapping.Devices), func(d proxmox.MappedDevice) bool { return d.Node != row.Name })
		if count := len(here); count > 0 {
			if mapping.Mediated {
				count = 0
			}
			n.PCIMappings = append(n.PCIMappings, placement.PCIMapping{Name: mapping.Name, Devices: count})
		}
	}
	for _, s := range l.Storages {
		if s.Node == row.Name {
			storage := placement.Storage{
				Name: s.Name, Type: s.Type, Shared: s.Shared, Active: s.Active,
				TotalBytes: int64(s.Total), UsedBytes: int64(s.Used),
			}
			for _, content := range s.Content {
				storage.Content = append(storage.Content, placement.Content(content))
			}
			n.Storages = append(n.Storages, storage)
		}
	}
	return n
}
