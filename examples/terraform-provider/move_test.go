package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestAnotherNodeMovesTheVMInPlace(t *testing.T) {
	w := newWorkspace(t)
	const localDisk = `disks = { scsi1 = { size = "1G", storage = "local-lvm" } }`
	w.configure(named, debian, userData, localDisk, `node = "pve2"`)
	w.apply()
	before := w.vm("web")

	t.Log("a move that cannot be done is refused at plan time")
	w.configure(named, debian, userData, localDisk, `node = "pve9"`)
	w.requireNoWrites(func() { require.Regexp(t, "Cannot plan the VM.*pve9.*To leave it on pve2", w.fail("plan")) })

	t.Log("one that fails leaves the VM and the state as they were")
	w.configure(named, debian, userData, localDisk, `node = "PVE3"`)
	removeFault := w.sim.AddFault(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu/*/migrate", FailTask: "migration aborted"})
	require.Regexp(t, "Cannot move the VM.*migration aborted", w.fail("apply", "-auto-approve"))
	require.Equal(t, []string{"pve2", "pve2"}, []string{w.vm("web").Node, w.state()[0].Attributes.Node})
	removeFault()

	t.Log("online, and together with another change")
	w.configure(named, debian, userData, `disks = { scsi1 = { size = "2G", storage = "local-lvm" } }`, `node = "PVE3"`)
	out := w.apply()
	require.Contains(t, out, "web will be moved from pve2 to PVE3")
	require.Contains(t, out, "0 added, 1 changed, 0 destroyed")
	after := w.vm("web")
	require.Equal(t, "pve3", after.Node)
	require.Equal(t, []int{before.VMID, before.Boots}, []int{after.VMID, after.Boots})
	require.Contains(t, after.Config["scsi1"], "size=2G")
	require.Empty(t, w.sim.Leaks())
	w.requireEmptyPlan()

	t.Log("ignore_changes makes the node count only for a new VM")
	w.configure(named, debian, userData, `node = "pve2"`, `lifecycle { ignore_changes = [node] }`)
	w.requireEmptyPlan()

	t.Log("a node that is not known until the apply")
	w.write("node.tf", `resource "terraform_data" "node" { input = "pve4" }`)
	w.configure(named, debian, userData, `node = terraform_data.node.output`)
	require.Contains(t, w.apply(), "1 added, 1 changed, 0 destroyed")
	require.Equal(t, "pve4", w.vm("web").Node)
}
