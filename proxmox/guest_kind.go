package proxmox

import (
	"context"
	"fmt"
	"slices"
	"strconv"
)

// guestKind lets one service serve VMs or containers, where Proxmox treats both alike.
type guestKind int

const (
	kindVM guestKind = iota
	kindContainer
)

func (k guestKind) String() string { return [...]string{"VM", "container"}[k] }

// directory is the kind's name in the paths of the API.
func (k guestKind) directory() string { return [...]string{"qemu", "lxc"}[k] }

// serviceType is the kind's name in HA.
func (k guestKind) serviceType() string { return [...]string{"vm", "ct"}[k] }

func (k guestKind) describe(ref VMRef) string { return fmt.Sprintf("%s %d on %s", k, ref.ID, ref.Node) }

func (k guestKind) path(ref VMRef, parts ...string) apiPath {
	if err := checkVMID(ref.ID); err != nil {
		return apiPath{Err: err}
	}
	return nodePath(ref.Node, k.directory(), strconv.Itoa(ref.ID)).Join(parts...)
}

// ContainerRef says where a container is. It goes stale when the container migrates.
type ContainerRef struct {
	Node string // the node's name
	ID   int    // the VMID, unique among the VMs and containers of the cluster
}

// String returns the reference as words, such as "container 100 on pve1".
func (r ContainerRef) String() string { return kindContainer.describe(VMRef(r)) }

func (r ContainerRef) path(parts ...string) apiPath { return kindContainer.path(VMRef(r), parts...) }

// ContainerRef returns where the guest is, for one that is a [GuestResource.Container].
func (g GuestResource) ContainerRef() ContainerRef { return ContainerRef(g.Ref()) }

func (g GuestResource) kind() guestKind {
	if g.Container {
		return kindContainer
	}
	return kindVM
}

// LocateGuest finds the VM or container with an ID, even if its node is down. It returns [ErrVMGone] only on proof that
// the ID is free. An ID that is taken but hidden from the caller gives [ErrPermission].
func (s *ClusterService) LocateGuest(ctx context.Context, vmid int) (GuestResource, error) {
	return s.locate(ctx, vmid, "guest")
}

func (s *ClusterService) locate(ctx context.Context, vmid int, noun string) (GuestResource, error) {
	if err := checkVMID(vmid); err != nil {
		return GuestResource{}, err
	}
	for range 2 { // the guest may appear between the two questions
		guests, err := s.c.VMs.listed(ctx)
		if err != nil {
			return GuestResource{}, err
		}
		if i := slices.IndexFunc(guests, func(g GuestResource) bool { return g.VMID == vmid }); i >= 0 {
			return guests[i], nil
		}
		free, err := s.IDFree(ctx, vmid)
		if err != nil {
			return GuestResource{}, err
		}
		if free {
			return GuestResource{}, vmGone("%s %d does not exist on any node", noun, vmid)
		}
	}
	e := localError(ErrPermission, "VMID %d is taken, but hidden from this caller: grant VM.Audit on it", vmid)
	e.ACLPath, e.Privileges = fmt.Sprint("/vms/", vmid), []string{"VM.Audit"}
	return GuestResource{}, e
}
