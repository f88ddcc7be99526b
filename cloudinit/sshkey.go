package cloudinit

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
	"unicode"
)

// authorizedKeys returns one entry for each key line of each file.
func authorizedKeys(p problems, files []string) (keys sequence) {
	for i, file := range files {
		lines, problem := publicKeys(file)
		if problem != "" {
			p.add(indexed("SSHAuthorizedKeys", i), "%s", problem)
		}
		keys = append(keys, texts(lines)...)
	}
	return keys
}

// publicKeys splits the text of an authorized_keys file into keys, or says what is wrong without quoting it.
func publicKeys(file string) (keys []string, problem string) {
	switch {
	case isPrivateKey(file):
		return nil, "is a private key; give the public one, which is in the .pub file"
	case isUTF16(file):
		return nil, "is UTF-16; save it as UTF-8"
	case strings.Contains(file, "BEGIN SSH2 PUBLIC KEY"):
		return nil, `is in the RFC 4716 form that PuTTY saves; convert it with "ssh-keygen -i -f FILE"`
	}
	for line := range strings.FieldsFuncSeq(file, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.TrimSpace(strings.TrimPrefix(line, byteOrderMark))
		if line == "" || line[0] == '#' {
			continue
		}
		if !isPublicKey(line) {
			return nil, `is not a whole SSH public key; give one line a key, such as "ssh-ed25519 AAAA... comment"`
		}
		keys = append(keys, line)
	}
	if len(keys) == 0 {
		return nil, "holds no key; give the text of a .pub file"
	}
	return keys, ""
}

func isPrivateKey(s string) bool {
	return strings.Contains(s, "PRIVATE KEY--") || strings.Contains(s, "PRIVATE KEY --") ||
		strings.Contains(s, "PuTTY-User-Key-File")
}

// isPublicKey looks for a type followed by a blob of that type. Options may come before them, and a comment after.
func isPublicKey(line string) bool {
	if strings.ContainsFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
		return false
	}
	fields := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	for i := 1; i < len(fields); i++ {
		if blob, err := base64.StdEncoding.DecodeString(fields[i]); err == nil && isKeyBlob(fields[i-1], blob) {
			return true
		}
	}
	return false
}

// isKeyBlob checks that blob is a run of length-prefixed fields that opens with keyType, which a cut key is not.
func isKeyBlob(keyType string, blob []byte) bool {
	fields := 0
	for ; len(blob) > 0; fields++ {
		if len(blob) < 4 || uint64(binary.BigEndian.Uint32(blob)) > uint64(len(blob)-4) {
			return false
		}
		end := 4 + int(binary.BigEndian.Uint32(blob))
		if fields == 0 && string(blob[4:end]) != keyType {
			return false
		}
		if strings.Contains(keyType, "-cert-") { // a certificate has bare numbers among its fields
			return true
		}
		blob = blob[end:]
	}
	return fields >= 2
}
