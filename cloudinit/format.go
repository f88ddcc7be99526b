package cloudinit

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"unicode"
)

// Limits on what [Lint] and [Combine] read, and on what [Config.Render] writes. User-data that is only passed through
// is not held to them.
const (
	// maxUserDataBytes is the size of the largest user-data, after decompression. Aliases may expand it eightfold.
	maxUserDataBytes = 4 << 20
	// maxDepth is the deepest nesting of YAML lists and maps.
	maxDepth = 64
	// maxEntries is how many entries the YAML lists and maps of one user-data may have, in all its parts.
	maxEntries = 100_000
)

const (
	tooLarge       = "is larger than the limit of 4 MiB"
	tooDeep        = "is nested deeper than the limit of 64 levels"
	tooManyEntries = "has more than the limit of 100,000 entries in its lists and maps"
	byteOrderMark  = "\ufeff"
	jinjaHeader    = "## template: jinja"
	gzipMagic      = "\x1f\x8b"
	mimeWindow     = 4096 // how far cloud-init looks for MIME-Version
)

// format is a kind of user-data. The values read well in a sentence.
type format string

const (
	formatEmpty     format = "empty"
	formatConfig    format = "a cloud-config"
	formatJinja     format = "a jinja template"
	formatScript    format = "a script"
	formatOtherPart format = "another kind of cloud-init part"
	formatMIME      format = "a MIME message"
	formatIgnition  format = "an Ignition config"
	formatTalos     format = "a Talos machine config"
	formatForeign   format = "meant for another program than cloud-init"
	formatUnknown   format = "of no known format"
)

var (
	mimeStart  = regexp.MustCompile(`^(From .*\n)?[A-Za-z][A-Za-z0-9-]*:`)
	mimeHeader = regexp.MustCompile(`(?im)^(mime-version:|content-type:\s*multipart/)`)
	talosKey   = regexp.MustCompile(`(?m)^(machine:\s|apiVersion:\s+["']?v1alpha1)`)
)

// detect follows cloud-init, which skips blanks and ignores case.
func detect(data []byte) format {
	body := bytes.TrimLeftFunc(data, unicode.IsSpace)
	head := strings.ToLower(string(body[:min(len(body), 32)]))
	switch {
	case len(body) == 0:
		return formatEmpty
	case hasAnyPrefix(head, "#cloud-config-archive", "#cloud-config-jsonp", "#include", "#cloud-boothook", "#part-handler"):
		return formatOtherPart
	case hasAnyPrefix(head, "#cloud-config"):
		return formatConfig
	case hasAnyPrefix(head, jinjaHeader):
		return formatJinja
	case hasAnyPrefix(head, "#!"):
		return formatScript
	case hasAnyPrefix(head, "#ps1", "rem cmd", "<powershell>", "<script>", "#alpine-config", "[settings"):
		return formatForeign // cloudbase-init, tiny-cloud and Bottlerocket
	case head[0] == '{' && bytes.Contains(body, []byte(`"ignition"`)) && json.Valid(body):
		return formatIgnition
	case mimeStart.Match(body) && mimeHeader.Match(window(body)):
		return formatMIME
	case talosKey.Match(data):
		return formatTalos
	}
	return formatUnknown
}

func hasAnyPrefix(s string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(s, prefix) {
			return true
		}
	}
	return false
}

func window(data []byte) []byte { return data[:min(len(data), mimeWindow)] }

// readAsMIME reports whether cloud-init hands data to its MIME parser, whatever data is meant to be.
func readAsMIME(data []byte) bool {
	return bytes.Contains(bytes.ToLower(window(data)), []byte("mime-version:"))
}

func isUTF16(s string) bool { return hasAnyPrefix(s, "\xff\xfe", "\xfe\xff", "#\x00", "\x00#") }

func isASCII(data []byte) bool {
	return !bytes.ContainsFunc(data, func(r rune) bool { return r > unicode.MaxASCII })
}

// gunzip returns data itself unless it is compressed. It stops one byte past limit, for the caller to refuse.
func gunzip(data []byte, limit int) ([]byte, error) {
	if !bytes.HasPrefix(data, []byte(gzipMagic)) {
		return data, nil
	}
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, int64(limit)+1))
	}
	if err != nil {
		return nil, errors.New("is damaged gzip")
	}
	return data, nil
}
