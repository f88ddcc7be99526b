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
// In one binary, old and new code share the simulator and its fake clock. An overlay puts each release into a folder of
// this module. That folder has the same name in each run, so Go's build cache keeps the compiled release.
func runWithReleases(t *testing.T) {
	require.Empty(t, os.Getenv(linkedVariable), "the second build has no release linked in")
	list, err := os.ReadFile(filepath.Join(root, ".ci", "releases"))
	require.NoError(t, err)
	commits := strings.Fields(string(list))
	require.NotEmpty(t, commits)

	dir, replaced := t.TempDir(), map[string]string{}
	add := func(name string, source []byte) {
		file := filepath.Join(dir, name)
		writeFile(t, file, source)
		replaced[absolute(t, name)] = file
	}
	var imports, entries strings.Builder
	for _, commit := range commits {
		name := commit[:7]
		folder := "r" + name
		path := module + "/internal/compat/" + folder
		addRenamed(t, add, archive(t, commit), folder, path)
		addRenamed(t, add, os.DirFS("program"), filepath.Join(folder, "upgradeprogram"), path)
		fmt.Fprintf(&imports, "import %s %q\n", folder, path+"/upgradeprogram")
		fmt.Fprintf(&entries, "newRelease(%q, %s.New),", name, folder)
	}
	add("linked_test.go", fmt.Appendf(nil, "package compat\n%sfunc linkedReleases() []release { return []release{%s} }\n", &imports, &entries))

	overlay := filepath.Join(dir, "overlay.json")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": replaced})
	require.NoError(t, err)
	writeFile(t, overlay, replacements)

	pattern := "^" + t.Name() + "$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	cmd := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-timeout=30m",
		"-v="+strconv.FormatBool(testing.Verbose()), "-run", pattern, ".")
	cmd.Env = append(os.Environ(), linkedVariable+"=1")
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	require.NoError(t, cmd.Run())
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

// addRenamed adds the Go files of a source tree to a folder, with another import path in place of the module's.
func addRenamed(t *testing.T, add func(name string, source []byte), from fs.FS, folder, importPath string) {
	require.NoError(t, fs.WalkDir(from, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(name) != ".go" {
			return err
		}
		data, err := fs.ReadFile(from, name)
		add(filepath.Join(folder, name), bytes.ReplaceAll(data, []byte(module), []byte(importPath)))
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
