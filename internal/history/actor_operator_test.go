package history

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

// The operator works through the API, as in the web interface, and knows nothing of the provisioner.
func operatorActions() []action {
	return []action{
		onVM("edits the hardware", 2, turn.editHardware),
		onVM("protects", 1, func(t turn, m *machine) bool { return t.configure(m, "protection", "1") }),
		onVM("renames", 1, func(t turn, m *machine) bool { return t.configure(m, "name", "renamed") }),
		onVM("adds to the notes", 1, turn.addToNotes),
		onVM("replaces the notes", 2, func(t turn, m *machine) bool { return t.configure(m, "description", "Ask Ops first.") }),
		onVM("edits the tags", 2, turn.editTags),
		onVM("detaches a disk", 3, turn.detachDisk),
		onVM("adds a disk", 1, func(t turn, m *machine) bool { return m.Config["scsi2"] == "" && t.configure(m, "scsi2", "ceph:1") }),
		onVM("grows a disk", 1, turn.growDisk),
		onVM("attaches a disk to a second VM", 2, turn.lendDisk),
		onVM("stops", 2, turn.stop),
		onVM("starts", 1, turn.start),
		onVM("power-cycles", 3, func(t turn, m *machine) bool { return t.stop(m) && t.start(m) }),
		onVM("migrates", 2, turn.migrate),
		onVM("puts under HA", 1, turn.putUnderHA),
		onVM("clones", 2, turn.clone),
		onVM("takes a snapshot", 1, turn.snapshot),
		onVM("rolls back", 4, turn.rollBack),
		onVM("backs up", 2, turn.backUp),
		onVM("restores in place", 4, turn.restoreInPlace),
		{"operator: restores beside", 3, turn.restoreBeside},
		onVM("destroys", 1, turn.destroyByHand),
		onVM("destroys, and reuses the ID", 1, func(t turn, m *machine) bool { return t.destroyByHand(m) && t.create(m.VMID, m.Node) }),
		{"operator: creates", 1, func(t turn) bool { return t.create(t.freeVMID(), pick(t.dice, nodeNames()...)) }},
	}
}

// onVM is an action on the subject's VM, or now and then on any.
func onVM(name string, weight int, do func(turn, *machine) bool) action {
	return action{"operator: " + name, weight, func(t turn) bool {
		candidates := t.of(t.subject.identity)
		if len(candidates) == 0 || t.percent(10) {
			candidates = t.guests()
		}
		if len(candidates) == 0 {
			return false
		}
		m := pick(t.dice, candidates...)
		t.logf("operator %s: VM %d", name, m.VMID)
		return do(t, m)
	}}
}

// guests returns the VMs that are no templates.
func (l *ledger) guests() []*machine {
	return l.find(func(m *machine) bool { return m.VMID < firstTemplate || m.VMID > firstContainerTemplate+1 })
}

// freeVMID is what the web interface would offer.
func (l *ledger) freeVMID() int {
	vmid := firstVMID
	for l.machines[vmid] != nil {
		vmid++
	}
	return vmid
}

// send makes a request, and waits for its task. It reports whether both succeeded.
func (w *world) send(method, path string, params ...string) (upid string, ok bool) {
	values := url.Values{}
	for pair := range slices.Chunk(params, 2) {
		values.Set(pair[0], pair[1])
	}
	var err error
	w.outside(func() { err = w.operator.Do(w.ctx, method, path, values, &upid) })
	if err != nil || !strings.HasPrefix(upid, "UPID:") { // a backup of a VM that has left the node answers "OK"
		return "", err == nil
	}
	for pause := 20 * time.Millisecond; w.task(upid).Ended.IsZero(); pause += pause / 4 {
		require.Less(w.t, pause, callTimeout, "seed %d: %s does not end", w.seed, upid)
		w.sleep(w.ctx, pause)
	}
	w.catchUp()
	status := w.task(upid).ExitStatus
	if ok = status == "OK" || strings.HasPrefix(status, "WARNINGS"); !ok {
		w.logf("  operator: the task fails: %s", status)
	}
	return upid, ok
}

func (w *world) sendTo(m *machine, method, action string, params ...string) bool {
	if m.gone {
		return false
	}
	_, ok := w.send(method, strings.TrimSuffix(fmt.Sprintf("/nodes/%s/%s/%d/%s", m.Node, m.collection(), m.VMID, action), "/"),
		m.inOwnWords(params)...)
	return ok
}

func (w *world) configure(m *machine, params ...string) bool {
	return w.sendTo(m, http.MethodPut, "config", params...)
}

func (t turn) editHardware(m *machine) bool {
	return t.configure(m, pick(t.dice, []string{"cores", "4"}, []string{"memory", "3072"}, []string{"onboot", "1"},
		[]string{"balloon", "0"}, []string{"net1", "virtio,bridge=vmbr1"})...)
}

func (t turn) addToNotes(m *machine) bool {
	notes := m.Config["description"]
	return t.configure(m, "description", pick(t.dice, "Billing: 4711\n"+notes, notes+"\r\nBilling: 4711"))
}

func (t turn) editTags(m *machine) bool {
	return t.configure(m, "tags", pick(t.dice, "audited", strings.TrimPrefix(m.Config["tags"]+";audited", ";")))
}

func (t turn) detachDisk(m *machine) bool {
	slot := pick(t.dice, dataSlot, dataSlot, dataSlot, "scsi2", "unused0")
	return m.Config[slot] != "" && t.configure(m, "delete", slot)
}

func (t turn) growDisk(m *machine) bool {
	return t.sendTo(m, http.MethodPut, "resize", "disk", pick(t.dice, "scsi0", dataSlot), "size", "+1G")
}

func (t turn) lendDisk(m *machine) bool {
	disk := t.diskAt(m, pick(t.dice, "scsi0", dataSlot))
	if disk == nil {
		return false
	}
	borrowers := slices.DeleteFunc(t.guests(), func(other *machine) bool {
		return other == m || other.Config["scsi5"] != "" || (disk.Node != "" && disk.Node != other.Node)
	})
	return len(borrowers) > 0 && t.configure(pick(t.dice, borrowers...), "scsi5", disk.ID)
}

// stop also waits for HA, whose task only files the request.
func (t turn) stop(m *machine) bool {
	if m.Running && !t.sendTo(m, http.MethodPost, "status/stop") {
		return false
	}
	for range 40 {
		if m.Running {
			t.sleep(t.ctx, time.Second)
		}
	}
	return !m.Running
}

func (t turn) start(m *machine) bool {
	return !m.Running && t.sendTo(m, http.MethodPost, "status/start")
}

func (t turn) migrate(m *machine) bool {
	target := pick(t.dice, slices.DeleteFunc(nodeNames(), func(node string) bool { return node == m.Node })...)
	if m.Running {
		return t.sendTo(m, http.MethodPost, "migrate", "target", target, "online", "1", "with-local-disks", "1")
	}
	return t.sendTo(m, http.MethodPost, "migrate", "target", target)
}

func (t turn) putUnderHA(m *machine) bool {
	for _, s := range t.subjects { // any of them may adopt it
		s.metHA = true
	}
	_, ok := t.send(http.MethodPost, "/cluster/ha/resources", "sid", fmt.Sprint(m.haID(), m.VMID), "state", string(proxmox.HAStarted))
	return ok
}

func (t turn) clone(m *machine) bool {
	name := pick(t.dice, "copy", "copy", t.subject.name)
	return t.sendTo(m, http.MethodPost, "clone", "newid", strconv.Itoa(t.freeVMID()), "name", name, "full", "1")
}

func (t turn) snapshot(m *machine) bool {
	return t.sendTo(m, http.MethodPost, "snapshot", "snapname", fmt.Sprint("s", len(m.Snapshots)))
}

// rollBack takes a snapshot if there is none, for a later turn to roll back to.
func (t turn) rollBack(m *machine) bool {
	if len(m.Snapshots) == 0 {
		t.snapshot(m)
		return false
	}
	return t.sendTo(m, http.MethodPost, "snapshot/"+pick(t.dice, m.Snapshots...)+"/rollback", "start", pick(t.dice, "0", "1"))
}

// backup is an archive, and the VM as it was when that was made.
type backup struct {
	archive string
	of      *machine
	was     machine
}

func (t turn) backUp(m *machine) bool {
	was := *m
	upid, ok := t.send(http.MethodPost, "/nodes/"+m.Node+"/vzdump", "vmid", strconv.Itoa(m.VMID), "storage", "backups", "mode", "snapshot")
	for _, v := range t.volumes {
		if ok && v.Content == "backup" && v.made.upid == upid {
			t.backups = append(t.backups, backup{v.ID, m, was})
		}
	}
	return ok && upid != ""
}

func (t turn) restoreInPlace(m *machine) bool {
	if !slices.ContainsFunc(t.backups, func(b backup) bool { return b.of == m }) && (!t.backUp(m) || t.percent(50)) {
		return false
	}
	backups := slices.DeleteFunc(slices.Clone(t.backups), func(b backup) bool { return b.of != m })
	if len(backups) == 0 || !t.stop(m) || m.gone || m.restoring {
		return false
	}
	m.restoring = true
	defer func() {
		m.restoring = false
		t.identify(m, time.Now())
	}()
	return t.restore(pick(t.dice, backups...), m.Node, m.VMID, "force", "1")
}

// restoreBeside restores a backup to its old ID if that is free, and otherwise to a new one.
func (t turn) restoreBeside() bool {
	if len(t.backups) == 0 {
		onVM("backs up", 0, turn.backUp).do(t)
		return false
	}
	b := pick(t.dice, t.backups...)
	vmid := b.was.VMID
	if t.machines[vmid] != nil {
		vmid = t.freeVMID()
	}
	t.logf("operator restores beside: VM %d as %d", b.was.VMID, vmid)
	return t.restore(b, b.was.Node, vmid)
}

func (t turn) restore(b backup, node string, vmid int, params ...string) bool {
	params = append(params, "vmid", strconv.Itoa(vmid), "unique", pick(t.dice, "0", "0", "1"))
	if b.was.Container {
		params = append(params, "ostemplate", b.archive, "restore", "1", "storage", "ceph")
	} else {
		params = append(params, "archive", b.archive)
	}
	_, ok := t.send(http.MethodPost, "/nodes/"+node+"/"+b.was.collection(), params...)
	m := t.machines[vmid]
	if !ok || m == nil {
		return false
	}
	// Its past is now that of the backup.
	m.returned, m.ran, m.origins = b.was.returned, b.was.ran, append(m.origins, b.of.origins...)
	if t.percent(60) {
		t.start(m)
	}
	return true
}

func (t turn) destroyByHand(m *machine) bool {
	return t.stop(m) && t.sendTo(m, http.MethodDelete, "", "purge", "1")
}

func (t turn) create(vmid int, node string) bool {
	build := handMade
	if t.theme.containers && t.percent(50) {
		build = handMadeContainer
	}
	vm := build(vmid, node, pick(t.dice, "by-hand", "by-hand", t.subject.name), "ceph")
	vm.Running = t.percent(50)
	t.logf("operator creates: VM %d", vmid)
	err := t.cluster.AddVM(vm)
	t.catchUp()
	return err == nil
}
