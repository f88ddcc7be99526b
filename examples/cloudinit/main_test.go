package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILpzAeE1weycaxBHOIauDho6pkMKpjuCGkUqoNuPCjhM ops@example.com\n"

func setUp(t *testing.T, userData string) options {
	dir := t.TempDir()
	o := options{filepath.Join(dir, "user-data"), filepath.Join(dir, "id.pub"), "web-1", filepath.Join(dir, "seed.iso")}
	require.NoError(t, os.WriteFile(o.userData, []byte(userData), 0o600))
	require.NoError(t, os.WriteFile(o.sshKey, []byte(publicKey), 0o600))
	return o
}

func TestWritesTheSeedAndPrintsTheFindings(t *testing.T) {
	const userData = "#cloud-config\nrepo_update: true\n"
	o := setUp(t, userData)
	var out strings.Builder
	require.NoError(t, run(o, &out))
	assert.Regexp(t, `^warning: part 1: line 2: .*did you mean "package_update"\?\nwrote .*seed.iso: 49152 bytes`, out.String())

	image, err := os.ReadFile(o.out)
	require.NoError(t, err)
	seed, err := cloudinit.ReadISO(image)
	require.NoError(t, err)
	want, err := cloudinit.Combine(cloudinit.Config{SSHAuthorizedKeys: []string{publicKey}}, []byte(userData))
	require.NoError(t, err)
	assert.Equal(t, want, seed.UserData)
	assert.Contains(t, string(seed.MetaData), `instance-id: "web-1"`)
}

func TestWritesNothingAfterAnError(t *testing.T) {
	o := setUp(t, "#cloud-config\npassword: 012345\n")
	var out strings.Builder
	require.Error(t, run(o, &out))
	assert.Contains(t, out.String(), "error: part 1: line 2:")
	assert.NoFileExists(t, o.out)
}
