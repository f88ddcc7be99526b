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
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Preflight lists in one go what would keep the specs' VMs from coming up together, and from being destroyed again.
// What Ensure would fail on is a finding with the severity error. It writes nothing. The error that it returns is for a
// cluster that cannot be asked.
func (p *Provisioner) Preflight(ctx context.Context, specs ...Spec) (Report, error) {
	return p.preflight(ctx, opEnsure, specs)
}

func (p *Provisioner) preflight(ctx context.Context, op operation, specs []Spec) (_ Report, err error) {
	ctx, end := p.startPlainCall(ctx, "Preflight", "")
	defer end(&err)
	if p.err != nil {
		return nil, p.err
	}
	f, err := p.newPreflight(ctx)
	if err != nil {
		return nil, err
	}
	for _, spec := range specs {
		if err := f.checkSpec(ctx, spec, op); err != nil {
			return nil, err
		}
	}
	if f.snapshot, err = p.snapshot(ctx, f.cluster, new(devices), f.scope); err != nil {
		return nil, err
	}
	for _, vm := range f.unmade {
		if err := f.checkNew(ctx, vm); err != nil {
			return nil, err
		}
	}
	if _, err := placement.PlaceAll(f.snapshot, p.policy, f.fitting); err != nil {
		f.add(Finding{Topic: TopicCapacity, Message: fmt.Sprintf("each %s fits, but not all of them: %v", noun.Of(f.onlyContainers()), err)})
	}
	if err := f.checkAddresses(ctx); err != nil {
		return nil, err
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

	names   map[stored.Identity]bool
	specs   []*desired
	scope   snapshotScope
	unmade  []unmadeVM
	fitting []placement.Request
	needs   needs
	report  Report
}

// unmadeVM is the spec of a VM that does not exist, as far as it has been checked.
type unmadeVM struct {
	g       *desired
	mark    stored.Mark // with its VMID, and what it takes over
	request placementRequest
	valid   bool // nothing is wrong with the spec or its source
}

func (p *Provisioner) newPreflight(ctx context.Context) (f *preflight, err error) {
	f = &preflight{p: p, since: p.inventory.now(), names: map[stored.Identity]bool{}, needs: needs{}}
	if f.version, err = p.client.Version(ctx); err != nil {
		return nil, err
	}
	if f.permissions, err = p.client.Access.Permissions(ctx, ""); err != nil {
		return nil, err
	}
	if f.cluster, err = p.inventory.listWithStorages(ctx); err != nil {
		return nil, err
	}
	if !f.version.AtLeast(8, 0) {
		f.add(Finding{Topic: TopicVersion, Message: fmt.Sprintf("pvekit needs Proxmox VE 8.0, and this is %s", f.version)})
	}
	return f, nil
}

func (f *preflight) add(finding Finding) {
	finding.Severity = cmp.Or(finding.Severity, cloudinit.SeverityError)
	if !slices.Contains(f.report, finding) {
		f.report = append(f.report, finding)
	}
}

// addDryRun files what a dry run has found, or else why there was none.
func (f *preflight) addDryRun(g *desired, dry dryRun, err error) error {
	for _, pr := range dry.problems {
		f.add(pr.finding(g.Name))
	}
	return f.note(g, TopicVM, err)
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

func (f *preflight) checkSpec(ctx context.Context, spec Spec, op operation) error {
	g, fieldErrors := f.p.inspect(spec, op)
	fieldErrors.when(f.names[g.id], "Name", "is also that of an earlier spec")
	f.names[g.id] = true
	for _, fault := range fieldErrors {
		f.fail(g, TopicSpec, "%s: %s", fault.Field, fault.Problem)
	}
	f.checkUserData(g)
	f.specs = append(f.specs, g)

	vm := unmadeVM{g: g, mark: g.target().newMark(0, 1), valid: len(fieldErrors) == 0}
	if vm.valid {
		settled, err := f.find(ctx, &vm)
		if settled || err != nil {
			return err
		}
	}
	w, err := f.p.placementRequest(ctx, f.cluster, g)
	if err != nil && vm.valid {
		if err := f.note(g, TopicSource, err); err != nil {
			return err
		}
	}
	if err != nil { // the rest can be checked without the source
		bare, copies := *g, w.copies
		bare.Source = Blank{}
		w, _ = f.p.placementRequest(ctx, f.cluster, &bare)
		w.copies, vm.valid = copies, false
	}
	vm.request = w
	f.scope.add(g, w)
	f.unmade = append(f.unmade, vm)
	return nil
}

// find checks the VM if it exists, and otherwise gives it its VMID. It is settled unless it would be made.
func (f *preflight) find(ctx context.Context, vm *unmadeVM) (settled bool, err error) {
	r := f.p.newVMRun(vm.g, "")
	c, err := readAgain(func() (*candidates[*vmRecord], error) {
		r.finder.since = f.since
		c, err := r.finder.candidatesNow(ctx)
		if err != nil {
			f.since = f.p.inventory.now()
		}
		return c, err
	})
	if err != nil {
		return false, f.note(vm.g, TopicVM, err)
	}
	if err := c.refusal(r.target); err != nil {
		return len(c.Live) > 0 || vm.g.MustExist, f.note(vm.g, TopicVM, err)
	}
	existing, _, err := r.predictGuest(ctx, c)
	if err != nil {
		return true, f.note(vm.g, TopicVM, err)
	}
	if existing != nil {
		s := &observed{vmRecord: c.record(*existing), cluster: c.cluster}
		discard, err := f.p.predictPlace(ctx, vm.g, s)
		if err != nil {
			return true, f.note(vm.g, TopicCapacity, err)
		}
		if discard == nil {
			return true, f.checkExisting(ctx, vm.g, s)
		}
		c.vacated = append(c.vacated, s.Ref.ID)
	}
	vmid, err := r.chooseID(ctx, c)
	vm.mark = c.markFor(r.target.newMark(vmid, 1))
	return false, f.note(vm.g, TopicVM, err)
}

func (f *preflight) checkExisting(ctx context.Context, g *desired, s *observed) error {
	f.needs.add(g, placementRequest{}, placement.Decision{}, f.version, f.cluster)
	dry, err := f.p.dryRunExisting(ctx, g, s)
	if err == nil {
		_, err = g.checkDisruption(s, dry.steps)
	}
	dry.problems = append(dry.problems, g.firewallProblems(ctx, new(f.p.newFactReader(false)))...)
	for _, warning := range g.placementWarnings(f.cluster, s.vmRecord) {
		dry.problems = append(dry.problems, placementWarning(warning))
	}
	return f.addDryRun(g, dry, err)
}

func (f *preflight) checkNew(ctx context.Context, vm unmadeVM) error {
	g, w := vm.g, vm.request
	d, placed := f.checkPlacement(g, w, vm.valid)
	f.needs.add(g, w, d, f.version, f.cluster)
	mark := vm.mark
	if placed {
		_, dry, err := f.p.dryRunSafest(ctx, g, f.cluster, w.toDecision(d), mark, f.p.placeUnreserved)
		return f.addDryRun(g, dry, err)
	}
	var template *vmRecord
	if len(w.copies) > 0 {
		template = w.copies[0]
	}
	dry, err := f.p.dryRunUnplaced(ctx, g, f.cluster, template, mark)
	return f.addDryRun(g, dry, err)
}

func (f *preflight) checkUserData(g *desired) {
	if g.CloudInit == nil {
		return
	}
	for _, finding := range g.lintSeed() {
		f.add(Finding{Name: g.Name, Topic: TopicUserData, Message: finding.String(), Severity: finding.Severity})
	}
}

// checkPlacement asks about each storage and bridge by itself first, since a refusal names only the first thing that
// is wrong with a node. The decision is Ensure's only if nothing had to be left out for it.
func (f *preflight) checkPlacement(g *desired, w placementRequest, valid bool) (d placement.Decision, whole bool) {
	r, before := w.Request, len(f.report)
	r.Bridges, r.Storages, r.Disks = slices.Clone(r.Bridges), slices.Clone(r.Storages), slices.Clone(r.Disks) // the caller reads w again
	r.Bridges = slices.DeleteFunc(slices.Compact(r.Bridges), func(bridge string) bool {
		return f.lacks(g, TopicBridge, "the bridge "+bridge, "", func(n placement.Node) bool {
			return n.BridgesUnknown || slices.Contains(n.Bridges, bridge)
		})
	})
	r.Storages = slices.DeleteFunc(r.Storages, func(need placement.StorageNeed) bool { return f.lacksStorage(g, need) })
	for i, disk := range r.Disks {
		if disk.Storage != "" && f.lacksStorage(g, placement.StorageNeed{Storage: disk.Storage, Content: placement.Content(g.diskContent())}) {
			r.Disks[i].Storage = ""
		}
	}
	if r.Seed.Content != "" && f.lacksStorage(g, placement.StorageNeed{Storage: r.Seed.Storage, Content: r.Seed.Content}) {
		r.Seed = placement.Seed{}
	}
	if image, ok := g.Source.(Image); ok && image.Storage == "" {
		f.lacksStorage(g, placement.StorageNeed{Content: placement.ContentImport})
	}

	whole = valid && len(f.report) == before
	d, err := placement.Place(f.snapshot, f.p.policy, r)
	switch {
	case err == nil && !slices.ContainsFunc(f.fitting, func(other placement.Request) bool { return other.Key == r.Key }):
		f.fitting = append(f.fitting, r)
	case errors.Is(err, placement.ErrNoFit), err != nil && valid: // the faults of a spec have been reported
		f.fail(g, TopicCapacity, "%v", err)
	}
	return d, whole && err == nil
}

func (f *preflight) lacksStorage(g *desired, need placement.StorageNeed) bool {
	what, fix := strings.TrimSpace("an active storage "+need.Storage), ""
	if need.Content != "" {
		what += fmt.Sprintf(" with the content type %q", need.Content)
	}
	if i := slices.IndexFunc(f.cluster.Storages, func(s proxmox.StorageResource) bool { return s.Name == need.Storage }); i >= 0 {
		s := f.cluster.Storages[i]
		fix = addContentCommand(s.Name, s.Type, s.Content, proxmox.Content(need.Content))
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
	onlyContainers := f.onlyContainers()
	for _, node := range f.snapshot.Nodes {
		message := fmt.Sprintf("%s is offline, and gets no %ss", node.Name, noun.Of(onlyContainers))
		if node.Online {
			if onlyContainers { // for which nothing is uploaded
				continue
			}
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

func (f *preflight) onlyContainers() bool {
	return len(f.specs) > 0 && !slices.ContainsFunc(f.specs, func(g *desired) bool { return !g.isContainer() })
}
