package proxmoxtest_test

import (
	"bytes"
	"encoding/json"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// rig is a cluster and a plain net/http client, which shares nothing with the SDK.
type rig struct {
	*proxmoxtest.Cluster
	t      testing.TB
	client *http.Client
	base   string
	header http.Header
}

// rigReply is what came back. Status is 0 when nothing did.
type rigReply struct {
	status int
	reason string
	data   any
	err    error
}

func newRig(t testing.TB, cfg proxmoxtest.Config) rig {
	c := proxmoxtest.Run(t, cfg)
	return rig{Cluster: c, t: t, client: c.HTTPClient(), base: c.URL()}.withToken(c.Token())
}

// inRig runs a test on the demo cluster under a fake clock.
func inRig(t *testing.T, test func(*testing.T, rig), edits ...func(*proxmoxtest.Config)) {
	synctest.Test(t, func(t *testing.T) {
		cfg := proxmoxtest.Demo()
		cfg.InMemory = true
		for _, edit := range edits {
			edit(&cfg)
		}
		test(t, newRig(t, cfg))
	})
}

func (r rig) withHeader(header http.Header) rig { r.header = header; return r }
func (r rig) via(node string) rig               { r.base = r.NodeURL(node); return r }

func (r rig) withToken(id, secret string) rig {
	return r.withHeader(http.Header{"Authorization": {"PVEAPIToken=" + id + "=" + secret}})
}

func (r rig) granted(grants ...proxmoxtest.Grant) rig {
	id, secret, err := r.AddToken(grants...)
	require.NoError(r.t, err)
	return r.withToken(id, secret)
}

// call sends "METHOD /path" with name and value pairs.
func (r rig) call(request string, pairs ...string) rigReply {
	form := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		form.Add(pairs[i], pairs[i+1])
	}
	if strings.HasPrefix(request, "P") {
		return r.send(request, "application/x-www-form-urlencoded", strings.NewReader(form.Encode()), int64(len(form.Encode())))
	}
	return r.send(request+"?"+form.Encode(), "", nil, 0)
}

func (r rig) send(request, contentType string, body io.Reader, length int64) rigReply {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(r.t.Context(), method, r.base+"/api2/json"+path, body)
	if err != nil {
		return rigReply{err: err}
	}
	req.Header, req.ContentLength = r.header.Clone(), length
	req.Header.Set("Content-Type", contentType)
	resp, err := r.client.Do(req)
	if err != nil {
		return rigReply{err: err}
	}
	defer resp.Body.Close()
	var envelope struct{ Data any }
	text, err := io.ReadAll(resp.Body)
	if resp.StatusCode == http.StatusOK && err == nil {
		err = json.Unmarshal(text, &envelope)
	}
	return rigReply{status: resp.StatusCode, reason: resp.Status[4:], data: envelope.Data, err: err}
}

func (r rig) ok(request string, pairs ...string) rigReply {
	r.t.Helper()
	reply := r.call(request, pairs...)
	require.NoError(r.t, reply.err, request)
	require.Equal(r.t, "OK", reply.reason, request)
	return reply
}

// upload sends an ISO as most clients do.
func (r rig) upload(node, storage, name string, data []byte) rigReply {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	_ = form.WriteField("content", "iso")
	file, _ := form.CreateFormFile("filename", name)
	_, _ = file.Write(data)
	_ = form.Close()
	return r.send("POST /nodes/"+node+"/storage/"+storage+"/upload", form.FormDataContentType(), &body, int64(body.Len()))
}

// exit waits for the cluster to fall idle, and returns the exit status of the task in the reply.
func (r rig) exit(reply rigReply) string {
	r.t.Helper()
	upid, isTask := reply.data.(string)
	require.True(r.t, isTask, "no task in %+v", reply)
	require.NoError(r.t, r.Idle(r.t.Context()))
	return r.ok("GET /nodes/" + strings.Split(upid, ":")[1] + "/tasks/" + upid + "/status").object()["exitstatus"].(string)
}

func (r rigReply) object() map[string]any { return r.data.(map[string]any) }

// rows returns the rows of a list by one of their fields.
func (r rigReply) rows(key string) map[any]map[string]any {
	rows := map[any]map[string]any{}
	for _, row := range r.data.([]any) {
		rows[row.(map[string]any)[key]] = row.(map[string]any)
	}
	return rows
}

// run starts a task and returns its exit status.
func (r rig) run(request string, pairs ...string) string {
	r.t.Helper()
	return r.exit(r.ok(request, pairs...))
}

func (r rig) vm(vmid int) proxmoxtest.VM {
	r.t.Helper()
	v, exists := r.VM(vmid)
	require.True(r.t, exists, "VM %d", vmid)
	return v
}

// contents identifies the data in a VM's slot.
func (r rig) contents(vmid int, slot string) int {
	r.t.Helper()
	v := r.vm(vmid)
	id, _, _ := strings.Cut(v.Config[slot], ",")
	volume, exists := r.Volume(v.Node, id)
	require.True(r.t, exists, "%s of VM %d is %q", slot, vmid, id)
	return volume.Contents
}

// withVM adds VM 100 on pve1, with key and value pairs.
func withVM(running bool, pairs ...string) func(*proxmoxtest.Config) {
	config := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		config[pairs[i]] = pairs[i+1]
	}
	return func(cfg *proxmoxtest.Config) {
		cfg.VMs = append(cfg.VMs, proxmoxtest.VM{VMID: 100, Node: "pve1", Running: running, Config: config})
	}
}

// withStorage adds the storage "st", for disks.
func withStorage(s proxmoxtest.Storage) func(*proxmoxtest.Config) {
	s.Name, s.Content = "st", []string{"images"}
	return func(cfg *proxmoxtest.Config) { cfg.Storages = append(cfg.Storages, s) }
}

// realRounds gives a task 8 s, and the HA manager its real round of 10 s.
func realRounds(cfg *proxmoxtest.Config) {
	cfg.Timing = proxmoxtest.Timing{Task: 8 * time.Second, HA: 10 * time.Second, Tasks: map[string]time.Duration{
		"hastop": 0, "hastart": 0, "hamigrate": 0,
	}}
}

func (r rig) lastLog() string {
	tasks := r.Tasks()
	return strings.Join(tasks[len(tasks)-1].Log, "\n")
}

const vm100 = "/nodes/pve1/qemu/100"

func (r rig) resource(id string) map[string]any { return r.ok("GET /cluster/resources").rows("id")[id] }

func (r rig) cloneTo(vmid string, pairs ...string) rigReply {
	return r.call("POST /nodes/pve1/qemu/9000/clone", append(pairs, "newid", vmid)...)
}
