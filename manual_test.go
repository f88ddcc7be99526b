package pvekit_test

import (
	"bytes"
	"cmp"
	"crypto/sha512"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func manualPages(t *testing.T) []string {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	return pages
}

// buildPrograms links the programs of the pages into one, whose argument chooses among them: a link takes seconds.
// It returns each page's arguments, in the order of its programs.
func buildPrograms(t *testing.T, pages []string) (binary string, arguments map[string][]string) {
	dir, overlay := t.TempDir(), map[string]string{}
	add := func(name, source string) {
		file := filepath.Join(dir, name+".go")
		require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
		overlay[filepath.Join("internal", "manual", name, "main.go")] = file
	}
	arguments = map[string][]string{}
	var imports, calls strings.Builder
	for _, page := range pages {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for i, match := range regexp.MustCompile("(?s)```go\r?\npackage main(.*?)```").FindAllSubmatch(text, -1) {
			name := fmt.Sprintf("%s_%d", strings.ReplaceAll(strings.TrimSuffix(filepath.Base(page), ".md"), "-", "_"), i+1)
			add(name, "package "+name+string(match[1])+"\nfunc Main() { main() }\n")
			fmt.Fprintf(&imports, "import %q\n", module+"internal/manual/"+name)
			fmt.Fprintf(&calls, "%q: %[1]s.Main,\n", name)
			arguments[page] = append(arguments[page], name)
		}
	}
	add("all", "package main\nimport \"os\"\n"+imports.String()+"func main() { map[string]func(){\n"+calls.String()+"}[os.Args[1]]() }\n")
	list, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), list, 0o600))
	binary = filepath.Join(dir, "all.exe")
	goTool(t, "build", "-overlay", filepath.Join(dir, "overlay.json"), "-ldflags=-s -w", "-o", binary, "./internal/manual/all")
	return binary, arguments
}

// environmentOf starts what the programs of a page need, and returns the variables that lead to it.
func environmentOf(t *testing.T, page string) []string {
	cfg := proxmoxtest.ContainerDemo()
	cfg.Timing = proxmoxtest.Timing{}
	tutorial := filepath.Base(page) == "getting-started.md"
	if tutorial {
		cfg = bareCluster()
	}
	cluster := simtest.Start(t, cfg)
	env, err := cluster.Env()
	require.NoError(t, err)
	if tutorial {
		id, secret, err := cluster.AddToken(grantsOf(t, page)...)
		require.NoError(t, err)
		env = append(env, "PROXMOX_TOKEN="+id, "PROXMOX_SECRET="+secret)
		t.Cleanup(func() {
			assert.Empty(t, cluster.VMs())
			assert.Empty(t, cluster.Leaks())
		})
	}
	vendor := serveImage(t)
	return append(env, "IMAGE_URL="+vendor+"/debian.qcow2", "IMAGE_SUMS="+vendor+"/SHA512SUMS",
		"SSH_KEY=ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA reader")
}

// bareCluster is a standard installation, after the first step of "Getting started".
func bareCluster() proxmoxtest.Config {
	return proxmoxtest.Config{
		Nodes: []proxmoxtest.Node{{Name: "pve1"}, {Name: "pve2"}},
		Pools: []string{"pvekit"},
		Storages: []proxmoxtest.Storage{
			{Name: "local", Type: proxmoxtest.StorageDir, Content: []string{"iso", "vztmpl", "backup"}},
			{Name: "local-lvm", Type: proxmoxtest.StorageLVMThin, Content: []string{"images", "rootdir"}},
			{Name: "pvekit", Type: proxmoxtest.StorageDir, Content: []string{"iso", "import"}},
		},
	}
}

// grantsOf reads the pveum lines of a page.
func grantsOf(t *testing.T, page string) (grants []proxmoxtest.Grant) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, line := range regexp.MustCompile(`pveum acl modify (\S+) .*--roles (\S+)`).FindAllStringSubmatch(string(text), -1) {
		for role := range strings.SplitSeq(line[2], ",") {
			grants = append(grants, proxmoxtest.Grant{Path: line[1], Role: role})
		}
	}
	return grants
}

// serveImage stands in for a vendor's web server, and returns its URL.
func serveImage(t *testing.T) string {
	image := proxmoxtest.QCOW2(2 << 30)
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"debian.qcow2": {Data: image},
		"SHA512SUMS":   {Data: fmt.Appendf(nil, "%x  debian.qcow2\n", sha512.Sum512(image))},
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// Each page gets a cluster of its own, on which its programs run one after another.
func TestEveryProgramOfTheManualRuns(t *testing.T) {
	binary, arguments := buildPrograms(t, append(manualPages(t), "README.md"))
	require.Contains(t, arguments, "README.md")
	for page, programs := range arguments {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			env := environmentOf(t, page)
			dir := t.TempDir()
			for _, program := range programs {
				cmd := exec.CommandContext(t.Context(), binary, program)
				cmd.Env, cmd.Dir = env, dir
				out, err := cmd.CombinedOutput()
				require.NoError(t, err, "%s: %s", program, out)
			}
		})
	}
}

// referencePages explain or list things. Every other page shows how to do a task.
var referencePages = []string{
	"acceptance.md", "architecture.md", "concepts.md", "living-cluster.md", "lvm-thin.md", "performance.md", "reasons.md",
	"simulator-vms.md", "stored-formats.md", "testing.md", "troubleshooting.md",
}

func TestEveryTaskPageOfTheManualStartsWithAProgram(t *testing.T) {
	for _, page := range manualPages(t) {
		if slices.Contains(referencePages, filepath.Base(page)) {
			continue
		}
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		_, code, _ := strings.Cut(string(text), "```go")
		assert.True(t, strings.HasPrefix(strings.TrimSpace(code), "package main"), "the first Go code of %s is not a whole program", page)
	}
}

func TestEveryLinkInTheManualLeadsToAFileAndEveryPageIsListed(t *testing.T) {
	pages := manualPages(t)
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	for _, page := range pages {
		assert.True(t, bytes.Contains(readme, []byte("("+filepath.ToSlash(page)+")")), "the README does not list %s", page)
	}
	for _, page := range append(pages, "README.md", "examples/README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\[[^*\]]+\]\(([\w./-]*)(#[\w-]+)?\)`).FindAllStringSubmatch(string(text), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			_, err := os.Stat(target)
			if assert.NoError(t, err, page) && link[2] != "" {
				assert.Contains(t, anchorsOf(t, target), link[2], "%s links to %s", page, target)
			}
		}
	}
}

// anchorsOf spells a page's headings as GitHub does in a link.
func anchorsOf(t *testing.T, page string) (anchors []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(string(text), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, "#"+strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}
