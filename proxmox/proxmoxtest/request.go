package proxmoxtest

import (
	"bufio"
	"net"
	"net/http"
	"strconv"
)

// request is a call as its handler sees it. Its worker runs on the node that the path names.
type request struct {
	*worker
	// via is the node that took the connection.
	via    *node
	header http.Header
	// entry is the request as the log has it.
	entry Request
	// values holds the parameters of path, query and body. A JSON null is an empty list.
	values map[string][]string
	// beside holds keys to send next to "data", such as "total".
	beside object
	// forks are the tasks that the handler started.
	forks []*task
	// taskFault is what a test wants to happen to the first of them.
	taskFault taskFault
	upload    *spool
	// abandoned is closed when the node has stopped waiting for the handler.
	abandoned chan struct{}
}

func (r *request) has(name string) bool { return len(r.values[name]) > 0 }

func (r *request) text(name string) string {
	if !r.has(name) {
		return ""
	}
	return r.values[name][0]
}

// number is 0 for an absent parameter.
func (r *request) number(name string) int {
	n, _ := strconv.Atoi(r.text(name))
	return n
}

// flag is false for an absent parameter.
func (r *request) flag(name string) bool { return r.text(name) == "1" }

// flagOr is for a boolean whose default is not always false.
func (r *request) flagOr(name string, absent bool) bool {
	if !r.has(name) {
		return absent
	}
	return r.flag(name)
}

// takeover is a handler's result that takes the connection, for a WebSocket. It writes the response itself and runs
// without the cluster's lock. The connection is closed when it returns, and under it when the node or cluster stops.
type takeover func(net.Conn, *bufio.Reader)
