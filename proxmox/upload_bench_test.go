package proxmox_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

// discardingServer is a single node that keeps nothing, so that only the client's work is measured.
func discardingServer(tb testing.TB) (*proxmox.Client, *httptest.Server) {
	replies := map[string]string{
		"nodes":   `[{"node":"pve1"}]`,
		"storage": `[{"storage":"local","content":"iso"}]`,
		"upload":  `"` + string(mockUPID) + `"`,
		"status":  `{"status":"stopped","exitstatus":"OK"}`,
		"content": `[{"volid":"local:iso/zeros.iso"}]`,
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, `{"data":%s}`, replies[path.Base(r.URL.Path)])
	}))
	tb.Cleanup(server.Close)
	client, err := proxmox.NewClient(server.URL, proxmox.WithHTTPClient(server.Client()))
	require.NoError(tb, err)
	return client, server
}

func BenchmarkUpload512MiB(b *testing.B) {
	client, server := discardingServer(b)
	u := zeroUpload(512 << 20)
	b.Run("pvekit", func(b *testing.B) {
		b.SetBytes(u.Size)
		b.ReportAllocs()
		for b.Loop() {
			_, err := client.Storage.Upload(b.Context(), u)
			require.NoError(b, err)
		}
	})
	b.Run("nethttp", func(b *testing.B) {
		b.SetBytes(u.Size)
		b.ReportAllocs()
		for b.Loop() {
			req, err := http.NewRequest(http.MethodPost, server.URL+"/upload", io.NewSectionReader(u.Body, 0, u.Size))
			require.NoError(b, err)
			req.ContentLength = u.Size
			resp, err := server.Client().Do(req)
			require.NoError(b, err)
			resp.Body.Close()
		}
	})
}
