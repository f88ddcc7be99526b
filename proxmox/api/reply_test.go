package api_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api"
	"github.com/pvekit/pvekit/proxmox/api/access"
	"github.com/pvekit/pvekit/proxmox/api/ha"
	"github.com/pvekit/pvekit/proxmox/api/nodes"
	"github.com/pvekit/pvekit/proxmox/api/qemu"
	"github.com/pvekit/pvekit/proxmox/api/storage"
)

// recordings returns the files in the repository, and the others of the conformance data.
func recordings(t *testing.T) []string {
	files, err := filepath.Glob("../proxmoxtest/testdata/recorded*/*.jsonl")
	require.NoError(t, err)
	if data := os.Getenv("PVEKIT_CONFORMANCE_DATA"); data != "" {
		more, err := filepath.Glob(filepath.Join(data, "recorded*", "*.jsonl"))
		require.NoError(t, err)
		for _, file := range more {
			if !slices.ContainsFunc(files, func(f string) bool { return filepath.Base(f) == filepath.Base(file) }) {
				files = append(files, file)
			}
		}
	}
	return files
}

func TestEveryRecordedReplyDecodesWithNothingLost(t *testing.T) {
	s, client := newStub(t)
	all := operations(t, client)
	patterns := make([]*regexp.Regexp, len(all))
	for i, o := range all {
		patterns[i] = regexp.MustCompile("^" + braces.ReplaceAllString(strings.Replace(o.key(), "{volume}", ".+", 1), "[^/]+") + "/?$")
	}
	replies, covered := 0, map[string]bool{}
	for _, file := range recordings(t) {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		for line := range bytes.Lines(text) {
			var r struct {
				Method, Path string
				Status       int
				Body         json.RawMessage
			}
			require.NoError(t, json.Unmarshal(line, &r))
			if r.Status != http.StatusOK {
				continue
			}
			i := slices.IndexFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(r.Method + " " + r.Path) })
			require.GreaterOrEqual(t, i, 0, "%s %s", r.Method, r.Path)
			s.body = string(r.Body)
			result, err := all[i].call(t.Context(), all[i].sampleArgs(), nil)
			require.NoError(t, err, "%s", line)
			assert.Zero(t, compareReply(t, all[i], r.Body, result), "%s", line)
			if bytes.Contains(r.Body, []byte(`"data":"UPID:`)) {
				assert.True(t, result.IsValid() && result.Type().Name() == "UPID", "%v returns a task", all[i])
			}
			replies++
			covered[all[i].key()] = true
		}
	}
	assert.Greater(t, replies, 900)
	t.Logf("%d replies of %d operations", replies, len(covered))
}

// declared is the part of a reply's schema that a sample is made from.
type declared struct {
	Type       string
	Items      *declared
	Properties map[string]*declared
}

// sample returns a value with every declared member, and its numbers as strings.
func (d *declared) sample() any {
	switch {
	case d == nil || d.Type == "null" || d.Type == "any":
		return nil
	case d.Type == "array" && (d.Items == nil || d.Items.sample() == nil):
		return []any{}
	case d.Type == "array":
		return []any{d.Items.sample()}
	case d.Type == "boolean":
		return 1
	case d.Type == "" && d.Properties == nil:
		return nil
	case d.Type != "object" && d.Properties == nil:
		return "7"
	}
	members := map[string]any{}
	for name, member := range d.Properties {
		value := member.sample()
		// The schemas declare these maps as if they were their values.
		if strings.ReplaceAll(name, "_", "-") == "not-allowed-nodes" || (name == "pending" && member.Type == "boolean") {
			value = map[string]any{"key": value}
		}
		members[strings.Replace(name, "[n]", "3", 1)] = value
	}
	return members
}

func TestEveryDeclaredFieldOfAReplyIsTyped(t *testing.T) {
	s, client := newStub(t)
	for version := range loadSchemas(t) {
		text, err := os.ReadFile(filepath.Join(os.Getenv("PVEKIT_CONFORMANCE_DATA"), "schema", "pve-"+version+".json"))
		require.NoError(t, err)
		var schema struct {
			Paths map[string]map[string]struct{ Returns *declared }
		}
		require.NoError(t, json.Unmarshal(text, &schema))
		for _, o := range operations(t, client) {
			sample := schema.Paths[o.route][o.method].Returns.sample()
			if rows, ok := sample.([]any); ok && len(rows) == 1 && fmt.Sprint(rows[0]) == "map[]" {
				continue // nothing is declared
			}
			body, err := json.Marshal(map[string]any{"data": sample})
			require.NoError(t, err)
			s.body = string(body)
			result, err := o.call(t.Context(), o.sampleArgs(), nil)
			if assert.NoError(t, err, "%v in %s", o, version) {
				assert.Zero(t, compareReply(t, o, body, result), "%v in %s", o, version)
			}
		}
	}
}

func TestAReplyDecodesAsPerlSendsIt(t *testing.T) {
	s, client := newStub(t)
	s.body = `{"data":{"cores":"4","memory":2048,"onboot":"1","kvm":0,"cpulimit":"0.5","ostype":"plan9","net0":"a","net10":"b",
		"numa":1,"numa1":"c","smbios1":"d","tags":"x;y","name":null,"future":{"a":[1]}}}`
	config, err := qemu.New(client).GetConfig(t.Context(), "pve1", 100, qemu.GetConfigOptions{})
	require.NoError(t, err)
	assert.Equal(t, qemu.Config{
		Cores: 4, Memory: "2048", OnBoot: true, KVM: new(false), CPULimit: 0.5, OSType: "plan9", Net: map[int]string{0: "a", 10: "b"},
		NUMA: true, NUMANodes: map[int]string{1: "c"}, SMBIOS1: "d", Tags: []string{"x", "y"},
		Extra: api.Extra{"future": json.RawMessage(`{"a":[1]}`)},
	}, config)

	s.body = `{"data":[{"userid":"a@pve"},{"expire":"s3cr3t"}]}`
	users, err := access.New(client).ListUsers(t.Context(), access.ListUsersOptions{})
	require.ErrorContains(t, err, "expire: a number was expected")
	assert.NotContains(t, err.Error(), "s3cr3t")
	assert.Nil(t, users)

	s.body = `{"data":null}`
	task, err := qemu.New(client).UpdateConfigAsync(t.Context(), "pve1", 100, qemu.UpdateConfigAsyncOptions{})
	require.NoError(t, err)
	assert.Equal(t, proxmox.NoTask, task)
	assert.Error(t, errorOf(qemu.New(client).List(t.Context(), "pve1", qemu.ListOptions{})), "null does not mean that no VM is left")

	s.body = `{"data":[{"time":60,"cpu":"0.5","mem":null}]}`
	samples, err := nodes.New(client).GetRRDData(t.Context(), "pve1", nodes.GetRRDDataOptions{Timeframe: nodes.TimeframeHour})
	require.NoError(t, err)
	assert.Equal(t, []api.Sample{{"time": 60, "cpu": 0.5}}, samples)

	s.body = `{"data":{"content":"iso,backup","content-dirs":{"backup":"b"}}}`
	definition, err := storage.New(client).Get(t.Context(), "local")
	require.NoError(t, err)
	assert.Equal(t, storage.Config{Content: []string{"iso", "backup"}, ContentDirs: map[string]string{"backup": "b"}}, definition)

	s.body = strings.Repeat("PK\x03\x04", 5000)
	content, err := storage.New(client).DownloadBackupFile(t.Context(), "pve1", "pbs", storage.DownloadBackupFileOptions{})
	require.NoError(t, err)
	assert.Equal(t, s.body, string(content))
}

// The reply's schema omits the default of 1. Read as 0 and written back, it would turn recovery off.
func TestAnHAResourceTellsAnUnsetLimitFromZero(t *testing.T) {
	s, client := newStub(t)
	s.body = `{"data":{"max_relocate":0}}`
	resource, err := ha.New(client).GetResource(t.Context(), "vm:100")
	require.NoError(t, err)
	assert.Equal(t, ha.Resource{MaxRelocate: new(0)}, resource)
}

func TestDoTakesPerlsScalarsToo(t *testing.T) {
	s, client := newStub(t)
	s.body = `{"data":{"onboot":1,"cores":"2","name":7}}`
	type config struct {
		OnBoot bool
		Cores  int
		Name   string
	}
	var got config
	require.NoError(t, client.Do(t.Context(), http.MethodGet, "/nodes/pve1/qemu/100/config", nil, &got))
	assert.Equal(t, config{true, 2, "7"}, got)
}

func TestTheAgentsResultIsUnwrappedAndItsRefusalIsAnError(t *testing.T) {
	s, client := newStub(t)
	vms := qemu.New(client)
	s.body = `{"data":{"result":[{"name":"eth0","ip-addresses":[{"ip-address":"192.0.2.1","prefix":24}]}]}}`
	interfaces, err := vms.AgentListInterfaces(t.Context(), "pve1", 100)
	require.NoError(t, err)
	assert.Equal(t, []qemu.AgentInterface{{Name: "eth0", IPAddresses: []qemu.AgentIPAddress{{IPAddress: "192.0.2.1", Prefix: 24}}}}, interfaces)

	s.body = `{"data":{"result":{"error":{"class":"CommandNotFound","desc":"Command guest-shutdown has been disabled"}}}}`
	for _, err := range []error{vms.AgentShutdown(t.Context(), "pve1", 100), errorOf(vms.AgentGetOSInfo(t.Context(), "pve1", 100))} {
		assert.ErrorIs(t, err, proxmox.ErrAgentBlocked)
		assert.ErrorContains(t, err, "VM 100 on pve1")
	}
}

func TestAMissingObjectIsErrNotFoundAndARefusedLoginIsNot(t *testing.T) {
	s, client := newStub(t)
	ask := func(status int, message string) error {
		s.status, s.body = status, fmt.Sprintf(`{"message":%q}`, message+"\n")
		return errorOf(access.New(client).GetUser(t.Context(), "a@pve"))
	}
	for _, message := range []string{
		"no such user ('a@pve')", "no such token 'zz' for user 'a@pve'", "role 'A' does not exist", "group 'a' does not exist",
		"delete role failed: role 'A' does not exist", "domain 'a' does not exist", "sdn 'a' does not exist", "mapping 'a' not found",
		"delete sdn zone object failed: sdn 'a' does not exist", "400 Parameter verification failed.\nid: No such job 'a'",
		"ACME plugin 'a' not defined",
	} {
		assert.ErrorIs(t, ask(http.StatusInternalServerError, message), proxmox.ErrNotFound, message)
	}
	// A provider would take the caller's own deleted token for the loss of what it asked about.
	for _, message := range []string{"no such user ('a@pve')", "no such token 'b' for user 'a@pve'"} {
		assert.NotErrorIs(t, ask(http.StatusUnauthorized, message), proxmox.ErrNotFound, message)
	}
}
