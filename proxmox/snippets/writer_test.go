package snippets_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
	"github.com/pvekit/pvekit/proxmox/snippets"
)

const (
	local  disks.VolumeID = "local:snippets/web-1.yaml"
	shared disks.VolumeID = "nfs:snippets/web-1.yaml"
	name                  = "web-1.yaml"
	secret                = "#cloud-config\npassword: hunter2\n"
)

// api returns a client of a cluster whose storages are all at the server's storage path.
func api(t *testing.T, s *server) *proxmox.Client {
	content := []string{"snippets"}
	return simtest.Client(t, simtest.Start(t, proxmoxtest.Config{
		Version: proxmoxtest.Version91,
		Nodes:   []proxmoxtest.Node{{Name: "pve1"}, {Name: "pve2"}, {Name: "pve3"}},
		Storages: []proxmoxtest.Storage{
			{Name: "local", Type: proxmoxtest.StorageDir, Content: content, Path: s.storage},
			{Name: "nfs", Type: proxmoxtest.StorageNFS, Content: content, Path: s.storage},
			{Name: "on-pve2", Type: proxmoxtest.StorageDir, Content: content, Path: s.storage, Nodes: []string{"pve2"}},
			{Name: "isos", Type: proxmoxtest.StorageDir, Content: []string{"iso"}, Path: s.storage},
			{Name: "thin", Type: proxmoxtest.StorageLVMThin, Content: []string{"images"}},
		},
	}))
}

// newWriter reaches s as every node, and has no other options than opts.
func newWriter(t *testing.T, client *proxmox.Client, s *server, opts ...snippets.Option) *snippets.Writer {
	t.Helper()
	var addresses []snippets.Option
	for _, node := range []string{"pve1", "pve2", "pve3"} {
		addresses = append(addresses, snippets.WithAddress(node, s.address))
	}
	w, err := snippets.New(client, append(addresses, opts...)...)
	require.NoError(t, err)
	return w
}

func (s *server) access(more ...snippets.Option) []snippets.Option {
	return append([]snippets.Option{
		snippets.WithPrivateKey(s.user.private, ""), snippets.WithHostKeyCallback(ssh.FixedHostKey(s.otherKind.signer.PublicKey())),
	}, more...)
}

func writer(t *testing.T, s *server, more ...snippets.Option) *snippets.Writer {
	return newWriter(t, api(t, s), s, s.access(more...)...)
}

func closedPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func TestWriteReplaceAndRemove(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		w := writer(t, s)
		stat := func() os.FileInfo {
			info, err := os.Stat(filepath.Join(s.dir, name))
			require.NoError(t, err)
			return info
		}
		for _, data := range []string{"", strings.Repeat("\x00\xff", 1<<19), strings.ToUpper(secret), secret} {
			require.NoError(t, w.WriteSnippet(t.Context(), "pve1", local, []byte(data)))
			require.Equal(t, map[string]string{name: data}, s.files(t))
		}
		first := stat()
		assert.Equal(t, os.FileMode(0o600), first.Mode())

		require.NoError(t, w.WriteSnippet(t.Context(), "pve1", local, []byte(secret)))
		assert.True(t, os.SameFile(first, stat()), "the same data is not written again")

		require.NoError(t, w.WriteSnippet(t.Context(), "pve1", local+".old", nil))
		for range 2 {
			require.NoError(t, w.RemoveSnippet(t.Context(), "pve1", local))
			assert.Equal(t, map[string]string{name + ".old": ""}, s.files(t))
		}
	})
}

func TestReadersNeverSeeHalfAFile(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		const size = 200_000
		w := writer(t, s)
		require.NoError(t, w.WriteSnippet(t.Context(), "pve1", local, make([]byte, size)))
		var writers sync.WaitGroup
		var left atomic.Int32
		for _, letter := range "abcdefghijkl" {
			left.Add(1)
			writers.Go(func() {
				defer left.Add(-1)
				assert.NoError(t, w.WriteSnippet(t.Context(), "pve1", local, []byte(strings.Repeat(string(letter), size))))
			})
		}
		for whole := true; whole && left.Load() > 0; {
			data, err := os.ReadFile(filepath.Join(s.dir, name))
			whole = assert.NoError(t, err) && assert.Len(t, data, size) && assert.Equal(t, size, strings.Count(string(data), string(data[:1])))
		}
		writers.Wait()
		assert.Len(t, s.files(t), 1)
	})
}

// cutOff is an SFTP channel that dies after so many bytes.
type cutOff struct {
	ssh.Channel
	limited io.Reader
}

func (c cutOff) Read(p []byte) (int, error) { return c.limited.Read(p) }

func TestAnInterruptedWriteKeepsTheOldFileAndIsCleanedUp(t *testing.T) {
	s := listen(t, "", func(s *server, conn net.Conn) {
		s.serve(conn, func(c ssh.Channel) io.ReadWriteCloser { return cutOff{c, io.LimitReader(c, 100_000)} })
	})
	w := writer(t, s)
	require.NoError(t, w.WriteSnippet(t.Context(), "pve1", local, []byte("old")))
	interrupt := func() {
		err := w.WriteSnippet(t.Context(), "pve1", local, []byte(strings.Repeat(secret, 10_000)))
		require.ErrorContains(t, err, "write local:snippets/web-1.yaml on pve1")
		assert.NotContains(t, err.Error(), "hunter2")
		assert.Equal(t, "old", s.files(t)[name])
		staged, err := filepath.Glob(filepath.Join(s.dir, ".*"))
		require.NoError(t, err)
		require.Len(t, staged, 1)
		info, err := os.Stat(staged[0])
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode())
	}

	interrupt()
	require.NoError(t, w.WriteSnippet(t.Context(), "pve1", local, []byte("old")))
	assert.Equal(t, map[string]string{name: "old"}, s.files(t))

	interrupt()
	require.NoError(t, w.RemoveSnippet(t.Context(), "pve1", local))
	assert.Empty(t, s.files(t))
}

func TestSharedStorageIsWrittenOnce(t *testing.T) {
	nodes := []string{"pve1", "pve2", "pve3"}
	for volume, connections := range map[disks.VolumeID]int32{shared: 1, local: 3} {
		s := inProcess(t)
		require.NoError(t, writer(t, s).Distribute(t.Context(), nodes, volume, []byte(secret)))
		assert.Equal(t, connections, s.connections.Load(), volume)
		assert.Equal(t, secret, s.files(t)[name])
	}
}

func TestANodeOutOfReachMattersOnlyForLocalStorage(t *testing.T) {
	s := inProcess(t)
	w := writer(t, s, snippets.WithAddress("pve1", closedPort(t)))
	nodes := []string{"pve1", "pve2"}
	require.NoError(t, w.Distribute(t.Context(), nodes, shared, []byte("a")))

	err := w.Distribute(t.Context(), nodes, local, []byte("b"))
	assert.Regexp(t, "on pve1: .*WithAddress$", err.Error())
	assert.Equal(t, "b", s.files(t)[name], "pve2 still gets it")
	assert.Error(t, w.Distribute(t.Context(), nil, local, nil))
}

func TestBadTargetsAreRefusedBeforeConnecting(t *testing.T) {
	s := inProcess(t)
	w := writer(t, s)
	for volume, want := range map[disks.VolumeID]string{
		"": "not a snippet", "local:iso/a.iso": "not a snippet", "local:snippets/../a": "not a snippet",
		"local:snippets/..": "not a snippet", "local:snippets/a,b": "not a snippet", "local:snippets/a\n": "not a snippet",
		"isos:snippets/a": "does not take snippets", "thin:snippets/a": "does not take snippets",
		"absent:snippets/a": "does not exist", "on-pve2:snippets/a": "on-pve2:snippets/a on pve1",
	} {
		assert.ErrorContains(t, w.WriteSnippet(t.Context(), "pve1", volume, nil), want)
		assert.ErrorContains(t, w.RemoveSnippet(t.Context(), "pve1", volume), want)
	}
	assert.ErrorContains(t, w.WriteSnippet(t.Context(), "pve1", local, make([]byte, 1<<20+1)), "1 MiB")
	assert.Zero(t, s.connections.Load())
}

func TestAMissingDirectoryIsReportedAndNotCreated(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		require.NoError(t, os.Remove(s.dir))
		w := writer(t, s)
		assert.Regexp(t, s.storage+"/snippets: .*create this directory", w.WriteSnippet(t.Context(), "pve1", local, nil))
		assert.NoDirExists(t, s.dir)
		assert.NoError(t, w.RemoveSnippet(t.Context(), "pve1", local))
	})
}

// mockAPI answers as Proxmox does for an NFS storage with content-dirs, which the simulator does not model.
func mockAPI(t *testing.T, s *server, active int) *proxmox.Client {
	path, err := json.Marshal(s.storage)
	require.NoError(t, err)
	const base = "https://127.0.0.1:8006/api2/json"
	mock := httpmock.NewMockTransport()
	mock.RegisterResponder(http.MethodGet, base+"/storage", httpmock.NewStringResponder(http.StatusOK, fmt.Sprintf(
		`{"data":[{"storage":"nfs","type":"nfs","content":"iso,snippets","shared":1,"path":%s,
		"content-dirs":{"iso":"images","snippets":"snippets/custom"}}]}`, path)))
	mock.RegisterResponder(http.MethodGet, base+"/nodes/pve1/storage/nfs/status", httpmock.NewStringResponder(http.StatusOK,
		fmt.Sprintf(`{"data":{"type":"nfs","content":"iso,snippets","shared":1,"enabled":1,"active":%d}}`, active)))
	client, err := proxmox.NewClient(base, proxmox.WithToken("test@pve!test", "00000000-0000-0000-0000-000000000000"),
		proxmox.WithHTTPClient(&http.Client{Transport: mock}))
	require.NoError(t, err)
	return client
}

func TestTheDirectoryFollowsContentDirs(t *testing.T) {
	s := inProcess(t)
	s.dir = filepath.Join(s.dir, "custom")
	require.NoError(t, os.Mkdir(s.dir, 0o755))
	require.NoError(t, newWriter(t, mockAPI(t, s, 1), s, s.access()...).WriteSnippet(t.Context(), "pve1", shared, []byte(secret)))
	assert.Equal(t, map[string]string{name: secret}, s.files(t))
}

func TestNothingIsWrittenBelowAMountThatIsDown(t *testing.T) {
	s := inProcess(t)
	err := newWriter(t, mockAPI(t, s, 0), s, s.access()...).WriteSnippet(t.Context(), "pve1", shared, []byte(secret))
	assert.ErrorContains(t, err, "not active")
	assert.Zero(t, s.connections.Load())
}

func TestASilentServerDoesNotHoldTheCaller(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	s := listen(t, "", func(_ *server, conn net.Conn) {
		cancel()
		_, _ = io.Copy(io.Discard, conn)
	})
	assert.ErrorIs(t, writer(t, s).WriteSnippet(ctx, "pve1", local, nil), context.Canceled)
	err := writer(t, s, snippets.WithTimeout(20*time.Millisecond)).WriteSnippet(t.Context(), "pve1", local, nil)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}
