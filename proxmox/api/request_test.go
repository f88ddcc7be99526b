package api_test

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/schemacheck"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api/access"
	"github.com/pvekit/pvekit/proxmox/api/backup"
	"github.com/pvekit/pvekit/proxmox/api/ceph"
	"github.com/pvekit/pvekit/proxmox/api/cluster"
	"github.com/pvekit/pvekit/proxmox/api/firewall"
	"github.com/pvekit/pvekit/proxmox/api/nodes"
	"github.com/pvekit/pvekit/proxmox/api/qemu"
	"github.com/pvekit/pvekit/proxmox/api/storage"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func loadSchemas(t *testing.T) schemacheck.Schemas {
	schemas, err := schemacheck.Load()
	if errors.Is(err, schemacheck.ErrNoData) {
		t.Skip(err)
	}
	require.NoError(t, err)
	return schemas
}

func validValue(p schemacheck.Parameter) string {
	switch {
	case len(p.Enum) > 0:
		return p.Enum[0]
	case p.Minimum == "0" && p.Type == "integer":
		return "0" // which must not be taken for unset
	case p.Type == "boolean":
		return "0"
	}
	return cmp.Or(string(p.Maximum), string(p.Minimum), "100")
}

// withoutOption are the parameters that no caller can use.
var withoutOption = map[string]string{"nodes.GetTaskLog": "download", "storage.Upload": "tmpfilename"}

func TestEveryOperationOfEachVersionHasOneMethodThatSendsAllItsParameters(t *testing.T) {
	s, client := newStub(t)
	byKey := map[string]operation{}
	for _, o := range operations(t, client) {
		require.NotContains(t, byKey, o.key())
		byKey[o.key()] = o
	}
	unknown := maps.Clone(byKey)
	for version, schema := range loadSchemas(t) {
		checked := 0
		for route, endpoints := range schema.Paths {
			for method, endpoint := range endpoints {
				o, ok := byKey[method+" "+route]
				require.True(t, ok, "%s %s has no method", method, route)
				delete(unknown, o.key())
				params, want := map[string]string{}, url.Values{}
				for name, p := range endpoint.Parameters.Properties {
					params[name] = validValue(p)
					if !slices.Contains(o.variables(), name) && name != withoutOption[o.String()] {
						want.Set(strings.Replace(name, "[n]", "1", 1), params[name])
					}
				}
				var args []string
				for _, name := range o.variables() {
					args = append(args, params[name])
				}
				_, err := o.call(t.Context(), args, params)
				require.NoError(t, err, o)
				sent := s.last()
				if o.name == "Upload" { // the server takes the name from the file's part
					require.Contains(t, sent.body, `filename="a.iso"`)
					sent.params["filename"] = want["filename"]
				}
				assert.Equal(t, want, sent.params, "%v in %s", o, version)
				only := schemacheck.Schemas{version: {Paths: map[string]map[string]schemacheck.Endpoint{route: endpoints}}}
				assert.NoError(t, only.Check(version, sent.method, sent.path, sent.params), o)
				checked++
			}
		}
		t.Logf("%s: %d operations", version, checked)
	}
	assert.Empty(t, unknown, "no schema has these")
}

func TestEveryMethodIsOneRequestWithItsRouteAndNothingUnset(t *testing.T) {
	var route string
	s, client := newStub(t, proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			route = transport.RouteFrom(r.Context())
			return next.RoundTrip(r)
		})
	}))
	all, methods := operations(t, client), 0
	for _, area := range areas(client) {
		methods += reflect.TypeOf(area).NumMethod()
	}
	assert.Len(t, all, methods)
	for _, o := range all {
		s.seen = nil
		_, err := o.call(t.Context(), o.sampleArgs(), nil)
		require.NoError(t, err, o)
		require.Len(t, s.seen, 1, o)
		assert.Equal(t, []string{o.method, o.path(o.sampleArgs()), o.route}, []string{s.last().method, s.last().path, route})
		if o.options() != nil {
			for f := range o.options().Fields() {
				if strings.Contains(f.Tag.Get("form"), ",required") && s.last().params.Get(parameterName(f)) == "0" {
					s.last().params.Del(parameterName(f))
				}
			}
		}
		assert.Empty(t, s.last().params, o)
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestNoArgumentCanChangeThePath(t *testing.T) {
	s, client := newStub(t)
	for _, o := range operations(t, client) {
		for i, name := range o.variables() {
			if o.fn.Type().In(i+1).Kind() != reflect.String {
				continue
			}
			refused := []string{"", " ", ".", "..", "../a", "a/..", "a/", "/a", `a\b`, "a\n"}
			kept := []string{"a?b=c", "a#b", "a%2Fb", "%2e%2e", "a b", "{node}"}
			if name == "volume" || name == "cidr" { // the server takes the rest of the path for these
				kept = append(kept, "a/b")
			} else {
				refused = append(refused, "a/b")
			}
			if strings.HasPrefix(o.route, "/nodes/") && i == 0 {
				refused, kept = append(refused, kept...), nil
			}
			for _, text := range slices.Concat(refused, kept) {
				args := o.sampleArgs()
				args[i] = text
				s.seen = nil
				_, err := o.call(t.Context(), args, nil)
				if slices.Contains(refused, text) {
					require.ErrorIs(t, err, proxmox.ErrInvalid, "%v with %s %q", o, name, text)
					require.Empty(t, s.seen)
					continue
				}
				require.NoError(t, err, "%v with %s %q", o, name, text)
				require.Equal(t, o.path(args), s.last().path)
			}
		}
	}
}

func TestOptionsAreSentAsTheServerReadsThem(t *testing.T) {
	s, client := newStub(t)
	ctx := t.Context()

	require.NoError(t, qemu.New(client).UpdateConfig(ctx, "pve1", 100, qemu.UpdateConfigOptions{
		Net: map[int]string{0: "virtio", 12: "e1000,bridge=b"}, OnBoot: new(false), Balloon: new(0), CPULimit: new(1.5),
		OSType: "plan9", Delete: []string{"ide2", " tags\r\n"}, Description: "a&b=c; é",
	}))
	assert.Equal(t, url.Values{
		"net0": {"virtio"}, "net12": {"e1000,bridge=b"}, "onboot": {"0"}, "balloon": {"0"}, "cpulimit": {"1.5"},
		"ostype": {"plan9"}, "delete": {"ide2,tags"}, "description": {"a&b=c; é"},
	}, s.last().params)

	require.NoError(t, access.New(client).UpdateUser(ctx, "a@pve", access.UpdateUserOptions{Comment: new(""), Groups: []string{}}))
	assert.Equal(t, url.Values{"comment": {""}, "groups": {""}}, s.last().params)

	_, err := qemu.New(client).AgentExec(ctx, "pve1", 100, qemu.AgentExecOptions{Command: []string{"sh", "-c", "a, b"}})
	require.NoError(t, err)
	assert.Equal(t, url.Values{"command": {"sh", "-c", "a, b"}}, s.last().params)

	require.NoError(t, nodes.New(client).CreateInterface(ctx, "pve1", nodes.CreateInterfaceOptions{OVSBonds: []string{"a", "b"}}))
	assert.Equal(t, url.Values{"ovs_bonds": {"a b"}}, s.last().params)

	require.NoError(t, firewall.New(client).UpdateClusterRule(ctx, 0, firewall.UpdateRuleOptions{MoveTo: new(0)}))
	assert.Equal(t, "/cluster/firewall/rules/0 moveto=0", s.last().path+" "+s.last().body)
}

func errorOf[T any](_ T, err error) error { return err }

func TestOptionsThatWouldMeanSomethingElseAreRefused(t *testing.T) {
	s, client := newStub(t)
	ctx := t.Context()
	file := strings.NewReader("a")
	for want, err := range map[string]error{
		"Users has an item, at index 1": access.New(client).UpdateACL(ctx, access.UpdateACLOptions{Users: []string{"a@pve", "b@pve,root@pam"}}),
		"Roles has an item, at index 0": access.New(client).UpdateACL(ctx, access.UpdateACLOptions{Roles: []string{""}}),
		"Command is an empty array":     errorOf(qemu.New(client).AgentExec(ctx, "pve1", 100, qemu.AgentExecOptions{Command: []string{}})),
		"Net has a negative key":        qemu.New(client).UpdateConfig(ctx, "pve1", 100, qemu.UpdateConfigOptions{Net: map[int]string{-1: "a"}}),
		"CPULimit is not a finite":      qemu.New(client).UpdateConfig(ctx, "pve1", 100, qemu.UpdateConfigOptions{CPULimit: new(math.NaN())}),
		"Filename is empty, or holds":   errorOf(storage.New(client).Upload(ctx, "pve1", "a", file, storage.UploadOptions{Filename: "a\"\r\nb"})),
		"needs a file":                  errorOf(storage.New(client).Upload(ctx, "pve1", "a", nil, storage.UploadOptions{Filename: "a"})),
		"there is no client":            errorOf(cluster.New(nil).GetVersion(ctx)),
	} {
		assert.ErrorIs(t, err, proxmox.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, s.seen)
}

func TestASelectionThatCameOutEmptyNeverMeansEverything(t *testing.T) {
	s, client := newStub(t)
	ctx := t.Context()
	var noMatch []int
	for i, err := range []error{
		errorOf(cluster.New(client).ShutdownGuests(ctx, cluster.ShutdownGuestsOptions{VMs: &noMatch})),
		errorOf(nodes.New(client).StopAll(ctx, "pve1", nodes.StopAllOptions{VMs: &noMatch})),
		errorOf(nodes.New(client).MigrateAll(ctx, "pve1", nodes.MigrateAllOptions{VMs: &[]int{}})),
		errorOf(ceph.New(client).StopServices(ctx, "pve1", ceph.StopServicesOptions{Service: new("")})),
		errorOf(storage.New(client).PruneBackups(ctx, "pve1", "a", storage.PruneBackupsOptions{VMID: new(0)})),
	} {
		assert.ErrorIs(t, err, proxmox.ErrInvalid, i)
		assert.ErrorContains(t, err, "is set but empty", i)
	}
	require.Empty(t, s.seen)

	require.NoError(t, errorOf(nodes.New(client).StopAll(ctx, "pve1", nodes.StopAllOptions{VMs: &[]int{100, 101}})))
	assert.Equal(t, url.Values{"vms": {"100,101"}}, s.last().params)

	// The server refuses force alone. Beside an empty archive it would replace the VM with a blank one.
	require.NoError(t, errorOf(qemu.New(client).Create(ctx, "pve1", qemu.CreateOptions{VMID: 100, Force: new(true), Archive: ""})))
	assert.Equal(t, url.Values{"vmid": {"100"}, "force": {"1"}}, s.last().params)
}

func TestABackupThatFoundNoGuestIsAnError(t *testing.T) {
	s, client := newStub(t)
	s.body = `{"data":"OK"}`
	for _, opts := range []backup.RunOptions{{VMID: []int{100}}, {Pool: "a"}, {VMID: []int{100}, Stop: new(true)}} {
		err := errorOf(backup.New(client).Run(t.Context(), "pve1", opts))
		assert.ErrorIs(t, err, proxmox.ErrInvalid)
		assert.ErrorContains(t, err, "none of the guests is on node pve1")
	}
	task, err := backup.New(client).Run(t.Context(), "pve1", backup.RunOptions{Stop: new(true)})
	require.NoError(t, err)
	assert.Equal(t, proxmox.NoTask, task)
}

func TestAReadIsSentAgainAndAWriteOrAReadThatConsumesIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, client := newStub(t)
		s.status = 0
		for _, o := range operations(t, client) {
			s.seen = nil
			_, err := o.call(t.Context(), o.sampleArgs(), nil)
			require.Error(t, err, o)
			once := o.method != http.MethodGet || o.name == "AgentExecStatus"
			assert.Equal(t, once, len(s.seen) == 1, o)
			assert.Equal(t, once, errors.Is(err, proxmox.ErrOutcomeUnknown), o)
		}
	})
}

func TestAnUploadArrivesAndItsTaskCanBeAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := proxmoxtest.Demo()
		cfg.InMemory = true
		client := simtest.Client(t, simtest.Start(t, cfg))
		task, err := storage.New(client).Upload(t.Context(), "pve1", "local", strings.NewReader(strings.Repeat("a", 1024)),
			storage.UploadOptions{Content: storage.FileContentISO, Filename: "a.iso"})
		require.NoError(t, err)
		require.NoError(t, errorOf(client.Tasks.Wait(t.Context(), task)))
		volume, err := storage.New(client).GetVolume(t.Context(), "pve1", "local", "local:iso/a.iso")
		require.NoError(t, err)
		assert.EqualValues(t, 1024, volume.Size)
	})
}
