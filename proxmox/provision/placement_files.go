package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/seed"
)

// filesInUse lists the ISOs and snippets without which the finished VM would not start. The VM to start from may be nil.
func (g *desired) filesInUse(from *vmRecord) (files []disks.VolumeID) {
	if from == nil {
		if blank, ok := g.Source.(Blank); ok && blank.ISO != "" {
			files = append(files, blank.ISO)
		}
		from = &vmRecord{config: new(proxmox.VMConfig)}
	}
	for drive := range from.config.Disks.All() {
		if volume, _ := drive.Volume(); drive.Kind() == disks.KindISO && !seed.IsDrive(drive) {
			files = append(files, volume)
		}
	}
	custom := withoutSeedFiles(from.config.CloudInit.Custom)
	_, generated := from.config.Disks.CloudInit()
	switch {
	case g.CloudInit != nil && g.CloudInit.Native != nil:
		kept, own := seed.KeptSnippets(custom, *g.CloudInit.Native), g.CloudInit.Native.Custom
		files = append(files, snippetFiles(proxmox.CloudInitSnippets{
			User: cmp.Or(own.User, kept.User), Network: cmp.Or(own.Network, kept.Network),
			Meta: cmp.Or(own.Meta, kept.Meta), Vendor: cmp.Or(own.Vendor, kept.Vendor),
		})...)
	case g.CloudInit == nil && generated:
		files = append(files, snippetFiles(custom)...)
	}
	return files
}

func snippetFiles(c proxmox.CloudInitSnippets) []disks.VolumeID {
	return slices.DeleteFunc([]disks.VolumeID{c.User, c.Network, c.Meta, c.Vendor}, func(id disks.VolumeID) bool { return id == "" })
}

// checkFiles rules out the nodes that lack a file which the VM needs. Each copy of a template may name other files.
func (p *Provisioner) checkFiles(ctx context.Context, w *placementRequest, from []*vmRecord) error {
	neededOn := map[disks.VolumeID][]string{}
	var files []disks.VolumeID
	for _, node := range w.cluster.onlineNodes() {
		var source *vmRecord
		if len(from) > 0 {
			source = from[max(0, slices.IndexFunc(from, func(vm *vmRecord) bool { return vm.Ref.Node == node }))]
		}
		for _, file := range slices.Concat(w.spec.filesInUse(source), w.imports) {
			if neededOn[file] == nil {
				files = append(files, file)
			}
			neededOn[file] = append(neededOn[file], node)
		}
	}
	for _, file := range files {
		if err := p.checkFile(ctx, w, file, neededOn[file]); err != nil {
			return err
		}
	}
	return nil
}

func (p *Provisioner) checkFile(ctx context.Context, w *placementRequest, file disks.VolumeID, neededOn []string) error {
	l, content := w.cluster, contentOf(file)
	var with []string // the nodes that have its storage
	for _, s := range l.Storages {
		if s.Name == file.Storage() && s.Active && !l.offline(s.Node) {
			with = append(with, s.Node)
		}
	}
	if len(with) == 0 { // the storage is hidden, or placement refuses every node for it
		return nil
	}
	if l.isLocal(file.Storage()) {
		listed, err := readForListing(ctx, &p.inventory, readKey{kind: string(content), name: file.Storage()}, l, func() (map[string][]disks.VolumeID, error) {
			return p.listFiles(ctx, with, file.Storage(), content), nil
		})
		if err != nil {
			return err
		}
		asked := len(with)
		with = slices.DeleteFunc(with, func(node string) bool { return !holdsFile(listed[node], file) })
		if len(with) == 0 {
			return w.foundNowhere(file, len(listed) == asked && len(neededOn) == len(l.Nodes))
		}
	}
	for _, node := range neededOn {
		if !slices.Contains(with, node) {
			w.ruleOut(node, placement.CauseStorage, "does not list %s, which the %s needs", file, noun.Of(w.Container))
		}
	}
	return nil
}

// foundNowhere fails only where the lists prove it. Proxmox leaves out the snippets and disks that the caller may not manage.
func (w *placementRequest) foundNowhere(file disks.VolumeID, allListed bool) error {
	if content := contentOf(file); allListed && (content != proxmox.ContentSnippets && content != proxmox.ContentImages) {
		return retry.Permanent.Errorf("%w: no node has %s, which the %s needs", proxmox.ErrNotFound, file, noun.Of(w.Container))
	}
	w.warnings = append(w.warnings, fmt.Sprintf("could not check which nodes have %s: none lists it to this caller", file))
	return nil
}

// listFiles leaves out the nodes that give no list.
func (p *Provisioner) listFiles(ctx context.Context, nodes []string, storage string, content proxmox.Content) map[string][]disks.VolumeID {
	refs, _ := p.placer.silent.split(nodeRefs(nodes))
	readings := readEach(ctx, refs, nodeOfRef, nodeTimeout, func(ctx context.Context, ref proxmox.VMRef) ([]proxmox.Volume, error) {
		return p.client.Storage.Volumes(ctx, ref.Node, storage, proxmox.VolumeOptions{Content: content})
	})
	listed := map[string][]disks.VolumeID{}
	for i, read := range readings {
		if ctx.Err() == nil {
			p.placer.silent.note(refs[i], read.err)
		}
		if read.err == nil {
			ids := make([]disks.VolumeID, len(read.value))
			for n, volume := range read.value {
				ids[n] = volume.ID
			}
			listed[refs[i].Node] = ids
		}
	}
	return listed
}

// holdsFile also finds a disk inside an OVA, which is listed as one file.
func holdsFile(listed []disks.VolumeID, file disks.VolumeID) bool {
	return slices.ContainsFunc(listed, func(id disks.VolumeID) bool {
		return id == file || strings.HasPrefix(string(file), string(id)+"/")
	})
}

func contentOf(file disks.VolumeID) proxmox.Content {
	folder, _, _ := strings.Cut(file.Name(), "/")
	switch content := proxmox.Content(folder); content {
	case proxmox.ContentISO, proxmox.ContentSnippets, proxmox.ContentImport, proxmox.ContentContainerTemplate:
		return content
	default:
		return proxmox.ContentImages
	}
}
