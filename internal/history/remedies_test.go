package history

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// remedy is what an operator does about an error. It applies only if the error says so and the obstacle is real.
type remedy struct {
	name  string
	apply func(turn, *ask) bool
}

func remedies() []remedy {
	return []remedy{
		{"clears a leftover lock", turn.clearLocks},
		{"adopts or removes a VM without the mark", turn.repairMark},
		{"removes one of two VMs with one mark", turn.removeTwin},
		{"settles a named volume", turn.settleVolume},
		{"settles an address", turn.settleAddress},
		{"takes our disk from another VM", turn.takeDiskBack},
		{"takes another's disk from our VM", turn.giveDiskBack},
		{"attaches a detached disk", turn.attachUnused},
		{"asks for a blank disk", turn.askForBlank},
		{"sets the boot order", turn.setBootOrder},
		{"removes what a failed restore left", turn.removeEmpty},
		{"turns protection off", turn.unprotect},
		{"clears HA's error", turn.clearHAError},
		{"deletes snapshots", turn.deleteSnapshots},
		{"names the disks that a replacement may lose", turn.agreeToLose},
		{"removes a template", turn.removeTemplate},
		{"replaces the VM", turn.replace},
		{"asks for the size that a disk has", turn.acceptSizes},
		{"makes room", turn.makeRoom},
		{"removes a VM that has lost a volume", turn.removeBroken},
		{"starts a VM that was handed over", turn.startHandedOver},
		{"turns the guest agent on", turn.enableAgent},
		{"stops asking for a guest that failed", turn.dropConditions},
	}
}

func (t turn) applyRemedy(a *ask) bool {
	for _, r := range remedies() {
		if r.apply(t, a) {
			t.logf("by that advice, the operator %s", r.name)
			t.count("advice: " + r.name)
			return true
		}
	}
	return false
}

// named returns the VMs that match and whose IDs the error gives.
func (t turn) named(err error, match func(*machine) bool) []*machine {
	numbers := strings.FieldsFunc(err.Error(), func(r rune) bool { return r < '0' || r > '9' })
	return slices.DeleteFunc(t.guests(), func(m *machine) bool { return !match(m) || !slices.Contains(numbers, strconv.Itoa(m.VMID)) })
}

// remove gets rid of a VM, whatever guards it.
func (t turn) remove(m *machine) bool {
	require.NoError(t.t, errors.Join(t.cluster.UnlockVM(m.VMID), t.cluster.SetVMConfig(m.VMID, "protection", "")))
	t.send(http.MethodDelete, fmt.Sprint("/cluster/ha/resources/", m.haID(), m.VMID))
	return t.stop(m) && t.sendTo(m, http.MethodDelete, "", "purge", "1", "destroy-unreferenced-disks", "1")
}

func (t turn) clearLocks(a *ask) bool {
	for _, m := range t.find(func(m *machine) bool { return m.Container && m.Config["template"] == "1" && m.Config["lock"] == "disk" }) {
		if errors.Is(a.err, provision.ErrLeftoverLock) && strings.Contains(a.err.Error(), fmt.Sprintf("`pct unlock %d`", m.VMID)) {
			return t.cluster.UnlockVM(m.VMID) == nil // a clone of it was killed
		}
	}
	locked := t.named(a.err, func(m *machine) bool { return m.Config["lock"] != "" })
	if !errors.Is(a.err, provision.ErrLeftoverLock) || len(locked) == 0 {
		return false
	}
	if m := locked[0]; m.Config["lock"] == "clone" || m.Config["lock"] == "create" || m.Config["lock"] == "destroyed" {
		return t.remove(m)
	}
	return t.cluster.UnlockVM(locked[0].VMID) == nil
}

func (t turn) repairMark(a *ask) bool {
	unmarked := t.named(a.err, func(m *machine) bool {
		return !m.marked && m.Container == a.container && (m.Config["name"] == a.name || m.hasTagsOf(a.identity))
	})
	if !errors.Is(a.err, provision.ErrUnmarked) || len(unmarked) == 0 {
		return false
	}
	if m := unmarked[0]; m.id == a.identity && len(t.of(a.identity)) == 1 && m.Config["lock"] == "" {
		return t.adoptVM(m)
	}
	return t.remove(unmarked[0])
}

func (t turn) removeTwin(a *ask) bool {
	twins := t.named(a.err, func(m *machine) bool { // the backup of a half-built VM may have been restored and started
		return m.id == a.identity && (m.kept() || (m.marked && m.byHand))
	})
	return errors.Is(a.err, provision.ErrDuplicate) && len(twins) > 1 && t.remove(pick(t.dice, twins...))
}

func (t turn) takeDiskBack(a *ask) bool {
	borrowers := t.named(a.err, func(m *machine) bool {
		disk := t.diskAt(m, "scsi5")
		return disk != nil && disk.home != nil && disk.home != m && disk.home.id == a.identity
	})
	if !errors.Is(a.err, provision.ErrVolumeInUse) || len(borrowers) == 0 {
		return false
	}
	return t.cluster.SetVMConfig(borrowers[0].VMID, borrowers[0].key("scsi5"), "") == nil
}

func (t turn) giveDiskBack(a *ask) bool {
	borrowers := t.named(a.err, func(m *machine) bool {
		id, _, _ := strings.Cut(m.Config["scsi5"], ",")
		return m.id == a.identity && id != "" && strings.Contains(a.err.Error(), id)
	})
	return len(borrowers) > 0 && t.cluster.SetVMConfig(borrowers[0].VMID, borrowers[0].key("scsi5"), "") == nil
}

func (t turn) attachUnused(a *ask) bool {
	for _, m := range t.of(a.identity) {
		for _, key := range slices.Sorted(maps.Keys(m.Config)) {
			if !strings.HasPrefix(key, "unused") || !errors.Is(a.err, disks.ErrRefused) || !strings.Contains(a.err.Error(), m.Config[key]) {
				continue
			}
			for _, slot := range []string{"scsi0", dataSlot} {
				if m.Config[slot] == "" && strings.Contains(a.err.Error(), m.key(slot)) {
					return t.configure(m, slot, m.Config[key]) || t.configure(m, "delete", key)
				}
			}
		}
	}
	return false
}

// askForBlank is for a data disk that someone has deleted. One call names that volume as destroyed.
func (t turn) askForBlank(a *ask) bool {
	vms := t.named(a.err, func(m *machine) bool { return m.id == a.identity && m.Config[dataSlot] == "" })
	volume := regexp.MustCompile(`its (?:disk|volume) (\S+) is no longer`).FindStringSubmatch(a.err.Error())
	if volume == nil || len(vms) == 0 {
		return false
	}
	if t.volumeOn(vms[0].Node, volume[1]) != nil {
		return t.configure(vms[0], dataSlot, volume[1])
	}
	c := t.newCall(ensureCall, t.subject.settings)
	spec := &c.asks[0].spec
	spec.Disks = append(spec.Disks, disks.Want{Volume: disks.VolumeID(volume[1]), Remove: disks.Destroy})
	t.perform(c)
	return true
}

// setBootOrder is for a VM that was adopted or restored when it was half built.
func (t turn) setBootOrder(a *ask) bool {
	vms := t.named(a.err, func(m *machine) bool { return m.byHand && !strings.Contains(m.Config["boot"], "scsi0") })
	if !strings.Contains(a.err.Error(), "boot order") || len(vms) == 0 {
		return false
	}
	if vms[0].Config["scsi0"] == "" {
		return t.remove(vms[0])
	}
	return t.cluster.SetVMConfig(vms[0].VMID, "boot", "order=scsi0") == nil
}

func (t turn) removeEmpty(a *ask) bool {
	empty := t.named(a.err, func(m *machine) bool { return m.byHand && m.Config["name"] == "" && m.Config["lock"] == "" })
	return strings.Contains(a.err.Error(), "restore") && len(empty) > 0 && t.remove(empty[0])
}

func (t turn) removeTemplate(a *ask) bool {
	templates := t.named(a.err, func(m *machine) bool { return m.Config["template"] == "1" })
	return strings.Contains(a.err.Error(), "template") && len(templates) > 0 && t.remove(templates[0])
}

func (t turn) unprotect(a *ask) bool {
	protected := t.named(a.err, func(m *machine) bool { return m.Config["protection"] == "1" })
	return errors.Is(a.err, proxmox.ErrProtected) && len(protected) > 0 && t.cluster.SetVMConfig(protected[0].VMID, "protection", "") == nil
}

func (t turn) clearHAError(a *ask) bool {
	vms := t.named(a.err, func(m *machine) bool { return m.id == a.identity })
	if !errors.Is(a.err, proxmox.ErrHAFailed) || len(vms) == 0 {
		return false
	}
	if t.missingVolume(vms[0]) != "" {
		return t.remove(vms[0])
	}
	_, ok := t.send(http.MethodPut, fmt.Sprint("/cluster/ha/resources/", vms[0].haID(), vms[0].VMID), "state", string(proxmox.HADisabled))
	return ok
}

func (t turn) deleteSnapshots(a *ask) bool {
	vms := t.named(a.err, func(m *machine) bool { return len(m.Snapshots) > 0 })
	if !strings.Contains(a.err.Error(), "snapshot") || len(vms) == 0 {
		return false
	}
	for _, name := range vms[0].Snapshots {
		t.sendTo(vms[0], http.MethodDelete, "snapshot/"+name)
	}
	return true
}

func (t turn) replace(a *ask) bool {
	return errors.Is(a.err, provision.ErrNeedsReplacement) && t.insist(destroyCall) == nil
}

func (t turn) acceptSizes(a *ask) bool {
	if !errors.As(a.err, new(*disks.ShrinkError)) {
		return false
	}
	set := &a.subject.settings
	before := *set
	for _, m := range t.of(a.identity) {
		if boot := t.diskAt(m, "scsi0"); boot != nil {
			set.BootGiB = max(set.BootGiB, int(boot.SizeBytes/gib))
		}
		for _, v := range t.volumes {
			if v.Contents == m.contents[dataSlot] && set.DataGiB > 0 {
				set.DataGiB = max(set.DataGiB, int(v.SizeBytes/gib))
			}
		}
	}
	return *set != before
}

// makeRoom widens a range that is full, and lifts a hard rule that cannot be kept.
func (t turn) makeRoom(a *ask) bool {
	switch {
	case errors.Is(a.err, provision.ErrRangeFull) && a.vmid != 0:
		a.vmid += 10
	case errors.Is(a.err, provision.ErrRangeFull):
		a.vmids.Last += 10
	case errors.Is(a.err, placement.ErrNoFit) && a.placement.Group != "" && a.placement.Affinity != placement.SoftAntiAffinity:
		for _, s := range t.subjects { // a group has one rule
			if s.placement.Group == a.placement.Group {
				s.placement.Affinity = placement.SoftAntiAffinity
			}
		}
	default:
		return false
	}
	return true
}

// missingVolume returns a volume that a VM needs and its node has not, as after HA has moved it away from its local
// disks. The provisioner can write its own seed again, unless the VM is an adopted copy or its spec has another.
func (w *world) missingVolume(m *machine) string {
	ignored := slices.ContainsFunc(w.subjects, func(s *subject) bool { return s.identity == m.id && s.settings.OnChange == provision.SeedIgnore })
	for _, id := range slices.Sorted(maps.Keys(m.refers)) {
		ownSeed := strings.Contains(id, "/pvekit1-") && strings.Contains(m.Config["description"], " source=") && !ignored
		if w.volumeOn(m.Node, id) == nil && !ownSeed {
			return id
		}
	}
	return ""
}

func (t turn) removeBroken(a *ask) bool {
	broken := t.named(a.err, func(m *machine) bool { return m.id == a.identity && t.missingVolume(m) != "" })
	return len(broken) > 0 && t.remove(broken[0])
}

func (t turn) enableAgent(a *ask) bool {
	without := t.named(a.err, func(m *machine) bool { return m.id == a.identity && m.Config["agent"] == "" })
	if !errors.Is(a.err, guest.ErrAgentDisabled) || len(without) == 0 || a.settings.Agent {
		return false
	}
	a.subject.settings.Agent = true
	return true
}

func isGuestError(err error) bool {
	return slices.ContainsFunc([]error{guest.ErrFailed, guest.ErrTimeout, guest.ErrCannotTell, guest.ErrAgentDisabled},
		func(target error) bool { return errors.Is(err, target) })
}

func (t turn) dropConditions(a *ask) bool {
	if !isGuestError(a.err) || !t.guestMayFail(a) {
		return false
	}
	a.subject.settings.Ready = ""
	return true
}
