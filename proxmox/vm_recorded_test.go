package proxmox_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

// jsonLines reads a file of JSON values.
func jsonLines[T any](t *testing.T, path string) (values []T) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range bytes.Lines(data) {
		var value T
		require.NoError(t, json.Unmarshal(line, &value))
		values = append(values, value)
	}
	return values
}

type vmExchange struct {
	Method, Path string
	Form         map[string]any
	Status       int
	Body         json.RawMessage
}

func vmRecording(t *testing.T, name string) []vmExchange {
	return jsonLines[vmExchange](t, filepath.Join("proxmoxtest", "testdata", "recorded", name+".jsonl"))
}

// answering returns a client whose requests never leave the process. Each path gives the first reply recorded for it.
func answering(t *testing.T, exchanges ...vmExchange) (*proxmox.Client, *httpmock.MockTransport) {
	mock := httpmock.NewMockTransport()
	for _, e := range slices.Backward(exchanges) {
		mock.RegisterResponder(e.Method, "/api2/json"+e.Path, httpmock.NewBytesResponder(cmp.Or(e.Status, http.StatusOK), e.Body))
	}
	client, err := proxmox.NewClient("127.0.0.1", proxmox.WithToken("a@pve!b", "c"), proxmox.WithHTTPClient(&http.Client{Transport: mock}))
	require.NoError(t, err)
	return client, mock
}

func TestEveryKnownConfigDecodesAndWritesNothingBack(t *testing.T) {
	data := os.Getenv("PVEKIT_CONFORMANCE_DATA")
	if data == "" {
		t.Skip("PVEKIT_CONFORMANCE_DATA is not set, so there are no configs to read")
	}
	samples := jsonLines[struct{ Config json.RawMessage }](t, filepath.Join(data, "configs.jsonl"))
	require.NotEmpty(t, samples)
	for _, sample := range samples {
		checkRoundTrip(t, sample.Config)
	}
	t.Logf("%d configs", len(samples))
}

func TestEveryRecordedConfigDecodesAndWritesNothingBack(t *testing.T) {
	count := 0
	for _, name := range []string{"types", "cloudinit", "running-vm", "disk-detach", "clone-concurrent"} {
		for _, e := range vmRecording(t, name) {
			if e.Method == http.MethodGet && e.Status == http.StatusOK && filepath.Base(e.Path) == "config" {
				var body struct{ Data json.RawMessage }
				require.NoError(t, json.Unmarshal(e.Body, &body))
				checkRoundTrip(t, body.Data)
				count++
			}
		}
	}
	assert.Greater(t, count, 40)
}

func checkRoundTrip(t *testing.T, config json.RawMessage) {
	body := fmt.Appendf(nil, `{"data":%s}`, config)
	client, mock := answering(t, vmExchange{Method: http.MethodGet, Path: "/nodes/pve1/qemu/100/config", Body: body})
	cfg, err := client.VMs.Config(t.Context(), labStopped)
	require.NoError(t, err)
	require.NoError(t, client.VMs.Update(t.Context(), labStopped, cfg.Clone()))
	assert.Equal(t, 1, mock.GetTotalCallCount())

	var stored map[string]any
	require.NoError(t, json.Unmarshal(config, &stored))
	want := keyValues{}
	for key, value := range stored {
		if key != "digest" && key != "lock" {
			want[key] = fmt.Sprint(value)
		}
	}
	assert.Equal(t, want, cfg.Values())
	if _, ok := want["memory"]; ok {
		assert.Equal(t, want["memory"], fmt.Sprint(cfg.MemoryMiB))
	}
}

func TestAConfigValueMayBeANumberOrAString(t *testing.T) {
	for _, config := range []string{
		`{"name":123,"memory":2048,"cores":"2","onboot":"1","agent":1,"description":42,"tags":7}`,
		`{"name":"123","memory":"current=2048","cores":2,"onboot":true,"agent":"1","description":"42","tags":"7","x":[1],"y":null}`,
	} {
		client, _ := answering(t, vmExchange{Method: http.MethodGet, Path: "/nodes/pve1/qemu/100/config", Body: []byte(`{"data":` + config + `}`)})
		cfg, err := client.VMs.Config(t.Context(), labStopped)
		require.NoError(t, err)
		assert.Equal(t, []any{"123", 2048, 2, true, true, "42", []string{"7"}},
			[]any{cfg.Name, cfg.MemoryMiB, cfg.Cores, *cfg.OnBoot, *cfg.Agent.Enabled, cfg.Description, cfg.Tags})
		assert.Empty(t, cfg.Changes())
	}
}

func TestTheRealServersVMRepliesAreRead(t *testing.T) {
	client, _ := answering(t, vmRecording(t, "types")...)
	ref := proxmox.VMRef{Node: "pve1", ID: 371}
	cfg, err := client.VMs.Config(t.Context(), ref)
	require.NoError(t, err)
	assert.Equal(t, proxmox.NIC{Model: proxmox.NICVirtIO, MAC: cfg.NICs[0].MAC, Bridge: "vmbr0", VLAN: 10, Firewall: new(true)}, cfg.NICs[0])
	assert.Len(t, cfg.NICs[0].MAC, 6)
	assert.Equal(t, proxmox.CPU{Type: "host", Flags: []string{"+aes"}}, cfg.CPU)
	assert.Equal(t, []string{"scsi0", "net0"}, cfg.Boot)

	pending, err := client.VMs.Pending(t.Context(), ref)
	require.NoError(t, err)
	assert.Equal(t, proxmox.PendingConfig{Current: cfg, Next: pending.Next}, pending)
	assert.Equal(t, cfg.Values(), pending.Next.Values())

	status, err := client.VMs.Status(t.Context(), ref)
	require.NoError(t, err)
	assert.Equal(t, proxmox.VMStatus{
		Ref: ref, Name: "123", State: proxmox.VMStopped, QEMUState: "stopped", Tags: []string{"b", "a"}, Agent: true, CPUs: 2,
		MemoryBytes: 2 << 30,
	}, status)

	pool, err := client.Pools.Get(t.Context(), "p1")
	require.NoError(t, err)
	assert.Equal(t, proxmox.Pool{Name: "p1", VMIDs: []int{371}}, pool)
}

func TestCloudInitSettingsAreSpeltAsTheRealServerTookThem(t *testing.T) {
	want := &proxmox.VMConfig{CloudInit: proxmox.CloudInit{
		SSHAuthorizedKeys: []string{publicKey, publicKey + "2"},
		Nameservers:       []netip.Addr{netip.MustParseAddr("192.0.2.53"), netip.MustParseAddr("192.0.2.54")},
		SearchDomains:     []string{"example.test"},
		IPConfigs: map[int]proxmox.IPConfig{
			0: {IPv4: netip.MustParsePrefix("192.0.2.10/24"), Gateway4: netip.MustParseAddr("192.0.2.1")},
		},
	}}
	exchanges := vmRecording(t, "cloudinit")
	for key, value := range want.Values() {
		assert.True(t, slices.ContainsFunc(exchanges, func(e vmExchange) bool {
			return e.Status == http.StatusOK && strings.TrimSuffix(fmt.Sprint(e.Form[key]), "%0A") == value
		}), "%s=%s", key, value)
	}
}

func TestContainersStayInAnHARuleAndABlockedMoveIsAnError(t *testing.T) {
	const path = "/cluster/ha/rules/spread"
	client, mock := answering(t,
		vmExchange{Method: http.MethodGet, Path: path, Body: []byte(
			`{"data":{"rule":"spread","type":"resource-affinity","affinity":"negative","resources":"ct:300,vm:100"}}`)},
		vmExchange{Method: http.MethodPost, Path: "/cluster/ha/resources/vm:100/migrate", Body: []byte(
			`{"data":{"sid":"vm:100","blocking-resources":[{"sid":"ct:300","cause":"resource-affinity"}]}}`)})
	var written string
	mock.RegisterResponder(http.MethodPut, "/api2/json"+path, func(r *http.Request) (*http.Response, error) {
		written = r.FormValue("resources")
		return httpmock.NewStringResponse(http.StatusOK, `{"data":null}`), nil
	})
	require.NoError(t, client.HA.EnsureRule(t.Context(), proxmox.HARule{Name: "spread", Kind: proxmox.HAKeepApart, VMIDs: []int{101}}))
	assert.Equal(t, "ct:300,vm:101", written)
	assert.ErrorIs(t, client.HA.Migrate(t.Context(), 100, "pve2", proxmox.HAMigrateOptions{}), proxmox.ErrHAFailed)
}
