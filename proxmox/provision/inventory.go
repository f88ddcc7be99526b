package provision

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pvekit/pvekit/internal/listorder"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/inventory"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const permissionTTL = time.Minute

// WithInventory shares a cache with other provisioners, of any owner. It must have been made with the same client.
//
// [Provisioner.Get] and a [Provisioner.Reconcile] with nothing to do then answer from its cached reader, which takes no
// request while its watch runs. Every write, every error and every "gone" still rests on direct reads.
// [FreshGuest] asks for those in one call.
func WithInventory(cache *inventory.Cache) Option {
	return func(p *Provisioner) { p.inventory.cache = cache }
}

// NameOf returns the name under which the owner may have a listed guest, as for an event of a watch. It makes no
// request and proves nothing: a copy has the tags of its original. With [WithoutTags], it goes by the listed name.
func (p *Provisioner) NameOf(row proxmox.GuestResource) (name string, ok bool) {
	tagged := stored.TaggedIdentity(row.Tags)
	switch {
	case tagged.Owner == p.owner && tagged.Name != "":
		return tagged.Name, true
	case p.untagged && tagged.Owner == "" && !claim.Nameless(row):
		return stored.Normalise(row.Name), true
	}
	return "", false
}

type generation = listorder.Generation

// clusterReads shares reads of the cluster between runs, so that a fleet does not list it once for every step of every
// VM.
type clusterReads struct {
	client *proxmox.Client
	cache  *inventory.Cache
	lister listorder.Lister // of that cache
	chosen bool             // the caller has passed the cache, and so accepts the age of all its answers

	lastWrite atomic.Uint64 // a generation
	names     atomic.Pointer[nameIndex]
	busy      sync.Map // names for which the last Reconcile had work, or an error

	permissionMu  semaphore
	permissions   proxmox.Permissions
	permissionsAt time.Time

	storageMu semaphore
	storages  map[string]nodeStorages

	shared sync.Map // typedKey[T] to *sharedRead[T]
}

func (v *clusterReads) init(client *proxmox.Client) {
	v.client, v.storages = client, map[string]nodeStorages{}
	v.permissionMu, v.storageMu = newSemaphore(1), newSemaphore(1)
	v.chosen = v.cache != nil
	if !v.chosen {
		v.cache = inventory.New(client)
	}
	v.lister = v.cache.Direct().(listorder.Lister)
}

func (v *clusterReads) now() generation { return v.lister.Now() }

// list returns a listing whose request was sent after since, and so shows all that had happened by then.
func (v *clusterReads) list(ctx context.Context, since generation) (*listing, error) {
	resources, began, err := v.lister.ListAfter(ctx, since)
	if err != nil {
		return nil, err
	}
	return &listing{Resources: resources, began: began}, nil
}

// listCached returns a listing that may be old, though not older than the provisioner's last write.
func (v *clusterReads) listCached(ctx context.Context) (*listing, error) {
	if _, err := v.cache.Cached().List(ctx); err != nil {
		return nil, err
	}
	return v.list(ctx, generation(v.lastWrite.Load()))
}

// wrote keeps cached answers from hiding a write to a guest.
func (v *clusterReads) wrote(vmid int) {
	v.cache.Forget(vmid)
	for { // of two writes at once, the later must stand
		last := v.lastWrite.Load()
		if v.lastWrite.CompareAndSwap(last, uint64(v.now())) {
			return
		}
	}
}

// may tells what the caller can see. What it may do is for the server to decide.
func (v *clusterReads) may(ctx context.Context, path, privilege string) (bool, error) {
	permissions, err := v.held(ctx)
	return permissions.Has(path, privilege), err
}

func (v *clusterReads) held(ctx context.Context) (proxmox.Permissions, error) {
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

func (v *clusterReads) forgetPermissions(ctx context.Context) {
	if v.permissionMu.acquire(ctx) == nil {
		v.permissionsAt = time.Time{}
		v.permissionMu.release()
	}
}
