package provision

import (
	"context"

	"github.com/pvekit/pvekit/internal/clusterlog"
	"github.com/pvekit/pvekit/proxmox"
)

// guestsInLog lists the guests that the cluster log names after since. It returns nil if the caller cannot see all of
// the log, or if the read fails: the log only saves reads. It misses some changes, so no removal may rest on it.
func (v *clusterReads) guestsInLog(ctx context.Context, since generation) map[int]bool {
	if may, err := v.may(ctx, "/", clusterlog.Privilege); !may || err != nil {
		return nil
	}
	named, _ := readShared(ctx, v, readKey{kind: "log"}, since, func() (map[int]bool, error) {
		entries, err := v.client.Cluster.Log(ctx, proxmox.ClusterLogOptions{Limit: clusterlog.All})
		if err != nil || len(entries) == 0 {
			return nil, err
		}
		named, users := map[int]bool{}, map[string]bool{}
		for _, e := range entries {
			users[e.User] = true
			for _, vmid := range clusterlog.Guests(e) {
				named[vmid] = true
			}
		}
		if len(users) == 1 { // as when the privilege has been taken away since it was read
			if held, err := v.client.Access.Permissions(ctx, "/"); !held.Has("/", clusterlog.Privilege) {
				return nil, err
			}
		}
		return named, nil
	})
	return named
}
