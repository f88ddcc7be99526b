package proxmox

import (
	"context"
	"time"

	"github.com/pvekit/pvekit/internal/transport"
)

// ClusterLogEntry is a line of the cluster log.
type ClusterLogEntry struct {
	Node     string    // that wrote it
	Sequence int       // counts the node's entries from 1, and starts again when its cluster file system does
	Time     time.Time // by that node's clock, in whole seconds
	User     string    // the user or token that caused it
	// Message is text such as "update VM 100: -cores 2" or "starting task UPID:…". It may quote any value of a config.
	Message string
}

// ClusterLogOptions narrows [ClusterService.Log]. The zero value asks for the 50 latest entries.
type ClusterLogOptions struct {
	Limit int // the most entries to return
}

// Log returns the latest entries of the cluster log, the latest first. Proxmox keeps 128 KiB of it, in memory. Without
// Sys.Syslog on /, it holds only the caller's own entries.
func (s *ClusterService) Log(ctx context.Context, opts ClusterLogOptions) ([]ClusterLogEntry, error) {
	rows, err := get[[]clusterLogRow](ctx, s.c, pathOf("cluster", "log"), form{}.number("max", opts.Limit))
	return convert(rows, clusterLogRow.entry), err
}

type clusterLogRow struct {
	Node, User, Msg flexString
	UID, Time       flexInt
}

func (r clusterLogRow) entry() ClusterLogEntry {
	return ClusterLogEntry{
		Node: string(r.Node), Sequence: int(r.UID), Time: r.Time.Time(), User: string(r.User),
		Message: transport.RedactURLs(string(r.Msg)),
	}
}
