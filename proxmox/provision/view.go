package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

const permissionMemory = time.Minute

// moment orders events within one provisioner.
type moment uint64

// view shares reads of the cluster between runs, so that a fleet does not list it once for every step of every VM.
type view struct {
	client *proxmox.Client
	clock  atomic.Uint64

	listTurn gate
	latest   atomic.Pointer[listing]

	permissionTurn gate
	permissions    proxmox.Permissions
	permissionsAt  time.Time
}

// listing is the cluster's resources as read at one moment. It is shared, and never changed.
type listing struct {
	proxmox.Resources
	began moment
}

func (v *view) init(client *proxmox.Client) {
	v.client, v.listTurn, v.permissionTurn = client, newGate(1), newGate(1)
}

func (v *view) now() moment { return moment(v.clock.Add(1)) }

// list returns a listing whose request was sent after since, and so shows all that had happened by then.
func (v *view) list(ctx context.Context, since moment) (*listing, error) {
	if l := v.latest.Load(); l != nil && l.began > since {
		return l, nil
	}
	if err := v.listTurn.enter(ctx); err != nil {
		return nil, err
	}
	defer v.listTurn.leave()
	if l := v.latest.Load(); l != nil && l.began > since {
		return l, nil
	}
	l := &listing{began: v.now()}
	var err error
	if l.Resources, err = v.client.Cluster.Resources(ctx, proxmox.ResourceOptions{}); err != nil {
		return nil, err
	}
	v.latest.Store(l)
	return l, nil
}

// may tells what the caller can see. It is never a reason to refuse a step: the server decides that.
func (v *view) may(ctx context.Context, path, privilege string) (bool, error) {
	if err := v.permissionTurn.enter(ctx); err != nil {
		return false, err
	}
	defer v.permissionTurn.leave()
	if v.permissionsAt.IsZero() || time.Since(v.permissionsAt) > permissionMemory {
		permissions, err := v.client.Access.Permissions(ctx, "")
		if err != nil {
			return false, err
		}
		v.permissions, v.permissionsAt = permissions, time.Now()
	}
	return v.permissions.Has(path, privilege), nil
}

func (l *listing) guest(vmid int) (proxmox.GuestResource, bool) {
	i, ok := slices.BinarySearchFunc(l.Guests, vmid, func(g proxmox.GuestResource, vmid int) int {
		return cmp.Compare(g.VMID, vmid)
	})
	if !ok {
		return proxmox.GuestResource{}, false
	}
	return l.Guests[i], true
}

func (l *listing) has(vmid int) bool {
	_, ok := l.guest(vmid)
	return ok
}

// offline is false for a member that merely sends no figures, whose API may well answer.
func (l *listing) offline(node string) bool {
	return slices.ContainsFunc(l.Nodes, func(n proxmox.NodeResource) bool { return n.Name == node && n.Status == "offline" })
}

func (l *listing) onlineNodes() []string {
	var nodes []string
	for _, n := range l.Nodes {
		if n.Status != "offline" {
			nodes = append(nodes, n.Name)
		}
	}
	return nodes
}

// storageFor chooses repeatably among a node's storages for a kind of file: a shared one if there is one.
func (l *listing) storageFor(node string, content proxmox.Content) (string, error) {
	var local string
	for _, s := range l.Storages {
		if s.Node == node && s.Available && slices.Contains(s.Content, content) {
			if s.Shared {
				return s.Name, nil
			}
			local = cmp.Or(local, s.Name)
		}
	}
	if local == "" {
		return "", blocked.errorf("%s has no active storage with the content type %q that this caller can see: "+
			"add the type to one, as with `pvesm set local --content %[2]s,…`", node, content)
	}
	return local, nil
}

// storageKey is the same on all nodes for a shared storage, as its lock is.
func (l *listing) storageKey(node, storage string) string {
	if slices.ContainsFunc(l.Storages, func(s proxmox.StorageResource) bool { return s.Name == storage && s.Shared }) {
		return storage
	}
	return fmt.Sprintf("%s/%s", node, storage)
}
