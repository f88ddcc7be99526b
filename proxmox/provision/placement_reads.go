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
	nodeTimeout   = 10 * time.Second
	parallelReads = 8
	// readsPerNode is how many reads go to one node at once.
	readsPerNode = 4
)

func isDeadNode(err error) bool {
	return errors.Is(err, proxmox.ErrNodeUnreachable) || errors.Is(err, context.DeadlineExceeded)
}

// reading is the outcome of one read.
type reading[T any] struct {
	value T
	err   error
}

// readAll reads something of each VM, or of each node where the ID is 0. Nodes are read side by side, and one that does
// not answer costs the timeout once, however many reads it has.
func readAll[T any](ctx context.Context, refs []proxmox.VMRef, timeout time.Duration,
	read func(context.Context, proxmox.VMRef) (T, error),
) []reading[T] {
	readings := make([]reading[T], len(refs))
	byNode := map[string][]int{}
	for i, ref := range refs {
		byNode[ref.Node] = append(byNode[ref.Node], i)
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
					readings[i].value, readings[i].err = read(limited, refs[i])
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

func (p *Provisioner) readVMs(ctx context.Context, refs []proxmox.VMRef, timeout time.Duration) []reading[*vmRecord] {
	return readAll(ctx, refs, timeout, func(ctx context.Context, ref proxmox.VMRef) (*vmRecord, error) {
		return p.readVM(ctx, ref, "")
	})
}

func nodeRefs(nodes []string) []proxmox.VMRef {
	refs := make([]proxmox.VMRef, len(nodes))
	for i, node := range nodes {
		refs[i].Node = node
	}
	return refs
}

// silence remembers the VMs and nodes that did not answer, so that the next placement need not wait for them too.
type silence struct {
	mu    sync.Mutex
	since map[proxmox.VMRef]time.Time
}

func (s *silence) note(ref proxmox.VMRef, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !isDeadNode(err):
		delete(s.since, ref)
	case s.since == nil:
		s.since = map[proxmox.VMRef]time.Time{ref: time.Now()}
	default:
		s.since[ref] = time.Now()
	}
}

// split sorts out those that were silent a moment ago.
func (s *silence) split(refs []proxmox.VMRef) (answering, silent []proxmox.VMRef) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ref := range refs {
		if at, ok := s.since[ref]; ok && time.Since(at) < deviceTTL {
			silent = append(silent, ref)
		} else {
			answering = append(answering, ref)
		}
	}
	return answering, silent
}

// memo shares a read between the calls that have the same listing. A slow read holds up only those that need its key.
type memo[T any] struct {
	mu      sync.Mutex
	entries map[string]*memoEntry[T]
}

type memoEntry[T any] struct {
	busy  semaphore
	began generation
	reading[T]
}

func (m *memo[T]) get(ctx context.Context, l *listing, key string, read func() (T, error)) (value T, err error) {
	m.mu.Lock()
	if m.entries == nil {
		m.entries = map[string]*memoEntry[T]{}
	}
	if m.entries[key] == nil {
		m.entries[key] = &memoEntry[T]{busy: newSemaphore(1)}
	}
	e := m.entries[key]
	m.mu.Unlock()

	if err := e.busy.acquire(ctx); err != nil {
		return value, err
	}
	defer e.busy.release()
	if e.began >= l.began {
		return e.value, e.err
	}
	value, err = read()
	if ctx.Err() != nil {
		return value, ctx.Err()
	}
	e.began, e.value, e.err = l.began, value, err
	return value, err
}
