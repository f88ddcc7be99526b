package proxmox

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
)

// ClusterService reads what concerns the cluster as a whole.
type ClusterService struct{ c *Client }

// ClusterStatus is the membership of a cluster, as the node that answered sees it.
type ClusterStatus struct {
	Name    string          // empty for a node that is in no cluster
	Quorate bool            // changes are possible; always so without a cluster
	Members []ClusterMember // every node, online or not
}

// ClusterMember is a node of a cluster.
type ClusterMember struct {
	Name   string     // such as "pve1"
	Online bool       // the node that answered is in contact with it
	Local  bool       // it is the node that answered
	Addr   netip.Addr // at which other nodes reach its API; the caller may have no route to it
}

// Status returns the quorum and the members, by name. It needs Sys.Audit on /.
func (s *ClusterService) Status(ctx context.Context) (ClusterStatus, error) {
	rows, err := get[someRows[memberRow]](ctx, s.c, pathOf("cluster", "status"), nil)
	if err != nil {
		return ClusterStatus{}, err
	}
	status := ClusterStatus{Quorate: true}
	for _, row := range rows {
		switch row.Type {
		case "cluster":
			status.Name, status.Quorate = string(row.Name), bool(row.Quorate)
		case "node":
			addr, _ := netip.ParseAddr(string(row.IP)) // it is optional
			status.Members = append(status.Members, ClusterMember{string(row.Name), bool(row.Online), bool(row.Local), addr})
		}
	}
	slices.SortFunc(status.Members, func(a, b ClusterMember) int { return cmp.Compare(a.Name, b.Name) })
	return status, nil
}

type memberRow struct {
	Type, Name, IP         flexString
	Quorate, Online, Local flexBool
}

// NextID returns the lowest free VMID. It reserves nothing: parallel callers get the same one, and only a create or
// clone whose task succeeds is a claim.
func (s *ClusterService) NextID(ctx context.Context) (int, error) {
	vmid, err := get[flexInt](ctx, s.c, pathOf("cluster", "nextid"), nil)
	if err != nil {
		return 0, err
	}
	return int(vmid), checkVMID(int(vmid))
}

// IDFree reports whether no guest has the VMID. It needs no privilege, and so also knows of guests that the caller
// cannot see.
func (s *ClusterService) IDFree(ctx context.Context, vmid int) (bool, error) {
	if err := checkVMID(vmid); err != nil {
		return false, err
	}
	_, err := get[flexInt](ctx, s.c, pathOf("cluster", "nextid"), form{}.number("vmid", vmid))
	if errors.Is(err, ErrExists) {
		return false, nil
	}
	return err == nil, err
}
