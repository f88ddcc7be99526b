package placement

import (
	"cmp"
	"fmt"
	"slices"
)

// origin is a source as its own node sees it.
type origin struct {
	Source
	existing bool
	content  Content // That a storage must take for its volumes.
	node     *node
	volumes  []volume // By name.
	fresh    []Disk   // The request's disks that it lacks.
	// shared says that the server lets a clone of it appear on another node.
	shared bool
	// tie is what keeps it, and any clone of it, from leaving its node.
	tie string
}

// volume is a source's volume with what the request wants of it.
type volume struct {
	Volume
	store      *store
	want       string
	finalBytes int64
}

// origins are the usable sources of one request, each list by VMID.
type origins struct {
	all    []*origin
	shared []*origin
	byNode map[string][]*origin
	// unusable is why the first of the others is no use to any node.
	unusable *Reason
}

func newOrigins(j *job) origins {
	set := origins{byNode: map[string][]*origin{}}
	sources := slices.SortedFunc(slices.Values(j.sources()), func(a, b Source) int {
		return cmp.Or(cmp.Compare(a.VMID, b.VMID), cmp.Compare(a.Node, b.Node))
	})
	for _, s := range sources {
		o := &origin{Source: s, existing: j.Existing != nil, content: j.diskContent(), node: j.cluster.byName[s.Node]}
		if why := o.resolve(j.Disks); why != nil {
			set.unusable = cmp.Or(set.unusable, why)
			continue
		}
		set.all, set.byNode[s.Node] = append(set.all, o), append(set.byNode[s.Node], o)
		if o.shared && !o.existing {
			set.shared = append(set.shared, o)
		}
	}
	return set
}

func (o *origin) String() string {
	if o.existing {
		return fmt.Sprintf("VM %d", o.VMID)
	}
	return fmt.Sprintf("template %d", o.VMID)
}

// resolve looks up the source's storages, and pairs its volumes with the wanted disks.
func (o *origin) resolve(disks []Disk) *Reason {
	if o.node == nil || !o.node.Online {
		return because(CauseReach, "%s is on %s, which is offline", o, o.Node)
	}
	for _, v := range o.Volumes {
		s := o.node.store(v.Storage)
		if s == nil {
			// A token may use a disk on a storage that it cannot list. Nothing is assumed of such a storage.
			s = &store{Storage{Name: v.Storage, Active: true}, &pool{id: poolID{o.Node, v.Storage}}}
		}
		o.volumes = append(o.volumes, volume{Volume: v, store: s, finalBytes: v.SizeBytes})
	}
	slices.SortFunc(o.volumes, func(a, b volume) int { return cmp.Compare(a.Name, b.Name) })
	o.findTie()
	o.shared = o.tie == ""
	for _, v := range o.volumes {
		if !v.store.Active {
			return because(CauseReach, "%s is on storage %s, which is not active on %s", o, v.Storage, o.Node)
		}
		o.shared = o.shared && v.store.Shared
	}
	for _, d := range disks {
		if i := slices.IndexFunc(o.volumes, func(v volume) bool { return v.Name == d.Name }); i >= 0 {
			o.volumes[i].want, o.volumes[i].finalBytes = d.Storage, max(d.SizeBytes, o.volumes[i].SizeBytes)
		} else {
			o.fresh = append(o.fresh, d)
		}
	}
	return nil
}

func (o *origin) findTie() {
	o.ISOStorages = slices.Sorted(slices.Values(o.ISOStorages))
	if o.LocalDevices {
		o.tie = "it uses a device of that host"
	}
	for _, name := range o.ISOStorages {
		if s := o.node.store(name); o.tie == "" && (s == nil || !s.Shared) {
			o.tie = "it has an ISO image on " + name + ", which is not shared"
		}
	}
}

// links reports whether every disk supports a linked clone, and names the first that does not or may not.
func (o *origin) links() (can, known bool, on *store) {
	can, known = true, true
	for _, v := range o.volumes {
		switch links, sure := v.store.links(o.content == ContentContainerRoot); {
		case v.Copied || links:
		case sure:
			return false, true, v.store
		case known:
			can, known, on = false, false, v.store
		}
	}
	return can, known, on
}
