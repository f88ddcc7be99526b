package proxmoxtest

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// route is one method on one path of the API.
type route struct {
	method string
	// path is spelt as in Proxmox's API viewer. A last part such as {volume...} takes the rest of the path.
	path string
	// params need not list the path's own parameters.
	params params
	// allow is the route's privilege check, made before the parameters are validated. Nil lets in every user.
	allow func(*request) error
	// handle runs with the cluster's lock held. Its result becomes the reply's data.
	handle func(*Cluster, *request) (any, error)
	// only limits the route to one version.
	only Version
	// protected makes a GET occupy one of the node's API workers, as the other methods always do.
	protected bool
	// local keeps the request on the node that received it, whichever node the path names.
	local bool
	// unchecked takes any parameters.
	unchecked bool
}

var methods = []string{"GET", "POST", "PUT", "DELETE"}

// object is a JSON object in a reply.
type object = map[string]any

// flag is a boolean as Proxmox sends it.
func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// routeTree has one level for each part of a path.
type routeTree struct {
	routes   []*route
	children map[string]*routeTree
	variable *routeTree
	name     string
	greedy   bool
}

// allRoutes is built once, since a test may start thousands of clusters.
var allRoutes = sync.OnceValue(func() *routeTree {
	root := &routeTree{}
	for _, rt := range declaredRoutes() {
		root.add(rt)
	}
	return root
})

func declaredRoutes() []route {
	return slices.Concat(clusterRoutes(), accessRoutes(), taskRoutes(), storageRoutes(), storageConfigRoutes(),
		contentRoutes(), uploadRoutes(), downloadRoutes(), qemuRoutes(), backupRoutes(),
		containerRoutes(), applianceRoutes(), optionRoutes(), capabilityRoutes(),
		opsRoutes(), guestRoutes(), reportRoutes())
}

func (t *routeTree) add(rt route) {
	declared := params{}
	for part := range strings.SplitSeq(rt.path[1:], "/") {
		name, variable := strings.CutPrefix(strings.TrimSuffix(part, "}"), "{")
		if !variable {
			t = t.child(part)
			continue
		}
		if t.variable == nil {
			t.variable = &routeTree{}
			t.variable.name, t.variable.greedy = strings.CutSuffix(name, "...")
		}
		t = t.variable
		declared[t.name] = pathParam(t.name).required()
	}
	maps.Copy(declared, rt.params)
	rt.params = declared
	rt.protected = rt.protected || rt.method != http.MethodGet
	t.routes = append(t.routes, &rt)
}

func (t *routeTree) child(part string) *routeTree {
	if t.children == nil {
		t.children = map[string]*routeTree{}
	}
	if t.children[part] == nil {
		t.children[part] = &routeTree{}
	}
	return t.children[part]
}

func pathParam(name string) param {
	switch name {
	case "node":
		return nodeParam()
	case "vmid":
		return vmidParam()
	case "storage":
		return storageParam()
	}
	return stringParam()
}

// find returns the route and the path's parameters, or nil. Like the real server it ignores empty parts.
func (t *routeTree) find(method, path string, v Version) (*route, map[string]string) {
	parts := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	values := map[string]string{}
	for i, part := range parts {
		if next := t.children[part]; next != nil {
			t = next
			continue
		}
		if t = t.variable; t == nil {
			return nil, nil
		}
		if values[t.name] = part; t.greedy {
			values[t.name] = strings.Join(parts[i:], "/")
			break
		}
	}
	for _, rt := range t.routes {
		if rt.method == method && (rt.only == "" || rt.only == v) {
			return rt, values
		}
	}
	return nil, nil
}
