package guest_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestCheckSaysWhatIsStillAwaited(t *testing.T) {
	setup{}.play(t, func(w world) {
		for _, want := range []string{"the guest agent to answer", "cloud-init to finish", ""} {
			before := time.Now()
			report, err := w.check(everything)
			require.NoError(w, err)
			assert.Equal(w, want, report.Waiting)
			assert.Equal(w, want == "", report.Ready)
			assert.Equal(w, before.Sub(w.start), report.Uptime)
			assert.LessOrEqual(w, time.Since(before), 3*time.Second, "only Proxmox's own ping takes time")
			time.Sleep(bootTime / 2)
		}
	})
}

func TestZeroConditionsAskOnlyThatTheVMRuns(t *testing.T) {
	assert.True(t, guest.Conditions{}.IsZero())
	for _, stopped := range []bool{false, true} {
		setup{stopped: stopped, config: map[string]string{"agent": ""}}.play(t, func(w world) {
			report, err := w.check(guest.Conditions{})
			require.NoError(w, err)
			assert.Equal(w, !stopped, report.Ready)
			assert.Equal(w, !stopped, report.Running)
			assert.Len(w, w.cluster.Requests(), 1)
		})
	}
}

func TestScriptedOutcomes(t *testing.T) {
	for o, want := range map[proxmoxtest.GuestOutcome]struct {
		state guest.CloudInitState
		err   error
	}{
		proxmoxtest.GuestHealthy:       {guest.CloudInitDone, nil},
		proxmoxtest.GuestDeprecated:    {guest.CloudInitDone, nil},
		proxmoxtest.GuestDegraded:      {guest.CloudInitDegraded, nil},
		proxmoxtest.GuestStillRunning:  {guest.CloudInitRunning, nil},
		proxmoxtest.GuestRuncmdFailed:  {guest.CloudInitFailed, guest.ErrFailed},
		proxmoxtest.GuestModuleFailed:  {guest.CloudInitFailed, guest.ErrFailed},
		proxmoxtest.GuestNetworkFailed: {guest.CloudInitFailed, guest.ErrFailed},
		proxmoxtest.GuestNoSeed:        {guest.CloudInitNoSeed, guest.ErrFailed},
		proxmoxtest.GuestNoMetaData:    {guest.CloudInitNoSeed, guest.ErrFailed},
		proxmoxtest.GuestNoCloudInit:   {guest.CloudInitUnknown, guest.ErrCannotTell},
		proxmoxtest.GuestAgentBlocked:  {guest.CloudInitUnknown, guest.ErrCannotTell},
		proxmoxtest.GuestIOError:       {"", guest.ErrHalted},
	} {
		for _, blocked := range [][]string{nil, {"guest-file-open"}} {
			t.Run(fmt.Sprint(o, blocked), func(t *testing.T) {
				setup{guest: proxmoxtest.Guest{Outcome: o, Blocked: blocked}}.play(t, func(w world) {
					time.Sleep(bootTime)
					report, err := w.check(everything)
					assert.ErrorIs(w, err, want.err)
					assert.Equal(w, errors.Is(want.err, guest.ErrFailed), errors.Is(err, guest.ErrFailed))
					assert.Equal(w, want.state, report.CloudInit.State)
					assert.Equal(w, want.state.Finished(), report.Ready)
				})
			})
		}
	}
}

func TestGuestsThatCannotTellAreStillReadyByAddress(t *testing.T) {
	for _, o := range []proxmoxtest.GuestOutcome{proxmoxtest.GuestNoCloudInit, proxmoxtest.GuestAgentBlocked} {
		outcome(o).play(t, func(w world) {
			report, err := w.wait(guest.Conditions{Address: guest.DualStack})
			require.NoError(w, err)
			assert.Equal(w, "[192.0.2.10 2001:db8::10]", fmt.Sprint(report.Addresses))
		})
	}
}

func TestCloudInitThatIsSwitchedOffIsNoFailure(t *testing.T) {
	for path, text := range map[string]string{"/etc/cloud/cloud-init.disabled": "", "/proc/cmdline": "ro cloud-init=disabled"} {
		g := proxmoxtest.Guest{Outcome: proxmoxtest.GuestNoSeed, Files: map[string]string{path: text}}
		setup{guest: g}.play(t, func(w world) {
			time.Sleep(bootTime)
			_, err := w.check(everything)
			assert.Contains(w, as[*guest.CannotTellError](w, err).Reason, "switched off")
		})
	}
}

func TestSlowStatusCommandDoesNotHoldUpACheck(t *testing.T) {
	g := proxmoxtest.Guest{Blocked: []string{"guest-file-open"}, Exec: func([]string, []byte) (proxmoxtest.GuestCommand, bool) {
		return proxmoxtest.GuestCommand{Stdout: "status: done\n", Time: 43 * time.Second}, true
	}}
	setup{guest: g}.play(t, func(w world) {
		time.Sleep(bootTime)
		report, err := w.check(everything)
		require.NoError(w, err)
		assert.False(w, report.Ready)
		assert.Equal(w, bootTime+10*time.Second, w.elapsed())

		_, err = w.wait(everything)
		assert.NoError(w, err)
	})
}

func TestAddressesAreMatchedToNICsByMAC(t *testing.T) {
	g := proxmoxtest.Guest{Containers: true, Addresses: map[string][]netip.Prefix{
		"net0": {netip.MustParsePrefix("169.254.7.7/16")},
		"net1": {netip.MustParsePrefix("2001:db8::7/64")},
	}}
	setup{guest: g, config: map[string]string{"net1": "virtio=BC:24:11:00:00:02,bridge=vmbr0"}}.play(t, func(w world) {
		time.Sleep(bootTime)
		for family, waiting := range map[guest.Family]string{
			guest.IPv4: "an IPv4 address", guest.DualStack: "an IPv4 address", guest.IPv6: "", guest.AnyFamily: "",
		} {
			report, err := w.check(guest.Conditions{Address: family})
			require.NoError(w, err)
			assert.Equal(w, waiting, report.Waiting, family)
			require.Len(w, report.Addresses, 1, "neither a container's address nor a link-local one counts")
			a := report.Addresses[0]
			assert.Equal(w, "net1 bc:24:11:00:00:02 2001:db8::7/64", fmt.Sprintf("%s %s %s/%d", a.NIC, a.MAC, a.IP, a.PrefixLen))
		}
	})
}

func TestContainerInterfacesWithoutAnAddressDoNotDelay(t *testing.T) {
	setup{guest: proxmoxtest.Guest{Containers: true}}.play(t, func(w world) {
		_, err := w.wait(guest.Conditions{Address: guest.IPv4})
		require.NoError(w, err)
		assert.Less(w, w.elapsed(), bootTime)
	})
}

func TestAnAddressThatCanNeverBeSeenIsReportedAtOnce(t *testing.T) {
	for _, s := range []setup{
		{config: map[string]string{"net0": ""}},
		{guest: proxmoxtest.Guest{Blocked: []string{"guest-network-get-interfaces"}}},
	} {
		s.play(t, func(w world) {
			_, err := w.wait(guest.Conditions{Address: guest.AnyFamily})
			assert.ErrorIs(w, err, guest.ErrCannotTell)
			_, err = w.wait(guest.Conditions{Agent: true, CloudInit: true})
			assert.NoError(w, err)
		})
	}
}

func TestFilesAreAwaited(t *testing.T) {
	marker := guest.Conditions{Files: []string{guest.ClusterAPIMarker}}
	for _, blocked := range [][]string{nil, {"guest-file-open"}} {
		g := proxmoxtest.Guest{Files: map[string]string{guest.ClusterAPIMarker: "success"}, Blocked: blocked}
		setup{guest: g}.play(t, func(w world) {
			time.Sleep(bootTime / 2)
			report, err := w.check(marker)
			require.NoError(w, err)
			assert.Equal(w, "the file "+guest.ClusterAPIMarker, report.Waiting)
			_, err = w.wait(marker)
			assert.NoError(w, err)
		})
	}
	outcome(proxmoxtest.GuestAgentBlocked).play(t, func(w world) {
		_, err := w.wait(marker)
		assert.ErrorIs(w, err, guest.ErrCannotTell)
	})
}

func TestMissingMarkerShowsTheFailureThatCloudInitHides(t *testing.T) {
	setup{guest: proxmoxtest.Guest{Output: "kubeadm join failed"}}.play(t, func(w world) {
		report, err := w.wait(guest.Conditions{Files: []string{guest.ClusterAPIMarker}, FilesFromCloudInit: true})
		failure := as[*guest.FailedError](w, err)
		assert.Equal(w, guest.CloudInitDone, report.CloudInit.State)
		assert.Equal(w, guest.CauseFileMissing, failure.Cause)
		assert.Contains(w, failure.Output.Reveal(), "kubeadm join failed")
		assert.ErrorContains(w, err, guest.ClusterAPIMarker)
		assert.InDelta(w, bootTime, w.elapsed(), float64(5*time.Second))
	})
}

func TestProbeRunsLastAndItsErrorEndsTheWait(t *testing.T) {
	setup{}.play(t, func(w world) {
		want, calls := everything, 0
		want.Probe = func(_ context.Context, report guest.Report) (bool, error) {
			assert.Equal(w, guest.CloudInitDone, report.CloudInit.State)
			assert.NotEmpty(w, report.Addresses)
			calls++
			return calls == 3, nil
		}
		_, err := w.wait(want)
		require.NoError(w, err)
		assert.Equal(w, 3, calls)

		broken := errors.New("wrong host key")
		report, err := w.wait(guest.Conditions{Probe: func(context.Context, guest.Report) (bool, error) { return true, broken }})
		assert.ErrorIs(w, err, broken)
		assert.False(w, report.Ready)
	})
}

func TestAgentThatIsNotEnabledIsReportedAtOnce(t *testing.T) {
	for _, agent := range []string{"", "0", "enabled=0,fstrim_cloned_disks=1"} {
		setup{config: map[string]string{"agent": agent}}.play(t, func(w world) {
			_, err := w.wait(everything)
			assert.ErrorIs(w, err, guest.ErrAgentDisabled)
			assert.Zero(w, w.elapsed())
		})
	}
}

func TestMissingPrivilegeIsReportedBeforeTheGuestHasBooted(t *testing.T) {
	for missing, s := range map[string]setup{
		"VM.GuestAgent.Audit":    {privileges: []string{"VM.Audit"}},
		"VM.GuestAgent.FileRead": {privileges: []string{"VM.Audit", "VM.GuestAgent.Audit"}},
		"VM.Monitor": {
			privileges: []string{"VM.Audit"}, edit: func(c *proxmoxtest.Config) { c.Version = proxmoxtest.Version84 },
		},
	} {
		s.play(t, func(w world) {
			_, err := w.wait(everything)
			assert.ErrorIs(w, err, proxmox.ErrPermission)
			assert.Contains(w, as[*proxmox.Error](w, err).Privileges, missing)
			assert.LessOrEqual(w, w.elapsed(), 3*time.Second)
		})
	}
}

func TestReadingFilesIsPrivilegeEnough(t *testing.T) {
	least := []string{"VM.Audit", "VM.GuestAgent.Audit", "VM.GuestAgent.FileRead"}
	for o, want := range map[proxmoxtest.GuestOutcome]error{
		proxmoxtest.GuestHealthy:      nil,
		proxmoxtest.GuestRuncmdFailed: guest.ErrFailed,
		proxmoxtest.GuestNoSeed:       guest.ErrFailed,
		proxmoxtest.GuestNoCloudInit:  guest.ErrCannotTell,
	} {
		setup{guest: proxmoxtest.Guest{Outcome: o}, privileges: least}.play(t, func(w world) {
			_, err := w.wait(everything)
			assert.ErrorIs(w, err, want, o)
		})
	}
}

func TestConditionsThatCannotBeMetAreRefused(t *testing.T) {
	require.NoError(t, guest.Conditions{Files: []string{"/run/a b", `C:\done.txt`}, Address: guest.IPv6}.Validate())
	setup{}.play(t, func(w world) {
		for _, want := range []guest.Conditions{
			{Address: "inet"}, {FilesFromCloudInit: true}, {Files: []string{""}}, {Files: []string{"done"}},
			{Files: []string{"/run/done\r\n"}}, {Files: []string{"/run/done "}}, {Files: []string{"/run/"}}, {Files: []string{"/run/é"}},
		} {
			_, err := w.wait(want)
			assert.ErrorContains(w, err, want.Validate().Error())
		}
		assert.Empty(w, w.cluster.Requests())
	})
}

func TestAGarbledOrRefusedAgentCallThatPassesIsNoVerdict(t *testing.T) {
	const failed = "VM 100 qga command 'guest-network-get-interfaces' failed - "
	for _, message := range []string{
		failed + "client closed connection", failed + "got wrong command id '7:1' (expected 7:2)",
		"Agent error: Command guest-network-get-interfaces has been disabled: the agent is in frozen state",
		"Agent error: Command guest-network-get-interfaces has been disabled: the command is not allowed", // thawed since
	} {
		setup{}.play(t, func(w world) {
			time.Sleep(2 * bootTime)
			w.cluster.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/agent/network-get-interfaces", Nth: 1, Message: message})
			_, err := w.wait(everything)
			assert.NoError(w, err)
			assert.Equal(w, 2, w.count("GET", "agent/network-get-interfaces"))
		})
	}
}

func TestAGuestThatIsFrozenForABackupIsAwaited(t *testing.T) {
	for _, oldAgent := range []bool{false, true} {
		setup{guest: proxmoxtest.Guest{OldAgent: oldAgent}}.play(t, func(w world) {
			time.Sleep(2 * bootTime)
			for _, step := range []string{"freeze", "thaw"} {
				require.NoError(w, w.client.Do(w.Context(), "POST", "/nodes/pve2/qemu/100/agent/fsfreeze-"+step, nil, nil))
				for _, want := range []guest.Conditions{{Address: guest.IPv4}, {CloudInit: true}, {Files: []string{"/run/cloud-init/result.json"}}} {
					report, err := w.check(want)
					require.NoError(w, err)
					assert.Equal(w, step == "thaw", report.Ready)
				}
			}
		})
	}
}
