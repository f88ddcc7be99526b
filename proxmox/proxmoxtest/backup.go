package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

const backupLockWait = 3 * time.Hour

func backupRoutes() []route {
	const path = "/nodes/{node}/vzdump"
	return []route{
		{method: "POST", path: path, handle: (*Cluster).requestBackup, params: params{
			"vmid": listParam(), "storage": storageParam(), "mode": enumParam("snapshot", "suspend", "stop"),
			"compress": enumParam("0", "1", "gzip", "lzo", "zstd"), "protected": boolParam().requires("storage"),
			"notes-template": stringParam().maxLen(1024).requires("storage"), "remove": boolParam(),
			"prune-backups": stringParam(), "bwlimit": intParam().atLeast(0), "ionice": intParam().between(0, 8),
			"dumpdir": stringParam(), "tmpdir": stringParam(), "script": stringParam(),
		}},
		{method: "GET", path: path + "/extractconfig", protected: true, handle: (*Cluster).extractConfig,
			params: params{"volume": stringParam().required()}},
	}
}

// archive is what a backup file holds.
type archive struct {
	kind   guestKind
	config qmconf.Props
	// disks are copies of the volumes' records, by slot.
	disks    map[string]volume
	firewall *firewall
	preset   bool
}

func (r *request) backupStorage() string { return cmp.Or(r.text("storage"), "local") }

func (r *request) checkBackup() error {
	for _, name := range []string{"tmpdir", "dumpdir", "script"} {
		if r.has(name) && !r.isRoot() {
			return badParam(name, "Only root may set this option.")
		}
	}
	if r.has("bwlimit") || r.has("ionice") {
		if err := r.require("/", "Sys.Modify"); err != nil {
			return err
		}
	}
	if r.has("prune-backups") {
		if err := r.require("/storage/"+r.backupStorage(), "Datastore.Allocate"); err != nil {
			return err
		}
	}
	if r.has("dumpdir") || r.has("script") || r.has("prune-backups") {
		return failf("the simulator has no dumpdir, script or prune-backups")
	}
	if !r.has("vmid") {
		return badParam("vmid", "property is missing")
	}
	if err := addEach(splitList(r.text("vmid")), checkVMID); err != nil {
		return badParam("vmid", "invalid format - %v\n", err)
	}
	return nil
}

// requestBackup leaves out the guests of other nodes. With none left it answers "OK" and starts no task.
func (c *Cluster) requestBackup(r *request) (any, error) {
	if err := r.checkBackup(); err != nil {
		return nil, err
	}
	var vmids []int
	for _, text := range splitList(r.text("vmid")) {
		vmid, _ := strconv.Atoi(text)
		if v := c.vms[vmid]; v == nil || v.node == r.node.Name {
			vmids = append(vmids, vmid)
		}
	}
	if len(vmids) == 0 {
		return "OK", nil
	}
	if err := r.require("/storage/"+r.backupStorage(), "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	id := ""
	if len(vmids) == 1 {
		id = strconv.Itoa(vmids[0])
	}
	return r.fork("vzdump", id, func(w *worker) error { return r.runBackupJob(w, vmids) }), nil
}

// runBackupJob is the task. When a VM fails, only the log has the cause.
func (r *request) runBackupJob(w *worker, vmids []int) error {
	s, err := w.c.activeStorage(w.node.Name, r.backupStorage())
	if err == nil && !s.holds("backup") {
		err = failf("can't use storage '%s' for backups - wrong content type", s.Name)
	}
	if err != nil {
		return failf("could not get storage information for '%s': %v", r.backupStorage(), err)
	}
	release, err := w.lockFile(w.node.Name, "/var/run/vzdump.lock", false, backupLockWait)
	if err != nil {
		return err
	}
	defer release()
	w.logf("INFO: starting new backup job: vzdump %s --node %s --storage %s", r.text("vmid"), w.node.Name, s.Name)
	if err := addEach(vmids, func(vmid int) error { return w.require(vmPath(vmid), "VM.Backup") }); err != nil {
		return err
	}
	failed := false
	for _, vmid := range vmids {
		if err := r.backUp(w, vmid, s, 1/float64(len(vmids))); err != nil {
			w.logf("ERROR: Backup of VM %d failed - %v", vmid, err)
			w.logf("INFO: Failed at %s", time.Now().Format(time.DateTime))
			failed = true
		}
	}
	if failed {
		w.logf("INFO: Backup job finished with errors")
		return failf("job errors")
	}
	w.logf("INFO: Backup job finished successfully")
	return nil
}

// backUp saves one VM in a share of the task's time. Only the lock key guards the VM meanwhile.
func (r *request) backUp(w *worker, vmid int, s *storage, share float64) error {
	w.kind = w.c.kindOf(vmid)
	v, err := w.vm(vmid)
	if err != nil {
		return failf("unable to find VM '%d'", vmid)
	}
	if ha := w.c.haResource(vmid); r.text("mode") == "stop" && ha != nil && ha.state() == haStarted {
		return failf("Cannot execute a backup with stop mode on a HA managed and enabled Service. " +
			"Use snapshot mode or disable the Service.")
	}
	w.logf("INFO: Starting Backup of VM %d (%s)", vmid, w.kind.apiName())
	file, err := s.parseVolume(w.node.Name, r.archiveName(vmid))
	if err != nil {
		return err
	}
	err = w.withVM(vmid, func(locked *vm) error {
		v = locked
		if err := v.checkUnlocked(); err != nil {
			return err
		}
		return w.c.setKey(v, "lock", "backup")
	})
	if err != nil {
		return err
	}
	if v.container {
		err = r.writeContainerArchive(w, v, file, share)
	} else {
		err = r.writeArchive(w, v, file, share)
	}
	v.prelaunch = false
	if v.config["lock"] != "backup" {
		return err
	}
	return cmp.Or(err, w.c.setKey(v, "lock", ""))
}

func (r *request) archiveName(vmid int) string {
	extension := map[string]string{"1": ".lzo", "lzo": ".lzo", "gzip": ".gz", "zstd": ".zst"}[r.text("compress")]
	kind := r.c.kindOf(vmid)
	return fmt.Sprintf("backup/vzdump-%s-%d-%s.%s%s",
		kind.apiName(), vmid, time.Now().Format("2006_01_02-15_04_05"), kind.either("vma", "tar"), extension)
}

func (r *request) writeArchive(w *worker, v *vm, file *volume, share float64) (err error) {
	if file.archive, err = w.newArchive(v); err != nil {
		return err
	}
	if r.text("mode") == "stop" && v.running() {
		w.logf("INFO: stopping virtual guest")
		if err := w.restartForBackup(v); err != nil {
			return err
		}
	}
	w.logf("INFO: creating vzdump archive '%s'", file.path())
	v.prelaunch = !v.running() && !v.isTemplate()
	freeze := r.text("mode") != "stop" && v.file.Option("agent")["freeze-fs-on-backup"] != "0"
	if err := w.workFrozen(v, freeze, share); err != nil {
		return err
	}
	return r.storeArchive(w, v, file)
}

func (r *request) storeArchive(w *worker, v *vm, file *volume) error {
	if err := file.storage.checkOnline(w.node.Name); err != nil {
		return err
	}
	if file.storage.full(w.node.Name) {
		return failf("%s - No space left on device", w.kind.either("vma_queue_write: write error", "tar: write error"))
	}
	file.size, file.protected = int64(len(file.archive.text())), r.flag("protected")
	file.used = file.size
	file.notes = strings.NewReplacer(`\\`, `\`, `\n`, "\n", "{{cluster}}", clusterName, "{{node}}", v.node,
		"{{vmid}}", strconv.Itoa(v.id), "{{guestname}}", v.statistics(time.Now()).name).Replace(r.text("notes-template"))
	file.store()
	w.logf("INFO: Finished Backup of VM %d", v.id)
	return nil
}

// restartForBackup shuts the guest down. It boots again as soon as the copy has begun.
func (w *worker) restartForBackup(v *vm) error {
	if !v.responsive || v.qmpStatus != "" {
		if err := w.awaitDeafGuest(v, stopOrder{timeout: 10 * time.Minute}); err != nil {
			return err
		}
	}
	w.c.powerOff(v)
	_ = w.applyPending(v, v.file.Clone()) // what fails is logged and stays pending
	if err := w.checkLaunch(v); err != nil {
		return err
	}
	w.c.powerOn(v)
	return nil
}

// newArchive leaves out snapshots, pending changes, unused disks and CD-ROMs.
func (w *worker) newArchive(v *vm) (*archive, error) {
	a := &archive{
		kind: v.kind(), config: maps.Clone(v.config), disks: map[string]volume{},
		firewall: w.c.ops.firewalls[v.id].clone(), preset: v.preset,
	}
	maps.DeleteFunc(a.config, func(key, _ string) bool {
		return slices.Contains([]string{"lock", "parent", "unused"}, qmconf.Family(key))
	})
	for key, drive := range v.file.Drives(v.config) {
		if _, _, isVolume := qmconf.SplitVolume(drive.File()); !isVolume || drive.IsCDROM() {
			continue
		}
		if v.container && key != "rootfs" && !drive.On("backup") {
			w.logf("INFO: excluding volume mount point %s ('%s') from backup (disabled)", key, drive.Props["mp"])
			continue
		}
		if drive.Props["backup"] == "0" {
			w.logf("INFO: exclude disk '%s' '%s' (backup=no)", key, drive.File())
			continue
		}
		w.logf("INFO: include disk '%s' '%s' %s", key, drive.File(), drive.Props["size"])
		disk, err := w.activate(drive.File())
		if err != nil {
			return nil, err
		}
		a.disks[key] = *disk
	}
	return a, nil
}

// text is the config file in the archive: the description as comments, the keys, and where each disk was.
func (a *archive) text() string {
	var text strings.Builder
	for line := range strings.Lines(a.config["description"]) {
		text.WriteByte('#')
		for _, b := range []byte(strings.TrimSuffix(line, "\n")) {
			if b < ' ' || b > '~' || b == '%' || b == ':' {
				fmt.Fprintf(&text, "%%%02X", b)
			} else {
				text.WriteByte(b)
			}
		}
		text.WriteByte('\n')
	}
	for _, key := range a.config.Keys() {
		if key != "description" && key != qmconf.RawKey {
			fmt.Fprintf(&text, "%s: %s\n", key, a.config[key])
		}
	}
	if a.kind == lxcGuest {
		for _, pair := range qmconf.RawPairs(a.config[qmconf.RawKey]) {
			fmt.Fprintf(&text, "%s: %s\n", pair[0], pair[1])
		}
		return text.String()
	}
	for _, key := range slices.Sorted(maps.Keys(a.disks)) {
		fmt.Fprintf(&text, "#qmdump#map:%s:drive-%[1]s:%s:%s:\n", key, a.disks[key].storage.Name, a.disks[key].format)
	}
	return text.String()
}

// findBackup checks the right to a backup, which the VMID that it was made of has anyway.
func (r *request) findBackup(id string, vmid int) (*volume, error) {
	named, err := r.c.describeVolume(r.node.Name, id)
	if err != nil {
		return nil, err
	}
	if named.backupOf == 0 || named.backupOf != vmid {
		if err := r.requireVolume(named, "backup"); err != nil {
			return nil, err
		}
	}
	return r.activate(id)
}

func (c *Cluster) extractConfig(r *request) (any, error) {
	file, err := r.findBackup(r.text("volume"), 0)
	if err != nil {
		return nil, err
	}
	if err := r.require(vmPath(file.backupOf), "VM.Backup"); err != nil {
		return nil, err
	}
	if file.archive == nil {
		return nil, failf("command 'vma config %s' failed: exit code 133", file.path())
	}
	return file.archive.text(), nil
}
