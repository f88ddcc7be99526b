package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/provision"
)

const withData = `volumes = { scsi1 = pvekit_volume.data }`

func (w *workspace) configureVolume(name, storage, size string) {
	w.write("volume.tf", fmt.Sprintf("resource \"pvekit_volume\" \"data\" {\nname = %q\nstorage = %q\nsize = %q\n}\n", name, storage, size))
}

func (w *workspace) volumes() []provision.StoredVolume {
	volumes, err := provision.New(w.client, "test").Volumes(w.Context())
	require.NoError(w, err)
	return volumes
}

// tasks returns the types of the tasks so far that are among the given ones, in order.
func (w *workspace) tasks(among ...string) (kinds []string) {
	for _, task := range w.sim.Tasks() {
		if slices.Contains(among, task.Type) {
			kinds = append(kinds, task.Type)
		}
	}
	return kinds
}

// volumesMade tells a volume that was kept from a blank one of the same ID.
func (w *workspace) volumesMade() (count int) {
	for _, request := range w.sim.Requests() {
		if request.Is("POST", "/nodes/*/storage/*/content") {
			count++
		}
	}
	return count
}

func TestVolumeOutlivesItsVMs(t *testing.T) {
	w := newWorkspace(t)
	w.configureVolume("Data", "local-lvm", "10G")
	w.configure(named, debian, withData)
	require.Contains(t, w.apply(), "2 added")
	volume := w.volumes()[0]
	requireAttached := func(name string) {
		t.Helper()
		require.True(t, strings.HasPrefix(w.vm(name).Config["scsi1"], string(volume.ID)+","), w.vm(name).Config["scsi1"])
		require.Equal(t, volume.Node, w.vm(name).Node)
		require.Equal(t, 1, w.volumesMade())
	}
	requireAttached("web")
	w.requireEmptyPlan()

	t.Log("a replacement, with a shutdown first")
	w.configure(named, debian, withData, userData)
	require.Contains(t, w.apply(), "1 added, 0 changed, 1 destroyed")
	require.Equal(t, []string{"qmshutdown", "qmdestroy"}, w.tasks("qmshutdown", "qmstop", "qmdestroy"))
	requireAttached("web")

	t.Log("a rename")
	w.configure(`name = "www"`, debian, withData)
	require.Contains(t, w.apply(), "1 added, 0 changed, 1 destroyed")
	requireAttached("www")

	t.Log("a destroy of the VM alone")
	w.run("destroy", "-auto-approve", "-target=pvekit_vm.web")
	require.Len(t, w.sim.VMs(), 1)
	require.Len(t, w.volumes(), 1)

	t.Log("a state that has forgotten the volume must import it")
	w.run("state", "rm", "pvekit_volume.data")
	require.Regexp(t, "The volume exists already.*import it", w.fail("apply", "-auto-approve"))
	w.run("import", "pvekit_volume.data", "Data")
	require.Contains(t, w.apply(), "1 added, 0 changed, 0 destroyed")
	requireAttached("www")

	require.Contains(t, w.run("destroy", "-auto-approve"), "The volume Data will be deleted, with its data")
	require.Empty(t, w.volumes())
	w.requireNothingLeft()
}

func TestVolumeChangesCostNoData(t *testing.T) {
	w := newWorkspace(t)
	w.configureVolume("data", "ceph", "10G")
	w.configure(named, debian)
	w.apply()

	t.Log("attach to a VM that runs, and grow")
	w.configure(named, debian, withData)
	require.Contains(t, w.apply(), "0 added, 1 changed, 0 destroyed")
	w.configureVolume("data", "ceph", "20G")
	require.Contains(t, w.apply(), "0 added, 2 changed, 0 destroyed")
	require.Contains(t, w.vm("web").Config["scsi1"], "size=20G")

	t.Log("an imported VM shows its volumes")
	w.run("state", "rm", "pvekit_vm.web")
	w.run("import", "pvekit_vm.web", "web")
	w.requireEmptyPlan()

	w.requireNoWrites(func() {
		w.configureVolume("data", "ceph", "10G")
		require.Contains(t, w.fail("plan"), "cannot shrink to 10G")
		w.configureVolume("data", "local-lvm", "20G")
		require.Contains(t, w.fail("plan"), "is never moved")
		w.configureVolume("${substr(uuid(), 0, 0)}data", "ceph", "20G")
		require.Contains(t, w.fail("plan"), "must be known at plan time")
		w.configureVolume("data", "ceph", "20G")
		w.configure(named, debian, `volumes = { scsi1 = { name = "data" } }`)
		require.Regexp(t, "Cannot plan the VM.*Storage", w.fail("plan"))
		w.configure(named, debian, withData)
		w.configureVolume("other", "ceph", "20G")
		require.Regexp(t, "Cannot delete the volume.*an apply of its own", w.fail("apply", "-auto-approve"))
	})

	t.Log("detach")
	w.configureVolume("data", "ceph", "20G")
	w.configure(named, debian)
	require.Contains(t, w.apply(), "0 added, 1 changed, 0 destroyed")
	require.NotContains(t, w.vm("web").Config, "scsi1")
	require.Len(t, w.volumes(), 1)
	require.Equal(t, 1, w.volumesMade())

	t.Log("only a volume that is proved gone is planned anew")
	require.NoError(t, provision.New(w.client, "test").DeleteVolume(t.Context(), "data"))
	require.Contains(t, w.run("plan"), "1 to add, 0 to change")
	w.write("main.tf", "")
	require.NoError(t, w.sim.SetNodeDown("pve4", true))
	require.Regexp(t, "Cannot read the volume.*pve4", w.fail("plan", "-target=pvekit_volume.data"))
}
