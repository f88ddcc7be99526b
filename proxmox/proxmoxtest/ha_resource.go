package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// HAResource puts a VM under the control of the HA manager.
type HAResource struct {
	// VMID is the VM, which must exist.
	VMID int
	// State is "started", "stopped", "disabled" or "ignored". Empty means the state that the VM is in.
	State string
}

type haResource struct {
	section
	haProgress
}

var haStates = []string{"started", "stopped", "enabled", "disabled", "ignored"}

func (h *haResource) state() string {
	if state := h.section["state"]; state != "" && state != "enabled" {
		return state
	}
	return "started"
}

func (h *haResource) setState(state string) { h.section["state"] = state }

// haResource returns nil for a VM that HA does not know.
func (c *Cluster) haResource(vmid int) *haResource { return c.ops.haResources[vmid] }

func (c *Cluster) addHAResource(vmid int, state string) {
	c.ops.haResources[vmid] = &haResource{section: serviceSection(c.serviceID(vmid))}
	c.haResource(vmid).setState(state)
}

func (c *Cluster) addConfiguredHAResource(spec HAResource) error {
	v := c.vms[spec.VMID]
	switch {
	case v == nil:
		return fmt.Errorf("HA resource %d is not a VM of the cluster", spec.VMID)
	case spec.State == "" && c.exportVM(v).Running:
		spec.State = "started"
	case spec.State == "":
		spec.State = "stopped"
	case !slices.Contains(haStates, spec.State):
		return fmt.Errorf("HA resource %d: unknown state %q", spec.VMID, spec.State)
	}
	c.addHAResource(spec.VMID, spec.State)
	ha := c.haResource(spec.VMID)
	ha.known = ha.state()
	return nil
}

func (c *Cluster) removeHAResource(vmid int, fromRules bool) {
	delete(c.ops.haResources, vmid)
	if !fromRules {
		return
	}
	for name, rule := range c.ops.haRules {
		rest := slices.DeleteFunc(splitList(rule["resources"]), func(sid string) bool { return serviceVMID(sid) == vmid })
		if rule["resources"] = strings.Join(rest, ","); len(rest) == 0 {
			delete(c.ops.haRules, name)
		}
	}
}

// vmHAState is the hastate of a VM's row in the resource list, or empty.
func (c *Cluster) vmHAState(vmid int) string {
	if h := c.haResource(vmid); h != nil {
		return h.status(c.vms[vmid])
	}
	return ""
}

// nodeHAState is the hastate of a node's row in the resource list. It is empty until the cluster uses HA.
func (c *Cluster) nodeHAState(name string) string {
	switch n := c.node(name); {
	case n.Maintenance:
		return "maintenance"
	case len(c.ops.haResources) == 0:
		return ""
	case n.down:
		return "unknown"
	}
	return "online"
}

func (c *Cluster) serviceID(vmid int) string {
	return strings.ToLower(c.kindOf(vmid).String()) + ":" + strconv.Itoa(vmid)
}

func serviceSection(sid string) section {
	kind, _, _ := strings.Cut(sid, ":")
	return section{"sid": sid, "type": kind}
}

// requestedSID completes a bare VMID with the type of its guest.
func (r *request) requestedSID() string {
	if sid := r.text("sid"); strings.Contains(sid, ":") {
		return sid
	}
	return r.c.serviceID(serviceVMID(r.text("sid")))
}

// requestedResource is nil unless the type in the request's sid fits too.
func (r *request) requestedResource() *haResource {
	if h := r.c.haResource(serviceVMID(r.text("sid"))); h != nil && h.section["sid"] == r.requestedSID() {
		return h
	}
	return nil
}

// serviceVMID reads "vm:100", "ct:100" or "100". It gives 0 for anything else.
func serviceVMID(sid string) int {
	vmid, _ := strconv.Atoi(strings.TrimPrefix(strings.TrimPrefix(sid, "vm:"), "ct:"))
	return vmid
}

const haLock = "domain-ha"

func readsHA(r *request) error  { return r.require("/", "Sys.Audit") }
func writesHA(r *request) error { return r.require("/", "Sys.Console") }

var (
	haResourceOptions = []string{"comment", "failback", "group", "max_relocate", "max_restart", "state"}
	haNumbers         = []string{
		"disable", "failback", "max_relocate", "max_restart", "nofailback", "order", "restricted", "strict",
	}
	sectionEdits = params{"delete": listParam().maxLen(4096), "digest": stringParam().maxLen(64)}
)

func haResourceRoutes() []route {
	const all, one = "/cluster/ha/resources", "/cluster/ha/resources/{sid}"
	options := params{
		"comment": stringParam().maxLen(4096), "failback": boolParam().only(Version91), "group": sectionIDParam(),
		"max_relocate": intParam().atLeast(0), "max_restart": intParam().atLeast(0), "state": enumParam(haStates...),
	}
	kind, target := enumParam("ct", "vm"), params{"node": nodeParam().required()}
	return []route{
		{method: "GET", path: all, allow: readsHA, params: params{"type": kind}, handle: (*Cluster).listHAResources},
		{
			method: "POST", path: all, allow: writesHA, handle: (*Cluster).createHAResource,
			params: withParams(options, params{"sid": stringParam().required(), "type": kind}),
		},
		{method: "GET", path: one, allow: readsHA, handle: (*Cluster).readHAResource},
		{
			method: "PUT", path: one, allow: writesHA, params: withParams(options, sectionEdits),
			handle: (*Cluster).updateHAResource,
		},
		{
			method: "DELETE", path: one, allow: writesHA, params: params{"purge": boolParam().only(Version91)},
			handle: (*Cluster).deleteHAResource,
		},
		{
			method: "POST", path: one + "/migrate", allow: writesHA, params: target, local: true,
			handle: (*Cluster).moveHAResource,
		},
		{
			method: "POST", path: one + "/relocate", allow: writesHA, params: target, local: true,
			handle: (*Cluster).moveHAResource,
		},
	}
}

func (c *Cluster) haResourceSections() []section {
	var sections []section
	for _, vmid := range slices.Sorted(maps.Keys(c.ops.haResources)) {
		sections = append(sections, c.ops.haResources[vmid].section)
	}
	return sections
}

func (c *Cluster) listHAResources(r *request) (any, error) {
	return slices.DeleteFunc(sectionRows(c.haResourceSections()), func(row object) bool {
		return r.has("type") && row["type"] != r.text("type")
	}), nil
}

// asReadBack garbles a comment as HA's files do: one with a character beyond Latin-1 is saved as UTF-8, and read as
// Latin-1.
func (s section) asReadBack() section {
	if _, err := textBytes(s["comment"]); err != nil {
		s["comment"] = byteText([]byte(s["comment"]))
	}
	return s
}

// sectionRows lists backwards, since the real order is that of a hash and no client may rely on it.
func sectionRows(sections []section) []object {
	rows, digest := []object{}, digestOf(sections)
	for _, s := range slices.Backward(sections) {
		rows = append(rows, s.reply(digest, haNumbers...))
	}
	return rows
}

func (c *Cluster) readHAResource(r *request) (any, error) {
	h := r.requestedResource()
	if h == nil {
		return nil, failf("no such resource '%s'", r.text("sid"))
	}
	return h.reply(digestOf(c.haResourceSections()), haNumbers...), nil
}

func (c *Cluster) checkGroupsExist(r *request) error {
	if r.has("group") && c.version != Version84 {
		return failf("invalid parameter 'group': ha groups have been migrated to rules")
	}
	return nil
}

// checkServiceState lets nothing but disabling reach a resource in the error state.
func (c *Cluster) checkServiceState(r *request, vmid int) error {
	if c.vmHAState(vmid) == "error" && r.text("state") != "disabled" {
		return failf("service '%s' in error state, must be disabled and fixed first", c.serviceID(vmid))
	}
	return nil
}

func (c *Cluster) createHAResource(r *request) (any, error) {
	vmid := serviceVMID(r.text("sid"))
	if err := cmp.Or(c.checkQuorum(), c.checkGroupsExist(r)); err != nil {
		return nil, err
	}
	if c.vms[vmid] == nil {
		return nil, failf("resource '%s' does not exist in cluster", r.text("sid"))
	}
	return underClusterLock(r, haLock, "create resource failed", func() error {
		if c.haResource(vmid) != nil {
			return failf("resource ID '%s' already defined", c.serviceID(vmid))
		}
		options := serviceSection(r.requestedSID()).take(r, haResourceOptions...)
		c.ops.haResources[vmid] = &haResource{section: options.asReadBack()}
		c.haRequested(vmid)
		return nil
	})
}

func (c *Cluster) updateHAResource(r *request) (any, error) {
	if err := c.checkGroupsExist(r); err != nil {
		return nil, err
	}
	if group := r.text("group"); group != "" && c.ops.haGroups[group] == nil {
		return nil, failf("HA group '%s' does not exist", group)
	}
	vmid := serviceVMID(r.text("sid"))
	if err := c.checkServiceState(r, vmid); err != nil {
		return nil, err
	}
	return underClusterLock(r, haLock, "update resource failed", func() error {
		if err := checkUnmodified(r, digestOf(c.haResourceSections())); err != nil {
			return err
		}
		h := r.requestedResource()
		if h == nil {
			return failf("no such resource '%s'", r.text("sid"))
		}
		next, err := h.edited(r, nil, haResourceOptions)
		if err == nil {
			h.section = next.asReadBack()
			c.haRequested(vmid)
		}
		return err
	})
}

func (c *Cluster) deleteHAResource(r *request) (any, error) {
	vmid := serviceVMID(r.text("sid"))
	if r.requestedResource() == nil {
		return nil, failf("cannot delete service '%s', not HA managed!", r.text("sid"))
	}
	return underClusterLock(r, haLock, "delete resource failed", func() error {
		c.removeHAResource(vmid, r.flagOr("purge", true))
		return nil
	})
}

func (c *Cluster) moveHAResource(r *request) (any, error) {
	vmid := serviceVMID(r.text("sid"))
	if h := r.requestedResource(); h == nil || h.state() == "ignored" {
		return nil, failf("resource '%s' is not HA managed", r.text("sid"))
	}
	if err := c.checkServiceState(r, vmid); err != nil {
		return nil, err
	}
	_, err := underClusterLock(r, haLock, "", func() error {
		c.haMove(vmid, r.text("node"))
		return nil
	})
	if err != nil || c.version == Version84 {
		return nil, err
	}
	return object{"sid": c.serviceID(vmid), "requested-node": r.text("node")}, nil
}

// haAllows says whether the VM's restricted group, strict rule and negative rules let it run on a node.
func (c *Cluster) haAllows(vmid int, node string) bool {
	if h := c.haResource(vmid); h != nil {
		if group := c.ops.haGroups[h.section["group"]]; group["restricted"] == "1" &&
			!slices.Contains(nodeNames(group), node) {
			return false
		}
	}
	occupies := func(sid string) bool {
		other := c.vms[serviceVMID(sid)]
		return other != nil && other.id != vmid && other.node == node
	}
	for _, rule := range c.ops.haRules {
		members := splitList(rule["resources"])
		if rule["disable"] == "1" || !slices.Contains(members, c.serviceID(vmid)) {
			continue
		}
		if rule["strict"] == "1" && !slices.Contains(nodeNames(rule), node) ||
			rule["affinity"] == "negative" && slices.ContainsFunc(members, occupies) {
			return false
		}
	}
	return true
}

// nodeNames returns the nodes of a group or rule without their priorities.
func nodeNames(s section) []string {
	names := splitList(s["nodes"])
	for i := range names {
		names[i], _, _ = strings.Cut(names[i], ":")
	}
	return names
}
