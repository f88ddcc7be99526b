package history

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// These invariants are about what a call says.

func endsInTime(j judge, c *call, a *ask) {
	j.require(!c.overdue, "%v has not ended after %v: %v", c, callTimeout, a.err)
}

func goneIsTrue(j judge, c *call, a *ask) {
	there := func(m *machine) bool { return m.idSince.Before(c.stepBegan) && !m.discarded() }
	switch {
	case c.kind == destroyCall && a.err == nil:
		left := j.find(func(m *machine) bool { return m.id == a.identity && m.idSince.Before(c.stepBegan) })
		j.require(len(left) == 0, "%v says that %v is destroyed, and %v exists", c, a.identity, vmids(left))
	case errors.Is(a.err, proxmox.ErrVMGone):
		left := slices.DeleteFunc(j.of(a.identity), func(m *machine) bool { return !there(m) })
		j.require(len(left) == 0, "%v says that %v is gone, and %v exists", c, a.identity, vmids(left))
	case c.kind == listCall && a.err == nil:
		missing := j.find(func(m *machine) bool {
			settled := m.marked && m.Config["lock"] == "" && !j.touchedSince(c.began, func(t touch) bool { return t.vm == m })
			listed := slices.ContainsFunc(c.listed, func(vm provision.VM) bool { return vm.Ref.ID == m.VMID })
			return m.id.owner == a.owner && m.Container == a.container && there(m) && settled && !listed
		})
		j.require(len(missing) == 0, "%v leaves out %v", c, vmids(missing))
	}
}

func vmids(machines []*machine) string {
	var names []string
	for _, m := range machines {
		names = append(names, fmt.Sprint("VM ", m.VMID))
	}
	return strings.Join(names, " and ")
}

func doneIsTrue(j judge, c *call, a *ask) {
	if c.kind != ensureCall || a.err != nil {
		return
	}
	vmid := a.vm.Ref.ID
	look := c.readAt[vmid].Add(-time.Second)
	if look.Before(c.stepBegan) || len(c.asks) > 1 { // a fleet's result may be as old as its call
		look = c.stepBegan
	}
	listingAge, vmAge := j.allowedAge(c)
	if c.readAt[vmid].Before(c.stepBegan) {
		look = look.Add(-vmAge)
	}
	if j.touchedSince(look, func(t touch) bool { return t.call != c && t.vm != nil && t.vm.VMID == vmid }) {
		return
	}
	m := j.machines[vmid]
	if m == nil || m.id != a.identity || !m.marked || !m.kept() {
		j.require(false, "%v returns VM %d, which is not that of %v", c, vmid, a.identity)
		return
	}
	twins := j.find(func(other *machine) bool {
		return other != m && other.id == m.id && other.kept() && other.marked && other.markSince.Before(c.began.Add(-listingAge))
	})
	j.require(len(twins) == 0, "%v returns VM %d, and %v has the same mark", c, vmid, vmids(twins))
	if a.handover.createOnly { // the VM may be of an earlier spec
		return
	}
	j.require(!a.settings.unworkable(), "%v is done with a spec that cannot work", c)
	differences := j.differences(m, a.settings)
	j.require(len(differences) == 0, "%v is done, and VM %d differs in %v", c, vmid, differences)
	j.require(j.hasSeed(m, a.settings), "%v is done, and VM %d has another seed", c, vmid)
}

// differences compares a VM with what was asked for.
func (l *ledger) differences(m *machine, set settings) []string {
	var fields []string
	check := func(field string, ok bool) {
		if !ok {
			fields = append(fields, field)
		}
	}
	is := func(key string, want, byDefault int) bool {
		return m.Config[key] == strconv.Itoa(want) || (m.Config[key] == "" && want == byDefault)
	}
	check("name", m.Config["name"] == m.id.name || m.Config["name"] == "shown")
	check("power", m.Running != set.Off || set.keepsPower())
	check("cores", is("cores", set.Cores, 1))
	check("memory", is("memory", set.MemoryMiB, 512))
	check("net0", strings.Contains(m.Config["net0"], "bridge="+set.Bridge))
	check("tags", set.Tag == "" || slices.Contains(m.tags(), set.Tag))
	check("pending", m.Pending["cores"] == "" && m.Pending["memory"] == "")

	// A disk that the config names and the node lacks is not the provisioner's doing.
	boot, data := l.diskAt(m, "scsi0"), l.diskAt(m, dataSlot)
	check("scsi0", m.Config["scsi0"] != "" && (boot == nil || boot.SizeBytes >= int64(set.BootGiB)*gib))
	if set.DataGiB > 0 {
		check(dataSlot, m.Config[dataSlot] != "" && strings.HasPrefix(m.Config[dataSlot], set.DataStorage) &&
			(data == nil || data.SizeBytes >= int64(set.DataGiB)*gib))
	}
	return fields
}

func runsAfterFailure(j judge, c *call, a *ask) {
	abandoned := c.process.dead || (c.interrupted && c.style != blocking) // a blocking call that is cancelled can still act
	if c.kind != ensureCall || a.err == nil || abandoned || a.settings.Off {
		return
	}
	for _, m := range j.of(a.identity) {
		if !c.stopped[m] || !m.served(c.began) || j.troubledSince(c.ended) {
			continue
		}
		j.settle()
		if !j.touchedSince(c.began, func(t touch) bool { return t.call != c && t.user != haUser && (t.vm == m || t.vm == nil) }) {
			j.require(m.Running, "%v stopped VM %d, failed, and left it off: %v", c, m.VMID, a.err)
		}
	}
}

// guestMayFail reports whether the guest itself is a reason for a call to fail, which no plan predicts and a new boot
// may cure.
func (w *world) guestMayFail(a *ask) bool {
	scripted := slices.ContainsFunc(a.boots, func(g proxmoxtest.Guest) bool { return g.Outcome != proxmoxtest.GuestHealthy })
	byHand := slices.ContainsFunc(w.of(a.identity), func(m *machine) bool { return m.byHand })
	return !a.spec.Ready.IsZero() && (scripted || (byHand && isGuestError(a.err)))
}

func permanentIsPermanent(j judge, c *call, a *ask) {
	if (c.kind != ensureCall && c.kind != destroyCall) || !provision.IsPermanent(a.err) || c.process.dead || j.guestMayFail(a) {
		return
	}
	if a.settings.Mistake == "" || j.troubledSince(c.began) { // a mistake on a quiet cluster is not worth the time
		j.settle()
		repaired := j.touchedSince(c.began, func(t touch) bool {
			kind, _ := t.task()
			rival := t.call != nil && t.call != c
			operator := t.call == nil && t.user != haUser && t.user != "" && kind != "vzdump"
			stoppedByOutage := t.call == nil && kind != "vzdump" && errors.Is(a.err, provision.ErrNeedsRestart)
			return rival || operator || stoppedByOutage
		})
		if !repaired {
			again := j.perform(&call{kind: c.kind, style: blocking, process: j.newProcess(a.owner, nodeNames()), asks: []*ask{a.ask(a.settings)}})
			j.require(again.asks[0].err != nil, "%v succeeds, after %v failed for good: %v", again, c, a.err)
		}
	}
}

func replacementHasACause(j judge, c *call, a *ask) {
	if !errors.Is(a.err, provision.ErrNeedsReplacement) && a.plan.Impact() != provision.NeedsReplacement {
		return
	}
	vms := j.of(a.identity)
	if len(vms) != 1 || a.settings.Mistake == "template" || !vms[0].idSince.Before(c.began) {
		return
	}
	m := vms[0]
	j.require(a.outdates(m) || m.Config["template"] == "1", "%v wants to replace VM %d, whose spec has not changed", c, m.VMID)
}

// noteChanges keeps what a call did, for planPredicts. The notes hold the mark, which plans leave out.
func noteChanges(_ judge, ch change) {
	for _, e := range ch.edits {
		if ch.call == nil {
			return
		}
		keys := slices.DeleteFunc(changedKeys(e.was.Config, e.now.Config), func(key string) bool { return key == "description" })
		if e.was.Running != e.now.Running {
			keys = append(keys, "power")
		}
		ch.call.changed = append(ch.call.changed, keys...)
	}
}

func planPredicts(j judge, c *call, a *ask) {
	if c.dryRun == nil || c.interrupted || !j.undisturbed(c, a) || j.guestMayFail(a) {
		return
	}
	said := c.dryRun.asks[0]
	if c.dryRun.kind == preflightCall {
		if said.err == nil && said.report.OK() {
			j.require(a.err == nil || a.settings.Mistake == "", "Preflight finds nothing, and %v fails: %v", c, a.err)
		}
		return
	}
	leftovers := j.touchedSince(c.began, func(t touch) bool { return t.vm != nil && t.vm.discarded() })
	switch impact := said.plan.Impact(); {
	case leftovers: // of an earlier call; their removal is not in a plan
	case said.err != nil:
		j.require(a.err != nil || !provision.IsPermanent(said.err), "Plan fails for good, and %v succeeds: %v", c, said.err)
		j.require(a.err == nil || len(c.changed) == 0, "Plan fails, and %v changes %v before it does", c, c.changed)
	case impact == provision.NeedsReplacement && a.spec.Replacement.Allow:
		j.require(!provision.IsPermanent(a.err) || j.damaged(a), "Plan has a replacement, and %v fails for good: %v", c, a.err)
	case impact == provision.NeedsReplacement:
		j.require(errors.Is(a.err, provision.ErrNeedsReplacement) && len(c.changed) == 0,
			"Plan wants a replacement, and %v changes %v and returns %v", c, c.changed, a.err)
	case impact == provision.NeedsRestart && !a.settings.AllowRestart && !a.settings.Off:
		j.require(errors.Is(a.err, provision.ErrNeedsRestart) && len(c.changed) == 0,
			"Plan wants a restart, and %v changes %v and returns %v", c, c.changed, a.err)
	default:
		j.require(!provision.IsPermanent(a.err) || j.damaged(a), "Plan finds nothing wrong, and %v fails for good: %v", c, a.err)
		j.require(len(said.plan) > 0 || len(c.changed) == 0, "Plan has no changes, and %v changes %v", c, c.changed)
		j.require(impact == provision.NeedsRestart || a.settings.Off || len(c.stopped) == 0, "Plan has no restart, and %v stops the VM", c)
	}
}

// undisturbed reports whether a call met the cluster that its dry run saw.
func (w *world) undisturbed(c *call, a *ask) bool {
	since := c.dryRun.began.Add(-statisticsLag)
	if a.metHA {
		since = since.Add(-time.Minute)
	}
	return !w.troubledSince(since) && !w.touchedSince(since, func(t touch) bool {
		return t.call != c && (t.user != haUser || t.at.Before(c.began))
	})
}

// damaged reports whether the VM's own state keeps it from starting or changing, whatever the spec.
func (w *world) damaged(a *ask) bool {
	return errors.Is(a.err, provision.ErrLeftoverLock) || errors.Is(a.err, proxmox.ErrHAFailed) ||
		slices.ContainsFunc(w.of(a.identity), func(m *machine) bool { return w.missingVolume(m) != "" })
}
