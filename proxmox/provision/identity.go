package provision

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

// identity is what makes a VM the same VM from one run to the next. Both parts are normalised.
type identity struct {
	owner, name string
}

// normalise makes "Prod " and "prod" one owner, name or group: tags and host names know no letter case either.
func normalise(label string) string {
	return strings.ToLower(strings.TrimSpace(label))
}

// digest hashes parts so that no two lists of them run together.
func digest(parts ...string) [sha256.Size]byte {
	h := sha256.New()
	for _, part := range parts {
		sum := sha256.Sum256([]byte(part))
		h.Write(sum[:])
	}
	return [sha256.Size]byte(h.Sum(nil))
}

// fingerprint is the short form of digest that marks and file names hold.
func fingerprint(parts ...string) string {
	sum := digest(parts...)
	return hex.EncodeToString(sum[:6])
}

var notInHostName = regexp.MustCompile(`[^a-z0-9]+`)

// UniqueName makes a VM's or a group's name from any text and what it is unique within, such as a Kubernetes object's
// name and its namespace. The result is one DNS label that begins like name, and is the same in every release.
func UniqueName(name string, scope ...string) string {
	label := strings.Trim(notInHostName.ReplaceAllString(strings.ToLower(name), "-"), "-")
	label = strings.TrimSuffix(label[:min(len(label), 50)], "-")
	return strings.TrimPrefix(label+"-"+fingerprint(append([]string{name}, scope...)...), "-")
}
