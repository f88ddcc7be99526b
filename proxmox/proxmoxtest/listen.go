package proxmoxtest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/memconn"
)

// listen gives every node its certificate and its address.
func (c *Cluster) listen(cfg Config) (err error) {
	if c.authority, err = newAuthority(); err != nil {
		return err
	}
	for _, n := range c.nodes {
		if n.listed, err = n.newCertificate(c.authority); err != nil {
			return err
		}
		n.served, n.address = n.listed, netip.AddrPortFrom(n.ip, 8006)
	}
	if c.inMemory = cfg.InMemory; c.inMemory {
		return nil
	}
	// The port that the first address was given may be taken on another, so try a few.
	for attempt := 0; attempt < 8 && !cfg.SeparatePorts; attempt++ {
		if c.bindAll(true) == nil {
			return nil
		}
	}
	return c.bindAll(false)
}

func (c *Cluster) bindAll(onePort bool) error {
	first := c.nodes[0]
	for _, n := range c.nodes {
		if n.address = netip.AddrPortFrom(first.ip, 0); onePort && n != first {
			n.address = netip.AddrPortFrom(n.ip, first.address.Port())
		}
		if err := c.bind(n); err != nil {
			for _, bound := range c.nodes {
				bound.unbind()
			}
			return err
		}
	}
	return nil
}

func (c *Cluster) bind(n *node) error {
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(n.address))
	if err != nil {
		return fmt.Errorf("node %s: %w", n.Name, err)
	}
	if n.listener = listener; n.address.Port() == 0 {
		n.address = listener.Addr().(*net.TCPAddr).AddrPort()
	}
	c.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			c.enter()
			c.accept(n, conn)
			c.leave()
		}
	})
	return nil
}

func (n *node) unbind() {
	if n.listener != nil {
		n.listener.Close()
		n.listener = nil
	}
}

// disconnect closes a node's connections.
func (n *node) disconnect() {
	for conn := range n.conns {
		conn.Close()
	}
	clear(n.conns)
}

func (n *node) refuses() bool { return n.down || n.reach == ReachRefused }

// rewire drops a node's connections, and opens or closes its port to match its state.
func (c *Cluster) rewire(n *node) error {
	n.disconnect()
	if n.refuses() || c.isClosed() {
		n.unbind()
	} else if !c.inMemory && n.listener == nil {
		return c.bind(n)
	}
	return nil
}

func (c *Cluster) accept(n *node, conn net.Conn) {
	if c.isClosed() || n.refuses() {
		conn.Close()
		return
	}
	if n.conns[conn] = true; n.reach == ReachSilent {
		return
	}
	secure := conn
	if !c.noTLS {
		secure = tls.Server(conn, &tls.Config{
			Certificates: []tls.Certificate{*n.served}, SessionTicketsDisabled: true,
			CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256},
		})
	}
	c.running.Go(func() {
		defer func() {
			conn.Close()
			c.enter()
			defer c.leave()
			delete(n.conns, conn)
		}()
		c.serve(n, secure, conn)
	})
}

func (c *Cluster) dialInMemory(ctx context.Context, network, address string) (net.Conn, error) {
	target, _ := netip.ParseAddrPort(strings.Replace(address, "localhost", "127.0.0.1", 1))
	failure := &net.OpError{Op: "dial", Net: network, Addr: net.TCPAddrFromAddrPort(target)}
	conn, silent := c.connectInMemory(target)
	if conn != nil {
		return conn, nil
	}
	if failure.Err = os.NewSyscallError("connect", syscall.ECONNREFUSED); silent {
		select {
		case <-ctx.Done():
			failure.Err = ctx.Err()
		case <-c.closed:
		}
	}
	return nil, failure
}

func (c *Cluster) connectInMemory(target netip.AddrPort) (conn net.Conn, silent bool) {
	c.enter()
	defer c.leave()
	for _, n := range c.nodes {
		if n.address != target || n.refuses() || c.isClosed() {
			continue
		}
		if n.reach == ReachSilent {
			return nil, true
		}
		clientEnd, serverEnd := memconn.Pair(net.TCPAddrFromAddrPort(target))
		c.accept(n, serverEnd)
		return clientEnd, false
	}
	return nil, false
}

// URL returns the address of the first node, such as "https://127.0.0.1:40123". The API is below /api2/json.
func (c *Cluster) URL() string { return c.NodeURL(c.nodes[0].Name) }

// NodeURL returns the address of a node, or nothing for an unknown one.
func (c *Cluster) NodeURL(node string) string {
	if n := c.node(node); n != nil {
		return "https://" + n.address.String()
	}
	return ""
}

// HTTPClient returns a new client whose *http.Transport trusts the cluster's authority and reaches every node, also in
// memory. It adds no credentials.
func (c *Cluster) HTTPClient() *http.Client {
	roots := x509.NewCertPool()
	roots.AddCert(c.authority.Leaf)
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, CurvePreferences: []tls.CurveID{tls.X25519}},
	}
	if c.inMemory {
		transport.DialContext = c.dialInMemory
	}
	if c.noTLS {
		transport.DialTLSContext = c.dialInMemory
	}
	return &http.Client{Transport: transport}
}

// Env returns the PROXMOX_NAME=value lines with which another process reaches the cluster. The CA file that they name
// is removed by [Cluster.Close].
func (c *Cluster) Env() ([]string, error) {
	c.enter()
	defer c.leave()
	if c.inMemory || c.isClosed() {
		return nil, errors.New("proxmoxtest: another process cannot reach a cluster that is in memory or closed")
	}
	if err := c.writeCAFile(); err != nil {
		return nil, fmt.Errorf("proxmoxtest: writing the CA file: %w", err)
	}
	id, secret := c.Token()
	env := []string{
		"PROXMOX_URL=" + c.URL(), "PROXMOX_TOKEN=" + id, "PROXMOX_SECRET=" + secret, "PROXMOX_CA_FILE=" + c.caFile,
	}
	if last := c.nodes[len(c.nodes)-1]; last.address.Addr() != last.ip {
		var nodes []string
		for _, n := range c.nodes {
			nodes = append(nodes, n.Name+"="+c.NodeURL(n.Name))
		}
		env = append(env, "PROXMOX_NODES="+strings.Join(nodes, ","))
	}
	return env, nil
}

func (c *Cluster) writeCAFile() error {
	if c.caFile != "" {
		return nil
	}
	file, err := os.CreateTemp("", "proxmoxtest-ca-*.pem")
	if err != nil {
		return err
	}
	c.caFile = file.Name()
	_, err = file.Write(c.CAPEM())
	return errors.Join(err, file.Close())
}
