package templates

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/taskwait"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// Versions returns the versions of the owner's template of that name, with their copies. A copy whose Config.Template is
// false is half built. As with [provision.Provisioner.List], an error may come beside the result.
func (m *Manager) Versions(ctx context.Context, name string) ([]Template, error) {
	name, err := checkName(name)
	if err != nil {
		return nil, err
	}
	copyName := regexp.MustCompile(`^` + name + `-([0-9a-f]{12})-`)
	vms, err := m.p.List(ctx)
	var versions []Template
	for _, vm := range vms { // by name, so the copies of a version come together
		match := copyName.FindStringSubmatch(normalise(vm.Name))
		if match == nil {
			continue
		}
		t := Template{Name: name, Version: match[1]}
		if vm.Config.Template && !slices.Contains(vm.Tags, t.String()) { // it only has such a name
			continue
		}
		if len(versions) == 0 || versions[len(versions)-1].Version != t.Version {
			versions = append(versions, t)
		}
		last := &versions[len(versions)-1]
		last.Copies = append(last.Copies, vm)
	}
	return versions, err
}

func checkName(name string) (string, error) {
	if !validName.MatchString(normalise(name)) {
		return "", fmt.Errorf("%w: the template's name %q %s", proxmox.ErrInvalid, name, nameRule)
	}
	return normalise(name), nil
}

// PruneOptions are the optional arguments of [Manager.Prune].
type PruneOptions struct {
	// Keep are versions that stay although nothing uses them, typically the newest. Each must exist.
	Keep []string
	// Remove deletes what is found. Without it, Prune only reports.
	Remove bool
}

// PruneResult is what [Manager.Prune] has found.
type PruneResult struct {
	// Versions are those that nothing uses.
	Versions []string
	// Files are the uploaded images that no half-built copy needs.
	Files []disks.VolumeID
	// Kept says, for each other version, why it stays.
	Kept map[string]string
}

// Prune finds the versions of a template that nothing uses, and the image files that have served. A version stays
// while any VM of any owner comes from it, and while a copy of it is half built or protected.
//
// It fails, with nothing more removed, when it cannot tell: see [provision.Provisioner.Clones]. With an error, the result
// has what was dealt with before.
func (m *Manager) Prune(ctx context.Context, name string, opts PruneOptions) (PruneResult, error) {
	result := PruneResult{Kept: map[string]string{}}
	name, err := checkName(name)
	if err != nil {
		return result, err
	}
	if _, err := m.p.Clones(ctx); err != nil { // a copy that is being created is not listed yet
		return result, err
	}
	files, err := m.allFiles(ctx, name)
	if err != nil {
		return result, err
	}
	versions, err := m.Versions(ctx, name)
	if err != nil {
		return result, err
	}
	keep, err := keptVersions(name, opts.Keep, versions, files)
	if err != nil {
		return result, err
	}
	for _, t := range versions {
		why := "it is to be kept"
		if !slices.Contains(keep, t.Version) {
			why, err = m.whyNeeded(ctx, t)
		}
		if err == nil && why == "" && opts.Remove {
			err = m.destroy(ctx, t)
		}
		switch {
		case err != nil:
			return result, err
		case why != "":
			result.Kept[t.Version] = why
		default:
			result.Versions = append(result.Versions, t.Version)
		}
	}
	for _, file := range files {
		if m.needsFile(name, file, versions, keep) {
			continue
		}
		if opts.Remove {
			if err := m.deleteFile(ctx, file); err != nil {
				return result, err
			}
		}
		result.Files = append(result.Files, file.volume)
	}
	return result, nil
}

// keptVersions refuses a version that does not exist, since the one that was meant would be removed.
func keptVersions(name string, typed []string, versions []Template, files []storedFile) ([]string, error) {
	var keep []string
	for _, text := range typed {
		id := strings.TrimPrefix(normalise(text), name+"-")
		hasCopy := slices.ContainsFunc(versions, func(t Template) bool { return t.Version == id })
		if !hasCopy && !slices.ContainsFunc(files, func(f storedFile) bool { return f.version == id }) {
			return nil, fmt.Errorf("%w: Keep: %s has no version %q", proxmox.ErrInvalid, name, text)
		}
		keep = append(keep, id)
	}
	return keep, nil
}

func isHalfBuilt(vm provision.VM) bool { return !vm.Config.Template }

// whyNeeded returns "" for a version that can go.
func (m *Manager) whyNeeded(ctx context.Context, t Template) (string, error) {
	var refs []proxmox.VMRef
	for _, vm := range t.Copies {
		switch {
		case isHalfBuilt(vm):
			return vm.Ref.String() + " is half built", nil
		case vm.Config.Protection != nil && *vm.Config.Protection:
			return vm.Ref.String() + " is protected", nil
		}
		refs = append(refs, vm.Ref)
	}
	clones, err := m.p.Clones(ctx, refs...)
	switch {
	case len(clones) == 0:
		return "", err
	case len(clones) == 1:
		return clones[0].String() + " comes from it", nil
	}
	return fmt.Sprintf("%s and %d more come from it", clones[0], len(clones)-1), nil
}

func (m *Manager) destroy(ctx context.Context, t Template) error {
	for _, vm := range t.Copies {
		if err := m.p.Destroy(ctx, provision.Spec{Name: vm.Name, VMID: vm.Ref.ID}); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) needsFile(name string, file storedFile, versions []Template, keep []string) bool {
	key := Template{Name: name, Version: file.version}.String()
	m.mu.Lock()
	inWork := m.staging[key] != nil || m.jobs[key] != nil
	m.mu.Unlock()
	if i := slices.IndexFunc(versions, func(t Template) bool { return t.Version == file.version }); i >= 0 {
		return inWork || slices.ContainsFunc(versions[i].Copies, isHalfBuilt)
	}
	return inWork || slices.Contains(keep, file.version)
}

func (m *Manager) deleteFile(ctx context.Context, file storedFile) error {
	task, err := m.client.Storage.DeleteVolume(ctx, file.node, file.volume)
	if err == nil {
		_, err = taskwait.Until(ctx, m.client.Tasks, task, func(r proxmox.TaskResult) bool { return r.Done })
	}
	if errors.Is(err, proxmox.ErrNotFound) { // another run was quicker
		return nil
	}
	return err
}

// allFiles searches the import storages of the nodes that are online. It leaves out a file that may still be arriving.
func (m *Manager) allFiles(ctx context.Context, name string) ([]storedFile, error) {
	resources, err := m.client.Cluster.Resources(ctx, proxmox.ResourceOptions{Kind: proxmox.ResourceNodes})
	if err != nil {
		return nil, err
	}
	var files []storedFile
	var online []string
	searched := map[string]bool{}
	for _, node := range resources.Nodes {
		if !node.Online {
			continue
		}
		online = append(online, node.Name)
		storages, err := m.client.Storage.List(ctx, node.Name)
		if err != nil {
			return nil, err
		}
		for _, s := range storages {
			if !s.Active || !slices.Contains(s.Content, proxmox.ContentImport) || searched[s.Name] {
				continue
			}
			searched[s.Name] = s.Shared
			found, err := m.listFiles(ctx, name, node.Name, s.Name)
			if err != nil {
				return nil, err
			}
			files = append(files, found...)
		}
	}
	uploads, err := m.runningUploads(ctx, online)
	return slices.DeleteFunc(files, func(f storedFile) bool { return !f.complete && len(uploads) > 0 }), err
}
