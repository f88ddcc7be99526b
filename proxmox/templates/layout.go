package templates

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// layout is the copies that a version has and needs.
type layout struct {
	version
	copies   []*templateCopy                    // by name
	skipped  []string                           // nodes
	online   []string                           // nodes, wanted or not
	storages map[string][]proxmox.StorageStatus // the enabled ones of each node that has answered
}

// templateCopy is one of Proxmox's templates, which may not exist yet.
type templateCopy struct {
	name, node  string
	config      *proxmox.VMConfig // nil if it does not exist
	diskStorage string            // empty if placement is to choose a local one
	fileStorage string            // empty if the node has none, which the dry run reports
	file        disks.VolumeID    // empty until it is uploaded
}

func (c *templateCopy) isBuilt() bool { return c.config != nil && c.config.Template }

func (c *templateCopy) needsUpload() bool { return !c.isBuilt() && c.file == "" }

func (l *layout) isBuilt() bool {
	return !slices.ContainsFunc(l.copies, func(c *templateCopy) bool { return !c.isBuilt() })
}

func (l *layout) needsUpload() bool {
	return slices.ContainsFunc(l.copies, (*templateCopy).needsUpload)
}

// readLayout counts the copies that exist, and adds one for each node that they do not reach. It goes through the nodes in
// order, so a copy that is too new to be listed is found again under the same name.
func (m *Manager) readLayout(ctx context.Context, v version) (*layout, error) {
	resources, err := m.client.Cluster.Resources(ctx, proxmox.ResourceOptions{})
	if err != nil {
		return nil, err
	}
	nodes, err := v.wantedNodes(resources.Nodes)
	if err != nil {
		return nil, err
	}
	l := &layout{version: v, storages: map[string][]proxmox.StorageStatus{}}
	if err := m.readStorages(ctx, l, resources, nodes); err != nil {
		return nil, err
	}
	for _, row := range resources.Guests {
		if _, answers := l.storages[row.Node]; answers && v.mayHaveCopy(row) {
			if err := m.addCopy(ctx, l, normalise(row.Name), ""); err != nil {
				return nil, err
			}
		}
	}
	for _, node := range nodes {
		if err := m.cover(ctx, l, node); err != nil {
			return nil, err
		}
	}
	l.skipped = slices.DeleteFunc(l.skipped, l.reaches)
	switch {
	case len(l.skipped) > 0 && (len(v.Nodes) > 0 || len(l.copies) == 0):
		return nil, fmt.Errorf("%w: %s cannot get a copy while offline or in maintenance", proxmox.ErrNodeUnreachable, strings.Join(l.skipped, " and "))
	case len(l.copies) == 0:
		return nil, fmt.Errorf("%w: no node has a storage %q that this caller can see", proxmox.ErrInvalid, v.Storage)
	}
	slices.SortFunc(l.copies, func(a, b *templateCopy) int { return cmp.Compare(a.name, b.name) })
	return l, m.findFiles(ctx, l)
}

func (v version) mayHaveCopy(row proxmox.GuestResource) bool {
	return !row.Container && strings.HasPrefix(normalise(row.Name), v.String()+"-")
}

func (v version) wantedNodes(all []proxmox.NodeResource) ([]proxmox.NodeResource, error) {
	for _, name := range v.Nodes {
		if !slices.ContainsFunc(all, func(n proxmox.NodeResource) bool { return normalise(n.Name) == name }) {
			return nil, fmt.Errorf("%w: Nodes: the cluster has no node %q", proxmox.ErrInvalid, name)
		}
	}
	hasX86 := slices.ContainsFunc(all, func(n proxmox.NodeResource) bool { return n.Arch == "" })
	return slices.DeleteFunc(slices.Clone(all), func(n proxmox.NodeResource) bool {
		if len(v.Nodes) > 0 {
			return !slices.Contains(v.Nodes, normalise(n.Name))
		}
		return hasX86 && n.Arch != ""
	}), nil
}

// readStorages asks each node, since the cluster's listing leaves out a storage that the caller may use but not audit.
func (m *Manager) readStorages(ctx context.Context, l *layout, resources proxmox.Resources, wanted []proxmox.NodeResource) error {
	for _, node := range resources.Nodes {
		if !node.Online {
			continue
		}
		l.online = append(l.online, node.Name)
		hasCopy := slices.ContainsFunc(resources.Guests, func(row proxmox.GuestResource) bool {
			return row.Node == node.Name && l.mayHaveCopy(row)
		})
		if !hasCopy && !slices.Contains(wanted, node) {
			continue
		}
		storages, err := m.client.Storage.List(ctx, node.Name)
		if errors.Is(err, proxmox.ErrNodeUnreachable) {
			continue
		}
		if err != nil {
			return err
		}
		l.storages[node.Name] = slices.DeleteFunc(storages, func(s proxmox.StorageStatus) bool { return !s.Enabled })
	}
	return nil
}

func (m *Manager) cover(ctx context.Context, l *layout, node proxmox.NodeResource) error {
	_, answers := l.storages[node.Name]
	_, hasStorage := l.storage(node.Name, l.Storage)
	switch {
	case l.reaches(node.Name):
		return nil
	case !answers || node.Maintenance:
		l.skipped = append(l.skipped, node.Name)
		return nil
	case l.Storage != "" && !hasStorage && len(l.Nodes) == 0:
		return nil
	}
	name := l.String() + "-" + normalise(node.Name)
	if err := m.addCopy(ctx, l, name, node.Name); err != nil || l.reaches(node.Name) {
		return err
	}
	return fmt.Errorf("%w: %s was moved out of reach of %s: move it back, or leave that node out of Nodes", proxmox.ErrInvalid, name, node.Name)
}

// addCopy adds the copy of that name. If there is none it is to be made on the node, unless that is empty.
func (m *Manager) addCopy(ctx context.Context, l *layout, name, node string) error {
	if slices.ContainsFunc(l.copies, func(c *templateCopy) bool { return c.name == name }) {
		return nil
	}
	c := &templateCopy{name: name, node: node}
	vm, err := m.p.Get(provision.FreshListing(ctx), provision.Spec{Name: name, VMIDRange: l.VM.VMIDRange})
	switch {
	case err == nil:
		c.node, c.config = vm.Ref.Node, vm.Config
	case !errors.Is(err, proxmox.ErrVMGone) && !errors.Is(err, proxmox.ErrLocked): // the provisioner waits for a lock
		return err
	case node == "":
		return nil
	}
	c.diskStorage = cmp.Or(l.Storage, c.bootStorage(), l.firstStorage(c.node, proxmox.ContentImages, true))
	c.fileStorage = cmp.Or(l.Image.Storage, l.firstStorage(c.node, proxmox.ContentImport, true), l.firstStorage(c.node, proxmox.ContentImport, false))
	l.copies = append(l.copies, c)
	return nil
}

func (c *templateCopy) bootStorage() string {
	if c.config == nil {
		return ""
	}
	drive, _ := c.config.Disks.Boot()
	volume, _ := drive.Volume()
	return volume.Storage()
}

func (l *layout) storage(node, name string) (proxmox.StorageStatus, bool) {
	for _, s := range l.storages[node] {
		if s.Name == name {
			return s, true
		}
	}
	return proxmox.StorageStatus{}, false
}

// firstStorage goes by name, so that every run chooses the same one.
func (l *layout) firstStorage(node string, content proxmox.Content, shared bool) string {
	for _, s := range l.storages[node] {
		if s.Active && s.Shared == shared && slices.Contains(s.Content, content) {
			return s.Name
		}
	}
	return ""
}

// reaches reports whether a copy can be cloned to the node without a migration. A node that does not answer is taken to
// have the shared storages.
func (l *layout) reaches(node string) bool {
	_, answers := l.storages[node]
	return slices.ContainsFunc(l.copies, func(c *templateCopy) bool {
		return c.node == node || !slices.ContainsFunc(l.storagesOf(c), func(name string) bool {
			own, _ := l.storage(c.node, name)
			_, has := l.storage(node, name)
			return !own.Shared || (answers && !has)
		})
	})
}

func (l *layout) storagesOf(c *templateCopy) []string {
	storages := []string{c.diskStorage}
	for _, want := range l.VM.Disks {
		storages = append(storages, cmp.Or(strings.TrimSpace(want.Storage), c.diskStorage))
	}
	if c.isBuilt() {
		for drive := range c.config.Disks.All() {
			if volume, ok := drive.Volume(); ok {
				storages = append(storages, volume.Storage())
			}
		}
	}
	return storages
}

// specOf returns a copy's spec. The provisioner knows an image by its checksum, wherever the file is, so in a dry run a
// placeholder can stand for a file that is yet to be fetched.
func (l *layout) specOf(c *templateCopy, placeholder string) provision.Spec {
	image := provision.Image{Volume: c.file, Checksum: l.Image.Checksum}
	switch {
	case c.isBuilt(): // it reads no file
		image.Volume = "none:import/none.raw"
	case c.file == "":
		image.Path, image.Storage, image.Format = placeholder, c.fileStorage, l.Image.likelyFormat()
	}
	spec := l.VM
	spec.Name, spec.Source, spec.Placement.Nodes = c.name, image, []string{c.node}
	spec.Tags = append(slices.Clone(spec.Tags), l.String())
	spec.Disks = slices.Clone(spec.Disks)
	if bootDisk(spec.Disks) < 0 {
		spec.Disks = append(spec.Disks, disks.Want{Slot: disks.Boot})
	}
	spec.Disks[bootDisk(spec.Disks)].Storage = c.diskStorage
	return spec
}

// likelyFormat goes by the name. Where that does not tell, as with ".img", it takes qcow2: that is the usual content,
// and a pool without zeroing may damage it.
func (i Image) likelyFormat() disks.Format {
	name := normalise(i.String())
	switch {
	case i.Raw || strings.Contains(name, ".raw"):
		return disks.FormatRaw
	case strings.Contains(name, ".vmdk"):
		return disks.FormatVMDK
	}
	return disks.FormatQCOW2
}
