package proxmox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"
)

// ConsoleOptions are the optional parts of [VMService.Console].
type ConsoleOptions struct {
	// Serial is the port, "serial0" to "serial3". Unset means the VM's display if that is serial, else its first port.
	Serial string
}

const (
	// consoleGreetingTime leaves room for the SSH hop to a VM on another node.
	consoleGreetingTime = 20 * time.Second
	consoleKeepAlive    = 30 * time.Second
	maxConsoleGreeting  = 8 << 10
)

// Console attaches to a running VM's serial port and returns what the guest prints from then on. Nothing can be typed.
// The stream ends when the VM stops, ctx ends or it is closed; do close it. It takes two requests, and needs VM.Console.
//
// A serial port serves one client at a time, and the session is a running task of type "vncproxy". An API token gets
// a console only from qemu-server 8.4.7 and 9.1.7; before those the error is [ErrUnsupported].
func (s *VMService) Console(ctx context.Context, ref VMRef, opts ConsoleOptions) (io.ReadCloser, error) {
	proxy, host, err := callOnHost[struct{ User, Ticket, Port flexString }](
		ctx, s.c, http.MethodPost, ref.path("termproxy"), form{}.text("serial", opts.Serial))
	if err != nil {
		return nil, err
	}
	conn, err := s.c.dialWebSocket(ctx, host, ref.path("vncwebsocket"),
		form{}.set("port", string(proxy.Port)).set("vncticket", string(proxy.Ticket)))
	if err != nil {
		return nil, err
	}
	stream := newConsoleStream(ctx, conn)
	limit := time.AfterFunc(consoleGreetingTime, stream.stop)
	err = stream.logIn(ref, string(proxy.User), string(proxy.Ticket))
	if !limit.Stop() {
		err = fmt.Errorf("%v: the console did not answer within %v", ref, consoleGreetingTime)
	} else if ctx.Err() != nil {
		err = fmt.Errorf("%v: opening the console: %w", ref, ctx.Err())
	}
	if err != nil {
		stream.stop()
		return nil, err
	}
	go stream.keepAlive()
	return stream, nil
}

type consoleStream struct {
	ctx  context.Context
	stop func()
	raw  io.Writer
	in   *bufio.Reader
	done chan struct{}
}

func newConsoleStream(parent context.Context, conn *websocket.Conn) *consoleStream {
	ctx, cancel := context.WithCancel(parent)
	raw := websocket.NetConn(ctx, conn, websocket.MessageBinary)
	stop := func() {
		cancel()
		_ = conn.CloseNow() // Proxmox does not answer a close frame
	}
	return &consoleStream{ctx: ctx, stop: stop, raw: raw, in: bufio.NewReader(raw), done: make(chan struct{})}
}

// logIn presents the ticket, and reads on until `qm terminal` says that it has the port, or why not.
func (c *consoleStream) logIn(ref VMRef, user, ticket string) error {
	var ok [2]byte
	_, err := io.WriteString(c.raw, user+":"+ticket+"\n")
	if err == nil {
		_, err = io.ReadFull(c.in, ok[:])
	}
	if string(ok[:]) != "OK" {
		if strings.Contains(user, "!") {
			return localError(ErrUnsupported, "%v: the console turned the API token away; tokens get one only from "+
				"qemu-server 8.4.7 and 9.1.7, so upgrade the node or log in with a password", ref)
		}
		return localError(ErrUnauthorized, "%v: the console did not accept its ticket", ref)
	}
	var said strings.Builder
	for err == nil && said.Len() < maxConsoleGreeting {
		var line []byte
		if line, err = c.in.ReadSlice('\n'); strings.Contains(string(line), "starting serial terminal") {
			return nil
		}
		said.Write(line)
	}
	words := oneLine(strings.ReplaceAll(said.String(), ticket, ""))
	switch {
	case strings.Contains(words, "not running"):
		return localError(ErrNotRunning, "%v has no console while it is not running", ref)
	case strings.Contains(words, "serial"):
		return invalidf("%v: %s; give the VM a port with serial0=socket", ref, words)
	}
	return fmt.Errorf("%v: the console closed before it reached the serial port: %q", ref, words)
}

// keepAlive sends termproxy's ping, which does not reach the guest.
func (c *consoleStream) keepAlive() {
	defer close(c.done)
	defer c.stop()
	for sleep(c.ctx, consoleKeepAlive) == nil {
		_, _ = io.WriteString(c.raw, "2") // the reader meets the same failure, after what is left to read
	}
}

func (c *consoleStream) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	switch {
	case err != nil && c.ctx.Err() != nil:
		err = c.ctx.Err()
	case errors.Is(err, io.EOF):
		err = io.EOF // Proxmox ends a session by hanging up
	}
	return n, err
}

func (c *consoleStream) Close() error {
	c.stop()
	<-c.done
	return nil
}
