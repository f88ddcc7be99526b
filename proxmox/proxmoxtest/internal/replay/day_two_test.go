package replay

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// dayTwoScenarios were recorded on one node, and on 9.1 only.
var dayTwoScenarios = []string{"vm-backup-restore", "disk-reassign", "disk-foreign-owner", "download-compressed", "access-admin"}

func TestTheSimulatorAnswersAsRecordedOnDayTwo(t *testing.T) {
	for _, scenario := range dayTwoScenarios {
		exchanges := load(t, "../../testdata/recorded-day-two/"+scenario+".jsonl")
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { newPlayer(t, scenario, proxmoxtest.Version91).play(exchanges) })
		})
	}
}

func dayTwoCluster(cfg proxmoxtest.Config) proxmoxtest.Config {
	cfg.Nodes = cfg.Nodes[:1]
	cfg.Storages[0].Content = append(cfg.Storages[0].Content, "rootdir")
	cfg.Storages[2].Path = "/var/lib/lab/imgonly"
	cfg.Storages[3] = proxmoxtest.Storage{Name: "ct2", Type: proxmoxtest.StorageDir, Content: []string{"rootdir"}}
	return cfg
}

// serveImages stands in for the recorded web server, with files of the same sizes. The simulator takes zstd and lzo
// data as already unpacked.
func (p *player) serveImages() {
	image, raw := make([]byte, 196616), make([]byte, 4<<20)
	copy(image, proxmoxtest.QCOW2(4<<20))
	var gzipped bytes.Buffer
	packer := gzip.NewWriter(&gzipped)
	_, err := packer.Write(image)
	require.NoError(p.t, errors.Join(err, packer.Close()))
	bzipped, err := hex.DecodeString("425a68393141592653590af3f561000181c000c0800008200030cc0529a6a02d8205e2ee48a70a12015e7eac20") // as many zeros
	require.NoError(p.t, err)
	for name, data := range map[string][]byte{
		"img.qcow2": image, "img.qcow2.gz": gzipped.Bytes(), "img.qcow2.bz2": bzipped, "img.qcow2.zst": image,
		"img.qcow2.lzo": image, "img.qcow2.xz": make([]byte, 320), "img.raw.xz": make([]byte, 4896), "img.raw.zst": raw,
		"tiny.tar.gz": make([]byte, 1032101),
	} {
		p.cluster.ServeURL("http://127.0.0.1:8080/"+name, data)
	}
	p.actual["41b62c73e397e1685aaef5f7f100b6cc015cb6dcbc1df6ad9cb9a7291ce5fd47"] = fmt.Sprintf("%x", sha256.Sum256(raw))
}
