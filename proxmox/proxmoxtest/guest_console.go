package proxmoxtest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	firstConsolePort, lastConsolePort = 5900, 5999
	// terminalTimeout is how long termproxy waits for its client, and then for the ticket.
	terminalTimeout = 10 * time.Second
)

// terminalKey is a port on the node that took the request: the WebSocket must come through the same one.
type terminalKey struct {
	node string
	port int
}

// terminal is a termproxy process.
type terminal struct {
	user, ticket, serial string
	vmid                 int
	// connected is closed by the first client, and ended when it has left.
	connected, ended chan struct{}
	// alive ends with the task.
	alive   context.Context
	refused bool
}

func consoleRoutes() []route {
	allow := needs("/vms/{vmid}", "VM.Console")
	return []route{{
		method: http.MethodPost, path: "/nodes/{node}/qemu/{vmid}/termproxy", allow: allow, local: true,
		params: params{"serial": enumParam("serial0", "serial1", "serial2", "serial3")},
		handle: (*Cluster).startTerminal,
	}, {
		method: http.MethodGet, path: "/nodes/{node}/qemu/{vmid}/vncwebsocket", allow: allow, local: true,
		params: params{
			"vncticket": stringParam().maxLen(512).required(),
			"port":      intParam().between(firstConsolePort, lastConsolePort).required(),
		},
		handle: (*Cluster).joinTerminal,
	}}
}

func (c *Cluster) startTerminal(r *request) (any, error) {
	vmid := r.number("vmid")
	if v := c.vms[vmid]; v == nil || v.container || v.node != r.text("node") {
		return nil, failf("Configuration file 'nodes/%s/qemu-server/%d.conf' does not exist", r.text("node"), vmid)
	}
	key := terminalKey{r.via.Name, firstConsolePort}
	for c.guests.terminals[key] != nil {
		if key.port++; key.port > lastConsolePort {
			return nil, failf("unable to find free port (%d-%d)", firstConsolePort, lastConsolePort+1)
		}
	}
	t := &terminal{
		user: r.user, vmid: vmid, serial: r.text("serial"),
		ticket:    fmt.Sprintf("PVEVNC:%08X::%x+/%x==", time.Now().Unix(), c.random.Uint64(), c.random.Uint64()),
		connected: make(chan struct{}), ended: make(chan struct{}),
	}
	var stop context.CancelFunc
	t.alive, stop = context.WithCancel(c.guests.alive)
	c.guests.terminals[key] = t
	upid := r.fork("vncproxy", r.text("vmid"), func(w *worker) error {
		defer stop()
		return t.run(w, key)
	})
	return object{"user": t.user, "ticket": t.ticket, "port": key.port, "upid": upid}, nil
}

// run is the task, which lasts as long as the session.
func (t *terminal) run(w *worker, key terminalKey) error {
	// termproxy listens only until its one client has come.
	defer func() {
		if w.c.guests.terminals[key] == t {
			delete(w.c.guests.terminals, key)
		}
	}()
	if err := w.work(0); err != nil {
		return err
	}
	connected, err := w.await(t.connected, terminalTimeout)
	for ended := false; connected && !ended && err == nil; {
		ended, err = w.await(t.ended, time.Hour)
	}
	if err == nil && (!connected || t.refused) {
		err = failf("command '/usr/bin/termproxy %d --path /vms/%d --perm VM.Console' failed: exit code 1", key.port, t.vmid)
	}
	w.task.duration = 0 // a session has no set time
	return err
}

func (c *Cluster) joinTerminal(r *request) (any, error) {
	key := terminalKey{r.via.Name, r.number("port")}
	t := c.guests.terminals[key]
	if t != nil && (t.ticket != r.text("vncticket") || t.user != r.user || t.vmid != r.number("vmid")) {
		return nil, statusf(http.StatusUnauthorized, "permission denied - invalid PVEVNC ticket")
	}
	if !strings.EqualFold(r.header.Get("Upgrade"), "websocket") {
		return object{"port": r.text("port")}, nil
	}
	if t == nil {
		return takeover(func(net.Conn, *bufio.Reader) {}), nil // nothing listens there, and no answer is sent
	}
	delete(c.guests.terminals, key)
	header := r.header
	return takeover(func(conn net.Conn, in *bufio.Reader) {
		close(t.connected) // only here, or a dropped reply would leave a session that nobody can end
		defer close(t.ended)
		defer context.AfterFunc(t.alive, func() { conn.Close() })()
		c.serveTerminal(t, acceptWebSocket(conn, in, header))
	}), nil
}

func (c *Cluster) serveTerminal(t *terminal, ws *webSocket) {
	_ = ws.conn.SetDeadline(time.Now().Add(terminalTimeout)) // a closed connection fails the read
	in := bufio.NewReader(ws)
	line, err := in.ReadSlice('\n')
	if err != nil || string(line) != t.user+":"+t.ticket+"\n" || c.guests.noTokenConsole && strings.Contains(t.user, "!") {
		t.refused = true
		return
	}
	_ = ws.conn.SetDeadline(time.Time{})
	g, greeting := c.openSerial(t)
	if _, err := io.WriteString(ws, "OK"+greeting+"\r\n"); err != nil || g == nil {
		return
	}
	ctx, leave := context.WithCancel(g.alive)
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		defer leave()
		_, _ = io.Copy(io.Discard, in) // what is typed does not reach the guest
	}()
	select {
	case g.serial <- struct{}{}:
		g.Console(ctx, ws)
		<-g.serial
	case <-ctx.Done():
	}
	ws.conn.Close()
	<-drained
}

// openSerial returns the guest, if it can be attached to, and what `qm terminal` prints.
func (c *Cluster) openSerial(t *terminal) (*runningGuest, string) {
	c.enter()
	defer c.leave()
	v, serial := c.vms[t.vmid], t.serial
	if v == nil {
		return nil, fmt.Sprintf("VM %d not running", t.vmid)
	}
	for i := 0; serial == "" && i < 4; i++ {
		if name := fmt.Sprint("serial", i); v.config[name] == "socket" {
			serial = name
		}
	}
	switch {
	case serial == "":
		return nil, "unable to find a serial interface"
	case !v.file.Has(serial):
		return nil, fmt.Sprintf("serial interface '%s' is not configured", serial)
	case v.config[serial] != "socket":
		return nil, fmt.Sprintf("wrong serial type on interface '%s'", serial)
	case v.guest == nil:
		return nil, fmt.Sprintf("VM %d not running", t.vmid)
	}
	return v.guest, "starting serial terminal on interface " + serial
}
