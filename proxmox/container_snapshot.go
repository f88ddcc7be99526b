package proxmox

import "context"

func (s *ContainerService) snapshots() *SnapshotService {
	return &SnapshotService{c: s.c, kind: kindContainer}
}

// Snapshots returns the container's snapshots, oldest first.
func (s *ContainerService) Snapshots(ctx context.Context, ref ContainerRef) ([]Snapshot, error) {
	return s.snapshots().List(ctx, VMRef(ref))
}

// SnapshotConfig returns the container's config as it was when the snapshot was taken. It is not one to pass to
// [ContainerService.Update].
func (s *ContainerService) SnapshotConfig(ctx context.Context, ref ContainerRef, name string) (*ContainerConfig, error) {
	if name == "" {
		return nil, invalidf("the name of the snapshot of %s is empty", ref)
	}
	return s.readConfig(ctx, ref, form{}.set("snapshot", name))
}

// CreateSnapshot is [SnapshotService.Create] for a container, whose memory cannot be saved. A raw volume in a directory
// has no snapshots: the task then fails with [ErrUnsupported].
func (s *ContainerService) CreateSnapshot(ctx context.Context, ref ContainerRef, name string, opts SnapshotOptions) (UPID, error) {
	if opts.Memory {
		return "", localError(ErrUnsupported, "a snapshot of %s cannot hold its memory", ref)
	}
	return s.snapshots().Create(ctx, VMRef(ref), name, opts)
}

// RollbackSnapshot stops the container and returns its volumes and config to the snapshot. What was written since is
// lost. The present description stays, and volumes that were added since become unused.
func (s *ContainerService) RollbackSnapshot(ctx context.Context, ref ContainerRef, name string, opts RollbackOptions) (UPID, error) {
	return s.snapshots().Rollback(ctx, VMRef(ref), name, opts)
}

// DeleteSnapshot removes a snapshot. The container's present state is not touched.
func (s *ContainerService) DeleteSnapshot(
	ctx context.Context, ref ContainerRef, name string, opts DeleteSnapshotOptions,
) (UPID, error) {
	return s.snapshots().Delete(ctx, VMRef(ref), name, opts)
}
