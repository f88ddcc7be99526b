package proxmox_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

// onTask returns a client whose one task has the exit status and the log that state gives at each request.
func onTask(t *testing.T, state func() (exitStatus string, log []string)) *proxmox.Client {
	client, mock := onMock(t)
	mock.RegisterNoResponder(func(r *http.Request) (*http.Response, error) {
		exitStatus, log := state()
		data, _ := json.Marshal(map[string]string{"status": "stopped", "exitstatus": exitStatus})
		if exitStatus == "" {
			data = []byte(`{"status":"running"}`)
		}
		if strings.HasSuffix(r.URL.Path, "/log") {
			start, _ := strconv.Atoi(r.URL.Query().Get("start"))
			rows := []map[string]string{}
			for _, line := range log[start:] {
				rows = append(rows, map[string]string{"t": line})
			}
			data, _ = json.Marshal(rows)
		}
		return dataReply(string(data))(r)
	})
	return client
}

func endedTask(t *testing.T, exitStatus string, log ...string) (proxmox.TaskResult, error) {
	return onTask(t, func() (string, []string) { return exitStatus, log }).Tasks.Status(t.Context(), mockUPID)
}

func TestAVagueExitStatusGetsItsCauseFromTheLog(t *testing.T) {
	const at = "2026-01-02 03:04:05 "
	cleanUp := slices.Repeat([]string{at + "ERROR: found stale volume copy"}, 30)
	for _, tc := range []struct{ exitStatus, log, cause, classes string }{
		{"migration aborted", at + "ERROR: storage 'nfs' is not online", "storage 'nfs' is not online", "retry"},
		{"migration problems", at + "ERROR: storage 'nfs' is not online", "storage 'nfs' is not online", ""},
		{
			"migration problems", at + "[pve2] bridge 'vmbr7' does not exist\n" + at + "ERROR: online migrate failure - remote command failed",
			"[pve2] bridge 'vmbr7' does not exist; online migrate failure - remote command failed", "",
		},
		{"job errors", "INFO: starting\nERROR: unable to find configuration file for VM 5", "unable to find configuration file for VM 5", ""},
		{
			"copy failed: command 'qemu-img convert' failed: exit code 1", "qemu-img: error while writing: No space left on device",
			"qemu-img: error while writing: No space left on device", "nospace",
		},
		{"VM is locked (backup)", "ERROR: something else", "", "locked retry"},
	} {
		_, err := endedTask(t, tc.exitStatus, append(strings.Split(tc.log, "\n"), cleanUp...)...)
		failed, ok := errors.AsType[*proxmox.TaskError](err)
		require.True(t, ok, err)
		assert.Equal(t, tc.cause, failed.Cause)
		assert.ErrorContains(t, err, tc.cause)
		assert.Equal(t, tc.classes, classesOf(err), err)
	}
	_, err := endedTask(t, "migration problems")
	assert.ErrorContains(t, err, "may have moved")
	_, err = endedTask(t, "start failed: QEMU exited with code 1", "kvm: warning: a feature is missing", "kvm: Host doesn't support requested features")
	assert.ErrorContains(t, err, "code 1: kvm: Host doesn't")
}

const signedURL = "https://builder:hunter2@images.example/a.qcow2?sig=hunter2'hunter2"

func TestTheSecretsOfAURLStayOutOfWhatATaskReports(t *testing.T) {
	log := []string{
		"downloading " + signedURL + " to /var/lib/vz/import/a.qcow2",
		"--2026-01-02 03:04:05--  https://builder:*password*@images.example/a.qcow2?sig=hunter2",
		"Location: HTTPS://[2001:db8::1]:8443/b?token=hunter2 [following]",
		"Location: /c?token=hunter2 [following]",
		"https://builder:hunter2/hunter2@images.example/a: Invalid port number.",
		"WARN: download of '" + signedURL + "' is slow",
	}
	result, err := endedTask(t, "download failed: "+signedURL+": Bad port number", log...)
	failed, _ := errors.AsType[*proxmox.TaskError](err)
	warned, _ := endedTask(t, "WARNINGS: 1", log...)
	text := fmt.Sprintf("%v %#v %#v %#v", err, failed, result, warned)
	assert.NotContains(t, text, "hunter2")
	assert.NotContains(t, text, "builder")
	assert.Equal(t, []string{"download of 'https://[redacted]@images.example/a.qcow2?[redacted]' is slow"}, warned.Warnings)
}

func TestTheSecretsOfAURLStayOutOfADownloadAndItsErrors(t *testing.T) {
	var text bytes.Buffer
	log := slog.New(slog.NewJSONHandler(&text, &slog.HandlerOptions{Level: slog.LevelDebug}))
	client, mock := onMock(t, proxmox.WithLogger(log))
	mock.RegisterNoResponder(reasonReply(http.StatusInternalServerError, "cannot get "+signedURL+" with hunter2", ""))
	d := proxmox.Download{Node: "pve1", Storage: "local", Content: proxmox.ContentImport, Name: "a.qcow2", URL: signedURL}
	_, err := client.Storage.Download(t.Context(), d)
	require.ErrorContains(t, err, "images.example/a.qcow2")
	_, inspectErr := client.Storage.InspectDownload(t.Context(), d)
	log.Info("download", "download", d)
	fmt.Fprintf(&text, "%v %v %v %+v %#v %s", err, inspectErr, d, &d, d, []proxmox.Download{d})
	assert.NotContains(t, text.String(), "hunter2")
}

func TestFollowLosesNothingOfALineThatWasUnfinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := [][]string{
			{"", "Connecting"},
			{"", "Connecting: done", "calculating checksum..."},
			{"", "Connecting: done", "calculating checksum...OK", "TASK OK"},
		}
		start := time.Now()
		client := onTask(t, func() (string, []string) {
			if stage := int(time.Since(start) / (2 * time.Second)); stage < 2 {
				return "", logs[stage]
			}
			return "OK", logs[2]
		})
		var lines []string
		_, err := client.Tasks.Follow(t.Context(), mockUPID, func(p proxmox.TaskProgress) { lines = append(lines, p.Line) })
		require.NoError(t, err)
		assert.Equal(t, []string{"", "Connecting", ": done", "calculating checksum...OK", "TASK OK"}, lines)
	})
}
