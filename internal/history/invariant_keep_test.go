package history

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const namedSlot = "scsi4"

// lasting is what a subject keeps from one VM to the next.
type lasting struct {
	volume, storage string
	lastAddress     netip.Addr // of a range that all subjects share
	firewall        bool
}

func newLasting(d dice, id identity) (l lasting) {
	if d.percent(30) {
		l.volume, l.storage = pick(d, id.name, "common"), "ceph"
		if l.volume != "common" {
			l.storage = pick(d, "ceph", "local-lvm")
		}
	}
	if d.percent(40) {
		l.lastAddress = netip.MustParseAddr("192.0.2.3")
	}
	l.firewall = d.percent(10)
	return l
}

func (l lasting) addTo(spec *provision.Spec) {
	if l.volume != "" {
		spec.Volumes = []provision.Volume{{Name: l.volume, Slot: namedSlot, Storage: l.storage, Size: disks.GiB}}
	}
	if l.lastAddress.IsValid() && spec.CloudInit != nil {
		spec.Address = &provision.AddressRange{Network: netip.MustParsePrefix("192.0.2.0/24"), Last: l.lastAddress}
		if spec.CloudInit.Native != nil {
			spec.CloudInit.Native.IPConfigs = nil
		}
	}
	if l.firewall {
		spec.Firewall = &provision.Firewall{Rules: []proxmox.FirewallRule{{Direction: "in", Action: "ACCEPT", Macro: "SSH"}}}
	}
}

func (v *volume) isNamed() bool { return v.Content == "images" && strings.Contains(v.ID, "-pvekit1-") }

// namedVolumesStay relies on nobody calling DeleteVolume, so any second volume of a name is a blank one for the first.
func namedVolumesStay(j judge, ch change) {
	for _, v := range ch.removed {
		j.require(ch.call == nil || !v.isNamed(), "%v deletes %v", ch.call, v)
	}
	for _, v := range ch.added {
		for _, other := range j.volumes {
			if ch.call != nil && v.isNamed() && other != v {
				j.require(other.ID != v.ID, "%v makes %v, although there is %v", ch.call, v, other)
			}
		}
	}
}

// oneVMForAVolume excuses what an operator has done where the call could not see it.
func oneVMForAVolume(j judge, ch change) {
	for _, e := range ch.edits {
		v := j.diskAt(e.now, namedSlot)
		attaches, starts := e.was.Config[namedSlot] == "", e.now.Running && !e.was.Running
		if ch.call == nil || e.now.gone || v == nil || !v.isNamed() || (!attaches && !starts) {
			continue
		}
		others := j.find(func(m *machine) bool {
			since := m.uses(v)
			unseen := m.byHand && (!since.Before(ch.call.stepBegan) || j.wasDown(m.Node, ch.call.stepBegan))
			return m != e.now && !since.IsZero() && !unseen
		})
		j.require(len(others) == 0, "%v lets VM %d use %v, which %v has", ch.call, e.now.VMID, v, vmids(others))
	}
}

var settledAddress = regexp.MustCompile(` address=(\S+)`)

func (m *machine) address() string {
	notes := m.Config["description"]
	if match := settledAddress.FindStringSubmatch(notes); match != nil && m.marked && !strings.Contains(notes, " address-claimed=") {
		return match[1]
	}
	return ""
}

// oneVMForAnAddress excuses a VM that an operator has restored since the call began, or edited before its node failed.
func oneVMForAnAddress(j judge, ch change) {
	for _, e := range ch.edits {
		address := e.now.address()
		if ch.call == nil || e.now.gone || address == "" || !strings.Contains(e.was.Config["description"], " address-claimed=") {
			continue
		}
		others := j.find(func(m *machine) bool {
			unseen := m.byHand && (!m.markSince.Before(ch.call.stepBegan) || j.wasDown(m.Node, ch.call.stepBegan))
			return m.id != e.now.id && m.address() == address && !unseen
		})
		j.require(len(others) == 0, "%v gives VM %d the address %s, which %v has", ch.call, e.now.VMID, address, vmids(others))
	}
}

// settleVolume takes a restored copy out of the volume's slot, or else asks for a volume that nothing stands in the way of.
func (t turn) settleVolume(a *ask) bool {
	if a.lasting.volume == "" || (!strings.Contains(a.err.Error(), "volume "+a.lasting.volume) && !strings.Contains(a.err.Error(), namedSlot)) {
		return false
	}
	for _, m := range t.of(a.identity) {
		if m.Config[namedSlot] != "" {
			return t.cluster.SetVMConfig(m.VMID, namedSlot, "") == nil
		}
	}
	a.lasting.volume += "-" + a.name
	return true
}

func (t turn) settleAddress(a *ask) bool {
	if errors.Is(a.err, provision.ErrAddressInUse) {
		return t.insist(destroyCall) == nil
	}
	if !errors.Is(a.err, provision.ErrNoFreeAddress) {
		return false
	}
	a.lasting.lastAddress = netip.MustParseAddr("192.0.2.200")
	return true
}
