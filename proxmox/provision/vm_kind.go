package provision

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// vmRecord is a QEMU VM or a container as its config was last read.
type vmRecord struct {
	claim.Guest
	config    *proxmox.VMConfig // of a container, only the keys that a VM has too
	container *containerRecord  // nil for a VM
	// pending waits for the next start. afterPending is the config with it applied, and nil if nothing waits.
	pending      []proxmox.ConfigChange
	afterPending *proxmox.VMConfig
	cachedStatus *proxmox.VMStatus // set only if the record has come from the cached reader
}

func newVMRecord(ref proxmox.VMRef, pool string, config *proxmox.VMConfig) *vmRecord {
	g := claim.Guest{
		Ref: ref, Pool: pool, Name: config.Name, Lock: config.Lock, Template: config.Template,
		Protected: isOn(config.Protection), Tags: config.Tags, Digest: config.Digest,
		Blank: isRestorePlaceholder(config), MACs: stored.MACsOf(macsIn(config)),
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
	if m.isContainer() {
		return m.storageAt(disks.Slot(disks.RootFS))
	}
	drive, _ := m.config.Disks.Boot()
	return storageOf(drive)
}

// readVM fetches the config of a listed VM.
func (p *Provisioner) readVM(ctx context.Context, ref proxmox.VMRef, pool string) (*vmRecord, error) {
	configs, err := p.client.VMs.Pending(ctx, ref)
	if err != nil {
		return nil, goneIfHidden(err)
	}
	return recordOf(ref, pool, configs), nil
}

// goneIfHidden is for a read of a listed guest. A token that is limited to a pool is refused once the guest is gone.
func goneIfHidden(err error) error {
	if errors.Is(err, proxmox.ErrPermission) {
		return retry.Conflict.Wrap(err)
	}
	return err
}

// readRow reads a listed guest of either kind.
func (p *Provisioner) readRow(ctx context.Context, row proxmox.GuestResource) (*vmRecord, error) {
	return p.kindOf(row.Container).read(ctx, row.Ref(), "")
}

func recordOf(ref proxmox.VMRef, pool string, configs proxmox.PendingConfig) *vmRecord {
	if len(configs.Changes) == 0 { // the two are equal, and a write from this one need not read what is pending
		return newVMRecord(ref, pool, configs.Next)
	}
	m := newVMRecord(ref, pool, configs.Current)
	m.pending, m.afterPending = configs.Changes, configs.Next
	return m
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

func (vmKind) lockedAsNew(*listing) []claim.Guest { return nil }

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
	}
	return unlock + afterUnlock(g.Lock)
}

// afterUnlock ends the advice on a lock that a guest of any kind can have.
func afterUnlock(lock string) string {
	switch lock {
	case "snapshot", "snapshot-delete":
		return ", and remove the snapshot that is unfinished"
	case "rollback":
		return ", and roll back again: only some of its disks may have been rolled back"
	case "migrate":
		return ", once you have checked that it does not also run on the migration's target"
	}
	return ""
}
