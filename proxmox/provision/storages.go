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
	err  error
}

// listWithStorages is a listing of now, for a call that needs the storages too.
func (v *clusterReads) listWithStorages(ctx context.Context) (*listing, error) {
	l, err := v.list(ctx, v.now())
	if err != nil {
		return nil, err
	}
	return v.withStorages(ctx, l)
}

// withStorages adds the storages that the caller may use but not audit. The cluster's listing leaves those out, and
// each node's own has them.
func (v *clusterReads) withStorages(ctx context.Context, l *listing) (*listing, error) {
	permissions, err := v.held(ctx)
	if err != nil || !hidesStorages(permissions) {
		return l, err
	}
	if err := v.storageMu.acquire(ctx); err != nil {
		return nil, err
	}
	defer v.storageMu.release()

	nodes := l.onlineNodes()
	if err := v.refreshStorages(ctx, nodes); err != nil {
		return nil, err
	}
	full := *l
	full.Storages = slices.Clone(l.Storages)
	for _, node := range nodes {
		full.Storages = append(full.Storages, v.storages[node].rows...)
		if v.storages[node].err != nil {
			full.storagesUnread = append(full.storagesUnread, node)
		}
	}
	order := func(a, b proxmox.StorageResource) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Name, b.Name))
	}
	slices.SortStableFunc(full.Storages, order)
	full.Storages = slices.CompactFunc(full.Storages, func(a, b proxmox.StorageResource) bool { return order(a, b) == 0 })
	return &full, nil
}

// refreshStorages fails only if no node answers. One that is dead is not waited for again until its turn comes round.
func (v *clusterReads) refreshStorages(ctx context.Context, nodes []string) error {
	old := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool {
		read := v.storages[node]
		return (read.err == nil && time.Since(read.at) <= storageTTL) || (isDeadNode(read.err) && time.Since(read.at) <= deviceTTL)
	})
	readings := readEach(ctx, nodeRefs(old), nodeOfRef, nodeTimeout, func(ctx context.Context, ref proxmox.VMRef) ([]proxmox.StorageResource, error) {
		return v.readStorages(ctx, ref.Node)
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	for i, node := range old {
		v.storages[node] = nodeStorages{time.Now(), readings[i].value, readings[i].err}
	}
	if len(nodes) == 0 || slices.ContainsFunc(nodes, func(node string) bool { return v.storages[node].err == nil }) {
		return nil
	}
	err := v.storages[nodes[0]].err
	clear(v.storages)
	return err
}

func hidesStorages(permissions proxmox.Permissions) bool {
	for path := range permissions {
		if strings.HasPrefix(path, "/storage/") && !permissions.Has(path, "Datastore.Audit") {
			return true
		}
	}
	return !permissions.Has("/storage/any", "Datastore.Audit")
}

func (v *clusterReads) readStorages(ctx context.Context, node string) ([]proxmox.StorageResource, error) {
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
