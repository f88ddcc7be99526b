package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// restore is a request to make a VM from a backup file, or to put one back as it was.
type restore struct {
	*request
	file *volume
	// overrides are the config keys of the request, which replace the backup's.
	overrides qmconf.Props
}

func (r *request) requestRestore(overrides qmconf.Props) (any, error) {
	file, err := r.findBackup(r.text("archive"), r.vmid())
	if err != nil {
		return nil, err
	}
	if err := r.withLock(r.vmid(), 5*time.Second, r.lockForRestore); err != nil {
		return nil, failf("unable to restore VM %d - %v", r.vmid(), err)
	}
	job := restore{r, file, overrides}
	return r.forkForVM("qmrestore", func(w *worker) error {
		v, err := w.vm(r.vmid())
		if err != nil {
			return err
		}
		if err := w.withLock(v.id, time.Second, func() error { return job.run(w, v) }); err != nil {
			if v.config["lock"] == "create" {
				_ = w.c.setKey(v, "lock", "") // without a quorum the lock stays
			}
			w.logf("error before or during data restore, some or all disks were not completely restored. "+
				"VM %d state is NOT cleaned up.", v.id)
			return err
		}
		w.handOver(v, r.flag("start"), r.flag("ha-managed") && w.c.haResource(v.id) == nil)
		return nil
	}), nil
}

func (r *request) lockForRestore() error {
	if r.c.vms[r.vmid()] == nil || !r.flag("force") {
		_, err := r.reserveVMID(r.vmid())
		return err
	}
	v, err := r.vm(r.vmid())
	if err != nil {
		return r.takenElsewhere(r.vmid())
	}
	if err := v.checkUnlocked(); err != nil {
		return err
	}
	return r.c.setKey(v, "lock", "create")
}

func (job restore) check(v *vm) error {
	switch {
	case v.config.On("protection"):
		return failf("unable to restore VM %d - - protection mode enabled", v.id)
	case v.running():
		return failf("unable to restore VM %d - vm is running", v.id)
	case job.file.archive == nil || job.file.archive.kind != qemuGuest:
		return job.extractionFailed(failf("exit code 133"))
	}
	merged := maps.Clone(job.file.archive.config)
	maps.Copy(merged, job.overrides)
	if err := cmp.Or(eachValue(merged, job.checkBridge), eachValue(merged, job.checkMapping)); err != nil {
		return err
	}
	if job.flag("live-restore") {
		return failf("live-restore is only compatible with backup images from a Proxmox Backup Server")
	}
	return nil
}

func (job restore) extractionFailed(cause error) error {
	source, unpack := job.file.path(), ""
	programs := map[string]string{"vma.zst": "zstd -q -d -c", "vma.gz": "zcat", "vma.lzo": "lzop -d -c"}
	if program := programs[job.file.format]; program != "" {
		source, unpack = "-", program+" "+source+" | "
	}
	return failf("command 'set -o pipefail && %svma extract -v -r /var/tmp/vzdumptmp%d.fifo %s /var/tmp/vzdumptmp%[2]d' failed: %[4]v",
		unpack, job.forks[0].pid, source, cause)
}

// run is the task, once it holds the VM's lock file.
func (job restore) run(w *worker, v *vm) error {
	if err := job.check(v); err != nil {
		return err
	}
	w.logf("restore vma archive: %s", job.file.path())
	if err := w.spend(0.1); err != nil {
		return err
	}
	f := job.restoredFile()
	if err := job.replaceDisks(w, v, f); err != nil {
		return job.extractionFailed(err)
	}
	maps.Copy(f.Props, job.overrides)
	w.rescan(v.id, f)
	if err := w.c.save(v, f); err != nil {
		return err
	}
	v.preset = job.file.archive.preset
	if job.has("pool") {
		w.c.vmPools[v.id] = job.text("pool")
	}
	if !v.isTemplate() {
		return nil
	}
	w.logf("Convert to template.")
	if err := w.convertDisks(v, ""); err != nil {
		w.logf("%v", err)
	}
	return nil
}

// restoredFile is the backup's config, with its drives not yet pointed at new volumes. The line of a disk that was left
// out becomes a comment, which is the end of the description.
func (job restore) restoredFile() *qmconf.File {
	c := job.c
	f := c.schema().NewFile(job.file.archive.config)
	for key, drive := range f.Drives(job.file.archive.config) {
		if drive.Props["backup"] != "0" {
			continue
		}
		if f.Has("description") {
			f.Props["description"] += "\n"
		}
		f.Props["description"] += key + ": " + f.Props[key]
		delete(f.Props, key)
	}
	if job.flag("unique") {
		c.renewAddresses(f)
	}
	if f.On("vmgenid") {
		f.Props["vmgenid"] = c.newUUID()
	}
	return f
}

// planDisks says which volume each slot of f is to get.
func (job restore) planDisks(vmid int, f *qmconf.File) (map[string]diskPlan, error) {
	plans := map[string]diskPlan{}
	for key, drive := range f.Drives(f.Props) {
		disk, saved := job.file.archive.disks[key]
		if !saved && !drive.IsCloudInit() {
			continue
		}
		storageName, name, _ := qmconf.SplitVolume(drive.File())
		s, err := job.c.storage(cmp.Or(job.text("storage"), storageName))
		if err != nil {
			return nil, err
		}
		if !s.holds("images") {
			return nil, failf("Content type 'images' is not available on storage '%s'", s.Name)
		}
		if err := job.require("/storage/"+s.Name, "Datastore.AllocateSpace"); err != nil {
			return nil, err
		}
		plan := diskPlan{storage: s, format: cmp.Or(disk.format, strings.TrimPrefix(path.Ext(name), ".")), size: disk.size}
		if !s.supportsFormat(plan.format) {
			plan.format = "raw"
		}
		if !saved {
			plan.name, plan.size = cloudInitName(s, vmid, plan.format), cloudInitBytes
		}
		plans[key] = plan
	}
	return plans, nil
}

// replaceDisks frees the old disks before it makes the new ones. Meanwhile the config is "memory: 128", with no lock, and
// a failure leaves it so.
func (job restore) replaceDisks(w *worker, v *vm, f *qmconf.File) error {
	plans, err := job.planDisks(v.id, f)
	if err != nil {
		return err
	}
	old := v.file
	if err := w.c.save(v, w.c.schema().NewFile(qmconf.Props{"memory": "128"})); err != nil {
		return err
	}
	if saved := job.file.archive.firewall; saved != nil {
		w.c.ops.firewalls[v.id] = saved.clone()
	}
	for _, ref := range old.References() {
		_, replaced := plans[ref.Key]
		if (replaced && ref.Attached()) || (ref.Key == "vmstate" && ref.Snapshot != "") {
			w.freeOrLog(w.ownedVolume(v.id, ref.File()))
		}
	}
	made, err := job.makeDisks(w, v.id, f, plans)
	if err == nil {
		err = w.work(1)
	}
	if err != nil {
		discard(made)
	}
	return err
}

func (job restore) makeDisks(w *worker, vmid int, f *qmconf.File, plans map[string]diskPlan) (made []*volume, err error) {
	for _, key := range slices.Sorted(maps.Keys(plans)) {
		plan := plans[key]
		disk, err := w.allocate(w.node.Name, plan.storage, vmid, plan.format, plan.name, plan.size)
		if err != nil {
			return made, err
		}
		w.logf("new volume ID is '%s'", disk.id())
		made = append(made, disk)
		if saved, ok := job.file.archive.disks[key]; ok {
			disk.contents = saved.contents
			disk.receive(&saved, skipsBlocks)
		}
		drive, _ := f.Drive(key)
		drive.Props["file"] = disk.id()
		delete(drive.Props, "format")
		if !drive.IsCDROM() {
			drive.SetSize(disk.size)
		}
		f.Props[key] = drive.String()
	}
	return made, nil
}

// rescan lists as unused each disk of the VMID that f does not name. One storage that is offline stops it altogether.
func (w *worker) rescan(vmid int, f *qmconf.File) {
	w.logf("rescan volumes...")
	disks, err := w.c.disksOf(w.node.Name, vmid)
	if err != nil {
		w.logf("%v", err)
		return
	}
	slices.SortFunc(disks, func(a, b *volume) int { return cmp.Compare(a.id(), b.id()) })
	for _, disk := range disks {
		if !f.Attaches(f.Props, disk.id(), "") && !strings.Contains(disk.name, fmt.Sprintf("vm-%d-state-", vmid)) {
			f.AddUnused(disk.id())
		}
	}
}
