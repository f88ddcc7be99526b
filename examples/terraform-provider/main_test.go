package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	named    = `name = "web"`
	debian   = `template = "debian-13"`
	userData = `user_data = "#cloud-config\npackages: [nginx]\n"`
)

func TestLifeCycleOfTheSample(t *testing.T) {
	w := newWorkspace(t)
	sample, err := os.ReadFile("main.tf")
	require.NoError(t, err)
	require.NoError(t, os.Remove(filepath.Join(w.dir, "provider.tf")))
	w.write("main.tf", string(sample))

	t.Log("three VMs with no node named")
	require.Contains(t, w.apply(), "3 added")
	nodes := map[string]bool{}
	for i, state := range w.state() {
		vm := w.vm(fmt.Sprint("web-", i))
		require.True(t, vm.Running)
		require.Equal(t, []string{"2", "2048"}, []string{vm.Config["cores"], vm.Config["memory"]})
		require.Equal(t, vm.VMID, state.Attributes.VMID)
		require.Equal(t, vm.Node, state.Attributes.Node)
		require.NotEmpty(t, state.Attributes.Addresses)
		nodes[vm.Node] = true
	}
	require.Len(t, nodes, 3)
	w.requireEmptyPlan()

	t.Log("a state from before there were volumes")
	state := w.read("terraform.tfstate")
	older := regexp.MustCompile(`,\s*"volumes":\s*null`).ReplaceAllString(state, "")
	require.NotEqual(t, state, older)
	w.write("terraform.tfstate", older)
	w.requireEmptyPlan()

	t.Log("grow in place")
	before, volumes := w.vm("web-0"), len(w.sim.Volumes())
	require.Contains(t, before.Config["scsi0"], "size=2G")
	w.write("terraform.tfvars", `boot_size = "20G"`)
	out := w.apply()
	require.Contains(t, out, "0 added, 3 changed, 0 destroyed")
	require.NotContains(t, out, "Changes to Outputs")
	after := w.vm("web-0")
	require.Equal(t, strings.Replace(before.Config["scsi0"], "size=2G", "size=20G", 1), after.Config["scsi0"])
	require.NotContains(t, after.Config, "unused0")
	require.Len(t, w.sim.Volumes(), volumes)
	require.Equal(t, before.Boots, after.Boots)
	w.requireEmptyPlan()

	t.Log("a shrink is refused at plan time")
	w.requireNoWrites(func() { require.Regexp(t, "Cannot plan the VM.*20G.*10G", w.fail("plan", "-var=boot_size=10G")) })

	t.Log("migrated behind its back")
	w.await(w.client.VMs.Migrate(t.Context(), w.ref("web-0"), w.vm("web-1").Node, proxmox.MigrateOptions{Online: true}))
	require.NotEqual(t, before.Node, w.vm("web-0").Node)
	w.requireEmptyPlan()

	t.Log("deleted behind its back")
	w.await(w.client.VMs.Stop(t.Context(), w.ref("web-1"), proxmox.StopOptions{}))
	w.await(w.client.VMs.Destroy(t.Context(), w.ref("web-1"), proxmox.DestroyOptions{}))
	require.Contains(t, w.apply(), "1 added, 0 changed, 0 destroyed")
	require.True(t, w.vm("web-1").Running)
	require.Equal(t, w.vm("web-0").Node, w.state()[0].Attributes.Node)

	t.Log("import")
	w.run("state", "rm", "pvekit_vm.web[2]")
	w.requireNoWrites(func() { w.run("import", "pvekit_vm.web[2]", "web-2") })
	require.Equal(t, w.vm("web-2").VMID, w.state()[2].Attributes.VMID)
	require.NotEmpty(t, w.state()[2].Attributes.Addresses)
	w.requireEmptyPlan()

	t.Log("import by a block, and a change to what was imported")
	w.run("state", "rm", "pvekit_vm.web[2]")
	w.write("import.tf", "import {\n to = pvekit_vm.web[2]\n id = \"web-2\"\n}\n")
	w.requireNoWrites(func() { require.Contains(t, w.apply(), "1 imported, 0 added, 0 changed, 0 destroyed") })
	require.Contains(t, w.run("apply", "-auto-approve", "-var=boot_size=21G"), "0 added, 3 changed, 0 destroyed")
	require.Contains(t, w.vm("web-2").Config["scsi0"], "size=21G")
	w.write("terraform.tfvars", `boot_size = "21G"`)

	require.Contains(t, w.run("destroy", "-auto-approve"), "3 destroyed")
	w.requireNothingLeft()
}

func TestSpellingIsNoChange(t *testing.T) {
	w := newWorkspace(t)
	w.configure(`name = "Web"`, `template = "Debian-13"`, `node = "PVE2"`,
		`disks = { BOOT = { size = "3072Mi" }, scsi1 = { size = "1025m", storage = "local-lvm" } }`)
	w.apply()
	require.Equal(t, "pve2", w.vm("web").Node)
	require.Contains(t, w.vm("web").Config["scsi1"], "local-lvm:")
	w.requireEmptyPlan()

	w.configure(named, debian, `node = "pve2"`, `cores = 1`, `disks = { scsi0 = { size = "3G" } }`)
	w.requireEmptyPlan()
}

func TestDriftIsSeenAndCorrected(t *testing.T) {
	w := newWorkspace(t)
	w.configure(named, debian, `cores = 2`, `memory_mib = 2048`)
	w.apply()
	require.NoError(t, w.sim.SetVMConfig(w.vm("web").VMID, "cores", "8"))
	require.NoError(t, w.sim.SetVMConfig(w.vm("web").VMID, "memory", "4096"))
	out := w.apply()
	for _, want := range []string{"cores = 8 -> 2", "memory_mib = 4096 -> 2048", "web will be restarted", "1 changed"} {
		require.Contains(t, out, want)
	}
	vm := w.vm("web")
	require.Equal(t, []string{"2", "2048"}, []string{vm.Config["cores"], vm.Config["memory"]})
	require.Empty(t, vm.Pending)

	w.await(w.client.VMs.Stop(t.Context(), w.ref("web"), proxmox.StopOptions{}))
	require.Contains(t, w.apply(), "0 added, 1 changed")
	require.True(t, w.vm("web").Running)
}

func TestVMThatCannotBeSeenIsNotTakenForDeleted(t *testing.T) {
	w := newWorkspace(t)
	w.configure(named, debian, `node = "pve3"`)
	w.apply()

	w.setOwner("another")
	require.Contains(t, w.fail("apply", "-auto-approve"), "put the owner back")
	w.setOwner("test")

	id, secret, err := w.sim.AddToken() // with no grants, it is shown no VMs
	require.NoError(t, err)
	allowed := w.env
	w.env = slices.Concat(allowed, []string{"PROXMOX_TOKEN=" + id, "PROXMOX_SECRET=" + secret})
	require.Regexp(t, "Cannot read the VM.*permission denied", w.fail("apply", "-auto-approve", "-refresh-only"))
	w.env = allowed

	require.NoError(t, w.sim.SetNodeDown("pve3", true))
	require.Regexp(t, "Cannot read the VM.*pve3", w.fail("apply", "-auto-approve"))
	require.Regexp(t, "Cannot destroy the VM.*pve3", w.fail("destroy", "-auto-approve", "-refresh=false"))
	require.Equal(t, w.vm("web").VMID, w.state()[0].Attributes.VMID)
}

func TestFailedCreateIsRecorded(t *testing.T) {
	w := newWorkspace(t)
	w.configure(named, debian, userData, `disks = { boot = { size = "30G" } }`)
	removeFault := w.sim.AddFault(proxmoxtest.Fault{ // a failure of unknown cause would be tried again for two minutes
		Path: "/nodes/*/qemu/*/status/start", Status: http.StatusForbidden, Message: "Permission check failed (/vms, VM.PowerMgmt)",
	})
	require.Contains(t, w.fail("apply", "-auto-approve"), "VM.PowerMgmt")
	require.Equal(t, "tainted", w.state()[0].Status)
	require.Equal(t, w.vm("web").VMID, w.state()[0].Attributes.VMID)

	removeFault()
	w.configure(named, debian, userData, `disks = { boot = { size = "20G" } }`) // no shrink, since the VM is replaced
	require.Contains(t, w.apply(), "1 added, 0 changed, 1 destroyed")
	require.True(t, w.vm("web").Running)
	require.Empty(t, w.sim.Leaks())
}

func TestInterruptedCloneIsNotOrphaned(t *testing.T) {
	w := newWorkspace(t)
	w.configure(named, debian)
	w.sim.SetTiming(proxmoxtest.Timing{Tasks: map[string]time.Duration{"qmclone": time.Hour}})
	apply := w.command("apply", "-auto-approve")
	require.NoError(t, apply.Start())
	require.Eventually(t, func() bool { return len(w.sim.VMs()) == 2 }, 2*time.Minute, 10*time.Millisecond)
	require.NoError(t, apply.Process.Signal(os.Interrupt))
	require.Error(t, apply.Wait())
	require.Equal(t, "tainted", w.state()[0].Status)

	require.Regexp(t, "Cannot read the VM.*locked", w.fail("apply", "-auto-approve", "-refresh-only"))
	require.Len(t, w.state(), 1)
}

func TestUserDataIsKeptSecretAndReplaces(t *testing.T) {
	w := newWorkspace(t)
	w.configure(named, debian, `user_data = file("user-data")`)
	w.write("user-data", "#cloud-config\npassword: secret-one\npackage: [nginx]\n")
	out := w.apply()
	require.Regexp(t, "Check the user-data of web.*packages", out)

	w.write("user-data", "#cloud-config\npassword: secret-two\n")
	out += w.run("plan", "-out=plan") + w.run("show", "-json", "plan") + w.run("apply", "plan")
	require.Contains(t, out, "1 added, 0 changed, 1 destroyed")
	var seeds string
	for _, volume := range w.sim.Volumes() {
		seeds += string(volume.Data)
	}
	require.True(t, strings.Contains(seeds, "secret-two") && !strings.Contains(seeds, "secret-one"), "only the new seed")
	for name, text := range map[string]string{"output": out, "state": w.read("terraform.tfstate"), "log": w.read("log")} {
		require.False(t, strings.Contains(text, "secret-one") || strings.Contains(text, "secret-two"), "the %s has it", name)
	}
}

func TestReplacementIsCheckedBeforeAnythingIsDestroyed(t *testing.T) {
	w := newWorkspace(t)
	w.configure(named, debian, `disks = { boot = { size = "20G" } }`)
	w.apply()
	w.requireNoWrites(func() {
		w.configure(named, `template = "debain-13"`)
		require.Regexp(t, "Cannot plan the VM.*debain-13", w.fail("apply", "-auto-approve"))
		w.configure(named, debian, userData, `node = "pve9"`)
		require.Regexp(t, "Cannot plan the VM.*pve9", w.fail("apply", "-auto-approve"))
		w.configure(named, debian, `disks = { boot = { size = "20GB" } }`)
		require.Regexp(t, "disks.boot.*20GB", w.fail("plan"))
		w.configure(named, debian, `lifecycle { create_before_destroy = true }`)
		require.Contains(t, w.fail("apply", "-auto-approve", "-replace=pvekit_vm.web"), "import it")
	})

	w.configure(named, debian, userData, `disks = { boot = { size = "10G" } }`)
	require.Contains(t, w.apply(), "1 added, 0 changed, 1 destroyed")
	w.configure(`name = "www"`, debian)
	require.Contains(t, w.apply(), "1 added, 0 changed, 1 destroyed")
	require.Len(t, w.sim.VMs(), 2)
	require.True(t, w.vm("www").Running)
}

func TestValuesMayBeUnknownAtPlanTime(t *testing.T) {
	w := newWorkspace(t)
	w.configure(named, debian, `cores = terraform_data.size.output`, `disks = { boot = { size = "${terraform_data.size.output}G" } }`)
	for _, size := range []string{"3", "4"} {
		w.write("size.tf", `resource "terraform_data" "size" { input = `+size+` }`)
		require.Contains(t, w.apply(), "0 destroyed")
		require.Equal(t, size, w.vm("web").Config["cores"])
		require.Contains(t, w.vm("web").Config["scsi0"], "size="+size+"G")
	}
}

func TestHandMadeVMIsAdoptedOnlyByImport(t *testing.T) {
	w := newWorkspace(t)
	require.NoError(t, w.sim.AddVM(proxmoxtest.VM{VMID: 200, Node: "pve2", Running: true, Config: map[string]string{
		"name": "web", "scsi0": "ceph:8", "net0": "virtio,bridge=vmbr0", "agent": "1",
	}}))
	w.sim.RefreshStatistics()
	w.configure(named, debian, userData, `cores = 1`, `memory_mib = 512`, `disks = { boot = { size = "8G" } }`)
	require.Contains(t, w.fail("plan"), "no owner mark")
	w.requireNoWrites(func() {
		require.Contains(t, w.fail("import", "pvekit_vm.web", "web:9000"), `is named "debian-13", not "web"`)
	})
	w.run("import", "pvekit_vm.web", "web:200")
	w.requireEmptyPlan()

	w.configure(named, debian, userData, `disks = { boot = { size = "9G" } }`) // its guest has no address to wait for
	require.Contains(t, w.apply(), "0 added, 1 changed, 0 destroyed")
	require.Contains(t, w.vm("web").Config["scsi0"], "size=9G")
}

func TestImportOfAVMUnderAnotherName(t *testing.T) {
	w := newWorkspace(t)
	require.NoError(t, w.sim.AddVM(proxmoxtest.VM{VMID: 200, Node: "pve2", Running: true, Config: map[string]string{
		"name": "legacy", "scsi0": "ceph:8", "net0": "virtio,bridge=vmbr0", "agent": "1",
	}}))
	w.configure(named, debian)
	w.run("import", "pvekit_vm.web", "web:200:legacy")
	require.Contains(t, w.apply(), "0 added, 1 changed, 0 destroyed")
	require.Equal(t, 200, w.vm("web").VMID)
}
