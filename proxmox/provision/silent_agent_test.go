package provision_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// All times here are those of the fake clock.

func realPing(cfg *proxmoxtest.Config) { cfg.Timing.Ping = 3 * time.Second }

func awaitingAgent(s *provision.Spec) { s.Ready.Agent, s.Ready.Timeout = true, time.Minute }

func (w *world) script(name string, boots ...proxmoxtest.Guest) {
	require.NoError(w, w.ScriptGuest(proxmoxtest.GuestScript{Name: name, Boots: boots}))
}

// control is a controller that keeps no progress. It goes on until the VM is done or an error comes.
func (w *world) control(p *provision.Provisioner, spec provision.Spec) (calls int, slowest time.Duration, err error) {
	for {
		began := time.Now()
		status, err := p.Reconcile(w.ctx, spec, "")
		calls, slowest = calls+1, max(slowest, time.Since(began))
		if err != nil || status.Phase == provision.PhaseDone {
			return calls, slowest, err
		}
		time.Sleep(status.RetryAfter)
	}
}

func TestReconcileDoesNotWaitForASilentAgent(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(realPing), func(w *world) {
		w.script("web-1", proxmoxtest.Guest{BootTime: 40 * time.Second}, proxmoxtest.Guest{Outcome: proxmoxtest.GuestNoAgent})
		p, spec := w.provisioner(), web(awaitingAgent)
		calls, slowest, err := w.control(p, spec)
		require.NoError(w, err)
		assert.Less(w, slowest, 500*time.Millisecond)
		assert.Less(w, calls, 50, "the pause grows with the uptime")

		ref := proxmox.VMRef{Node: w.only().Node, ID: w.only().VMID}
		w.await(w.client().VMs.Reset(w.ctx, ref))
		time.Sleep(time.Hour)
		for range 2 { // the first time, the provisioner has forgotten the VM
			_, slowest, err = w.control(p, spec)
			require.ErrorIs(w, err, guest.ErrTimeout)
			assert.False(w, provision.IsPermanent(err))
			assert.Less(w, slowest, 500*time.Millisecond)
		}
	})
}

func TestReconcileNamesABootIntoInitramfs(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(realPing), func(w *world) {
		w.script("web-1", proxmoxtest.Guest{Outcome: proxmoxtest.GuestInitramfs, BootTime: 10 * time.Second}, proxmoxtest.Guest{})
		p, began := w.provisioner(), time.Now()
		_, slowest, err := w.control(p, web(awaitingAgent, within(100, 100)))
		failure := new(guest.FailedError)
		require.ErrorAs(w, err, &failure)
		assert.Equal(w, guest.CauseInitramfs, failure.Cause)
		assert.Less(w, slowest, 500*time.Millisecond)
		assert.Less(w, time.Since(began), 30*time.Second)

		require.NoError(w, p.Destroy(w.ctx, web(within(100, 100))))
		_, _, err = w.control(p, web(awaitingAgent, within(100, 100), on("pve1")))
		require.NoError(w, err, "that console says nothing of the next VM with the ID")
		time.Sleep(time.Minute)
		require.NoError(w, w.Idle(w.ctx), "no console is left open")
	})
}

func TestSilentAgentsLeaveANodeAWorker(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(realPing), func(w *world) {
		p := w.provisioner()
		healthy := web(awaitingAgent, on("pve1"))
		_, _, err := w.control(p, healthy)
		require.NoError(w, err)

		var controllers sync.WaitGroup
		for i := range 6 {
			spec := web(awaitingAgent, on("pve1"), named(fmt.Sprint("silent-", i)), func(s *provision.Spec) { s.Ready.Timeout = 30 * time.Second })
			w.script(spec.Name, proxmoxtest.Guest{Outcome: proxmoxtest.GuestNoAgent})
			controllers.Go(func() {
				_, slowest, err := w.control(p, spec)
				assert.ErrorIs(w, err, guest.ErrTimeout)
				assert.Less(w, slowest, 500*time.Millisecond)
			})
		}
		time.Sleep(15 * time.Second)
		calls, slowest, err := w.control(p, healthy)
		assert.Equal(w, []any{1, time.Duration(0), nil}, []any{calls, slowest, err})
		controllers.Wait()

		var asked []time.Time
		for _, r := range w.Requests() {
			if strings.Contains(r.Path, "/agent/") && r.Status != http.StatusOK && r.Time.After(w.Requests()[0].Time.Add(5*time.Second)) {
				asked = append(asked, r.Time)
			}
		}
		require.Greater(w, len(asked), 6)
		for i := range asked[2:] {
			assert.GreaterOrEqual(w, asked[i+2].Sub(asked[i]), 3*time.Second, "three requests were under way at once")
		}
	})
}

func TestAnAgentThatIsOnlySlowIsNotTakenForSilent(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(awaitingAgent, func(s *provision.Spec) { s.Ready.Recreate = 1 })
		slow := proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if strings.Contains(r.URL.Path, "/agent/") {
					time.Sleep(2 * time.Second)
				}
				return next.RoundTrip(r)
			})
		})
		p := w.provisioner(slow)
		for status := (provision.Status{}); status.Phase != provision.PhaseBooting; time.Sleep(status.RetryAfter) {
			var err error
			status, err = p.Reconcile(w.ctx, spec, status.Progress)
			require.NoError(w, err)
		}
		time.Sleep(2 * time.Minute) // past its timeout
		_, slowest, err := w.control(p, spec)
		require.NoError(w, err)
		assert.Less(w, slowest, 500*time.Millisecond)
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
	})
}

// slowAgent delays the requests to the agent whose paths hold one of the parts.
func slowAgent(by time.Duration, parts ...string) proxmox.Option {
	return proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			for _, part := range parts {
				if strings.Contains(r.URL.Path, "/agent/"+part) {
					time.Sleep(by)
				}
			}
			return next.RoundTrip(r)
		})
	})
}

func TestReconcileDoesNotWaitInTheMiddleOfACheck(t *testing.T) {
	t.Parallel()
	slowCommand := func([]string, []byte) (proxmoxtest.GuestCommand, bool) {
		return proxmoxtest.GuestCommand{Time: time.Hour}, true
	}
	for name, tc := range map[string]struct {
		boot proxmoxtest.Guest
		want error
	}{
		"healthy":         {proxmoxtest.Guest{}, nil},
		"by its command":  {proxmoxtest.Guest{Blocked: []string{"guest-file-open"}}, nil},
		"failed":          {proxmoxtest.Guest{Outcome: proxmoxtest.GuestRuncmdFailed}, guest.ErrFailed},
		"command hanging": {proxmoxtest.Guest{Blocked: []string{"guest-file-open"}, Exec: slowCommand}, guest.ErrTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(realPing), func(w *world) {
				tc.boot.BootTime = 10 * time.Second
				w.script("web-1", tc.boot)
				spec := web(awaitingAgent, func(s *provision.Spec) { s.Ready.CloudInit = true })
				_, slowest, err := w.control(w.provisioner(slowAgent(3*time.Second, "file-read", "exec")), spec)
				require.ErrorIs(w, err, tc.want)
				assert.Less(w, slowest, time.Second)
				if timeout := new(guest.TimeoutError); errors.As(err, &timeout) {
					assert.True(w, timeout.Diagnosis.Has(guest.CauseCloudInit), "the diagnosis has been awaited")
				}
			})
		})
	}
}

func TestAProvisionerThatComesAfterTheTimeoutWaitsOnlyIfItIsNotKept(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(realPing), func(w *world) {
		w.script("web-1", proxmoxtest.Guest{Outcome: proxmoxtest.GuestNoAgent})
		spec := web(awaitingAgent)
		status := provision.Status{Progress: w.untilBooting(spec)}
		p := w.provisioner()
		var err error
		for range 2 {
			status, err = p.Reconcile(w.ctx, spec, status.Progress)
			require.NoError(w, err)
		}
		time.Sleep(time.Hour)

		_, slowest, err := w.control(p, spec)
		require.ErrorIs(w, err, guest.ErrTimeout)
		assert.Less(w, slowest, 500*time.Millisecond, "it has forgotten the VM, and there is no progress")

		for p, err = w.provisioner(), nil; err == nil; time.Sleep(status.RetryAfter) {
			began := time.Now()
			status, err = p.Reconcile(w.ctx, spec, status.Progress)
			assert.Less(w, time.Since(began), 500*time.Millisecond, "the controller has been restarted")
		}
		require.ErrorIs(w, err, guest.ErrTimeout)

		for _, keepProgress := range []bool{true, false} {
			_, err = w.reconcile((*provision.Provisioner).Reconcile, spec, keepProgress)
			require.ErrorIs(w, err, guest.ErrTimeout)
		}
	})
}

func TestAnAnswerFromBeforeTheTimeoutDoesNotGiveAVMUp(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := web(awaitingAgent, func(s *provision.Spec) { s.Ready.Files, s.Ready.Recreate = []string{"/run/joined"}, 1 })
		w.script("web-1", proxmoxtest.Guest{BootTime: 40 * time.Second, Files: map[string]string{"/run/joined": ""}})
		w.untilBooting(spec)
		p := w.provisioner(slowAgent(time.Second, "file-read"))
		for range 7 { // the last of them leaves a look that finds no file
			_, err := p.Reconcile(w.ctx, spec, "")
			require.NoError(w, err)
			time.Sleep(5 * time.Second)
		}
		time.Sleep(2 * time.Minute)
		_, _, err := w.control(p, spec)
		require.NoError(w, err)
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
	})
}
