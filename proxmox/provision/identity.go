package provision

import (
	"crypto/sha256"
	"encoding/hex"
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
