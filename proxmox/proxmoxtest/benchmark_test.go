package proxmoxtest_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func instantDemo() proxmoxtest.Config {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{}
	return cfg
}

func BenchmarkStart(b *testing.B) {
	cfg := instantDemo()
	cfg.InMemory = true
	for b.Loop() {
		newRig(b, cfg).Close()
	}
}

// This is one case of a crash sweep.
func BenchmarkStartAndFortyRequests(b *testing.B) {
	cfg := instantDemo()
	cfg.InMemory = true
	b.ReportAllocs()
	for b.Loop() {
		r := newRig(b, cfg)
		for vmid := 100; vmid < 110; vmid++ {
			r.ok("GET /cluster/resources")
			r.exit(r.cloneTo(fmt.Sprint(vmid)))
			r.ok(fmt.Sprintf("GET /nodes/pve1/qemu/%d/config", vmid))
		}
		r.Close()
	}
}

func BenchmarkTenThousandGuests(b *testing.B) {
	cfg := instantDemo()
	for i := range 10000 {
		cfg.VMs = append(cfg.VMs, proxmoxtest.VM{
			VMID: 10000 + i, Node: cfg.Nodes[i%4].Name, Config: map[string]string{"name": fmt.Sprint("vm", i), "tags": "a;b"},
		})
	}
	r := newRig(b, cfg)
	req, err := http.NewRequest(http.MethodGet, r.URL()+"/api2/json/cluster/resources", nil)
	require.NoError(b, err)
	req.Header = r.header
	b.ReportAllocs()
	for b.Loop() {
		resp, err := r.client.Do(req)
		require.NoError(b, err)
		size, err := io.Copy(io.Discard, resp.Body)
		require.NoError(b, err)
		resp.Body.Close()
		b.SetBytes(size)
	}
}

func BenchmarkUploadOf512MiB(b *testing.B) {
	const size = 512 << 20
	r, sum := newRig(b, instantDemo()), sumOfZeros(size)
	b.SetBytes(size)
	b.ReportAllocs()
	for b.Loop() {
		require.Equal(b, "OK", r.exit(r.stream(io.LimitReader(zeros{}, size), size, sum)))
	}
}
