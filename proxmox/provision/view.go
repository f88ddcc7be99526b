package provision

import (
	"context"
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

	storageTurn gate
	storages    map[string]nodeStorages
}

func (v *view) init(client *proxmox.Client) {
	v.client, v.storages = client, map[string]nodeStorages{}
	v.listTurn, v.permissionTurn, v.storageTurn = newGate(1), newGate(1), newGate(1)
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

// may tells what the caller can see. What it may do is for the server to decide.
func (v *view) may(ctx context.Context, path, privilege string) (bool, error) {
	permissions, err := v.held(ctx)
	return permissions.Has(path, privilege), err
}

func (v *view) held(ctx context.Context) (proxmox.Permissions, error) {
	if err := v.permissionTurn.enter(ctx); err != nil {
		return nil, err
	}
	defer v.permissionTurn.leave()
	if v.permissionsAt.IsZero() || time.Since(v.permissionsAt) > permissionMemory {
		permissions, err := v.client.Access.Permissions(ctx, "")
		if err != nil {
			return nil, err
		}
		v.permissions, v.permissionsAt = permissions, time.Now()
	}
	return v.permissions, nil
}

func (v *view) forgetPermissions(ctx context.Context) {
	if v.permissionTurn.enter(ctx) == nil {
		v.permissionsAt = time.Time{}
		v.permissionTurn.leave()
	}
}
