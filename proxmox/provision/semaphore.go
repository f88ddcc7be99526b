package provision

import "context"

// semaphore also serves as a mutex. Unlike sync.Mutex, it lets a waiter give up, and lets a fake clock move on.
type semaphore chan struct{}

func newSemaphore(n int) semaphore { return make(semaphore, n) }

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }

func (p *Provisioner) storageSemaphore(key string) semaphore {
	g, _ := p.storageSlots.LoadOrStore(key, newSemaphore(p.storageLimit))
	return g.(semaphore)
}

// takeTurn lets one call of the process at a time do what the key names. Call its function afterwards.
func (p *Provisioner) takeTurn(ctx context.Context, key string) (func(), error) {
	entry, _ := p.turns.LoadOrStore(key, newSemaphore(1))
	turn := entry.(semaphore)
	return turn.release, turn.acquire(ctx)
}
