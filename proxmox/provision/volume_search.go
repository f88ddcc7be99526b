package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// volumeSearch is the owner's named volumes, as far as they could be seen. It is shared, and never changed.
type volumeSearch struct {
	found map[string][]StoredVolume // by name
	// storages has each storage for disks that the caller can see, and why it could not be searched in full, or nil.
	storages map[string]error
}

// searchVolumes lists the owner's volumes on every storage. The result was read after since.
func (p *Provisioner) searchVolumes(ctx context.Context, since generation) (volumeSearch, error) {
	return readShared(ctx, &p.inventory, readKey{kind: "named volumes"}, since, func() (volumeSearch, error) {
		v := volumeSearch{found: map[string][]StoredVolume{}, storages: map[string]error{}}
		l, err := p.inventory.list(ctx, since)
		if err != nil {
			return v, err
		}
		permissions, err := p.inventory.held(ctx)
		if err != nil {
			return v, err
		}
		rows := v.searchable(l, permissions, p.VolumeVMID())
		lists := readEach(ctx, rows, nodeOfStorage, nodeTimeout, func(ctx context.Context, s proxmox.StorageResource) ([]proxmox.Volume, error) {
			return p.client.Storage.Volumes(ctx, s.Node, s.Name, proxmox.VolumeOptions{Content: proxmox.ContentImages, VMID: p.VolumeVMID()})
		})
		for i, list := range lists {
			if list.err != nil {
				v.storages[rows[i].Name] = retry.Transient.Errorf("cannot list %s on %s: %w", rows[i].Name, rows[i].Node, list.err)
			}
			for _, volume := range list.value {
				if name, ours := stored.VolumeName(p.owner, volume.ID); ours {
					v.found[name] = append(v.found[name], StoredVolume{
						Name: name, ID: volume.ID, Node: rows[i].Node, Shared: rows[i].Shared, Size: volume.Size,
					})
				}
			}
		}
		return v, nil
	})
}

// searchable returns where to look, and notes where that is not enough. An empty list proves nothing without the
// privilege to see the volumes: Proxmox leaves them out, and reports no error.
func (v volumeSearch) searchable(l *listing, permissions proxmox.Permissions, vmid int) []proxmox.StorageResource {
	rows := l.storagesWith(proxmox.ContentImages)
	holder := fmt.Sprint("/vms/", vmid)
	for _, s := range l.Storages {
		path := "/storage/" + s.Name
		mayDelete := permissions.Has(path, "Datastore.Allocate")
		listed := slices.ContainsFunc(rows, func(row proxmox.StorageResource) bool { return row.Name == s.Name && (s.Shared || row.Node == s.Node) })
		switch {
		case !slices.Contains(s.Content, proxmox.ContentImages), v.storages[s.Name] != nil:
		case !mayDelete && !permissions.Has(holder, "VM.Config.Disk"):
			if permissions.Has(path, "Datastore.AllocateSpace") { // otherwise the caller can have put nothing there
				v.storages[s.Name] = fmt.Errorf("%w: to see the volumes on %s, the caller needs VM.Config.Disk on %s, or Datastore.Allocate on %s",
					proxmox.ErrPermission, s.Name, holder, path)
			}
		case listed:
			v.storages[s.Name] = nil
		case l.offline(s.Node):
			v.storages[s.Name] = retry.Later.Errorf("%w: %s has the storage %s, and is offline", proxmox.ErrNodeUnreachable, s.Node, s.Name)
		default:
			v.storages[s.Name] = retry.Later.Errorf("the storage %s is not online on %s", s.Name, s.Node)
		}
	}
	return slices.DeleteFunc(rows, func(s proxmox.StorageResource) bool {
		err, visible := v.storages[s.Name]
		return !visible || errors.Is(err, proxmox.ErrPermission)
	})
}

// gaps says why a volume that was not found may exist all the same, or is nil.
func (v volumeSearch) gaps() error {
	var errs []error
	for _, name := range sortedKeys(v.storages) {
		errs = append(errs, v.storages[name])
	}
	return errors.Join(errs...)
}

// only returns the volume of a name. Its ID is empty if none was found.
func (v volumeSearch) only(name string) (StoredVolume, error) {
	switch found := v.found[name]; len(found) {
	case 0:
		return StoredVolume{}, nil
	case 1:
		return found[0], nil
	default:
		var places []string
		for _, volume := range found {
			places = append(places, fmt.Sprintf("%s on %s", volume.ID, volume.Node))
		}
		return StoredVolume{}, fmt.Errorf("%w: the volume %s exists more than once, as %s. Remove all but one by hand; or, if those are "+
			"one storage, mark it as shared", disks.ErrRefused, name, strings.Join(places, " and "))
	}
}

// locate returns the volume that a spec wants. Its ID is empty if it is proved not to exist, and is to be made. A VM
// that has had the volume never gets a blank one in its place.
func (v volumeSearch) locate(a attachment, had bool) (StoredVolume, error) {
	volume, err := v.only(a.key)
	unsearched, visible := v.storages[a.storage]
	switch {
	case err != nil:
		return volume, err
	case volume.ID != "" && volume.ID.Storage() != a.storage:
		return volume, wrongStorage(a, volume.ID)
	case volume.ID != "":
		return volume, nil
	case !visible:
		return volume, retry.Permanent.Errorf("%w: %s: %s is not an enabled storage for disks, or the caller lacks Datastore.Audit or "+
			"Datastore.AllocateSpace on it", proxmox.ErrNotFound, a.field, a.storage)
	case unsearched != nil:
		return volume, fmt.Errorf("cannot tell whether %s exists, so it is not made: %w", a, unsearched)
	case had && v.gaps() != nil:
		return volume, fmt.Errorf("cannot find %s, which the VM has had: %w", a, v.gaps())
	case had:
		return volume, retry.Permanent.Errorf("%w: the VM has had %s, which is no longer on %s. Put it back; or, to get a blank one, "+
			"apply the spec once with Detach", proxmox.ErrNotFound, a, a.storage)
	case a.size == 0:
		return volume, retry.Permanent.Errorf("%w: %s does not exist, and has no Size to be made with", proxmox.ErrNotFound, a)
	}
	return volume, nil
}

func wrongStorage(a attachment, id disks.VolumeID) error {
	return fmt.Errorf("%w: %s is on %s, not on %s. It is never moved, since it would get another ID", disks.ErrRefused, a, id.Storage(), a.storage)
}

// volumeFileName is the name under which a volume is made on a type of storage.
func volumeFileName(a attachment, storageType string) (string, error) {
	name, raw := stored.VolumeFile(a.owner, a.key), a.format == "" || a.format == disks.FormatRaw
	switch storageType {
	case "dir", "nfs", "cifs", "glusterfs", "btrfs":
		if raw {
			return name + ".raw", nil
		}
		return name + "." + string(a.format), nil
	case "lvm", "lvmthin", "zfspool", "zfs", "rbd":
		if raw {
			return name, nil
		}
		return "", invalid("%s: on %s, of the type %s, a named volume is raw", a.field, a.storage, storageType)
	}
	return "", fmt.Errorf("%w: %s: %s is of the type %s, which is not known to keep a volume's name",
		proxmox.ErrUnsupported, a.field, a.storage, storageType)
}
