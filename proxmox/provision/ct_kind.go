package provision

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// containerRecord is what only the record of a container has.
type containerRecord struct {
	config       *proxmox.ContainerConfig
	afterPending *proxmox.ContainerConfig // nil if nothing waits
	unmade       bool                     // it is predicted, and the create call will make its mounts
}

// newContainerRecord also fills in the record's VM config, with the keys that both kinds have. Power, HA, placement,
// tags and the mark go by those, and so are written once.
func newContainerRecord(ref proxmox.VMRef, pool string, config *proxmox.ContainerConfig) *vmRecord {
	shared := map[string]string{}
	for key, value := range config.Values() {
		if slices.Contains(sharedKeys, key) || disks.MountSlot(key).Unused() {
			shared[key] = value
		}
	}
	shared["name"], shared["lock"], shared["digest"] = config.Hostname, config.Lock, config.Digest
	for i, nic := range config.NICs {
		shared[fmt.Sprint("net", i)] = sharedNIC(nic)
	}
	m := newVMRecord(ref, pool, proxmox.NewVMConfig(shared))
	m.Noun, m.Blank, m.container = noun.Container, false, &containerRecord{config: config}
	return m
}

var sharedKeys = []string{"cores", "description", "memory", "parent", "protection", "tags", "template"}

func sharedNIC(nic proxmox.ContainerNIC) string {
	text := "virtio"
	if nic.MAC != nil {
		text += "=" + nic.MAC.String()
	}
	if nic.Bridge != "" {
		text += ",bridge=" + nic.Bridge
	}
	return text
}

func containerRecordOf(ref proxmox.VMRef, pool string, configs proxmox.PendingContainerConfig) *vmRecord {
	m := newContainerRecord(ref, pool, configs.Current)
	if len(configs.Changes) > 0 {
		m.pending, m.container.afterPending = configs.Changes, configs.Next
	}
	return m
}

func (m *vmRecord) isContainer() bool { return m.container != nil }

func (m *vmRecord) containerRef() proxmox.ContainerRef { return proxmox.ContainerRef(m.Ref) }

// mounts has none for a VM.
func (m *vmRecord) mounts() disks.Mounts {
	if !m.isContainer() {
		return disks.Mounts{}
	}
	return m.container.config.Mounts()
}

// mountedVolumes lists what a container uses now, or will after its next start.
func (m *vmRecord) mountedVolumes() (volumes []disks.VolumeID) {
	all := slices.Collect(m.mounts().All())
	if m.isContainer() && m.container.afterPending != nil {
		all = slices.AppendSeq(all, m.container.afterPending.Mounts().All())
	}
	for _, mount := range all {
		if volume, ok := mount.Volume(); ok {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// volumeAt returns the volume in a slot of either kind of guest, or "".
func (m *vmRecord) volumeAt(slot disks.Slot) disks.VolumeID {
	if mount, ok := m.mounts().Get(disks.MountSlot(slot)); ok {
		volume, _ := mount.Volume()
		return volume
	}
	drive, _ := m.config.Disks.Get(slot)
	volume, _ := drive.Volume()
	return volume
}

func (m *vmRecord) storageAt(slot disks.Slot) string { return m.volumeAt(slot).Storage() }

// kindOf returns the kind of containers, or else that of VMs.
func (p *Provisioner) kindOf(container bool) guestKind[*vmRecord] {
	if container {
		return containerKind{vmKind{p}}
	}
	return vmKind{p}
}

// guestKey tells a container from a VM of the same name, in placement and in what the process remembers.
func guestKey(name string, container bool) string {
	if container {
		return "ct:" + name
	}
	return name
}

func (g *desired) key() string { return guestKey(g.id.Name, g.isContainer()) }

func (m *vmRecord) key() string { return guestKey(m.Mark.Name, m.isContainer()) }

// containerKind is the guestKind of LXC containers. Their backups are read as a VM's are.
type containerKind struct{ vms vmKind }

func (containerKind) holds(row proxmox.GuestResource) bool { return row.Container }

func (k containerKind) read(ctx context.Context, ref proxmox.VMRef, pool string) (*vmRecord, error) {
	configs, err := k.vms.p.client.Containers.Pending(ctx, proxmox.ContainerRef(ref))
	if err != nil {
		return nil, goneIfHidden(err)
	}
	return containerRecordOf(ref, pool, configs), nil
}

func (k containerKind) readCached(ctx context.Context, ref proxmox.VMRef, pool string) (*vmRecord, error) {
	container, err := k.vms.p.inventory.cache.Cached().Container(ctx, proxmox.ContainerRef(ref))
	if err != nil {
		return nil, err
	}
	m := containerRecordOf(ref, pool, container.Config)
	m.cachedStatus = new(sharedStatus(container.Status))
	return m, nil
}

func (k containerKind) rowsOn(ctx context.Context, node string, since generation) ([]proxmox.GuestResource, error) {
	p := k.vms.p
	return readShared(ctx, &p.inventory, readKey{kind: "containers", node: node}, since, func() ([]proxmox.GuestResource, error) {
		containers, err := p.client.Containers.List(ctx, node)
		rows := make([]proxmox.GuestResource, len(containers))
		for i, c := range containers {
			rows[i] = proxmox.GuestResource{VMID: c.Ref.ID, Node: node, Name: c.Hostname, Tags: c.Tags, Lock: c.Lock, Container: true}
		}
		return rows, err
	})
}

func (k containerKind) scan(ctx context.Context, l *listing, rows []proxmox.GuestResource, since generation) ([]claim.Guest, error) {
	return k.vms.scan(ctx, l, rows, since)
}

func (k containerKind) backedUpMarks(ctx context.Context, l *listing, ref proxmox.VMRef) ([]stored.Mark, bool, error) {
	return k.vms.backedUpMarks(ctx, l, ref)
}

// lockedAsNew goes by the listing. A restore leaves a container with the lock "create" and nothing else, as a create does.
func (containerKind) lockedAsNew(l *listing) (guests []claim.Guest) {
	for _, row := range l.Guests {
		if row.Container && row.Lock == "create" && len(row.Tags) == 0 && !l.offline(row.Node) {
			guests = append(guests, claim.Guest{Ref: row.Ref(), Noun: noun.Container, Pool: row.Pool, Lock: row.Lock})
		}
	}
	return guests
}

func (containerKind) taskTypes() (restore, rollback string) { return "vzrestore", "vzrollback" }

func (containerKind) createsGuest(task proxmox.UPID) bool {
	return task.Type() == "vzclone" || task.Type() == "vzcreate"
}

// changesGuest has the create task, which saves the config without its lock a moment before it ends.
func (containerKind) changesGuest(task proxmox.UPID) bool {
	kind := task.Type()
	return strings.HasPrefix(kind, "vz") || strings.HasPrefix(kind, "ha") || kind == "resize" || kind == "move_volume"
}

func (k containerKind) holdsLock(task proxmox.UPID, g claim.Guest) bool {
	switch {
	case g.Lock == "backup": // a job of several guests is filed under none
		return task.Type() == "vzdump"
	case g.Lock == "create" && task.Type() == "vzclone": // filed under the template
		return true
	}
	return k.changesGuest(task) && task.ID() == strconv.Itoa(g.Ref.ID)
}

func (containerKind) unlockAdvice(g claim.Guest) string {
	unlock := fmt.Sprintf("As root on %s, run `pct unlock %d`", g.Ref.Node, g.Ref.ID)
	switch {
	case g.Lock == "create" && !g.Mark.Built:
		return fmt.Sprintf("%s. If a killed create or clone left it, follow with `pct destroy %d --destroy-unreferenced-disks`: "+
			"its files are incomplete", unlock, g.Ref.ID)
	case g.Lock == "disk":
		return unlock + ": a clone or a move of a volume was killed, and no clone of it can be made until then"
	case g.Lock == "mounted":
		return fmt.Sprintf("As root on %s, run `pct unmount %d`", g.Ref.Node, g.Ref.ID)
	}
	return unlock + afterUnlock(g.Lock)
}
