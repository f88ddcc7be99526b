package proxmox

import (
	"context"
	"sync"
	"time"
)

// memo remembers look-ups for a while, and lets concurrent callers share one. Failures are shared but not kept.
// The first caller does the work under its own context, so no goroutine is left behind. The zero value is ready.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*memoEntry[V]
}

type memoEntry[V any] struct {
	done      chan struct{}
	value     V
	err       error
	abandoned bool      // its caller's context ended, which is no answer for the others
	expires   time.Time // guarded by the memo's mutex; zero while the look-up runs
}

func (m *memo[K, V]) get(ctx context.Context, key K, ttl time.Duration, load func() (V, error)) (V, error) {
	for {
		e, first := m.entry(key)
		if first {
			m.fill(ctx, e, ttl, load)
			return e.value, e.err
		}
		select {
		case <-e.done:
			if !e.abandoned {
				return e.value, e.err
			}
		case <-ctx.Done():
			var zero V
			return zero, ctx.Err()
		}
	}
}

func (m *memo[K, V]) entry(key K) (e *memoEntry[V], first bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.entries[key]; e != nil && (e.expires.IsZero() || time.Now().Before(e.expires)) {
		return e, false
	}
	if m.entries == nil {
		m.entries = map[K]*memoEntry[V]{}
	}
	m.entries[key] = &memoEntry[V]{done: make(chan struct{})}
	return m.entries[key], true
}

func (m *memo[K, V]) fill(ctx context.Context, e *memoEntry[V], ttl time.Duration, load func() (V, error)) {
	e.abandoned = true // stands if load panics
	defer func() {
		if e.abandoned || e.err != nil {
			ttl = 0
		}
		m.mu.Lock()
		e.expires = time.Now().Add(ttl)
		m.mu.Unlock()
		close(e.done)
	}()
	e.value, e.err = load()
	e.abandoned = ctx.Err() != nil
}

// put replaces what is remembered.
func (m *memo[K, V]) put(key K, value V, ttl time.Duration) {
	e := &memoEntry[V]{done: make(chan struct{}), value: value, expires: time.Now().Add(ttl)}
	close(e.done)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[K]*memoEntry[V]{}
	}
	m.entries[key] = e
}

// has reports whether something is remembered.
func (m *memo[K, V]) has(key K) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[key]
	return e != nil && time.Now().Before(e.expires)
}

// forget drops what is remembered. A look-up in progress is newer than the reason to forget, and stays.
func (m *memo[K, V]) forget(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.entries[key]; e != nil && !e.expires.IsZero() {
		delete(m.entries, key)
	}
}

// forgetAll drops everything, so that the next caller does not even share a look-up in progress.
func (m *memo[K, V]) forgetAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.entries)
}
