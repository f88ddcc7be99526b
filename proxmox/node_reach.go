package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/internal/transport"
)

const (
	reachMemory    = 2 * time.Minute
	balancerMemory = 10 * time.Minute
	probeTimeout   = 3 * time.Second
)

// nodeFinder remembers where the nodes are.
type nodeFinder struct {
	maps      memo[*transport.Host, nodeMap] // by the endpoint that was asked
	ways      memo[string, nodeWay]          // by node
	balancers memo[*transport.Host, bool]    // endpoints that turned out to lead to several nodes
}

// nodeMap is what an endpoint says about the nodes. Any part may be missing.
type nodeMap struct {
	pins    map[string]transport.Fingerprint // has every node, if they could be listed
	offline map[string]bool
	addrs   map[string]netip.Addr
	local   string // the node that answered
	noAddrs error  // why addrs is empty
}

// nodeWay is the host that is a node, or the reason why there is none.
type nodeWay struct {
	host     *transport.Host
	endpoint *transport.Host // set if host is that endpoint's address
	reason   error
}

func (s *NodeService) nodeMap(ctx context.Context, endpoint *transport.Host) (nodeMap, error) {
	return s.finder.maps.get(ctx, endpoint, reachMemory, func() (nodeMap, error) {
		m := nodeMap{pins: map[string]transport.Fingerprint{}, offline: map[string]bool{}, addrs: map[string]netip.Addr{}}
		nodes, err := s.List(ctx)
		if unanswered(ctx, err) {
			return m, err
		}
		for _, node := range nodes {
			m.pins[node.Name], _ = transport.ParseFingerprint(node.Fingerprint)
			m.offline[node.Name] = node.State == NodeOffline
		}
		if len(nodes) == 1 {
			return m, nil
		}
		status, err := s.c.Cluster.Status(ctx)
		m.noAddrs = err
		for _, member := range status.Members {
			m.addrs[member.Name] = member.Addr
			if member.Local && s.c.transport.Endpoint() == endpoint {
				m.local = member.Name
			}
		}
		return m, ctx.Err()
	})
}

// unanswered tells a failure that would stop any request from one that concerns a single look-up.
func unanswered(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || errors.Is(err, ErrUnauthorized) || errors.Is(err, ErrCertificate) ||
		errors.Is(err, ErrNodeUnreachable) || errors.Is(err, transport.ErrNoData))
}

// online returns the nodes that are not known to be down.
func (m nodeMap) online() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.pins)), func(node string) bool { return m.offline[node] })
}

// owner returns the one node that serves a certificate.
func (m nodeMap) owner(shown transport.Fingerprint) (owner string) {
	for node, pin := range m.pins {
		if pin == shown && !pin.IsZero() {
			if owner != "" {
				return ""
			}
			owner = node
		}
	}
	return owner
}

func (s *NodeService) way(ctx context.Context, node string) (nodeWay, error) {
	return s.finder.ways.get(ctx, node, reachMemory, func() (nodeWay, error) {
		way, err := s.findWay(ctx, node)
		if errors.Is(err, ErrNotFound) || errors.Is(way.reason, ErrCertificate) {
			// The node may have joined, or renewed its certificate, since the map was made.
			s.finder.maps.forget(s.c.transport.Endpoint())
			return s.findWay(ctx, node)
		}
		return way, err
	})
}

func (s *NodeService) findWay(ctx context.Context, node string) (nodeWay, error) {
	endpoint := s.c.transport.Endpoint()
	m, err := s.nodeMap(ctx, endpoint)
	if err != nil {
		return nodeWay{}, err
	}
	if _, known := m.pins[node]; !known && len(m.pins) > 0 {
		return nodeWay{}, notFoundf(ObjectNode, "the cluster has no node %q, only %s",
			node, strings.Join(slices.Sorted(maps.Keys(m.pins)), ", "))
	}
	var way nodeWay
	mapped := s.c.nodeURLs[strings.ToLower(node)]
	if mapped != nil {
		way = s.probe(ctx, node, s.c.transport.Mapped(node, mapped, m.pins[node]))
	}
	if host := s.endpointAs(node, endpoint, m); way.host == nil && host != nil {
		way = nodeWay{host: host, endpoint: endpoint}
	}
	if way.host == nil && mapped == nil {
		way = s.discover(ctx, node, m)
	}
	if way.host == nil && ctx.Err() == nil {
		s.c.log.InfoContext(ctx, "proxmox node cannot be dialled directly", "node", node, "reason", way.reason)
	}
	return way, ctx.Err()
}

// endpointAs returns the endpoint if it is the node itself. Where its certificate says so, it is held to that, in
// case it is a load balancer that passes TLS through.
func (s *NodeService) endpointAs(node string, endpoint *transport.Host, m nodeMap) *transport.Host {
	shown, pin := endpoint.Certificate(), m.pins[node]
	switch {
	case len(m.pins) == 1:
		return endpoint
	case s.finder.balancers.has(endpoint):
		return nil
	case m.owner(shown) == node:
		return s.c.transport.Pinned(node, endpoint, pin)
	case m.local == node && (shown.IsZero() || pin.IsZero() || shown == pin):
		return endpoint
	}
	return nil
}

func (s *NodeService) discover(ctx context.Context, node string, m nodeMap) nodeWay {
	const advice = "name its address with WithNodeEndpoint (PROXMOX_NODES)"
	if !s.c.transport.OwnsTLS() {
		return nodeWay{reason: fmt.Errorf("the caller's round-tripper owns TLS, so %s is not looked for: %s", node, advice)}
	}
	if m.offline[node] {
		return nodeWay{reason: localError(ErrNodeUnreachable, "%s is offline", node)}
	}
	addr := m.addrs[node]
	if m.noAddrs != nil {
		addr = s.certifiedAddr(ctx, node)
	}
	switch {
	case addr.IsValid():
		return s.probe(ctx, node, s.c.transport.Discovered(node, addr, m.pins[node]))
	case m.noAddrs != nil:
		return nodeWay{reason: fmt.Errorf("the address of %s is unknown, so %s: %w", node, advice, m.noAddrs)}
	}
	return nodeWay{reason: fmt.Errorf("the cluster reports no address for %s: %s", node, advice)}
}

// certifiedAddr finds a node's address without Sys.Audit: the certificate that the cluster made for it names it,
// after the two loopback addresses, and anyone may read that.
func (s *NodeService) certifiedAddr(ctx context.Context, node string) netip.Addr {
	type certificate struct {
		Filename string
		SAN      []string
	}
	files, _ := getNow[[]certificate](ctx, s.c, nodePath(node, "certificates", "info"), nil)
	for _, file := range files {
		for _, name := range file.SAN {
			addr, err := netip.ParseAddr(name)
			loopback := addr == netip.IPv6Loopback() || addr == netip.AddrFrom4([4]byte{127, 0, 0, 1})
			if file.Filename == "pve-ssl.pem" && err == nil && !loopback {
				return addr
			}
		}
	}
	return netip.Addr{}
}

// probe gives a host a few seconds to show the right certificate and answer.
func (s *NodeService) probe(parent context.Context, node string, host *transport.Host) nodeWay {
	ctx, cancel := context.WithTimeout(parent, probeTimeout)
	defer cancel()
	// It queues apart from the node's other requests, or their number would decide.
	req := transport.Request{Method: http.MethodGet, Host: host, Node: "probe " + node, NoRetry: true}
	_, err := s.c.send(ctx, pathOf("version"), req, nil)
	switch {
	case err == nil || errors.Is(err, ErrUnsupported):
		return nodeWay{host: host}
	case ctx.Err() != nil:
		err = localError(ErrNodeUnreachable, "%s gave no answer in %s", host, probeTimeout)
	}
	return nodeWay{reason: fmt.Errorf("dial %s: %w", node, err)}
}

// doubt makes the next look for a node start anew, after the way to it has failed.
func (s *NodeService) doubt(node string) {
	s.finder.ways.forget(node)
	s.finder.maps.forget(s.c.transport.Endpoint())
}
