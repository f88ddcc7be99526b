package history

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// journal is what happened in one history. Lines are formatted only if someone reads them.
type journal struct {
	began      time.Time
	lines      []line
	counts     map[string]int
	violations []violation
}

type line struct {
	at     time.Time
	detail bool // shown only in a trace
	format string
	args   []any
}

type violation struct {
	invariant string
	text      string
}

func newJournal() *journal { return &journal{began: time.Now(), counts: map[string]int{}} }

func (j *journal) logf(format string, args ...any) { j.logAt(time.Now(), format, args...) }

func (j *journal) logAt(at time.Time, format string, args ...any) {
	j.lines = append(j.lines, line{at: at, format: format, args: args})
}

func (j *journal) tracef(format string, args ...any) {
	j.lines = append(j.lines, line{at: time.Now(), detail: true, format: format, args: args})
}

func (j *journal) count(event string) { j.counts[event]++ }

// text gives the lines in order. One that repeats within a short stretch, as in a loop of retries, is left out.
func (j *journal) text(trace bool) string {
	const stretch = 6
	var out strings.Builder
	var recent []string
	repeats := 0
	for _, l := range j.lines {
		if l.detail && !trace {
			continue
		}
		text := strings.ReplaceAll(fmt.Sprintf(l.format, l.args...), "\n", `\n`)
		if !trace && slices.Contains(recent, text) {
			repeats++
			continue
		}
		if repeats > 0 {
			fmt.Fprintf(&out, "%14s (%d repeated lines)\n", "", repeats)
			repeats = 0
		}
		recent = append(recent[max(len(recent)-stretch, 0):], text)
		fmt.Fprintf(&out, "%14s %s\n", l.at.Sub(j.began).Round(time.Millisecond), text)
	}
	return out.String()
}

// describe logs a change of the simulator's state, and counts what kind it is.
func (j *journal) describe(ch change) {
	for _, e := range ch.edits {
		j.logAt(ch.at, "    VM %d %v [%v]", e.now.VMID, difference{e.was, *e.now}, ch.author)
		switch {
		case ch.call == nil && ch.user == haUser && e.was.Node != "" && e.was.Node != e.now.Node:
			j.count("HA moves a VM")
		case ch.call == nil:
		case e.was.VMID == 0 && e.now.Container:
			j.count("a call makes a container")
		case e.was.VMID == 0:
			j.count("a call makes a VM")
		case e.now.gone && ch.call.kind == destroyCall:
			j.count("a call destroys a VM on request")
		case e.now.gone && e.was.served(ch.at): // replaced or pruned, which their invariants count
		case e.now.gone:
			j.count("a call gives up a VM that it made")
		case e.now.Running && !e.was.Running && ch.call.stopped[e.now]:
			j.count("a call restarts a VM")
		}
	}
	for _, v := range ch.added {
		j.logAt(ch.at, "    + %v [%v]", v, ch.author)
	}
	for _, v := range ch.removed {
		j.logAt(ch.at, "    - %v [%v]", v, ch.author)
	}
}

type difference struct{ was, now machine }

func (d difference) String() string {
	if d.now.gone {
		return "is destroyed"
	}
	var parts []string
	if d.was.Node != d.now.Node {
		parts = append(parts, "on "+d.now.Node)
	}
	if d.was.Running != d.now.Running {
		parts = append(parts, map[bool]string{true: "runs", false: "stops"}[d.now.Running])
	}
	if !slices.Equal(d.was.Snapshots, d.now.Snapshots) {
		parts = append(parts, fmt.Sprint("snapshots=", d.now.Snapshots))
	}
	if !maps.Equal(d.was.Pending, d.now.Pending) || !slices.Equal(d.was.PendingDeletes, d.now.PendingDeletes) {
		parts = append(parts, fmt.Sprint("pending=", slices.Sorted(maps.Keys(d.now.Pending)), d.now.PendingDeletes))
	}
	for _, key := range changedKeys(d.was.Config, d.now.Config) {
		if value, set := d.now.Config[key]; !set {
			parts = append(parts, "-"+key)
		} else if !slices.Contains([]string{"meta", "vmgenid", "ostype", "serial0", "vga", "scsihw"}, key) {
			parts = append(parts, fmt.Sprintf("%s=%q", key, value))
		}
	}
	return strings.Join(parts, " ")
}

func changedKeys(was, now map[string]string) []string {
	var keys []string
	for key, value := range now {
		if was[key] != value {
			keys = append(keys, key)
		}
	}
	for key := range was {
		if _, kept := now[key]; !kept {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
