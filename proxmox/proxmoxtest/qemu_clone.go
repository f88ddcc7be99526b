package proxmoxtest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func mayClone(r *request) error {
	if err := r.require("/vms/"+r.text("vmid"), "VM.Clone"); err != nil {
		return err
	}
	if r.can("/vms/"+r.text("newid"), "VM.Allocate") || r.has("pool") && r.can("/pool/"+r.text("pool"), "VM.Allocate") {
		return nil
	}
	return deniedf("")
}

// cloneJob is a clone that passed its checks.
type cloneJob struct {
	source *vm
	// config is the source's current section, or that of the snapshot to clone.
	config qmconf.Props
	full   bool
	plan   diskPlan
	// target is the node that the finished clone moves to.
	target string
}

// forkLag is the most time that passes between a clone's early checks and its task, in which a rival can pass them too.
const forkLag = 20 * time.Millisecond

func (c *Cluster) cloneVM(r *request) (any, error) {
	early, err := r.checkClone()
	if err != nil {
		return nil, err
	}
	_ = r.sleep(min(forkLag, c.taskTime("qmclone")/10)) // only a task can be interrupted
	return r.forkForVM("qmclone", func(w *worker) error {
		release, err := w.lockSource(early.source, time.Second)
		if err != nil {
			return err
		}
		defer release()
		return w.withLock(r.number("newid"), time.Second, func() error { return r.runClone(w) })
	}), nil
}

func (r *request) checkClone() (job cloneJob, err error) {
	if job.source, err = r.vmProcess(r.vmid()); err != nil {
		return job, err
	}
	if job.target = r.text("target"); job.target == "" || job.target == "localhost" {
		job.target = r.node.Name
	}
	if err := cmp.Or(r.checkPoolParam(), r.c.checkNode(job.target)); err != nil {
		return job, err
	}
	job.plan.storage, err = r.cloneStorage(job.target)
	if err := cmp.Or(err, r.c.checkQuorum(), job.source.checkUnlocked()); err != nil {
		return job, err
	}
	if job.config, err = job.source.section(r.text("snapname")); err != nil {
		return job, err
	}
	job.full, job.plan.format = r.flagOr("full", !job.source.isTemplate()), r.text("format")
	for _, name := range []string{"storage", "format"} {
		if r.has(name) && !job.full {
			return job, failf("parameter '%s' not allowed for linked clones", name)
		}
	}
	return job, cmp.Or(r.checkCloneAccess(job), r.checkNewID(), r.checkCloneFeatures(job))
}

// cloneStorage returns nil when each copy stays on the storage of its source.
func (r *request) cloneStorage(target string) (*storage, error) {
	if !r.has("storage") {
		return nil, nil
	}
	s, err := r.c.storageOn(r.node.Name, r.text("storage"))
	if err != nil {
		return nil, err
	}
	_, err = r.c.storageOn(target, s.Name)
	if err = cmp.Or(checkHoldsImages(s), err); err == nil && target != r.node.Name && !s.Shared {
		err = failf("can't clone to non-shared storage '%s'", s.Name)
	}
	return s, err
}

func (r *request) checkCloneAccess(job cloneJob) error {
	shared := true
	for _, drive := range job.source.file.Drives(job.config) {
		if drive.File() == "none" {
			continue
		}
		if drive.File() == "cdrom" {
			if err := r.require("/", "Sys.Console"); err != nil {
				return err
			}
			continue
		}
		v, err := r.c.describeVolume(r.node.Name, drive.File())
		if err == nil && !drive.IsCDROM() {
			err = r.require("/storage/"+cmp.Or(job.plan.storage, v.storage).Name, "Datastore.AllocateSpace")
		}
		if err != nil {
			return err
		}
		shared = shared && v.storage.Shared
	}
	err := cmp.Or(eachValue(job.config, r.checkMapping), eachValue(job.config, r.checkBridge))
	if err == nil && job.target != r.node.Name && !shared {
		return failf("can't clone VM to node '%s' (VM uses local storage)", job.target)
	}
	return err
}

// checkNewID looks only at this node, so a clone to an ID that another node holds is accepted, and fails as a task.
func (r *request) checkNewID() error {
	if _, err := r.vm(r.number("newid")); err == nil {
		return failf("unable to create VM %d: config file already exists", r.number("newid"))
	}
	return nil
}

func (job cloneJob) inFull(key string, drive qmconf.Drive) bool {
	return job.full || drive.IsCloudInit() || key == "tpmstate0"
}

func (r *request) checkCloneFeatures(job cloneJob) error {
	fromSnapshot := r.has("snapname")
	for key, drive := range job.source.file.Drives(job.config) {
		v, err := r.c.describeVolume(r.node.Name, drive.File())
		if err != nil || drive.IsCDROM() {
			continue
		}
		if key == "tpmstate0" && job.full && job.source.running() && !fromSnapshot {
			return failf("cannot clone TPM state while VM is running")
		}
		kind, possible, of := "Linked", v.canLinkClone(fromSnapshot), ""
		if job.inFull(key, drive) {
			kind, possible = "Full", !fromSnapshot || v.canCopySnapshot()
		}
		if fromSnapshot {
			of = " a snapshot of"
		}
		if !possible {
			return failf("%s clone feature is not supported for%s '%s' (%s)", kind, of, drive.File(), key)
		}
	}
	return nil
}

func (v *volume) canCopySnapshot() bool { return v.canSnapshot() && v.storage.Type != StorageZFS }

// runClone is the task, once it holds both locks.
func (r *request) runClone(w *worker) error {
	c, newID := r.c, r.number("newid")
	job, err := r.checkClone()
	if err != nil {
		return err
	}
	if c.vms[newID] != nil {
		return w.takenElsewhere(newID)
	}
	v := c.newVM(qemuGuest, newID, w.node.Name, qmconf.Props{"lock": "clone", "description": " qmclone temporary file"})
	v.preset = job.source.preset
	c.copyFirewall(job.source.id, newID)
	made, err := w.copyDisks(job, v, r.cloneFile(job))
	if err != nil {
		discard(made)
		c.purgeOps(newID, false)
		delete(c.vms, newID)
		return failf("clone failed: %v", err)
	}
	// Until now the clone was on the source's node and in no pool, so a token with rights on the pool could not see it.
	if v.node = job.target; r.has("pool") {
		c.vmPools[newID] = r.text("pool")
	}
	return nil
}

// cloneFile returns the clone's config without the drives that are yet to be copied.
func (r *request) cloneFile(job cloneJob) *qmconf.File {
	c := r.c
	f := c.schema().NewFile(job.config)
	maps.DeleteFunc(f.Props, func(key, _ string) bool {
		drive, isDrive := f.Drive(key)
		return isDrive && !drive.IsTray() ||
			slices.Contains([]string{"template", "parent", "snaptime", "vmstate", "runningcpu", "runningmachine"}, key)
	})
	c.renewAddresses(f)
	f.Props["lock"] = "clone"
	if f.On("vmgenid") {
		f.Props["vmgenid"] = c.newUUID()
	}
	f.Props["name"] = cmp.Or(r.text("name"), "Copy-of-VM-"+cmp.Or(job.config["name"], strconv.Itoa(job.source.id)))
	f.Props["description"] = cmp.Or(r.text("description"), f.Props["description"])
	return f
}

// renewAddresses gives a copy of a VM its own MACs and SMBIOS UUID.
func (c *Cluster) renewAddresses(f *qmconf.File) {
	for _, key := range f.Keys() {
		if nic := f.Option(key); nic != nil && qmconf.Family(key) == "net" {
			nic["macaddr"] = c.newMAC()
			f.Props[key] = qmconf.PrintNet(nic)
		}
	}
	smbios := qmconf.Props{}
	maps.Copy(smbios, f.Option("smbios1"))
	smbios["uuid"] = c.newUUID()
	f.Props["smbios1"] = smbios.Print("")
}

// copyDisks copies the drives in key order. It saves the config, still locked, after each, which is when the clone's
// name and description first show.
func (w *worker) copyDisks(job cloneJob, v *vm, f *qmconf.File) (made []*volume, err error) {
	drives := maps.Collect(f.Drives(job.config))
	maps.DeleteFunc(drives, func(_ string, drive qmconf.Drive) bool { return drive.IsTray() })
	for _, key := range slices.Sorted(maps.Keys(drives)) {
		drive := drives[key]
		volume, err := w.copyDrive(key, drive, v.id, job.inFull(key, drive), job.plan)
		if err != nil {
			return made, err
		}
		made, f.Props[key] = append(made, volume), drive.String()
		if err := w.work(1 / float64(len(drives))); err != nil {
			return made, err
		}
		if err := w.c.save(v, f); err != nil {
			return made, err
		}
	}
	if err := w.work(1); err != nil {
		return made, err
	}
	delete(f.Props, "lock")
	return made, w.c.save(v, f)
}
