package provision_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

type withinKey struct{}

// hooked returns a provisioner that notes what its hooks are told, each with the call and the step that it was in.
func (w *world) hooked() (*provision.Provisioner, *[]string) {
	var mu sync.Mutex
	var notes []string
	note := func(ctx context.Context, text string) context.Context {
		mu.Lock()
		defer mu.Unlock()
		within, _ := ctx.Value(withinKey{}).(string)
		notes = append(notes, within+text)
		return context.WithValue(ctx, withinKey{}, within+text+" > ")
	}
	client := w.client(proxmox.WithHooks(proxmox.Hooks{
		Request: func(ctx context.Context, r proxmox.RequestInfo) (context.Context, func(proxmox.RequestResult)) {
			assert.NotContains(w, r.Route, "*")
			assert.NotNil(w, ctx.Value(withinKey{}), "%s is in no call", r.Route)
			if r.Method != http.MethodGet {
				note(ctx, r.Method)
			}
			return ctx, nil
		},
	}))
	return provision.New(client, owner, provision.WithHooks(provision.Hooks{
		Call: func(ctx context.Context, c provision.CallInfo) (context.Context, func(provision.CallResult)) {
			return note(ctx, c.Call), func(r provision.CallResult) { note(ctx, c.Call+" is "+r.Reason) }
		},
		Step: func(ctx context.Context, s provision.StepInfo) (context.Context, func(error)) {
			return note(ctx, string(s.Phase)), nil
		},
		Wait:  func(ctx context.Context, s provision.Status) { note(ctx, "wait "+s.Reason) },
		Retry: func(ctx context.Context, err error) { note(ctx, "retry "+provision.Reason(err)) },
	})), &notes
}

func TestHooksNestWritesInStepsAndStepsInCalls(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		p, notes := w.hooked()
		spec := web(func(s *provision.Spec) { s.Ready.Agent = true })
		w.AddFault(proxmoxtest.Fault{Path: clonePath, Nth: 1, FailTask: "unheard of"})
		_, err := p.Ensure(w.ctx, spec)
		require.NoError(w, err)
		_, err = p.Plan(w.ctx, spec)
		require.NoError(w, err)
		_, err = p.Reconcile(w.ctx, spec, "")
		require.NoError(w, err)
		_, err = p.Get(w.ctx, web(named("absent")))
		require.Error(w, err)
		_, err = p.List(w.ctx)
		require.NoError(w, err)
		_, err = p.Summaries(w.ctx)
		require.NoError(w, err)
		require.NoError(w, p.Destroy(w.ctx, spec))
		_, err = p.ReconcileDestroy(w.ctx, spec, "")
		require.NoError(w, err)

		assert.Subset(w, *notes, []string{
			"Ensure > creating > POST", "Ensure > retry TaskFailed", "Ensure > wait Booting", "Destroy > destroying > DELETE",
		})
		assert.Equal(w, []string{
			"Ensure is Done", "Plan is Done", "Reconcile is Done", "Get is VMGone", "List is Done", "Summaries is Done",
			"Destroy is Done", "ReconcileDestroy is Done",
		}, slices.DeleteFunc(*notes, func(note string) bool { return !strings.Contains(note, " is ") }))
	})
}

func TestHooksKnowEveryOperation(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("hooks.go")
	require.NoError(t, err)
	for name := range declared(t, "op") {
		if regexp.MustCompile(`^op[A-Z]`).MatchString(name) {
			assert.True(t, strings.Contains(string(source), fmt.Sprintf("\t%s:", name)), "%s needs a line in callNames", name)
		}
	}
}
