package inventory

import (
	"context"
	"time"

	"github.com/pvekit/pvekit/internal/clusterlog"
	"github.com/pvekit/pvekit/proxmox"
)

const (
	// privilegeTTL is how long it is taken for granted that the caller may, or may not, read the log.
	privilegeTTL = time.Minute
	// shortRead is enough entries for a round on a quiet cluster.
	shortRead = 20
)

// logFollower reads on in the cluster log.
type logFollower struct {
	client    *proxmox.Client
	allowed   bool
	checkedAt time.Time
	position  clusterlog.Position // nil until the log has been read
}

// logNews is what the log has told since the watch last looked at a listing.
type logNews struct {
	guests map[int]bool
	lost   bool // entries were dropped before they were read, so any guest may have changed
}

// follow adds to news. Without the privilege it adds nothing, since the caller's own entries tell nothing of others.
func (f *logFollower) follow(ctx context.Context, news *logNews) error {
	if f.checkedAt.IsZero() || time.Since(f.checkedAt) > privilegeTTL {
		held, err := f.client.Access.Permissions(ctx, "/")
		if err != nil {
			return err
		}
		f.allowed, f.checkedAt = held.Has("/", clusterlog.Privilege), time.Now()
	}
	if !f.allowed {
		f.position = nil
		return nil
	}
	entries, err := f.client.Cluster.Log(ctx, proxmox.ClusterLogOptions{Limit: shortRead})
	if err != nil {
		return err
	}
	added, complete := f.position.Since(entries)
	if !complete && f.position != nil {
		if entries, err = f.client.Cluster.Log(ctx, proxmox.ClusterLogOptions{Limit: clusterlog.All}); err != nil {
			return err
		}
		added, complete = f.position.Since(entries)
	}
	news.lost = news.lost || !complete
	f.position = clusterlog.PositionOf(entries)
	if news.guests == nil {
		news.guests = map[int]bool{}
	}
	for _, e := range added {
		for _, vmid := range clusterlog.Guests(e) {
			news.guests[vmid] = true
		}
	}
	return nil
}
