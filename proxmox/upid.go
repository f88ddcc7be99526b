package proxmox

import (
	"regexp"
	"strconv"
	"time"

	"github.com/pvekit/pvekit/internal/transport"
)

// UPID identifies a task. It is plain text, so it can be stored and waited for after a restart.
//
// The empty UPID is malformed, so one that was lost is never taken for a success. The methods of a malformed UPID
// return zero values.
type UPID string

// NoTask stands for work that the server finished within the request. Waiting for it succeeds at once.
const NoTask UPID = "none"

// UPID:node:pid:pstart:start:type:id:user:, where the width of the numbers is left to the server.
var upidPattern = regexp.MustCompile(`^UPID:([A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?):[[:xdigit:]]+:[[:xdigit:]]+:` +
	`([[:xdigit:]]{1,12}):([^:/\s]+):([^:/\s]*):([^:/\s]+):$`)

const (
	upidNode = iota + 1
	upidStart
	upidType
	upidID
	upidUser
)

// ParseUPID checks a UPID that was stored or typed.
func ParseUPID(text string) (UPID, error) {
	text = transport.Trim(text)
	if !upidPattern.MatchString(text) && UPID(text) != NoTask {
		return "", invalidf("%.200q is not a task's UPID, which has the form UPID:node:pid:pstart:start:type:id:user:", text)
	}
	return UPID(text), nil
}

func (u UPID) field(i int) string {
	if m := upidPattern.FindStringSubmatch(string(u)); m != nil {
		return m[i]
	}
	return ""
}

// Node returns the node that runs the task. For an upload that is the node that took the connection, and for a
// clone the source's node.
func (u UPID) Node() string { return u.field(upidNode) }

// Type returns the kind of task, such as "qmclone".
func (u UPID) Type() string { return u.field(upidType) }

// ID returns what the task works on: often a VMID (for a clone, the source's), sometimes nothing.
func (u UPID) ID() string { return u.field(upidID) }

// User returns who started the task, as user@realm or user@realm!token.
func (u UPID) User() string { return u.field(upidUser) }

// Started returns when the task started, by its node's clock.
func (u UPID) Started() time.Time {
	seconds, _ := strconv.ParseInt(u.field(upidStart), 16, 64)
	return flexInt(seconds).Time()
}

func (u UPID) path(parts ...string) apiPath {
	upid, err := ParseUPID(string(u))
	if err != nil {
		return apiPath{Err: err}
	}
	return nodePath(upid.Node(), "tasks", string(upid)).Join(parts...)
}
