package pvekit_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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
	pure := []string{"internal/propstr", "internal/qemuconf"}
	allowed := map[string][]string{
		"proxmox/templates": {"proxmox/provision", "proxmox", "disks", "cloudinit"},
		"proxmox/provision": {
			inner + "claim", inner + "retry", inner + "seed", inner + "stored",
			"internal/propstr", "internal/qemuconf", "internal/transport", "proxmox/guest", "proxmox", "disks", "cloudinit", "placement",
		},
		inner + "claim":      {inner + "stored", "proxmox"},
		inner + "seed":       {inner + "stored", "proxmox", "disks", "cloudinit"},
		inner + "stored":     {inner + "retry", "proxmox", "disks"},
		inner + "retry":      nil,
		"proxmox/guest":      {"proxmox", "disks"},
		"proxmox/snippets":   {"proxmox", "disks", "internal/propstr"},
		"proxmox":            {"disks", "internal/qemuconf", "internal/transport", "internal/wire", "internal/propstr"},
		"disks":              pure,
		"cloudinit":          pure,
		"placement":          pure,
		"internal/wire":      {"internal/transport", "internal/propstr"},
		"internal/transport": nil,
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

func TestTheREADMEsProgramCompiles(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	program := regexp.MustCompile("(?s)```go\r?\n(package main.*?)```").FindSubmatch(readme)
	require.NotNil(t, program)
	file := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(file, program[1], 0o600))
	goTool(t, "build", "-o", os.DevNull, file)
}

func TestEveryLinkInTheManualLeadsToAFileAndEveryPageIsListed(t *testing.T) {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	for _, page := range pages {
		assert.Contains(t, string(readme), "("+filepath.ToSlash(page)+")")
	}
	for _, page := range append(pages, "README.md", "examples/README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\[[^*\]]+\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), string(link[1])))
			assert.NoError(t, err, page)
		}
	}
}
