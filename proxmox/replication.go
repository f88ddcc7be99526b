package proxmox

import (
	"context"
	"time"
)

// Replication is a job that copies a guest's local ZFS disks to another node.
type Replication struct {
	ID       string // such as "100-0"
	VMID     int    // of the guest
	Source   string // the node
	Target   string // the node that gets the copies
	Schedule string // empty means every 15 minutes
	Disabled bool   // the job is kept, and not run
	Comment  string // free text
}

// ReplicationStatus is a job with its last results. A time is zero if there is none.
type ReplicationStatus struct {
	Replication
	Running  bool      // it is copying now
	LastSync time.Time // of the last try that succeeded
	LastTry  time.Time // whether it succeeded or not
	NextSync time.Time // when the next is due
	Failures int       // in a row
	Problem  string    // of the last try
}

func replicationOf(row record) Replication {
	return Replication{
		ID: row.text("id"), VMID: intOrZero(row.text("guest")), Source: row.text("source"), Target: row.text("target"),
		Schedule: row.text("schedule"), Disabled: row["disable"] == "1", Comment: row.text("comment"),
	}
}

// Replications returns the replication jobs of the guests that the caller may see.
func (s *ClusterService) Replications(ctx context.Context) ([]Replication, error) {
	rows, err := get[[]record](ctx, s.c, pathOf("cluster", "replication"), nil)
	return convert(rows, replicationOf), err
}

// Replications returns the state of the jobs that run on a node, for the guests that the caller may see.
func (s *NodeService) Replications(ctx context.Context, node string) ([]ReplicationStatus, error) {
	rows, err := get[[]record](ctx, s.c, nodePath(node, "replication"), nil)
	return convert(rows, func(row record) ReplicationStatus {
		return ReplicationStatus{
			Replication: replicationOf(row), Running: row["pid"] != "", LastSync: row.time("last_sync"),
			LastTry: row.time("last_try"), NextSync: row.time("next_sync"), Failures: intOrZero(row.text("fail_count")),
			Problem: row.text("error"),
		}
	}), err
}
