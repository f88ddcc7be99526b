package history

import (
	"context"
	"slices"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// These calls do one thing to a VM, and do not bring it to its spec.
const (
	moveCall    callKind = "Move"
	backupCall  callKind = "Backup"
	restoreCall callKind = "Restore"
	releaseCall callKind = "Release"
)

// job is the arguments of such a call.
type job struct {
	node    string
	offline bool
	archive disks.VolumeID
}

func jobActions() []action {
	return []action{
		{"provisioner: moves", 4, turn.move},
		{"provisioner: backs up and restores", 2, turn.backUpAndRestore},
		{"provisioner: releases", 1, turn.release},
	}
}

func (c *call) isJob() bool {
	return slices.Contains([]callKind{moveCall, backupCall, restoreCall, releaseCall}, c.kind)
}

func (c *call) moveOptions() provision.MoveOptions {
	return provision.MoveOptions{Offline: c.job.offline}
}

func (c *call) invokeJob() {
	p, a := c.process, c.asks[0]
	switch c.kind { //nolint:exhaustive // only the jobs
	case moveCall:
		a.vm, a.err = c.api().Move(c.ctx, a.spec, c.job.node, c.moveOptions())
	case backupCall:
		var b provision.Backup
		b, a.err = p.Backup(c.ctx, a.spec, "backups", provision.BackupOptions{})
		c.job.archive = b.ID
	case restoreCall:
		a.vm, a.err = p.Restore(c.ctx, a.spec, c.job.archive, provision.RestoreOptions{Overwrite: true})
	case releaseCall:
		a.err = c.api().Release(c.ctx, a.spec, provision.ReleaseOptions{})
	}
}

func (c *call) reconcileMove(ctx context.Context, spec provision.Spec, progress provision.Progress) (provision.Status, error) {
	return c.api().ReconcileMove(ctx, spec, c.job.node, progress, c.moveOptions())
}

func (t turn) move() bool {
	c := t.newCall(moveCall, t.subject.settings)
	c.style, c.job = t.someStyle(), job{node: pick(t.dice, nodeNames()...), offline: t.percent(30)}
	t.logf("the move is %+v", c.job)
	return t.perform(t.mortal(c)).writes > 0
}

func (t turn) backUpAndRestore() bool {
	if t.subject.container {
		return false
	}
	saved := t.perform(t.newCall(backupCall, t.subject.settings))
	if saved.job.archive == "" {
		return false
	}
	if t.percent(30) {
		t.destroy()
	}
	c := t.newCall(restoreCall, saved.asks[0].settings)
	c.job.archive = saved.job.archive
	return t.perform(t.mortal(c)).writes > 0
}

func (t turn) release() bool {
	return t.perform(t.mortal(t.newCall(releaseCall, t.subject.settings))).writes > 0
}

// restoresFor reports a change that Proxmox's restore makes for a call.
func (a author) restoresFor() bool {
	kind, _ := a.task()
	return a.call != nil && kind == "qmrestore"
}

// followRestore keeps a VM its identity's while its config is empty, and gives it the past of its backup.
func (m *machine) followRestore(ch change) {
	if !ch.restoresFor() {
		return
	}
	if m.restoring = m.Config["name"] == ""; !m.restoring {
		m.returned, m.placed, m.byHand = true, true, true
		m.origins = append(m.origins, ch.call.asks[0].settings.Origin)
	}
}

// jobIsTrue holds the result of a job against the cluster, unless someone else has touched the VM meanwhile.
func jobIsTrue(j judge, c *call, a *ask) {
	vms := j.find(func(m *machine) bool { return m.id == a.identity && m.marked && m.kept() })
	others := j.touchedSince(c.began.Add(-time.Minute), func(t touch) bool { return t.call != c && t.user != haUser })
	if !c.isJob() || a.err != nil || others || j.troubledSince(c.began) {
		return
	}
	switch c.kind { //nolint:exhaustive // a backup changes nothing
	case moveCall:
		j.require(len(vms) == 1 && vms[0].Node == c.job.node, "%v is done, and %v is not on %s", c, vmids(vms), c.job.node)
		j.require(len(vms) != 1 || vms[0].Running || !c.stopped[vms[0]], "%v has left %v off", c, vmids(vms))
	case restoreCall:
		j.require(len(vms) == 1 && vms[0].VMID == a.vm.Ref.ID, "%v returns VM %d, and %v has [%v]", c, a.vm.Ref.ID, a.identity, vmids(vms))
	case releaseCall:
		j.require(len(vms) == 0, "%v is done, and %v has the mark", c, vmids(vms))
	}
}
