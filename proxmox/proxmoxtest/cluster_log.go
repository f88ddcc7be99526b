package proxmoxtest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The cluster file system keeps the log in a ring of this size, and cuts an entry to fit its limit.
const (
	logBytes      = 128 << 10
	logEntryBytes = 4096
	logHeadBytes  = 48
)

// The priorities of syslog.
const (
	logError   = 3
	logWarning = 4
	logInfo    = 6
)

// clusterLog is the same on all nodes, oldest first.
type clusterLog struct {
	entries []logEntry
	bytes   int
	writers map[*node]*logWriter
}

// logWriter numbers a node's entries, anew after each boot.
type logWriter struct {
	boot chan struct{}
	uid  int
}

type logEntry struct {
	node, user, tag, message string
	uid, priority            int
	time                     time.Time
}

func (e logEntry) size() int {
	const terminators = 4
	return logHeadBytes + len(e.node) + len(e.user) + len(e.tag) + len(e.message) + terminators
}

// begin writes the first entry of a node that has booted since its last one.
func (l *clusterLog) begin(n *node) {
	if w := l.writers[n]; w != nil && w.boot == n.crashed {
		return
	}
	if l.writers == nil {
		l.writers = map[*node]*logWriter{}
	}
	l.writers[n] = &logWriter{boot: n.crashed}
	l.add(n, logEntry{user: "root", tag: "cluster", priority: logInfo, message: "starting cluster log"})
}

func (l *clusterLog) add(n *node, e logEntry) {
	l.writers[n].uid++
	e.node, e.uid, e.time = n.Name, l.writers[n].uid, time.Now()
	if excess := e.size() - logEntryBytes; excess > 0 {
		e.message = e.message[:len(e.message)-excess]
	}
	l.entries = append(l.entries, e)
	l.bytes += e.size()
	for l.bytes > logBytes {
		l.bytes -= l.entries[0].size()
		l.entries = l.entries[1:]
	}
}

// logToCluster is called with the lock held.
func (c *Cluster) logToCluster(n *node, user string, priority int, format string, args ...any) {
	if n.down {
		return
	}
	c.log.begin(n)
	c.log.add(n, logEntry{user: user, tag: "pvedaemon", priority: priority, message: fmt.Sprintf(format, args...)})
}

// announce logs what a worker is about to do.
func (w *worker) announce(format string, args ...any) {
	w.c.logToCluster(w.node, w.user, logInfo, format, args...)
}

// readClusterLog shows a caller without Sys.Syslog only the entries under exactly its own name.
func (c *Cluster) readClusterLog(r *request) (any, error) {
	for _, n := range c.nodes {
		if !n.down {
			c.log.begin(n)
		}
	}
	rows, limit, seesAll := []object{}, cmp.Or(r.number("max"), 50), r.can("/", "Sys.Syslog")
	for _, e := range slices.Backward(c.log.entries) {
		if len(rows) < limit && (seesAll || e.user == r.user) {
			rows = append(rows, object{
				"id": fmt.Sprintf("%d:%s", e.uid, e.node), "uid": fmt.Sprint(e.uid), "node": e.node, "user": e.user,
				"time": e.time.Unix(), "pri": e.priority, "tag": e.tag, "pid": 1024, "msg": e.message,
			})
		}
	}
	return rows, nil
}

// recentTasks is how many tasks a node tells the cluster of, unless more are running. What the cluster holds of a node
// is also limited to 32 KiB, which is about maxToldTasks.
const (
	recentTasks  = 25
	maxToldTasks = 170
)

// publishTask follows the start and the end of a task. The tasks that started first leave the cluster's list first, so
// a long one may never be seen there as ended.
func (c *Cluster) publishTask(n *node, t *task) {
	if c.tasks.told == nil {
		c.tasks.told = map[string][]*task{}
	}
	told := c.tasks.told[n.Name]
	switch {
	case t.running():
		told = append(told, t)
		c.logToCluster(n, t.User, logInfo, "starting task %s", t.UPID)
	case t.ExitStatus == "OK":
		c.logToCluster(n, t.User, logInfo, "end task %s OK", t.UPID)
	case strings.HasPrefix(t.ExitStatus, "WARNINGS: "):
		c.logToCluster(n, t.User, logWarning, "end task %s %s", t.UPID, t.ExitStatus)
	default:
		c.logToCluster(n, t.User, logError, "end task %s %s", t.UPID, t.ExitStatus)
	}
	excess := len(told) - recentTasks
	c.tasks.told[n.Name] = slices.DeleteFunc(told, func(old *task) bool {
		drop := excess > 0 && !old.running()
		excess -= flag(drop)
		return drop
	})
}

// listClusterTasks shows a token without Sys.Audit nothing, not even its own tasks.
func (c *Cluster) listClusterTasks(r *request) (any, error) {
	rows, audits := []object{}, r.can("/", "Sys.Audit")
	for _, n := range c.nodes {
		told := c.tasks.told[n.Name]
		for _, t := range slices.Backward(told[max(len(told)-maxToldTasks, 0):]) {
			row := t.listRow()
			if t.running() {
				delete(row, "status")
			}
			if audits || row["user"] == r.user {
				rows = append(rows, row)
			}
		}
	}
	return rows, nil
}
