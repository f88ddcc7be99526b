package transport

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// Fingerprint is the SHA-256 of a certificate. The zero value means none.
type Fingerprint [sha256.Size]byte

// ParseFingerprint reads hex digits in either case, with or without colons, also as openssl prints them.
func ParseFingerprint(text string) (Fingerprint, error) {
	digits := Trim(text)
	digits = strings.ToLower(digits[strings.LastIndexByte(digits, '=')+1:])
	digits = strings.NewReplacer("sha256:", "", ":", "", " ", "").Replace(digits)
	sum, err := hex.DecodeString(digits)
	if err != nil || len(sum) != sha256.Size {
		return Fingerprint{}, fmt.Errorf("fingerprint %q is not a SHA-256: it needs 32 pairs of hex digits", text)
	}
	return Fingerprint(sum), nil
}

// IsZero reports whether there is no fingerprint.
func (f Fingerprint) IsZero() bool { return f == Fingerprint{} }

// String spells the fingerprint as Proxmox does.
func (f Fingerprint) String() string { return strings.ReplaceAll(fmt.Sprintf("% X", f[:]), " ", ":") }
