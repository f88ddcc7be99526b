package proxmox

import (
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// VMRef says where a VM is. It goes stale when the VM migrates.
type VMRef struct {
	Node string
	ID   int
}

// String returns the reference as words, such as "VM 100 on pve1".
func (r VMRef) String() string { return fmt.Sprintf("VM %d on %s", r.ID, r.Node) }

func (r VMRef) path(parts ...string) apiPath {
	if err := checkVMID(r.ID); err != nil {
		return apiPath{err: err}
	}
	return nodePath(r.Node, "qemu", strconv.Itoa(r.ID)).join(parts...)
}

func checkVMID(vmid int) error {
	if vmid < 100 || vmid > 999_999_999 {
		return invalidf("VMID %d is not between 100 and 999999999", vmid)
	}
	return nil
}

// apiPath is an escaped path below /api2/json, or the reason why there is none. The server unescapes a path before
// it splits it, so escaping cannot make a slash harmless: an empty or unsafe part would address something else.
type apiPath struct {
	text string
	node string
	err  error
}

// The server takes no dot in a node's name; a wider rule here leaves that verdict, and its wording, to it.
var nodeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

func pathOf(parts ...string) apiPath { return apiPath{}.join(parts...) }

func nodePath(node string, parts ...string) apiPath {
	if !nodeName.MatchString(node) {
		return apiPath{err: invalidf("%q is not the name of a node", node)}
	}
	return apiPath{node: node}.join("nodes", node).join(parts...)
}

func (p apiPath) join(parts ...string) apiPath {
	for _, part := range parts {
		if p.err != nil {
			break
		}
		if strings.TrimSpace(part) == "" || part == "." || part == ".." || strings.ContainsFunc(part, unsafeInPath) {
			p.err = invalidf("%q is empty or unsafe as the part of a path that follows %s/", part, p.text)
		}
		p.text += "/" + url.PathEscape(part)
	}
	return p
}

// joinSlashed appends a name that may hold slashes, which the server accepts only at the end of a path.
func (p apiPath) joinSlashed(name string) apiPath { return p.join(strings.Split(name, "/")...) }

func unsafeInPath(r rune) bool { return r == '/' || r == '\\' || unicode.IsControl(r) }

// parsePath reads the path that a caller gave to [Client.Do], escaped or not.
func parsePath(text string) apiPath {
	if strings.ContainsAny(text, "?#") || strings.Contains(text, "://") {
		return apiPath{err: invalidf("the path must be one below /api2/json, with its parameters given apart")}
	}
	if plain, err := url.PathUnescape(text); err == nil {
		text = plain
	}
	text = strings.TrimPrefix(strings.TrimPrefix(text, "/"), "api2/json/")
	p := apiPath{}.joinSlashed(text)
	if rest, ok := strings.CutPrefix(text, "nodes/"); ok {
		p.node, _, _ = strings.Cut(rest, "/")
	}
	return p
}
