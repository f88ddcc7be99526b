package provision

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
)

const (
	deviceTTL = 30 * time.Second

	archX86, archARM = "x86_64", "aarch64"
)

// devices is what the listing does not say, and what changes seldom.
type devices struct {
	at       time.Time
	stale    bool                     // all is to be read again, but for what has timed out
	bridges  map[string]bridgeReading // by node
	mappings reading[[]proxmox.DeviceMapping]
	storages []proxmox.StorageConfig
	guests   map[int]guestReading // those that are settled, or did not answer
}

type bridgeReading = reading[[]proxmox.NetworkInterface]

// refresh reads what is missing or old. A node that did not answer is not asked again until all is old.
func (d *devices) refresh(ctx context.Context, client *proxmox.Client, l *listing) {
	var wg sync.WaitGroup
	limited, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	if d.bridges == nil || time.Since(d.at) > deviceTTL {
		*d = devices{at: time.Now(), stale: true, bridges: map[string]bridgeReading{}, guests: map[int]guestReading{}}
	}
	if d.stale {
		d.stale = false
		maps.DeleteFunc(d.bridges, func(_ string, r bridgeReading) bool { return !errors.Is(r.err, context.DeadlineExceeded) })
		maps.DeleteFunc(d.guests, func(_ int, r guestReading) bool { return r.vm != nil })
		wg.Go(func() { d.mappings.value, d.mappings.err = client.Cluster.PCIMappings(limited) })
		if slices.ContainsFunc(l.Storages, func(s proxmox.StorageResource) bool { return s.Type == "zfspool" || s.Type == "zfs" }) {
			wg.Go(func() { d.storages, _ = client.Storage.Configs(limited) }) // unread, a storage counts as thick
		}
	}
	nodes := slices.DeleteFunc(l.onlineNodes(), func(node string) bool {
		read, ok := d.bridges[node]
		return ok && (read.err == nil || isDeadNode(read.err))
	})
	readings := readEach(ctx, nodeRefs(nodes), nodeOfRef, nodeTimeout, func(ctx context.Context, ref proxmox.VMRef) ([]proxmox.NetworkInterface, error) {
		return client.Nodes.Networks(ctx, ref.Node, proxmox.NetworkOptions{Bridges: true})
	})
	wg.Wait()
	for i, node := range nodes {
		d.bridges[node] = readings[i]
	}
}

func (d *devices) dead(node string) bool { return isDeadNode(d.bridges[node].err) }

func (d *devices) mapsDevicesOn(node string) bool {
	return slices.ContainsFunc(d.mappings.value, func(m proxmox.DeviceMapping) bool { return slices.Contains(m.Nodes(), node) })
}

func (d *devices) node(l *listing, row proxmox.NodeResource) placement.Node {
	bridges, asked := d.bridges[row.Name]
	n := placement.Node{
		Name: row.Name, Online: row.Online && !d.dead(row.Name), Maintenance: row.Maintenance, Arch: cmp.Or(row.Arch, archX86),
		CPUs: row.CPUs, MemoryBytes: row.MemoryBytes, FiguresHidden: row.Online && !row.Known,
		BridgesUnknown: !asked || bridges.err != nil, PCIMappingsUnknown: d.mappings.err != nil,
	}
	for _, bridge := range bridges.value {
		n.Bridges = append(n.Bridges, bridge.Name)
	}
	for _, mapping := range d.mappings.value {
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
			n.Storages = append(n.Storages, d.storage(s))
		}
	}
	return n
}

func (d *devices) storage(s proxmox.StorageResource) placement.Storage {
	storage := placement.Storage{
		Name: s.Name, Type: s.Type, Shared: s.Shared, Active: s.Active, TotalBytes: int64(s.Total), UsedBytes: int64(s.Used),
		Sparse: slices.ContainsFunc(d.storages, func(c proxmox.StorageConfig) bool { return c.Name == s.Name && c.Sparse() }),
	}
	for _, content := range s.Content {
		storage.Content = append(storage.Content, placement.Content(content))
	}
	return storage
}

func (l *listing) nodeRow(name string) proxmox.NodeResource {
	if i := slices.IndexFunc(l.Nodes, func(n proxmox.NodeResource) bool { return n.Name == name }); i >= 0 {
		return l.Nodes[i]
	}
	return proxmox.NodeResource{}
}

func (l *listing) arch(node string) string { return cmp.Or(l.nodeRow(node).Arch, archX86) }

// takes reports whether a node has the storage, active and for that content.
func (l *listing) takes(node, storage string, content proxmox.Content) bool {
	return slices.ContainsFunc(l.Storages, func(s proxmox.StorageResource) bool {
		return s.Node == node && s.Name == storage && s.Active && slices.Contains(s.Content, content)
	})
}

// isLocal is false for a storage that the caller cannot see.
func (l *listing) isLocal(storage string) bool {
	return slices.ContainsFunc(l.Storages, func(s proxmox.StorageResource) bool { return s.Name == storage && !s.Shared })
}

// withArch returns the config as the VM's node reads it: without an architecture, a VM has that of its node.
func (s *observed) withArch(config *proxmox.VMConfig) *proxmox.VMConfig {
	if config.Extra["arch"] != "" || s.cluster.arch(s.finalNode()) != archARM {
		return config
	}
	values := config.Values()
	values["arch"] = archARM
	return proxmox.NewVMConfig(values)
}
