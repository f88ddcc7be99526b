package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// UploadRoute is the way that an upload takes.
//
// Proxmox does not forward an upload. The node that receives one for another node runs ssh twice before it answers,
// and drops the connection and the file if that takes five seconds, as it does under load. The routes avoid that hop.
type UploadRoute string

// The routes, from the best.
const (
	// RouteShared puts the file on shared storage through any node that has it, as a rule the endpoint.
	RouteShared UploadRoute = "shared"
	// RouteDirect connects to the node itself, which must show the certificate that the cluster knows for it.
	RouteDirect UploadRoute = "direct"
	// RouteRelay has the endpoint copy the file to a node that is out of reach, one upload at a time.
	RouteRelay UploadRoute = "relay"
)

const (
	storageMemory = 30 * time.Second
	// In a path, this is whichever node takes the connection, which also suits a load balancer.
	receivingNode = "localhost"
)

type uploadRoute struct {
	nodeWay // its host is nil for the endpoints
	kind    UploadRoute
	node    string // in the path
}

func (r uploadRoute) advice() string {
	if r.kind != RouteRelay {
		return ""
	}
	return fmt.Sprintf(" through the endpoint; use shared storage, or let the client reach the node (%v)", r.reason)
}

// usable checks that a storage can take the content now. A refusal is never remembered, so a repaired storage works
// at once.
func (s *StorageService) usable(ctx context.Context, key storageKey, content Content) (StorageStatus, error) {
	status, err := s.facts.get(ctx, key, storageMemory, func() (StorageStatus, error) { return s.lookUp(ctx, key) })
	switch {
	case err != nil:
		return status, err
	case !status.Enabled:
		err = notFoundf(ObjectStorage, "storage %s is disabled, or not available on %s", key.storage, key.node)
	case !slices.Contains(status.Content, content):
		err = invalidf("storage %s takes no %s content, only %v: choose another, or add it to the storage's content",
			key.storage, content, status.Content)
	case !status.Active:
		e := localError(nil, "storage %s is not active on %s: check that it is mounted", key.storage, key.node)
		e.transient = true
		err = e
	}
	if err != nil {
		s.facts.forget(key)
	}
	return status, err
}

// lookUp asks for the storage's status only when the list lacks it: that tells a missing one from a hidden one.
func (s *StorageService) lookUp(ctx context.Context, key storageKey) (StorageStatus, error) {
	listed, err := s.list(ctx, key.node, form{}.set("storage", key.storage))
	if i := slices.IndexFunc(listed, func(s StorageStatus) bool { return s.Name == key.storage }); i >= 0 {
		return listed[i], nil
	}
	if unanswered(ctx, err) {
		return StorageStatus{}, err
	}
	return s.Status(ctx, key.node, key.storage)
}

func (u *uploader) route(ctx context.Context) (uploadRoute, error) {
	if u.shared {
		return u.s.routes.get(ctx, storageKey{u.Node, u.Storage}, storageMemory, func() (uploadRoute, error) {
			if u.hasStorage(ctx, receivingNode) {
				return uploadRoute{kind: RouteShared, node: receivingNode}, nil
			}
			return u.sharedThroughNode(ctx)
		})
	}
	way, err := u.s.c.Nodes.way(ctx, u.Node)
	if errors.Is(err, ErrNotFound) { // it has just answered for its storage, so the endpoint knows it by that name
		way.reason, err = err, nil
	}
	if way.host == nil {
		return uploadRoute{way, RouteRelay, u.Node}, err
	}
	return uploadRoute{way, RouteDirect, u.Node}, nil
}

func (u *uploader) hasStorage(ctx context.Context, node string) bool {
	_, err := u.s.usable(ctx, storageKey{node, u.Storage}, u.Content)
	return err == nil
}

// sharedThroughNode is for an endpoint that lacks the storage. It tries the target, and then the other nodes.
func (u *uploader) sharedThroughNode(ctx context.Context) (uploadRoute, error) {
	nodes := u.s.c.Nodes
	target, err := nodes.way(ctx, u.Node)
	if err != nil || target.host != nil {
		return uploadRoute{target, RouteShared, u.Node}, err
	}
	m, _ := nodes.nodeMap(ctx, u.s.c.transport.Endpoint())
	// Behind NAT every node is out of reach, and each takes seconds to show it.
	search, cancel := context.WithTimeout(ctx, probeTimeout+time.Second)
	defer cancel()
	for _, node := range m.online() {
		if node == u.Node || !u.hasStorage(search, node) {
			continue
		}
		if way, _ := nodes.way(search, node); way.host != nil {
			return uploadRoute{way, RouteShared, node}, nil
		}
	}
	return uploadRoute{target, RouteRelay, u.Node}, ctx.Err()
}

// learn drops what a failed attempt has put in doubt, and reports whether the next may take another route.
func (u *uploader) learn(ctx context.Context, route uploadRoute, err error) (rerouted bool) {
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Method != http.MethodPost || ctx.Err() != nil {
		return false
	}
	key := storageKey{u.Node, u.Storage}
	lost := e.Is(ErrNodeUnreachable) || e.Is(ErrCertificate)
	switch {
	case route.host != nil && lost:
		if route.endpoint != nil && e.Is(ErrCertificate) {
			u.s.noteBalancer(route)
		}
		u.s.c.Nodes.doubt(route.node)
		u.s.routes.forget(key)
		return true
	case route.node == receivingNode && (e.Is(ErrNotFound) || e.Is(ErrUnsupported)):
		// A load balancer led to a node without the storage.
		other, err := u.sharedThroughNode(ctx)
		if err == nil {
			u.s.routes.put(key, other, reachMemory)
		}
		return err == nil
	case !lost:
		u.s.facts.forget(key)
	}
	return false
}

// noteBalancer records that the endpoint, which was taken for a node, led to another.
func (s *StorageService) noteBalancer(route uploadRoute) {
	s.c.Nodes.finder.balancers.put(route.endpoint, true, balancerMemory)
	s.c.Nodes.finder.ways.forget(route.node)
}
