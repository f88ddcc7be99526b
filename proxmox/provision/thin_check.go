package provision

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// checkThinPools finds the copies that a pool without zeroing would damage. It gives a new VM a live import for those
// that can have one, and refuses the rest.
func (c *vmCheck) checkThinPools(ctx context.Context) {
	if c.create != nil {
		c.create.live = liveImport{}
	}
	c.listHiddenStorages(ctx)
	for _, cp := range c.thinCopies() {
		c.checkRoomToMove(ctx, cp)
		if cp.exact {
			continue
		}
		pool := c.thinPool(ctx, cp.node, cp.storage)
		switch {
		case pool.zeroes:
		case pool.mayBeKnownSoon():
			c.fail(TopicStorage, pool.unknown)
		case pool.unknown != nil:
			c.add(problem{topic: TopicStorage, warning: true, suggestion: "lvs -o+zero", err: fmt.Errorf(
				"cannot tell whether %s zeroes new chunks, since %w. If it does not, a disk that is copied there may be damaged: "+
					"check `lvs -o+zero`, and declare it with WithThinZeroing", pool, pool.unknown)})
		case cp.slot == tpmSlot: // it is blank unless the source has run, and has no other route
			c.warnOfPool(pool, fmt.Sprintf("the copy of %s may be damaged, unless it has never been used", cp.slot))
		case c.canImportLive(cp):
			c.planLiveImport(cp, pool)
		default:
			c.refuseCopy(cp, pool)
		}
	}
}

// listHiddenStorages adds to the listing the targets of copies that the caller may use but not audit.
func (c *vmCheck) listHiddenStorages(ctx context.Context) {
	for _, step := range c.diskSteps() {
		if _, listed := c.s.cluster.storage(c.node, step.Storage); listed || (step.Kind != disks.StepImport && step.Kind != disks.StepMoveStorage) {
			continue
		}
		if s, found, _ := c.storageStatus(ctx, step.Storage); found {
			l := *c.s.cluster
			l.Storages = append(slices.Clip(l.Storages), proxmox.StorageResource{
				Name: s.Name, Node: c.node, Type: s.Type, Content: s.Content, Shared: s.Shared, Active: s.Active, Used: s.Used, Total: s.Total,
			})
			c.s.cluster = &l
		}
	}
}

func (c *vmCheck) warnOfPool(pool thinPool, risk string) {
	c.add(problem{topic: TopicStorage, warning: true, suggestion: pool.fixCommand(), err: fmt.Errorf(
		"%s does not zero new chunks, so %s. To fix that, run `%s` there", pool, risk, pool.fixCommand())})
}

func (c *vmCheck) refuseCopy(cp diskCopy, pool thinPool) {
	if c.p.thin.acceptsRisk {
		c.warnOfPool(pool, cp.String()+" may leave old data in the disk")
		return
	}
	other := "use another storage"
	switch {
	case cp.kind == byClone || cp.kind == byMigration || (cp.kind == byMove && c.create != nil):
		other = "make linked clones of a template that EnsureTemplate has imported on that node"
	case cp.kind == byImport && c.create == nil && !c.s.Mark.Built:
		other = "destroy the unfinished VM, so that it is made with a live import"
	}
	c.add(problem{topic: TopicStorage, suggestion: pool.fixCommand(), err: retry.Permanent.Errorf(
		"%w: %s does not zero new chunks, so %s would leave old data in it. Run `%s` there, or %s, or accept the risk with WithUnsafeCopies",
		ErrUnsafeCopy, pool, cp, pool.fixCommand(), other)})
}

// checkRoomToMove is strict, since a move that is cut short deletes its source all the same.
func (c *vmCheck) checkRoomToMove(ctx context.Context, cp diskCopy) {
	if cp.kind != byMove || cp.online || !c.s.Mark.Built {
		return
	}
	if s, found, _ := c.storageStatus(ctx, cp.storage); found && !hasRoom(s, cp.size) {
		err := fmt.Errorf("%w, and the move would delete its source even so. Make room, or accept the risk with WithUnsafeCopies",
			noRoom(cp, s, cp.size))
		c.add(problem{topic: TopicCapacity, err: err, warning: c.p.thin.acceptsRisk})
	}
}

// canImportLive keeps to what was measured: a raw or qcow2 file, on x86, where SeaBIOS keeps to the boot order.
func (c *vmCheck) canImportLive(cp diskCopy) bool {
	name := cp.source.Name()
	isFile := path.Dir(name) == "import" && (path.Ext(name) == ".raw" || path.Ext(name) == ".qcow2")
	onX86 := c.s.cluster.arch(cp.node) == archX86 && slices.Contains([]string{"", archX86}, c.values["arch"])
	return c.create != nil && c.create.at.Clone == nil && cp.kind == byImport && cp.slot != efiSlot && isFile && onX86
}

func (c *vmCheck) planLiveImport(cp diskCopy, pool thinPool) {
	c.needOnVM("VM.PowerMgmt")
	c.needOnVM("VM.Config.CDROM")
	live := &c.create.live
	live.copies, live.image = append(live.copies, cp), c.s.image
	if strings.HasSuffix(cp.source.Name(), ".raw") || (cp.source == c.s.image && c.create.at.converted != "") {
		return
	}
	why := "only the spec's Image is converted"
	if cp.source == c.s.image {
		live.staging, why = c.stagingStorage()
	}
	if why != "" {
		c.warnOfPool(pool, fmt.Sprintf("%s of a qcow2 file keeps its partition table, but may damage files if the pool's chunks "+
			"are larger than 64 KiB. A raw file arrives exactly (templates.Image.Raw makes one), and %s", cp, why))
	}
}

// stagingStorage chooses where a scratch VM converts the image to raw, or says why there is no such place.
func (c *vmCheck) stagingStorage() (storage, whyNot string) {
	l, ids := c.s.cluster, c.g.ids
	var best proxmox.StorageResource
	for _, s := range l.Storages {
		usable := s.Node == c.node && l.takes(s.Node, s.Name, proxmox.ContentImages) && c.holds("/storage/"+s.Name, "Datastore.AllocateSpace")
		if usable && slices.Contains([]string{"dir", "nfs", "cifs"}, s.Type) && s.Total-s.Used > best.Total-best.Used {
			best = s
		}
	}
	free := ids.Last - ids.First + 1
	for _, row := range l.Guests {
		if row.VMID >= ids.First && row.VMID <= ids.Last {
			free--
		}
	}
	switch {
	case best.Name == "":
		return "", "converting this one needs a directory storage with the content type images"
	case free < 2:
		return "", "converting this one needs a second free VMID in the range"
	case !c.holds("/vms/0", "VM.Clone") && (c.g.Pool == "" || !c.holds("/pool/"+c.g.Pool, "VM.Clone")):
		return "", "converting this one needs VM.Clone on the new VMs"
	}
	return best.Name, ""
}

// placeFunc is a way to decide where a new VM goes.
type placeFunc func(context.Context, *listing, *desired) (*decision, error)

// dryRunSafest is dryRunNew. If that refuses a full clone that the spec did not ask for, it tries a linked one.
func (p *Provisioner) dryRunSafest(ctx context.Context, g *desired, l *listing, at *decision, m stored.Mark, place placeFunc) (*newVM, dryRun, error) {
	vm, dry, err := p.dryRunNew(ctx, g, l, at, m)
	template, cloned := g.Source.(Template)
	if err != nil || !cloned || template.Clone != placement.CloneAny || !errors.Is(dry.err(), ErrUnsafeCopy) || !at.template.Template {
		return vm, dry, err
	}
	linked := *g
	template.Clone = placement.CloneLinked
	linked.Source = template
	at, err = place(ctx, l, &linked)
	switch {
	case errors.Is(err, placement.ErrNoFit):
		return vm, dry, nil
	case err != nil:
		return nil, dryRun{}, err
	}
	return p.dryRunNew(ctx, g, l, at, m)
}

// reserveAnew gives up what was reserved for a VM, and places it again.
func (p *Provisioner) reserveAnew(ctx context.Context, l *listing, g *desired) (*decision, error) {
	p.placer.release(g.id.Name)
	decisions, errs := p.reserve(ctx, l, []*desired{g})
	return decisions[0], errs[0]
}

// suspectDisk refuses a VM that still has a disk whose copy may have been cut short, unless the spec removes that.
func (p *Provisioner) suspectDisk(g *desired, s *observed) error {
	volume := disks.VolumeID(s.Mark.Suspect)
	drive, attached := s.config.Disks.Find(volume)
	if volume == "" || !attached || drive.Slot().Bus() == disks.Unused || g.removes(volume) || p.thin.acceptsRisk {
		return nil
	}
	return retry.Permanent.Errorf("%w: its pool filled up while %s was copied, which Proxmox does not report. Remove or restore that disk. "+
		"If it proves sound, take the field suspect out of the owner mark, or accept the risk with WithUnsafeCopies", ErrUnsafeCopy, volume)
}
