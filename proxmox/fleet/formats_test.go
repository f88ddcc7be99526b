package fleet

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The literals here are in users' clusters and controllers. Add to them, and change none.

func TestAnnotationsAndVerbsStayAsStored(t *testing.T) {
	assert.Equal(t, []string{"fleet-roll", "before", "changing", "fleet-move"}, []string{rollKey, rollBefore, rollChanging, moveKey})
	assert.Equal(t, []Verb{"create", "change", "restart", "replace", "move", "destroy"}, []Verb{Create, Change, Restart, Replace, Move, Destroy})
}

func TestTheProgressStaysAsStored(t *testing.T) {
	s := &members{all: []*member{{name: "DB-1"}, {name: "cache-1", container: true}}}
	for want, job := range map[string]Job{
		"34b5d78abcbd": Apply{Prune: true}, "6f2582a876b5": Roll{MaxDown: 2}, "a0e173d6b82d": Drain{Node: "PVE1"}, "6ee3d956afaf": Rebalance{},
	} {
		assert.Equal(t, want, openProgress("", s, job).For)
	}

	const text = `{"v":1,"for":"34b5d78abcbd","n":2,"items":[{"name":"old","verb":"destroy","node":"pve1","vmid":100,"container":true,` +
		`"begun":true,"progress":"{}"}],"last":true}`
	got := openProgress(text, s, Apply{Prune: true})
	assert.Equal(t, progress{Version: 1, For: "34b5d78abcbd", Number: 2, batch: batch{Last: true, Items: []item{
		{Name: "old", Verb: Destroy, Node: "pve1", VMID: 100, Container: true, Begun: true, Progress: "{}"},
	}}}, got)
	written, err := json.Marshal(got)
	require.NoError(t, err)
	assert.JSONEq(t, text, string(written))
}
