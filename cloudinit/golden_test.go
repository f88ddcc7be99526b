package cloudinit_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

// Callers hash seeds to notice changes. If one of these files has to change, every VM built by an earlier release
// shows a false change, so there is no switch that rewrites them.
func TestOutputIsTheSameInEveryRelease(t *testing.T) {
	combined, err := cloudinit.Combine(agentAndUser(), []byte(fixture(t, "kubeadm.yaml")))
	require.NoError(t, err)
	image, err := fullSeed(t).ISO()
	require.NoError(t, err)

	for name, got := range map[string][]byte{
		"user-data":        render(t, fullConfig(t)),
		"meta-data":        render(t, fullMetaData()),
		"network-config-1": render(t, fullNetwork(1)),
		"network-config-2": render(t, fullNetwork(2)),
		"combined":         combined,
		"iso.sha256":       fmt.Appendf(nil, "%x\n", sha256.Sum256(image)),
	} {
		assert.Equal(t, fixture(t, "golden/"+name), string(got), name)
	}
}
