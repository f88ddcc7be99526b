package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api/access"
)

// grant is one role on one path.
type grant struct {
	purpose, path string
	privileges    []string
}

var purposes = []string{"VMs", "Template", "Disks", "Seeds", "Bridge"}

// leastGrants returns what Preflight asks for, for the spec.
func leastGrants(ctx context.Context, client *proxmox.Client, o options) ([]grant, error) {
	version, err := client.Version(ctx)
	if err != nil {
		return nil, err
	}
	vms := []string{
		"VM.Allocate", "VM.Audit", "VM.PowerMgmt", "VM.Config.CDROM", "VM.Config.Cloudinit", "VM.Config.CPU", "VM.Config.Disk",
		"VM.Config.HWType", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options",
	}
	if version.AtLeast(9, 0) {
		vms = append(vms, "VM.GuestAgent.Audit", "VM.GuestAgent.FileRead")
	} else {
		vms = append(vms, "VM.Monitor")
	}
	grants := []grant{
		{"VMs", "/pool/" + o.pool, vms},
		{"Disks", "/storage/" + o.storage, []string{"Datastore.AllocateSpace"}},
		{"Seeds", "/storage/" + o.seedStorage, []string{"Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.AllocateTemplate"}},
		{"Bridge", "/sdn/zones/localnetwork/" + o.bridge, []string{"SDN.Use"}},
	}

	templates, err := client.VMs.Templates(ctx, proxmox.VMSelector{Name: o.template})
	if err != nil {
		return nil, err
	}
	if len(templates) == 0 {
		return nil, fmt.Errorf("no template is named %q: set -template", o.template)
	}
	for _, template := range templates {
		grants = append(grants, grant{"Template", fmt.Sprint("/vms/", template.Ref.ID), []string{"VM.Audit", "VM.Clone"}})
	}
	return grants, nil
}

func grantAll(ctx context.Context, admin *access.Client, o options, grants []grant, log io.Writer) error {
	for _, g := range grants {
		role := o.role(g.purpose)
		err := admin.CreateRole(ctx, access.CreateRoleOptions{RoleID: role, Privs: g.privileges})
		if errors.Is(err, proxmox.ErrExists) {
			err = admin.UpdateRole(ctx, role, access.UpdateRoleOptions{Privs: g.privileges})
		}
		if err != nil {
			return err
		}
		// A token with privilege separation has only what both it and its user were granted.
		err = admin.UpdateACL(ctx, access.UpdateACLOptions{
			Path: g.path, Roles: []string{role}, Users: []string{o.user()}, Tokens: []string{o.token()},
		})
		if err != nil {
			return err
		}
		fmt.Fprintf(log, "%s: %s\n", g.path, strings.Join(g.privileges, " "))
	}
	return nil
}

// remove deletes the user and the roles, which takes the token and the grants with them.
func remove(ctx context.Context, admin *access.Client, o options) error {
	errs := []error{ignore(admin.DeleteUser(ctx, o.user()), proxmox.ErrNotFound)}
	for _, purpose := range purposes {
		errs = append(errs, ignore(admin.DeleteRole(ctx, o.role(purpose)), proxmox.ErrNotFound))
	}
	return errors.Join(errs...)
}
