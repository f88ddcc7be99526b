package wire

import (
	"crypto/rand"
	"io"
	"strings"

	"github.com/pvekit/pvekit/internal/transport"
)

// FileStream frames a file in the one shape that the server's parser always takes: a single part named "filename"
// whose headers come in one write, an unquoted boundary, and no line end after the last boundary, which could start
// a second task that deletes the file. The other fields go in the query, where their order does not matter.
//
// The name must hold no quote or line end. Open is called for each attempt.
func FileStream(name string, size int64, open func() io.Reader) *transport.Stream {
	boundary := rand.Text()
	head := "--" + boundary + "\r\n" +
		`Content-Disposition: form-data; name="filename"; filename="` + name + "\"\r\n" +
		"Content-Type: application/octet-stream\r\n\r\n"
	tail := "\r\n--" + boundary + "--"
	return &transport.Stream{
		ContentType: "multipart/form-data; boundary=" + boundary,
		Length:      int64(len(head)) + size + int64(len(tail)),
		Open:        func() io.Reader { return io.MultiReader(strings.NewReader(head), open(), strings.NewReader(tail)) },
	}
}
