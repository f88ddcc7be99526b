package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// moveRoute is how a VM gets to its new node.
type moveRoute struct {
	stops bool // it runs, and is shut down first
	plan  Plan
}

// moveCheck is the dry run of a move. It holds the VM against the new node as if it were to start there.
type moveCheck struct {
	*vmCheck
	opts MoveOptions
	// notOnline is why the VM cannot move while it runs, to any node; notOnlineThere, to this one.
	notOnline, notOnlineThere []string
}

// checkAsStart prepares the dry run of a VM that is to start on a node with the config that it has.
func (p *Provisioner) checkAsStart(ctx context.Context, g *desired, s *observed, node string) (*vmCheck, error) {
	asIs := &desired{Spec: Spec{Power: PowerOn, Pool: s.Pool, Disks: g.Disks, Placement: g.Placement, container: g.container}, id: g.id, ids: g.ids, config: &proxmox.VMConfig{}}
	return p.newVMCheck(ctx, &outcome{g: asIs, s: s, node: node, values: s.config.Values(), config: s.config, starts: true}, true)
}

// check makes no write. What ties the VM to its node comes before what speaks against the new one.
func (m *vmMove) check(ctx context.Context, s *observed) (route moveRoute, err error) {
	if _, exists := s.cluster.nodeNamed(m.node); !exists {
		return route, retry.Permanent.Errorf("%w: %w", ErrNodeUnfit, missing(proxmox.ObjectNode, "there is no node %q", m.node))
	}
	base, err := m.p.checkAsStart(ctx, m.vm.spec, s, m.node)
	if err != nil {
		return route, err
	}
	c := &moveCheck{vmCheck: base, opts: m.opts}
	checks := []func(context.Context) error{c.checkState, c.checkDevices, c.checkVolumes, c.checkSnapshots, c.checkNode, c.checkProcessor}
	if s.isContainer() {
		checks = []func(context.Context) error{c.checkState, c.checkMounts, c.checkNode}
	}
	for _, check := range checks {
		if err := check(ctx); err != nil {
			return route, err
		}
	}
	route.stops = s.running() && (m.opts.Offline || s.Mark.Restarting || len(c.notOnline)+len(c.notOnlineThere) > 0)
	online := s.running() && !route.stops
	copySeed, err := m.checkSeed(ctx, c)
	if err != nil {
		return route, err
	}
	route.plan = m.describeMove(s, route.stops, copySeed)
	if err := m.checkAccess(c, route); err != nil {
		return route, err
	}
	if err := m.checkPlace(ctx, c, online); err != nil {
		return route, err
	}
	if route.stops {
		if err := m.checkStop(c); err != nil {
			return route, err
		}
	}
	if deletes := s.localOwnedVolumes(); len(deletes) > 0 && s.Mark.Job == 0 { // later the gate does this
		if err := m.vm.checkUnshared(ctx, m.env(), harm{guest: s.Guest, deletes: deletes}); errors.Is(err, ErrVolumeInUse) {
			return route, cannotMove("%w", err)
		} else if err != nil {
			return route, err
		}
	}
	return route, c.outage
}

func (m *vmMove) describeMove(s *observed, stops bool, copySeed action) Plan {
	var steps []step
	if copySeed.step != nil {
		steps = append(steps, *copySeed.step)
	}
	how := ""
	switch {
	case stops:
		how = ", with a shutdown before and a start after"
	case s.running():
		how = " online"
	}
	changes := []Change{{Field: "Placement", Description: "migrate to " + m.node + how, Impact: s.impact(stops)}}
	for _, slot := range s.localSlots() {
		changes = append(changes, Change{
			Field: string(slot), Impact: InPlace,
			Description: fmt.Sprintf("copy %s to %s on %s", slot, cmp.Or(m.opts.Storage, s.storageAt(slot)), m.node),
		})
	}
	return planOf(s.withPending(append(steps, step{changes: changes})))
}

func (c *moveCheck) checkState(context.Context) error {
	s := c.s
	switch {
	case s.Hibernated():
		return retry.Later.Errorf("%w: %w: it is hibernated, so start it first", ErrCannotMove, proxmox.ErrLocked)
	case s.Mark.Restarting && s.Mark.Job == 0:
		return retry.Later.Errorf("%w: it is in the middle of a restart, which Ensure finishes", ErrCannotMove)
	case s.status.HAState == "error":
		return cannotMove("%w", haFailure(s.Label()))
	case s.status.HAManaged && c.opts.Storage != "" && len(s.localSlots()) > 0:
		return cannotMove("HA takes no Storage, and keeps the names of the storages")
	}
	c.needOnVM("VM.Migrate")
	return c.verdict()
}

// verdict turns the problems so far into a refusal.
func (c *moveCheck) verdict() error {
	err := dryRun{problems: c.problems}.err()
	if err == nil {
		return nil
	}
	return cannotMove("%w", err)
}

func (c *moveCheck) checkDevices(ctx context.Context) error {
	limits, err := c.p.client.VMs.MigrationLimits(ctx, c.s.Ref)
	switch {
	case err != nil:
		return err
	case len(limits.Tied) > 0:
		return cannotMove("%s is a device of %s: use a mapping, or take it off", limits.Tied[0], c.s.Ref.Node)
	case len(limits.Missing[c.node]) > 0:
		return unfitNode("%s has no device for the mapping of %s", c.node, strings.Join(limits.Missing[c.node], ", "))
	}
	for _, key := range limits.NotOnline {
		c.notOnline = append(c.notOnline, key+" cannot move online")
	}
	return nil
}

func (c *moveCheck) checkVolumes(context.Context) error {
	s := c.s
	seedFiles := s.localSeedFiles()
	for drive := range s.config.Disks.All() {
		volume, _ := drive.Volume()
		owner, owned := volume.Owner()
		shared, _ := drive.Option("shared")
		slot, kind := drive.Slot(), drive.Kind()
		switch {
		case kind == disks.KindHostCDROM, kind == disks.KindPassthrough && shared != "1":
			return cannotMove("%s is a drive of %s", slot, s.Ref.Node)
		case !s.cluster.isLocal(volume.Storage()), slices.Contains(seedFiles, volume):
		case kind == disks.KindISO:
			return cannotMove("%s holds %s, which is on a local storage: eject it, or use a shared storage", slot, volume)
		case kind == disks.KindLinkedClone:
			return cannotMove("%s is a linked clone on the local storage %s: move it to another storage first", slot, volume.Storage())
		case !owned || owner != s.Ref.ID:
			return cannotMove("%s holds %s, which is on a local storage and is not the VM's own. Proxmox migrates no such volume", slot, volume)
		case slices.ContainsFunc(c.g.Disks, func(w disks.Want) bool { return w.Volume == volume }):
			return cannotMove("the spec names the volume %s, and a migration may give its ID to another disk: want the slot alone", volume)
		case c.opts.Storage != "" && c.pinsElsewhere(slot):
			return cannotMove("the spec wants %s on another storage than %s, so Ensure would move it again", slot, c.opts.Storage)
		}
	}
	return nil
}

func (c *moveCheck) pinsElsewhere(slot disks.Slot) bool {
	return slices.ContainsFunc(c.g.Disks, func(w disks.Want) bool {
		drive, _ := c.s.config.Disks.Get(w.Slot)
		return drive.Slot() == slot && w.Storage != "" && w.Storage != c.opts.Storage
	})
}

// checkSnapshots also covers replication, which lets ZFS volumes with snapshots move online.
func (c *moveCheck) checkSnapshots(ctx context.Context) error {
	s := c.s
	typeOf := func(storage string) string {
		row, _ := s.cluster.storage(s.Ref.Node, storage)
		return row.Type
	}
	replicated := false
	if slices.ContainsFunc(s.localDrives(), func(d disks.Drive) bool { return typeOf(storageOf(d)) == "zfspool" }) {
		jobs, err := c.p.client.Cluster.Replications(ctx)
		c.note(err)
		jobs = slices.DeleteFunc(jobs, func(j proxmox.Replication) bool { return j.VMID != s.Ref.ID })
		replicated = slices.ContainsFunc(jobs, func(j proxmox.Replication) bool { return j.Target == c.node })
		if len(jobs) > 0 && !replicated && !s.status.HAManaged { // HA overrides that
			c.notOnlineThere = append(c.notOnlineThere, "it is replicated, and not to "+c.node)
		}
	}
	volumes, err := c.p.snapshotVolumes(ctx, s.vmRecord)
	for _, volume := range volumes {
		kind := typeOf(volume.Storage())
		generated := !ownedVolume{id: volume}.mayHoldData()
		switch content := contentOf(volume); {
		case !s.cluster.isLocal(volume.Storage()), content == proxmox.ContentSnippets, generated:
		case content == proxmox.ContentISO:
			return cannotMove("a snapshot holds %s, which is on a local storage: delete the snapshot", volume)
		case kind != "zfspool" && kind != "btrfs" && formatOf(volume) != disks.FormatQCOW2:
			return cannotMove("%s has a snapshot, which cannot leave a storage of the type %s: delete the snapshot", volume, kind)
		case !replicated:
			c.notOnline = append(c.notOnline, string(volume)+" has a snapshot")
		}
	}
	return err
}

// checkNode comes before anything is read from the new node.
func (c *moveCheck) checkNode(context.Context) error {
	if c.s.cluster.offline(c.node) {
		return unfitNode("%s is offline: %w", c.node, proxmox.ErrNodeUnreachable)
	}
	if from, to := c.s.cluster.arch(c.s.Ref.Node), c.s.cluster.arch(c.node); from != to {
		return unfitNode("%s is %s, and the %s is on an %s node", c.node, to, c.s.Noun, from)
	}
	return nil
}

// checkProcessor is for a running guest that has been shown all the features of its node.
func (c *moveCheck) checkProcessor(ctx context.Context) error {
	if model := c.config.CPU.Type; !c.s.running() || (model != "host" && model != "max") {
		return nil
	}
	here, readHere := c.processor(ctx, c.s.Ref.Node)
	there, readThere := c.processor(ctx, c.node)
	if !readHere || !readThere {
		c.warn(TopicNode, "cannot check that %s has the processor features of %s, which the CPU type %s passes on", c.node, c.s.Ref.Node, c.config.CPU.Type)
		return nil
	}
	lacked := slices.DeleteFunc(slices.Clone(here.Flags), func(flag string) bool { return slices.Contains(there.Flags, flag) })
	if len(lacked) > 0 {
		c.notOnlineThere = append(c.notOnlineThere,
			fmt.Sprintf("its CPU type is %s, and the processor of %s lacks %s", c.config.CPU.Type, c.node, strings.Join(lacked, ", ")))
	}
	return nil
}

// checkSeed returns the step that stores the seed on the new node, if that is needed.
func (m *vmMove) checkSeed(ctx context.Context, c *moveCheck) (action, error) {
	files := c.s.localSeedFiles()
	if len(files) == 0 {
		return action{}, nil
	}
	storage, content := files[0].Storage(), contentOf(files[0])
	if !c.s.cluster.takes(m.node, storage, content) {
		return action{}, unfitNode("%s has no active storage %s for the seed", m.node, storage)
	}
	next, err := m.vm.spec.copySeed(ctx, m.env(), c.s, m.node)
	if errors.Is(err, errSeedLost) {
		return action{}, cannotMove("its seed is on the local storage %s, and %w. Pass the spec that it was built with, "+
			"or remove the seed with RemoveWhenReady", storage, err)
	}
	return next, err
}

func (m *vmMove) checkAccess(c *moveCheck, route moveRoute) error {
	c.needOnVM("VM.Config.Options")
	if route.stops {
		c.needOnVM("VM.PowerMgmt")
	}
	if c.opts.Storage != "" {
		c.needOnVM("VM.Config.Disk")
		c.need("/storage/"+c.opts.Storage, "Datastore.AllocateSpace")
	}
	for _, file := range c.s.localSeedFiles() {
		c.need("/storage/"+file.Storage(), "Datastore.Allocate")
		if contentOf(file) == proxmox.ContentISO {
			c.need("/storage/"+file.Storage(), "Datastore.AllocateTemplate")
			c.needOnVM("VM.Config.CDROM")
		}
	}
	return c.verdict()
}

// checkStop says why a running VM must not be shut down for the move.
func (m *vmMove) checkStop(c *moveCheck) error {
	s, g := c.s, m.vm.spec
	why := strings.Join(slices.Concat(c.notOnline, c.notOnlineThere), "; ")
	switch allowed := m.opts.Offline || m.opts.AllowRestart || g.AllowRestart || s.Mark.Restarting; {
	case !allowed && len(c.notOnline) == 0:
		return unfitNode("%w, since %s: set AllowRestart", ErrNeedsRestart, why)
	case !allowed:
		return cannotMove("%w, since %s: set AllowRestart", ErrNeedsRestart, why)
	case s.status.State == proxmox.VMPaused:
		return retry.Later.Errorf("%w: it is paused, and would have to be shut down: resume or stop it", ErrCannotMove)
	}
	if err := g.Shutdown.refusal(s.Label(), s.status); err != nil {
		return cannotMove("%w", err)
	}
	return nil
}
