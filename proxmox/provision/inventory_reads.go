package provision

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

const (
	// nodeTimeout bounds a read from a node that has died since the listing.
	nodeTimeout = 10 * time.Second
	// readsPerNode is how many reads go to one node at once.
	readsPerNode = 4
	// sharedTTL is how long the result of a read may serve other calls.
	sharedTTL = 30 * time.Second
)

func isDeadNode(err error) bool {
	return errors.Is(err, proxmox.ErrNodeUnreachable) || errors.Is(err, context.DeadlineExceeded)
}

// reading is the outcome of one read.
type reading[T any] struct {
	value T
	err   error
}

// readEach reads something for each item. Nodes are read side by side, and one that does not answer costs the timeout
// once, however many reads it has.
func readEach[I, T any](ctx context.Context, items []I, nodeOf func(I) string, timeout time.Duration,
	read func(context.Context, I) (T, error),
) []reading[T] {
	readings := make([]reading[T], len(items))
	byNode := map[string][]int{}
	for i, item := range items {
		byNode[nodeOf(item)] = append(byNode[nodeOf(item)], i)
	}
	var wg sync.WaitGroup
	for node, indexes := range byNode {
		queue := make(chan int, len(indexes))
		unanswered := fmt.Errorf("%w: %s does not answer", proxmox.ErrNodeUnreachable, node)
		for _, i := range indexes {
			readings[i].err = unanswered
			queue <- i
		}
		close(queue)
		for range min(readsPerNode, len(indexes)) {
			wg.Go(func() {
				for i := range queue {
					limited, cancel := context.WithTimeout(ctx, timeout)
					readings[i].value, readings[i].err = read(limited, items[i])
					cancel()
					if isDeadNode(readings[i].err) {
						return
					}
				}
			})
		}
	}
	wg.Wait()
	return readings
}

func nodeOfRef(ref proxmox.VMRef) string { return ref.Node }

func nodeOfRow(row proxmox.GuestResource) string { return row.Node }

func nodeOfStorage(s proxmox.StorageResource) string { return s.Node }

func (p *Provisioner) readGuests(ctx context.Context, l *listing, refs []proxmox.VMRef, timeout time.Duration) []reading[*vmRecord] {
	return readEach(ctx, refs, nodeOfRef, timeout, func(ctx context.Context, ref proxmox.VMRef) (*vmRecord, error) {
		row, _ := l.guest(ref.ID)
		return p.readRow(ctx, row)
	})
}

func nodeRefs(nodes []string) []proxmox.VMRef {
	refs := make([]proxmox.VMRef, len(nodes))
	for i, node := range nodes {
		refs[i].Node = node
	}
	return refs
}

// readKey names a read that calls share.
type readKey struct{ kind, node, name string }

// typedKey keeps the results of different types apart.
type typedKey[T any] readKey

// sharedRead is the latest result of one read.
type sharedRead[T any] struct {
	reading[T]
	busy semaphore
	asOf generation
	at   time.Time
}

// readShared returns a result that was read after since. A slow read holds up only the calls that need the same.
func readShared[T any](ctx context.Context, v *clusterReads, key readKey, since generation, read func() (T, error)) (T, error) {
	return share(ctx, v, key, since, v.now, read)
}

// readForListing is readShared for a result that also depends on the listing, and so is only as new as that.
func readForListing[T any](ctx context.Context, v *clusterReads, key readKey, l *listing, read func() (T, error)) (T, error) {
	return share(ctx, v, key, l.began, func() generation { return l.began }, read)
}

func share[T any](ctx context.Context, v *clusterReads, key readKey, since generation, asOf func() generation, read func() (T, error)) (value T, err error) {
	entry, _ := v.shared.LoadOrStore(typedKey[T](key), &sharedRead[T]{busy: newSemaphore(1)})
	s := entry.(*sharedRead[T])
	if err := s.busy.acquire(ctx); err != nil {
		return value, err
	}
	defer s.busy.release()
	if s.asOf >= since && time.Since(s.at) < sharedTTL {
		return s.value, s.err
	}
	began := asOf()
	value, err = read()
	if ctx.Err() != nil { // which is no answer for other calls
		return value, ctx.Err()
	}
	s.value, s.err, s.asOf, s.at = value, err, began, time.Now()
	return value, err
}
