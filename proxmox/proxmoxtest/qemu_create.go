package proxmoxtest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func (c *Cluster) createVM(r *request) (any, error) {
	values, err := r.configValues()
	if err != nil {
		return nil, err
	}
	if err := r.checkCreate(values); err != nil {
		return nil, err
	}
	c.addMACs(values)
	if r.has("archive") {
		return r.requestRestore(values)
	}
	var v *vm
	err = r.withLock(r.vmid(), 5*time.Second, func() (err error) {
		v, err = r.reserveVMID(r.vmid())
		return err
	})
	if err != nil {
		return nil, failf("unable to create VM %d - %v", r.vmid(), err)
	}
	return r.forkForVM("qmcreate", func(w *worker) error {
		var imports []liveImport
		err := w.withLock(v.id, time.Second, func() (err error) {
			imports, err = w.buildVM(v, c.schema().NewFile(values), r.flag("live-restore"))
			return err
		})
		if err != nil {
			delete(c.vms, v.id)
			return err
		}
		if r.has("pool") {
			c.vmPools[v.id] = r.text("pool")
		}
		w.handOver(v, r.flag("start") && !r.flag("live-restore"), r.flag("ha-managed"))
		if len(imports) > 0 {
			return w.runLiveImport(v, imports)
		}
		return nil
	}), nil
}

func (r *request) checkCreate(values qmconf.Props) error {
	rights := vmRights{r.worker, r.vmid(), r.text("pool")}
	switch err := cmp.Or(r.c.checkQuorum(), r.checkPoolParam()); {
	case err != nil:
		return err
	case r.has("storage") && !r.can("/storage/"+r.text("storage"), "Datastore.AllocateSpace"):
		return r.require("/storage/"+r.text("storage"), "Datastore.AllocateSpace")
	case rights.need("VM.Allocate") != nil && !r.mayRestoreInPlace():
		return deniedf("")
	}
	if i := slices.IndexFunc(values.Keys(), qmconf.IsSlot); i >= 0 && r.has("archive") {
		return badParam(values.Keys()[i], "option conflicts with option 'archive'")
	}
	err := cmp.Or(rights.checkStorage(values), rights.checkKeys(values.Keys()), r.checkCPUAccess(values, nil),
		eachValue(values, func(key, value string) error {
			return cmp.Or(rights.checkDevice("set", key, value), r.checkBridge(key, value))
		}))
	return cmp.Or(err, r.normaliseDrives(values))
}

func (r *request) mayRestoreInPlace() bool {
	_, err := r.vm(r.vmid())
	return err == nil && r.flag("force") && r.can(vmPath(r.vmid()), "VM.Backup")
}

func (r *request) checkPoolParam() error {
	if !r.has("pool") {
		return nil
	}
	return r.c.checkPool(r.text("pool"))
}

// listLag is how long a node may take to learn of an ID that another node has just taken.
const listLag = 100 * time.Millisecond

// reserveVMID writes the config of a VM that is about to be created.
func (w *worker) reserveVMID(vmid int) (*vm, error) {
	switch rival := w.c.vms[vmid]; {
	case rival == nil:
		return w.c.newVM(w.kind, vmid, w.node.Name, qmconf.Props{"lock": "create"}), nil
	case rival.node != w.node.Name && rival.config.On("lock") && !rival.preset && time.Since(rival.created) < listLag:
		return nil, w.takenElsewhere(vmid)
	default:
		return nil, rival.existsError()
	}
}

func (v *vm) existsError() error {
	return failf("%s %d already exists on node '%s'", v.kind(), v.id, v.node)
}

// takenElsewhere is how the cluster's file system refuses a second config file with one ID.
func (w *worker) takenElsewhere(vmid int) error {
	return failf("close (rename) atomic file '/etc/pve/%s' failed: File exists", w.kind.configPath(w.node.Name, vmid))
}

// buildVM makes the disks of a new VM and writes its config. When it fails, it leaves no volume.
func (w *worker) buildVM(v *vm, f *qmconf.File, live bool) (imports []liveImport, err error) {
	var made []*volume
	err = func() error {
		for key, drive := range f.Drives(f.Props) {
			if live && importsLive(key, drive) {
				i, err := w.prepareLiveImport(v.id, key, drive)
				if err != nil {
					return err
				}
				f.Props[key] = drive.String()
				made, imports = append(made, i.disk), append(imports, i)
				continue
			}
			volume, err := w.prepareDrive(v.id, f, key, drive)
			if err != nil {
				return err
			}
			if f.Props[key] = drive.String(); volume != nil {
				made = append(made, volume)
			}
		}
		if len(imports) > 0 { // the work comes later
			f.Props["lock"] = "import"
		} else if err := w.work(1); err != nil {
			return err
		}
		w.c.addDefaults(f)
		if machine := w.c.pinnedMachine(f, f.Props["ostype"]); machine != "" {
			f.Props["machine"] = machine
		}
		return w.c.save(v, f)
	}()
	if err != nil {
		discard(made)
		return nil, failf("unable to create VM %d - %v", v.id, err)
	}
	return imports, nil
}

// handOver starts a new VM and puts it under HA, as asked. The start is a task of its own, and may fail alone.
func (w *worker) handOver(v *vm, start, managed bool) {
	if managed {
		w.logf("Add as HA resource")
		w.c.addHAResource(v.id, haStopped)
	}
	if start {
		w.logf("Execute autostart")
		w.startLater(v, w.user)
	}
}

// addDefaults gives a new VM what the server generates for one.
func (c *Cluster) addDefaults(f *qmconf.File) {
	if !f.On("boot") {
		f.Props["boot"] = cmp.Or(qmconf.PrintBootOrder(f.DefaultBootOrder()), " ")
	}
	if !f.On("smbios1") {
		f.Props["smbios1"] = "uuid=" + c.newUUID()
	}
	if !f.Has("vmgenid") || f.Props["vmgenid"] == "1" {
		f.Props["vmgenid"] = c.newUUID()
	}
	if !f.Has("meta") {
		f.Props["meta"] = fmt.Sprintf("creation-qemu=%s.0,ctime=%d", c.qemuVersion(), time.Now().Unix())
	}
}

func (c *Cluster) qemuVersion() string {
	if c.version == Version84 {
		return "9.2"
	}
	return "10.1"
}

// pinnedMachine returns the machine value with today's version in it for a Windows guest that has none, or else "".
func (c *Cluster) pinnedMachine(f *qmconf.File, ostype string) string {
	machine := f.Option("machine")
	chipset, unpinned := map[string]string{"": "i440fx", "pc": "i440fx", "q35": "q35"}[machine["type"]]
	if !unpinned || !qmconf.IsWindows(ostype) {
		return ""
	}
	return machine.Print("pc-"+chipset+"-"+c.qemuVersion(), "type")
}

func (c *Cluster) newUUID() string {
	high, low := c.random.Uint64(), c.random.Uint64()
	return fmt.Sprintf("%08x-%04x-4%03x-%04x-%012x",
		high>>32, high>>16&0xffff, high&0xfff, low>>48&0x3fff|0x8000, low&(1<<48-1))
}

func (c *Cluster) newMAC() string {
	n := c.random.Uint32()
	return fmt.Sprintf("BC:24:11:%02X:%02X:%02X", byte(n>>16), byte(n>>8), byte(n))
}

// addMACs reprints each NIC in values, with a new address if it has none.
func (c *Cluster) addMACs(values qmconf.Props) {
	for _, key := range values.Keys() {
		if qmconf.Family(key) != "net" {
			continue
		}
		if nic, ok := c.schema().Parse(key, values[key]); ok {
			nic["macaddr"] = cmp.Or(nic["macaddr"], c.newMAC())
			values[key] = qmconf.PrintNet(nic)
		}
	}
}

// checkThenFork checks the request's VM at once, and again in a task that then runs under the VM's lock.
func (r *request) checkThenFork(kind string, check func(*vm) error, run func(*worker, *vm) error) (any, error) {
	v, err := r.vm(r.vmid())
	if err != nil {
		return nil, err
	}
	if err := check(v); err != nil {
		return nil, err
	}
	return r.fork(kind, strconv.Itoa(v.id), func(w *worker) error {
		return w.withVM(v.id, func(v *vm) error {
			if err := check(v); err != nil {
				return err
			}
			return run(w, v)
		})
	}), nil
}
