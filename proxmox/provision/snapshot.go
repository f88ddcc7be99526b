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
)

const (
	deviceMemory = 30 * time.Second
	// nodePatience bounds a read from a node that has died since the listing.
	nodePatience  = 10 * time.Second
	parallelReads = 8
)

// Snapshot reads the cluster for package placement. This owner's VMs have their name as Key, and their group.
//
// It takes a request for the listing, one for the PCI mappings, one for each node's bridges, and one for each VM that is
// too new to have figures. A node that does not answer counts as offline.
func (p *Provisioner) Snapshot(ctx context.Context) (placement.Snapshot, error) {
	if p.err != nil {
		return placement.Snapshot{}, p.err
	}
	l, err := p.view.list(ctx, p.view.now())
	if err != nil {
		return placement.Snapshot{}, err
	}
	return p.snapshot(ctx, l, new(devices), nil)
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

// snapshot spares the read of a new VM that is reserved, since the reservation is counted in its place.
func (p *Provisioner) snapshot(ctx context.Context, l *listing, known *devices, reserved func(name string) bool) (placement.Snapshot, error) {
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	read := func(do func(context.Context)) {
		reads.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, nodePatience)
			defer cancel()
			do(ctx)
			return nil
		})
	}

	if known.nodes == nil || time.Since(known.at) > deviceMemory {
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

	snapshot := placement.Snapshot{Guests: make([]placement.Guest, len(l.Guests))}
	for i, row := range l.Guests {
		g := &snapshot.Guests[i]
		*g = p.listedGuest(row)
		if g.Building && !row.Container && !undecided(row.Lock) && !l.offline(row.Node) && (reserved == nil || !reserved(g.Key)) {
			read(func(ctx context.Context) {
				if m, err := p.read(ctx, row.Ref(), ""); err == nil { // otherwise it has just gone, or its node has
					p.refine(g, m)
				}
			})
		}
	}
	_ = reads.Wait() // no read fails the snapshot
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
		VMID: row.VMID, Node: row.Node, CPUs: row.CPUs, MemoryMiB: int(disks.Size(row.MaxMemoryBytes) / disks.MiB),
		Running: row.Status == "running", Template: row.Template, Container: row.Container,
		Building: !row.Known || nameless(row) && row.Status != "running" || undecided(row.Lock),
	}
	if id := taggedIdentity(row.Tags); id.owner == p.owner && !undecided(row.Lock) {
		if row.Template || !nameless(row) && normalise(row.Name) != id.name {
			// A fresh clone wears its template's tags, and a reused VMID its predecessor's name and figures.
			g.Building = !row.Template
		} else {
			g.Key, g.Group = id.name, tagLabel(row.Tags, groupTag)
		}
	}
	return g
}

func (p *Provisioner) refine(g *placement.Guest, m *machine) {
	g.CPUs, g.MemoryMiB = size(m.config)
	g.Template, g.Key, g.Group = m.config.Template, "", ""
	g.Volumes = sourceOf(m).Volumes
	if m.marked && m.mark.owner == p.owner && m.mark.claim != claimDiscarded {
		g.Key, g.Group, g.Node = m.mark.name, m.mark.group, cmp.Or(m.mark.node, g.Node)
		g.Building = !m.mark.built
	}
}

// size fills in Proxmox's defaults.
func size(config *proxmox.VMConfig) (cpus, memoryMiB int) {
	return max(config.Cores, 1) * max(config.Sockets, 1), cmp.Or(config.MemoryMiB, 512)
}

func (d *devices) node(l *listing, row proxmox.NodeResource) placement.Node {
	n := placement.Node{
		Name: row.Name, Online: row.Online, Maintenance: row.Maintenance,
		CPUs: row.CPUs, MemoryBytes: row.MaxMemoryBytes, FiguresHidden: row.Online && !row.Known,
		BridgesUnknown: true, PCIMappingsUnknown: d.mappingsErr != nil,
	}
	if read := d.nodes[row.Name]; read != nil {
		n.BridgesUnknown = read.err != nil
		if errors.Is(read.err, proxmox.ErrNodeUnreachable) || errors.Is(read.err, context.DeadlineExceeded) {
			n.Online = false
		}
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
				Name: s.Name, Type: s.Type, Shared: s.Shared, Active: s.Available,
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
