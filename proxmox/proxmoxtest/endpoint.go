package proxmoxtest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Handle adds an endpoint, or replaces one. The pattern is a method and a path below /api2/json, spelt as in Proxmox's
// API viewer: "GET /nodes/{node}/dns". A last part such as {volume...} takes the rest of the path.
//
// The handler gets the parameters of path, query and body, unchecked, from any caller with valid credentials. Its result
// is sent as the reply's "data", and its error as a 500. It may use the cluster, but not close it, and calls may overlap.
// Faults, the request log and nodes that are down work as for the other endpoints.
func (c *Cluster) Handle(pattern string, handler func(Request) (any, error)) error {
	method, path, _ := strings.Cut(strings.TrimSpace(pattern), " ")
	method = strings.ToUpper(method)
	path = strings.TrimRight(strings.TrimPrefix(strings.TrimSpace(path), "/api2/json"), "/")
	if !slices.Contains(methods, method) || !strings.HasPrefix(path, "/") {
		return fmt.Errorf("proxmoxtest: %q is not a method and a path, such as \"GET /nodes/{node}/dns\"", pattern)
	}
	if handler == nil {
		return fmt.Errorf("proxmoxtest: %q has no handler", pattern)
	}
	// Each has a tree of its own, because a tree has one name for the variable of each level.
	tree := &routeTree{}
	tree.add(route{method: method, path: path, unchecked: true, handle: func(c *Cluster, r *request) (any, error) {
		call := r.entry
		call.Params = r.values
		c.leave()
		defer c.enter()
		data, err := handler(call)
		if err != nil {
			return nil, failf("%v", err)
		}
		encoded, err := json.Marshal(data)
		return json.RawMessage(encoded), err
	}})
	c.enter()
	defer c.leave()
	c.endpoints = append(c.endpoints, tree)
	return nil
}

// findRoute prefers what was added last.
func (c *Cluster) findRoute(method, path string) (*route, map[string]string) {
	for _, tree := range slices.Backward(c.endpoints) {
		if rt, inPath := tree.find(method, path, c.version); rt != nil {
			return rt, inPath
		}
	}
	return c.routes.find(method, path, c.version)
}
