package wire

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
	"unicode"

	"github.com/pvekit/pvekit/internal/transport"
)

// Path is an escaped path below /api2/json, or the reason why there is none. The server unescapes a path before
// it splits it, so escaping cannot make a slash harmless: an empty or unsafe part would address something else.
type Path struct {
	Text string
	Node string // whose workers serve it; empty for the cluster
	Err  error
}

// NodeName matches a node's name. The server takes no dot; a wider rule here leaves that verdict to it.
var NodeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// PathOf returns the path of the parts.
func PathOf(parts ...string) Path { return Path{}.Join(parts...) }

// NodePath returns a path below /nodes/{node}.
func NodePath(node string, parts ...string) Path {
	if strings.TrimSpace(node) == "" {
		return Path{Err: errors.New("the name of the node is empty")}
	}
	if !NodeName.MatchString(node) {
		return Path{Err: fmt.Errorf("%q is not the name of a node", node)}
	}
	return Path{Node: node}.Join("nodes", node).Join(parts...)
}

// Join appends parts, none of which may hold a slash.
func (p Path) Join(parts ...string) Path {
	for _, part := range parts {
		if p.Err != nil {
			break
		}
		switch {
		case strings.TrimSpace(part) == "":
			p.Err = fmt.Errorf("%s is empty", p.nextPart())
		case part == "." || part == ".." || strings.ContainsFunc(part, unsafeInPath):
			p.Err = fmt.Errorf("%q is unsafe as %s", part, p.nextPart())
		}
		p.Text += "/" + url.PathEscape(part)
	}
	return p
}

// nextPart says what belongs after the path, for an error.
func (p Path) nextPart() string {
	switch last := path.Base(p.Text); last {
	case "storage", "snapshot":
		return "the name of the " + last
	case "nodes", "pools", "groups":
		return "the name of the " + strings.TrimSuffix(last, "s")
	}
	return "the part of the path that follows " + p.Text + "/"
}

// JoinSlashed appends a name that may hold slashes, which the server accepts only at the end of a path.
func (p Path) JoinSlashed(name string) Path { return p.Join(strings.Split(name, "/")...) }

func unsafeInPath(r rune) bool { return r == '/' || r == '\\' || unicode.IsControl(r) }

// ParsePath reads the path that a caller gave to Client.Do, escaped or not.
func ParsePath(text string) Path {
	if strings.ContainsAny(text, "?#") || strings.Contains(text, "://") {
		return Path{Err: errors.New("give only the path below /api2/json, such as /cluster/resources, and put its query in params")}
	}
	if plain, err := url.PathUnescape(text); err == nil {
		text = plain
	}
	text = strings.TrimPrefix(strings.TrimPrefix(text, "/"), "api2/json/")
	p := Path{}.JoinSlashed(text)
	if rest, ok := strings.CutPrefix(text, "nodes/"); ok {
		p.Node, _, _ = strings.Cut(rest, "/")
	}
	return p
}

// RoutePath fills in a route such as /nodes/{node}/status, with one argument for each pair of braces.
func RoutePath(route string, args ...string) Path {
	var p Path
	parts := strings.Split(route, "/")[1:]
	for i, part := range parts {
		if !strings.HasPrefix(part, "{") {
			p = p.Join(part)
			continue
		}
		switch {
		case i == 1 && parts[0] == "nodes":
			p = NodePath(args[0])
		case i == len(parts)-1 && transport.TakesSlashes(part):
			p = p.JoinSlashed(args[0])
		default:
			p = p.Join(args[0])
		}
		args = args[1:]
	}
	return p
}
