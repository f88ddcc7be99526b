package provision

import (
	"sync"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// silentNodes remembers the VMs and nodes that did not answer, so that the next placement need not wait for them too.
type silentNodes struct {
	mu    sync.Mutex
	since map[proxmox.VMRef]time.Time
}

func (s *silentNodes) note(ref proxmox.VMRef, err error) {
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
func (s *silentNodes) split(refs []proxmox.VMRef) (answering, silent []proxmox.VMRef) {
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
