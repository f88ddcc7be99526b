package proxmoxtest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// uploadStorage returns the storage that the request uploads to, if it is an upload.
func (x *exchange) uploadStorage() (string, bool) {
	if x.http.Method != http.MethodPost || !strings.HasSuffix(x.path, "/upload") {
		return "", false
	}
	parts := strings.Split(x.path, "/")
	if len(parts) != 6 || parts[1] != "nodes" || parts[3] != "storage" {
		return "", false
	}
	return parts[4], true
}

// uploadParser reads a multipart body with the faults of the real parser. It takes three text fields, in one order.
// After the file's header, everything up to the closing boundary is the file.
type uploadParser struct {
	*exchange
	boundary string
	// pending is read and not yet parsed, and left is how much of the body is still to come.
	pending []byte
	left    int64
}

// uploadError is a reply that ends the parsing.
type uploadError struct{ reply }

func (e uploadError) Error() string { return e.reason }

func (x *exchange) receiveUpload() (refusal reply, ok bool) {
	kind, boundary := parseContentType(x.http.Header.Get("Content-Type"))
	if kind != "multipart/form-data" || boundary == "" || x.values["tmpfilename"] != nil {
		_, _ = io.Copy(io.Discard, x.in) // no answer, until the idle timer closes the connection
		return reply{}, false
	}
	p := &uploadParser{exchange: x, boundary: "--" + boundary, left: x.http.ContentLength}
	p.pending = make([]byte, 0, min(p.left, 128*kib))
	err := p.readFields()
	if err == nil {
		err = p.readFile()
	}
	failure, _ := errors.AsType[uploadError](err)
	return failure.reply, err == nil
}

func (p *uploadParser) die(message string, line, oldLine int) error {
	status := http.StatusInternalServerError
	if p.c.bareErrors {
		status, line = http.StatusNotImplemented, oldLine
	}
	message = fmt.Sprintf("%s at /usr/share/perl5/PVE/APIServer/AnyEvent.pm line %d.\n", message, line)
	return uploadError{p.c.plainReply(status, message)}
}

// giveUp is the end of a body in which the parser finds nothing that it knows.
func (p *uploadParser) giveUp() error {
	if _, err := io.Copy(io.Discard, p.http.Body); err != nil {
		return err
	}
	return p.die("upload failed", 1367, 1310)
}

// fill reads once more from the connection.
func (p *uploadParser) fill() error {
	if p.left == 0 || len(p.pending) == cap(p.pending) {
		return p.giveUp()
	}
	n, err := p.http.Body.Read(p.pending[len(p.pending):cap(p.pending)])
	p.pending, p.left = p.pending[:len(p.pending)+n], p.left-int64(n)
	if n > 0 {
		return nil
	}
	return err
}

// fillWithin reports false when the client sends nothing for that long.
func (p *uploadParser) fillWithin(readTimeout time.Duration) (bool, error) {
	p.readTimeout = readTimeout
	_, err := p.in.Peek(1)
	if p.readTimeout = idleLimit; errors.Is(err, os.ErrDeadlineExceeded) {
		return false, nil
	}
	return true, p.fill()
}

func (p *uploadParser) drop(n int) { p.pending = p.pending[:copy(p.pending, p.pending[n:])] }

// skipTo consumes the body up to and including the mark, and returns what came before it.
func (p *uploadParser) skipTo(mark string) (string, error) {
	for {
		if before, _, found := bytes.Cut(p.pending, []byte(mark)); found {
			text := string(before)
			p.drop(len(before) + len(mark))
			return text, nil
		}
		if err := p.fill(); err != nil {
			return "", err
		}
	}
}

var (
	fileHeader  = regexp.MustCompile(`^\r?\nContent-Disposition: form-data; name="([^"]*)"; filename="([^"]+)"`)
	fieldHeader = regexp.MustCompile(`Content-Disposition: form-data; name="([^"]*)"\r?\n`)
	blankLine   = regexp.MustCompile(`\r?\n\r?\n`)
)

// readFields reads up to the first byte of the file.
func (p *uploadParser) readFields() error {
	if _, err := p.skipTo(p.boundary); err != nil {
		return err
	}
	expected := []string{"content", "checksum-algorithm", "checksum"}
	for {
		if m := fileHeader.FindSubmatch(p.pending); m != nil {
			return p.startFile(string(m[1]), string(m[2]), len(m[0]))
		}
		blank := blankLine.FindIndex(p.pending)
		if blank == nil {
			if err := p.fill(); err != nil {
				return err
			}
			continue
		}
		m := fieldHeader.FindSubmatch(p.pending[:blank[1]])
		if m == nil {
			return p.giveUp()
		}
		position := slices.Index(expected, string(m[1]))
		if position < 0 {
			return uploadError{reply{status: http.StatusBadRequest, reason: "Bad Request"}}
		}
		p.drop(blank[1])
		value, err := p.skipTo(p.boundary)
		if err != nil {
			return err
		}
		p.values[expected[position]], expected = []string{strings.TrimSpace(value)}, expected[position+1:]
	}
}

// startFile skips the rest of the file's header. If the client pauses in it, that rest becomes part of the file.
func (p *uploadParser) startFile(field, name string, length int) error {
	if field != "filename" {
		return p.die(fmt.Sprintf("wrong field name '%s' for file upload, expected 'filename'", field), 1322, 1265)
	}
	p.values["filename"] = []string{strings.TrimSpace(name)}
	p.drop(length)
	for {
		if blank := blankLine.FindIndex(p.pending); blank != nil {
			p.drop(blank[1])
			return nil
		}
		if prompt, err := p.fillWithin(50 * time.Millisecond); !prompt || err != nil {
			return err
		}
	}
}

func (p *uploadParser) readFile() error {
	algorithm := append(p.values["checksum-algorithm"], "")[0]
	file := newSpool(algorithm, p.left+int64(len(p.pending)))
	closing := []byte(p.boundary + "--")
	for {
		if data, _, found := bytes.Cut(p.pending, closing); found {
			if line, ended := bytes.CutSuffix(data, []byte("\n")); ended {
				data = bytes.TrimSuffix(line, []byte("\r"))
			}
			file.add(data)
			break
		}
		if safe := len(p.pending) - len(closing) - len("\r\n"); safe > 0 {
			file.add(p.pending[:safe])
			p.drop(safe)
		}
		if err := p.fill(); err != nil {
			return err
		}
	}
	// The real parser starts the handler at the closing boundary, and again if more arrives while it runs.
	if p.drop(len(p.pending)); p.left > 0 {
		file.twice, _ = p.fillWithin(min(100*time.Millisecond+p.timing.Relay, idleLimit))
	}
	p.upload = file
	return nil
}
