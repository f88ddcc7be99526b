//go:build acceptance

package api_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api/access"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func onRealCluster() bool { return strings.TrimSpace(os.Getenv("PROXMOX_URL")) != "" }

// connector returns what makes clients for the cluster of the environment, or else for a simulator.
func connector(t *testing.T) func(...proxmox.Option) *proxmox.Client {
	if !onRealCluster() {
		cfg := proxmoxtest.Demo()
		cfg.Timing = proxmoxtest.Timing{}
		c := simtest.Start(t, cfg)
		return func(opts ...proxmox.Option) *proxmox.Client { return simtest.Client(t, c, opts...) }
	}
	return func(opts ...proxmox.Option) *proxmox.Client {
		client, err := proxmox.NewClientFromEnv(opts...)
		require.NoError(t, err)
		return client
	}
}

// notAsked are the GETs that do more than read the cluster.
var notAsked = []string{
	// They write a file, use up a result, run for minutes, or open a connection.
	"/rrd", "/agent/exec-status", "/agent/file-read", "/report", "websocket", "/file-restore/download",
	// They have the node contact another host.
	"/acme/meta", "/acme/tos", "/apt/changelog", "/query-url-metadata", "/query-oci-repo-tags",
	"/scan/cifs", "/scan/glusterfs", "/scan/iscsi", "/scan/nfs", "/scan/pbs",
}

// requiredValues are for the required parameters that name nothing in the cluster.
var requiredValues = map[string]string{
	"timeframe": "hour", "feature": "clone", "type": "meta", "schedule": "daily", "action": "stop", "service": "osd", "id": "0",
	"config-keys": "global:fsid", "prune-backups": "keep-last=1",
}

// rowKeys says which member of a listed row fills a variable of another name.
var rowKeys = map[string][]string{
	"volume": {"volid"}, "snapname": {"name"}, "id": {"id", "plugin"}, "name": {"name", "pool_name"}, "flag": {"name"},
	"pci-id-or-mapping": {"id"}, "fabric_id": {"fabric_id"},
}

// maxAsked is the most objects for which one operation is called.
const maxAsked = 12

// walker calls each GET, with the objects that the GETs above it have listed.
type walker struct {
	t       *testing.T
	body    []byte                     // of the last reply
	args    map[string][][]string      // by route
	results map[string][]reflect.Value // by path
}

func (w *walker) record(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "/access/ticket") {
			return nil, errors.New("this test must not write")
		}
		resp, err := next.RoundTrip(r)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		w.body, err = io.ReadAll(resp.Body)
		copied := *resp
		copied.Body = io.NopCloser(bytes.NewReader(w.body))
		return &copied, err
	})
}

// names returns what the list at a path offers for a variable.
func (w *walker) names(path, variable string) (names []string) {
	for _, row := range w.results[path] {
		if row.Kind() == reflect.String {
			names = append(names, row.String())
			continue
		}
		for f, field := range row.Fields() {
			key := f.Tag.Get("json")
			if (key == variable || slices.Contains(rowKeys[variable], key)) && fmt.Sprint(field) != "current" {
				names = append(names, fmt.Sprint(field))
				break
			}
		}
	}
	return names
}

// argsOf returns the arguments for which a route names something that exists.
func (w *walker) argsOf(route string) [][]string {
	end := strings.LastIndexByte(route, '}') + 1
	if end == 0 {
		return [][]string{nil}
	}
	if found, ok := w.args[route[:end]]; ok {
		return found
	}
	start := strings.LastIndex(route[:end], "/{")
	parent := operation{route: route[:start]}
	var found [][]string
	for _, args := range w.argsOf(parent.route) {
		list := parent.path(args)
		if strings.HasSuffix(list, "/sdn/vnets") {
			list = "/cluster/sdn/vnets" // a node has no list of them
		}
		for _, name := range w.names(list, route[start+2:end-1]) {
			found = append(found, append(slices.Clone(args), name))
		}
	}
	w.args[route[:end]] = found
	return found
}

// params returns the required parameters of a call, and those that make its reply fuller.
func (w *walker) params(o operation, args []string) map[string]string {
	values := maps.Clone(requiredValues)
	first := func(names []string) string { return append(names, "none")[0] }
	values["node"] = first(w.names("/nodes", "node"))
	if len(args) > 0 {
		node := "/nodes/" + args[0]
		values["disk"] = first(w.names(node+"/disks/list", "devpath"))
		values["vg"] = first(w.names(node+"/scan/lvm", "vg"))
		values["volume"], values["filepath"] = "none", "/"
		kind := ":backup/"
		if o.name == "GetImportMetadata" {
			kind = ":import/"
		}
		storages := args[1:]
		if len(storages) == 0 {
			storages = w.names(node+"/storage", "storage")
		}
		for _, storage := range storages {
			for _, volume := range w.names(node+"/storage/"+storage+"/content", "volume") {
				if strings.Contains(volume, kind) {
					values["volume"] = volume
				}
			}
		}
	}
	params := map[string]string{"full": "1", "pending": "1", "prune-backups": values["prune-backups"]}
	if o.options() != nil {
		for f := range o.options().Fields() {
			if strings.Contains(f.Tag.Get("form"), ",required") {
				params[parameterName(f)] = values[parameterName(f)]
			}
		}
	}
	return params
}

// ask returns the verdict on an operation.
func (w *walker) ask(o operation) string {
	if slices.ContainsFunc(notAsked, func(end string) bool { return strings.HasSuffix(o.route, end) }) {
		return "not asked"
	}
	all := w.argsOf(o.route)
	if len(all) == 0 {
		return "nothing to ask about"
	}
	verdict, refusal := "refused", error(nil)
	for i := 0; i < len(all); i += 1 + (len(all)-1)/maxAsked {
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Minute)
		result, err := o.call(ctx, all[i], w.params(o, all[i]))
		cancel()
		if e, ok := errors.AsType[*proxmox.Error](err); ok && e.Status == http.StatusOK && len(w.body) > 0 {
			w.t.Errorf("%v: %v", o, err)
			return "not decoded"
		}
		if err != nil {
			refusal = err
			continue
		}
		c := compareReply(w.t, o, w.body, result)
		assert.Empty(w.t, c.lost, o.path(all[i]))
		if len(c.extra) > 0 {
			w.t.Logf("in Extra: %s", strings.Join(c.extra, " "))
		}
		if result.Kind() == reflect.Slice && result.Type().Elem().Kind() != reflect.Uint8 {
			for _, row := range result.Seq2() {
				w.results[o.path(all[i])] = append(w.results[o.path(all[i])], row)
			}
		}
		if result.IsValid() && !result.IsZero() && (result.Kind() != reflect.Slice || result.Len() > 0) {
			verdict = "decoded"
		} else if verdict == "refused" {
			verdict = "decoded, but empty"
		}
	}
	if verdict == "refused" {
		w.t.Logf("refused: %.200v", refusal)
	}
	return verdict
}

// This test only reads. A refusal is no failure, since few clusters have everything.
func TestEveryGETDecodesOnCluster(t *testing.T) {
	w := &walker{t: t, args: map[string][][]string{}, results: map[string][]reflect.Value{}}
	all := operations(t, connector(t)(proxmox.WithRoundTripper(w.record), proxmox.WithRetries(0)))
	all = slices.DeleteFunc(all, func(o operation) bool { return o.method != http.MethodGet })
	// Lists come before their members, and last come the calls whose parameters name a node, a disk or a volume.
	order := func(o operation) string {
		late := slices.Contains([]string{"GetSMART", "GetImportMetadata", "ListBackupFiles", "ExtractConfig", "ScanLVMThin", "DryRun"}, o.name)
		return fmt.Sprint(late, o.route)
	}
	slices.SortFunc(all, func(a, b operation) int { return strings.Compare(order(a), order(b)) })
	verdicts := map[string][]string{}
	for _, o := range all {
		verdict := w.ask(o)
		verdicts[verdict] = append(verdicts[verdict], o.String())
	}
	for _, verdict := range slices.Sorted(maps.Keys(verdicts)) {
		t.Logf("%s: %d of %d: %s", verdict, len(verdicts[verdict]), len(all), strings.Join(verdicts[verdict], " "))
	}
	assert.Subset(t, verdicts["decoded"], []string{"cluster.GetVersion", "nodes.List", "access.GetPermissions"})
}

func TestAUserRoleTokenAndGrantAreMadeAndRemovedOnCluster(t *testing.T) {
	if onRealCluster() && os.Getenv("PVEKIT_ACCESS_WRITES") != "1" {
		t.Skip("set PVEKIT_ACCESS_WRITES=1 to let this test make and remove a user, a role, a token and a grant")
	}
	ctx, connect := t.Context(), connector(t)
	admin := access.New(connect())
	name := "acceptance-" + strings.ToLower(rand.Text()[:10])
	user, path := name+"@pve", "/pool/"+name

	require.NoError(t, admin.CreateRole(ctx, access.CreateRoleOptions{RoleID: name, Privs: []string{"VM.Audit", "Pool.Audit"}}))
	t.Cleanup(func() { _ = admin.DeleteRole(context.WithoutCancel(ctx), name) })
	require.NoError(t, admin.CreateUser(ctx, access.CreateUserOptions{UserID: user, Comment: "é, a; b"}))
	t.Cleanup(func() { _ = admin.DeleteUser(context.WithoutCancel(ctx), user) })
	assert.ErrorIs(t, admin.CreateUser(ctx, access.CreateUserOptions{UserID: user}), proxmox.ErrExists)
	token, err := admin.CreateToken(ctx, user, "test", access.CreateTokenOptions{PrivSep: new(true)})
	require.NoError(t, err)
	grant := access.UpdateACLOptions{Path: path, Roles: []string{name}, Users: []string{user}, Tokens: []string{token.FullTokenID}}
	require.NoError(t, admin.UpdateACL(ctx, grant))

	config, err := admin.GetUser(ctx, user)
	require.NoError(t, err)
	assert.Equal(t, access.UserConfig{
		Comment: "é, a; b", Enable: new(true), Groups: []string{}, Tokens: map[string]access.Token{"test": {PrivSep: new(true)}},
	}, config)
	require.NoError(t, admin.UpdateUser(ctx, user, access.UpdateUserOptions{Comment: new("")}))
	config, err = admin.GetUser(ctx, user)
	require.NoError(t, err)
	assert.Empty(t, config.Comment)
	entries, err := admin.ListACL(ctx)
	require.NoError(t, err)
	assert.Contains(t, entries, access.ACLEntry{Path: path, RoleID: name, Type: access.GranteeTypeToken, Grantee: token.FullTokenID, Propagate: new(true)})

	holder := access.New(connect(proxmox.WithToken(token.FullTokenID, token.Value.Reveal())))
	held, err := holder.GetPermissions(ctx, access.GetPermissionsOptions{})
	require.NoError(t, err)
	assert.Equal(t, map[string]map[string]bool{path: {"VM.Audit": true, "Pool.Audit": true}}, held)
	grant.Delete = new(true)
	require.NoError(t, admin.UpdateACL(ctx, grant))
	held, err = holder.GetPermissions(ctx, access.GetPermissionsOptions{})
	require.NoError(t, err)
	assert.Empty(t, held)

	require.NoError(t, admin.DeleteToken(ctx, user, "test"))
	assert.ErrorIs(t, errorOf(holder.GetPermissions(ctx, access.GetPermissionsOptions{})), proxmox.ErrUnauthorized)
	assert.ErrorIs(t, errorOf(admin.GetToken(ctx, user, "test")), proxmox.ErrNotFound)
	require.NoError(t, admin.DeleteUser(ctx, user))
	assert.ErrorIs(t, errorOf(admin.GetUser(ctx, user)), proxmox.ErrNotFound)
	require.NoError(t, admin.DeleteRole(ctx, name))
	assert.ErrorIs(t, errorOf(admin.GetRole(ctx, name)), proxmox.ErrNotFound)
}
