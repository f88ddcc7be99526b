package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// holds reports whether any one of the privileges is listed for a path. The list may show more than the server
// grants, since it leaves out NoAccess, but never less.
func (c *vmCheck) holds(path string, privileges ...string) bool {
	return slices.ContainsFunc(privileges, func(privilege string) bool { return c.permissions.Has(path, privilege) })
}

// need refuses unless the caller holds any one of the privileges.
func (c *vmCheck) need(path string, privileges ...string) {
	if err := c.lacks(path, privileges...); err != nil {
		c.fail(TopicPrivilege, err)
	}
}

func (c *vmCheck) lacks(path string, privileges ...string) error {
	if c.permissions == nil || c.holds(path, privileges...) {
		return nil
	}
	detail := &proxmox.Error{
		Message: fmt.Sprintf("the caller lacks %s on %s", strings.Join(privileges, " or "), path),
		ACLPath: path, Privileges: privileges, NotRun: true,
	}
	return fmt.Errorf("%w: %w", proxmox.ErrPermission, detail)
}

// needOnVM also counts the pool that the VM is to be in, as the list knows nothing of a VM that is newer than itself.
func (c *vmCheck) needOnVM(privileges ...string) {
	vmid := c.s.Ref.ID
	if c.create != nil {
		vmid = c.create.mark.VMID
	}
	path := fmt.Sprint("/vms/", vmid)
	pool := "/pool/" + c.g.Pool
	switch {
	case c.holds(path, privileges...), c.g.Pool != "" && c.holds(pool, privileges...):
	case c.g.Pool != "" && !c.fields["Pool"]: // which is where to grant it
		c.need(pool, privileges...)
	default:
		c.need(path, privileges...)
	}
}

func (c *vmCheck) checkPrivileges(ctx context.Context) {
	if c.create != nil {
		c.checkCreateAccess()
	}
	for _, write := range c.writes {
		c.checkWriteAccess(write)
	}
	if len(c.diskSteps()) > 0 {
		c.needOnVM("VM.Config.Disk")
	}
	for _, a := range c.allocations() {
		c.need("/storage/"+a.storage, "Datastore.AllocateSpace")
	}
	if c.starts || c.fields["Power"] {
		c.needOnVM("VM.PowerMgmt")
	}
	if c.fields["Placement"] {
		c.needOnVM("VM.Migrate")
	}
	if c.fields["Pool"] {
		c.checkPoolAccess()
	}
	if c.fields["HA"] {
		c.need("/", "Sys.Audit")
		c.need("/", "Sys.Console")
	}
	if c.starts && c.g.needsAgent() && !c.holds("/vms/0", "VM.GuestAgent.Audit", "VM.Monitor") {
		if _, older := c.olderThan(ctx, 9, 0); older {
			c.needOnVM("VM.Monitor")
		} else if c.outage == nil {
			c.needOnVM("VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted")
		}
	}
}

// checkPoolAccess looks again before it refuses a new guest. A clone joins its pool last of all, so a rival's may have
// done that since the listing.
func (c *vmCheck) checkPoolAccess() {
	err := c.lacks("/pool/"+c.g.Pool, "Pool.Allocate")
	if err == nil {
		return
	}
	if !c.s.Mark.Built && c.s.Pool == "" && c.s.Mark.Pool == c.g.Pool {
		err = retry.Conflict.Wrap(err)
	}
	c.fail(TopicPrivilege, err)
}

func (c *vmCheck) checkCreateAccess() {
	c.needOnVM("VM.Allocate")
	// A VM that the caller could not see would be taken for another's, and be made again and again.
	path := fmt.Sprint("/vms/", c.create.mark.VMID)
	if c.permissions != nil && !c.holds(path, "VM.Audit") && (c.g.Pool == "" || !c.holds("/pool/"+c.g.Pool, "VM.Audit")) {
		c.fail(TopicPrivilege, fmt.Errorf("%w: the caller could not see the new %s: grant VM.Audit on /vms, or set Pool to one on which it has that",
			proxmox.ErrPermission, c.g.noun()))
	}
	clone, template := c.create.at.Clone, c.create.at.template
	if clone == nil {
		return
	}
	c.need(fmt.Sprint("/vms/", template.Ref.ID), "VM.Clone")
	for drive := range template.config.Disks.All() {
		if volume, ok := drive.Volume(); ok && drive.IsDisk() && drive.Slot().Bus() != disks.Unused {
			c.need("/storage/"+cmp.Or(clone.Storage, volume.Storage()), "Datastore.AllocateSpace")
		}
	}
	values := template.config.Values()
	for _, key := range sortedKeys(values) {
		c.checkDeviceAccess(key, values[key])
	}
}

func (c *vmCheck) checkWriteAccess(write proxmox.ConfigChange) {
	if c.g.isContainer() {
		c.checkContainerWrite(write)
		return
	}
	key := write.Key
	privileges := qemuconf.Privileges(key)
	switch {
	case holdsDisk(key, cmp.Or(write.New, write.Old)):
		c.needOnVM("VM.Config.Disk")
	case disks.Slot(key).Valid():
		if c.create == nil || c.create.at.template != nil {
			c.needOnVM("VM.Config.CDROM")
		}
	case key == "startup":
		c.need("/", "Sys.Modify")
		c.needOnVM(privileges...)
	case len(privileges) > 0:
		c.needOnVM(privileges...)
	}
	c.checkDeviceAccess(key, write.New)

	// Which of the two it takes goes by the version of qemu-server, which the API does not tell.
	model, custom := strings.CutPrefix(c.config.CPU.Type, customCPUPrefix)
	if key == "cpu" && custom && c.changesOption("cpu", "cputype") && !c.holds("/nodes", "Sys.Audit") {
		c.need("/mapping/cpu/"+model, "Mapping.Use")
	}
}

func holdsDisk(key, value string) bool {
	drive, _ := disks.Parse(key, value)
	return drive.IsDisk()
}

func (c *vmCheck) checkDeviceAccess(key, value string) {
	if kind, name := mappingOf(key, value); name != "" {
		c.need("/mapping/"+kind+"/"+name, "Mapping.Use")
	}
	if !strings.HasPrefix(key, "net") {
		return
	}
	if bridge := qemuconf.Options(key, value)["bridge"]; bridge != "" && !mayUseBridge(c.permissions, bridge) {
		c.need(bridgePrefix+bridge, "SDN.Use")
	}
}

// checkRootOnly finds what only root@pam may do, and not through a token.
func (c *vmCheck) checkRootOnly(ctx context.Context) {
	var actions []string
	for _, write := range c.writes {
		if qemuconf.RootOnly(write.Key, write.Old, write.New) {
			actions = append(actions, "set "+write.Key)
		}
	}
	if c.create != nil && c.create.at.template != nil {
		values := c.create.at.template.config.Values()
		for _, key := range sortedKeys(values) {
			if kind, name := mappingOf(key, values[key]); kind != "" && name == "" && qemuconf.RootOnly(key, "", values[key]) {
				actions = append(actions, "clone a template whose "+key+" is a device of the node")
			}
		}
	}
	if len(actions) == 0 {
		return
	}
	s, _ := c.server(ctx)
	if s.caller == "root@pam" {
		return
	}
	for _, action := range actions {
		err := fmt.Errorf("%w: it takes that user's password, and not a token, to %s", proxmox.ErrRootOnly, action)
		c.add(problem{topic: TopicPrivilege, err: err, warning: s.caller == ""})
	}
}

// checkNICsWithoutBridge only warns, since the fix came with qemu-server 9.0.25, whose version the API does not tell.
func (c *vmCheck) checkNICsWithoutBridge(ctx context.Context) {
	var keys []string
	note := func(key, value string) {
		if strings.HasPrefix(key, "net") && value != "" && qemuconf.Options(key, value)["bridge"] == "" {
			keys = append(keys, key)
		}
	}
	for _, write := range c.writes {
		note(write.Key, write.Old)
		note(write.Key, write.New)
	}
	if c.create != nil && c.create.at.template != nil {
		for key, value := range c.create.at.template.config.Values() {
			note(key, value)
		}
	}
	if len(keys) == 0 {
		return
	}
	if s, ok := c.server(ctx); ok && !s.version.AtLeast(9, 1) && s.caller != "root@pam" {
		slices.Sort(keys)
		c.warn(TopicBridge, "%s: Proxmox VE %s may let only root@pam write, change or clone a NIC without a bridge",
			strings.Join(slices.Compact(keys), ", "), s.version)
	}
}
