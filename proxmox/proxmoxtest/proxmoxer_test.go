package proxmoxtest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestProxmoxerLogsInClonesUploadsAndWaits(t *testing.T) {
	python := os.Getenv("PVEKIT_PROXMOXER_PYTHON")
	if python == "" {
		t.Skip("PVEKIT_PROXMOXER_PYTHON does not name a Python that has proxmoxer")
	}
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{Task: 100 * time.Millisecond}
	r := newRig(t, cfg)
	user := proxmoxtest.User{Name: "py@pve", Password: "p&ss; wörd", Grants: []proxmoxtest.Grant{{Path: "/", Role: "Administrator"}}}
	require.NoError(t, r.AddUser(user))
	env, err := r.Env()
	require.NoError(t, err)
	iso := filepath.Join(t.TempDir(), "seed.iso")
	require.NoError(t, os.WriteFile(iso, []byte("seed\r\n"), 0o600))

	cmd := exec.CommandContext(t.Context(), python, "testdata/proxmoxer_client.py", iso)
	cmd.Env = append(env, "PROXMOX_USERNAME="+user.Name, "PROXMOX_PASSWORD="+user.Password)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)

	assert.Equal(t, "qmclone OK\nimgcopy OK\n", string(output))
	vm, _ := r.VM(100)
	assert.Equal(t, "from-python", vm.Config["name"])
	assert.Equal(t, "pve2", vm.Node)
	stored, _ := r.Volume("pve2", "local:iso/seed.iso")
	assert.Equal(t, "seed\r\n", string(stored.Data))
}
