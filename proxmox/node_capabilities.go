package proxmox

import (
	"cmp"
	"context"
	"slices"
)

// NodeCPU is the processor of a node.
type NodeCPU struct {
	Count int      // threads over all sockets, which is the most CPUs that one VM may have
	Flags []string // as Linux names them, such as "aes" and "sse4_2"
}

// CPU returns the part of [NodeService.Status] that decides which VMs a node can start. It needs Sys.Audit on the node.
func (s *NodeService) CPU(ctx context.Context, node string) (NodeCPU, error) {
	status, err := s.Status(ctx, node)
	return NodeCPU{Count: status.CPUs, Flags: status.CPUFlags}, err
}

// CPUModel is a value for [CPU.Type].
type CPUModel struct {
	Name   string // a custom one starts with "custom-"
	Vendor string // that the guest sees, such as "GenuineIntel"
	Custom bool   // an administrator defined it
}

// CPUModels returns the CPU types that Proxmox knows, by name. The node's processor may not be able to run them all.
// Custom ones are left out without Sys.Audit on /nodes, or a Mapping privilege on them.
func (s *NodeService) CPUModels(ctx context.Context, node string) ([]CPUModel, error) {
	rows, err := get[[]cpuModelRow](ctx, s.c, nodePath(node, "capabilities", "qemu", "cpu"), nil)
	slices.SortFunc(rows, func(a, b cpuModelRow) int { return cmp.Compare(a.Name, b.Name) })
	return convert(rows, func(row cpuModelRow) CPUModel {
		return CPUModel{Name: string(row.Name), Vendor: string(row.Vendor), Custom: bool(row.Custom)}
	}), err
}

type cpuModelRow struct {
	Name, Vendor flexString
	Custom       flexBool
}

// MachineType is a value for [Machine.Type] that is pinned to a version.
type MachineType struct {
	ID      string // such as "pc-q35-9.2+pve1"
	Chipset string // "q35", "i440fx" or "virt"
	Version string // such as "9.2+pve1"
}

// MachineTypes returns the machine versions that a node's QEMU has. The names for the latest one, such as "pc" and
// "q35", are not among them, nor those that end in "+pve0" or ".pxe". It needs no privilege.
func (s *NodeService) MachineTypes(ctx context.Context, node string) ([]MachineType, error) {
	rows, err := get[[]record](ctx, s.c, nodePath(node, "capabilities", "qemu", "machines"), nil)
	return convert(rows, func(row record) MachineType {
		return MachineType{ID: row.text("id"), Chipset: row.text("type"), Version: row.text("version")}
	}), err
}
