package proxmox_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

var agentVM = proxmox.VMRef{Node: "pve2", ID: 100}

// withGuest runs a test, on a clock of its own, against a VM that has just been started.
func withGuest(
	t *testing.T, version proxmoxtest.Version, g proxmoxtest.Guest,
	test func(*testing.T, *proxmoxtest.Cluster, *proxmox.Client),
) {
	synctest.Test(t, func(t *testing.T) {
		cfg := proxmoxtest.Demo()
		cfg.Version, cfg.InMemory, cfg.Timing = version, true, proxmoxtest.Timing{}
		cfg.Guests = []proxmoxtest.GuestScript{{Boots: []proxmoxtest.Guest{g}}}
		cfg.VMs = []proxmoxtest.VM{{VMID: agentVM.ID, Node: agentVM.Node, Running: true, Config: map[string]string{
			"agent": "1", "serial0": "socket", "net0": "virtio,bridge=vmbr0", "ide2": "ceph:cloudinit",
		}}}
		cluster := simtest.Start(t, cfg)
		test(t, cluster, simtest.Client(t, cluster))
	})
}

// agentReplying returns a client whose agent call gets this reply.
func agentReplying(t *testing.T, method, call string, responder httpmock.Responder) *proxmox.AgentService {
	mock := httpmock.NewMockTransport()
	const agent = "https://127.0.0.1:8006/api2/json/nodes/pve2/qemu/100/agent/"
	mock.RegisterResponder(http.MethodPost, agent+"fsfreeze-status", dataReply(`{"result":"thawed"}`))
	mock.RegisterResponder(method, agent+call, responder)
	client, err := proxmox.NewClient("https://127.0.0.1:8006", proxmox.WithToken("sdk@pve!tok", "secret"),
		proxmox.WithHTTPClient(&http.Client{Transport: mock}))
	require.NoError(t, err)
	return client.Agent
}

func recordedAgent(t *testing.T, name string) map[string]json.RawMessage {
	data, err := os.ReadFile("guest/testdata/guest-status/agent-" + name + ".json")
	require.NoError(t, err)
	var replies map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(data, &replies))
	return replies
}

func TestRecordedInterfacesAreDecoded(t *testing.T) {
	const loopback = "{lo 00:00:00:00:00:00 [127.0.0.1/8 ::1/128]}"
	for _, version := range []string{"7.2", "10.0"} {
		for label, want := range map[string]string{
			"configured": "{eth0 bc:24:11:00:00:01 [10.0.2.15/24 fec0::be24:11ff:fe00:1/64 fe80::be24:11ff:fe00:1/64]}",
			"no seed":    "{ens2 bc:24:11:00:00:01 []}",
		} {
			result := bytes.Replace(recordedAgent(t, version+"-interfaces")[label], []byte(`"return"`), []byte(`"result"`), 1)
			agent := agentReplying(t, "GET", "network-get-interfaces", httpmock.NewStringResponder(200, `{"data":`+string(result)+`}`))
			interfaces, err := agent.Interfaces(t.Context(), agentVM)
			require.NoError(t, err)
			assert.Equal(t, "["+loopback+" "+want+"]", fmt.Sprint(interfaces))
		}
	}
}

func TestWindowsAndOddInterfacesAreDecoded(t *testing.T) {
	agent := agentReplying(t, "GET", "network-get-interfaces", httpmock.NewStringResponder(200, `{"data":{"result":[
		{"name":"RÃ©seau","ip-addresses":[{"ip-address":"fe80::1%4","prefix":"64"},{"ip-address":"192.0.2.7","prefix":-1},
		{"ip-address":"junk"}]}]}}`))
	interfaces, err := agent.Interfaces(t.Context(), agentVM)
	require.NoError(t, err)
	assert.Equal(t, "[{Réseau  [fe80::1/64 192.0.2.7/32]}]", fmt.Sprint(interfaces))
}

func TestRecordedRefusalsAreClassified(t *testing.T) {
	for _, tc := range []struct {
		file, label      string
		missing, blocked bool
	}{
		{"7.2-exec", "missing program", true, false}, {"10.0-exec", "missing program", true, false},
		{"7.2-exec", "file missing", true, false}, {"10.0-exec", "file missing", true, false},
		{"7.2-exec", "second read of same pid", false, false}, {"10.0-exec", "second read of same pid", false, false},
		{"10.0-exec-blocked", "guest-exec", false, true}, {"10.0-exec-blocked", "guest-file-open", false, true},
	} {
		raw := recordedAgent(t, tc.file)[tc.label]
		var reply struct{ Error struct{ Desc string } }
		require.NoError(t, json.Unmarshal(raw, &reply))
		// A call with parameters fails with the agent's words. One without succeeds, with the refusal as its result.
		failed := httpmock.NewJsonResponderOrPanic(500, map[string]string{"message": "Agent error: " + reply.Error.Desc + "\n"})
		_, asFailure := agentReplying(t, "GET", "file-read", failed).ReadFile(t.Context(), agentVM, "/x")
		asResult := agentReplying(t, "POST", "ping", httpmock.NewStringResponder(200, `{"data":{"result":`+string(raw)+`}}`)).
			Ping(t.Context(), agentVM)
		for _, err := range []error{asFailure, asResult} {
			refusal, ok := errors.AsType[*proxmox.AgentError](err)
			require.True(t, ok, "%v", err)
			assert.Equal(t, reply.Error.Desc, refusal.Message)
			assert.Equal(t, tc.missing, errors.Is(err, fs.ErrNotExist), tc)
			assert.Equal(t, tc.blocked, errors.Is(err, proxmox.ErrAgentBlocked), tc)
			assert.NotErrorIs(t, err, proxmox.ErrNotFound)
		}
	}
}

func TestAFrozenAgentIsUnavailableAndNotBlocked(t *testing.T) {
	for reason, status := range map[string]httpmock.Responder{
		"the agent is in frozen state": reasonReply(http.StatusForbidden, "Permission check failed", ""),
		"the command is not allowed":   dataReply(`{"result":"frozen"}`),
	} {
		client, mock := onMock(t)
		mock.RegisterNoResponder(reasonReply(500, "Agent error: Command guest-file-open has been disabled: "+reason, ""))
		mock.RegisterResponder(http.MethodPost, "=~/fsfreeze-status$", status)
		_, err := client.Agent.ReadFile(t.Context(), agentVM, "/x")
		assert.Equal(t, "agent retry", classesOf(err), err)
		assert.NotErrorIs(t, err, proxmox.ErrAgentBlocked)
	}
}

func TestExecStatusShapes(t *testing.T) {
	for data, want := range map[string]proxmox.ExecStatus{
		`{"exited":0}`:              {},
		`{"exited":1,"exitcode":0}`: {Exited: true},
		`{"exited":1,"signal":15}`:  {Exited: true, ExitCode: -1, Signal: 15},
		`{"exited":1,"exitcode":3,"out-data":"cafÃ©\n","err-data":42,"out-truncated":0,"err-truncated":1}`: {
			Exited: true, ExitCode: 3, Stdout: []byte("café\n"), Stderr: []byte("42"), Truncated: true,
		},
	} {
		got, err := agentReplying(t, "GET", "exec-status?pid=7", httpmock.NewStringResponder(200, `{"data":`+data+`}`)).
			ExecStatus(t.Context(), agentVM, 7)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestExecRepeatsTheCommandKeyAndSendsInputByCodePoint(t *testing.T) {
	agent := agentReplying(t, "POST", "exec", func(r *http.Request) (*http.Response, error) {
		require.NoError(t, r.ParseForm())
		assert.Equal(t, []string{"sh", "-c", "a=1; b & c"}, r.PostForm["command"])
		assert.Equal(t, "Ã©", r.PostForm.Get("input-data"))
		return httpmock.NewStringResponse(200, `{"data":{"pid":"547"}}`), nil
	})
	pid, err := agent.Exec(t.Context(), agentVM, []string{"sh", "-c", "a=1; b & c"}, proxmox.ExecOptions{Stdin: []byte("é")})
	require.NoError(t, err)
	assert.Equal(t, 547, pid)
}

func TestAnyBytesSurviveTheTripThroughTheAgent(t *testing.T) {
	var every []byte
	for b := range 256 {
		every = append(every, byte(b))
	}
	for _, version := range []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91} {
		withGuest(t, version, proxmoxtest.Guest{}, func(t *testing.T, _ *proxmoxtest.Cluster, client *proxmox.Client) {
			ctx := t.Context()
			require.NoError(t, client.Agent.Ping(ctx, agentVM))
			info, err := client.Agent.OSInfo(ctx, agentVM)
			require.NoError(t, err)
			assert.Equal(t, "debian 13 x86_64", info.ID+" "+info.VersionID+" "+info.Machine)
			for _, data := range [][]byte{[]byte("déjà 日本語 🙂\r\n"), bytes.Repeat(every, 180), []byte("0"), nil} {
				require.NoError(t, client.Agent.WriteFile(ctx, agentVM, "/root/a b&c", data))
				file, err := client.Agent.ReadFile(ctx, agentVM, "/root/a b&c")
				require.NoError(t, err)
				assert.Equal(t, proxmox.GuestFile{Data: data}, file)
				result, err := client.Agent.Run(ctx, agentVM, []string{"cat"}, proxmox.ExecOptions{Stdin: data})
				require.NoError(t, err)
				assert.Equal(t, data, result.Stdout)
			}
		})
	}
}

func TestWhatProxmoxWouldGarbleIsRefusedBeforeItIsSent(t *testing.T) {
	withGuest(t, "", proxmoxtest.Guest{}, func(t *testing.T, cluster *proxmoxtest.Cluster, client *proxmox.Client) {
		ctx := t.Context()
		for _, command := range [][]string{nil, {"echo", ""}, {"echo", "secret€"}, {"echo", "a\x00"}} {
			_, err := client.Agent.Exec(ctx, agentVM, command, proxmox.ExecOptions{})
			assert.ErrorIs(t, err, proxmox.ErrInvalid)
			assert.NotContains(t, err.Error(), "secret")
		}
		_, err := client.Agent.Exec(ctx, agentVM, []string{"cat"}, proxmox.ExecOptions{Stdin: make([]byte, 64<<10+1)})
		assert.ErrorIs(t, err, proxmox.ErrInvalid)
		_, err = client.Agent.ReadFile(ctx, agentVM, "/home/zoë")
		assert.ErrorIs(t, err, proxmox.ErrInvalid)
		assert.ErrorIs(t, client.Agent.WriteFile(ctx, agentVM, "/a", make([]byte, 45<<10+1)), proxmox.ErrInvalid)
		assert.Empty(t, cluster.Requests())

		err = client.Do(ctx, "POST", "/nodes/pve2/qemu/100/agent/exec", map[string][]string{"command": {"echo", "€"}}, nil)
		assert.ErrorContains(t, err, "got timeout", "this is what the refusal spares a caller")
	})
}

func TestRunStartsOnceAndNeverInventsAResult(t *testing.T) {
	const statusPath = "/nodes/*/qemu/*/agent/exec-status"
	for name, tc := range map[string]struct {
		takes time.Duration
		fault proxmoxtest.Fault
		want  error
	}{
		"the reply with the result is lost": {0, proxmoxtest.Fault{Path: statusPath, Nth: 1, DropReply: true}, proxmox.ErrOutcomeUnknown},
		"an earlier reply is lost":          {time.Second, proxmoxtest.Fault{Path: statusPath, Nth: 1, DropReply: true}, nil},
		"the agent is busy": {
			0, proxmoxtest.Fault{Path: statusPath, Times: 3, Message: "QEMU guest agent is not running"}, nil,
		},
		"it takes too long": {time.Hour, proxmoxtest.Fault{Path: "/none"}, context.DeadlineExceeded},
	} {
		starts := 0
		g := proxmoxtest.Guest{Exec: func([]string, []byte) (proxmoxtest.GuestCommand, bool) {
			starts++
			return proxmoxtest.GuestCommand{ExitCode: 3, Time: tc.takes}, true
		}}
		withGuest(t, "", g, func(t *testing.T, cluster *proxmoxtest.Cluster, client *proxmox.Client) {
			cluster.AddFault(tc.fault)
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			result, err := client.Agent.Run(ctx, agentVM, []string{"kubeadm"}, proxmox.ExecOptions{})
			assert.ErrorIs(t, err, tc.want, name)
			assert.Equal(t, tc.want == nil, result.Exited && result.ExitCode == 3, name)
		})
		assert.Equal(t, 1, starts, name)
	}
}

func TestSilentAgentIsAskedOnce(t *testing.T) {
	g := proxmoxtest.Guest{Outcome: proxmoxtest.GuestNoAgent}
	withGuest(t, "", g, func(t *testing.T, cluster *proxmoxtest.Cluster, client *proxmox.Client) {
		_, err := client.Agent.Interfaces(t.Context(), agentVM)
		assert.ErrorIs(t, err, proxmox.ErrAgentUnavailable)
		assert.True(t, proxmox.Retryable(err))
		assert.Len(t, cluster.Requests(), 1)
	})
}
