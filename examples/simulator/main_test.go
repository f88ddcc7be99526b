package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

func TestThePrintedVariablesReachEachOfSeveralInstances(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error)
	var caFiles []string
	for range 2 {
		output, out := io.Pipe()
		go func() { ended <- run(ctx, out) }()
		for lines := bufio.NewScanner(output); lines.Scan() && lines.Text() != ""; {
			name, value, _ := strings.Cut(lines.Text(), "=")
			require.Regexp(t, "^PROXMOX_[A-Z_]+$", name)
			t.Setenv(name, value)
		}
		caFiles = append(caFiles, os.Getenv("PROXMOX_CA_FILE"))

		client, err := proxmox.NewClientFromEnv()
		require.NoError(t, err)
		version, err := client.Version(ctx)
		require.NoError(t, err)
		assert.Equal(t, 9, version.Major)
	}
	interrupt()
	require.NoError(t, <-ended)
	require.NoError(t, <-ended)
	assert.NotEqual(t, caFiles[0], caFiles[1])
	assert.NoFileExists(t, caFiles[0])
}
