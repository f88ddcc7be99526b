package proxmoxtest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const rootUser = "root@pam"

// access is the cluster's user configuration.
type access struct {
	users  map[string]*user
	tokens map[string]*token
	roles  map[string][]string
	groups map[string]bool
	// acl holds, by path, who has which role there.
	acl map[string][]aclEntry
	// key signs tickets, and serial numbers the tokens and roles that tests add.
	key    string
	serial int
}

type aclEntry struct {
	subject, role string
	propagate     bool
}

type user struct {
	password string
	totpKey  []byte
	// lastStep is the time step of the last code that was accepted.
	lastStep int64

	disabled bool
	expires  int64
	groups   []string
	texts    map[string]string
}

type token struct {
	secret    string
	separated bool
	expires   int64
	comment   string
}

func newAccess(v Version) access {
	return access{
		users: map[string]*user{}, tokens: map[string]*token{}, roles: builtInRoles(v), acl: map[string][]aclEntry{},
		groups: map[string]bool{},
	}
}

func builtInRoles(v Version) map[string][]string {
	vmUser := strings.Fields("VM.Audit VM.Backup VM.Config.CDROM VM.Config.Cloudinit VM.Console VM.PowerMgmt")
	vmAdmin := strings.Fields("VM.Allocate VM.Clone VM.Config.CPU VM.Config.Disk VM.Config.HWType VM.Config.Memory " +
		"VM.Config.Network VM.Config.Options VM.Migrate VM.Snapshot VM.Snapshot.Rollback")
	auditor := strings.Fields("Datastore.Audit Mapping.Audit Pool.Audit SDN.Audit Sys.Audit VM.Audit")
	if v == Version84 {
		vmAdmin = append(vmAdmin, "VM.Monitor")
	} else {
		auditor = append(auditor, "VM.GuestAgent.Audit")
		vmUser = append(vmUser, "VM.GuestAgent.Audit", "VM.GuestAgent.FileRead", "VM.GuestAgent.FileSystemMgmt",
			"VM.GuestAgent.FileWrite")
		vmAdmin = append(vmAdmin, "VM.GuestAgent.Unrestricted", "VM.Replicate")
	}
	roles := map[string][]string{
		"NoAccess":         nil,
		"PVEAuditor":       auditor,
		"PVEVMUser":        vmUser,
		"PVEVMAdmin":       slices.Concat(vmUser, vmAdmin),
		"PVETemplateUser":  {"VM.Audit", "VM.Clone"},
		"PVEDatastoreUser": {"Datastore.AllocateSpace", "Datastore.Audit"},
		"PVEDatastoreAdmin": {"Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.AllocateTemplate",
			"Datastore.Audit"},
		"PVEPoolUser":     {"Pool.Audit"},
		"PVEPoolAdmin":    {"Pool.Allocate", "Pool.Audit"},
		"PVESDNUser":      {"SDN.Audit", "SDN.Use"},
		"PVESDNAdmin":     {"SDN.Allocate", "SDN.Audit", "SDN.Use"},
		"PVEMappingUser":  {"Mapping.Audit", "Mapping.Use"},
		"PVEMappingAdmin": {"Mapping.Audit", "Mapping.Modify", "Mapping.Use"},
		"PVESysAdmin":     {"Sys.Audit", "Sys.Console", "Sys.Syslog"},
		"PVEUserAdmin":    {"Group.Allocate", "Realm.AllocateUser", "User.Modify"},
	}
	rootsOwn := strings.Fields("Permissions.Modify Realm.Allocate Sys.AccessNetwork Sys.Incoming Sys.Modify Sys.PowerMgmt")
	all := slices.Concat(append(slices.Collect(maps.Values(roles)), rootsOwn)...)
	slices.Sort(all)
	roles["Administrator"] = slices.Compact(all)
	roles["PVEAdmin"] = slices.DeleteFunc(slices.Clone(roles["Administrator"]), func(name string) bool {
		return name == "Mapping.Modify" || slices.Contains(rootsOwn, name)
	})
	return roles
}

func vmPath(vmid int) string { return "/vms/" + strconv.Itoa(vmid) }

// rolesAt walks down a path. The roles given at one level replace those inherited from above, and a user's own
// replace those of its groups.
func (a *access) rolesAt(subject, path string) []aclEntry {
	var found []aclEntry
	for end := 1; end <= len(path); end++ {
		if end > 1 && end < len(path) && path[end] != '/' {
			continue
		}
		var own, ofGroups []aclEntry
		for _, e := range a.acl[path[:end]] {
			switch group, isGroup := strings.CutPrefix(e.subject, groupMark); {
			case !e.propagate && end < len(path):
			case e.subject == subject:
				own = append(own, e)
			case isGroup && a.users[subject] != nil && slices.Contains(a.users[subject].groups, group):
				ofGroups = append(ofGroups, e)
			}
		}
		if own != nil {
			found = own
		} else if ofGroups != nil {
			found = ofGroups
		}
	}
	return found
}

// rolesWithPools adds the roles held on the pools that the VM or storage at the path belongs to.
func (c *Cluster) rolesWithPools(subject, path string) []aclEntry {
	roles := c.access.rolesAt(subject, path)
	for _, name := range c.poolsOf(path) {
		for _, e := range c.access.rolesAt(subject, "/pool/"+name) {
			roles = append(roles, aclEntry{role: e.role})
		}
	}
	if slices.ContainsFunc(roles, func(e aclEntry) bool { return e.role == "NoAccess" }) {
		return nil
	}
	return roles
}

func (c *Cluster) poolsOf(path string) (names []string) {
	if id, ok := strings.CutPrefix(path, "/vms/"); ok {
		if vmid, _ := strconv.Atoi(id); c.vmPools[vmid] != "" {
			return []string{c.vmPools[vmid]}
		}
	}
	if id, ok := strings.CutPrefix(path, "/storage/"); ok {
		for name, p := range c.pools {
			if slices.Contains(p.storages, id) {
				names = append(names, name)
			}
		}
	}
	return names
}

// privilege says whether a user or token has a privilege on a path, and whether it reaches the paths below.
func (c *Cluster) privilege(subject, path, name string) (held, propagates bool) {
	if subject == rootUser {
		return true, true
	}
	owner, _, isToken := strings.Cut(subject, "!")
	if t := c.access.tokens[subject]; t != nil && !t.separated {
		return c.privilege(owner, path, name)
	}
	for _, e := range c.rolesWithPools(subject, path) {
		if slices.Contains(c.access.roles[e.role], name) {
			held, propagates = true, propagates || e.propagate
		}
	}
	if held && isToken {
		ownerHolds, ownerPropagates := c.privilege(owner, path, name)
		return ownerHolds, propagates && ownerPropagates
	}
	return held, propagates
}

// isRoot is true for root@pam itself, and not for its tokens.
func (w *worker) isRoot() bool { return w.user == rootUser }

// can says whether the caller has any of the privileges on the path.
func (w *worker) can(path string, privileges ...string) bool {
	return slices.ContainsFunc(privileges, func(name string) bool {
		held, _ := w.c.privilege(w.user, path, name)
		return held
	})
}

// canEverywhere is a quick yes for a privilege on every path below this one. A no proves nothing.
func (w *worker) canEverywhere(path, privilege string) bool {
	for at := range w.c.access.acl {
		if strings.HasPrefix(at, path+"/") || strings.HasPrefix(at, "/pool") {
			return false
		}
	}
	_, propagates := w.c.privilege(w.user, path, privilege)
	return propagates
}

// require is a 403 unless the caller has all of the privileges on the path.
func (w *worker) require(path string, privileges ...string) error {
	for _, name := range privileges {
		if !w.can(path, name) {
			return deniedf("%s, %s", path, name)
		}
	}
	return nil
}

// requireAny is a 403 unless the caller has one of the privileges on the path.
func (w *worker) requireAny(path string, privileges ...string) error {
	if !w.can(path, privileges...) {
		return deniedf("%s, %s", path, strings.Join(privileges, "|"))
	}
	return nil
}

// needs is a route's check for all of the privileges on a path such as "/vms/{vmid}".
func needs(path string, privileges ...string) func(*request) error {
	return func(r *request) error { return r.require(r.expand(path), privileges...) }
}

// needsAny is a route's check for one of the privileges.
func needsAny(path string, privileges ...string) func(*request) error {
	return func(r *request) error { return r.requireAny(r.expand(path), privileges...) }
}

func (r *request) expand(path string) string {
	before, rest, found := strings.Cut(path, "{")
	if !found {
		return path
	}
	name, after, _ := strings.Cut(rest, "}")
	return before + r.text(name) + r.expand(after)
}

// requireVolume checks that the caller may use a volume, and that it is of one of the content types, if any are given.
func (w *worker) requireVolume(v *volume, contents ...string) error {
	path := "/storage/" + v.storage.Name
	switch {
	case len(contents) > 0 && !slices.Contains(contents, v.content):
		return failf("unable to use volume %s - content type needs to be '%s'", v.id(), strings.Join(contents, "' or '"))
	case w.can(path, "Datastore.Allocate"):
		return nil
	case v.content == "iso" || v.content == "vztmpl" || v.content == "import":
		return w.requireAny(path, "Datastore.AllocateSpace", "Datastore.Audit")
	case v.backupOf != 0:
		return cmp.Or(w.require(path, "Datastore.AllocateSpace"), w.require(vmPath(v.backupOf), "VM.Backup"))
	case v.content == "images":
		if err := w.require(path, "Datastore.Audit"); err != nil {
			return err
		}
		return w.require(vmPath(v.vmid), "VM.Config.Disk")
	}
	return w.require(path, "Datastore.Allocate")
}
