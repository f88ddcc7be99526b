package guest_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

type recordedGuest struct {
	Commands []struct {
		Argv           []string
		ExitCode       int `json:"exit_code"`
		Stdout, Stderr string
	}
	Files map[string]*string
}

// files returns a guest with the recorded files.
func (r recordedGuest) files() proxmoxtest.Guest {
	g := proxmoxtest.Guest{Outcome: proxmoxtest.GuestNoCloudInit, Files: map[string]string{}}
	for path, text := range r.Files {
		if text != nil {
			g.Files[path] = *text
		}
	}
	return g
}

// command returns a guest that blocks file reads, and knows only the recorded command with this last argument.
func (r recordedGuest) command(last string) (proxmoxtest.Guest, bool) {
	for _, c := range r.Commands {
		if c.Argv[len(c.Argv)-1] != last {
			continue
		}
		return proxmoxtest.Guest{
			Blocked: []string{"guest-file-open"},
			Exec: func(command []string, _ []byte) (proxmoxtest.GuestCommand, bool) {
				if !slices.Equal(command, c.Argv) {
					return proxmoxtest.GuestCommand{ExitCode: 2, Stderr: "error: unrecognized arguments"}, true
				}
				return proxmoxtest.GuestCommand{ExitCode: c.ExitCode, Stdout: c.Stdout, Stderr: c.Stderr}, true
			},
		}, true
	}
	return proxmoxtest.Guest{}, false
}

func TestEveryRecordedGuestIsClassified(t *testing.T) {
	type verdict struct {
		state         guest.CloudInitState
		stage, module string
		warnings      int
	}
	verdicts := map[string]verdict{
		"22.4.2-configdrive":           {state: guest.CloudInitDone},
		"22.4.2-error-while-running":   {guest.CloudInitFailed, "modules-config", "locale", 0},
		"22.4.2-no-meta-data":          {state: guest.CloudInitNoSeed},
		"22.4.2-no-seed":               {state: guest.CloudInitNoSeed},
		"22.4.2-runcmd-failed":         {guest.CloudInitFailed, "modules-final", "scripts-user", 0},
		"22.4.2-running":               {state: guest.CloudInitRunning, stage: "modules-final"},
		"22.4.2-success":               {state: guest.CloudInitDone},
		"22.4.2-unknown-keys":          {state: guest.CloudInitDone}, // this version does not object
		"25.1.4-bom":                   {state: guest.CloudInitDegraded, warnings: 1},
		"25.1.4-mime-part-dropped":     {state: guest.CloudInitDegraded, warnings: 3},
		"25.1.4-no-seed":               {state: guest.CloudInitNoSeed},
		"25.1.4-pve-style-user":        {state: guest.CloudInitDone}, // a deprecation, with exit code 2
		"25.1.4-runcmd-failed":         {guest.CloudInitFailed, "modules-final", "scripts-user", 2},
		"25.1.4-runcmd-failure-hidden": {state: guest.CloudInitDone}, // only a marker file shows it
		"25.1.4-running":               {state: guest.CloudInitRunning, stage: "modules-final"},
		"25.1.4-success":               {state: guest.CloudInitDone},
		"25.1.4-unknown-keys":          {state: guest.CloudInitDegraded, warnings: 1},
		"25.1.4-unknown-keys-running":  {state: guest.CloudInitRunning, stage: "modules-final", warnings: 1},
		"25.1.4-uppercase-mac":         {guest.CloudInitFailed, "init-local", "", 2},
	}
	paths, err := filepath.Glob("testdata/guest-status/[0-9]*.json")
	require.NoError(t, err)
	require.Len(t, paths, len(verdicts))
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		var recorded recordedGuest
		require.NoError(t, json.Unmarshal(data, &recorded))

		guests := map[string]proxmoxtest.Guest{"files": recorded.files()}
		if strings.HasSuffix(name, "no-seed") { // the recordings hold only the two JSON files
			guests["files"].Files["/run/cloud-init/disabled"] = ""
		}
		for _, last := range []string{"json", "--long"} {
			if g, ok := recorded.command(last); ok {
				guests[last] = g
			}
		}
		for source, g := range guests {
			t.Run(name+"/"+source, func(t *testing.T) {
				setup{guest: g}.play(t, func(w world) {
					time.Sleep(bootTime)
					report, err := w.check(guest.Conditions{CloudInit: true})
					want, got := verdicts[name], report.CloudInit
					if source != "files" && got.Stage == "" { // not every form of the command names it
						want.stage = ""
					}
					assert.Equal(w, want, verdict{got.State, got.Stage, got.Module, len(got.Warnings)})
					assert.Equal(w, want.state.Finished(), report.Ready)
					if want.state == guest.CloudInitFailed || want.state == guest.CloudInitNoSeed {
						assert.ErrorIs(w, err, guest.ErrFailed)
					} else {
						assert.NoError(w, err)
					}
					assert.Equal(w, source != "files", w.count("POST", "agent/exec") > 0, "files come first, and suffice")
				})
			})
		}
	}
}
