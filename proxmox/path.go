package proxmox

import (
	"fmt"
	"strconv"
)

// VMRef says where a VM is. It goes stale when the VM migrates.
type VMRef struct {
	Node string // the node's name
	ID   int    // the VMID, unique in the cluster
}

// String returns the reference as words, such as "VM 100 on pve1".
func (r VMRef) String() string { return fmt.Sprintf("VM %d on %s", r.ID, r.Node) }

func (r VMRef) path(parts ...string) apiPath {
	if err := checkVMID(r.ID); err != nil {
		return apiPath{Err: err}
	}
	return nodePath(r.Node, "qemu", strconv.Itoa(r.ID)).Join(parts...)
}

func checkVMID(vmid int) error {
	if vmid < 100 || vmid > 999_999_999 {
		return invalidf("VMID %d is not between 100 and 999999999", vmid)
	}
	return nil
}
