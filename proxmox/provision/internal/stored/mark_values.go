package stored

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MACs are NICs' addresses by device number, as in "0-bc2411000001_1-bc2411000002".
type MACs string

// MACsOf writes the addresses down.
func MACsOf(macs map[int]net.HardwareAddr) MACs {
	var parts []string
	for _, i := range slices.Sorted(maps.Keys(macs)) {
		parts = append(parts, fmt.Sprintf("%d-%x", i, []byte(macs[i])))
	}
	return MACs(strings.Join(parts, "_"))
}

// Map reads them back, and leaves out what is damaged.
func (m MACs) Map() map[int]net.HardwareAddr {
	macs := map[int]net.HardwareAddr{}
	for part := range strings.SplitSeq(string(m), "_") {
		var i int
		var mac []byte
		if _, err := fmt.Sscanf(part, "%d-%x", &i, &mac); err == nil {
			macs[i] = mac
		}
	}
	return macs
}

// Shares reports whether any address is also among the others.
func (m MACs) Shares(others MACs) bool {
	for _, mac := range m.Map() {
		if strings.Contains(string(others), fmt.Sprintf("-%x", []byte(mac))) {
			return true
		}
	}
	return false
}

// Restarts lists restarts, the oldest first, each as the fingerprint of its change and its Unix time:
// "0a1b2c3d4e5f-1700000000_…".
type Restarts string

const maxRestarts = 8

type restart struct {
	change string
	at     time.Time
}

func (r Restarts) since(from time.Time) []restart {
	var list []restart
	for part := range strings.SplitSeq(string(r), "_") {
		change, text, _ := strings.Cut(part, "-")
		seconds, err := strconv.ParseInt(text, 10, 64)
		if at := time.Unix(seconds, 0); err == nil && !at.Before(from) {
			list = append(list, restart{change, at})
		}
	}
	return list
}

// Count is how often a change has caused a restart since a time.
func (r Restarts) Count(change string, from time.Time) int {
	return len(slices.DeleteFunc(r.since(from), func(other restart) bool { return other.change != change }))
}

// Last is when the latest began, or the zero time.
func (r Restarts) Last() time.Time {
	list := r.since(time.Time{})
	if len(list) == 0 {
		return time.Time{}
	}
	return list[len(list)-1].at
}

// With adds a restart, and drops those from before a time.
func (r Restarts) With(change string, now, from time.Time) Restarts {
	list := append(r.since(from), restart{change, now})
	var parts []string
	for _, one := range list[max(len(list)-maxRestarts, 0):] {
		parts = append(parts, fmt.Sprintf("%s-%d", one.change, one.at.Unix()))
	}
	return Restarts(strings.Join(parts, "_"))
}
