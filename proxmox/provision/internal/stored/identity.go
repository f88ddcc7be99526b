// Package stored holds every format that the provisioner leaves in a cluster or hands to its caller to keep: the owner
// mark, tags, the VMID window, file names and progress. Every later release must read them, so keys keep their
// spelling and fields are only added. docs/stored-formats.md describes them.
package stored

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Identity is what makes a guest the same guest from one call to the next. Both parts are normalised.
type Identity struct {
	Owner, Name string
}

// Normalise makes "Prod " and "prod" one owner, name or group: tags and host names know no letter case either.
func Normalise(label string) string {
	return strings.ToLower(strings.TrimSpace(label))
}

// hash sums parts so that no two lists of them run together.
func hash(parts ...string) [sha256.Size]byte {
	h := sha256.New()
	for _, part := range parts {
		sum := sha256.Sum256([]byte(part))
		h.Write(sum[:])
	}
	return [sha256.Size]byte(h.Sum(nil))
}

// Fingerprint is the short hash that marks and file names hold.
func Fingerprint(parts ...string) string {
	sum := hash(parts...)
	return hex.EncodeToString(sum[:6])
}
