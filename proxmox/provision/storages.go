package provision

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// storageTTL is as old as the listing's own figures get.
const storageTTL = 10 * time.Second

type nodeStorages struct {
	at   time.Time
	rows []proxmox.StorageResource
}

// listWithStorages is a listing of now, for a call that needs the storages too.
func (v *inventory) listWithStorages(ctx context.Context) (*listing, error) {
	l, err := v.list(ctx, v.now())
	if err != nil {
		return nil, err
	}
	return v.withStorages(ctx, l)
}

// withStorages adds the storages that the caller may use but not audit. The cluster's listing leaves those out, and
// each node's own has them.
func (v *inventory) withStorages(ctx context.Context, l *listing) (*listing, error) {
	permissions, err := v.held(ctx)
	if err != nil || !hidesStorages(permissions) {
		return l, err
	}
	if err := v.storageMu.acquire(ctx); err != nil {
		return nil, err
	}
	defer v.storageMu.release()

	full := *l
	full.Storages = slices.Clone(l.Storages)
	for _, node := range l.onlineNodes() {
		if time.Since(v.storages[node].at) > storageTTL {
			rows, err := v.readStorages(ctx, node)
			if ctx.Err() == nil && isDeadNode(err) {
				continue
			} else if err != nil {
				return nil, err
			}
			v.storages[node] = nodeStorages{time.Now(), rows}
		}
		full.Storages = append(full.Storages, v.storages[node].rows...)
	}
	order := func(a, b proxmox.StorageResource) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Name, b.Name))
	}
	slices.SortStableFunc(full.Storages, order)
	full.Storages = slices.CompactFunc(full.Storages, func(a, b proxmox.StorageResource) bool { return order(a, b) == 0 })
	return &full, nil
}

func hidesStorages(permissions proxmox.Permissions) bool {
	for path := range permissions {
		if strings.HasPrefix(path, "/storage/") && !permissions.Has(path, "Datastore.Audit") {
			return true
		}
	}
	return !permissions.Has("/storage/any", "Datastore.Audit")
}

func (v *inventory) readStorages(ctx context.Context, node string) ([]proxmox.StorageResource, error) {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	storages, err := v.client.Storage.List(ctx, node)
	var rows []proxmox.StorageResource
	for _, s := range storages {
		if s.Enabled {
			rows = append(rows, proxmox.StorageResource{
				Name: s.Name, Node: node, Type: s.Type, Content: s.Content, Shared: s.Shared, Active: s.Active,
				Known: s.Active, Used: s.Used, Total: s.Total,
			})
		}
	}
	return rows, err
}
