package provision

import (
	"context"
	"errors"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
)

// guestRequests are those that a VM and a container both have, in a VM's terms.
type guestRequests interface {
	Status(ctx context.Context, ref proxmox.VMRef) (proxmox.VMStatus, error)
	Start(ctx context.Context, ref proxmox.VMRef) (proxmox.UPID, error)
	Stop(ctx context.Context, ref proxmox.VMRef, opts proxmox.StopOptions) (proxmox.UPID, error)
	Shutdown(ctx context.Context, ref proxmox.VMRef, opts proxmox.ShutdownOptions) (proxmox.UPID, error)
	Destroy(ctx context.Context, ref proxmox.VMRef, opts proxmox.DestroyOptions) (proxmox.UPID, error)
	Migrate(ctx context.Context, ref proxmox.VMRef, node string, opts proxmox.MigrateOptions) (proxmox.UPID, error)
	Revert(ctx context.Context, ref proxmox.VMRef, keys []string, opts proxmox.RevertOptions) error
	// Update writes an edited copy of the record's config. For a container, only notes, tags and protection may differ.
	Update(ctx context.Context, ref proxmox.VMRef, next *proxmox.VMConfig) error
}

// requests returns those for the record's kind of guest.
func (m *vmRecord) requests(client *proxmox.Client) guestRequests {
	if m.isContainer() {
		return containerRequests{client.Containers, m.container.config}
	}
	return client.VMs
}

func (m *vmRecord) haService(client *proxmox.Client) *proxmox.HAService {
	if m.isContainer() {
		return client.Containers.HA
	}
	return client.HA
}

// containerRequests are the guestRequests of one container.
type containerRequests struct {
	containers *proxmox.ContainerService
	config     *proxmox.ContainerConfig // as it was read
}

func sharedStatus(s proxmox.ContainerStatus) proxmox.VMStatus {
	return proxmox.VMStatus{
		Ref: proxmox.VMRef(s.Ref), Name: s.Hostname, State: s.State, Lock: s.Lock, Template: s.Template, Tags: s.Tags,
		HAManaged: s.HAManaged, HAState: s.HAState, Uptime: s.Uptime,
	}
}

func (r containerRequests) Status(ctx context.Context, ref proxmox.VMRef) (proxmox.VMStatus, error) {
	status, err := r.containers.Status(ctx, proxmox.ContainerRef(ref))
	return sharedStatus(status), err
}

func (r containerRequests) Start(ctx context.Context, ref proxmox.VMRef) (proxmox.UPID, error) {
	return r.containers.Start(ctx, proxmox.ContainerRef(ref))
}

func (r containerRequests) Stop(ctx context.Context, ref proxmox.VMRef, opts proxmox.StopOptions) (proxmox.UPID, error) {
	return r.containers.Stop(ctx, proxmox.ContainerRef(ref), opts)
}

func (r containerRequests) Shutdown(ctx context.Context, ref proxmox.VMRef, opts proxmox.ShutdownOptions) (proxmox.UPID, error) {
	return r.containers.Shutdown(ctx, proxmox.ContainerRef(ref), opts)
}

func (r containerRequests) Destroy(ctx context.Context, ref proxmox.VMRef, opts proxmox.DestroyOptions) (proxmox.UPID, error) {
	return r.containers.Destroy(ctx, proxmox.ContainerRef(ref), opts)
}

func (r containerRequests) Migrate(ctx context.Context, ref proxmox.VMRef, node string, opts proxmox.MigrateOptions) (proxmox.UPID, error) {
	return r.containers.Migrate(ctx, proxmox.ContainerRef(ref), node,
		proxmox.MigrateContainerOptions{Storage: opts.Storage, BandwidthKiBps: opts.BandwidthKiBps})
}

func (r containerRequests) Revert(ctx context.Context, ref proxmox.VMRef, keys []string, opts proxmox.RevertOptions) error {
	return r.containers.Revert(ctx, proxmox.ContainerRef(ref), keys, opts)
}

func (r containerRequests) Update(ctx context.Context, ref proxmox.VMRef, shared *proxmox.VMConfig) error {
	next := r.config.Clone()
	next.Description, next.Tags, next.Protection = shared.Description, shared.Tags, shared.Protection
	return writeContainer(ctx, r.containers, proxmox.ContainerRef(ref), next)
}

// writeContainer looks whether a write that answered 500 was stored. While a NIC names a bridge that is gone, every write
// does both, and the container could otherwise not even be marked for removal. A NIC of the write's own is a failure.
func writeContainer(ctx context.Context, containers *proxmox.ContainerService, ref proxmox.ContainerRef, next *proxmox.ContainerConfig) error {
	err := containers.Update(ctx, ref, next)
	changes := next.Changes()
	if !errors.Is(err, proxmox.ErrOutcomeUnknown) || !errors.Is(err, proxmox.ErrNotFound) || slices.ContainsFunc(changes, isNICChange) {
		return err
	}
	now, readErr := containers.Config(ctx, ref)
	if readErr != nil || slices.ContainsFunc(changes, func(c proxmox.ConfigChange) bool { return !hasValue(now, c.Key, c.New) }) {
		return err
	}
	return nil
}
