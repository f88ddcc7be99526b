package proxmoxtest

import (
	"net/url"
	"slices"
	"time"
)

// Request is an entry of the request log.
type Request struct {
	// Time is when the request arrived.
	Time time.Time
	// Node took the connection, whichever node the path names.
	Node string
	// User is the user or token that the request proved to be, if any.
	User string
	// UserAgent is the header of that name.
	UserAgent string
	// Method is "GET", "POST", "PUT" or "DELETE".
	Method string
	// Path is unescaped, and below /api2/json.
	Path string
	// Params holds the parameters of query and body, with an upload's file name as "filename". Passwords and tickets
	// read "<hidden>".
	Params url.Values
	// Status and Reason are the reply's. Status is 0 while there is none, and when the connection was dropped.
	Status int
	Reason string
	// UPID names the task that the request started, if any.
	UPID string
	// Unread says that the request was refused or broke off before its body was read, so Params may be incomplete.
	Unread bool
	// Faulted says that a [Fault] was due at this request.
	Faulted bool
}

// String gives the method and the path.
func (r Request) String() string { return r.Method + " " + r.Path }

// Requests returns the requests so far, in the order in which they were read.
func (c *Cluster) Requests() []Request {
	c.enter()
	defer c.leave()
	return slices.Clone(c.requests)
}

// record logs the request, and returns the fault that is due at it.
func (x *exchange) record(received bool) (due Fault) {
	x.entry.User, x.entry.Path, x.entry.Params = x.user, x.path, url.Values{}
	for name, list := range x.values {
		if slices.Contains([]string{"password", "cipassword", "keyring", "otp", "tfa-challenge", "vncticket"}, name) {
			list = []string{"<hidden>"}
		}
		x.entry.Params[name] = slices.Clone(list)
	}
	x.entry.Unread = !received
	c := x.c
	c.enterToRead()
	defer c.leave()
	if received {
		due, x.entry.Faulted = c.dueFault(x.entry)
	}
	if !c.noRequestLog {
		c.requests = append(c.requests, x.entry)
		x.logged = len(c.requests)
	}
	return due
}

// recordTask is called with the cluster's lock held.
func (x *exchange) recordTask(upid string) {
	if x.entry.UPID = upid; x.logged > 0 {
		x.c.requests[x.logged-1].UPID = upid
	}
}

func (x *exchange) recordReply(rep reply) {
	if x.logged == 0 {
		return
	}
	x.c.enterToRead()
	defer x.c.leave()
	entry := &x.c.requests[x.logged-1]
	entry.Status, entry.Reason = rep.status, rep.reason
}
