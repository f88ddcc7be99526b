package proxmoxtest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"time"
)

// The limits of the real server's connections.
const (
	idleLimit      = 5 * time.Second
	forwardLimit   = 30 * time.Second
	maxRequests    = 100
	maxHeaderLines = 64
	maxHeaderBytes = 8 << 10
	maxRequestHead = 64 << 10
)

// connection is a client's connection to a node. It writes its own responses, since Proxmox puts the error message in
// the reason phrase and net/http cannot.
type connection struct {
	c    *Cluster
	node *node
	// conn is raw with its encryption, if any.
	conn, raw net.Conn
	in        *bufio.Reader
	// readTimeout is how long a read waits, and allowance how much more may be read.
	readTimeout time.Duration
	allowance   int64
}

func (c *Cluster) serve(n *node, conn, raw net.Conn) {
	cn := &connection{c: c, node: n, conn: conn, raw: raw, readTimeout: idleLimit}
	cn.in = bufio.NewReader(cn)
	for count := 1; ; count++ {
		cn.allowance = maxRequestHead
		req, err := http.ReadRequest(cn.in)
		if err != nil || headerTooLarge(req.Header) {
			return
		}
		cn.allowance = math.MaxInt64
		x := &exchange{connection: cn, http: req, last: req.Close || count == maxRequests}
		if !x.run() {
			return
		}
	}
}

func headerTooLarge(header http.Header) bool {
	lines, size := 1, 0 // ReadRequest has taken Host out
	for name, values := range header {
		for _, value := range values {
			lines++
			size += len(name) + len(": ") + len(value)
		}
	}
	return lines >= maxHeaderLines || size >= maxHeaderBytes
}

// Read gives up on a silent client.
func (cn *connection) Read(p []byte) (int, error) {
	if cn.allowance <= 0 {
		return 0, io.ErrShortBuffer
	}
	var deadline time.Time
	if cn.readTimeout > 0 {
		deadline = time.Now().Add(cn.readTimeout)
	}
	if err := cn.conn.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	n, err := cn.conn.Read(p)
	cn.allowance -= int64(n)
	return n, err
}

// pause waits outside the cluster's lock, and reports false when the cluster was closed meanwhile.
func (c *Cluster) pause(d time.Duration) bool {
	if d <= 0 {
		return true
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-c.closed:
		return false
	}
}

// reply is a response. The zero value closes the connection without one.
type reply struct {
	status int
	reason string
	body   []byte
	isJSON bool
	delay  time.Duration
	// takeover is set in place of the rest when the handler wants the connection.
	takeover takeover
}

// dataReply encodes a handler's result. A json.RawMessage is trusted, so that a long list costs one copy.
func dataReply(data any, beside object) reply {
	if take, ok := data.(takeover); ok {
		return reply{status: http.StatusSwitchingProtocols, reason: "Switching Protocols", takeover: take}
	}
	rep := reply{status: http.StatusOK, reason: "OK", isJSON: true}
	if raw, ok := data.(json.RawMessage); ok {
		rep.body = bytes.Join([][]byte{[]byte(`{"data":`), raw, []byte(`}`)}, nil)
		return rep
	}
	if beside == nil {
		beside = object{}
	}
	beside["data"] = data
	rep.body = encodeJSON(beside)
	return rep
}

func encodeJSON(value any) []byte {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // the simulator's own maps, lists and scalars cannot fail
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

func firstLine(message string) string {
	if end := strings.IndexAny(message, "\r\n"); end >= 0 {
		return message[:end]
	}
	return message
}

// errorReply is how a handler's failure is sent.
func (c *Cluster) errorReply(err error) reply {
	e, ok := errors.AsType[*apiError](err)
	if !ok || e.Error() != err.Error() {
		e = &apiError{status: http.StatusInternalServerError, message: err.Error() + "\n"}
	}
	body := object{"data": nil}
	if !c.bareErrors {
		body["message"] = e.message
	}
	if e.fields != nil {
		body["errors"] = e.fields
	}
	return reply{status: e.status, reason: firstLine(e.message), body: encodeJSON(body), isJSON: true}
}

// plainReply is a failure that the HTTP server raises before any handler runs.
func (c *Cluster) plainReply(status int, message string) reply {
	rep := reply{status: status, reason: firstLine(message)}
	if !c.bareErrors {
		rep.body = []byte(message)
	}
	return rep
}

func (cn *connection) write(rep reply, keepAlive bool) error {
	var out bytes.Buffer
	fmt.Fprintf(&out, "HTTP/1.1 %d %s\r\nCache-Control: max-age=0\r\nPragma: no-cache\r\nServer: pve-api-daemon/3.0\r\n",
		rep.status, rep.reason)
	fmt.Fprintf(&out, "Date: %s\r\nContent-Length: %d\r\n", time.Now().UTC().Format(http.TimeFormat), len(rep.body))
	if rep.isJSON {
		out.WriteString("Content-Type: application/json;charset=UTF-8\r\n")
	}
	if keepAlive {
		out.WriteString("Connection: Keep-Alive\r\n\r\n")
	} else {
		out.WriteString("Connection: close\r\n\r\n")
	}
	// One write for a short reply, and no copy of a long one.
	head := min(len(rep.body), 8<<10)
	out.Write(rep.body[:head])
	_, err := cn.conn.Write(out.Bytes())
	if err == nil && head < len(rep.body) {
		_, err = cn.conn.Write(rep.body[head:])
	}
	return err
}

// linger takes in as much of an unread body as a socket's buffers would. Closing over it would reset the connection
// and could cost the client the reply.
func (cn *connection) linger(body io.Reader) {
	cn.readTimeout = 100 * time.Millisecond
	_, _ = io.CopyN(io.Discard, body, 1<<20)
}
