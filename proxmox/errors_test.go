package proxmox_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// recordedReply is an exchange with Proxmox's own API server.
type recordedReply struct {
	Note, Method, Path, Reason string
	Status                     int
	Body                       json.RawMessage
}

func (r recordedReply) text() string {
	var plain string
	if json.Unmarshal(r.Body, &plain) == nil {
		return plain
	}
	return string(r.Body)
}

func recordedReplies(tb testing.TB, pattern string) (replies []recordedReply) {
	tb.Helper()
	files, _ := filepath.Glob(filepath.Join("proxmoxtest", "testdata", "recorded", pattern+".jsonl"))
	require.NotEmpty(tb, files)
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(tb, err)
		for line := range bytes.Lines(data) {
			var reply recordedReply
			require.NoError(tb, json.Unmarshal(line, &reply))
			replies = append(replies, reply)
		}
	}
	return replies
}

// classesOf names the sentinels that an error matches.
func classesOf(err error) string {
	var names []string
	for _, class := range []struct {
		name string
		err  error
	}{
		{"notfound", proxmox.ErrNotFound}, {"novm", proxmox.ErrVMNotFound}, {"exists", proxmox.ErrExists},
		{"locked", proxmox.ErrLocked}, {"locktimeout", proxmox.ErrLockTimeout}, {"conflict", proxmox.ErrConflict},
		{"quorum", proxmox.ErrNoQuorum}, {"unreachable", proxmox.ErrNodeUnreachable}, {"unauthorized", proxmox.ErrUnauthorized},
		{"permission", proxmox.ErrPermission}, {"root", proxmox.ErrRootOnly}, {"invalid", proxmox.ErrInvalid},
		{"unsupported", proxmox.ErrUnsupported}, {"agent", proxmox.ErrAgentUnavailable}, {"running", proxmox.ErrRunning},
		{"stopped", proxmox.ErrNotRunning}, {"protected", proxmox.ErrProtected}, {"ha", proxmox.ErrHAManaged},
		{"unknown", proxmox.ErrOutcomeUnknown}, {"nospace", proxmox.ErrNoSpace}, {"hafailed", proxmox.ErrHAFailed},
	} {
		if errors.Is(err, class.err) {
			names = append(names, class.name)
		}
	}
	if proxmox.Retryable(err) {
		names = append(names, "retry")
	}
	return strings.Join(names, " ")
}

func errorFor(t *testing.T, r recordedReply) error {
	client, mock := onMock(t, proxmox.WithRetries(0))
	mock.RegisterNoResponder(reasonReply(r.Status, r.Reason, r.text()))
	return client.Do(t.Context(), r.Method, r.Path, nil, nil)
}

func TestEveryRecordedErrorIsInItsClass(t *testing.T) {
	// The first text that a reply holds decides. A reply with none of them is in no class.
	expected := [][2]string{
		{".conf' does not exist", "notfound novm"}, {"unable to find configuration file", "notfound novm"},
		{"(pool 'nope' does not", "notfound permission"}, {"No such storage", "notfound invalid"}, {"no such task", "notfound invalid"},
		{`"VM 201 already exists"`, "exists invalid"}, {"Only root may", "permission root invalid"},
		{"400 ", "invalid"}, {"401 ", "unauthorized"}, {"403 ", "permission"},
		{"595 ", "unreachable retry"}, {"596 ", "unreachable retry"}, {"can't activate storage", "unreachable retry"},
		{"too large", "invalid"}, {"wrong field name", ""}, {"501 ", "unsupported"},
		{"already exists", "exists"}, {"File exists", "exists"}, {"is locked", "locked retry"}, {"can't lock", "locktimeout retry"},
		{"by other user", "conflict"}, {"nly root can", "permission root"}, {"protection mode", "protected"},
		{"invalid bootorder", ""}, {"does not exist", "notfound"}, {"no such cluster node", "notfound"}, {"hostname lookup", "notfound"},
		{"is not available on node", "notfound"}, {"no format", "notfound"}, {"feature is not", "unsupported"},
		{"No QEMU guest agent", "agent"}, {"agent is not running", "agent retry"}, {"is not running", "agent stopped"},
		{"not running", "stopped"}, {"is running", "running"}, {"running VM", "running"},
	}
	checked := 0
	for _, r := range recordedReplies(t, "*") {
		if r.Status < http.StatusBadRequest || r.Method == http.MethodPatch {
			continue
		}
		err := errorFor(t, r)
		text, want := strings.TrimPrefix(err.Error(), r.Method+" "+r.Path+": ")+r.text(), ""
		for i := len(expected) - 1; i >= 0; i-- {
			if status := strings.HasSuffix(expected[i][0], " "); status && strings.HasPrefix(text, expected[i][0]) ||
				!status && strings.Contains(text, expected[i][0]) {
				want = expected[i][1]
			}
		}
		assert.Equal(t, want, classesOf(err), "%s: %v", r.Note, err)
		assert.ErrorContains(t, err, strings.Join(strings.Fields(r.Reason), " "))
		checked++
	}
	assert.Greater(t, checked, 150)
}

func TestAFailureIsInTheSameClassInAReplyAndInATask(t *testing.T) {
	for text, want := range map[string]string{
		"unable to create VM 311: config file already exists":                                                 "exists",
		"unable to create VM 201 - CT 201 already exists on node 'pve1'":                                      "exists",
		"close (rename) atomic file '/etc/pve/nodes/pve1/qemu-server/313.conf' failed: File exists":           "exists",
		"clone failed: can't lock file '/var/lock/qemu-server/lock-201.conf' - got timeout":                   "locktimeout retry",
		"can't lock file '/var/log/pve/tasks/.active.lock' - got timeout":                                     "unknown",
		"cfs-lock 'storage-ceph' error: 'storage-ceph'-locked command timed out - aborting":                   "unknown",
		"cfs-lock 'file-user_cfg' error: no quorum!":                                                          "quorum retry",
		"cluster not ready - no quorum?":                                                                      "quorum retry",
		"Configuration file 'nodes/pve1/qemu-server/299.conf' does not exist":                                 "notfound novm",
		"snapshot 'before' does not exist":                                                                    "notfound",
		"VM is locked (clone)":                                                                                "locked retry",
		"checksum mismatch (file change by other user?)":                                                      "conflict",
		"checksum mismatch: got 'ab' != expect 'cd'":                                                          "",
		"unable to remove VM 100 - used in HA resources and purge parameter not set.":                         "ha",
		"Permission check failed (/storage/local, Datastore.Audit|Datastore.AllocateSpace)":                   "permission",
		"only root can set 'args' config":                                                                     "permission root",
		"storage 'nfs' is not online":                                                                         "retry",
		"unable to activate storage 'a' - directory '/mnt/a' does not exist or is unreachable":                "retry",
		"could not activate storage 'tank', zfs error: cannot import 'tank': no such pool available":          "retry",
		"command 'zfs list -o name -Hp' failed: got timeout":                                                  "retry",
		"timeout: no zvol device link for 'vm-100-disk-0' found after 10 sec.":                                "retry",
		"cfs-lock 'storage-ceph' error: pve cluster filesystem not online.":                                   "retry",
		"ipcc_send_rec[1] failed: Connection refused":                                                         "retry",
		"start failed: timeout waiting on systemd":                                                            "retry",
		"VM quit/powerdown failed - got timeout":                                                              "",
		"no such volume group 'pve'":                                                                          "retry",
		"no such logical volume pve/data":                                                                     "retry",
		"no such logical volume pve/vm-100-disk-0":                                                            "notfound",
		"zfs error: cannot open 'rpool/data': dataset does not exist":                                         "",
		"zfs error: cannot open 'rpool/data/vm-100-disk-0': dataset does not exist":                           "notfound",
		"rbd error: rbd: error opening image vm-100-disk-0: (2) No such file or directory":                    "notfound",
		"rbd error: rbd: error opening pool 'vms': (2) No such file or directory":                             "",
		"rbd create 'vm-100-cloudinit' error: rbd: create error: (17) File exists":                            "exists",
		"volume ceph:vm-100-disk-9 does not exist":                                                            "notfound",
		"Disk 'scsi1' for VM '520' does not exist":                                                            "notfound",
		"service 'vm:100' in error state, must be disabled and fixed first":                                   "hafailed",
		"only root@pam can set 'romfile' option":                                                              "permission root",
		"not enough free space (4096 < 8388608)":                                                              "nospace",
		`lvcreate 'a/b' error:   Volume group "a" has insufficient free space (3 extents): 9 required.`:       "nospace",
		"error resizing volume '/dev/a/b':   Insufficient free space: 9 extents needed, but only 3 available": "nospace",
		"Cannot create new thin volume, free space in thin pool pve/data reached threshold.":                  "nospace",
		"zfs error: cannot create 'rpool/vm-100-disk-0': out of space":                                        "nospace",
		"zfs error: cannot set property for 'a/b': size is greater than available space":                      "nospace",
		"rbd: create error: (122) Disk quota exceeded":                                                        "nospace",
		"import failed: cp: error writing '/a.iso': No space left on device":                                  "nospace",
		"VM 401 already running":                                                                              "running",
		"Agent error: Failed to create directory '/x': already exists, or volume 'y' does not exist here":     "",
	} {
		inReply := errorFor(t, recordedReply{Method: http.MethodPost, Path: "/x", Status: 500, Reason: text})
		client, mock := onMock(t)
		status, _ := json.Marshal(map[string]string{"status": "stopped", "exitstatus": text})
		mock.RegisterNoResponder(dataReply(string(status)))
		_, inTask := client.Tasks.Status(t.Context(), mockUPID)
		assert.Equal(t, want, classesOf(inReply), text)
		assert.Equal(t, want, classesOf(inTask), text)
		a, b := errorDetail(t, inReply), errorDetail(t, inTask)
		assert.Equal(t, []any{a.Message, a.Missing, a.Lock, a.ACLPath, a.Privileges}, []any{b.Message, b.Missing, b.Lock, b.ACLPath, b.Privileges})
	}
}

func TestErrorsCarryTheirDetail(t *testing.T) {
	detail := func(status int, reason, body string) *proxmox.Error {
		r := recordedReply{Method: http.MethodPut, Path: "/nodes/pve1/qemu/100/config", Status: status, Reason: reason, Body: []byte(body)}
		return errorDetail(t, errorFor(t, r))
	}
	e := detail(403, "Permission check failed (/vms/100, VM.Config.Disk|VM.Config.CPU)", "")
	assert.Equal(t, "/vms/100", e.ACLPath)
	assert.Equal(t, []string{"VM.Config.Disk", "VM.Config.CPU"}, e.Privileges)
	assert.False(t, e.NotRun, "a config write checks some keys as it applies them")

	e = detail(403, "Permission check failed (/, Sys.Modify for modifying tag 'a.b')", "")
	assert.Equal(t, []string{"Sys.Modify"}, e.Privileges)

	e = detail(400, "Parameter verification failed.", `{"errors":{"name":"invalid format\n","cores":"too few"}}`)
	assert.Equal(t, map[string]string{"name": "invalid format", "cores": "too few"}, e.Fields)
	assert.EqualError(t, e, "PUT /nodes/pve1/qemu/100/config: 400 Parameter verification failed. [cores: too few] [name: invalid format]")
	assert.True(t, e.NotRun)

	assert.Equal(t, "backup", detail(500, "VM is locked (backup)", "").Lock)
	assert.Equal(t, proxmox.ObjectStorage, detail(500, "ignored", `{"message":"storage 'x' does not exist\n"}`).Missing)
	assert.ErrorIs(t, detail(500, "Internal Server Error", "<html>"), proxmox.ErrOutcomeUnknown, "without words, nothing is proved")
	assert.Less(t, len(detail(500, strings.Repeat("long ", 10_000), "").Error()), 2200)
}

func TestEveryTypeOfStorageIsRetryableWhileAwayAndSaysWhenItIsFull(t *testing.T) {
	cfg := withoutDelays()
	cfg.Storages, cfg.VMs, cfg.Volumes = nil, nil, nil
	for _, kind := range []proxmoxtest.StorageType{
		proxmoxtest.StorageDir, proxmoxtest.StorageNFS, proxmoxtest.StorageLVM, proxmoxtest.StorageLVMThin,
		proxmoxtest.StorageZFS, proxmoxtest.StorageRBD,
	} {
		cfg.Storages = []proxmoxtest.Storage{{Name: "disks", Type: kind, Content: []string{"images"}, SizeBytes: 10 << 30}}
		onFakeClock(t, cfg, func(t *testing.T, c *proxmoxtest.Cluster) {
			client := simtest.Client(t, c)
			allocate := func() error {
				_, err := client.Storage.AllocateVolume(t.Context(), proxmox.Allocation{
					Node: "pve1", Storage: "disks", VMID: 100, Name: "vm-100-disk-0.raw", Size: disks.GiB,
				})
				return err
			}
			require.NoError(t, c.SetStorageOffline("disks", "", true))
			err := allocate()
			assert.Equal(t, "retry", classesOf(err), "%s: %v", kind, err)

			require.NoError(t, c.SetStorageOffline("disks", "", false))
			require.NoError(t, c.SetStorageUsed("disks", 10<<30))
			// On the other types, a new volume may need no room yet.
			if err := allocate(); err != nil || kind == proxmoxtest.StorageLVM || kind == proxmoxtest.StorageLVMThin {
				assert.Equal(t, "nospace", classesOf(err), "%s: %v", kind, err)
			}
		})
	}
}
