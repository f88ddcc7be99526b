package proxmoxtest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

const (
	lxcPath      = "/nodes/{node}/lxc"
	containerAPI = lxcPath + "/{vmid}"
)

func containerRoutes() []route {
	return lxcGuest.routes(slices.Concat(containerLifeRoutes(), containerConfigRoutes(), containerPowerRoutes(),
		containerVolumeRoutes(), containerMigrateRoutes(), snapshotRoutes(lxcGuest), firewallRoutes(lxcGuest)))
}

func containerLifeRoutes() []route {
	password := stringParam()
	password.verify = func(_, value string, _ Version) string {
		if utf8.RuneCountInString(value) < 5 {
			return "value must be at least 5 characters long"
		}
		return ""
	}
	pool := stringParam().format(checkPoolID)
	create := lxcGuest.withKeys(params{
		"vmid": vmidParam().required(), "ostemplate": stringParam().maxLen(255).required(), "password": password,
		"storage": storageParam(), "force": boolParam(), "restore": boolParam(), "unique": boolParam().requires("restore"),
		"pool": pool, "ignore-unpack-errors": boolParam(), "ssh-public-keys": stringParam(), "bwlimit": bandwidthParam(),
		"start": boolParam(), "ha-managed": boolParam().only(Version91),
	})
	hostname := lxcGuest.keyParam("hostname")
	return []route{
		{method: http.MethodGet, path: lxcPath, protected: true,
			handle: func(c *Cluster, r *request) (any, error) { return c.listGuests(r), nil }},
		{method: http.MethodPost, path: lxcPath, handle: (*Cluster).createContainer, params: create},
		{method: http.MethodPost, path: containerAPI + "/clone", allow: mayClone, handle: (*Cluster).cloneContainer, params: params{
			"newid": vmidParam().required(), "hostname": hostname, "description": stringParam(), "pool": pool,
			"snapname": snapshotParam(), "storage": storageParam(), "full": boolParam(), "target": nodeParam(),
			"bwlimit": bandwidthParam(),
		}},
		{method: http.MethodPost, path: containerAPI + "/template", allow: onVM("VM.Allocate"),
			handle: (*Cluster).makeContainerTemplate},
		{method: http.MethodGet, path: containerAPI + "/feature", allow: onVM("VM.Audit"), protected: true,
			handle: (*Cluster).readContainerFeature,
			params: params{"feature": enumParam("snapshot", "clone", "copy").required(), "snapname": snapshotParam()}},
		{method: http.MethodDelete, path: containerAPI, allow: onVM("VM.Allocate"), handle: (*Cluster).destroyContainer,
			params: params{"force": boolParam(), "purge": boolParam(), "destroy-unreferenced-disks": boolParam()}},
	}
}

func containerConfigRoutes() []route {
	mayWrite := onVM("VM.Config.Disk", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options")
	return []route{
		{method: http.MethodGet, path: containerAPI + "/config", allow: onVM("VM.Audit"), handle: (*Cluster).readVMConfig,
			params: params{"current": boolParam(), "snapshot": snapshotParam()}},
		{method: http.MethodGet, path: containerAPI + "/pending", allow: onVM("VM.Audit"), handle: (*Cluster).readVMPending},
		{method: http.MethodPut, path: containerAPI + "/config", allow: mayWrite, handle: (*Cluster).putContainerConfig,
			params: lxcGuest.withKeys(params{"delete": listParam(), "revert": listParam(), "digest": digestParam()})},
	}
}

func bandwidthParam() param { return numberParam().atLeast(0) }

// presetContainer checks nothing, since a container that only takes up its ID needs no valid config. One with a rootfs
// gets its volumes, and what the server adds on creation.
func (c *Cluster) presetContainer(spec VM) (*qmconf.File, error) {
	f := lxcGuest.schema(c.version).NewFile(spec.Config)
	if !f.Has("rootfs") {
		return f, nil
	}
	for _, mount := range f.Schema.Mounts(f.Props) {
		if err := c.presetMount(spec, mount.Drive); err != nil {
			return nil, fmt.Errorf("%s: %w", mount.Key, err)
		}
		f.Props[mount.Key] = mount.String()
	}
	for _, ref := range f.References() {
		_ = c.presetVolume(spec.Node, ref.Drive) // one on a storage that the cluster lacks stays missing
	}
	if f.On("template") {
		c.makeBases(spec.Node, f, "")
	}
	for _, key := range f.Keys() {
		if qmconf.Family(key) == "net" {
			f.Props[key] = c.completeNIC(key, f.Props[key])
		}
	}
	if f.On("description") {
		f.Props["description"] = f.Schema.Description(f.Props["description"])
	}
	f.Props["ostype"] = cmp.Or(f.Props["ostype"], "debian")
	addContainerDefaults(f, spec.VMID)
	return f, nil
}

func (c *Cluster) presetMount(spec VM, mount qmconf.Drive) error {
	storageName, size, allocates := mountAllocation(mount)
	if !allocates {
		return nil
	}
	s, err := c.storageOn(spec.Node, storageName)
	if err != nil {
		return err
	}
	v, err := s.newDisk(spec.Node, spec.VMID, s.containerFormat(size), "", size)
	if err != nil {
		return err
	}
	mount.Props["file"] = v.id()
	mount.SetSize(size)
	return nil
}
