package proxmoxtest_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

type vmKeys = map[string]string

// vmLab drives a cluster's VMs over plain HTTP, on a fake clock.
type vmLab struct {
	*proxmoxtest.Cluster
	t     *testing.T
	token string
}

// vmLabConfig is the demo with a storage of every type, tasks of ten seconds and these further VMs.
func vmLabConfig(vms ...proxmoxtest.VM) proxmoxtest.Config {
	cfg, images := proxmoxtest.Demo(), []string{"images"}
	cfg.InMemory, cfg.Pools = true, []string{"team"}
	cfg.Timing = proxmoxtest.Timing{Task: 10 * time.Second, HA: 10 * time.Second}
	cfg.Storages = append(cfg.Storages,
		proxmoxtest.Storage{Name: "dir", Type: proxmoxtest.StorageDir, Content: images},
		proxmoxtest.Storage{Name: "nfs", Type: proxmoxtest.StorageNFS, Content: images},
		proxmoxtest.Storage{Name: "lvm", Type: proxmoxtest.StorageLVM, Content: images},
		proxmoxtest.Storage{Name: "zfs", Type: proxmoxtest.StorageZFS, Content: images})
	cfg.Volumes = []proxmoxtest.Volume{{ID: "cephfs:iso/seed.iso", SizeBytes: 64 << 10}}
	cfg.VMs = append(cfg.VMs, vms...)
	return cfg
}

// stoppedVM and runningVM are VM 100 on pve1.
func stoppedVM(config vmKeys) proxmoxtest.VM {
	return proxmoxtest.VM{VMID: 100, Node: "pve1", Config: config}
}

func runningVM(config vmKeys) proxmoxtest.VM {
	return proxmoxtest.VM{VMID: 100, Node: "pve1", Config: config, Running: true}
}

func inVMLab(t *testing.T, cfg proxmoxtest.Config, test func(*testing.T, vmLab), invalid ...simtest.Exemption) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := simtest.Start(t, cfg, invalid...)
		id, secret := c.Token()
		test(t, vmLab{c, t, id + "=" + secret})
	})
}

// as returns the lab as a token with only these grants sees it.
func (l vmLab) as(grants ...proxmoxtest.Grant) vmLab {
	id, secret, err := l.AddToken(grants...)
	require.NoError(l.t, err)
	l.token = id + "=" + secret
	return l
}

// send makes a call such as "PUT 100/config", which is on pve1, or "GET /cluster/nextid", with "key=value" parameters.
// It returns the reply's data, and for a refusal its status line and field errors.
func (l vmLab) send(call string, params ...string) (data json.RawMessage, refusal string) {
	l.t.Helper()
	method, path, _ := strings.Cut(call, " ")
	if !strings.HasPrefix(path, "/") {
		path = "/nodes/pve1/qemu/" + path
	}
	query := url.Values{}
	for _, param := range params {
		key, value, _ := strings.Cut(param, "=")
		query.Add(key, value)
	}
	base := strings.TrimSuffix(l.URL(), "/api2/json")
	req, err := http.NewRequestWithContext(l.t.Context(), method, base+"/api2/json"+path+"?"+query.Encode(), nil)
	require.NoError(l.t, err)
	req.Header.Set("Authorization", "PVEAPIToken="+l.token)
	req.Close = true
	resp, err := l.HTTPClient().Do(req)
	require.NoError(l.t, err)
	defer resp.Body.Close()
	var body struct {
		Data   json.RawMessage
		Errors vmKeys
	}
	require.NoError(l.t, json.NewDecoder(resp.Body).Decode(&body), resp.Status)
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Sprint(resp.Status, " ", body.Errors)
	}
	return body.Data, ""
}

// begin makes a call that must be accepted, and returns its UPID if it has one.
func (l vmLab) begin(call string, params ...string) (upid string) {
	l.t.Helper()
	data, refusal := l.send(call, params...)
	require.Empty(l.t, refusal, call)
	require.NoError(l.t, json.Unmarshal(data, &upid))
	return upid
}

// ended waits for a task.
func (l vmLab) ended(upid string) proxmoxtest.Task {
	l.t.Helper()
	for range 3000 {
		for _, task := range l.Tasks() {
			if task.UPID == upid && task.ExitStatus != "" {
				return task
			}
		}
		time.Sleep(100 * time.Millisecond)
	}
	require.FailNow(l.t, "the task does not end", upid)
	return proxmoxtest.Task{}
}

// try makes a call and waits for its task. It returns "OK", the refusal or the task's exit status.
func (l vmLab) try(call string, params ...string) string {
	l.t.Helper()
	data, refusal := l.send(call, params...)
	var upid string
	switch {
	case refusal != "":
		return refusal
	case json.Unmarshal(data, &upid) == nil && upid != "":
		return l.ended(upid).ExitStatus
	}
	return "OK"
}

func (l vmLab) must(call string, params ...string) {
	l.t.Helper()
	require.Equal(l.t, "OK", l.try(call, params...), "%s %s", call, params)
}

// read returns the object that a GET answers with.
func (l vmLab) read(path string, params ...string) (reply map[string]any) {
	l.t.Helper()
	data, refusal := l.send("GET "+path, params...)
	require.Empty(l.t, refusal)
	require.NoError(l.t, json.Unmarshal(data, &reply))
	return reply
}

func (l vmLab) vm(vmid int) proxmoxtest.VM {
	l.t.Helper()
	vm, ok := l.VM(vmid)
	require.True(l.t, ok, "VM %d exists", vmid)
	return vm
}

// disks returns the IDs of the volumes that a VMID owns.
func (l vmLab) disks(vmid int) (ids []string) {
	for _, volume := range l.Volumes() {
		if volume.VMID == vmid {
			ids = append(ids, volume.ID)
		}
	}
	return ids
}

// history returns the type and user, without the token's name, of each task so far.
func (l vmLab) history() (tasks []string) {
	for _, task := range l.Tasks() {
		if task.User == "root@pam" {
			task.Type += " by root"
		}
		tasks = append(tasks, task.Type)
	}
	return tasks
}

func (l vmLab) lastLog() string {
	tasks := l.Tasks()
	return strings.Join(tasks[len(tasks)-1].Log, "\n")
}
