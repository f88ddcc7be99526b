//go:build acceptance

package acceptance

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// fewestVMIDs is the most VMs that a test has at once, with room for the losers of a race.
const fewestVMIDs = 10

// interrupted ends at the first Ctrl-C, which fails the tests and so lets them clean up. The second kills the process.
var interrupted context.Context

func TestMain(m *testing.M) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	interrupted = ctx
	signal.Ignore(syscall.SIGPIPE) // go test may close our output when it is interrupted
	m.Run()
}

// target is a cluster, and the part of it that the tests may use.
type target struct {
	connect  func(...proxmox.Option) (*proxmox.Client, error)
	vmids    provision.Range
	storages []string // empty for all
	pool     string
}

// onCluster runs a test on the cluster of the environment, or else on the simulator in each version.
func onCluster(t *testing.T, test func(*testing.T, *run)) {
	if strings.TrimSpace(os.Getenv("PROXMOX_URL")) != "" {
		test(t, begin(t, targetFromEnv(t)))
		return
	}
	t.Parallel()
	for _, version := range []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91} {
		t.Run("simulator-"+string(version), func(t *testing.T) {
			t.Parallel()
			_, target := simulate(t, version)
			test(t, begin(t, target))
		})
	}
}

func targetFromEnv(t *testing.T) target {
	vmids, err := parseRange(os.Getenv("PVEKIT_VMID_RANGE"))
	require.NoError(t, err)
	return target{
		connect:  proxmox.NewClientFromEnv,
		vmids:    vmids,
		storages: strings.Fields(strings.ReplaceAll(os.Getenv("PVEKIT_STORAGES"), ",", " ")),
		pool:     strings.TrimSpace(os.Getenv("PVEKIT_POOL")),
	}
}

var rangeText = regexp.MustCompile(`^\s*(\d{3,9})\s*-\s*(\d{3,9})\s*$`)

func parseRange(text string) (provision.Range, error) {
	var r provision.Range
	if match := rangeText.FindStringSubmatch(text); match != nil {
		r.First, _ = strconv.Atoi(match[1])
		r.Last, _ = strconv.Atoi(match[2])
	}
	if r.First < 100 || r.Last-r.First+1 < fewestVMIDs {
		return provision.Range{}, fmt.Errorf(
			"PVEKIT_VMID_RANGE is %q: set it to at least %d VMIDs that the tests may use, such as 7000-7049", text, fewestVMIDs)
	}
	return r, nil
}

// simulate starts a cluster in which other people have things, and fails the test unless it ends as it began.
func simulate(t *testing.T, version proxmoxtest.Version) (*proxmoxtest.Cluster, target) {
	cfg := proxmoxtest.Demo()
	cfg.Version = version
	cfg.Timing = proxmoxtest.Timing{Task: 10 * time.Millisecond, Relay: 100 * time.Millisecond, Jitter: 0.5}
	cfg.VMs = append(cfg.VMs, proxmoxtest.VM{
		VMID: 7003, Node: "pve2", Running: true, Config: map[string]string{"name": "bystander", "scsi0": "ceph:1"},
	})
	cfg.Volumes = []proxmoxtest.Volume{
		{ID: "cephfs:iso/installer.iso", Data: []byte("iso")},
		{ID: "cephfs:import/pvekit1-image-0123456789abcdef01234567.raw", SizeBytes: int64(imageSize)},
	}
	for vmid := 7000; vmid < 7020; vmid += 2 {
		cfg.Volumes = append(cfg.Volumes, proxmoxtest.Volume{ID: fmt.Sprintf("ceph:vm-%d-kept", vmid), SizeBytes: 1 << 20})
	}
	cfg.Timing.Tasks = map[string]time.Duration{"qmrestore": 2 * time.Second}
	c := simtest.Start(t, cfg)
	vms, volumes := c.VMs(), c.Volumes()
	t.Cleanup(func() {
		assert.Equal(t, vms, c.VMs())
		assert.Equal(t, volumes, c.Volumes())
	})
	return c, target{
		vmids: provision.Range{First: 7000, Last: 7029},
		connect: func(opts ...proxmox.Option) (*proxmox.Client, error) {
			return proxmox.NewClient(c.URL(), append(opts, proxmox.WithToken(c.Token()), proxmox.WithCA(c.CAPEM()))...)
		},
	}
}

func TestTheVMIDRangeMustBeGiven(t *testing.T) {
	r, err := parseRange(" 7000 - 7009\r\n")
	require.NoError(t, err)
	assert.Equal(t, provision.Range{First: 7000, Last: 7009}, r)
	for _, text := range []string{"", "7000", "7000-7008", "7049-7000", "099-200", "100-9999999999", "7000-7049,8000"} {
		_, err := parseRange(text)
		assert.ErrorContains(t, err, "PVEKIT_VMID_RANGE", "%q", text)
	}
}
