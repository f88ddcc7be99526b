package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/lxcconf"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// checkContainer is the checks of a container's dry run.
func (c *vmCheck) checkContainer(ctx context.Context) {
	if c.refused != nil {
		c.fail(TopicVM, c.refused)
	}
	for _, check := range []func(context.Context){
		c.checkContainerKeys, c.checkContainerRootOnly, c.checkPrivileges, c.checkContainerAccess, c.checkTags, c.checkPool, c.checkHA,
		c.checkContainerNICs, c.checkBridges, c.checkDiskStorages, c.checkMountStorages, c.checkQuotas, c.checkMountRemovals,
		c.checkCloneSource,
	} {
		check(ctx)
	}
	if c.fields["Placement"] {
		c.checkArrivals(ctx, c.s.mountCopies(c.node, c.s.Mark.Storage))
	}
	c.checkPlacement()
}

func (c *vmCheck) checkContainerKeys(ctx context.Context) {
	for _, write := range c.writes {
		switch {
		case write.Key == "env" || write.Key == "entrypoint":
			c.needVersion(ctx, 9, 1, fmt.Sprintf("Extra[%q]", write.Key))
		case c.g.hasExtra(write.Key) && !lxcconf.KnownKey(write.Key):
			_, older := c.olderThan(ctx, 9, 2) // a newer server has the last word
			c.add(problem{topic: TopicSpec, err: invalid("as of Proxmox VE 9.1, Extra[%q] is no setting of a container", write.Key), warning: !older})
		}
	}
}

// checkContainerRootOnly finds what only root@pam may set, and not through a token.
func (c *vmCheck) checkContainerRootOnly(ctx context.Context) {
	privileged := c.s.container.config.Privileged
	for _, write := range c.writes {
		if !lxcconf.RootOnly(write.Key, write.Old, write.New, privileged) {
			continue
		}
		s, _ := c.server(ctx)
		if s.caller == "root@pam" {
			return
		}
		what := write.Key
		switch {
		case what == "features" && privileged:
			what = "any feature of a privileged container"
		case what == "features":
			what = "a feature other than Nesting"
		}
		c.add(problem{topic: TopicPrivilege, warning: s.caller == "", err: fmt.Errorf("%w: it takes that user's password, and not a token, "+
			"to set %s. Have root set it with `pct set`, on the container or on a template to clone, and the provisioner keeps it",
			proxmox.ErrRootOnly, what)})
	}
}

// checkContainerWrite is checkWriteAccess for a container.
func (c *vmCheck) checkContainerWrite(write proxmox.ConfigChange) {
	if privilege := lxcconf.Privilege(write.Key); privilege != "" && write.Key != "unprivileged" {
		c.needOnVM(privilege)
	}
	c.checkDeviceAccess(write.Key, write.Old)
	c.checkDeviceAccess(write.Key, write.New)
}

func (c *vmCheck) checkContainerAccess(ctx context.Context) {
	if slices.ContainsFunc(c.steps, func(s step) bool { return s.phase == PhaseDisks }) {
		c.needOnVM("VM.Config.Disk")
	}
	if c.create == nil {
		return
	}
	if clone := c.create.at.Clone; clone != nil {
		for _, volume := range sourceOf(c.create.at.template).Volumes {
			c.need("/storage/"+cmp.Or(clone.Storage, volume.Storage), "Datastore.AllocateSpace")
		}
	}
	if !c.s.container.unmade {
		return
	}
	c.needOnVM("VM.Config.Disk")
	for _, disk := range c.create.at.Disks {
		c.need("/storage/"+disk.Storage, "Datastore.AllocateSpace")
	}
	if s, ok := c.server(ctx); ok && s.version.AtLeast(9, 0) && c.g.container.Privileged {
		c.need("/", "Sys.Modify")
	}
	file := c.create.archive
	if file.volume == "" {
		return
	}
	c.need("/storage/"+file.Storage, "Datastore.AllocateSpace", "Datastore.Audit")
	if file.missing {
		c.need("/storage/"+file.Storage, "Datastore.AllocateTemplate")
	}
	if file.missing && file.URL != "" && !c.holds("/", "Sys.Modify") {
		c.need("/nodes/"+file.node, "Sys.AccessNetwork")
	}
}

// checkContainerNICs refuses a NIC without a bridge, which Proxmox would store, and then fail every later write on.
func (c *vmCheck) checkContainerNICs(context.Context) {
	for _, n := range sortedKeys(c.config.NICs) {
		if c.config.NICs[n].Bridge == "" && c.changes(fmt.Sprint("net", n)) {
			c.fail(TopicBridge, invalid("NICs[%d] needs a Bridge", n))
		}
	}
	ready := c.g.Ready
	needsAddress := ready.Address != "" || (ready.Port != 0 && !ready.PortAddress.IsValid())
	if c.g.watched() && needsAddress && len(c.config.NICs) == 0 && !c.partial {
		c.fail(TopicSpec, fmt.Errorf("%w: Ready asks for an address, and the container has no NIC", guest.ErrCannotTell))
	}
}

// checkMountStorages sees to it that no container is stopped which could not start again.
func (c *vmCheck) checkMountStorages(ctx context.Context) {
	if !c.starts || c.moves() {
		return
	}
	for mount := range c.s.mounts().All() {
		if volume, ok := mount.Volume(); ok && !mount.Slot().Unused() && !c.fields[string(mount.Slot())] {
			c.useStorage(ctx, string(mount.Slot()), volume.Storage(), "")
		}
	}
}

// checkQuotas refuses what Proxmox would store, and then fail every start on.
func (c *vmCheck) checkQuotas(context.Context) {
	if c.s.container.config.Privileged {
		return
	}
	for _, w := range c.g.container.Mounts {
		if isOn(w.Options.Quota) {
			c.fail(TopicSpec, invalid("%s has Options.Quota, with which an unprivileged container does not start", w.Slot))
		}
	}
}

// checkMountRemovals finds a snapshot that keeps a volume where it is.
func (c *vmCheck) checkMountRemovals(ctx context.Context) {
	deletions := slices.DeleteFunc(slices.Clone(c.steps), func(s step) bool {
		return s.mount.Kind != disks.StepMoveStorage && s.mount.Kind != disks.StepDestroy
	})
	if len(deletions) == 0 || c.create != nil {
		return
	}
	snapshots, err := c.p.client.Containers.Snapshots(ctx, c.s.containerRef())
	c.note(err)
	for _, snapshot := range snapshots {
		config, err := c.p.client.Containers.SnapshotConfig(ctx, c.s.containerRef(), snapshot.Name)
		if err != nil {
			c.note(err)
			continue
		}
		for _, step := range deletions {
			if mount, held := config.Mounts().Find(step.mount.Volume); held && !mount.Slot().Unused() {
				c.fail(TopicVM, heldBySnapshot(step.mount, snapshot.Name))
			}
		}
	}
}

// sourceRuns asks the node before it believes the listing, which may show an earlier state or an earlier guest of that ID.
func (c *vmCheck) sourceRuns(ctx context.Context, source *vmRecord) bool {
	if row, _ := c.s.cluster.guest(source.Ref.ID); row.State != proxmox.VMRunning {
		return false
	}
	status, err := source.requests(c.p.client).Status(ctx, source.Ref)
	c.note(err)
	return err == nil && status.State == proxmox.VMRunning
}

func (c *vmCheck) checkCloneSource(ctx context.Context) {
	if c.create == nil || c.create.at.template == nil {
		return
	}
	source := c.create.at.template
	c.warn(TopicSource, "a clone has the SSH host keys, the root password and the authorised keys of %s, as every other clone of it has: "+
		"make it from an Archive to give it its own", source.Label())
	if source.Lock != "" { // a clone of another's is only a reason to wait
		if _, err := c.p.awaitSource(ctx, source); errors.Is(err, ErrLeftoverLock) {
			c.fail(TopicSource, err)
		}
	}
	if source.container.config.Privileged != c.g.container.Privileged {
		c.fail(TopicSource, invalid("Privileged is %t, and that of %s is not, which a clone keeps", c.g.container.Privileged, source.Label()))
	}
	for mount := range source.mounts().All() {
		if _, isVolume := mount.Volume(); !isVolume && !mount.Slot().Unused() {
			c.fail(TopicSource, invalid("%s cannot be cloned, since its %s is a bind mount or a device: have root add that to each clone instead",
				source.Label(), mount.Slot()))
		}
	}
	template, _ := c.g.Source.(Template)
	if template.Snapshot == "" && c.sourceRuns(ctx, source) {
		c.fail(TopicSource, retry.Later.Errorf("%w: %s can be cloned only from a snapshot: stop it, or set Source.Snapshot",
			worded(source.Noun, proxmox.ErrRunning), source.Label()))
	}
	if after := source.container.config.Clone(); c.g.container.layOver(after) == nil {
		inherited := staticAddresses(source.container.config)
		for _, address := range staticAddresses(after) {
			if slices.Contains(inherited, address) {
				c.warn(TopicAddress, "a clone keeps the address %s of %s: give it another in NICs", address, source.Label())
			}
		}
	}
}

// ownWrites is what the spec's settings would change in a config.
func (c *containerWant) ownWrites(config *proxmox.ContainerConfig) []proxmox.ConfigChange {
	next := config.Clone()
	if c.layOver(next) != nil { // which is why there are no steps
		return nil
	}
	return next.Changes()
}

// addArchive notes what it takes to make a container from an archive.
func (n needs) addArchive(g *desired, archive Archive, node string, version proxmox.Version, l *listing) {
	if g.container.Privileged && version.AtLeast(9, 0) {
		n.on("/", "Sys.Modify")
	}
	storage, _ := l.storageFor(node, proxmox.ContentContainerTemplate) // its absence is a finding of its own
	storage = cmp.Or(archive.Storage, storage)
	n.onStorage(storage, "Datastore.Audit")
	if archive.Volume == "" {
		n.onStorage(storage, "Datastore.AllocateTemplate")
	}
	if archive.URL != "" && node != "" {
		n.on("/nodes/"+node, "Sys.AccessNetwork")
	}
}

func containerPrivileges() []string {
	return strings.Fields("VM.Allocate VM.Audit VM.PowerMgmt VM.Config.CPU VM.Config.Disk VM.Config.Memory VM.Config.Network VM.Config.Options")
}
