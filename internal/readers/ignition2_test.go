package readers

import (
	"testing"

	version2 "github.com/flatcar/ignition/config/v2_3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

// Cluster API's kubeadm bootstrap provider writes version 2.3.
func TestFlatcarsIgnitionReadsVersion2(t *testing.T) {
	c, report, err := version2.Parse(userData(t, cloudinit.Flatcar, `{"ignition":{"version":"2.3.0"},
		"storage":{"files":[{"filesystem":"root","path":"/etc/kubeadm.yml","mode":384,"contents":{"source":"data:,kind"}}]}}`))
	require.NoError(t, err, report)
	assert.Empty(t, report.Entries)
	files := map[string]string{}
	for _, f := range c.Storage.Files {
		assert.Equal(t, "root", f.Filesystem)
		files[f.Path] = content(t, f.Contents.Source)
	}
	assert.Equal(t, "kind", files["/etc/kubeadm.yml"])
	assert.Equal(t, "web-1\n", files["/etc/hostname"])
	assert.Contains(t, files["/etc/systemd/network/10-pvekit-eth0.network"], "PermanentMACAddress=bc:24:11:00:53:01\n")
}
