package guest

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExcerptIsTheFailedStageOfTheLatestBoot(t *testing.T) {
	boot := func(said string) string {
		return "Cloud-init v. 25.1.4 running 'init' at Fri. Up 5 seconds.\nci-info: eth0\n" +
			"Cloud-init v. 25.1.4 running 'modules:final' at Fri. Up 9 seconds.\n" + said + "\n" +
			"util.py[WARNING]: Running module scripts_user (<module 'cc_scripts_user'>) failed\n" +
			strings.Repeat("ssh-ed25519 AAAA host key\n", 2000) + "Cloud-init v. 25.1.4 finished at Fri.\n"
	}
	got := excerpt(boot("last week's failure")+boot("kubeadm init failed"), "modules-final", "scripts-user")
	assert.Equal(t, "Cloud-init v. 25.1.4 running 'modules:final' at Fri. Up 9 seconds.\nkubeadm init failed\n"+
		"util.py[WARNING]: Running module scripts_user (<module 'cc_scripts_user'>) failed", got.Reveal())

	assert.Equal(t, "Cloud-init v. 25.1.4 running 'init' at Fri. Up 5 seconds.\nci-info: eth0", excerpt(boot(""), "init", "").Reveal())

	long := excerpt(boot(strings.Repeat("Unpacking a package\n", 100_000)+"E: no space"), "modules-final", "scripts-user")
	assert.LessOrEqual(t, len(long), maxOutput)
	assert.Contains(t, long.Reveal(), "E: no space")
}

func TestOtherVersionsOfTheStatusCommand(t *testing.T) {
	for stdout, want := range map[string]CloudInitState{
		"status: not run\n":                                                     CloudInitRunning,
		`{"status": "not started", "errors": []}`:                               CloudInitRunning,
		`{"status": "error", "errors": []}`:                                     CloudInitFailed,
		`{"status": "disabled", "boot_status_code": "disabled-by-marker-file"}`: CloudInitUnknown,
		"status: done\r\ntime: Fri\r\ndetail:\r\nDataSourceNone\r\n":            CloudInitNoSeed,
		"usage: cloud-init status [-h] [-l] [-w]\n":                             "",
		"": "",
	} {
		got, known := classifyCommand([]byte(stdout))
		assert.Equal(t, want, got.State, "%q", stdout)
		assert.Equal(t, want != "", known, "%q", stdout)
	}
}

func TestModuleIsSpeltOneWay(t *testing.T) {
	assert.Equal(t, "scripts-user", moduleOf("('scripts_user', RuntimeError('Runparts: 1 failures'))"))
	assert.Empty(t, moduleOf("('token abc.def', RuntimeError())"))
}

func TestGuestOutputIsNeverPrinted(t *testing.T) {
	const secret = "abcdef.0123456789abcdef"
	failure := &FailedError{Cause: CauseCloudInit, Output: secret, Diagnosis: Diagnosis{Output: secret}}
	report := Report{CloudInit: CloudInit{Errors: []Output{secret}, Warnings: []Output{secret}}}
	for _, value := range []any{failure, *failure, report, &TimeoutError{Diagnosis: failure.Diagnosis}} {
		var printed strings.Builder
		fmt.Fprintf(&printed, "%v %+[1]v %#[1]v %[1]s %[1]q", value)
		slog.New(slog.NewTextHandler(&printed, nil)).Info("", "value", value)
		require.NoError(t, json.NewEncoder(&printed).Encode(value))
		assert.NotContains(t, printed.String(), secret)
	}
	assert.Equal(t, secret, failure.Output.Reveal())
}

func FuzzClassify(f *testing.F) {
	f.Add([]byte(`{"v1": {"stage": "x", "init": {"errors": ["('a_b', E())"]}}}`))
	f.Add([]byte("status: error\nerrors:\n\t- ('x', y)\nWARNING:\n\t- z"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, classify := range []func([]byte) (CloudInit, bool){classifyStatusFile, classifyResultFile, classifyCommand} {
			if state, ok := classify(data); ok {
				assert.NotEmpty(t, state.State)
				assert.Regexp(t, `^[\w-]* [\w-]*$`, state.Stage+" "+state.Module, "these two go into messages")
				assert.NotContains(t, excerpt(string(data), state.Stage, state.Module).Reveal(), "\x1b")
			}
		}
	})
}
