package compat

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/compat/program"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// untilItEnds is more calls of Reconcile than any scenario needs.
const untilItEnds = 200

// TestUpgrade has each release make VMs, and today's code take them over.
func TestUpgrade(t *testing.T) {
	if len(linkedReleases()) == 0 {
		runWithReleases(t)
		return
	}
	for _, old := range linkedReleases() {
		t.Run(old.name, func(t *testing.T) {
			for i, scenario := range program.Scenarios() {
				for j, version := range []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91} {
					if exhaustive() || i%2 == j {
						u := upgrade{setup: setup{scenario, version}, old: old, offset: i}
						t.Run(scenario+"/"+string(version), u.test)
					}
				}
			}
			t.Run("rollback", func(t *testing.T) { testRollbackGoesOn(t, old) })
			t.Run("seeds", func(t *testing.T) { testSeeds(t, old) })
			t.Run("self-check", func(t *testing.T) { testDamageIsNoticed(t, old) })
		})
	}
}

// upgrade is one scenario, begun by a release.
type upgrade struct {
	setup
	old    release
	offset int // shifts the sample, so that the scenarios together cover each kind of step
}

// sample returns the numbers from 1 to n in an exhaustive run, and otherwise every third.
func (u upgrade) sample(n int) (picked []int) {
	for i := 1; i <= n; i++ {
		if exhaustive() || (i+u.offset)%3 == 0 {
			picked = append(picked, i)
		}
	}
	return picked
}

func (u upgrade) test(t *testing.T) {
	var want []string // what the release makes when nothing stops it
	var writes, calls int
	u.run(t, "finished", func(w *world) {
		require.NoError(w, w.start(u.old).Ensure(w.ctx))
		want, writes = w.outcome(), len(w.writes())
		require.NotEmpty(w, w.managed())
		time.Sleep(time.Hour)
		require.Empty(w, w.drift())

		require.NoError(w, w.start(today()).Destroy(w.ctx))
		assert.Equal(w, []string{"0 seed files"}, w.outcome())
	})
	u.run(t, "finished by Reconcile", func(w *world) {
		var err error
		_, calls, err = w.reconcile(u.old, "", untilItEnds)
		require.NoError(w, err)
		require.Empty(w, w.drift())
	})
	for _, nth := range u.sample(writes) {
		u.run(t, fmt.Sprint("killed after write ", nth), func(w *world) {
			w.killAfterWrite(u.old, nth)
			u.requireFinishes(w, want, func() error { return w.start(today()).Ensure(w.ctx) })
		})
	}
	for _, nth := range u.sample(calls - 1) {
		u.run(t, fmt.Sprint("progress of call ", nth), func(w *world) {
			progress, _, err := w.reconcile(u.old, "", nth)
			require.NoError(w, err)
			u.requireFinishes(w, want, func() error {
				_, _, err := w.reconcile(today(), progress, untilItEnds)
				return err
			})
		})
	}
	u.run(t, "mixed fleet", u.testReleaseKeepsTodaysMark)
}

// requireFinishes checks that finish completes the VM that the release began, and does not begin again.
func (u upgrade) requireFinishes(w *world, want []string, finish func() error) {
	begun := w.managed()
	if failed, ok := failedFirstBoot(begun); ok && u.scenario == program.Recreated {
		w.requireKept(failed, finish())
		return
	}
	require.NoError(w, finish())
	require.Equal(w, want, w.outcome())
	for _, vm := range begun {
		if uuid := vm.Config["smbios1"]; uuid != "" && vm.Config["lock"] == "" && u.scenario != program.Recreated {
			now, _ := w.VM(vm.VMID)
			require.Equal(w, uuid, now.Config["smbios1"], "VM %d was made again", vm.VMID)
		}
	}
	require.Empty(w, w.drift())
}

// failedFirstBoot finds a VM of the first attempt that may have booted, and whose mark does not say when.
func failedFirstBoot(vms []proxmoxtest.VM) (proxmoxtest.VM, bool) {
	for _, vm := range vms {
		m := mark(vm)
		if m["built"] == "1" && m["deadline"] == "" && (m["boot"] == "1" || m["state"] == "discarded") {
			return vm, true
		}
	}
	return proxmoxtest.VM{}, false
}

// requireKept checks the careful reading of such a mark: the VM may be old and in use, so it is not given up.
func (w *world) requireKept(vm proxmoxtest.VM, err error) {
	require.NoError(w, w.Idle(w.ctx))
	if len(w.managed()) == 0 || w.workload().Config["smbios1"] != vm.Config["smbios1"] {
		destroys := slices.DeleteFunc(w.Tasks(), func(task proxmoxtest.Task) bool { return task.Type != "qmdestroy" })
		require.Len(w, destroys, 1)
		require.True(w, !vm.Running && mark(vm)["state"] == "discarded", "only a destroy that the release has sent may remove it")
		return
	}
	require.Equal(w, "kept", mark(w.workload())["state"])
	if err != nil {
		require.ErrorContains(w, err, "VM "+strconv.Itoa(vm.VMID))
	}
}

// drift lists every way in which today's code treats the VMs on the cluster as other than finished.
func (w *world) drift() (findings []string) {
	note := func(call string, err error) {
		if err != nil {
			findings = append(findings, call+" fails: "+err.Error())
		}
	}
	vms, written := w.managed(), len(w.writes())
	p := w.start(today())

	changes, err := p.Plan(w.ctx)
	note("Plan", err)
	for _, change := range changes {
		findings = append(findings, "it plans: "+change)
	}
	listed, err := p.List(w.ctx)
	note("List", err)
	for _, vm := range vms {
		if !slices.Contains(listed, vm.VMID) {
			findings = append(findings, fmt.Sprint("it does not list VM ", vm.VMID))
		}
	}
	note("Ensure", p.Ensure(w.ctx))
	_, _, err = w.reconcile(today(), "", untilItEnds)
	note("Reconcile", err)
	for _, write := range w.writes()[written:] {
		findings = append(findings, fmt.Sprint("it writes: ", write, " ", write.Params))
	}
	return findings
}

// testReleaseKeepsTodaysMark is the other direction, as while some replicas of a controller are not yet upgraded.
func (u upgrade) testReleaseKeepsTodaysMark(w *world) {
	require.NoError(w, w.start(today()).Ensure(w.ctx))
	vm := w.workload()
	require.NoError(w, w.SetVMConfig(vm.VMID, "description", strings.TrimSpace(vm.Config["description"])+" future=a%2Fb"))
	want := mark(w.workload())
	require.Equal(w, "a%2Fb", want["future"])

	w.config.Description = "changed" // so that the release writes the notes anew
	require.NoError(w, w.start(u.old).Ensure(w.ctx))

	require.True(w, strings.HasPrefix(w.workload().Config["description"], "changed"))
	assert.Equal(w, want, mark(w.workload()))
	assert.Empty(w, w.drift())
}

// testRollbackGoesOn shows that stored progress is read and not just tolerated: without it nothing is rolled back.
func testRollbackGoesOn(t *testing.T, old release) {
	s := setup{program.RolledBack, proxmoxtest.Version91}
	var calls int
	s.run(t, "by the release", func(w *world) {
		_, calls, _ = w.reconcile(old, "", untilItEnds)
		require.Empty(w, w.managed())
	})
	for nth := 1; nth < calls; nth++ {
		s.run(t, fmt.Sprint("progress of call ", nth), func(w *world) {
			progress, _, err := w.reconcile(old, "", nth)
			require.NoError(w, err)
			failed, booted := failedFirstBoot(w.managed())
			_, _, err = w.reconcile(today(), progress, untilItEnds)
			require.Error(w, err)
			if booted {
				w.requireKept(failed, err)
				return
			}
			assert.Equal(w, []string{"0 seed files"}, w.outcome())
		})
	}
}

// testDamageIsNoticed changes what a release stored, as a change of format would, and expects the test to say so.
func testDamageIsNoticed(t *testing.T, old release) {
	for name, c := range map[string]struct{ key, from, to string }{
		"another seed fingerprint":   {"description", " seed=", " seed=0"},
		"another source fingerprint": {"description", " source=", " source=0"},
		"another key in the mark":    {"description", " built=", " made="},
		"another tag":                {"tags", "pvekit1-name-", "pvekit1-vm-"},
	} {
		setup{"parts", proxmoxtest.Version91}.run(t, name, func(w *world) {
			require.NoError(w, w.start(old).Ensure(w.ctx))
			vm := w.workload()
			require.Contains(w, vm.Config[c.key], c.from)
			require.NoError(w, w.SetVMConfig(vm.VMID, c.key, strings.Replace(vm.Config[c.key], c.from, c.to, 1)))
			assert.NotEmpty(w, w.drift())
		})
	}
}
