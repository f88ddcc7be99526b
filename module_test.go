package pvekit_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/pvekit/pvekit/"

func goTool(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestAPackageImportsOnlyFromTheLayersBelowIt(t *testing.T) {
	const inner = "proxmox/provision/internal/"
	pure := []string{"internal/invalid", "internal/propstr", "internal/qemuconf"}
	allowed := map[string][]string{
		"proxmox/fleet":     {"proxmox/provision", "proxmox", "disks", "placement"},
		"proxmox/templates": {"internal/taskwait", "proxmox/provision", "proxmox", "disks", "cloudinit"},
		"proxmox/provision": {
			"internal/lxcconf",
			inner + "claim", inner + "firewall", inner + "noun", inner + "retry", inner + "seed", inner + "stored",
			"internal/hook", "internal/taskwait",
			"internal/propstr", "internal/qemuconf", "internal/transport", "proxmox/guest", "proxmox", "disks", "cloudinit", "placement",
			"proxmox/inventory", "internal/clusterlog", "internal/lastpoll", "internal/listorder",
		},
		inner + "claim":       {inner + "noun", inner + "stored", "proxmox"},
		inner + "noun":        {"proxmox"},
		inner + "seed":        {inner + "stored", "proxmox", "disks", "cloudinit"},
		inner + "stored":      {inner + "retry", "proxmox", "disks"},
		inner + "retry":       nil,
		inner + "firewall":    {"proxmox"},
		"proxmox/inventory":   {"proxmox", "internal/clusterlog", "internal/listorder"},
		"internal/clusterlog": {"proxmox"},
		"internal/listorder":  {"proxmox"},
		"internal/taskwait":   nil,
		"internal/lastpoll":   nil,
		"proxmox/guest":       {"proxmox", "disks", "internal/lastpoll", "internal/transport"},
		"proxmox/snippets":    {"proxmox", "disks", "internal/propstr"},
		"proxmox":             {"internal/lxcconf", "disks", "internal/hook", "internal/invalid", "internal/qemuconf", "internal/taskwait", "internal/transport", "internal/wire", "internal/propstr"},
		"disks":               pure,
		"cloudinit":           pure,
		"placement":           pure,
		"internal/wire":       {"internal/transport", "internal/propstr"},
		"internal/transport":  nil,
	}
	belowGenerated := []string{"proxmox/api/internal/call", "proxmox/api", "proxmox", "disks", "internal/wire", "internal/transport"}
	soleImporter := map[string]string{
		"github.com/go-resty/": "internal/transport", "golang.org/x/crypto/ssh": "proxmox/snippets",
		"github.com/klauspost/compress": "proxmox/templates", "github.com/mikelolasagasti/xz": "proxmox/templates",
	}

	for line := range strings.Lines(goTool(t, "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		fields := strings.Fields(line)
		name := strings.TrimPrefix(fields[0], module)
		for _, path := range fields[1:] {
			imported, ours := strings.CutPrefix(path, module)
			below, layered := allowed[name]
			switch {
			case ours && layered:
				assert.Contains(t, below, imported, "%s imports it", name)
			case ours && strings.HasPrefix(name, "proxmox/proxmoxtest"):
				assert.True(t, strings.HasPrefix(imported, "proxmox/proxmoxtest/"), "the simulator imports %s", imported)
			case ours && strings.HasPrefix(name, "proxmox/api"):
				assert.Contains(t, belowGenerated, imported, "%s imports it", name)
			case ours && strings.HasPrefix(name, "examples/"):
				assert.NotContains(t, imported, "internal/", "%s could not be copied", name)
			case strings.HasPrefix(name, inner): // without a context it cannot make a request
				assert.NotContains(t, []string{"context", "os", "os/exec", "net/http"}, path, "%s is pure", name)
			case layered && slices.Equal(below, pure):
				assert.NotContains(t, []string{"os", "os/exec", "net/http"}, path, "%s is pure", name)
			}
			for prefix, importer := range soleImporter {
				assert.True(t, !strings.HasPrefix(path, prefix) || name == importer, "%s imports %s", name, path)
			}
		}
	}
}
