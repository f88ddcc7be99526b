package proxmox

// VMRef says where a VM is. It goes stale when the VM migrates.
type VMRef struct {
	Node string // the node's name
	ID   int    // the VMID, unique in the cluster
}

// String returns the reference as words, such as "VM 100 on pve1".
func (r VMRef) String() string { return kindVM.describe(r) }

func (r VMRef) path(parts ...string) apiPath { return kindVM.path(r, parts...) }

func checkVMID(vmid int) error {
	if vmid < 100 || vmid > 999_999_999 {
		return invalidf("VMID %d is not between 100 and 999999999", vmid)
	}
	return nil
}
