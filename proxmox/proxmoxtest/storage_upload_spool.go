package proxmoxtest

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"hash"
	"path"
	"regexp"
	"strings"
)

// keptBytes is the size up to which an uploaded file's contents are kept.
const keptBytes = 4 * mib

// spool is a file on its way to a storage.
type spool struct {
	// data is the whole file, or only its head when the file is too large to keep.
	data []byte
	keep int64
	size int64

	algorithm string
	hash      hash.Hash
	// twice says that bytes came after the closing boundary, which starts a second task.
	twice bool
}

// newSpool takes an upper bound of the file's size.
func newSpool(algorithm string, bound int64) *spool {
	s := &spool{algorithm: algorithm, hash: newHash(algorithm), keep: bound}
	if bound > keptBytes+4*kib {
		s.keep = 512
	}
	s.data = make([]byte, 0, s.keep)
	return s
}

// spoolOf wraps a file that is in memory already.
func spoolOf(algorithm string, data []byte) *spool {
	s := &spool{algorithm: algorithm, hash: newHash(algorithm), data: data}
	s.add(data)
	return s
}

func newHash(algorithm string) hash.Hash {
	switch algorithm {
	case "md5":
		return md5.New()
	case "sha1":
		return sha1.New()
	case "sha224":
		return sha256.New224()
	case "sha256":
		return sha256.New()
	case "sha384":
		return sha512.New384()
	case "sha512":
		return sha512.New()
	}
	return nil
}

func (s *spool) add(data []byte) {
	if room := s.keep - s.size; room > 0 {
		s.data = append(s.data, data[:min(room, int64(len(data)))]...)
	}
	if s.size += int64(len(data)); s.hash != nil {
		s.hash.Write(data)
	}
}

func (s *spool) checksum() string { return hex.EncodeToString(s.hash.Sum(nil)) }

// verify compares the file with the checksum that the request gave, if it gave one.
func (s *spool) verify(w *worker, expected string) error {
	if s.hash == nil {
		return nil
	}
	if got := s.checksum(); !strings.EqualFold(got, expected) {
		w.logf("calculating checksum...")
		return failf("checksum mismatch: got '%s' != expect '%s'", got, expected)
	}
	w.logf("calculating checksum...OK, checksum verified")
	return nil
}

// fill gives the volume the file's size and contents. It fails for an image that is not of the format in its name.
func (s *spool) fill(w *worker, v *volume, temporary string) error {
	var ok bool
	if v.virtualSize, ok = imageSize(v.format, s.data, s.size); !ok {
		w.logf("command '/usr/bin/qemu-img info '--output=json' %s -f %s' failed: exit code 1", temporary, v.format)
		return failf("qemu-img: Could not open '%s': Image is not in %s format", temporary, v.format)
	}
	v.size, v.used = s.size, (s.size+4095)/4096*4096
	if int64(len(s.data)) == s.size {
		v.data = s.data
	}
	if s.algorithm == "sha256" {
		v.sha256 = s.checksum()
	} else if v.data != nil {
		v.sha256 = spoolOf("sha256", v.data).checksum()
	}
	return nil
}

// storeFile puts a file on its storage if there is room, counting that of the file that it replaces.
func (v *volume) storeFile() bool {
	if v.remove(); v.used > v.storage.SizeBytes-v.storage.used(v.node) {
		return false
	}
	v.store()
	return true
}

var (
	unsafeInFileName = regexp.MustCompile(`[^a-zA-Z0-9_.-]`)
	uploadableName   = regexp.MustCompile(
		`^(?:iso/.+\.(?i:iso|img)|vztmpl/.+\.tar(?:\.(?:gz|xz|zst|bz2))?|import/.+\.(?:ova|qcow2|raw|vmdk))$`)
)

func safeFileName(name string) string {
	return unsafeInFileName.ReplaceAllString(name[strings.LastIndexAny(name, `/\`)+1:], "_")
}

// incomingVolume is where an upload or a download goes, under the name that the server makes of the one given.
func (r *request) incomingVolume(node string, s *storage) (*volume, error) {
	content, name := r.text("content"), r.text("filename")
	name = content + "/" + safeFileName(name)
	switch {
	case uploadableName.MatchString(name) && (r.c.version == Version91 || path.Ext(name) != ".tar"):
		return s.parseVolume(node, name)
	case content == "import":
		return nil, badParam("filename", "invalid filename or wrong extension")
	}
	return nil, badParam("filename", "wrong file extension")
}

func fileParams() params {
	return params{
		"content":            enumParam("iso", "vztmpl", "import").required(),
		"filename":           stringParam().maxLen(255).required(),
		"checksum":           stringParam().requires("checksum-algorithm"),
		"checksum-algorithm": enumParam("md5", "sha1", "sha224", "sha256", "sha384", "sha512").requires("checksum"),
	}
}
