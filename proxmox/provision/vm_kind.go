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
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// vmRecord is a QEMU VM as its config was last read.
type vmRecord struct {
	claim.Guest
	config *proxmox.VMConfig
}

func newVMRecord(ref proxmox.VMRef, pool string, config *proxmox.VMConfig) *vmRecord {
	g := claim.Guest{
		Ref: ref, Pool: pool, Name: config.Name, Lock: config.Lock, Template: config.Template,
		Protected: config.Protection != nil && *config.Protection,
	}
	return &vmRecord{Guest: g.WithNotes(config.Description), config: config}
}

func (m *vmRecord) info() claim.Guest { return m.Guest }

func (m *vmRecord) uuid() string { return strings.ToLower(m.config.SMBIOS.UUID) }

func (m *vmRecord) seedName() stored.SeedName {
	return stored.SeedName{Owner: stored.Fingerprint(m.Mark.Owner), Name: m.Mark.Name, VMID: m.Ref.ID, UUID: m.uuid()}
}

func (m *vmRecord) bootStorage() string {
	drive, _ := m.config.Disks.Boot()
	volume, _ := drive.Volume()
	return volume.Storage()
}

// readVM fetches the config of a listed VM.
func (p *Provisioner) readVM(ctx context.Context, ref proxmox.VMRef, pool string) (*vmRecord, error) {
	config, err := p.client.VMs.Config(ctx, ref)
	switch {
	case errors.Is(err, proxmox.ErrPermission): // a token that is limited to a pool gets this once the VM is gone
		return nil, retry.Conflict.Wrap(err)
	case err != nil:
		return nil, err
	}
	return newVMRecord(ref, pool, config), nil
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

func (vmKind) unlockAdvice(g claim.Guest) string {
	return fmt.Sprintf("As root on %s, run `qm unlock %d`. If a killed clone left it, "+
		"follow with `qm destroy %[2]d --destroy-unreferenced-disks`: nothing proves whose it is", g.Ref.Node, g.Ref.ID)
}
