//go:build acceptance

package acceptance

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

const containerVolume = 16 * disks.MiB

// containerArchive uploads a template with nothing but an empty /etc. Its containers need the OS type "unmanaged",
// and cannot start.
func (r *run) containerArchive(t *testing.T, node string) disks.VolumeID {
	var archive bytes.Buffer
	packer := gzip.NewWriter(&archive)
	files := tar.NewWriter(packer)
	require.NoError(t, files.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "./etc/", Mode: 0o755}))
	require.NoError(t, errors.Join(files.Close(), packer.Close()))
	on := r.storeOn(t, node, proxmox.ContentContainerTemplate)
	volume, err := r.client.Storage.Upload(r.ctx, proxmox.Upload{
		Node: node, Storage: on.Name, Content: proxmox.ContentContainerTemplate, Name: r.owner + ".tar.gz",
		Body: bytes.NewReader(archive.Bytes()), Size: int64(archive.Len()),
	})
	require.NoError(t, err)
	r.atEnd(t, func(ctx context.Context) (proxmox.UPID, error) {
		return r.client.Storage.DeleteVolume(ctx, node, volume)
	})
	return volume
}

// atEnd starts a task when the test ends, and awaits it.
func (r *run) atEnd(t *testing.T, start func(context.Context) (proxmox.UPID, error)) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		defer cancel()
		task, err := start(ctx)
		if err == nil {
			_, err = r.client.Tasks.Wait(ctx, task)
		}
		assert.NoError(t, err, "look for containers and files with %s in their names", r.owner)
	})
}

// containerID returns a VMID that is free and owns no volume. A container of this test that has it is destroyed at the end.
func (r *run) containerID(t *testing.T, node string) proxmox.ContainerRef {
	for ref := (proxmox.ContainerRef{Node: node, ID: r.vmids.First}); ref.ID <= r.vmids.Last; ref.ID++ {
		free, err := r.client.Cluster.IDFree(r.ctx, ref.ID)
		require.NoError(t, err)
		if !free || len(r.containerVolumes(t, ref)) > 0 {
			continue
		}
		r.atEnd(t, func(ctx context.Context) (proxmox.UPID, error) {
			now, err := r.client.Containers.Locate(ctx, ref.ID)
			if errors.Is(err, proxmox.ErrVMGone) {
				return proxmox.NoTask, nil
			}
			if err != nil {
				return "", err
			}
			cfg, err := r.client.Containers.Config(ctx, now)
			if err != nil || !strings.HasPrefix(cfg.Hostname, r.owner) {
				return proxmox.NoTask, err
			}
			return r.client.Containers.Destroy(ctx, now, proxmox.DestroyOptions{Purge: true})
		})
		return ref
	}
	require.FailNow(t, "no VMID in the range is free")
	return proxmox.ContainerRef{}
}

// containerVolumes lists what the storages of the container's node hold for its VMID.
func (r *run) containerVolumes(t *testing.T, ref proxmox.ContainerRef) (ids []disks.VolumeID) {
	for _, s := range r.storesFor(t, proxmox.ContentContainerRoot) {
		if s.node != ref.Node {
			continue
		}
		volumes, err := r.client.Storage.Volumes(r.ctx, s.node, s.Name, proxmox.VolumeOptions{VMID: ref.ID})
		require.NoError(t, err)
		for _, v := range volumes {
			if v.Content != proxmox.ContentBackup {
				ids = append(ids, v.ID)
			}
		}
	}
	return ids
}

// newContainer makes a container with a root volume and the mount points.
func (r *run) newContainer(t *testing.T, mounts ...disks.MountWant) (proxmox.ContainerRef, store) {
	on := r.storesFor(t, proxmox.ContentContainerRoot)[0]
	source := proxmox.ContainerSource{
		Template: r.containerArchive(t, on.node), Password: "not a real one",
		Mounts: append(mounts, disks.MountWant{Slot: disks.RootFS, Storage: on.Name, Size: containerVolume}),
	}
	ref := r.containerID(t, on.node)
	cfg := &proxmox.ContainerConfig{Hostname: r.owner, OSType: "unmanaged", Arch: "amd64", MemoryMiB: 64}
	opts := proxmox.CreateContainerOptions{Pool: r.pool}
	require.NoError(t, r.await(r.client.Containers.Create(r.ctx, ref, source, cfg, opts)))
	require.ErrorIs(t, r.await(r.client.Containers.Create(r.ctx, ref, source, cfg, opts)), proxmox.ErrExists)
	return ref, on
}

func (r *run) containerConfig(t *testing.T, ref proxmox.ContainerRef) *proxmox.ContainerConfig {
	t.Helper()
	cfg, err := r.client.Containers.Config(r.ctx, ref)
	require.NoError(t, err)
	return cfg
}

func (r *run) mountedVolume(t *testing.T, ref proxmox.ContainerRef, slot disks.MountSlot) disks.VolumeID {
	t.Helper()
	mount, _ := r.containerConfig(t, ref).Mounts().Get(slot)
	volume, ok := mount.Volume()
	require.True(t, ok, "%s has no volume in %s", ref, slot)
	return volume
}

// applyMounts also checks that the config and the storages agree, and that a second run writes nothing.
func (r *run) applyMounts(t *testing.T, ref proxmox.ContainerRef, want ...disks.MountWant) {
	t.Helper()
	done, err := r.client.Containers.ApplyMounts(r.ctx, ref, want, proxmox.ApplyDisksOptions{})
	require.NoError(t, err)
	require.NotEmpty(t, done)
	r.readOnly(t, func() {
		_, err := r.client.Containers.ApplyMounts(r.ctx, ref, want, proxmox.ApplyDisksOptions{})
		require.NoError(t, err)
	})
	var listed []disks.VolumeID
	for mount := range r.containerConfig(t, ref).Mounts().All() {
		volume, _ := mount.Volume()
		listed = append(listed, volume)
	}
	require.ElementsMatch(t, listed, r.containerVolumes(t, ref))
}

func TestContainerConfig(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		ref, _ := r.newContainer(t)
		containers := r.client.Containers
		require.False(t, r.containerConfig(t, ref).Privileged)

		step(t, "what Proxmox normalises is no change", func(t *testing.T) {
			want := &proxmox.ContainerConfig{
				Description: "one\n\n  two é  ", Tags: []string{"Zeta", "alpha"}, CPULimit: 1.5, CPUUnits: 50000, SwapMiB: new(0),
				OnBoot: new(false), Timezone: "host",
				Nameservers:   []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")},
				SearchDomains: []string{"a.test", "b.test"},
			}
			require.NoError(t, containers.Update(r.ctx, ref, want))
			r.readOnly(t, func() { require.NoError(t, containers.Update(r.ctx, ref, want)) })
		})
		step(t, "nesting", func(t *testing.T) {
			err := containers.Update(r.ctx, ref, &proxmox.ContainerConfig{Features: proxmox.ContainerFeatures{Nesting: new(true)}})
			require.NoError(t, err)
			require.Equal(t, new(true), r.containerConfig(t, ref).Features.Nesting)
		})
		step(t, "a stale config is refused", func(t *testing.T) {
			cfg := r.containerConfig(t, ref)
			cfg.Cores, cfg.Tags = 1, nil
			require.NoError(t, containers.Update(r.ctx, ref, cfg))
			require.ErrorIs(t, containers.Update(r.ctx, ref, cfg), proxmox.ErrConflict)
			require.Empty(t, r.containerConfig(t, ref).Tags)
		})
		step(t, "a NIC keeps its MAC, and a failed write may be stored", func(t *testing.T) {
			bridges, err := r.client.Nodes.Networks(r.ctx, ref.Node, proxmox.NetworkOptions{Bridges: true})
			require.NoError(t, err)
			if len(bridges) == 0 {
				t.Skip("these credentials see no bridge")
			}
			set := func(nic proxmox.ContainerNIC) error {
				return containers.Update(r.ctx, ref, &proxmox.ContainerConfig{NICs: map[int]proxmox.ContainerNIC{1: nic}})
			}
			require.NoError(t, set(proxmox.ContainerNIC{Bridge: bridges[0].Name, LinkDown: new(true)}))
			before := r.containerConfig(t, ref).NICs[1]
			require.Equal(t, "eth1", before.Name)
			require.NoError(t, set(proxmox.ContainerNIC{IP: proxmox.IPConfig{DHCP4: true}}))
			require.Equal(t, before.MAC, r.containerConfig(t, ref).NICs[1].MAC)

			err = set(proxmox.ContainerNIC{Bridge: "nosuchbr0"})
			if errors.Is(err, proxmox.ErrPermission) {
				t.Skip("these credentials may not name another bridge")
			}
			require.ErrorIs(t, err, proxmox.ErrOutcomeUnknown)
			cfg := r.containerConfig(t, ref)
			require.Equal(t, "nosuchbr0", cfg.NICs[1].Bridge)
			delete(cfg.NICs, 1)
			require.NoError(t, containers.Update(r.ctx, ref, cfg))
		})
		step(t, "errors have their classes", func(t *testing.T) {
			require.ErrorIs(t, r.await(containers.Stop(r.ctx, ref, proxmox.StopOptions{})), proxmox.ErrNotRunning)
			_, err := containers.Interfaces(r.ctx, ref)
			require.ErrorIs(t, err, proxmox.ErrNotRunning)
			_, err = r.client.VMs.Locate(r.ctx, ref.ID)
			require.ErrorIs(t, err, proxmox.ErrVMGone)
			_, err = containers.Status(r.ctx, r.containerID(t, ref.Node))
			require.ErrorIs(t, err, proxmox.ErrVMNotFound)
		})
		step(t, "firewall", func(t *testing.T) {
			rules := []proxmox.FirewallRule{{Direction: proxmox.FirewallIn, Action: proxmox.FirewallAccept, Macro: "SSH"}}
			require.NoError(t, containers.Firewall.EnsureRules(r.ctx, proxmox.VMRef(ref), rules))
			r.readOnly(t, func() { require.NoError(t, containers.Firewall.EnsureRules(r.ctx, proxmox.VMRef(ref), rules)) })
		})
	})
}

func TestContainerVolumes(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		ref, on := r.newContainer(t)
		containers := r.client.Containers
		data := disks.MountWant{Slot: "mp0", Path: "/my data", Size: containerVolume}
		r.applyMounts(t, ref, data, disks.MountWant{Slot: disks.RootFS, Options: disks.MountOptions{Flags: []string{"noatime"}}})
		volume := r.mountedVolume(t, ref, "mp0")
		data.Size, data.Options.Backup = 2*containerVolume, new(true)
		r.applyMounts(t, ref, data)
		require.Equal(t, volume, r.mountedVolume(t, ref, "mp0"))

		step(t, "resize is safe to repeat, and never shrinks", func(t *testing.T) {
			for range 2 {
				require.NoError(t, r.await(containers.Resize(r.ctx, ref, "mp0", 3*containerVolume, proxmox.ResizeOptions{})))
			}
			require.ErrorIs(t, r.await(containers.Resize(r.ctx, ref, "mp0", containerVolume, proxmox.ResizeOptions{})), proxmox.ErrInvalid)
		})
		step(t, "a detached volume is not replaced by a blank one", func(t *testing.T) {
			r.applyMounts(t, ref, disks.MountWant{Slot: "mp0", Volume: volume, Remove: disks.Detach})
			_, err := containers.ApplyMounts(r.ctx, ref, []disks.MountWant{data}, proxmox.ApplyDisksOptions{})
			require.ErrorIs(t, err, disks.ErrRefused)
			r.applyMounts(t, ref, disks.MountWant{Slot: "mp1", Path: data.Path, Volume: volume, Size: 3 * containerVolume})
		})
		step(t, "a size that the config has lost is noted again", func(t *testing.T) {
			lose := url.Values{"rootfs": {string(r.mountedVolume(t, ref, disks.RootFS))}}
			require.NoError(t, r.client.Do(r.ctx, http.MethodPut, fmt.Sprintf("/nodes/%s/lxc/%d/config", ref.Node, ref.ID), lose, nil))
			tooSmall := []disks.MountWant{{Slot: disks.RootFS, Size: containerVolume / 4}}
			_, err := containers.ApplyMounts(r.ctx, ref, tooSmall, proxmox.ApplyDisksOptions{})
			require.ErrorAs(t, err, new(*disks.ShrinkError))
			r.applyMounts(t, ref, disks.MountWant{Slot: disks.RootFS, Size: containerVolume})
		})
		step(t, "move to another storage", func(t *testing.T) {
			stores := r.storesFor(t, proxmox.ContentContainerRoot)
			i := slices.IndexFunc(stores, func(s store) bool { return s.node == on.node && s.Name != on.Name })
			if i < 0 {
				t.Skip("the node has only one storage for containers")
			}
			r.applyMounts(t, ref, disks.MountWant{Slot: disks.RootFS, Storage: stores[i].Name})
			r.readOnly(t, func() {
				again := proxmox.MoveVolumeOptions{Storage: stores[i].Name}
				require.NoError(t, r.await(containers.MoveVolume(r.ctx, ref, disks.RootFS, again)))
			})
		})
		r.applyMounts(t, ref, disks.MountWant{Slot: "mp1", Volume: r.mountedVolume(t, ref, "mp1"), Remove: disks.Destroy})
		require.Len(t, r.containerVolumes(t, ref), 1)
	})
}

func TestContainerTemplateAndClone(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		template, _ := r.newContainer(t)
		containers := r.client.Containers
		step(t, "snapshot", func(t *testing.T) {
			err := r.await(containers.CreateSnapshot(r.ctx, template, "one", proxmox.SnapshotOptions{}))
			if errors.Is(err, proxmox.ErrUnsupported) {
				t.Skip("the storage has no snapshots for containers")
			}
			require.NoError(t, err)
			require.NoError(t, containers.Update(r.ctx, template, &proxmox.ContainerConfig{MemoryMiB: 32}))
			require.NoError(t, r.await(containers.RollbackSnapshot(r.ctx, template, "one", proxmox.RollbackOptions{})))
			require.Equal(t, 64, r.containerConfig(t, template).MemoryMiB)
			require.NoError(t, r.await(containers.DeleteSnapshot(r.ctx, template, "one", proxmox.DeleteSnapshotOptions{})))
		})
		require.NoError(t, r.await(containers.MakeTemplate(r.ctx, template)))
		require.True(t, r.containerConfig(t, template).Template)

		linkable, err := containers.CanLink(r.ctx, template)
		require.NoError(t, err)
		for _, linked := range []bool{false, true} {
			ref := r.containerID(t, template.Node)
			opts := proxmox.CloneContainerOptions{Hostname: r.owner + "-clone", Pool: r.pool, Linked: linked}
			err := r.await(containers.Clone(r.ctx, template, ref.ID, opts))
			if linked && !linkable {
				require.ErrorIs(t, err, proxmox.ErrUnsupported)
				continue
			}
			require.NoError(t, err)
			status, err := containers.Status(r.ctx, ref)
			require.NoError(t, err)
			assert.Equal(t, opts.Hostname, status.Hostname)
			assert.Equal(t, proxmox.VMStopped, status.State)
		}
	})
}

func TestContainerRestoreLosesOnlyWhatIsNamed(t *testing.T) {
	onCluster(t, func(t *testing.T, r *run) {
		ref, on := r.newContainer(t,
			disks.MountWant{Slot: "mp0", Path: "/kept", Options: disks.MountOptions{Backup: new(true)}, Size: containerVolume},
			disks.MountWant{Slot: "mp1", Path: "/cache", Size: containerVolume})
		containers, vault := r.client.Containers, r.storeOn(t, ref.Node, proxmox.ContentBackup)
		backups := func() []proxmox.Volume {
			found, err := r.client.Storage.Volumes(r.ctx, ref.Node, vault.Name, proxmox.VolumeOptions{Content: proxmox.ContentBackup, VMID: ref.ID})
			require.NoError(t, err)
			return found
		}
		older := backups()
		require.NoError(t, r.await(containers.Backup(r.ctx, ref, vault.Name, proxmox.BackupOptions{Stop: true})))
		made := slices.DeleteFunc(backups(), func(v proxmox.Volume) bool { return slices.Contains(older, v) })
		require.Len(t, made, 1)
		archive := made[0].ID
		r.atEnd(t, func(ctx context.Context) (proxmox.UPID, error) {
			return r.client.Storage.DeleteVolume(ctx, ref.Node, archive)
		})
		root := r.mountedVolume(t, ref, disks.RootFS)

		opts := proxmox.RestoreContainerOptions{}
		require.ErrorIs(t, r.await(containers.Restore(r.ctx, ref, archive, on.Name, opts)), proxmox.ErrExists)
		opts.Overwrite = true
		cache := r.mountedVolume(t, ref, "mp1")
		r.readOnly(t, func() {
			_, err := containers.Restore(r.ctx, ref, archive, on.Name, opts)
			require.ErrorIs(t, err, proxmox.ErrUnsafeDiskChange)
			require.ErrorContains(t, err, "no copy of "+string(cache)+" (mp1):")
		})
		opts.Discard = []disks.VolumeID{cache}
		require.NoError(t, r.await(containers.Restore(r.ctx, ref, archive, on.Name, opts)))
		assert.NotEqual(t, root, r.mountedVolume(t, ref, disks.RootFS))
		assert.False(t, r.containerConfig(t, ref).Privileged)
		assert.Len(t, r.containerVolumes(t, ref), 3)
	})
}
