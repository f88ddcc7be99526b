package proxmox

import (
	"context"
	"path"
	"strings"
)

// AccessService reads privileges.
type AccessService struct{ c *Client }

// Permissions maps an ACL path to the privileges held there, and each of those to whether it reaches the paths
// below. A privilege that maps to false is still held on the path itself.
type Permissions map[string]map[string]bool

// Permissions returns what the caller's own credentials may do on an ACL path, such as "/vms/100". With an empty
// path it returns every path that has an entry. Privileges differ between versions, so treat the answer as advice.
func (s *AccessService) Permissions(ctx context.Context, path string) (Permissions, error) {
	f := form{}
	if path != "" {
		f.set("path", cleanACLPath(path))
	}
	reply, err := get[map[string]map[string]flexBool](ctx, s.c, pathOf("access", "permissions"), f)
	if err != nil {
		return nil, err
	}
	permissions := make(Permissions, len(reply))
	for at, privileges := range reply {
		permissions[at] = make(map[string]bool, len(privileges))
		for name, propagates := range privileges {
			permissions[at][name] = bool(propagates)
		}
	}
	return permissions, nil
}

// Has reports whether a privilege is held on a path. The nearest entry at or above the path decides, as on the
// server. A full listing omits paths on which nothing is held, so ask for the path itself to see a NoAccess role.
func (p Permissions) Has(aclPath, privilege string) bool {
	aclPath = cleanACLPath(aclPath)
	for at := aclPath; ; at = path.Dir(at) {
		if privileges, ok := p[at]; ok || at == "/" {
			propagates, held := privileges[privilege]
			return held && (propagates || at == aclPath)
		}
	}
}

func cleanACLPath(text string) string { return path.Clean("/" + strings.TrimSpace(text)) }
