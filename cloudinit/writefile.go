package cloudinit

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"log/slog"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"
)

// WriteFile is a file to write in the guest.
type WriteFile struct {
	// Path is absolute. Missing directories are created.
	Path string
	// Content arrives byte for byte, and may be binary.
	Content []byte
	// Mode is 0o644 when 0.
	Mode fs.FileMode
	// Owner is "user" or "user:group", and root when empty. A user from [Config.Users] needs Defer.
	Owner string
	// Append adds to the file instead of replacing it.
	Append bool
	// Defer writes the file after users are created and packages installed.
	Defer bool
}

func (w WriteFile) node(p problems) node {
	name := strings.TrimSpace(w.Path)
	if !path.IsAbs(name) || strings.HasSuffix(name, "/") {
		p.add("Path", "is not the absolute path of a file; give one such as /etc/motd")
	}
	p.oneLine("Path", name)
	m := mapping{{"path", text(name)}}
	if isBinary(w.Content) {
		m.setText("encoding", "b64")
		m.setText("content", base64.StdEncoding.EncodeToString(w.Content))
	} else {
		m.set("content", text(w.Content))
	}
	m.setText("permissions", permissions(p, w.Mode))
	m.setText("owner", p.word("Owner", w.Owner))
	m.setTrue("append", w.Append)
	m.setTrue("defer", w.Defer)
	return m
}

func isBinary(content []byte) bool {
	return !utf8.Valid(content) ||
		bytes.ContainsFunc(content, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
}

// permissions takes the special bits both as Go spells them and as chmod does.
func permissions(p problems, mode fs.FileMode) string {
	if mode == 0 {
		return ""
	}
	for i, flag := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if mode&flag != 0 {
			mode = mode&^flag | 0o1000<<i
		}
	}
	if mode > 0o7777 {
		p.add("Mode", "holds more than permissions; give a value such as 0o644")
	}
	return fmt.Sprintf("%04o", uint32(mode))
}

// Format prints a summary without the content, whatever the verb.
func (w WriteFile) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "cloudinit.WriteFile{%q, %d bytes}", w.Path, len(w.Content))
}

// LogValue returns the summary of [WriteFile.Format].
func (w WriteFile) LogValue() slog.Value { return summary(w) }
