package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func (w *world) hooks(job fleet.Roll) fleet.Roll {
	hook := func(name string) fleet.Hook {
		return func(ctx context.Context, vm provision.VM) error {
			w.note(name + " " + vm.Name)
			return ctx.Err()
		}
	}
	job.Before, job.After = hook("before"), hook("after")
	return job
}

func (w *world) hookCalls() []string {
	return slices.Compact(slices.DeleteFunc(slices.Clone(w.events), func(e string) bool {
		return !strings.HasPrefix(e, "before") && !strings.HasPrefix(e, "after")
	}))
}

// requireRenewed checks that every VM is a new one that runs with the data, the address and the MAC of the old.
func (w *world) requireRenewed(before map[string]proxmoxtest.VM) {
	w.Helper()
	address := regexp.MustCompile(` address=\S+`)
	now := w.byName()
	require.Len(w, now, len(before))
	for name, old := range before {
		vm := now[name]
		require.True(w, vm.Running)
		require.Contains(w, vm.Config["description"], " generation=")
		require.Equal(w, []string{old.Config["scsi1"], old.Config["net0"]}, []string{vm.Config["scsi1"], vm.Config["net0"]})
		require.Equal(w, address.FindString(old.Config["description"]), address.FindString(vm.Config["description"]))
		require.NotContains(w, vm.Config["description"], "fleet-")
	}
	w.requireNoLeaks()
}

func TestRollReplacesOneAtATime(t *testing.T) {
	t.Parallel()
	inEachForm(t, func(w *world, run form) {
		before := w.start(databases(2, stateful))
		require.Contains(w, before["db-1"].Config["description"], " address=192.0.2.")
		set, job := databases(2, stateful, renewed), w.hooks(fleet.Roll{})
		w.requirePlan(set, job, "replace db-1\nreplace db-2")
		require.NoError(w, run(w, set, job))
		w.requireRenewed(before)
		require.Equal(w, 1, w.mostDown)
		require.Equal(w, []string{"before db-1", "after db-1", "before db-2", "after db-2"}, w.hookCalls())
		w.requirePlan(set, job, "nothing to do")
	})
}

func TestRollTakesMaxDownAtOnceAndRestartsWhereThatIsEnough(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		before := w.start(databases(5))
		set := databases(5, func(s *provision.Spec) { s.Cores = 2 })
		w.requirePlan(set, fleet.Roll{}, `(restart db-\d\n?){5}`)
		require.NoError(w, blocking(w, set, fleet.Roll{MaxDown: 2}))
		require.Equal(w, 2, w.mostDown)
		for name, vm := range w.byName() {
			require.Equal(w, []string{before[name].Config["smbios1"], "2"}, []string{vm.Config["smbios1"], vm.Config["cores"]})
		}
	})
}

func TestRollChecksEveryMemberBeforeItTouchesOne(t *testing.T) {
	t.Parallel()
	inEachForm(t, func(w *world, run form) {
		w.start(databases(2))
		set, n := databases(2, renewed), len(w.Requests())
		set.VMs[1].Source = provision.Template{Name: "misspelt"}
		require.ErrorContains(w, run(w, set, w.hooks(fleet.Roll{})), "misspelt")
		w.requireNoWritesSince(n)
		require.Empty(w, w.hookCalls())
	})
}

func TestRollStopsAtTheFirstFailureAndCanBeTurnedBack(t *testing.T) {
	t.Parallel()
	inEachForm(t, func(w *world, run form) {
		checked := func(s *provision.Spec) { s.Ready.CloudInit = true }
		before := w.start(databases(2, stateful, checked))
		for range 2 {
			require.ErrorIs(w, run(w, databases(2, stateful, checked, renewed), w.hooks(fleet.Roll{})), guest.ErrFailed)
			require.Equal(w, before["db-2"], w.byName()["db-2"])
		}
		require.Equal(w, []string{"before db-1"}, w.hookCalls())

		require.NoError(w, run(w, databases(2, stateful, checked, func(s *provision.Spec) { s.Generation = "3" }), w.hooks(fleet.Roll{})))
		w.requireRenewed(before)
		require.Equal(w, 1, w.mostDown)
	}, func(cfg *proxmoxtest.Config) {
		cfg.Guests = []proxmoxtest.GuestScript{{Name: "db-1", Boots: []proxmoxtest.Guest{{}, {Outcome: proxmoxtest.GuestRuncmdFailed}, {}}}}
	})
}

func (w *world) stop(vm proxmoxtest.VM) {
	task, err := w.client().VMs.Stop(w.ctx, proxmox.VMRef{Node: vm.Node, ID: vm.VMID}, proxmox.StopOptions{})
	require.NoError(w, err)
	_, err = w.client().Tasks.Wait(w.ctx, task)
	require.NoError(w, err)
}

func TestRollCountsMembersThatOthersHaveStopped(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		before := w.start(databases(3))
		w.stop(before["db-3"])
		set := databases(3, renewed, func(s *provision.Spec) { s.Power = provision.PowerKeep })
		set.VMs[2].Generation = ""
		require.ErrorIs(w, blocking(w, set, fleet.Roll{}), fleet.ErrTooManyDown)

		w.requirePlan(databases(3, renewed), fleet.Roll{}, "replace db-3\nreplace db-1\nreplace db-2")
		job := fleet.Roll{Before: func(_ context.Context, vm provision.VM) error {
			if vm.Name == "db-1" {
				w.stop(before["db-2"])
			}
			return nil
		}}
		require.ErrorIs(w, blocking(w, databases(3, renewed), job), fleet.ErrTooManyDown)
		require.Equal(w, before["db-1"].VMID, w.byName()["db-1"].VMID)

		require.NoError(w, blocking(w, databases(3, renewed), fleet.Roll{}))
		w.requireRenewed(before)
		require.Equal(w, 1, w.mostDown)
	})
}

func TestRollWaitsForAHookAndUndoesItsCordonWhenTheSpecIsPutBack(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		before := w.start(databases(2))
		calls, refusal := 0, errors.New("a pod cannot be evicted")
		job := w.hooks(fleet.Roll{})
		job.Before = func(context.Context, provision.VM) error {
			if calls++; calls < 3 {
				return fleet.ErrNotYet
			}
			return refusal
		}
		require.ErrorIs(w, blocking(w, databases(2, renewed), job), refusal)
		require.NoError(w, blocking(w, databases(2), job))
		require.Equal(w, 3, calls)
		require.Equal(w, []string{"after db-1"}, w.hookCalls())
		require.Equal(w, before, w.byName())
	})
}

func TestRollCountsAgainJustBeforeItStopsAMember(t *testing.T) {
	t.Parallel()
	inEachForm(t, func(w *world, run form) {
		before := w.start(databases(2))
		other, operator := before["db-2"], w.client()
		var once sync.Once
		w.AddFault(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu/*/clone", Hook: func(proxmoxtest.Request) {
			once.Do(func() {
				require.NoError(w, operator.Do(w.ctx, "POST", fmt.Sprintf("/nodes/%s/qemu/%d/status/stop", other.Node, other.VMID), nil, nil))
			})
		}})
		if err := run(w, databases(2, renewed), fleet.Roll{}); err != nil { // a controller goes on by itself
			require.ErrorIs(w, err, fleet.ErrTooManyDown)
			require.NoError(w, run(w, databases(2, renewed), fleet.Roll{}))
		}
		w.requireRenewed(before)
		require.Equal(w, 1, w.mostDown)
	})
}
