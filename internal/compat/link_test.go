package compat

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	root   = "../.."
	module = "github.com/pvekit/pvekit"
	// linkedVariable is set for the second build, so that it cannot start a third.
	linkedVariable = "PVEKIT_RELEASES_LINKED"
)

// runWithReleases builds this package's tests again with the code of each release linked in, and runs t's test there.
// Each release gets a module path of its own. In one binary, old and new code share the simulator and its fake clock.
func runWithReleases(t *testing.T) {
	require.Empty(t, os.Getenv(linkedVariable), "the second build has no release linked in")
	list, err := os.ReadFile(filepath.Join(root, ".ci", "releases"))
	require.NoError(t, err)
	commits := strings.Fields(string(list))
	require.NotEmpty(t, commits)

	dir := t.TempDir()
	modules := []string{absolute(t, root)}
	var imports, entries strings.Builder
	for _, commit := range commits {
		name := commit[:7]
		tree, path := filepath.Join(dir, name), "released.invalid/"+name
		copyRenamed(t, archive(t, commit), tree, path)
		copyRenamed(t, os.DirFS("program"), filepath.Join(tree, "upgradeprogram"), path)
		modules = append(modules, tree)
		fmt.Fprintf(&imports, "import r%s %q\n", name, path+"/upgradeprogram")
		fmt.Fprintf(&entries, "newRelease(%q, r%s.New),", name, name)
	}

	linked, overlay := filepath.Join(dir, "linked.go"), filepath.Join(dir, "overlay.json")
	writeFile(t, linked, fmt.Appendf(nil, "package compat\n%sfunc linkedReleases() []release { return []release{%s} }\n", &imports, &entries))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {absolute(t, "linked_test.go"): linked}})
	require.NoError(t, err)
	writeFile(t, overlay, replacements)

	goTool := func(args ...string) {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Env = append(os.Environ(), "GOWORK="+filepath.Join(dir, "go.work"), linkedVariable+"=1")
		cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
		require.NoError(t, cmd.Run())
	}
	pattern := "^" + t.Name() + "$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	goTool(append([]string{"work", "init"}, modules...)...)
	goTool("test", "-overlay", overlay, "-vet=off", "-count=1", "-timeout=30m", "-v="+strconv.FormatBool(testing.Verbose()), "-run", pattern, ".")
}

// archive returns the files of a commit. Without the history it skips the test, except in an exhaustive run.
func archive(t *testing.T, commit string) fs.FS {
	data, err := exec.CommandContext(t.Context(), "git", "-C", root, "archive", "--format=zip", "-0", commit).Output()
	if err != nil && !exhaustive() {
		t.Skipf("this test needs git, and a clone whose history has the release %s: %v", commit, err)
	}
	require.NoError(t, err, "git archive %s", commit)
	files, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	require.NoError(t, err)
	return files
}

// copyRenamed copies a source tree, and gives it another module path.
func copyRenamed(t *testing.T, from fs.FS, to, modulePath string) {
	require.NoError(t, fs.WalkDir(from, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(from, name)
		writeFile(t, filepath.Join(to, name), bytes.ReplaceAll(data, []byte(module), []byte(modulePath)))
		return err
	}))
}

func writeFile(t *testing.T, path string, data []byte) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func absolute(t *testing.T, path string) string {
	path, err := filepath.Abs(path)
	require.NoError(t, err)
	return path
}

func exhaustive() bool { return os.Getenv("PVEKIT_FULL") != "" }
