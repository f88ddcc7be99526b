package proxmoxtest_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestAGuestReadsTheSeedThatGoProxmoxWrites(t *testing.T) {
	packed, err := os.ReadFile("internal/isofs/testdata/diskfs.iso.gz")
	require.NoError(t, err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	image, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.AddVolume(proxmoxtest.Volume{ID: "cephfs:iso/seed.iso", Data: image}))
		require.Equal(t, "OK", r.run("POST "+vm100+"/status/start"))
		time.Sleep(time.Minute)
		assert.Contains(t, fmt.Sprint(r.ok("GET "+vm100+"/agent/network-get-interfaces").data), "192.0.2.7 ")
	}, withVM(false, "agent", "1", "scsi0", "ceph:1", "ide0", "cephfs:iso/seed.iso,media=cdrom", "net0", "virtio=BC:24:11:00:00:01,bridge=vmbr0"))
}
