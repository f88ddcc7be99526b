package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// ErrUnsafeCopy means that a disk would be copied onto an LVM-thin pool in a way that can damage it in silence, or
// that it has been. See [WithUnsafeCopies].
var ErrUnsafeCopy = errors.New("the copy may damage the disk")

// WithThinZeroing declares whether the pool of an LVM-thin storage zeroes new chunks, on all nodes. Otherwise the
// provisioner reads that from a node's report, which needs Sys.Audit on the node. `lvs -o+zero` shows it.
func WithThinZeroing(storage string, zeroes bool) Option {
	return func(p *Provisioner) { p.thin.declared.Store(strings.TrimSpace(storage), zeroes) }
}

// WithUnsafeCopies turns each [ErrUnsafeCopy] into a warning. A safe route is still taken where there is one.
func WithUnsafeCopies() Option { return func(p *Provisioner) { p.thin.acceptsRisk = true } }

const (
	// reportTTL is long, since a report takes seconds and the flag hardly ever changes.
	reportTTL = time.Hour
	// shortReportTTL is for a read that failed at once, and for a flag that is about to refuse a spec.
	shortReportTTL = time.Minute
	// A read that fails within quickFailure has not kept the node busy, and is tried reportTries times.
	quickFailure = 5 * time.Second
	reportTries  = 3
)

// thinPools is what a provisioner knows of LVM-thin pools.
type thinPools struct {
	acceptsRisk bool
	declared    sync.Map // storage to bool
	reports     sync.Map // node to *poolFlags
	overfilled  sync.Map // the key of a storage that a copy has filled, to the time of that
}

// poolFlags is all that is kept of a node's report.
type poolFlags struct {
	mu      semaphore
	at      time.Time
	ttl     time.Duration
	zeroing map[string]bool
	err     error
}

// thinPool is the pool of one storage on one node.
type thinPool struct {
	node, storage string
	name          string // VG/POOL
	zeroes        bool
	unknown       error // why the flag is not known
}

func (t thinPool) String() string {
	return fmt.Sprintf("the LVM-thin storage %s on %s", t.storage, t.node)
}

// mayBeKnownSoon reports a failure that is worth waiting out, where going on could damage a disk.
func (t thinPool) mayBeKnownSoon() bool {
	class, _ := retry.ClassOf(t.unknown)
	return class == retry.Transient
}

func (t thinPool) fixCommand() string { return "lvchange -Zy " + t.name }

func (l *listing) isThin(node, storage string) bool {
	s, _ := l.storage(node, storage)
	return s.Type == "lvmthin"
}

// thinPool asks the node only if the caller has declared nothing.
func (r *factReader) thinPool(ctx context.Context, node, storage string) thinPool {
	pool := thinPool{node: node, storage: storage, name: "VG/POOL"}
	declaration, declared := r.p.thin.declared.Load(storage)
	if pool.zeroes, _ = declaration.(bool); pool.zeroes {
		return pool
	}
	config, err := r.storageConfig(ctx, storage)
	if err == nil {
		pool.name = config.Extra["vgname"] + "/" + config.Extra["thinpool"]
	}
	switch {
	case declared:
	case errors.Is(err, proxmox.ErrNotFound), errors.Is(err, proxmox.ErrPermission):
		pool.unknown = err
	case err != nil:
		pool.unknown = retry.Transient.Wrap(err)
	default:
		pool.zeroes, pool.unknown = r.p.readZeroing(ctx, pool, r.fresh)
	}
	return pool
}

// readZeroing reads a node's report once for all calls. With recheck, it takes only a recent one for a "no".
func (p *Provisioner) readZeroing(ctx context.Context, pool thinPool, recheck bool) (bool, error) {
	if may, err := p.inventory.may(ctx, "/nodes/"+pool.node, "Sys.Audit"); !may && err == nil {
		return false, fmt.Errorf("the node's report needs Sys.Audit on /nodes/%s", pool.node)
	}
	entry, _ := p.thin.reports.LoadOrStore(pool.node, &poolFlags{mu: newSemaphore(1)})
	flags := entry.(*poolFlags)
	if err := flags.mu.acquire(ctx); err != nil {
		return false, err
	}
	defer flags.mu.release()

	zeroes, listed := flags.zeroing[pool.name]
	if age := time.Since(flags.at); age > flags.ttl || (recheck && listed && !zeroes && age > shortReportTTL) {
		flags.read(ctx, p.client, pool.node)
	}
	switch zeroes, listed = flags.zeroing[pool.name]; {
	case listed:
		return zeroes, nil
	case flags.err != nil:
		return false, fmt.Errorf("the node's report cannot be read: %w", flags.err)
	}
	return false, fmt.Errorf("the node's report does not list %s", pool.name)
}

// read keeps the old flags if it fails.
func (f *poolFlags) read(ctx context.Context, client *proxmox.Client, node string) {
	for try := 1; ; try++ {
		began := time.Now()
		zeroing, err := client.Nodes.ThinPoolZeroing(ctx, node)
		if ctx.Err() != nil { // which is no answer for other calls
			return
		}
		f.at, f.ttl, f.err = time.Now(), reportTTL, err
		if err == nil {
			f.zeroing = zeroing
		}
		if err == nil || classify(err) == retry.Permanent || time.Since(began) > quickFailure {
			return
		}
		if errors.Is(err, proxmox.ErrNodeUnreachable) { // it can take no copy either
			f.at, f.err = time.Time{}, retry.Transient.Wrap(err)
			return
		}
		f.ttl = shortReportTTL
		if try == reportTries || transport.Sleep(ctx, time.Second) != nil {
			return
		}
	}
}
