package proxmoxtest

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

const (
	qemuPath = "/nodes/{node}/qemu"
	vmAPI    = qemuPath + "/{vmid}"
)

func qemuRoutes() []route {
	return slices.Concat(vmLifeRoutes(), vmConfigRoutes(), vmStatusRoutes(), vmPowerRoutes(), vmDiskRoutes(),
		vmCloudInitRoutes(), vmMigrateRoutes(), snapshotRoutes(qemuGuest))
}

func vmLifeRoutes() []route {
	return []route{
		{method: http.MethodPost, path: qemuPath, handle: (*Cluster).createVM, params: withConfigKeys(params{
			"vmid": vmidParam().required(), "pool": stringParam(), "start": boolParam(), "storage": storageParam(),
			"archive": stringParam().maxLen(255), "force": boolParam().requires("archive"),
			"unique": boolParam().requires("archive"), "live-restore": boolParam(), "bwlimit": intParam().atLeast(0),
			"import-working-storage": storageParam(), "ha-managed": boolParam().only(Version91),
		})},
		{method: http.MethodPost, path: vmAPI + "/clone", allow: mayClone, handle: (*Cluster).cloneVM, params: params{
			"newid": vmidParam().required(), "name": configKeyParam("name"), "description": stringParam(),
			"pool": stringParam(), "snapname": snapshotParam(), "storage": storageParam(), "format": formatParam(),
			"full": boolParam(), "target": nodeParam(), "bwlimit": intParam().atLeast(0),
		}},
		{method: http.MethodPost, path: vmAPI + "/template", allow: onVM("VM.Allocate"), handle: (*Cluster).makeTemplate,
			params: params{"disk": enumParam(qmconf.Slots()...)}},
		{method: http.MethodDelete, path: vmAPI, allow: onVM("VM.Allocate"), handle: (*Cluster).destroyVM,
			params: params{"purge": boolParam(), "destroy-unreferenced-disks": boolParam(), "skiplock": boolParam()}},
	}
}

// onVM is a route's check for one of the privileges on the VM of its path.
func onVM(privileges ...string) func(*request) error { return needsAny("/vms/{vmid}", privileges...) }

func (r *request) vmid() int { return r.number("vmid") }

// forkForVM starts a task that is filed under the request's VM.
func (r *request) forkForVM(kind string, run func(*worker) error) string {
	return r.fork(kind, strconv.Itoa(r.vmid()), run)
}

// checkRootOnly refuses the parameters that not even a token of root may set.
func (r *request) checkRootOnly(names ...string) error {
	for _, name := range names {
		if r.text(name) != "" && r.text(name) != "0" && !r.isRoot() {
			return badParam(name, "Only root may use this option.")
		}
	}
	return nil
}

// checkLockKey respects the VM's lock key, unless root asked to skip it.
func (r *request) checkLockKey(v *vm) error {
	if r.flag("skiplock") {
		return nil
	}
	return v.checkUnlocked()
}

func digestParam() param { return stringParam().maxLen(40) }
func formatParam() param { return enumParam("raw", "qcow2", "vmdk") }

func snapshotParam() param { return sectionIDParam().maxLen(40) }

// configKeyParam declares a parameter that takes the values of a config key.
func configKeyParam(key string) param { return qemuGuest.keyParam(key) }

func (k guestKind) keyParam(key string) param {
	schema := k.schema(Version91)
	p := param{kind: string(schema.Kind(key)), enum: schema.Enum(key)}
	p.verify = func(name, value string, v Version) string {
		_, problem := k.schema(v).Check(name, value)
		return problem
	}
	if !k.schema(Version84).Exists(key) {
		p = p.only(Version91)
	}
	return p
}

// withConfigKeys adds every config key to a route's own parameters.
func withConfigKeys(own params) params { return qemuGuest.withKeys(own) }

func (k guestKind) withKeys(own params) params {
	all, schema := params{}, k.schema(Version91)
	for _, key := range schema.Keys() {
		family := qmconf.Family(key)
		if family == key || !schema.Exists(family+"0") || !schema.Exists(family+"1") {
			all[key] = k.keyParam(key)
			continue
		}
		all[family+"[n]"] = k.keyParam(key).slots(all[family+"[n]"].slotCount + 1)
	}
	tags := all["tags"]
	tags.commaList = true
	all["tags"] = tags
	return withParams(all, own)
}

// configValues returns the config keys among the request's parameters.
func (r *request) configValues() (qmconf.Props, error) {
	values := qmconf.Props{}
	for key := range r.values {
		if !r.schema().Exists(key) {
			continue
		}
		if !r.has(key) {
			return nil, failf("unable to parse value of '%s' - got undefined value", key)
		}
		values[key] = r.text(key)
	}
	if values.Has("sshkeys") && !qmconf.ValidSSHKeys(values["sshkeys"]) {
		return nil, failf("SSH public key validation error")
	}
	if err := r.c.checkCustomCPU(values); err != nil {
		return nil, badParam("cpu", "invalid format - %v\n", err)
	}
	if values.Int("cpuunits", 0) > maxCPUWeight {
		values["cpuunits"] = strconv.Itoa(maxCPUWeight)
	}
	if cdrom := values["cdrom"]; cdrom != "" {
		if values["ide2"] = cdrom; !strings.Contains(cdrom, "media=") {
			values["ide2"] += ",media=cdrom"
		}
		delete(values, "cdrom")
	}
	return values, nil
}

// maxCPUWeight is the most that the kernel takes; the server lowers cpuunits to it in silence.
const maxCPUWeight = 10000
