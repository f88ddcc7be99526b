package provision

import (
	"context"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// maxSeedLists is how many listings of storages are simply all read, in search of the seeds of a VM that has gone.
const maxSeedLists = 12

// seedHint is what the mark of a guest that was destroyed has said of its seed.
type seedHint struct {
	storage string // which must be searched
	// node is set if one listing there shows every file that the guest had. With no storage, it had none.
	node string
}

// seedNode returns the node for a seedHint. A local seed may have been stored again on each node that its guest has
// been on, so that is known only of a guest that is where it was built.
func seedNode(l *listing, ref proxmox.VMRef, m stored.Mark) string {
	if m.Built && (m.SeedStorage == "" || !l.isLocal(m.SeedStorage) || m.SeedNode == ref.Node) {
		return ref.Node
	}
	return ""
}

// seedsLeftBy is searchSeeds for a guest that has gone. In a large cluster it looks only where the hint points, and so
// leaves to Sweep what an earlier VM of that name has left elsewhere.
func (p *Provisioner) seedsLeftBy(ctx context.Context, l *listing, name string, hint seedHint) ([]SeedFile, map[string]error, error) {
	lists := len(l.storagesWith(proxmox.ContentISO)) + len(l.storagesWith(proxmox.ContentSnippets))
	storage, _ := l.storage(hint.node, hint.storage)
	switch {
	case lists <= maxSeedLists || hint.node == "":
	case hint.storage == "":
		return nil, nil, nil
	case storage.Active && !l.offline(hint.node):
		owner := stored.Fingerprint(p.owner)
		files, err := p.listSeeds(ctx, hint.node, hint.storage, "", func(n stored.SeedName) bool { return n.Owner == owner && n.Name == name })
		if err == nil {
			return files, nil, nil
		}
	}
	return p.searchSeeds(ctx, l, name)
}
