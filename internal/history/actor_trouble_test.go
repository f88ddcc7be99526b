package history

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// troubles are what is wrong with the cluster and will pass without anyone's help.
type troubles struct {
	running   sync.WaitGroup
	ends      []context.CancelFunc
	active    map[string]bool
	lastEnded time.Time

	down     map[string]int       // nodes
	upSince  map[string]time.Time // likewise
	noTokens int
}

func troubleActions() []action {
	return []action{
		{"trouble: a process is killed", 5, func(t turn) bool { return t.interrupt(true) }},
		{"trouble: a call is cancelled", 3, func(t turn) bool { return t.interrupt(false) }},
		{"trouble: a node is down", 4, turn.nodeDown},
		{"trouble: a node is out of reach", 1, turn.nodeOutOfReach},
		{"trouble: no quorum", 2, turn.noQuorum},
		{"trouble: a storage is away", 3, turn.storageAway},
		{"trouble: a storage is full", 1, turn.storageFull},
		{"trouble: a storage's lock is held", 2, turn.storageLockHeld},
		{"trouble: a lock file is held", 1, turn.lockFileHeld},
		{"trouble: the token source fails", 1, turn.noTokens},
		faulty("requests fail", 3, proxmoxtest.Fault{Message: "got unexpected control message"}),
		faulty("requests fail after their work", 1, proxmoxtest.Fault{Message: "got unexpected control message", After: true}),
		faulty("requests are not forwarded", 2, proxmoxtest.Fault{Status: 595, Message: "Connection refused"}),
		faulty("requests are lost", 1, proxmoxtest.Fault{DropRequest: true}),
		faulty("replies are lost", 3, proxmoxtest.Fault{DropReply: true}),
		faulty("requests are slow", 1, proxmoxtest.Fault{Delay: 4 * time.Second}),
		faulty("a proxy answers with no data", 1, proxmoxtest.Fault{Path: "/cluster/resources", Status: http.StatusOK}),
		faulty("tasks fail", 3, proxmoxtest.Fault{FailTask: "command 'udevadm settle' failed: exit code 1"}),
		faulty("tasks fail after their work", 1, proxmoxtest.Fault{FailTaskLate: "command 'udevadm settle' failed: exit code 1"}),
		faulty("hot-plugging fails", 1, proxmoxtest.Fault{FailHotplug: "qmp command 'device_add' failed - got timeout"}),
		faulty("a worker is killed", 1, proxmoxtest.Fault{KillTask: true, Times: 1}),
	}
}

// beginTrouble begins a trouble that lasts for the duration, or until endTroubles. Two of one name never overlap.
func (t turn) beginTrouble(name string, duration time.Duration, begin func() (end func())) bool {
	tr := &t.troubles
	if tr.active == nil {
		tr.active, tr.down, tr.upSince = map[string]bool{}, map[string]int{}, map[string]time.Time{}
	}
	if tr.active[name] {
		return false
	}
	t.logf("trouble: %s", name)
	tr.active[name] = true
	end := begin()
	ctx, cancel := context.WithCancel(t.ctx)
	tr.ends = append(tr.ends, cancel)
	t.spawn(&tr.running, func() {
		t.sleep(ctx, duration)
		t.logf("trouble is over: %s", name)
		end()
		delete(tr.active, name)
		tr.lastEnded = time.Now()
	})
	return true
}

func (w *world) endTroubles() {
	for _, end := range w.troubles.ends {
		end()
		w.sleep(w.ctx, time.Microsecond)
	}
	w.troubles.ends = nil
	w.outside(w.troubles.running.Wait)
}

// troubledSince allows for the cluster's listing, which shows an outage for a while after its end.
func (w *world) troubledSince(since time.Time) bool {
	return len(w.troubles.active) > 0 || w.troubles.lastEnded.After(since.Add(-statisticsLag))
}

// wasDown reports whether a node could not be asked at some time since then.
func (w *world) wasDown(node string, since time.Time) bool {
	return w.troubles.down[node] > 0 || w.troubles.upSince[node].After(since.Add(-statisticsLag))
}

// shortOutage is short enough that a failure in unknown words must be ridden out.
func (t turn) shortOutage() time.Duration {
	return t.upTo(pick(t.dice, time.Second, 5*time.Second, 5*time.Second, 40*time.Second))
}

// outage may outlast every call of the round.
func (t turn) outage() time.Duration {
	if t.percent(75) {
		return t.shortOutage()
	}
	return pick(t.dice, t.upTo(4*time.Minute), 3*callTimeout)
}

func (t turn) interrupt(kill bool) bool {
	running := slices.DeleteFunc(slices.Clone(t.calls), func(c *call) bool { return !c.ended.IsZero() || c.interrupted })
	if len(running) == 0 {
		return false
	}
	t.cutShort(pick(t.dice, running...), kill)
	return true
}

// cutShort cancels a call, or kills its process with all its calls.
func (w *world) cutShort(victim *call, kill bool) {
	victim.process.dead = victim.process.dead || kill
	for _, c := range w.calls {
		if c.ended.IsZero() && !c.interrupted && (c == victim || c.process.dead) {
			w.logf("trouble: %v is %s", c, map[bool]string{true: "killed", false: "cancelled"}[kill])
			c.interrupted = true
			c.cancel()
		}
	}
}

// someNode favours the one that has the subject's VM.
func (t turn) someNode() string {
	if vms := t.of(t.subject.identity); len(vms) > 0 && t.percent(60) {
		return vms[0].Node
	}
	return pick(t.dice, nodeNames()...)
}

func (t turn) nodeDown() bool {
	node := t.someNode()
	return t.beginTrouble(node+" is down", t.outage(), func() func() {
		require.NoError(t.t, t.cluster.SetNodeDown(node, true))
		t.troubles.down[node]++
		return func() {
			require.NoError(t.t, t.cluster.SetNodeDown(node, false))
			t.troubles.down[node]--
			t.troubles.upSince[node] = time.Now()
		}
	})
}

func (t turn) nodeOutOfReach() bool {
	node := t.someNode()
	return t.beginTrouble(node+" is out of reach", t.outage(), func() func() {
		require.NoError(t.t, t.cluster.SetNodeReach(node, pick(t.dice, proxmoxtest.ReachRefused, proxmoxtest.ReachSilent)))
		return func() { require.NoError(t.t, t.cluster.SetNodeReach(node, proxmoxtest.ReachOpen)) }
	})
}

func (t turn) noQuorum() bool {
	return t.beginTrouble("no quorum", t.outage(), func() func() {
		t.cluster.SetQuorumLost(true)
		return func() { t.cluster.SetQuorumLost(false) }
	})
}

func (t turn) storageAway() bool {
	storage := pick(t.dice, "ceph", "ceph", "local-lvm", "backups")
	if t.layout.SharedFiles && t.percent(30) {
		storage = "cephfs"
	}
	node := pick(t.dice, "", t.someNode()) // none means all
	return t.beginTrouble(storage+" is away from "+cmp.Or(node, "all nodes"), t.outage(), func() func() {
		require.NoError(t.t, t.cluster.SetStorageOffline(storage, node, true))
		return func() { require.NoError(t.t, t.cluster.SetStorageOffline(storage, node, false)) }
	})
}

func (t turn) storageFull() bool {
	storage := pick(t.dice, "ceph", "local-lvm")
	return t.beginTrouble(storage+" is full", t.outage(), func() func() {
		require.NoError(t.t, t.cluster.SetStorageUsed(storage, storageBytes))
		return func() { require.NoError(t.t, t.cluster.SetStorageUsed(storage, 0)) }
	})
}

func (t turn) storageLockHeld() bool {
	return t.beginTrouble("the lock of ceph is held", t.shortOutage(), func() func() {
		return releaseOf(t.cluster.HoldStorageLock("ceph", ""))
	})
}

// releaseOf allows for a lock that a task had already.
func releaseOf(release func(), err error) func() {
	if err != nil {
		return func() {}
	}
	return release
}

func (t turn) lockFileHeld() bool {
	vms := t.of(t.subject.identity)
	if len(vms) == 0 {
		return false
	}
	return t.beginTrouble("the lock file of "+t.subject.String()+" is held", t.shortOutage(), func() func() {
		return releaseOf(t.cluster.HoldVMLock(vms[0].Node, vms[0].VMID))
	})
}

func (t turn) noTokens() bool {
	return t.beginTrouble("the token source fails", t.shortOutage(), func() func() {
		t.troubles.noTokens++
		return func() { t.troubles.noTokens-- }
	})
}

// faulty hits the provisioners' requests for a short time: all of them or only writes, a few or every one.
func faulty(name string, weight int, fault proxmoxtest.Fault) action {
	return action{"trouble: " + name, weight, func(t turn) bool {
		operator, _ := t.cluster.Token()
		f, duration := fault, t.shortOutage()
		writesOnly := f.FailTask+f.FailTaskLate+f.FailHotplug != "" || f.KillTask || (f.Path == "" && t.percent(60))
		f.Match = func(r proxmoxtest.Request) bool {
			isWrite := r.Method != http.MethodGet && !strings.Contains(r.Path, "/agent") && !strings.HasSuffix(r.Path, "/termproxy")
			return r.User != operator && (isWrite || !writesOnly)
		}
		if f.Times == 0 {
			f.Times = pick(t.dice, 0, 1, 1, 3)
		}
		return t.beginTrouble(name, duration, func() func() { return t.cluster.AddFault(f) })
	}}
}
