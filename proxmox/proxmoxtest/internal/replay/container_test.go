package replay

import (
	"os"
	"regexp"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

var containerScenarios = []string{
	"ct-create", "ct-config", "ct-mounts", "ct-clone", "ct-snapshot-linked", "ct-concurrent", "ct-token", "ct-backup-restore",
}

// onBtrfs matches the volumes of the recorded btrfs storage. The simulator has none, and lvm-thin stands in for it: both
// take snapshots, and make linked clones that do not name their base.
var onBtrfs = regexp.MustCompile(`cow:\d+/([\w-]+)\.raw`)

func TestTheSimulatorAnswersAsRecordedForContainers(t *testing.T) {
	for _, scenario := range containerScenarios {
		recorded, err := os.ReadFile("../../testdata/recorded-day-two/" + scenario + ".jsonl")
		require.NoError(t, err)
		exchanges := parse(t, onBtrfs.ReplaceAll(recorded, []byte("cow:$1")))
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { newPlayer(t, scenario, proxmoxtest.Version91).play(exchanges) })
		})
	}
}

func containerCluster(cfg proxmoxtest.Config) proxmoxtest.Config {
	cfg = dayTwoCluster(cfg)
	cfg.Storages = append(cfg.Storages, proxmoxtest.Storage{Name: "cow", Type: proxmoxtest.StorageLVMThin, Content: []string{"rootdir"}})
	return cfg
}

// actAsRoot does what root did on the node to a container.
func (p *player) actAsRoot(condition string) {
	switch c := p.cluster; condition {
	case "root ran pct unlock":
		require.NoError(p.t, c.UnlockVM(410))
	case "root made a token of its own, without privilege separation":
		p.keepSecrets(p.sendAsRoot("POST", "/access/users/root@pam/token/lab", map[string]any{"privsep": 0}))
	case "root set keyctl, a bind mount and a raw LXC key":
		p.asRoot("/nodes/pve1/lxc/460/config", map[string]any{"features": "nesting=1,keyctl=1", "mp1": "/srv,mp=/srv"})
		require.NoError(p.t, c.SetVMConfig(460, "lxc", "lxc.cap.drop: mknod"))
	}
}
