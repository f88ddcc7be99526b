package placement_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/placement"
)

// oracle carries decisions out the slow way, step by step as the server would, and shares no code with the package.
type oracle struct {
	nodes  []placement.Node
	policy placement.Policy
	guests []placement.Guest
	taken  map[string]int64 // By storage: "node/name", or "/name" when shared.
}

var (
	linkable = []string{"dir", "nfs", "lvmthin", "zfspool", "rbd"}
	thin     = []string{"dir", "nfs", "lvmthin", "rbd"}
	files    = []string{"dir", "nfs"}
	// streams lists the storage types that can receive a volume of a type and format.
	streams = map[string][]string{
		"zfspool raw": {"zfspool"},
		"dir qcow2":   files,
		"dir raw":     {"dir", "nfs", "lvm", "lvmthin"},
		"lvm raw":     {"dir", "nfs", "lvm", "lvmthin"},
		"lvmthin raw": {"dir", "nfs", "lvm", "lvmthin"},
	}
)

func newOracle(s placement.Snapshot, p placement.Policy) oracle {
	return oracle{s.Nodes, p, s.Guests, map[string]int64{}}
}

func (o oracle) node(name string) placement.Node {
	return o.nodes[slices.IndexFunc(o.nodes, func(n placement.Node) bool { return n.Name == name })]
}

func (o oracle) storage(node, name string, c placement.Content) (placement.Storage, bool) {
	for _, s := range o.node(node).Storages {
		if s.Name == name {
			return s, s.Active && (c == "" || slices.Contains(s.Content, c))
		}
	}
	return placement.Storage{}, false
}

func (o oracle) take(node, name string, c placement.Content, bytes int64) bool {
	s, ok := o.storage(node, name, c)
	if !ok {
		return false
	}
	if s.Shared {
		node = ""
	}
	free := float64(s.TotalBytes - s.UsedBytes)
	if slices.Contains(thin, s.Type) {
		free *= cmp.Or(o.policy.ThinOvercommit, 1)
	}
	o.taken[node+"/"+name] += bytes
	return float64(o.taken[node+"/"+name]) <= free
}

// apply returns the cluster after a decision, or the limit that it breaks.
func (o oracle) apply(r placement.Request, d placement.Decision) (oracle, error) {
	if err := o.admits(r, o.node(d.Node)); err != nil {
		return o, err
	}
	o.taken = maps.Clone(o.taken)
	return o.seat(r, d.Node), o.build(r, d)
}

func (o oracle) admits(r placement.Request, n placement.Node) error {
	cpus, memory, devices, members, peers := r.CPUs, r.MemoryMiB, len(r.PCIMappings), 0, 0
	for _, g := range o.guests {
		if g.Template {
			continue
		}
		if g.Node == n.Name && (g.Running || o.policy.CountStopped) {
			cpus, memory, devices = cpus+g.CPUs, memory+g.MemoryMiB, devices+len(g.PCIMappings)
		}
		if r.Group != "" && g.Group == r.Group {
			members++
			if zone := o.policy.Zones[n.Name]; g.Node == n.Name || r.ByZone && zone != "" && zone == o.policy.Zones[g.Node] {
				peers++
			}
		}
	}
	switch {
	case !n.Online, n.Maintenance, slices.Contains(r.ExcludeNodes, n.Name), r.Nodes != nil && !slices.Contains(r.Nodes, n.Name):
		return errors.New("node ruled out")
	case n.FiguresHidden && o.policy.Strict:
		return errors.New("figures hidden")
	case !n.FiguresHidden && float64(memory<<20) > float64(n.MemoryBytes-gib)*cmp.Or(o.policy.MemoryOvercommit, 1):
		return errors.New("memory")
	case !n.FiguresHidden && (r.CPUs > n.CPUs || o.policy.CPUOvercommit > 0 && float64(cpus) > float64(n.CPUs)*o.policy.CPUOvercommit):
		return errors.New("CPUs")
	case len(r.Bridges) > 0 && !slices.Contains(n.Bridges, r.Bridges[0]):
		return errors.New("bridge")
	case len(r.PCIMappings) > 0 && (len(n.PCIMappings) == 0 || devices > n.PCIMappings[0].Devices):
		return errors.New("PCI")
	case r.Affinity == placement.HardAntiAffinity && peers > 0, r.Affinity == placement.HardAffinity && members > 0 && peers == 0:
		return errors.New("affinity")
	}
	return nil
}

func (o oracle) build(r placement.Request, d placement.Decision) error {
	wants := map[string]placement.Disk{}
	for _, disk := range r.Disks {
		wants[disk.Name] = disk
	}
	if len(r.Templates) > 0 {
		t, err := o.clonable(r, d)
		if err != nil {
			return err
		}
		for _, v := range t.Volumes {
			if err := o.carry(r, d, v, wants[v.Name]); err != nil {
				return fmt.Errorf("%s: %w", v.Name, err)
			}
			delete(wants, v.Name)
		}
	}
	for name, want := range wants {
		got, _ := d.Disk(name)
		if cmp.Or(want.Storage, got.Storage) != got.Storage || !o.take(d.Node, got.Storage, placement.ContentImages, want.SizeBytes) {
			return errors.New("new disk " + name)
		}
	}
	if r.Seed.Content != "" && !o.take(d.Node, d.SeedStorage, r.Seed.Content, r.Seed.SizeBytes) {
		return errors.New("seed")
	}
	return nil
}

func (o oracle) clonable(r placement.Request, d placement.Decision) (placement.Source, error) {
	c := d.Clone
	t := r.Templates[slices.IndexFunc(r.Templates, func(s placement.Source) bool { return s.VMID == c.VMID })]
	for _, name := range t.ISOStorages {
		if s, ok := o.storage(d.Node, name, placement.ContentISO); d.Node != t.Node && (!ok || !s.Shared) {
			return t, errors.New("local ISO")
		}
	}
	switch m := d.Migration; {
	case c.Node != t.Node || !o.node(t.Node).Online:
		return t, errors.New("template's node")
	case !c.Full && c.Storage != "", c.Full && r.Clone == placement.CloneLinked, !c.Full && r.Clone == placement.CloneFull:
		return t, errors.New("kind of clone")
	case m == nil && c.Target != d.Node, m != nil && (r.NoMigration || m.From != t.Node || c.Target != t.Node || m.From == d.Node):
		return t, errors.New("route")
	}
	return t, nil
}

func (o oracle) carry(r placement.Request, d placement.Decision, v placement.Volume, want placement.Disk) error {
	c, images := d.Clone, placement.ContentImages
	linked := !c.Full && !v.Copied
	base, readable := o.storage(c.Node, v.Storage, "")
	at, writable := o.storage(c.Node, cmp.Or(c.Storage, v.Storage), images)
	if !readable || !writable || linked && !slices.Contains(linkable, base.Type) || c.Target != c.Node && (!base.Shared || !at.Shared) {
		return errors.New("clone refused")
	}
	got, _ := d.Disk(v.Name)
	if unwritten := linked && got.Storage != at.Name; !unwritten && !o.take(c.Node, at.Name, images, v.SizeBytes) {
		return errors.New("no room for the clone")
	}
	if d.Migration != nil && !at.Shared {
		format := "raw"
		if slices.Contains(files, at.Type) {
			format = cmp.Or(v.Format, format)
		}
		to, _ := o.storage(d.Node, cmp.Or(d.Migration.Storage, at.Name), images)
		if linked || !slices.Contains(streams[at.Type+" "+format], to.Type) || !o.take(d.Node, to.Name, images, v.SizeBytes) {
			return errors.New("migration refused")
		}
		at = to
	}
	size := max(want.SizeBytes, v.SizeBytes)
	_, there := o.storage(d.Node, at.Name, images)
	switch moved := got.Storage != at.Name; {
	case !there, got.Storage != cmp.Or(want.Storage, at.Name), moved && linked && r.Clone == placement.CloneLinked:
		return errors.New("wrong storage")
	case got.SizeBytes != 0 && (got.Move != moved || got.SizeBytes != size):
		return errors.New("wrong step")
	case moved && !o.take(d.Node, got.Storage, images, size), !moved && size > v.SizeBytes && !o.take(d.Node, at.Name, images, size-v.SizeBytes):
		return errors.New("no room at the end")
	}
	return nil
}

// outcomes tries every decision that can be written down for a node, and returns the distinct clusters that result.
func (o oracle) outcomes(r placement.Request, n placement.Node) []oracle {
	if o.admits(r, n) != nil {
		return nil
	}
	var names []string
	for _, s := range n.Storages {
		names = append(names, s.Name)
	}
	var found []oracle
	for _, d := range o.routes(r, n.Name, names) {
		decisions := []placement.Decision{d}
		for _, disk := range r.Disks {
			if _, cloned := d.Disk(disk.Name); !cloned {
				decisions = product(decisions, names, func(d *placement.Decision, s string) {
					d.Disks = append(slices.Clip(d.Disks), placement.PlacedDisk{Name: disk.Name, Storage: s})
				})
			}
		}
		if r.Seed.Content != "" {
			decisions = product(decisions, names, func(d *placement.Decision, s string) { d.SeedStorage = s })
		}
		for _, d := range decisions {
			next, err := o.apply(r, d)
			if err == nil && !slices.ContainsFunc(found, func(f oracle) bool { return maps.Equal(f.taken, next.taken) }) {
				found = append(found, next)
			}
		}
	}
	return found
}

func product(decisions []placement.Decision, names []string, set func(*placement.Decision, string)) (all []placement.Decision) {
	for _, d := range decisions {
		for _, name := range names {
			next := d
			set(&next, name)
			all = append(all, next)
		}
	}
	return all
}

// routes returns each clone and migration that gets the template's own volumes to the node.
func (o oracle) routes(r placement.Request, node string, names []string) (all []placement.Decision) {
	if len(r.Templates) == 0 {
		return []placement.Decision{{Node: node}}
	}
	for _, t := range r.Templates {
		clones := []placement.Clone{{}, {Full: true}}
		for _, s := range o.node(t.Node).Storages {
			clones = append(clones, placement.Clone{Full: true, Storage: s.Name})
		}
		for _, c := range clones {
			c.VMID, c.Node, c.Target = t.VMID, t.Node, node
			all = append(all, o.withVolumes(r, t, placement.Decision{Node: node, Clone: new(c)}))
			c.Target = t.Node
			for _, to := range append([]string{""}, names...) {
				d := placement.Decision{Node: node, Clone: &c, Migration: &placement.Migration{From: t.Node, Storage: to}}
				all = append(all, o.withVolumes(r, t, d))
			}
		}
	}
	cloneOnly := r
	cloneOnly.Disks, cloneOnly.Seed = r.Disks[:1], placement.Seed{}
	return slices.DeleteFunc(all, func(d placement.Decision) bool { _, err := o.apply(cloneOnly, d); return err != nil })
}

func (o oracle) withVolumes(r placement.Request, t placement.Source, d placement.Decision) placement.Decision {
	for _, v := range t.Volumes {
		at := cmp.Or(d.Clone.Storage, v.Storage)
		if s, _ := o.storage(t.Node, at, ""); !s.Shared && d.Migration != nil {
			at = cmp.Or(d.Migration.Storage, at)
		}
		if v.Name == r.Disks[0].Name {
			at = cmp.Or(r.Disks[0].Storage, at)
		}
		d.Disks = append(d.Disks, placement.PlacedDisk{Name: v.Name, Storage: at})
	}
	return d
}

// fits is brute force over a whole batch. If its steps run out it says yes, which counts against the package.
func (o oracle) fits(requests []placement.Request, steps *int) bool {
	if *steps--; len(requests) == 0 || *steps < 0 {
		return true
	}
	ways := make([]map[string][]oracle, len(requests))
	for i, r := range requests {
		ways[i] = map[string][]oracle{}
		for _, n := range o.nodes {
			ways[i][n.Name] = o.outcomes(r, n)
		}
	}
	if !o.seats(requests, ways) {
		return false
	}
	for _, n := range o.nodes {
		if slices.ContainsFunc(ways[0][n.Name], func(next oracle) bool { return next.fits(requests[1:], steps) }) {
			return true
		}
	}
	return false
}

// seats is a cheap necessary condition: the batch fits if its disks do not compete for space.
func (o oracle) seats(requests []placement.Request, ways []map[string][]oracle) bool {
	return len(requests) == 0 || slices.ContainsFunc(o.nodes, func(n placement.Node) bool {
		return len(ways[0][n.Name]) > 0 && o.admits(requests[0], n) == nil &&
			o.seat(requests[0], n.Name).seats(requests[1:], ways[1:])
	})
}

func (o oracle) seat(r placement.Request, node string) oracle {
	o.guests = append(slices.Clip(o.guests), placement.Guest{
		Node: node, CPUs: r.CPUs, MemoryMiB: r.MemoryMiB, Running: true, Group: r.Group, PCIMappings: r.PCIMappings,
	})
	return o
}
