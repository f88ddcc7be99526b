package stored

import "encoding/binary"

// A window has at least windowSize IDs. In a crowded range it goes on until windowFree of them are free, so that it
// still reaches a guest after others before it were destroyed.
const windowSize, windowFree = 8, 3

// Range is a span of VMIDs, both ends included.
type Range struct {
	First, Last int
}

func (r Range) size() int { return r.Last - r.First + 1 }

// Window lists the IDs where an identity's guest is sought and made, in order. Every process gets the same list, so
// they aim at the same ID and Proxmox picks one winner.
func (r Range) Window(id Identity, taken func(vmid int) bool) []int {
	start := id.offset(r.size())
	var ids []int
	for free := 0; len(ids) < r.size() && (len(ids) < windowSize || free < windowFree); {
		vmid := r.First + (start+len(ids))%r.size()
		ids = append(ids, vmid)
		if !taken(vmid) {
			free++
		}
	}
	return ids
}

func (id Identity) offset(size int) int {
	sum := hash(id.Owner, id.Name)
	return int(binary.BigEndian.Uint64(sum[:]) % uint64(size))
}
