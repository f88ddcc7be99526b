package proxmox

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"
)

// SnapshotService manages the snapshots of VMs. Every disk must be on a storage and in a format that has them;
// otherwise the task fails with [ErrUnsupported].
type SnapshotService struct {
	c    *Client
	kind guestKind
}

// Snapshot is a saved state of a VM.
type Snapshot struct {
	Name        string    // unique among the VM's snapshots
	Description string    // free text
	Parent      string    // the snapshot that it was taken after
	Time        time.Time // when it was taken
	Memory      bool      // it holds the running VM's memory
	Current     bool      // the VM's present state descends from it
	State       string    // empty once it is complete; "prepare" or "delete" while it is not
}

// currentSnapshot is the name under which Proxmox lists the VM's present state among its snapshots.
const currentSnapshot = "current"

// List returns the VM's snapshots, oldest first.
func (s *SnapshotService) List(ctx context.Context, ref VMRef) ([]Snapshot, error) {
	rows, err := get[someRows[record]](ctx, s.c, s.kind.path(ref, "snapshot"), nil)
	var parent string
	if i := slices.IndexFunc(rows, func(row record) bool { return row["name"] == currentSnapshot }); i >= 0 {
		parent = rows[i].text("parent")
		rows = slices.Delete(rows, i, i+1)
	}
	snapshots := convert(rows, func(row record) Snapshot {
		return Snapshot{
			Name: row.text("name"), Description: row.text("description"), Parent: row.text("parent"),
			Time: row.time("snaptime"), Memory: row["vmstate"] == "1",
			Current: row.text("name") == parent, State: row.text("snapstate"),
		}
	})
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Name, b.Name)) })
	return snapshots, err
}

// Config returns the VM's config as it was when the snapshot was taken. It is not one to pass to [VMService.Update].
func (s *SnapshotService) Config(ctx context.Context, ref VMRef, name string) (*VMConfig, error) {
	if name == "" {
		return nil, invalidf("the name of the snapshot of %s is empty", ref)
	}
	return readConfig(get[configReply](ctx, s.c, ref.path("config"), form{}.set("snapshot", name)))
}

// SnapshotOptions are the optional arguments of [SnapshotService.Create].
type SnapshotOptions struct {
	Description string // free text
	Memory      bool   // also save the memory of a running VM
}

// Create takes a snapshot. Its name has 2 to 40 letters, digits, "-" and "_", and starts with a letter. If the name
// is taken, the task fails with [ErrExists].
func (s *SnapshotService) Create(ctx context.Context, ref VMRef, name string, opts SnapshotOptions) (UPID, error) {
	f := form{}.set("snapname", name).text("description", opts.Description).flag("vmstate", opts.Memory)
	return s.c.startTask(ctx, http.MethodPost, s.kind.path(ref, "snapshot"), f)
}

// RollbackOptions are the optional arguments of [SnapshotService.Rollback].
type RollbackOptions struct {
	Start bool // start the VM afterwards; one whose memory was saved starts anyway
}

// Rollback stops the VM and returns its disks and config to the snapshot. What was written since is lost.
func (s *SnapshotService) Rollback(ctx context.Context, ref VMRef, name string, opts RollbackOptions) (UPID, error) {
	return s.c.startTask(ctx, http.MethodPost, s.kind.path(ref, "snapshot", name, "rollback"), form{}.flag("start", opts.Start))
}

// DeleteSnapshotOptions are the optional arguments of [SnapshotService.Delete].
type DeleteSnapshotOptions struct {
	Force bool // drop it from the config even if a storage fails to remove its part
}

// Delete removes a snapshot. The VM's present state is not touched.
func (s *SnapshotService) Delete(ctx context.Context, ref VMRef, name string, opts DeleteSnapshotOptions) (UPID, error) {
	return s.c.startTask(ctx, http.MethodDelete, s.kind.path(ref, "snapshot", name), form{}.flag("force", opts.Force))
}
