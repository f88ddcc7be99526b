package proxmoxtest

import (
	"net/http"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func vmCloudInitRoutes() []route {
	const path = vmAPI + "/cloudinit"
	return []route{
		{method: http.MethodGet, path: path, allow: onVM("VM.Audit"), handle: (*Cluster).readCloudInit},
		{method: http.MethodPut, path: path, allow: onVM("VM.Config.Cloudinit"), handle: (*Cluster).updateCloudInit},
		{method: http.MethodGet, path: path + "/dump", allow: onVM("VM.Audit"), handle: (*Cluster).dumpCloudInit,
			params: params{"type": enumParam("user", "network", "meta").required()}},
	}
}

// readCloudInit lists the settings, with those that changed since the running VM's drive was generated as pending.
func (c *Cluster) readCloudInit(r *request) (any, error) {
	v, err := r.vm(r.vmid())
	if err != nil {
		return nil, err
	}
	f, rows := v.file, []object{}
	for _, key := range f.Keys() {
		old, stale := f.Stale[key]
		listed := f.Schema.IsCloudInit(key) && qmconf.Family(key) != "ipconfig" && f.On(key)
		switch value := r.wireValue(key, f.Props[key]); {
		case stale && old == "":
			rows = append(rows, object{"key": key, "pending": value})
		case stale && listed:
			rows = append(rows, object{"key": key, "value": r.wireValue(key, old), "pending": value})
		case listed:
			rows = append(rows, object{"key": key, "value": value})
		}
	}
	for _, key := range f.Stale.Keys() {
		if !f.Has(key) {
			rows = append(rows, object{"key": key, "delete": 1})
		}
	}
	return rows, nil
}

func (c *Cluster) updateCloudInit(r *request) (any, error) {
	return nil, r.withVM(r.vmid(), func(v *vm) error {
		if err := v.checkUnlocked(); err != nil {
			return err
		}
		return r.generateCloudInit(v)
	})
}

// dumpCloudInit ignores cicustom, as the server's does.
func (c *Cluster) dumpCloudInit(r *request) (any, error) {
	v, err := r.vm(r.vmid())
	if err != nil {
		return nil, err
	}
	user, network := v.file.UserData(v.id), v.file.NetworkData()
	return map[string]string{"user": user, "network": network, "meta": v.file.MetaData(user, network)}[r.text("type")], nil
}

// generateCloudInit rewrites the VM's cloud-init drive, if it has one. This is when the snippets are read.
func (w *worker) generateCloudInit(v *vm) error {
	drive, ok := v.file.Drive(v.file.CloudInitSlot(v.config, ""))
	if !ok {
		return nil
	}
	if err := eachValue(v.file.Option("cicustom"), func(_, id string) error { return w.checkSnippet(id) }); err != nil {
		return err
	}
	volume, err := w.c.describeVolume(v.node, drive.File())
	if err == nil && volume.stored() == nil {
		name := cloudInitName(volume.storage, v.id, volume.format)
		_, err = w.allocate(v.node, volume.storage, v.id, volume.format, name, cloudInitBytes)
	}
	if err != nil {
		return err
	}
	if w.logf("generating cloud-init ISO"); len(v.file.Stale) == 0 {
		return nil
	}
	f := v.file.Clone()
	clear(f.Stale)
	return w.c.save(v, f)
}

func (w *worker) checkSnippet(id string) error {
	snippet, err := w.c.describeVolume(w.node.Name, id)
	if err == nil && snippet.content != "snippets" {
		return failf("%s is not in the snippets directory", id)
	}
	if snippet, err = w.activate(id); err == nil && snippet.size > mib {
		return failf("file '%s' too long - aborting", snippet.path())
	}
	return err
}
