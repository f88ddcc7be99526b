package provision

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// checkImage is for a VM whose image is yet to be imported.
func (c *vmCheck) checkImage(ctx context.Context) {
	image, ok := c.g.Source.(Image)
	imports := slices.ContainsFunc(c.diskSteps(), func(s disks.Step) bool { return s.Kind == disks.StepImport && s.Import == c.s.image })
	if !ok || (!imports && c.create == nil) {
		return
	}
	c.needVersion(ctx, 8, 4, "importing an image through the API")
	if image.Path != "" {
		if err := checkReadable(image.Path); err != nil {
			c.fail(TopicSource, retry.Permanent.Errorf("cannot read the image: %w", err))
		}
	}
	if !imports {
		return
	}
	storage := c.s.image.Storage()
	c.need("/storage/"+storage, "Datastore.AllocateSpace", "Datastore.Audit", "Datastore.Allocate")
	if _, ok := c.useStorage(ctx, "Source.Storage", storage, proxmox.ContentImport); !ok {
		return
	}
	if image.Volume != "" {
		if err := c.findFile(ctx, "Source.Volume", image.Volume, proxmox.ContentImport); err != nil {
			c.fail(TopicSource, err)
		}
		return
	}
	mayStore := c.holds("/storage/"+storage, "Datastore.AllocateTemplate")
	mayFetch := image.URL == "" || c.holds("/nodes/"+c.node, "Sys.AccessNetwork") || c.holds("/", "Sys.Modify")
	if mayStore && mayFetch {
		return
	}
	stem := strings.TrimSuffix(string(c.s.image), path.Ext(c.s.image.Name()))
	files, ok := c.files(ctx, c.node, storage, proxmox.ContentImport)
	if !ok || slices.ContainsFunc(files, func(v proxmox.Volume) bool { return strings.HasPrefix(string(v.ID), stem) }) {
		return
	}
	c.need("/storage/"+storage, "Datastore.AllocateTemplate")
	if !mayFetch {
		c.need("/nodes/"+c.node, "Sys.AccessNetwork")
	}
}

func checkReadable(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.Read(make([]byte, 1)) // which fails for a directory or an empty file
	return err
}

// checkSeedPlace checks where a seed that is yet to be delivered goes.
func (c *vmCheck) checkSeedPlace(ctx context.Context) {
	if !c.seeds() {
		return
	}
	slot := c.g.CloudInit.Slot
	if slices.ContainsFunc(c.diskSteps(), func(s disks.Step) bool { return s.Slot == slot && s.Kind != disks.StepDetach }) {
		c.fail(TopicSpec, invalid("CloudInit.Slot: %s is also wanted for a disk", slot))
	}
	content := c.g.CloudInit.delivery().Content()
	if storage := cmp.Or(c.g.CloudInit.Storage, c.s.Mark.SeedStorage); content != "" && storage != "" {
		c.useStorage(ctx, "CloudInit.Storage", storage, content)
		if content == proxmox.ContentISO {
			c.need("/storage/"+storage, "Datastore.AllocateTemplate")
		} else {
			c.need("/storage/"+storage, "Datastore.Allocate")
		}
	}
	if content == proxmox.ContentISO {
		c.needOnVM("VM.Config.CDROM")
		return
	}
	if content == proxmox.ContentSnippets {
		c.needOnVM("VM.Config.Cloudinit", "VM.Config.Network")
	}
	if _, ok := c.config.Disks.CloudInit(); ok {
		return
	}
	c.needOnVM("VM.Config.CDROM")
	c.needOnVM("VM.Config.Cloudinit")
	hasDisk := slices.Contains(slices.Collect(maps.Values(c.finalDrives())), true)
	switch {
	case content == "" && c.g.CloudInit.Storage != "":
		c.useStorage(ctx, "CloudInit.Storage", c.g.CloudInit.Storage, proxmox.ContentImages)
	case !hasDisk:
		c.fail(TopicSpec, invalid("the VM has no boot disk to put a cloud-init drive beside: use the ISO"))
	}
}

// checkFiles looks for the files that the config and the disk steps name.
func (c *vmCheck) checkFiles(ctx context.Context) {
	if c.node == "" {
		return
	}
	for _, step := range c.diskSteps() {
		if step.Kind == disks.StepImport && step.Import != c.s.image {
			if err := c.findFile(ctx, string(step.Slot), step.Import, proxmox.ContentImport); err != nil {
				c.fail(TopicSource, err)
			}
		}
	}
	for drive := range c.config.Disks.All() {
		key := string(drive.Slot())
		if volume, _ := drive.Volume(); drive.Kind() == disks.KindISO && c.matters(key) {
			if err := c.findFile(ctx, key, volume, proxmox.ContentISO); err != nil {
				c.add(problem{topic: TopicSource, err: err, warning: !c.starts && !c.changes(key)})
			}
		}
	}
	if c.matters("hookscript") {
		if err := c.findFile(ctx, "hookscript", disks.VolumeID(c.values["hookscript"]), proxmox.ContentSnippets); err != nil {
			c.fail(TopicSource, err)
		}
	}
	if !c.starts {
		return
	}
	for _, volume := range c.finalSnippets() {
		if err := c.findFile(ctx, "cicustom", volume, proxmox.ContentSnippets); err != nil {
			c.fail(TopicSource, err)
		}
	}
}

// finalSnippets includes the snippets that a start will read, unless they are the seed's own.
func (c *vmCheck) finalSnippets() []disks.VolumeID {
	if c.seeds() {
		return c.g.filesInUse(&vmRecord{config: c.config})
	}
	if _, generated := c.config.Disks.CloudInit(); generated {
		return snippetFiles(c.config.CloudInit.Custom)
	}
	return nil
}

// findFile returns an error if a file is certainly missing. A seed of ours is stored again, or taken out, by a step.
func (c *vmCheck) findFile(ctx context.Context, key string, volume disks.VolumeID, content proxmox.Content) error {
	_, ours := stored.ParseSeedName(volume)
	listable := path.Dir(volume.Name()) == string(content) // not one in a folder, or inside an OVA
	if ours || !listable {
		return nil
	}
	return c.findListedFile(ctx, key, volume, content)
}

func (c *vmCheck) findListedFile(ctx context.Context, key string, volume disks.VolumeID, content proxmox.Content) error {
	if _, ok := c.useStorage(ctx, key, volume.Storage(), ""); !ok {
		return nil
	}
	if content == proxmox.ContentSnippets && !c.holds("/storage/"+volume.Storage(), "Datastore.Allocate") { // they are hidden
		return nil
	}
	files, ok := c.files(ctx, c.node, volume.Storage(), content)
	if !ok || hasVolume(files, volume) {
		return nil
	}
	return missing(proxmox.ObjectVolume, "%s: %s does not have the file %s", key, c.node, volume)
}
