// Package memconn is a connection in memory whose waits a testing/synctest bubble can see.
//
// Unlike net.Pipe it has a buffer, as a socket does. Without one, two TLS peers that both write, such as an alert
// against a request, would block each other.
package memconn

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// capacity is how much a writer can be ahead of its reader.
const capacity = 256 << 10

// Pair returns the two ends of a connection to the address.
func Pair(server net.Addr) (clientEnd, serverEnd net.Conn) {
	up, down := newStream(), newStream()
	client := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	return &conn{in: down, out: up, local: client, remote: server}, &conn{in: up, out: down, local: server, remote: client}
}

// stream is one direction of a connection.
type stream struct {
	mu             sync.Mutex
	changed        *sync.Cond
	buffer         bytes.Buffer
	reader, writer end
}

type end struct {
	closed   bool
	deadline time.Time
}

func newStream() *stream {
	s := &stream{}
	s.changed = sync.NewCond(&s.mu)
	return s
}

func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// wait blocks until ready is true, the end is closed or its deadline has passed.
func (s *stream) wait(e *end, ready func() bool) error {
	for {
		switch {
		case e.closed:
			return net.ErrClosed
		case !e.deadline.IsZero() && !time.Now().Before(e.deadline):
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		case e.deadline.IsZero():
			s.changed.Wait()
		default:
			timer := time.AfterFunc(time.Until(e.deadline), func() { s.update(func() {}) })
			s.changed.Wait()
			timer.Stop()
		}
	}
}

type conn struct {
	in, out       *stream
	local, remote net.Addr
}

func (c *conn) Read(p []byte) (int, error) {
	s := c.in
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.wait(&s.reader, func() bool { return s.buffer.Len() > 0 || s.writer.closed }); err != nil {
		return 0, c.fail("read", err)
	}
	if s.buffer.Len() == 0 {
		return 0, io.EOF
	}
	s.changed.Broadcast()
	return s.buffer.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	s := c.out
	s.mu.Lock()
	defer s.mu.Unlock()
	written := 0
	for written < len(p) {
		if err := s.wait(&s.writer, func() bool { return s.buffer.Len() < capacity || s.reader.closed }); err != nil {
			return written, c.fail("write", err)
		}
		if s.reader.closed {
			return written, c.fail("write", syscall.EPIPE)
		}
		n := min(len(p)-written, capacity-s.buffer.Len())
		s.buffer.Write(p[written : written+n])
		written += n
		s.changed.Broadcast()
	}
	return written, nil
}

func (c *conn) fail(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.local, Addr: c.remote, Err: err}
}

func (c *conn) Close() error {
	c.in.update(func() { c.in.reader.closed = true })
	c.out.update(func() { c.out.writer.closed = true })
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.update(func() { c.in.reader.deadline = t })
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.out.update(func() { c.out.writer.deadline = t })
	return nil
}
