package proxmoxtest

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

const (
	cloudInitBytes = 4 * mib
	tpmStateBytes  = 4 * mib
	// The sizes of the firmware's variable stores, which an EFI disk copies.
	efiVars2MBytes = 128 * kib
	efiVars4MBytes = 528 * kib
)

// normaliseDrives checks what can be told of each drive in values without touching a storage, and reprints it.
func (w *worker) normaliseDrives(values qmconf.Props) error {
	return eachValue(values, func(key, value string) error {
		if !qmconf.IsSlot(key) {
			return nil
		}
		drive, ok := w.c.schema().ParseDrive(key, value)
		if !ok {
			return badParam(key, "unable to parse drive options")
		}
		if err := cmp.Or(checkImportSyntax(key, drive), w.checkMedia(key, drive)); err != nil {
			return err
		}
		values[key] = drive.String()
		return nil
	})
}

func checkImportSyntax(key string, drive qmconf.Drive) error {
	if !drive.Has("import-from") {
		return nil
	}
	if _, size, ok := drive.Allocation(); !ok || size != 0 {
		return badParam(key, "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>")
	}
	for _, option := range map[string][]string{"efidisk0": {"efitype", "pre-enrolled-keys"}, "tpmstate0": {"version"}}[key] {
		if !drive.Has(option) {
			return badParam(key, "need to specify '%s' when using 'import-from'", option)
		}
	}
	return nil
}

// checkMedia gives an empty or host drive its media option, and insists on that of an ISO.
func (w *worker) checkMedia(key string, drive qmconf.Drive) error {
	file := drive.File()
	_, name, isVolume := qmconf.SplitVolume(file)
	switch _, _, allocates := drive.Allocation(); {
	case file == "none" || file == "cdrom":
		drive.Props["media"] = cmp.Or(drive.Props["media"], "cdrom")
		return nil
	case allocates || name == "cloudinit" || strings.HasPrefix(file, "/dev/"):
		return nil
	case !isVolume:
		return badParam(key, "unable to associate path '%s' to any storage", file)
	}
	v, err := w.c.describeVolume(w.node.Name, file)
	if err == nil && v.content == "iso" && !drive.IsCDROM() {
		return badParam(key, "explicit 'media=cdrom' is required for iso images")
	}
	return err
}

// diskPlan is a volume that a drive string asks for.
type diskPlan struct {
	storage      *storage
	format, name string
	size         int64
}

// planDisk reads the forms STORAGE:GiB and STORAGE:cloudinit. Any other drive wants no new volume.
func (c *Cluster) planDisk(node string, vmid int, key string, drive qmconf.Drive) (p diskPlan, wanted bool, err error) {
	storageName, name, _ := qmconf.SplitVolume(drive.File())
	_, size, allocates := drive.Allocation()
	if !allocates && name != "cloudinit" {
		return p, false, nil
	}
	if p.storage, err = c.storageOn(node, storageName); err != nil {
		return p, true, err
	}
	p.format, p.size = drive.Props["format"], size
	switch {
	case name == "cloudinit":
		if p.storage.fileBased() {
			p.format = cmp.Or(p.format, "qcow2")
		}
		p.name, p.size = cloudInitName(p.storage, vmid, p.format), cloudInitBytes
	case key == "tpmstate0":
		p.size = tpmStateBytes
	case key == "efidisk0" && drive.Props["efitype"] == "4m":
		p.size = efiVars4MBytes
	case key == "efidisk0":
		p.size = efiVars2MBytes
	}
	return p, true, nil
}

func cloudInitName(s *storage, vmid int, format string) string {
	if s.fileBased() {
		return fmt.Sprintf("vm-%d-cloudinit.%s", vmid, format)
	}
	return fmt.Sprintf("vm-%d-cloudinit", vmid)
}

// record points a drive at the volume made for it. A plain disk keeps the size asked for, whatever the storage made.
func (p diskPlan) record(key string, drive qmconf.Drive, v *volume) {
	drive.Props["file"] = v.id()
	delete(drive.Props, "format")
	delete(drive.Props, "import-from")
	switch {
	case p.name != "":
		drive.Props["media"] = "cdrom"
	case key == "efidisk0":
		drive.SetSize(v.size)
	default:
		drive.SetSize(p.size)
	}
}

// prepareDrive allocates, imports or looks up the volume of a drive that is being written to f, and updates the drive.
// It returns the volume if it made one.
func (w *worker) prepareDrive(vmid int, f *qmconf.File, key string, drive qmconf.Drive) (*volume, error) {
	if drive.IsCloudInit() {
		if other := cmp.Or(f.CloudInitSlot(f.Props, key), f.CloudInitSlot(f.Pending, key)); other != "" {
			return nil, failf("%s - cloud-init drive is already attached at '%s'", key, other)
		}
	}
	plan, wanted, err := w.c.planDisk(w.node.Name, vmid, key, drive)
	if err != nil {
		return nil, err
	}
	if !wanted {
		return nil, w.measureDrive(key, drive)
	}
	var v *volume
	if source := drive.Props["import-from"]; source != "" {
		if v, err = w.importDisk(source, vmid, plan); err == nil {
			plan.size = v.size
		}
	} else if v, err = w.allocate(w.node.Name, plan.storage, vmid, plan.format, plan.name, plan.size); err == nil {
		v.blank = true
	}
	if err != nil {
		return nil, err
	}
	if f.On("template") && plan.name == "" {
		v.makeBase()
	}
	plan.record(key, drive, v)
	w.logf("%s: successfully created disk '%s'", key, drive)
	return v, nil
}

// measureDrive replaces the size= of a drive with that of its volume.
func (w *worker) measureDrive(key string, drive qmconf.Drive) error {
	if _, _, isVolume := qmconf.SplitVolume(drive.File()); !isVolume {
		if !strings.HasPrefix(drive.File(), "/") {
			delete(drive.Props, "size")
		}
		return nil
	}
	v, err := w.c.describeVolume(w.node.Name, drive.File())
	if err != nil {
		return err
	}
	if format := drive.Props["format"]; format != "" && format != v.format {
		return failf("drive '%s' - volume '%s' - 'format=%s' option different from storage format '%s'",
			key, drive.File(), format, v.format)
	}
	if v, err = w.activate(drive.File()); err != nil {
		return err
	}
	if v.size == 0 {
		return failf("volume %s does not exist", drive.File())
	}
	drive.SetSize(v.size)
	return nil
}

// activate finds a volume that is about to be used, and fails in its storage's words.
func (w *worker) activate(id string) (*volume, error) {
	v, err := w.c.describeVolume(w.node.Name, id)
	if err != nil {
		return nil, err
	}
	if err := v.storage.checkOnline(w.node.Name); err != nil {
		return nil, err
	}
	if v.stored() == nil {
		return nil, v.missingOnActivation()
	}
	return v.stored(), nil
}

func (w *worker) importDisk(source string, vmid int, plan diskPlan) (*volume, error) {
	if strings.HasPrefix(source, "/") {
		return nil, failf("can't find file '%s'", source)
	}
	described, err := w.c.describeVolume(w.node.Name, source)
	if err != nil {
		return nil, err
	}
	if err := described.storage.checkOnline(w.node.Name); err != nil {
		return nil, err
	}
	if described.content == "import" && described.stored() == nil {
		return nil, failf("failed to stat '%s'", described.path())
	}
	v, err := w.importVolume(described, vmid, plan)
	if err != nil {
		return nil, failf("cannot import from '%s' - %v", source, err)
	}
	return v, nil
}

func (w *worker) importVolume(source *volume, vmid int, plan diskPlan) (*volume, error) {
	owner := w.c.vms[source.vmid]
	switch {
	case source.stored() == nil || source.stored().size == 0:
		return nil, failf("could not get size of %s", source.id())
	case strings.Contains(source.name, "-cloudinit") && source.content == "images":
		return nil, failf("cannot import from cloudinit disk")
	case owner != nil && owner.node != w.node.Name:
		return nil, failf("owner VM %d not on local node", owner.id)
	case owner != nil && owner.id != vmid:
		release, err := w.lockSource(owner, 30*time.Second)
		if err != nil {
			return nil, err
		}
		defer release()
	}
	if source = source.stored(); source == nil {
		return nil, failf("owner VM changed state unexpectedly")
	}
	w.logf("create full clone of drive (%s)", source.id())
	v, err := w.copyVolume(source, vmid, plan, byConvert)
	if err != nil {
		return nil, err
	}
	if err := w.checkCopies(); err != nil {
		v.remove()
		return nil, err
	}
	return v, nil
}

// lockSource locks a VM that is read from. Copies of a stopped one share the lock.
func (w *worker) lockSource(v *vm, wait time.Duration) (release func(), err error) {
	if v.running() {
		return w.lockVM(v.id, wait)
	}
	return w.lockVMShared(v.id, wait)
}

// copyVolume makes a full copy. The format is the plan's or else the source's, and raw where the storage lacks that.
func (w *worker) copyVolume(source *volume, vmid int, plan diskPlan, how copyTool) (*volume, error) {
	format := cmp.Or(plan.format, source.format)
	if !plan.storage.supportsFormat(format) {
		format = "raw"
	}
	size, name := source.size, ""
	if source.content == "import" {
		size = cmp.Or(source.virtualSize, size)
	} else if strings.Contains(source.name, "-cloudinit") {
		name = cloudInitName(plan.storage, vmid, format)
	}
	v, err := w.allocate(w.node.Name, plan.storage, vmid, format, name, size)
	if err != nil {
		return nil, err
	}
	if err := w.fillCopy(v, source, how); err != nil {
		v.remove()
		return nil, err
	}
	if format == "raw" && plan.storage.fileBased() { // the copy cuts the file to whole sectors
		v.size = (size + 511) / 512 * 512
	}
	return v, nil
}

// copyDrive copies a drive's volume for a VM, in full or linked, and points the drive at the copy.
func (w *worker) copyDrive(key string, drive qmconf.Drive, vmid int, full bool, plan diskPlan) (*volume, error) {
	source, err := w.activate(drive.File())
	if err != nil && drive.IsCloudInit() { // it holds nothing that is copied
		if source, err = w.c.describeVolume(w.node.Name, drive.File()); err == nil {
			source.size = cloudInitBytes
		}
	}
	if err != nil {
		return nil, err
	}
	var v *volume
	if plan.storage = cmp.Or(plan.storage, source.storage); full {
		w.logf("create full clone of drive %s (%s)", key, drive.File())
		v, err = w.copyVolume(source, vmid, plan, w.c.toolFor(key, source))
	} else {
		w.logf("create linked clone of drive %s (%s)", key, drive.File())
		v, err = w.linkClone(source, vmid)
	}
	if err != nil {
		return nil, err
	}
	v.blank, drive.Props["file"] = source.blank, v.id()
	if delete(drive.Props, "format"); qmconf.IsSlot(key) {
		drive.SetSize(v.size)
	}
	return v, nil
}

// ownedVolume describes a volume if the VM is its owner, and is nil for any other file.
func (w *worker) ownedVolume(vmid int, id string) *volume {
	if v, err := w.c.describeVolume(w.node.Name, id); err == nil && v.vmid == vmid {
		return v
	}
	return nil
}

// freeOrLog destroys a volume where the server treats a failure as a line in the log, which is not even a warning before
// qemu-server 9.1.19. Nil is nothing to destroy.
func (w *worker) freeOrLog(v *volume) {
	if err := w.freeIfStored(v); err != nil {
		w.logf("%v", err)
	}
}

func (w *worker) freeIfStored(v *volume) error {
	if v == nil || v.stored() == nil {
		return nil
	}
	return w.free(v.stored())
}

// detach deals with the volume of a drive that leaves its slot: the VM's own disk becomes unusedN, and a cloud-init
// volume is destroyed.
func (w *worker) detach(vmid int, f *qmconf.File, drive qmconf.Drive) {
	v := w.ownedVolume(vmid, drive.File())
	switch {
	case drive.IsCloudInit():
		w.freeOrLog(v)
		clear(f.Stale)
	case v != nil && !drive.IsCDROM():
		f.AddUnused(drive.File())
	}
}

// deallocate destroys the volume under a key, if it is the VM's own.
func (w *worker) deallocate(vmid int, f *qmconf.File, key string, drive qmconf.Drive) error {
	v := w.ownedVolume(vmid, drive.File())
	if v == nil || drive.IsTray() {
		return nil
	}
	if err := w.require("/storage/"+v.storage.Name, "Datastore.AllocateSpace"); err != nil {
		return err
	}
	if !drive.IsCDROM() && f.InUse(drive.File(), key) {
		return failf("unable to delete '%s' - volume is still in use (snapshot?)", drive.File())
	}
	return w.freeIfStored(v)
}

// discard removes the volumes that a failed task had made.
func discard(made []*volume) {
	for _, v := range made {
		v.remove()
	}
}

// makeBases turns the disks of a template, or the one in the slot only, into base volumes.
func (c *Cluster) makeBases(node string, f *qmconf.File, only string) {
	for key, drive := range f.Drives(f.Props) {
		if v, err := c.volume(node, drive.File()); err == nil && !drive.IsCDROM() && (only == "" || only == key) {
			v.makeBase()
			drive.Props["file"] = v.id()
			f.Props[key] = drive.String()
		}
	}
}
