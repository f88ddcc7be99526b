package inventory

import (
	"sync"
	"time"
)

// settleTime is how long after a sign of change a guest is read in every round, and not served from memory. Proxmox
// logs an update before it makes it.
const settleTime = 15 * time.Second

// guestStore is what the watch has read of single guests. Only the watch fills it.
type guestStore struct {
	mu       sync.Mutex
	watching bool
	// until is when the watch's last good round stops counting. A watch that fails or is held up leaves no old answers.
	until   time.Time
	entries map[int]*entry
}

type entry struct {
	read      *reading  // nil until a read has succeeded, and after one has failed
	settledAt time.Time // a read that began before this may have missed a change
}

// reading is one read of a guest. It is never changed.
type reading struct {
	node           string
	vm             *VM // or else
	container      *Container
	state          guestState
	began, expires time.Time
}

// guestState is what counts as a change of a guest that was read. The digest covers all of its config.
type guestState struct {
	digest, power, ha string
}

func (e *entry) settled() bool { return e.read != nil && !e.read.began.Before(e.settledAt) }

// begin claims the store for a watch.
func (s *guestStore) begin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watching {
		return false
	}
	s.watching, s.entries = true, map[int]*entry{}
	return true
}

func (s *guestStore) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watching, s.until, s.entries = false, time.Time{}, nil
}

func (s *guestStore) trustUntil(t time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.until = t
}

// current reports whether a watch is keeping up.
func (s *guestStore) current() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().Before(s.until)
}

// held returns what may be served from memory, or nil.
func (s *guestStore) held(node string, vmid int) *reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, now := s.entries[vmid], time.Now()
	if e == nil || !e.settled() || e.read.node != node || !now.Before(s.until) || !now.Before(e.read.expires) {
		return nil
	}
	return e.read
}

func (s *guestStore) settled(vmid int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[vmid]
	return e != nil && e.settled()
}

func (s *guestStore) unsettle(vmid int) {
	s.edit(vmid, func(e *entry) { e.settledAt = time.Now().Add(settleTime) })
}

func (s *guestStore) put(vmid int, r *reading) {
	s.edit(vmid, func(e *entry) { e.read = r })
}

func (s *guestStore) edit(vmid int, edit func(*entry)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.watching {
		return
	}
	if s.entries[vmid] == nil {
		s.entries[vmid] = &entry{}
	}
	edit(s.entries[vmid])
}

// keepOnly drops the guests that are no longer watched. One that has just been forgotten may be about to be listed.
func (s *guestStore) keepOnly(watched map[int]*watched) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for vmid, e := range s.entries {
		if watched[vmid] == nil && (e.read != nil || time.Now().After(e.settledAt)) {
			delete(s.entries, vmid)
		}
	}
}
