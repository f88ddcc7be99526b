package inventory

import (
	"context"
	"slices"

	"github.com/pvekit/pvekit/internal/listorder"
	"github.com/pvekit/pvekit/proxmox"
)

// Reader reads the cluster. [Cache.Direct] and [Cache.Cached] return one. It may gain methods, so a type of your
// own, such as a test double, must embed a Reader.
type Reader interface {
	// List returns the nodes, guests and storages.
	List(ctx context.Context) (*Listing, error)
	// VM returns a VM's config and state. [proxmox.ErrVMNotFound] says only that the VM is not on that node.
	VM(ctx context.Context, ref proxmox.VMRef) (VM, error)
	// Container is the same for a container.
	Container(ctx context.Context, ref proxmox.ContainerRef) (Container, error)

	isReader()
}

// VM is a QEMU VM as its node has told of it. It is the caller's own copy.
type VM struct {
	Config proxmox.PendingConfig // now, and after the next start
	Status proxmox.VMStatus      // its uptime and load are as old as the read
}

func (v VM) clone() VM {
	v.Config.Current, v.Config.Next = v.Config.Current.Clone(), v.Config.Next.Clone()
	v.Config.Changes, v.Status.Tags = slices.Clone(v.Config.Changes), slices.Clone(v.Status.Tags)
	return v
}

// Container is an LXC container as its node has told of it. It is the caller's own copy.
type Container struct {
	Config proxmox.PendingContainerConfig // now, and after the next start
	Status proxmox.ContainerStatus        // its uptime and load are as old as the read
}

func (c Container) clone() Container {
	c.Config.Current, c.Config.Next = c.Config.Current.Clone(), c.Config.Next.Clone()
	c.Config.Changes, c.Status.Tags = slices.Clone(c.Config.Changes), slices.Clone(c.Status.Tags)
	return c
}

// Direct returns the reader whose every answer was asked for after the call began.
func (c *Cache) Direct() Reader { return direct{c} }

// Cached returns the reader that answers from memory where it can.
//
// While a watch runs, its answers are as old as [WatchOptions] says. Otherwise it reads a guest directly, and keeps a
// listing for 20 ms for each guest in it: for 2 seconds at least, and 2 minutes at most.
func (c *Cache) Cached() Reader { return cached{c} }

type direct struct{ c *Cache }

func (direct) isReader() {}

func (r direct) List(ctx context.Context) (*Listing, error) { return r.c.listAfter(ctx, r.c.now()) }

var _ listorder.Lister = direct{}

func (r direct) Now() listorder.Generation { return r.c.now() }

func (r direct) ListAfter(ctx context.Context, since listorder.Generation) (proxmox.Resources, listorder.Generation, error) {
	l, err := r.c.listAfter(ctx, since)
	if err != nil {
		return proxmox.Resources{}, 0, err
	}
	return l.Resources, l.generation, nil
}

func (r direct) VM(ctx context.Context, ref proxmox.VMRef) (vm VM, err error) {
	if r.c.client == nil {
		return VM{}, errNoClient()
	}
	if vm.Config, err = r.c.client.VMs.Pending(ctx, ref); err != nil {
		return VM{}, err
	}
	if vm.Status, err = r.c.client.VMs.Status(ctx, ref); err != nil {
		return VM{}, err
	}
	return vm, nil
}

func (r direct) Container(ctx context.Context, ref proxmox.ContainerRef) (ct Container, err error) {
	if r.c.client == nil {
		return Container{}, errNoClient()
	}
	if ct.Config, err = r.c.client.Containers.Pending(ctx, ref); err != nil {
		return Container{}, err
	}
	if ct.Status, err = r.c.client.Containers.Status(ctx, ref); err != nil {
		return Container{}, err
	}
	return ct, nil
}

type cached struct{ c *Cache }

func (cached) isReader() {}

func (r cached) List(ctx context.Context) (*Listing, error) { return r.c.recentListing(ctx) }

func (r cached) VM(ctx context.Context, ref proxmox.VMRef) (VM, error) {
	if held := r.c.guests.held(ref.Node, ref.ID); held != nil && held.vm != nil {
		return held.vm.clone(), nil
	}
	return direct(r).VM(ctx, ref)
}

func (r cached) Container(ctx context.Context, ref proxmox.ContainerRef) (Container, error) {
	if held := r.c.guests.held(ref.Node, ref.ID); held != nil && held.container != nil {
		return held.container.clone(), nil
	}
	return direct(r).Container(ctx, ref)
}
