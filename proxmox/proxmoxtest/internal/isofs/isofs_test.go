package isofs_test

import (
	"compress/gzip"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/isofs"
)

func load(t *testing.T, name string) []byte {
	file, err := os.Open("testdata/" + name + ".iso.gz")
	require.NoError(t, err)
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	require.NoError(t, err)
	image, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	return image
}

func TestTheImagesOfOtherToolsHaveTheNamesThatLinuxShows(t *testing.T) {
	long := []string{"meta-data", "network-config", "user-data"}
	for name, want := range map[string][]string{
		"diskfs": long, "joliet": long, "rock-ridge": long, "short-names": {"meta_dat", "network_", "user_dat"},
	} {
		label, files := isofs.Read(load(t, name))
		assert.Equal(t, "cidata", strings.ToLower(label), name)
		assert.Equal(t, want, slices.Sorted(maps.Keys(files)), name)
		assert.Equal(t, "#cloud-config\n", string(files[want[2]]), name)
	}
}

func TestADamagedImageIsReadWithoutAPanic(t *testing.T) {
	random, sound := rand.New(rand.NewPCG(1, 2)), load(t, "diskfs")
	const sector = 2048
	for range 500 {
		image := slices.Clone(sound[:len(sound)-random.IntN(2)*random.IntN(len(sound)/2)])
		for range 40 {
			at := (16+random.IntN(8))*sector + random.IntN(600)
			image[at%len(image)] = byte(random.IntN(256))
		}
		assert.NotPanics(t, func() { isofs.Read(image) })
	}
}
