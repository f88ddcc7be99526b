package provision

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// configScan holds the configs that were last read to answer a question about all VMs.
type configScan struct {
	mu      semaphore
	entries map[int]scanned
}

type scanned struct {
	vm    *vmRecord
	began generation
	at    time.Time
}

func (c *configScan) init() { c.mu, c.entries = newSemaphore(1), map[int]scanned{} }

// scanVMs returns the configs of the rows, each read after since. It leaves out VMs that have gone, and returns the
// nodes that are offline. Any other failure is an error: a VM that was not read proves nothing.
func (p *Provisioner) scanVMs(ctx context.Context, l *listing, rows []proxmox.GuestResource, since generation) (vms []*vmRecord, offline []string, err error) {
	return p.scanGuests(ctx, l, slices.DeleteFunc(slices.Clone(rows), func(row proxmox.GuestResource) bool { return row.Container }), since)
}

// scanGuests is scanVMs for guests of both kinds.
func (p *Provisioner) scanGuests(ctx context.Context, l *listing, rows []proxmox.GuestResource, since generation) (vms []*vmRecord, offline []string, err error) {
	if len(rows) == 0 {
		return nil, nil, nil
	}
	c := &p.configs
	if err := c.mu.acquire(ctx); err != nil {
		return nil, nil, err
	}
	defer c.mu.release()
	maps.DeleteFunc(c.entries, func(_ int, e scanned) bool { return time.Since(e.at) > sharedTTL })

	var unread []proxmox.GuestResource
	for _, row := range rows {
		switch e := c.entries[row.VMID]; {
		case l.offline(row.Node):
			offline = append(offline, row.Node)
		case e.began > since && e.vm.isContainer() == row.Container:
			vms = append(vms, e.vm)
		default:
			unread = append(unread, row)
		}
	}
	began := p.inventory.now()
	readings := readEach(ctx, unread, nodeOfRow, nodeTimeout, p.readWherever)
	err = ctx.Err()
	for i, r := range readings {
		if r.value != nil {
			row := unread[i]
			r.value.Pool = row.Pool
			c.entries[row.VMID] = scanned{r.value, began, time.Now()}
			vms = append(vms, r.value)
		}
		if err == nil && r.err != nil {
			err = retry.Transient.Errorf("cannot check %s: %w", rowLabel(unread[i]), r.err)
		}
	}
	slices.Sort(offline)
	return vms, slices.Compact(offline), err
}

// readWherever follows a VM that has moved since the listing, and returns nil for one that has gone.
func (p *Provisioner) readWherever(ctx context.Context, row proxmox.GuestResource) (*vmRecord, error) {
	vm, err := p.readRow(ctx, row)
	if err == nil || classify(err) != retry.Conflict {
		return vm, err
	}
	l, err := p.inventory.list(ctx, p.inventory.now())
	if err != nil {
		return nil, err
	}
	now, listed := l.guest(row.VMID)
	if !listed || now.Container != row.Container || claim.Undecided(now.Lock) {
		return nil, nil
	}
	return p.readRow(ctx, now)
}

func (k vmKind) scan(ctx context.Context, l *listing, rows []proxmox.GuestResource, since generation) ([]claim.Guest, error) {
	vms, _, err := k.p.scanGuests(ctx, l, rows, since)
	var guests []claim.Guest
	for _, vm := range vms {
		guests = append(guests, vm.Guest)
	}
	return guests, err
}

// volumesIn lists every volume that a config names: its drives and its snippets.
func volumesIn(config *proxmox.VMConfig) []disks.VolumeID {
	if config == nil {
		return nil
	}
	custom := config.CloudInit.Custom
	volumes := []disks.VolumeID{custom.User, custom.Meta, custom.Network, custom.Vendor}
	for drive := range config.Disks.All() {
		volume, _ := drive.Volume()
		volumes = append(volumes, volume)
	}
	return slices.DeleteFunc(volumes, func(v disks.VolumeID) bool { return v == "" })
}

// volumes lists what the VM uses now, or will after its next start.
func (m *vmRecord) volumes() []disks.VolumeID {
	return slices.Concat(volumesIn(m.config), volumesIn(m.afterPending), m.mountedVolumes())
}

// snapshotVolumes lists what the VM would use after a rollback.
func (p *Provisioner) snapshotVolumes(ctx context.Context, vm *vmRecord) ([]disks.VolumeID, error) {
	if !vm.hasSnapshots() {
		return nil, nil
	}
	snapshots, err := p.client.Snapshots.List(ctx, vm.Ref)
	if err != nil {
		return nil, err
	}
	var volumes []disks.VolumeID
	for _, snapshot := range snapshots {
		config, err := p.client.Snapshots.Config(ctx, vm.Ref, snapshot.Name)
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, volumesIn(config)...)
	}
	return volumes, nil
}
