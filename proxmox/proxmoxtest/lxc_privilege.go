package proxmoxtest

import (
	"cmp"
	"slices"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// containerRights checks a caller's right to change the keys of one container.
type containerRights struct {
	vmRights
	// old holds the current values, and is nil for a new container.
	old          qmconf.Props
	unprivileged bool
}

func (p containerRights) checkChanges(values qmconf.Props, removed []string) error {
	if p.isRoot() {
		return nil
	}
	return cmp.Or(addEach(removed, func(key string) error { return p.checkChange(key, "") }), eachValue(values, p.checkChange))
}

// checkChange takes an empty value for a removal.
func (p containerRights) checkChange(key, value string) error {
	switch qmconf.Family(key) {
	case "rootfs", "mp":
		return cmp.Or(p.need("VM.Config.Disk"), p.checkMount(key, value))
	case "net":
		return cmp.Or(p.need("VM.Config.Network"), p.checkBridge(key, p.old[key]), p.checkBridge(key, value))
	case "dev":
		return deniedf("configuring device passthrough is only allowed for root@pam")
	case "hookscript":
		return deniedf("changing the hookscript is only allowed for root@pam")
	case "features":
		return p.checkFeatures(value)
	case "tags": // the pool of a container that is yet to be made does not count
		return vmRights{worker: p.worker, vmid: p.vmid}.checkTags(p.old[key], value)
	}
	if privileges := p.schema().Privileges(key); len(privileges) > 0 {
		return p.need(privileges...)
	}
	return p.need("VM.Config.Options")
}

func (p containerRights) checkMount(key, value string) error {
	mount, ok := p.schema().ParseDrive(key, value)
	if !ok {
		return nil
	}
	if !mount.IsVolume() {
		return deniedf("mount point type %s is only allowed for root@pam", mount.MountType())
	}
	if storageName, _, allocates := mountAllocation(mount); allocates {
		return p.require("/storage/"+storageName, "Datastore.AllocateSpace")
	}
	v, err := p.accessVolume(mount.File())
	if v != nil && v.content != "images" {
		return p.requireVolume(v, "rootdir")
	}
	return err
}

// checkFeatures compares the texts of the flags, so adding keyctl=0 is a change.
func (p containerRights) checkFeatures(value string) error {
	if !p.unprivileged {
		return deniedf("changing feature flags for privileged container is only allowed for root@pam")
	}
	old, _ := p.schema().Parse("features", p.old["features"])
	next, _ := p.schema().Parse("features", value)
	others := slices.DeleteFunc(slices.Concat(old.Keys(), next.Keys()), func(name string) bool { return name == "nesting" })
	if differ(old, next, others...) {
		return deniedf("changing feature flags (except nesting) is only allowed for root@pam")
	}
	if differ(old, next, "nesting") {
		return p.need("VM.Allocate")
	}
	return nil
}

// hidesEnv is true for a reader who could not write a container's environment, which may hold secrets.
func (r *request) hidesEnv() bool {
	return r.kind == lxcGuest && !r.can(vmPath(r.vmid()), "VM.Config.Options")
}
