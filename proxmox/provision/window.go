package provision

import (
	"cmp"
	"encoding/binary"
	"fmt"
)

// Range is a span of VMIDs, both ends included. The zero value stands for 100000 to 999999, clear of the IDs that
// people hand out.
type Range struct {
	First, Last int
}

const (
	lowestVMID, highestVMID   = 100, 999_999_999
	defaultFirst, defaultLast = 100_000, 999_999

	// A window has at least windowSize IDs. In a crowded range it goes on until windowFree of them are free, so that
	// it still reaches a VM after others before it were destroyed.
	windowSize, windowFree = 8, 3
)

// String returns the range as "100-199".
func (r Range) String() string {
	r = r.orDefault()
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

func (r Range) orDefault() Range { return cmp.Or(r, Range{defaultFirst, defaultLast}) }

// window lists the IDs where an identity's VM is sought and made, in order. Rivals and reruns get the same list, so
// they aim at the same ID and Proxmox picks one winner. The starting point is a stored format.
func (r Range) window(id identity, taken func(vmid int) bool) []int {
	r = r.orDefault()
	size := r.Last - r.First + 1
	start := id.offset(size)

	var ids []int
	for free := 0; len(ids) < size && (len(ids) < windowSize || free < windowFree); {
		vmid := r.First + (start+len(ids))%size
		ids = append(ids, vmid)
		if !taken(vmid) {
			free++
		}
	}
	return ids
}

// near reports whether a VMID is among the first of an identity's window.
func (r Range) near(id identity, vmid int) bool {
	r = r.orDefault()
	size := r.Last - r.First + 1
	return r.First <= vmid && vmid <= r.Last && (vmid-r.First-id.offset(size)+size)%size < windowSize
}

func (id identity) offset(size int) int {
	sum := digest(id.owner, id.name)
	return int(binary.BigEndian.Uint64(sum[:]) % uint64(size))
}
