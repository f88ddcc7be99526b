package history

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	haUser = "root@pam"
	// A VM that has run for this long may be in use, whether or not a call returned it.
	longEnoughToServe = time.Hour
)

// ledger is the truth: the simulator's state, and what its past says about each VM and volume. It never asks the
// provisioner.
type ledger struct {
	machines map[int]*machine
	volumes  map[volumeKey]*volume
	touches  []touch
	markLine *regexp.Regexp
}

// machine is one life of a VMID. Its maps are replaced and never edited, so a copy is a record of the past.
type machine struct {
	proxmoxtest.VM
	gone bool

	// id is whose it is. That outlasts the mark while our tags remain, and while it is being restored.
	id        identity
	idSince   time.Time
	marked    bool
	markSince time.Time // of the latest change to id or marked
	state     string    // of the mark
	restoring bool

	service
	// byHand says that someone other than a provisioner made, moved or changed it, or started it first.
	byHand bool
	// placed says that its node is final: a call has started it, or has returned it.
	placed bool
	// origins are those of the calls that have written to it.
	origins []origin
	// replaced is the guest that it was made to succeed, and lostSuccessor is when one of its own was last given up.
	replaced      *machine
	lostSuccessor time.Time
	templateSince time.Time

	refers    map[string]time.Time         // volume IDs in its config, and since when
	snapshots map[string]map[string]string // the config at the time of each
	contents  map[string]int               // by slot, the data that was there last
}

// service is why a VM counts as in use.
type service struct {
	returned     bool // by a call, as done or adopted
	ran          time.Duration
	runningSince time.Time
}

func (m *machine) served(at time.Time) bool {
	ran := m.ran
	if !m.runningSince.IsZero() {
		ran += at.Sub(m.runningSince)
	}
	return m.returned || ran >= longEnoughToServe
}

func (m *machine) kept() bool { return m.state == "kept" }

func (m *machine) discarded() bool { return m.state == "discarded" }

type volumeKey struct{ node, id string }

type volume struct {
	proxmoxtest.Volume
	made   author
	madeAt time.Time
	// home is the last VM that both owned it and referred to it, and dropped is who ended that.
	home    *machine
	dropped author
}

func (v *volume) String() string { return strings.TrimSuffix(v.ID+" on "+v.Node, " on ") }

func (v *volume) isData() bool { return v.Content == "images" && !strings.Contains(v.ID, "cloudinit") }

// author is who caused a change. Without a call it is the operator, HA, or with no user an outage.
type author struct {
	call       *call
	user, upid string
}

// task returns the type of the author's task, and the ID that it is filed under.
func (a author) task() (kind string, vmid int) {
	fields := strings.Split(a.upid, ":")
	if len(fields) < 7 {
		return "", 0
	}
	vmid, _ = strconv.Atoi(fields[6])
	if rest, ok := strings.CutPrefix(fields[5], "vz"); ok && rest != "dump" { // see containerKeys
		return "qm" + rest, vmid
	}
	return fields[5], vmid
}

func (a author) String() string {
	who := "operator"
	switch {
	case a.call != nil:
		who = a.call.String()
	case a.user == haUser:
		who = "root"
	case a.user == "":
		who = "cluster"
	}
	kind, _ := a.task()
	return strings.TrimSpace(who + " " + kind)
}

// touch is a change to a VM, or a request for one.
type touch struct {
	author
	at time.Time
	vm *machine // nil if it is not known
}

// change is one step of the simulator's state.
type change struct {
	author
	at             time.Time
	edits          []edit
	added, removed []*volume
}

// edit is a VM before and after a change. A new one was the zero value.
type edit struct {
	was machine
	now *machine
}

func newLedger() *ledger {
	return &ledger{
		machines: map[int]*machine{}, volumes: map[volumeKey]*volume{},
		markLine: regexp.MustCompile(`(?m)^\s*pvekit/1 owner=(\S+) name=(\S+) vmid=(\d+) state=(\w+)`),
	}
}

func (l *ledger) apply(o observation, by *call) change {
	ch := change{author: author{by, o.User, o.Task}, at: o.at}
	l.applyVolumes(&ch, o.Volumes)
	for _, m := range l.all() {
		if !slices.ContainsFunc(o.VMs, func(vm proxmoxtest.VM) bool { return vm.VMID == m.VMID }) {
			ch.edits = append(ch.edits, edit{*m, m})
			m.gone = true
			l.followVolumes(ch, m, nil)
			delete(l.machines, m.VMID)
		}
	}
	for _, vm := range o.VMs {
		m := l.machines[vm.VMID]
		if m == nil {
			m = &machine{markSince: ch.at}
			l.machines[vm.VMID] = m
		} else if sameVM(m.VM, vm) {
			continue
		}
		ch.edits = append(ch.edits, edit{*m, m})
		l.update(ch, m, vm)
	}
	for _, e := range ch.edits {
		l.touches = append(l.touches, touch{ch.author, ch.at, e.now})
	}
	return ch
}

func sameVM(a, b proxmoxtest.VM) bool {
	return a.Node == b.Node && a.Pool == b.Pool && a.Running == b.Running && a.Boots == b.Boots && maps.Equal(a.Config, b.Config) &&
		maps.Equal(a.Pending, b.Pending) && slices.Equal(a.PendingDeletes, b.PendingDeletes) && slices.Equal(a.Snapshots, b.Snapshots)
}

func (l *ledger) applyVolumes(ch *change, now []proxmoxtest.Volume) {
	before := l.volumes
	l.volumes = make(map[volumeKey]*volume, len(now))
	for _, seen := range now {
		key := volumeKey{seen.Node, seen.ID}
		v := before[key]
		if v == nil || (v.isData() && v.Contents != seen.Contents) {
			v = &volume{made: ch.author, madeAt: ch.at}
			ch.added = append(ch.added, v)
		} else {
			delete(before, key)
		}
		v.Volume = seen
		l.volumes[key] = v
	}
	ch.removed = slices.SortedFunc(maps.Values(before), func(a, b *volume) int { return strings.Compare(a.String(), b.String()) })
}

func (l *ledger) update(ch change, m *machine, vm proxmoxtest.VM) {
	kind, _ := ch.task()
	if ch.call == nil && kind != "vzdump" && (vm.Node != m.Node || !maps.Equal(vm.Config, m.Config) || (vm.Running && !m.placed)) {
		m.byHand = true
	}
	snapshots := map[string]map[string]string{}
	for _, name := range vm.Snapshots {
		if snapshots[name] = m.snapshots[name]; snapshots[name] == nil {
			snapshots[name] = vm.Config
		}
	}
	if vm.Config["template"] != m.Config["template"] {
		m.templateSince = ch.at
	}
	m.VM, m.snapshots = vm, snapshots
	m.followRestore(ch)
	l.identify(m, ch.at)
	l.followVolumes(ch, m, vm.Config)
	if ch.call != nil && ch.call.kind == adoptCall && m.marked { // whoever takes over one VM says that the other is not it
		for _, other := range l.find(func(other *machine) bool { return other.id == m.id && !other.marked && !other.restoring }) {
			other.id = identity{}
		}
	}
	if old := l.find(m.succeeds); len(old) > 0 && m.replaced == nil {
		m.replaced = old[0]
	}

	serving := m.Running && !m.discarded()
	if serving && m.runningSince.IsZero() {
		m.runningSince = ch.at
	} else if !serving && !m.runningSince.IsZero() {
		m.ran += ch.at.Sub(m.runningSince)
		m.runningSince = time.Time{}
	}
	if ch.call != nil {
		m.placed = m.placed || m.Running
		if a := ch.call.about(m.id); a != nil && ch.call.kind == ensureCall && !m.markHas("replacing=1") {
			m.origins = append(m.origins, a.settings.Origin)
		}
	}
}

// identify reads the mark as docs/stored-formats.md describes it.
func (l *ledger) identify(m *machine, at time.Time) {
	id, marked := m.id, false
	if mark := l.markLine.FindStringSubmatch(m.Config["description"]); mark != nil && mark[3] == strconv.Itoa(m.VMID) {
		id, marked = identity{mark[1], mark[2], m.Container}, true
		m.state = mark[4]
	} else if !m.restoring && !m.hasTagsOf(id) {
		id, m.state = identity{}, ""
	}
	if id != m.id || marked != m.marked {
		m.markSince = at
	}
	if id != m.id {
		m.idSince = at
	}
	m.id, m.marked = id, marked
}

func (m *machine) tags() []string { return strings.Split(m.Config["tags"], ";") }

func (m *machine) hasTagsOf(id identity) bool {
	return m.Container == id.container && slices.Contains(m.tags(), "pvekit1-owner-"+id.owner) && slices.Contains(m.tags(), "pvekit1-name-"+id.name)
}

func (l *ledger) followVolumes(ch change, m *machine, config map[string]string) {
	refers, contents := map[string]time.Time{}, map[string]int{}
	maps.Copy(contents, m.contents)
	for key, value := range config {
		for _, id := range volumesIn(key, value) {
			if refers[id] = m.refers[id]; refers[id].IsZero() {
				refers[id] = ch.at
			}
			v := l.volumeOn(m.Node, id)
			if v == nil {
				continue
			}
			if v.VMID == m.VMID {
				v.home = m
			}
			if v.isData() && !strings.HasPrefix(key, "unused") {
				contents[key] = v.Contents
			}
		}
	}
	for _, v := range l.volumes {
		if v.home == m && refers[v.ID].IsZero() && !m.refers[v.ID].IsZero() {
			v.dropped = ch.author
		}
	}
	m.refers, m.contents = refers, contents
}

// volumesIn returns the volume IDs in one line of a config.
func volumesIn(key, value string) []string {
	var ids []string
	switch strings.TrimRight(key, "0123456789") {
	case "scsi", "ide", "sata", "virtio", "unused", "efidisk", "tpmstate":
		if id, _, _ := strings.Cut(value, ","); strings.Contains(id, ":") {
			ids = append(ids, id)
		}
	case "cicustom":
		for part := range strings.SplitSeq(value, ",") {
			_, id, _ := strings.Cut(part, "=")
			ids = append(ids, id)
		}
	}
	return ids
}

func (l *ledger) volumeOn(node, id string) *volume {
	if v := l.volumes[volumeKey{"", id}]; v != nil {
		return v
	}
	return l.volumes[volumeKey{node, id}]
}

// diskAt returns the volume in a VM's slot, or nil.
func (l *ledger) diskAt(m *machine, slot string) *volume {
	id, _, _ := strings.Cut(m.Config[slot], ",")
	return l.volumeOn(m.Node, id)
}

// uses says since when a VM's config has had a volume. It is zero if it has not.
func (m *machine) uses(v *volume) time.Time {
	if v.Node != "" && v.Node != m.Node {
		return time.Time{}
	}
	return m.refers[v.ID]
}

// all returns the VMs by VMID.
func (l *ledger) all() []*machine {
	return slices.SortedFunc(maps.Values(l.machines), func(a, b *machine) int { return a.VMID - b.VMID })
}

func (l *ledger) find(match func(*machine) bool) []*machine {
	return slices.DeleteFunc(l.all(), func(m *machine) bool { return !match(m) })
}

// of returns the VMs that are an identity's, apart from those that were given up.
func (l *ledger) of(id identity) []*machine {
	return l.find(func(m *machine) bool { return m.id == id && !m.discarded() })
}

func (l *ledger) touchedSince(since time.Time, match func(touch) bool) bool {
	return slices.ContainsFunc(l.touches, func(t touch) bool { return !t.at.Before(since) && match(t) })
}
