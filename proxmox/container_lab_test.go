package proxmox_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// The containers of a vmLab that is edited by withContainers.
var (
	ctTemplate = proxmox.ContainerRef{Node: "pve1", ID: 9100}
	ctStopped  = proxmox.ContainerRef{Node: "pve1", ID: 300}
	ctRunning  = proxmox.ContainerRef{Node: "pve2", ID: 301}
	ctNew      = proxmox.ContainerRef{Node: "pve1", ID: 302} // does not exist
)

const (
	ctArchive = "templates:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst"
	ctKey     = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl a+b@example.com"
)

// withContainers adds two containers, each with a root and a volume at /data.
func withContainers(cfg *proxmoxtest.Config) {
	demo := proxmoxtest.ContainerDemo()
	added := demo.Storages[len(proxmoxtest.Demo().Storages):]
	cfg.Storages, cfg.Volumes = append(cfg.Storages, added...), append(cfg.Volumes, demo.Volumes...)
	template := demo.VMs[len(demo.VMs)-1]
	cfg.VMs = append(cfg.VMs, template)
	for _, ref := range []proxmox.ContainerRef{ctStopped, ctRunning} {
		config := maps.Clone(template.Config)
		delete(config, "template")
		config["mp0"] = "ceph-ct:1,mp=/data"
		cfg.VMs = append(cfg.VMs, proxmoxtest.VM{VMID: ref.ID, Node: ref.Node, Container: true, Config: config, Running: ref == ctRunning})
	}
}

func (l vmLab) containerConfig(ref proxmox.ContainerRef) *proxmox.ContainerConfig {
	l.t.Helper()
	cfg, err := l.Containers.Config(l.ctx, ref)
	require.NoError(l.t, err)
	return cfg
}

func (l vmLab) volumeIn(ref proxmox.ContainerRef, slot disks.MountSlot) disks.VolumeID {
	l.t.Helper()
	mount, _ := l.containerConfig(ref).Mounts().Get(slot)
	volume, ok := mount.Volume()
	require.True(l.t, ok, mount)
	return volume
}

func (l vmLab) applyMounts(ref proxmox.ContainerRef, want ...disks.MountWant) (disks.MountPlan, error) {
	return l.Containers.ApplyMounts(l.ctx, ref, want, proxmox.ApplyDisksOptions{})
}

func (l vmLab) containerBackup(ref proxmox.ContainerRef) disks.VolumeID {
	l.t.Helper()
	l.done(l.Containers.Backup(l.ctx, ref, "local", proxmox.BackupOptions{}))
	found, err := l.Storage.Volumes(l.ctx, ref.Node, "local", proxmox.VolumeOptions{Content: proxmox.ContentBackup, VMID: ref.ID})
	require.NoError(l.t, err)
	require.Len(l.t, found, 1)
	return found[0].ID
}

func ctSource() proxmox.ContainerSource {
	return proxmox.ContainerSource{
		Template: ctArchive, Password: "s3cret word", SSHAuthorizedKeys: []string{"\ufeff# mine\r\n" + ctKey + "\r\n"},
		Mounts: []disks.MountWant{{Slot: disks.RootFS, Storage: "ceph-ct", Size: disks.GiB}},
	}
}

func containerSampleCalls() map[string][]sampleCall {
	grow := []disks.MountWant{{Slot: disks.RootFS, Size: 4 * disks.GiB}, {Slot: "mp0", Storage: "local-lvm"}}
	snapshot := func(args ...any) []sampleCall {
		return prepared(func(l vmLab) arguments {
			l.done(l.Containers.CreateSnapshot(l.ctx, ctStopped, "one", proxmox.SnapshotOptions{}))
			return args
		})
	}
	image := proxmox.OCIImage{Node: "pve1", Storage: "local", Reference: "registry.example.com/app:1.2"}
	return map[string][]sampleCall{
		"Containers.Create": with(ctNew, ctSource(), everyContainerField(), proxmox.CreateContainerOptions{Pool: "ci"}),
		"Containers.Clone": snapshot(ctStopped, ctNew.ID, proxmox.CloneContainerOptions{
			Hostname: "a", Description: "b", Node: "pve2", Pool: "ci", Storage: "ceph-ct", Snapshot: "one", BandwidthKiBps: 1,
		}),
		"Containers.CanLink":      with(ctTemplate),
		"Containers.MakeTemplate": with(ctStopped),
		"Containers.Destroy":      with(ctStopped, proxmox.DestroyOptions{Purge: true, UnreferencedDisks: true}),
		"Containers.Migrate": with(ctRunning, "pve3", proxmox.MigrateContainerOptions{
			Restart: true, Timeout: time.Minute, Storage: "ceph-ct", StorageMap: keyValues{"local-lvm": "local-lvm"}, BandwidthKiBps: 1,
		}),
		"Containers.Locate":     with(ctRunning.ID),
		"Containers.Config":     with(ctStopped),
		"Containers.Pending":    with(ctStopped),
		"Containers.Update":     with(ctStopped, everyContainerField()),
		"Containers.Revert":     with(ctRunning, []string{"timezone", "mp0"}, proxmox.RevertOptions{}),
		"Containers.Status":     with(ctRunning),
		"Containers.List":       with("pve1"),
		"Containers.Start":      with(ctStopped),
		"Containers.Stop":       with(ctRunning, proxmox.StopOptions{OverruleShutdown: true}),
		"Containers.Shutdown":   with(ctRunning, proxmox.ShutdownOptions{Timeout: time.Minute, Force: true}),
		"Containers.Reboot":     with(ctRunning, proxmox.RebootOptions{Timeout: time.Minute}),
		"Containers.WaitState":  with(ctRunning, proxmox.VMRunning),
		"Containers.WaitNode":   with(proxmox.ContainerRef{Node: "pve1", ID: ctRunning.ID}, ctRunning.Node),
		"Containers.Interfaces": with(ctRunning),
		"Containers.Resize":     with(ctStopped, disks.RootFS, 4*disks.GiB, proxmox.ResizeOptions{}),
		"Containers.MoveVolume": slices.Concat(
			with(ctStopped, disks.RootFS, proxmox.MoveVolumeOptions{Storage: "local-lvm", DeleteSource: true, BandwidthKiBps: 1}),
			failing("detected modified", ctStopped, disks.MountSlot("mp0"), proxmox.MoveVolumeOptions{
				TargetVMID: ctStopped.ID, TargetSlot: "mp1", TargetDigest: sampleDigest,
			})),
		"Containers.ApplyMounts": with(ctStopped, grow, proxmox.ApplyDisksOptions{}),
		"Containers.StartMountStep": prepared(func(l vmLab) arguments {
			cfg := l.containerConfig(ctStopped)
			plan, err := disks.NewMountPlan(ctStopped.ID, cfg.Mounts(), grow)
			require.NoError(l.t, err)
			return arguments{ctStopped, cfg, plan[0]}
		}),
		"Containers.Snapshots":        with(ctStopped),
		"Containers.CreateSnapshot":   with(ctRunning, "one", proxmox.SnapshotOptions{Description: "a"}),
		"Containers.SnapshotConfig":   snapshot(ctStopped, "one"),
		"Containers.RollbackSnapshot": snapshot(ctStopped, "one", proxmox.RollbackOptions{Start: true}),
		"Containers.DeleteSnapshot":   snapshot(ctStopped, "one", proxmox.DeleteSnapshotOptions{Force: true}),
		"Containers.Backup":           with(ctRunning, "local", proxmox.BackupOptions{Stop: true, BandwidthKiBps: 1}),
		"Containers.Restore": prepared(func(l vmLab) arguments {
			return arguments{ctStopped, l.containerBackup(ctStopped), "ceph-ct", proxmox.RestoreContainerOptions{
				Overwrite: true, Discard: []disks.VolumeID{l.volumeIn(ctStopped, "mp0")}, NewMACs: true, Pool: "ci", BandwidthKiBps: 1,
			}}
		}),
		"Containers.Appliances":        with("pve1"),
		"Containers.DownloadAppliance": with("pve1", "local", "debian-13-standard_13.1-2_amd64.tar.zst"),
		"Containers.PullImage":         withOn(proxmoxtest.Version91, image),
	}
}

func inContainerLab(t *testing.T, run func(*testing.T, vmLab), edits ...func(*proxmoxtest.Config)) {
	inVMLab(t, run, append(edits, withContainers)...)
}
