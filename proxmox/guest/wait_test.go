package guest_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestWaitEndsSoonAfterTheBootAndFreesTheConsole(t *testing.T) {
	setup{}.play(t, func(w world) {
		var steps []string
		report, err := guest.Wait(w.Context(), w.client, ref, everything, guest.WaitOptions{
			Progress: func(r guest.Report) { steps = append(steps, r.Waiting) },
		})
		require.NoError(w, err)
		assert.True(w, report.Ready)
		assert.Equal(w, []string{"the guest agent to answer", "cloud-init to finish", ""}, slices.Compact(steps))
		assert.InDelta(w, bootTime, w.elapsed(), float64(5*time.Second))

		require.NoError(w, w.cluster.Idle(w.Context()))
		require.Len(w, w.cluster.Tasks(), 1)
		assert.Equal(w, "vncproxy OK", w.cluster.Tasks()[0].Type+" "+w.cluster.Tasks()[0].ExitStatus)
	})
}

func TestFailedRuncmdComesAtOnceWithItsModuleAndOutput(t *testing.T) {
	const said = "kubeadm join --token abcdef.0123456789abcdef: délai dépassé"
	setup{guest: proxmoxtest.Guest{Outcome: proxmoxtest.GuestRuncmdFailed, Output: said}}.play(t, func(w world) {
		_, err := w.wait(everything)
		failure := as[*guest.FailedError](w, err)
		assert.Equal(w, "modules-final scripts-user", failure.Stage+" "+failure.Module)
		assert.Contains(w, failure.Output.Reveal(), said)
		assert.Contains(w, failure.Output.Reveal(), "Runparts: 1 failures")
		assert.ErrorContains(w, err, "VM 100 on pve2: cloud-init failed in stage modules-final, module scripts-user")
		assert.NotContains(w, fmt.Sprintf("%v %+[1]v %#[1]v", err), "abcdef")
		assert.InDelta(w, bootTime, w.elapsed(), float64(5*time.Second))
	})
}

func TestOutputOutlastsABusyAgentAndItsLossHidesNoFailure(t *testing.T) {
	for _, misses := range []int{2, 100} {
		setup{guest: proxmoxtest.Guest{Outcome: proxmoxtest.GuestRuncmdFailed, Output: "no route"}}.play(t, func(w world) {
			w.cluster.AddFault(proxmoxtest.Fault{
				Match: func(r proxmoxtest.Request) bool { return strings.HasSuffix(r.Params.Get("file"), ".log") },
				Times: misses, Message: "QEMU guest agent is not running",
			})
			_, err := w.wait(everything)
			output := as[*guest.FailedError](w, err).Output.Reveal()
			assert.Equal(w, misses == 2, strings.Contains(output, "no route"))
			assert.Contains(w, output, "Runparts")
		})
	}
}

func TestBootFailuresOnTheConsoleComeAtOnce(t *testing.T) {
	for o, want := range map[proxmoxtest.GuestOutcome]struct {
		cause guest.Cause
		shown string
	}{
		proxmoxtest.GuestInitramfs:     {guest.CauseInitramfs, "(initramfs)"},
		proxmoxtest.GuestDracut:        {guest.CauseInitramfs, "dracut:/#"},
		proxmoxtest.GuestKernelPanic:   {guest.CauseKernelPanic, "Unable to mount root fs"},
		proxmoxtest.GuestEmergencyMode: {guest.CauseEmergencyMode, "[DEPEND] Dependency failed"},
	} {
		outcome(o).play(t, func(w world) {
			_, err := w.wait(everything)
			failure := as[*guest.FailedError](w, err)
			assert.Equal(w, want.cause, failure.Cause)
			assert.Contains(w, failure.Output.Reveal(), want.shown)
			assert.Empty(w, failure.Diagnosis.Guessed, "the disk is on Ceph")
			assert.InDelta(w, bootTime, w.elapsed(), float64(3*time.Second))
		})
	}
}

func TestInitramfsOnLVMThinNamesZeroingAsAGuess(t *testing.T) {
	s := outcome(proxmoxtest.GuestInitramfs)
	s.config = map[string]string{"scsi0": "local-lvm:2"}
	s.play(t, func(w world) {
		_, err := w.wait(everything)
		d := as[*guest.FailedError](w, err).Diagnosis
		assert.Equal(w, []guest.Cause{guest.CausePoolZeroing}, causes(d.Guessed))
		assert.Empty(w, d.Seen)
		assert.Regexp(w, "initramfs.*Possible cause: .*local-lvm .*GiB free.*`lvs -o\\+zero` on pve2", err.Error())
	})
}

func TestWithoutAConsoleTheDiagnosisSaysWhy(t *testing.T) {
	for why, s := range map[string]setup{
		"no serial port":  {config: map[string]string{"serial0": ""}},
		"8.4.7 and 9.1.7": {edit: func(c *proxmoxtest.Config) { c.NoTokenConsole = true }},
		"VM.Console":      {privileges: []string{"VM.Audit", "VM.GuestAgent.Unrestricted", "Datastore.Audit"}},
	} {
		s.guest.Outcome = proxmoxtest.GuestInitramfs
		s.play(t, func(w world) {
			_, err := guest.Wait(w.Context(), w.client, ref, everything, guest.WaitOptions{Timeout: time.Minute})
			timeout := as[*guest.TimeoutError](w, err)
			assert.Equal(w, time.Minute, timeout.After)
			assert.False(w, timeout.Diagnosis.Has(guest.CauseInitramfs))
			require.Len(w, timeout.Diagnosis.Unchecked, 1)
			assert.Contains(w, timeout.Diagnosis.Unchecked[0], why)
			assert.LessOrEqual(w, w.count("POST", "termproxy"), 1, "a refusal is not asked for again")
		})
	}
}

func TestNoConsoleLeavesThePortAlone(t *testing.T) {
	outcome(proxmoxtest.GuestInitramfs).play(t, func(w world) {
		_, err := guest.Wait(w.Context(), w.client, ref, everything, guest.WaitOptions{Timeout: time.Minute, NoConsole: true})
		assert.ErrorIs(w, err, guest.ErrTimeout)
		assert.Zero(w, w.count("POST", "termproxy"))
	})
}

func TestConsoleAttachesOnceTheVMIsStarted(t *testing.T) {
	s := outcome(proxmoxtest.GuestKernelPanic)
	s.stopped = true
	s.play(t, func(w world) {
		console := guest.Watch(w.Context(), w.client, ref)
		defer console.Close()
		time.Sleep(10*time.Minute + time.Second)
		assert.Equal(w, 1, w.count("POST", "termproxy"), "each attempt leaves a task in the log")
		requests := len(w.cluster.Requests())
		require.NoError(w, console.Failure(w.Context()))
		assert.Len(w, w.cluster.Requests(), requests)

		_, err := w.client.VMs.Start(w.Context(), ref)
		require.NoError(w, err)
		<-console.Failed()
		console.Close()
		assert.Equal(w, guest.CauseKernelPanic, as[*guest.FailedError](w, console.Failure(w.Context())).Cause)
		d := guest.Diagnose(w.Context(), w.client, ref, guest.DiagnoseOptions{Console: console})
		assert.Equal(w, []guest.Cause{guest.CauseKernelPanic}, causes(d.Seen))
	})
}

func TestTimeoutDiagnosis(t *testing.T) {
	type list = []guest.Cause
	noAgent, thin := proxmoxtest.Guest{Outcome: proxmoxtest.GuestNoAgent}, map[string]string{"scsi0": "local-lvm:2"}
	for name, tc := range map[string]struct {
		setup
		seen, guessed list
	}{
		"stopped": {setup{stopped: true}, list{guest.CauseStopped}, nil},
		"a login prompt clears the disk": {
			setup{guest: noAgent, config: thin},
			list{guest.CauseAgentSilent, guest.CauseLoginPrompt}, list{guest.CauseAgentMissing},
		},
		"silence on lvm-thin": {
			setup{guest: noAgent, config: map[string]string{"scsi0": "local-lvm:2", "serial0": ""}},
			list{guest.CauseAgentSilent}, list{guest.CauseAgentMissing, guest.CausePoolZeroing},
		},
		"the seed that would install the agent is hidden": {
			setup{guest: noAgent, config: map[string]string{"machine": "q35"}},
			list{guest.CauseAgentSilent, guest.CauseLoginPrompt}, list{guest.CauseAgentMissing, guest.CauseHiddenBus},
		},
		"no disk in the boot order": {
			setup{config: map[string]string{"boot": "order=net0"}}, list{guest.CauseNoBootDisk, guest.CauseAgentSilent}, nil,
		},
		"cloud-init hangs": {outcome(proxmoxtest.GuestStillRunning), list{guest.CauseCloudInit}, nil},
		"no address": {
			setup{config: map[string]string{"net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0,link_down=1"}},
			list{guest.CauseNoAddress}, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			tc.play(t, func(w world) {
				report, err := guest.Wait(w.Context(), w.client, ref, everything, guest.WaitOptions{Timeout: time.Minute})
				timeout := as[*guest.TimeoutError](w, err)
				assert.Equal(w, tc.seen, causes(timeout.Diagnosis.Seen))
				assert.Equal(w, tc.guessed, causes(timeout.Diagnosis.Guessed))
				assert.ErrorContains(w, err, "not ready after 1m0s, still waiting for "+report.Waiting+". Seen: ")
				assert.NotErrorIs(w, err, guest.ErrFailed)
				assert.NotErrorIs(w, err, context.DeadlineExceeded)
			})
		})
	}
}

func TestNoSeedIsExplained(t *testing.T) {
	for name, tc := range map[string]struct {
		setup
		says string
	}{
		"none attached": {setup{config: map[string]string{"ide2": ""}}, "Seen: the VM has neither a cloud-init drive nor an ISO"},
		"IDE on q35": {
			setup{guest: proxmoxtest.Guest{NoAHCI: true}, config: map[string]string{"machine": "q35"}},
			"Possible cause: the seed is ide2, which on this machine needs the AHCI driver",
		},
		"the default SCSI controller": {
			setup{config: map[string]string{
				"scsihw": "", "scsi0": "", "ide2": "", "virtio0": "ceph:2", "boot": "order=virtio0", "scsi1": "ceph:cloudinit",
			}},
			"Possible cause: the seed is scsi1, on an lsi controller",
		},
	} {
		tc.play(t, func(w world) {
			_, err := w.wait(everything)
			assert.Equal(w, guest.CauseNoSeed, as[*guest.FailedError](w, err).Cause, name)
			assert.ErrorContains(w, err, tc.says)
		})
	}
}

func TestIOErrorOnAFullThinPool(t *testing.T) {
	s := outcome(proxmoxtest.GuestIOError)
	s.config = map[string]string{"scsi0": "local-lvm:2"}
	s.edit = func(c *proxmoxtest.Config) {
		i := slices.IndexFunc(c.Storages, func(s proxmoxtest.Storage) bool { return s.Name == "local-lvm" })
		c.Storages[i].SizeBytes, c.Storages[i].UsedBytes = 100<<30, 100<<30
	}
	s.play(t, func(w world) {
		_, err := w.wait(everything)
		d := as[*guest.HaltedError](w, err).Diagnosis
		assert.Equal(w, []guest.Cause{guest.CauseIOError, guest.CauseStorageFull}, causes(d.Seen))
		assert.ErrorContains(w, err, "the LVM-thin pool local-lvm is full (0.0 of 100.0 GiB free)")
		assert.Zero(w, w.elapsed())
	})
}

func TestDiagnosisIsMadeWithinTheContextsDeadline(t *testing.T) {
	outcome(proxmoxtest.GuestNoAgent).play(t, func(w world) {
		ctx, cancel := context.WithTimeout(w.Context(), 2*time.Minute)
		defer cancel()
		_, err := guest.Wait(ctx, w.client, ref, everything, guest.WaitOptions{})
		assert.NoError(w, ctx.Err())
		assert.ErrorIs(w, err, context.DeadlineExceeded)
		assert.True(w, as[*guest.TimeoutError](w, err).Diagnosis.Has(guest.CauseAgentMissing))
	})
}

func TestShortDeadlineStillGetsADiagnosis(t *testing.T) {
	outcome(proxmoxtest.GuestNoAgent).play(t, func(w world) {
		ctx, cancel := context.WithTimeout(w.Context(), 10*time.Second)
		defer cancel()
		_, err := guest.Wait(ctx, w.client, ref, everything, guest.WaitOptions{})
		assert.Equal(w, []guest.Cause{guest.CauseAgentSilent}, causes(as[*guest.TimeoutError](w, err).Diagnosis.Seen))
	})
}

func TestAgentThatFellSilentIsNotCalledMissing(t *testing.T) {
	outcome(proxmoxtest.GuestStillRunning).play(t, func(w world) {
		time.AfterFunc(bootTime, func() {
			w.cluster.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/agent/*", Message: "QEMU guest agent is not running"})
		})
		_, err := guest.Wait(w.Context(), w.client, ref, everything, guest.WaitOptions{Timeout: time.Minute})
		d := as[*guest.TimeoutError](w, err).Diagnosis
		assert.Equal(w, []guest.Cause{guest.CauseAgentSilent}, causes(d.Seen))
		assert.Empty(w, d.Guessed)
	})
}

func TestCancellingIsNoTimeout(t *testing.T) {
	setup{}.play(t, func(w world) {
		ctx, cancel := context.WithCancel(w.Context())
		time.AfterFunc(5*time.Second, cancel)
		_, err := guest.Wait(ctx, w.client, ref, everything, guest.WaitOptions{})
		assert.ErrorIs(w, err, context.Canceled)
		assert.NotErrorIs(w, err, guest.ErrTimeout)
		assert.Equal(w, 5*time.Second, w.elapsed())
	})
}

func TestWaitRidesOutFailedRequests(t *testing.T) {
	setup{}.play(t, func(w world) {
		w.cluster.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/status/current", Status: 595, Times: 12})
		w.cluster.AddFault(proxmoxtest.Fault{
			Path: "/nodes/*/qemu/*/agent/file-read", Status: 500, Times: 3,
			Message: "VM 100 qga command 'guest-file-open' failed - got timeout",
		})
		_, err := w.wait(everything)
		assert.NoError(w, err)
	})
}

func TestTimeoutSaysWhenTheNodeCouldNotBeAsked(t *testing.T) {
	setup{}.play(t, func(w world) {
		w.cluster.AddFault(proxmoxtest.Fault{Path: "/nodes/pve2/...", Status: 595, Times: 1000})
		_, err := guest.Wait(w.Context(), w.client, ref, everything, guest.WaitOptions{Timeout: time.Minute})
		d := as[*guest.TimeoutError](w, err).Diagnosis
		assert.Empty(w, d.Seen)
		assert.Contains(w, strings.Join(d.Unchecked, ""), "595")
	})
}

func TestVMThatIsGoneEndsTheWait(t *testing.T) {
	setup{}.play(t, func(w world) {
		_, err := guest.Wait(w.Context(), w.client, proxmox.VMRef{Node: "pve1", ID: 404}, everything, guest.WaitOptions{})
		assert.ErrorIs(w, err, proxmox.ErrVMNotFound)
	})
}

func TestHealthyGuestHasNothingToReport(t *testing.T) {
	setup{}.play(t, func(w world) {
		time.Sleep(bootTime)
		assert.Equal(w, "Nothing wrong was found.", guest.Diagnose(w.Context(), w.client, ref, guest.DiagnoseOptions{}).String())
	})
}
