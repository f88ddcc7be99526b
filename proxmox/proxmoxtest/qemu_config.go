package proxmoxtest

import (
	"maps"
	"net/http"
	"strconv"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

const hiddenPassword = "**********"

func vmConfigRoutes() []route {
	mayWrite := onVM("VM.Config.Disk", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network",
		"VM.Config.HWType", "VM.Config.Options", "VM.Config.Cloudinit")
	put := withConfigKeys(params{
		"delete": listParam(), "revert": listParam(), "force": boolParam().requires("delete"), "digest": digestParam(),
		"skiplock": boolParam(),
	})
	post := maps.Clone(put)
	post["background_delay"], post["import-working-storage"] = intParam().between(1, 30), storageParam()
	return []route{
		{method: http.MethodGet, path: vmAPI + "/config", allow: onVM("VM.Audit"), handle: (*Cluster).readVMConfig,
			params: params{"current": boolParam(), "snapshot": snapshotParam()}},
		{method: http.MethodGet, path: vmAPI + "/pending", allow: onVM("VM.Audit"), handle: (*Cluster).readVMPending},
		{method: http.MethodPut, path: vmAPI + "/config", allow: mayWrite, handle: (*Cluster).putVMConfig, params: put},
		{method: http.MethodPost, path: vmAPI + "/config", allow: mayWrite, handle: (*Cluster).postVMConfig, params: post},
		{method: http.MethodPut, path: vmAPI + "/unlink", allow: onVM("VM.Config.Disk"), handle: (*Cluster).unlinkDisks,
			params: params{"idlist": listParam().required(), "force": boolParam()}},
	}
}

// section returns the values of a snapshot, or the current ones for an empty name.
func (v *vm) section(snapshot string) (qmconf.Props, error) {
	if snapshot == "" {
		return v.config, nil
	}
	if v.file.Snapshots[snapshot] == nil {
		return nil, failf("snapshot '%s' does not exist", snapshot)
	}
	return v.file.Snapshots[snapshot], nil
}

func (c *Cluster) readVMConfig(r *request) (any, error) {
	if r.has("snapshot") && r.flag("current") {
		const conflict = "cannot use 'snapshot' parameter with 'current'"
		return nil, badParams(map[string]string{"snapshot": conflict, "current": conflict})
	}
	v, err := r.vm(r.vmid())
	if err != nil {
		return nil, err
	}
	values, err := v.section(r.text("snapshot"))
	if err != nil {
		return nil, err
	}
	if !r.has("snapshot") && !r.flag("current") {
		values = maps.Clone(values)
		maps.Copy(values, v.file.Pending)
		// A value of 0 is false to the server, which then fails to hide its pending removal.
		maps.DeleteFunc(values, func(key, value string) bool {
			_, deleted := v.file.Deletes[key]
			return deleted && value != "0"
		})
	}
	reply := r.wireConfig(values)
	reply["digest"] = v.file.Digest()
	if r.hidesEnv() {
		delete(reply, "env")
	}
	return reply, nil
}

func (r *request) wireConfig(values qmconf.Props) object {
	reply := make(object, len(values)+1)
	for key, value := range values {
		reply[key] = r.wireValue(key, value)
	}
	return reply
}

// wireValue sends integers and booleans as numbers. Decimals and property strings, memory among them, stay text.
func (r *request) wireValue(key, value string) any {
	if key == qmconf.RawKey {
		return qmconf.RawPairs(value)
	}
	if key == "cipassword" {
		return hiddenPassword
	}
	if kind := r.schema().Kind(key); kind == qmconf.Integer || kind == qmconf.Boolean {
		if n, err := strconv.Atoi(value); err == nil {
			return n
		}
	}
	return value
}

func (c *Cluster) readVMPending(r *request) (any, error) {
	v, err := r.vm(r.vmid())
	if err != nil {
		return nil, err
	}
	f, keys := v.file, maps.Clone(v.config)
	maps.Copy(keys, f.Pending)
	delete(keys, qmconf.RawKey)
	if r.hidesEnv() {
		delete(keys, "env")
	}
	rows := []object{{"key": "digest", "value": f.Digest()}}
	for _, key := range inHashOrder(c.seed, keys) {
		row := object{"key": key}
		if f.Has(key) {
			row["value"] = r.wireValue(key, f.Props[key])
		}
		if f.Pending.Has(key) {
			row["pending"] = r.wireValue(key, f.Pending[key])
		}
		if forced, deleted := f.Deletes[key]; deleted {
			row["delete"] = 1 + flag(forced)
		}
		rows = append(rows, row)
	}
	return rows, nil
}
