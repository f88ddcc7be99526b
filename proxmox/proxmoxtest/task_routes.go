package proxmoxtest

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
)

func taskRoutes() []route {
	count := intParam().atLeast(0)
	filters := params{
		"start": count, "limit": count, "since": intParam(), "until": intParam(), "vmid": vmidParam(),
		"errors": boolParam(), "source": enumParam("archive", "active", "all"), "statusfilter": listParam(),
		"typefilter": stringParam(), "userfilter": stringParam(),
	}
	return []route{
		{method: "GET", path: "/cluster/tasks", handle: (*Cluster).listClusterTasks},
		{method: "GET", path: "/nodes/{node}/tasks", params: filters, handle: (*Cluster).listTasks},
		{method: "GET", path: "/nodes/{node}/tasks/{upid}/status", protected: true, handle: (*Cluster).taskStatus},
		{method: "GET", path: "/nodes/{node}/tasks/{upid}/log", protected: true, handle: (*Cluster).taskLog,
			params: params{"start": count, "limit": count}},
		{method: "DELETE", path: "/nodes/{node}/tasks/{upid}", handle: (*Cluster).stopTask},
	}
}

var upidText = regexp.MustCompile(
	`^UPID:[a-zA-Z0-9-]+:[0-9A-Fa-f]{8}:[0-9A-Fa-f]{8,9}:[0-9A-Fa-f]{8}:[^:\s/]+:[^:\s/]*:[^:\s/]+:$`)

// findTask returns nil for a well-formed UPID that this node does not know. Another's task needs the privilege.
func (r *request) findTask(privilege string) (*task, error) {
	t := r.c.tasks.byUPID[r.text("upid")]
	if t == nil && !upidText.MatchString(r.text("upid")) {
		return nil, badParam("upid", "unable to parse worker upid")
	}
	if t == nil || t.Node != r.node.Name {
		return nil, nil
	}
	if t.belongsTo(r.user) {
		return t, nil
	}
	return t, r.require("/nodes/"+t.Node, privilege)
}

func (r *request) existingTask(privilege string) (*task, error) {
	t, err := r.findTask(privilege)
	if t == nil && err == nil {
		err = badParam("upid", "no such task")
	}
	return t, err
}

// belongsTo is true for the starter, and for the user who owns the starting token.
func (t *task) belongsTo(user string) bool {
	return t.User == user || strings.HasPrefix(t.User, user+"!")
}

func (t *task) running() bool { return t.Ended.IsZero() }

func (t *task) row() object {
	row := object{
		"upid": t.UPID, "node": t.Node, "pid": t.pid, "pstart": t.pstart, "starttime": t.Started.Unix(),
		"type": t.Type, "id": t.ID, "user": t.User,
	}
	if user, token, isToken := strings.Cut(t.User, "!"); isToken {
		row["user"], row["tokenid"] = user, token
	}
	return row
}

func (t *task) listRow() object {
	row := t.row()
	if row["status"] = "RUNNING"; !t.running() {
		row["status"], row["endtime"] = t.ExitStatus, t.Ended.Unix()
	}
	return row
}

// nodeListRow does not split the token from the user while the task runs.
func (t *task) nodeListRow() object {
	row := t.listRow()
	if t.running() {
		row["user"], row["saved"] = t.User, "0"
		delete(row, "tokenid")
	}
	return row
}

func (c *Cluster) taskStatus(r *request) (any, error) {
	t, err := r.existingTask("Sys.Audit")
	if err != nil {
		return nil, err
	}
	row := t.row()
	if row["status"] = "running"; !t.running() {
		row["status"], row["exitstatus"] = "stopped", t.ExitStatus
	}
	return row, nil
}

func (r *request) limit() int {
	if !r.has("limit") {
		return 50
	}
	return r.number("limit")
}

func (c *Cluster) taskLog(r *request) (any, error) {
	t, err := r.findTask("Sys.Audit")
	if err != nil {
		return nil, err
	}
	r.beside = object{"total": 1}
	if t == nil {
		row := object{"n": 1, "t": "unable to open file - No such file or directory"}
		if c.version == Version84 {
			return row, nil
		}
		return []object{row}, nil
	}
	if len(t.log) == 0 {
		return []object{{"n": 1, "t": "no content"}}, nil
	}
	r.beside["total"] = len(t.log)
	rows, limit := []object{}, cmp.Or(r.limit(), len(t.log))
	for i := r.number("start"); i < len(t.log) && len(rows) < limit; i++ {
		rows = append(rows, object{"n": i + 1, "t": t.log[i]})
	}
	return rows, nil
}

func (c *Cluster) stopTask(r *request) (any, error) {
	t, err := r.existingTask("Sys.Modify")
	if err != nil || !t.running() {
		return nil, err
	}
	select {
	case t.interrupt <- struct{}{}:
	default:
	}
	_, err = r.await(t.done, 5*time.Second)
	return nil, err
}

// listTasks gives the running tasks and then the finished ones, each newest first. A limit of 0 gives none.
func (c *Cluster) listTasks(r *request) (any, error) {
	var candidates []*task
	source := cmp.Or(r.text("source"), "archive")
	if source != "active" {
		candidates = slices.DeleteFunc(slices.Clone(c.tasks.all), (*task).running)
	}
	if source != "archive" {
		candidates = append(candidates, c.tasks.active...)
	}
	rows, total := []object{}, 0
	audits := r.can("/nodes/"+r.node.Name, "Sys.Audit")
	for _, t := range slices.Backward(candidates) {
		if t.Node != r.node.Name || !audits && !t.belongsTo(r.user) || !t.passes(r) {
			continue
		}
		if total++; total > r.number("start") && len(rows) < r.limit() {
			rows = append(rows, t.nodeListRow())
		}
	}
	if total > 0 {
		r.beside = object{"total": total}
	}
	return rows, nil
}

func (t *task) passes(r *request) bool {
	started := int(t.Started.Unix())
	switch {
	case r.has("userfilter") && !strings.Contains(strings.ToLower(t.User), strings.ToLower(r.text("userfilter"))),
		r.text("typefilter") != "" && r.text("typefilter") != t.Type,
		r.has("vmid") && r.text("vmid") != t.ID,
		r.has("since") && started < r.number("since"),
		r.has("until") && started > r.number("until"):
		return false
	case r.flag("errors"):
		return t.outcome() != "ok"
	}
	return !r.has("statusfilter") || slices.Contains(splitList(strings.ToLower(r.text("statusfilter"))), t.outcome())
}

func (t *task) outcome() string {
	switch {
	case t.running() || t.ExitStatus == "unexpected status":
		return "unknown"
	case t.ExitStatus == "OK":
		return "ok"
	case strings.HasPrefix(t.ExitStatus, "WARNINGS: "):
		return "warning"
	}
	return "error"
}
