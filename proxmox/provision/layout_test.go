package provision_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheEngineKnowsNothingOfQEMU(t *testing.T) {
	t.Parallel()
	qemu := regexp.MustCompile(`VMConfig|\.VMs\.|\bvm(Record|Driver|Kind|Run)\b|\bdesired\b|\bobserved\b|"qm|\.Container\b`)
	for _, pattern := range []string{"engine*.go", "find*.go", "driver.go", "step.go", "journal.go", "internal/claim/*.go", "internal/retry/*.go"} {
		files, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, files, pattern)
		for _, file := range files {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			if !strings.HasSuffix(file, "_test.go") {
				assert.Empty(t, qemu.FindAllString(string(text), -1), file)
			}
		}
	}
}

func TestOnlyStepsThatPassTheGateStopOrDestroy(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	var senders []string
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		if !strings.HasSuffix(file, "_test.go") && regexp.MustCompile(`(VMs|[cC]ontainers|requests\([a-z.]+\))\.(Stop|Shutdown|Reboot|Reset|Destroy)\(`).Match(text) {
			senders = append(senders, file)
		}
	}
	assert.Equal(t, []string{"ct_requests.go", "vm_destroy.go", "vm_power.go"}, senders, "use powerStep or remove, whose steps have a harm")
}
