package transport

import (
	"context"
	"sync"
)

// slots caps the requests in flight for each node. Uploads queue apart, so that a long one holds up no poll.
type slots struct {
	size int

	mu     sync.Mutex
	queues map[queueKey]chan struct{}
}

type queueKey struct {
	node   string
	upload bool
}

func newSlots(size int) *slots { return &slots{size: size, queues: map[queueKey]chan struct{}{}} }

func (s *slots) acquire(ctx context.Context, req Request) (release func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	key := queueKey{req.Node, req.Stream != nil}
	s.mu.Lock()
	queue := s.queues[key]
	if queue == nil {
		queue = make(chan struct{}, s.size)
		s.queues[key] = queue
	}
	s.mu.Unlock()
	select {
	case queue <- struct{}{}:
		return func() { <-queue }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
