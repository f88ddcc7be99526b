package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Topic is what a [Finding] is about. More may be added.
type Topic string

// The topics.
const (
	TopicSpec      Topic = "spec"
	TopicVM        Topic = "vm" // one that exists, or the ID of a new one
	TopicVersion   Topic = "version"
	TopicPrivilege Topic = "privilege"
	TopicNode      Topic = "node"
	TopicSource    Topic = "source"
	TopicStorage   Topic = "storage"
	TopicBridge    Topic = "bridge"
	TopicCapacity  Topic = "capacity"
	TopicUserData  Topic = "user-data"
)

// Finding is one thing that Preflight found.
type Finding struct {
	Name    string // of the spec; empty for what concerns them all
	Topic   Topic
	Message string
	// Severity is a warning for what may work all the same. So it is for a missing privilege: only the server can tell.
	Severity   cloudinit.Severity
	Suggestion string // a command, where there is one
}

// String gives the finding on one line, and its suggestion on another.
func (f Finding) String() string {
	text := string(f.Severity) + ": "
	if f.Name != "" {
		text += f.Name + ": "
	}
	text += fmt.Sprintf("%s: %s", f.Topic, f.Message)
	if f.Suggestion != "" {
		text += "\n    " + f.Suggestion
	}
	return text
}

// Report is all that Preflight found.
type Report []Finding

// OK reports whether there is nothing worse than a warning.
func (r Report) OK() bool {
	return !slices.ContainsFunc(r, func(f Finding) bool { return f.Severity == cloudinit.SeverityError })
}

// String gives the findings, or "nothing to report".
func (r Report) String() string { return lines(r, "nothing to report") }

// Preflight lists in one go what would keep the specs' VMs from coming up together, and from being destroyed again.
// It writes nothing. The error is for a cluster that cannot be asked.
func (p *Provisioner) Preflight(ctx context.Context, specs ...Spec) (Report, error) {
	if p.err != nil {
		return nil, p.err
	}
	f, err := p.newPreflight(ctx, slices.ContainsFunc(specs, func(s Spec) bool { return len(s.PCI) > 0 }))
	if err != nil {
		return nil, err
	}
	for _, spec := range specs {
		if err := f.checkSpec(ctx, spec); err != nil {
			return nil, err
		}
	}
	if _, err := placement.PlaceAll(f.snapshot, p.policy, f.fitting); err != nil {
		f.add(Finding{Topic: TopicCapacity, Message: "each VM fits, but not all of them: " + err.Error()})
	}
	f.checkPrivileges()
	return f.report, f.checkNodes(ctx)
}

type preflight struct {
	p           *Provisioner
	since       generation
	cluster     *listing
	snapshot    placement.Snapshot
	version     proxmox.Version
	permissions proxmox.Permissions
	templates   map[string][]*vmRecord

	names   map[stored.Identity]bool
	fitting []placement.Request
	needs   needs
	report  Report
}

func (p *Provisioner) newPreflight(ctx context.Context, pci bool) (f *preflight, err error) {
	f = &preflight{p: p, since: p.inventory.now(), templates: map[string][]*vmRecord{}, names: map[stored.Identity]bool{}, needs: needs{}}
	if f.version, err = p.client.Version(ctx); err != nil {
		return nil, err
	}
	if f.permissions, err = p.client.Access.Permissions(ctx, ""); err != nil {
		return nil, err
	}
	if f.cluster, err = p.inventory.listWithStorages(ctx); err != nil {
		return nil, err
	}
	f.snapshot, err = p.snapshot(ctx, f.cluster, new(devices), snapshotScope{pci: pci})
	f.needVersion("", 8, 0, "pvekit")
	return f, err
}

func (f *preflight) add(finding Finding) {
	finding.Severity = cmp.Or(finding.Severity, cloudinit.SeverityError)
	f.report = append(f.report, finding)
}

func (f *preflight) fail(g *desired, topic Topic, format string, args ...any) {
	f.add(Finding{Name: g.Name, Topic: topic, Message: fmt.Sprintf(format, args...)})
}

// note files an error that says something of the spec, and returns one that says only that the cluster cannot be reached.
func (f *preflight) note(g *desired, topic Topic, err error) error {
	if err == nil || classify(err) == retry.Transient {
		return err
	}
	f.fail(g, topic, "%v", err)
	return nil
}

func (f *preflight) checkSpec(ctx context.Context, spec Spec) error {
	g, fieldErrors := f.p.inspect(spec, opEnsure)
	fieldErrors.when(f.names[g.id], "Name", "is also that of an earlier spec")
	f.names[g.id] = true
	for _, fault := range fieldErrors {
		f.fail(g, TopicSpec, "%s: %s", fault.Field, fault.Problem)
	}
	f.checkVersion(g)
	f.checkUserData(g)

	if len(fieldErrors) == 0 {
		exists, err := f.checkExisting(ctx, g)
		if exists || err != nil {
			return err
		}
	}
	w, err := f.p.placementRequest(ctx, f.cluster, g, f.templates)
	if err != nil && len(fieldErrors) == 0 {
		if err := f.note(g, TopicSource, err); err != nil {
			return err
		}
	}
	if err != nil { // the rest can be checked without the source
		bare := *g
		bare.Source = Blank{}
		w, _ = f.p.placementRequest(ctx, f.cluster, &bare, nil)
	}
	d := f.checkPlacement(g, w)
	f.needs.add(g, w, d, f.version, f.cluster)
	return nil
}

// checkExisting reports whether the VM exists, and what stands in the way of changing or making it.
func (f *preflight) checkExisting(ctx context.Context, g *desired) (exists bool, err error) {
	r := f.p.newVMRun(g, "")
	r.finder.since = f.since
	c, err := r.finder.findCandidates(ctx)
	switch {
	case err != nil:
	case len(c.Live) > 0:
		vm := &observed{vmRecord: c.record(c.Live[0]), cluster: c.cluster}
		f.needs.add(g, placementRequest{}, placement.Decision{}, f.version, f.cluster)
		var steps []step
		if err = f.p.observe(ctx, g, vm); err == nil {
			steps, err = g.steps(vm)
		}
		if err == nil {
			_, err = g.checkDisruption(vm, steps)
		}
		return true, f.note(g, TopicVM, err)
	case c.SameName != nil:
		err = c.sameNameError()
	default:
		_, err = c.freeID(r.target)
	}
	return false, f.note(g, TopicVM, err)
}

func (f *preflight) needVersion(name string, major, minor int, feature string) {
	if !f.version.AtLeast(major, minor) {
		f.add(Finding{Name: name, Topic: TopicVersion,
			Message: fmt.Sprintf("%s needs Proxmox VE %d.%d, and this is %s", feature, major, minor, f.version)})
	}
}

func (f *preflight) checkVersion(g *desired) {
	if _, ok := g.Source.(Image); ok {
		f.needVersion(g.Name, 8, 4, "importing an image through the API")
	}
	if g.HA != nil && g.HA.Failback != nil {
		f.needVersion(g.Name, 9, 0, "HA.Failback")
	}
	if g.HA != nil && g.HA.Group != "" && f.version.AtLeast(9, 0) {
		f.fail(g, TopicVersion, "Proxmox VE 9 has replaced HA groups with rules: leave HA.Group unset, and see HA.EnsureRule")
	}
}

func (f *preflight) checkUserData(g *desired) {
	if g.CloudInit == nil || len(g.CloudInit.UserData) == 0 {
		return
	}
	for _, finding := range cloudinit.Lint(g.CloudInit.UserData) {
		f.add(Finding{Name: g.Name, Topic: TopicUserData, Message: finding.String(), Severity: finding.Severity})
	}
}

// checkPlacement asks about each storage and bridge by itself first, since a refusal names only the first thing that
// is wrong with a node.
func (f *preflight) checkPlacement(g *desired, w placementRequest) placement.Decision {
	r := w.Request
	r.Bridges = slices.DeleteFunc(slices.Compact(r.Bridges), func(bridge string) bool {
		return f.lacks(g, TopicBridge, "the bridge "+bridge, "", func(n placement.Node) bool {
			return n.BridgesUnknown || slices.Contains(n.Bridges, bridge)
		})
	})
	r.Storages = slices.DeleteFunc(r.Storages, func(need placement.StorageNeed) bool { return f.lacksStorage(g, need) })
	for i, disk := range r.Disks {
		if disk.Storage != "" && f.lacksStorage(g, placement.StorageNeed{Storage: disk.Storage, Content: placement.ContentImages}) {
			r.Disks[i].Storage = ""
		}
	}
	if r.Seed.Content != "" && f.lacksStorage(g, placement.StorageNeed{Storage: r.Seed.Storage, Content: r.Seed.Content}) {
		r.Seed = placement.Seed{}
	}
	if image, ok := g.Source.(Image); ok && image.Storage == "" {
		f.lacksStorage(g, placement.StorageNeed{Content: placement.ContentImport})
	}

	d, err := placement.Place(f.snapshot, f.p.policy, r)
	switch {
	case err == nil && !slices.ContainsFunc(f.fitting, func(other placement.Request) bool { return other.Key == r.Key }):
		f.fitting = append(f.fitting, r)
	case errors.Is(err, placement.ErrNoFit): // anything else is a fault of the spec, and is reported as one
		f.fail(g, TopicCapacity, "%v", err)
	}
	for _, unchecked := range d.Unchecked {
		f.add(Finding{Name: g.Name, Topic: TopicCapacity, Message: unchecked, Severity: cloudinit.SeverityWarning})
	}
	return d
}

func (f *preflight) lacksStorage(g *desired, need placement.StorageNeed) bool {
	what, fix := strings.TrimSpace("an active storage "+need.Storage), ""
	if need.Content != "" {
		what += fmt.Sprintf(" with the content type %q", need.Content)
	}
	if i := slices.IndexFunc(f.cluster.Storages, func(s proxmox.StorageResource) bool { return s.Name == need.Storage }); i >= 0 {
		s, content := f.cluster.Storages[i], proxmox.Content(need.Content)
		holdsFiles := slices.Contains([]string{"dir", "nfs", "cifs", "btrfs"}, s.Type) || (s.Type == "cephfs" && content != proxmox.ContentImages)
		if content != "" && holdsFiles && !slices.Contains(s.Content, content) {
			fix = "pvesm set " + s.Name + " --content "
			for _, c := range s.Content {
				fix += string(c) + ","
			}
			fix += string(content)
		}
	}
	return f.lacks(g, TopicStorage, what, fix, func(n placement.Node) bool {
		return slices.ContainsFunc(n.Storages, func(s placement.Storage) bool {
			return s.Active && (need.Storage == "" || s.Name == need.Storage) && (need.Content == "" || slices.Contains(s.Content, need.Content))
		})
	})
}

func (f *preflight) lacks(g *desired, topic Topic, what, fix string, has func(placement.Node) bool) bool {
	if slices.ContainsFunc(f.snapshot.Nodes, func(n placement.Node) bool { return n.Online && has(n) }) {
		return false
	}
	f.add(Finding{Name: g.Name, Topic: topic, Message: "no node has " + what + " that this caller can see", Suggestion: fix})
	return true
}

func (f *preflight) checkNodes(ctx context.Context) error {
	if status, err := f.p.client.Cluster.Status(ctx); err == nil && !status.Quorate { // not every caller may ask
		f.add(Finding{Topic: TopicNode, Message: "the cluster has no quorum, so nothing can be written"})
	}
	for _, node := range f.snapshot.Nodes {
		message := node.Name + " is offline, and gets no VMs"
		if node.Online {
			reach, err := f.p.client.Nodes.Reach(ctx, node.Name)
			if err != nil {
				return err
			} else if reach.Direct {
				continue
			}
			message = fmt.Sprintf("%s is out of reach, so uploads to its local storage are relayed, one at a time: %v",
				node.Name, reach.Reason)
		}
		f.add(Finding{Topic: TopicNode, Message: message, Severity: cloudinit.SeverityWarning})
	}
	return nil
}
