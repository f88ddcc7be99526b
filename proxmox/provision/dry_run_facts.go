package provision

import (
	"context"
	"errors"

	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox"
)

// factReader reads facts for one dry run. Each of its methods also reports whether the fact could be read.
type factReader struct {
	p     *Provisioner
	began generation
	fresh bool // nothing that was read before began will do
	// outage is the first failure that may pass.
	outage error
}

func (p *Provisioner) newFactReader(fresh bool) factReader {
	return factReader{p: p, began: p.inventory.now(), fresh: fresh}
}

// since is what a read must be newer than.
func (r *factReader) since() generation {
	if r.fresh {
		return r.began
	}
	return 0
}

func readFact[T any](ctx context.Context, r *factReader, key readKey, read func(context.Context) (T, error)) (T, error) {
	value, err := readShared(ctx, &r.p.inventory, key, r.since(), func() (T, error) {
		limited, cancel := context.WithTimeout(ctx, nodeTimeout)
		defer cancel()
		return read(limited)
	})
	r.note(err)
	return value, err
}

// note leaves out a failure of unknown cause. That may last for ever, and must not block what would work.
func (r *factReader) note(err error) {
	if r.outage == nil && (proxmox.Retryable(err) || isDeadNode(err)) {
		r.outage = err
	}
}

func known[T any](value T, err error) (T, bool) { return value, err == nil }

func nodeFact[T any](ctx context.Context, r *factReader, kind, node string, read func(context.Context, string) (T, error)) (value T, ok bool) {
	if node == "" {
		return value, false
	}
	return known(readFact(ctx, r, readKey{kind: kind, node: node}, func(ctx context.Context) (T, error) { return read(ctx, node) }))
}

// server is who answers, and who asks.
type server struct {
	version proxmox.Version
	caller  string // empty if the client has no credentials of its own
}

func (r *factReader) server(ctx context.Context) (server, bool) {
	return known(readFact(ctx, r, readKey{kind: "server"}, func(ctx context.Context) (s server, err error) {
		var caller string
		s.version, err = r.p.client.Version(transport.NoteCaller(ctx, &caller))
		s.caller = caller
		return s, err
	}))
}

// olderThan is false if the version cannot be read.
func (r *factReader) olderThan(ctx context.Context, major, minor int) (proxmox.Version, bool) {
	s, ok := r.server(ctx)
	return s.version, ok && !s.version.AtLeast(major, minor)
}

func (r *factReader) bridges(ctx context.Context, node string) ([]proxmox.NetworkInterface, bool) {
	return nodeFact(ctx, r, "bridges", node, func(ctx context.Context, node string) ([]proxmox.NetworkInterface, error) {
		return r.p.client.Nodes.Networks(ctx, node, proxmox.NetworkOptions{Bridges: true})
	})
}

func (r *factReader) storages(ctx context.Context, node string) ([]proxmox.StorageStatus, bool) {
	return nodeFact(ctx, r, "storages", node, r.p.client.Storage.List)
}

func (r *factReader) processor(ctx context.Context, node string) (proxmox.NodeCPU, bool) {
	cpu, ok := nodeFact(ctx, r, "processor", node, r.p.client.Nodes.CPU)
	return cpu, ok && len(cpu.Flags) > 0
}

func (r *factReader) cpuModels(ctx context.Context, node string) ([]proxmox.CPUModel, bool) {
	models, ok := nodeFact(ctx, r, "CPU models", node, r.p.client.Nodes.CPUModels)
	return models, ok && len(models) > 0
}

func (r *factReader) machineTypes(ctx context.Context, node string) ([]proxmox.MachineType, bool) {
	types, ok := nodeFact(ctx, r, "machine types", node, r.p.client.Nodes.MachineTypes)
	return types, ok && len(types) > 0
}

func (r *factReader) files(ctx context.Context, node, storage string, content proxmox.Content) ([]proxmox.Volume, bool) {
	return known(readFact(ctx, r, readKey{string(content), node, storage}, func(ctx context.Context) ([]proxmox.Volume, error) {
		return r.p.client.Storage.Volumes(ctx, node, storage, proxmox.VolumeOptions{Content: content})
	}))
}

func (r *factReader) storageConfig(ctx context.Context, storage string) (proxmox.StorageConfig, error) {
	return readFact(ctx, r, readKey{kind: "storage", name: storage}, func(ctx context.Context) (proxmox.StorageConfig, error) {
		return r.p.client.Storage.Config(ctx, storage)
	})
}

// mappings takes the kind "pci" or "usb".
func (r *factReader) mappings(ctx context.Context, kind string) ([]proxmox.DeviceMapping, bool) {
	read := r.p.client.Cluster.PCIMappings
	if kind == "usb" {
		read = r.p.client.Cluster.USBMappings
	}
	return known(readFact(ctx, r, readKey{kind: "mappings", name: kind}, read))
}

func (r *factReader) tagPolicy(ctx context.Context) (proxmox.TagPolicy, bool) {
	return known(readFact(ctx, r, readKey{kind: "tag policy"}, r.p.client.Cluster.TagPolicy))
}

func (r *factReader) haGroups(ctx context.Context) ([]proxmox.HAGroup, bool) {
	return known(readFact(ctx, r, readKey{kind: "HA groups"}, r.p.client.HA.Groups))
}

// poolMissing is false if the caller may not ask.
func (r *factReader) poolMissing(ctx context.Context, pool string) bool {
	missing, _ := readFact(ctx, r, readKey{kind: "pool", name: pool}, func(ctx context.Context) (bool, error) {
		_, err := r.p.client.Pools.Get(ctx, pool)
		if errors.Is(err, proxmox.ErrNotFound) {
			return true, nil
		}
		return false, err
	})
	return missing
}
