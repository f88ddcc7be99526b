package proxmox_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

func (l vmLab) vmBackup(opts proxmox.BackupOptions) proxmox.Backup {
	l.done(l.VMs.Backup(l.ctx, labStopped, "local", opts))
	backups, err := l.Storage.Backups(l.ctx, labStopped.Node, "local")
	require.NoError(l.t, err)
	require.Len(l.t, backups, 1)
	return backups[0]
}

func backupSampleCalls() map[string][]sampleCall {
	return map[string][]sampleCall{
		"VMs.MigrationLimits": with(labRunning),
		"Storage.Backups":     with("pve1", "local"),
		"VMs.Backup":          with(labStopped, "local", proxmox.BackupOptions{Stop: true, Notes: "a", Protected: true, Prune: true, BandwidthKiBps: 1}),
		"VMs.BackupConfig":    prepared(func(l vmLab) arguments { return arguments{"pve1", l.vmBackup(proxmox.BackupOptions{}).ID} }),
		"VMs.Restore": prepared(func(l vmLab) arguments {
			return arguments{labStopped, l.vmBackup(proxmox.BackupOptions{}).ID, proxmox.RestoreOptions{
				Overwrite: true, Unique: true, Config: &proxmox.VMConfig{Name: "again"}, Storage: "ceph", Pool: "ci", BandwidthKiBps: 1,
			}}
		}),
	}
}

func TestBackupKeepsNotesAndConfigAsText(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		const text = "100%: ü\n# a\\nb"
		require.NoError(t, l.cluster.SetVMConfig(labStopped.ID, "description", text))
		b := l.vmBackup(proxmox.BackupOptions{Notes: text})
		assert.Equal(t, text, b.Notes)
		saved, err := l.VMs.BackupConfig(l.ctx, labStopped.Node, b.ID)
		require.NoError(t, err)
		assert.Equal(t, l.config(labStopped).Values(), saved.Values())

		_, err = l.VMs.Backup(l.ctx, labStopped, "local", proxmox.BackupOptions{Notes: "{{node}}"})
		require.ErrorIs(t, err, proxmox.ErrInvalid)
		_, err = l.VMs.Backup(l.ctx, proxmox.VMRef{Node: "pve3", ID: labStopped.ID}, "local", proxmox.BackupOptions{})
		require.ErrorIs(t, err, proxmox.ErrVMNotFound)
	})
}

func TestBackupOfAContainerIsFoundByItsNotes(t *testing.T) {
	inContainerLab(t, func(t *testing.T, l vmLab) {
		l.done(l.Containers.Backup(l.ctx, ctStopped, "local", proxmox.BackupOptions{Notes: "nightly", Protected: true}))
		backups, err := l.Storage.Backups(l.ctx, ctStopped.Node, "local")
		require.NoError(t, err)
		require.Len(t, backups, 1)
		assert.Equal(t, "nightly", backups[0].Notes)
		assert.True(t, backups[0].Container)
		assert.True(t, backups[0].Protected)
	})
}
