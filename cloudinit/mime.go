package cloudinit

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/textproto"
	"slices"
	"strings"
	"unicode"
)

const (
	maxParts     = 1000
	maxMIMEDepth = 8

	mediaConfig = "text/cloud-config"
	mediaJinja  = "text/jinja2"
	mediaPlain  = "text/plain" // cloud-init goes by the part's first line
)

var errBrokenMIME = errors.New("is a MIME message that cannot be read")

// part is one document of user-data, decoded.
type part struct {
	media  string
	header textproto.MIMEHeader
	body   []byte
	raw    bool // sent without base64 or quoted-printable
}

// format is what cloud-init takes the part for.
func (p part) format() format {
	switch p.media {
	case mediaConfig:
		return formatConfig
	case mediaJinja:
		return formatJinja
	case mediaPlain, "text/x-not-multipart":
		return detect(p.body)
	case "text/x-shellscript":
		if f := detect(p.body); f == formatConfig || f == formatJinja {
			return f
		}
		return formatScript
	}
	return formatOtherPart
}

// mimeReader flattens a message. room is what its parts may still take up, so that gzip parts cannot multiply it.
type mimeReader struct {
	parts []part
	room  int
}

func readMIME(data []byte) ([]part, error) {
	data = bytes.TrimSpace(data)
	if bytes.HasPrefix(data, []byte("From ")) { // the mailbox line that Python's email package writes
		_, data, _ = bytes.Cut(data, []byte("\n"))
	}
	body := bufio.NewReader(io.MultiReader(bytes.NewReader(data), strings.NewReader("\n")))
	header, err := textproto.NewReader(body).ReadMIMEHeader()
	if err != nil {
		return nil, errBrokenMIME
	}
	r := mimeReader{room: maxUserDataBytes}
	if err := r.entity(header, body, 0); err != nil {
		return nil, err
	}
	if len(r.parts) == 0 {
		return nil, errors.New("is a MIME message in which its boundary marks no part")
	}
	return r.parts, nil
}

func (r *mimeReader) entity(header textproto.MIMEHeader, body io.Reader, depth int) error {
	if len(r.parts) == maxParts || depth > maxMIMEDepth {
		return errors.New("is a MIME message beyond the limit of 1000 parts or 8 levels")
	}
	media, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if !strings.HasPrefix(media, "multipart/") {
		return r.leaf(part{media: media, header: header}, body)
	}
	parts := multipart.NewReader(body, params["boundary"])
	for {
		next, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) { // also without a closing boundary, which cloud-init does not miss
			return nil
		}
		if err != nil {
			return errBrokenMIME
		}
		if err := r.entity(next.Header, next, depth+1); err != nil {
			return err
		}
	}
}

func (r *mimeReader) leaf(p part, body io.Reader) error {
	data, err := io.ReadAll(body)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	switch strings.ToLower(p.header.Get("Content-Transfer-Encoding")) {
	case "base64":
		data, err = base64.StdEncoding.AppendDecode(nil, bytes.Map(withoutBlanks, data))
	case "quoted-printable":
		data, err = io.ReadAll(quotedprintable.NewReader(bytes.NewReader(data)))
	default:
		p.raw = true
	}
	if err != nil {
		return errBrokenMIME
	}
	if strings.Contains(p.media, "gzip") || strings.Contains(p.media, "gunzip") || strings.Contains(p.media, "compress") {
		if data, err = gunzip(data, r.room); err != nil {
			return err
		}
		p.media = ""
	}
	if p.media == "" {
		p.media = mediaPlain
	}
	p.body = data
	if r.room -= len(data); r.room < 0 {
		return errors.New(tooLarge)
	}
	r.parts = append(r.parts, p)
	return nil
}

func withoutBlanks(r rune) rune {
	if unicode.IsSpace(r) {
		return -1
	}
	return r
}

// writeMIME encodes every part as base64, since cloud-init drops a part with raw non-ASCII text. That also makes a
// fixed boundary safe: no line of base64 starts with a hyphen.
func writeMIME(parts []part) []byte {
	const boundary = "pvekit-part"
	var b bytes.Buffer
	b.WriteString("Content-Type: multipart/mixed; boundary=\"" + boundary + "\"\nMIME-Version: 1.0\n\n")
	for _, p := range parts {
		b.WriteString("--" + boundary + "\nContent-Type: " + p.media + "\nContent-Transfer-Encoding: base64\n")
		for _, name := range []string{"Content-Disposition", "Launch-Index", "Merge-Type", "X-Merge-Type"} {
			if value := p.header.Get(name); value != "" {
				b.WriteString(name + ": " + value + "\n")
			}
		}
		b.WriteByte('\n')
		for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, p.body), 76) {
			b.Write(line)
			b.WriteByte('\n')
		}
	}
	b.WriteString("--" + boundary + "--\n")
	return b.Bytes()
}
