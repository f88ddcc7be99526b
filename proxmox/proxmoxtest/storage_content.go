package proxmoxtest

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

func contentRoutes() []route {
	const volumePath = storagePath + "/content/{volume...}"
	allocation := params{
		"vmid": vmidParam().required(), "filename": stringParam().required(),
		"size":   stringParam().pattern(`\d+[MG]?`).required(),
		"format": enumParam("raw", "qcow2", "subvol", "vmdk").requires("size"),
	}
	return []route{
		{method: "GET", path: storagePath + "/content", allow: maySeeStorage, protected: true,
			params: params{"content": stringParam(), "vmid": vmidParam()}, handle: (*Cluster).listVolumes},
		{method: "POST", path: storagePath + "/content", allow: needs("/storage/{storage}", "Datastore.AllocateSpace"),
			params: allocation, handle: (*Cluster).allocateVolume},
		{method: "GET", path: volumePath, protected: true, handle: (*Cluster).volumeAttributes},
		{method: "PUT", path: volumePath, params: params{"notes": stringParam(), "protected": boolParam()},
			handle: (*Cluster).updateVolume},
		{method: "POST", path: volumePath, allow: rootOnly, handle: (*Cluster).copyVolume,
			params: params{"target": stringParam().required(), "target_node": nodeParam()}},
		{method: "DELETE", path: volumePath, params: params{"delay": intParam().between(1, 30)},
			handle: (*Cluster).deleteVolume},
	}
}

// rootOnly is the check of a route that declares no privileges.
func rootOnly(r *request) error {
	if !r.isRoot() {
		return deniedf("user != root@pam")
	}
	return nil
}

func (c *Cluster) listVolumes(r *request) (any, error) {
	s, err := c.activeStorage(r.node.Name, r.text("storage"))
	if err != nil {
		return nil, err
	}
	rows := []object{}
	for _, v := range s.list(r.node.Name) {
		switch {
		case !s.holds(v.listedContent()), r.has("content") && r.text("content") != v.listedContent(),
			r.has("vmid") && r.number("vmid") != cmp.Or(v.vmid, v.backupOf) && v.content != "import" && v.content != "snippets",
			strings.HasPrefix(path.Base(v.name), "."), r.requireVolume(v) != nil:
			continue
		}
		rows = append(rows, v.row())
	}
	return rows, nil
}

func (v *volume) row() object {
	row := object{"volid": v.id(), "content": v.listedContent(), "format": v.format, "size": v.size, "ctime": v.created.Unix()}
	if v.backupOf != 0 {
		row["vmid"], row["subtype"] = v.backupOf, strings.Split(v.name, "-")[1]
	}
	if v.notes != "" {
		row["notes"] = v.notes
	}
	if v.protected {
		row["protected"] = 1
	}
	if v.content != "images" {
		return row
	}
	row["vmid"] = v.vmid
	switch s := v.storage; {
	case s.fileBased():
		row["used"], row["parent"] = v.used, nil
		if v.base != nil {
			row["parent"] = "../" + v.base.key().name
		}
	case s.Type == StorageLVM || s.Type == StorageLVMThin:
		row["ctime"] = strconv.FormatInt(v.created.Unix(), 10) // passed on from lvs as text
	default:
		delete(row, "ctime")
		if row["name"], row["parent"] = v.key().name, nil; v.base != nil {
			row["parent"] = v.base.name + "@__base__"
		}
	}
	return row
}

func (c *Cluster) allocateVolume(r *request) (any, error) {
	name, format := r.text("filename"), r.text("format")
	if extension := strings.TrimPrefix(path.Ext(name), "."); slices.Contains([]string{"raw", "qcow2", "vmdk"}, extension) {
		if format != "" && format != extension {
			return nil, badParam("format", "different storage formats (%s != %s)", format, extension)
		}
		format = extension
	}
	digits := strings.TrimRight(r.text("size"), "MG")
	count, err := strconv.ParseInt(digits, 10, 33)
	if err != nil {
		return nil, badParam("size", "unable to parse size '%s'", r.text("size"))
	}
	s, err := c.storageOn(r.node.Name, r.text("storage"))
	if err != nil {
		return nil, err
	}
	unit := map[string]int64{"": kib, "M": mib, "G": gib}[r.text("size")[len(digits):]]
	v, err := r.allocate(r.node.Name, s, r.number("vmid"), format, name, count*unit)
	if err != nil {
		return nil, err
	}
	return v.id(), nil
}

// namedVolume parses a parameter that is a volume ID or a name, on the path's storage.
func (r *request) namedVolume(node, parameter string) (*volume, error) {
	storageName, name, isID := strings.Cut(r.text(parameter), ":")
	if !isID {
		storageName, name = r.text("storage"), storageName
	}
	if storageName != r.text("storage") {
		return nil, badParam("volume", "storage ID mismatch (%s != %s)\n", storageName, r.text("storage"))
	}
	return r.c.describeVolume(node, storageName+":"+name)
}

func (c *Cluster) volumeAttributes(r *request) (any, error) {
	named, err := r.namedVolume(r.node.Name, "volume")
	if err != nil {
		return nil, err
	}
	if err := r.requireVolume(named); err != nil {
		return nil, err
	}
	v := named.stored()
	// This call activates nothing, so a file on a share that is away seems to be missing.
	if v == nil || named.storage.offline[r.node.Name] {
		if err := named.storage.checkOnline(r.node.Name); err != nil && !named.storage.fileBased() {
			return nil, err
		}
		return nil, named.missingOnQuery()
	}
	if v.size == 0 {
		return nil, failf("volume '%s' has size zero", v.id())
	}
	size, format := v.size, v.format
	if v.content == "import" {
		size = v.virtualSize
	} else if v.content != "images" {
		format = "raw"
	}
	reply := object{"path": v.path(), "format": format, "size": (size + 511) / 512 * 512, "used": v.used}
	if v.content == "backup" {
		reply["notes"], reply["protected"] = v.notes, flag(v.protected)
	}
	return reply, nil
}

func (c *Cluster) updateVolume(r *request) (any, error) {
	named, err := r.namedVolume(r.node.Name, "volume")
	if err != nil {
		return nil, err
	}
	if err := r.requireVolume(named); err != nil {
		return nil, err
	}
	if named.content != "backup" {
		return nil, failf("only backups support attribute 'notes' or 'protected'")
	}
	v, err := r.activate(named.id())
	if err != nil {
		return nil, err
	}
	if r.has("notes") {
		v.notes = r.text("notes")
	}
	v.protected = r.flagOr("protected", v.protected)
	return nil, nil
}

func (c *Cluster) deleteVolume(r *request) (any, error) {
	named, err := r.namedVolume(r.node.Name, "volume")
	if err != nil {
		return nil, err
	}
	id := named.storage.Name
	err = r.require("/storage/"+id, "Datastore.Allocate")
	if named.backupOf != 0 {
		err = cmp.Or(r.require("/storage/"+id, "Datastore.AllocateSpace"), r.require(vmPath(named.backupOf), "VM.Backup"))
	}
	if err != nil {
		return nil, err
	}
	if owner := cmp.Or(named.vmid, named.backupOf); owner != 0 {
		id = fmt.Sprintf("%d@%s", owner, id)
	}
	upid := r.fork("imgdel", id, func(w *worker) error { return w.deleteVolume(named) })
	if !r.has("delay") {
		return upid, nil
	}
	switch status := r.awaitFork(time.Duration(r.number("delay")) * time.Second); {
	case status == "":
		return upid, nil
	case status == "OK" || strings.HasPrefix(status, "WARNINGS"):
		return nil, nil
	default:
		return nil, failf("%s", status)
	}
}

// deleteVolume does not ask whether a VM uses the volume.
func (w *worker) deleteVolume(named *volume) error {
	if err := w.work(1); err != nil {
		return err
	}
	if err := named.storage.checkOnline(w.node.Name); err != nil {
		return err
	}
	switch s := named.storage; {
	case named.stored() != nil:
		if err := w.free(named.stored()); err != nil {
			return err
		}
	case s.fileBased():
		w.logf("disk image '%s' does not exist", named.path())
	case s.Type == StorageRBD:
		return named.missingOnQuery()
	case s.Type == StorageLVM:
		return failf("lvremove '%s/%s' error:   Failed to find logical volume \"%[1]s/%[2]s\"", s.volumeGroup(), named.name)
	}
	w.logf("Removed volume '%s'", named.id())
	return nil
}

func (c *Cluster) copyVolume(r *request) (any, error) {
	source, err := r.namedVolume(r.node.Name, "volume")
	if err != nil {
		return nil, err
	}
	targetNode := cmp.Or(r.text("target_node"), r.node.Name)
	target, err := r.namedVolume(targetNode, "target")
	if err != nil {
		return nil, err
	}
	return r.fork("imgcopy", "", func(w *worker) error {
		if err := cmp.Or(c.checkNode(targetNode), w.work(1)); err != nil {
			return err
		}
		switch v := source.stored(); {
		case source.storage.Shared: // the real worker takes it to be there already
		case v == nil:
			return failf("volume '%s' does not exist", source.id())
		case target.stored() != nil:
			return failf("file '%s' already exists", target.path())
		default:
			target.size, target.used, target.virtualSize = v.size, v.used, v.virtualSize
			target.data, target.sha256 = v.data, v.sha256
			target.store()
		}
		return nil
	}), nil
}
