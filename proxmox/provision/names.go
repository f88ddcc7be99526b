package provision

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Range is a span of VMIDs, both ends included. The zero value stands for 100000 to 999999, clear of the IDs that
// people hand out.
type Range struct {
	First, Last int // the lowest and the highest ID
}

const (
	lowestVMID, highestVMID   = 100, 999_999_999
	defaultFirst, defaultLast = 100_000, 999_999
)

// String returns the range as "100-199".
func (r Range) String() string {
	r = r.orDefault()
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

func (r Range) orDefault() Range { return cmp.Or(r, Range{defaultFirst, defaultLast}) }

var notInHostName = regexp.MustCompile(`[^a-z0-9]+`)

// UniqueName makes a VM's or a group's name from any text and what it is unique within, such as a Kubernetes object's
// name and its namespace. The result is one DNS label that begins like name, and is the same in every release.
func UniqueName(name string, scope ...string) string {
	label := strings.Trim(notInHostName.ReplaceAllString(strings.ToLower(name), "-"), "-")
	label = strings.TrimSuffix(label[:min(len(label), 50)], "-")
	return strings.TrimPrefix(label+"-"+stored.Fingerprint(append([]string{name}, scope...)...), "-")
}
