package provision

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// vmRecord is a QEMU VM as its config was last read.
type vmRecord struct {
	claim.Guest
	config *proxmox.VMConfig
	// pending waits for the next start. afterPending is the config with it applied, and nil if nothing waits.
	pending      []proxmox.ConfigChange
	afterPending *proxmox.VMConfig
}

func newVMRecord(ref proxmox.VMRef, pool string, config *proxmox.VMConfig) *vmRecord {
	g := claim.Guest{
		Ref: ref, Pool: pool, Name: config.Name, Lock: config.Lock, Template: config.Template,
		Protected: config.Protection != nil && *config.Protection, Tags: config.Tags, Digest: config.Digest,
		Blank: isRestorePlaceholder(config),
	}
	return &vmRecord{Guest: g.WithNotes(config.Description), config: config}
}

func isRestorePlaceholder(config *proxmox.VMConfig) bool {
	return config.Name == "" && config.MemoryMiB == 128 && len(config.Values()) == 1
}

func (m *vmRecord) info() claim.Guest { return m.Guest }

func (m *vmRecord) uuid() string { return strings.ToLower(m.config.SMBIOS.UUID) }

func (m *vmRecord) hasSnapshots() bool { return m.config.Extra["parent"] != "" }

func (m *vmRecord) bootStorage() string {
	drive, _ := m.config.Disks.Boot()
	volume, _ := drive.Volume()
	return volume.Storage()
}

// readVM fetches the config of a listed VM.
func (p *Provisioner) readVM(ctx context.Context, ref proxmox.VMRef, pool string) (*vmRecord, error) {
	configs, err := p.client.VMs.Pending(ctx, ref)
	switch {
	case errors.Is(err, proxmox.ErrPermission): // a token that is limited to a pool gets this once the VM is gone
		return nil, retry.Conflict.Wrap(err)
	case err != nil:
		return nil, err
	}
	if len(configs.Changes) == 0 { // the two are equal, and a write from this one need not read what is pending
		return newVMRecord(ref, pool, configs.Next), nil
	}
	m := newVMRecord(ref, pool, configs.Current)
	m.pending, m.afterPending = configs.Changes, configs.Next
	return m, nil
}

// vmKind is the guestKind of QEMU VMs.
type vmKind struct{ p *Provisioner }

func (vmKind) holds(row proxmox.GuestResource) bool { return !row.Container }

func (k vmKind) read(ctx context.Context, ref proxmox.VMRef, pool string) (*vmRecord, error) {
	return k.p.readVM(ctx, ref, pool)
}

func (vmKind) createsGuest(task proxmox.UPID) bool {
	return task.Type() == "qmclone" || task.Type() == "qmcreate"
}

// changesGuest leaves out consoles, which are tasks for as long as they are open.
func (vmKind) changesGuest(task proxmox.UPID) bool {
	kind := task.Type()
	return strings.HasPrefix(kind, "qm") || strings.HasPrefix(kind, "ha") || kind == "resize" || kind == "vzdump"
}

func (k vmKind) holdsLock(task proxmox.UPID, g claim.Guest) bool {
	switch g.Lock {
	case "clone": // filed under the template
		return task.Type() == "qmclone"
	case "backup": // a job of several VMs is filed under none
		return task.Type() == "vzdump"
	}
	return k.changesGuest(task) && task.ID() == strconv.Itoa(g.Ref.ID)
}

func (vmKind) taskTypes() (restore, rollback string) { return "qmrestore", "qmrollback" }

// unlockAdvice suggests a destroy only where the VM was never finished.
func (vmKind) unlockAdvice(g claim.Guest) string {
	unlock := fmt.Sprintf("As root on %s, run `qm unlock %d`", g.Ref.Node, g.Ref.ID)
	switch {
	case g.Lock == "import" && g.Mark.Import != "":
		return unlock + ": its live import has failed, and its qmcreate task says why. The next call then removes it and begins again"
	case claim.Undecided(g.Lock) && !g.Mark.Built:
		return fmt.Sprintf("%s. If a killed clone left it, follow with `qm destroy %d --destroy-unreferenced-disks`: "+
			"nothing proves whose it is", unlock, g.Ref.ID)
	case g.Lock == "snapshot" || g.Lock == "snapshot-delete":
		return unlock + ", and remove the snapshot that is unfinished"
	case g.Lock == "rollback":
		return unlock + ", and roll back again: only some of its disks may have been rolled back"
	case g.Lock == "migrate":
		return unlock + ", once you have checked that it does not also run on the migration's target"
	}
	return unlock
}
