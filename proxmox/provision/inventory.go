package provision

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

const permissionTTL = time.Minute

// generation orders events within one provisioner.
type generation uint64

// inventory shares reads of the cluster between runs, so that a fleet does not list it once for every step of every VM.
type inventory struct {
	client *proxmox.Client
	clock  atomic.Uint64

	listMu semaphore
	latest atomic.Pointer[listing]

	permissionMu  semaphore
	permissions   proxmox.Permissions
	permissionsAt time.Time

	storageMu semaphore
	storages  map[string]nodeStorages

	shared sync.Map // typedKey[T] to *sharedRead[T]
}

func (v *inventory) init(client *proxmox.Client) {
	v.client, v.storages = client, map[string]nodeStorages{}
	v.listMu, v.permissionMu, v.storageMu = newSemaphore(1), newSemaphore(1), newSemaphore(1)
}

func (v *inventory) now() generation { return generation(v.clock.Add(1)) }

// list returns a listing whose request was sent after since, and so shows all that had happened by then.
func (v *inventory) list(ctx context.Context, since generation) (*listing, error) {
	if l := v.latest.Load(); l != nil && l.began > since {
		return l, nil
	}
	if err := v.listMu.acquire(ctx); err != nil {
		return nil, err
	}
	defer v.listMu.release()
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
func (v *inventory) may(ctx context.Context, path, privilege string) (bool, error) {
	permissions, err := v.held(ctx)
	return permissions.Has(path, privilege), err
}

func (v *inventory) held(ctx context.Context) (proxmox.Permissions, error) {
	if err := v.permissionMu.acquire(ctx); err != nil {
		return nil, err
	}
	defer v.permissionMu.release()
	if v.permissionsAt.IsZero() || time.Since(v.permissionsAt) > permissionTTL {
		permissions, err := v.client.Access.Permissions(ctx, "")
		if err != nil {
			return nil, err
		}
		v.permissions, v.permissionsAt = permissions, time.Now()
	}
	return v.permissions, nil
}

func (v *inventory) forgetPermissions(ctx context.Context) {
	if v.permissionMu.acquire(ctx) == nil {
		v.permissionsAt = time.Time{}
		v.permissionMu.release()
	}
}
