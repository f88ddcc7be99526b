package transport

import (
	"cmp"
	"strings"
	"sync"
)

// routeTree holds the patterns of the API, one level for each part of a path.
type routeTree struct {
	pattern  string // of the path that ends here, which need not be an endpoint
	literals map[string]*routeTree
	argument *routeTree
	slashed  bool // the argument that ends here may hold slashes
}

var knownRoutes = sync.OnceValue(func() *routeTree {
	root := &routeTree{literals: map[string]*routeTree{}}
	for pattern := range strings.FieldsSeq(routePatterns) {
		root.add(pattern)
	}
	return root
})

// TakesSlashes reports whether an argument at the end of a route may hold slashes: the server joins what follows.
func TakesSlashes(part string) bool { return part == "{volume}" || part == "{cidr}" }

func (t *routeTree) add(pattern string) {
	prefix := ""
	for part := range strings.SplitSeq(pattern[1:], "/") {
		prefix += "/" + part
		fresh := &routeTree{pattern: prefix, literals: map[string]*routeTree{}, slashed: TakesSlashes(part)}
		if strings.HasPrefix(part, "{") {
			t.argument = cmp.Or(t.argument, fresh)
			t = t.argument
			continue
		}
		t.literals[part] = cmp.Or(t.literals[part], fresh)
		t = t.literals[part]
	}
	t.pattern = pattern
}

// route returns the request's pattern. A path that no known version has gets the pattern of its known beginning, and
// then "/*", so the result never holds an argument.
func (r Request) route() string {
	if r.Route != "" {
		return r.Route
	}
	t := knownRoutes()
	for part := range strings.SplitSeq(strings.TrimPrefix(r.Path, "/"), "/") {
		next := cmp.Or(t.literals[part], t.argument)
		switch {
		case next != nil:
			t = next
		case t.slashed:
			return t.pattern
		default:
			return t.pattern + "/*"
		}
	}
	return t.pattern
}
