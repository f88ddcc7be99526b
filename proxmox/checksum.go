package proxmox

import (
	"encoding/hex"
	"strings"

	"github.com/pvekit/pvekit/internal/transport"
)

// Checksum is the digest of a file in hex: MD5, SHA-1, SHA-224, SHA-256, SHA-384 or SHA-512, which its length tells
// apart. It may have a prefix such as "sha256:", or be a line that sha256sum printed. Empty means none.
type Checksum string

var checksumAlgorithms = map[int]string{16: "md5", 20: "sha1", 28: "sha224", 32: "sha256", 48: "sha384", 64: "sha512"}

// ParseChecksum checks a digest, and returns it as bare hex in lower case.
func ParseChecksum(text string) (Checksum, error) {
	words := strings.Fields(strings.ToLower(transport.Trim(text)))
	if len(words) == 0 {
		return "", nil
	}
	i := strings.IndexByte(words[0], ':')
	named, digits := strings.ReplaceAll(words[0][:max(i, 0)], "-", ""), words[0][i+1:]
	sum, err := hex.DecodeString(digits)
	algorithm := checksumAlgorithms[len(sum)]
	switch {
	case err != nil || algorithm == "":
		return "", invalidf("checksum %.150q is not an MD5, SHA-1 or SHA-2 digest in hex", text)
	case named != "" && named != algorithm:
		return "", invalidf("checksum %.150q has the length of %s", text, algorithm)
	}
	return Checksum(digits), nil
}

// addTo sets the two parameters that carry a checksum.
func (c Checksum) addTo(f form) error {
	digits, err := ParseChecksum(string(c))
	f.text("checksum", string(digits)).text("checksum-algorithm", checksumAlgorithms[len(digits)/2])
	return err
}
