package cloudinit_test

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kdomanski/iso9660"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pvekit/pvekit/cloudinit"
)

const sector = 2048

func iso(t testing.TB, seed cloudinit.Seed) []byte {
	t.Helper()
	image, err := seed.ISO()
	require.NoError(t, err)
	return image
}

func filesOf(seed cloudinit.Seed) map[string][]byte {
	files := map[string][]byte{"user-data": seed.UserData, "meta-data": seed.MetaData, "vendor-data": seed.VendorData}
	if seed.NetworkConfig != nil {
		files["network-config"] = seed.NetworkConfig
	}
	return files
}

func libraryISO(t testing.TB, files map[string][]byte, label string, out io.Writer) {
	w, err := iso9660.NewWriter()
	require.NoError(t, err)
	for name, data := range files {
		require.NoError(t, w.AddFile(bytes.NewReader(data), name))
	}
	require.NoError(t, w.WriteTo(out, label))
	require.NoError(t, w.Cleanup())
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("needs %s, which .ci/setup/cloudinit.sh installs", program)
	}
	out, err := exec.CommandContext(t.Context(), program, args...).Output()
	require.NoError(t, err, "%s %s", program, args)
	return string(out)
}

func TestAnySeedIsReadBack(t *testing.T) {
	file := rapid.Custom(func(t *rapid.T) []byte {
		size := rapid.SampledFrom([]int{0, 1, sector - 1, sector, sector + 1, 3 * sector}).Draw(t, "size")
		return append([]byte(nil), bytes.Repeat([]byte{rapid.Byte().Draw(t, "fill")}, size)...)
	})
	for i := range 200 {
		f := rapid.SliceOfN(file, 4, 4).Example(i)
		want := cloudinit.Seed{UserData: f[0], MetaData: f[1], NetworkConfig: f[2], VendorData: f[3]}
		got, err := cloudinit.ReadISO(iso(t, want))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestISONeedsNoTemporaryDirectory(t *testing.T) {
	want := iso(t, fullSeed(t))
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	assert.Equal(t, want, iso(t, fullSeed(t)))
}

func TestISOHasASpacePaddedLabelAndPathTables(t *testing.T) {
	image := iso(t, cloudinit.Seed{})
	primary := image[16*sector:]
	assert.Equal(t, strings.Repeat(" ", 32)+"cidata"+strings.Repeat(" ", 26), string(primary[8:72]), "no system name, and no NULs")
	assert.Equal(t, "\xffCD001", string(image[17*sector:][:6]), "no Joliet descriptor, which has hidden seeds from Talos")

	var body iso9660.PrimaryVolumeDescriptorBody
	require.NoError(t, body.UnmarshalBinary(primary))
	root := byte(body.RootDirectoryEntry.ExtentLocation)
	assert.Equal(t, []byte{1, 0, root, 0, 0, 0, 1, 0, 0, 0}, image[body.TypeLPathTableLoc*sector:][:body.PathTableSize])
	assert.Equal(t, []byte{1, 0, 0, 0, 0, root, 0, 1, 0, 0}, image[body.TypeMPathTableLoc*sector:][:body.PathTableSize])
}

func TestIndependentReadersAcceptTheImage(t *testing.T) {
	large := fullSeed(t)
	large.UserData = bytes.Repeat([]byte{0, 0xff, 7}, 400_000)
	for name, seed := range map[string]cloudinit.Seed{"empty": {}, "typical": fullSeed(t), "large": large} {
		path := filepath.Join(t.TempDir(), "seed.iso")
		require.NoError(t, os.WriteFile(path, iso(t, seed), 0o600))
		t.Run(name+"/blkid", func(t *testing.T) {
			assert.Subset(t, strings.Fields(run(t, "blkid", "-p", "-o", "export", path)), []string{"LABEL=cidata", "TYPE=iso9660"})
		})
		t.Run(name+"/isoinfo", func(t *testing.T) {
			assert.Contains(t, run(t, "isoinfo", "-d", "-i", path), "Volume id: cidata\n")
			assert.Contains(t, run(t, "isoinfo", "-p", "-i", path), "Path table starts at block 18, size 10")
			assert.Len(t, strings.Fields(run(t, "isoinfo", "-f", "-i", path)), len(filesOf(seed)))
			for file, want := range filesOf(seed) {
				assert.Equal(t, string(want), run(t, "isoinfo", "-x", "/"+file+";1", "-i", path), file)
			}
		})
		t.Run(name+"/bsdtar", func(t *testing.T) {
			dir := t.TempDir()
			run(t, "bsdtar", "-xf", path, "-C", dir) // it exits 0 even when it finds nothing
			for file, want := range filesOf(seed) {
				got, err := os.ReadFile(filepath.Join(dir, file))
				require.NoError(t, err)
				assert.Equal(t, string(want), string(got), file)
			}
		})
	}
}

func TestReadISOReadsOtherWriters(t *testing.T) {
	want := fullSeed(t)
	check := func(t *testing.T, image []byte) {
		got, err := cloudinit.ReadISO(image)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	t.Run("library", func(t *testing.T) {
		var image bytes.Buffer
		libraryISO(t, filesOf(want), "CIDATA", &image)
		check(t, image.Bytes())
	})
	t.Run("genisoimage", func(t *testing.T) {
		dir := t.TempDir()
		for name, data := range filesOf(want) {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		}
		check(t, []byte(run(t, "genisoimage", "-quiet", "-iso-level", "3", "-J", "-R", "-V", "cidata", dir))) // as Proxmox does
		check(t, []byte(run(t, "genisoimage", "-quiet", "-J", "-r", "-V", "cidata", dir)))
	})
}

func TestReadISOSaysWhyAnImageIsNoSeed(t *testing.T) {
	good := iso(t, fullSeed(t))
	for want, image := range map[string][]byte{
		"not an ISO":       []byte(header),
		`label "config"`:   bytes.Replace(good, []byte("cidata"), []byte("config"), 1),
		"has no meta-data": bytes.Replace(good, []byte("meta-data;1"), []byte("meta_data;1"), 1),
		"cut short":        good[:len(good)-sector],
	} {
		_, err := cloudinit.ReadISO(image)
		assert.ErrorContains(t, err, want)
	}
}

func TestISORefusesMoreThanTheLimit(t *testing.T) {
	half := make([]byte, cloudinit.MaxSeedBytes/2+1)
	_, err := cloudinit.Seed{UserData: half, VendorData: half}.ISO()
	assert.ErrorContains(t, err, "64 MiB")
}

// The fuzzer gets the two places that hold structure, since it would waste its time on a whole image's padding.
func FuzzReadISO(f *testing.F) {
	good := iso(f, fullSeed(f))
	f.Add(good[16*sector:][:190], good[20*sector:][:300], uint16(0))
	f.Add([]byte{}, []byte{34, 32: 255}, uint16(sector))
	f.Fuzz(func(t *testing.T, primary, root []byte, cut uint16) {
		image := bytes.Clone(good)
		copy(image[16*sector:], primary)
		copy(image[20*sector:], root)
		end := max(0, len(image)-int(cut))
		seed, err := cloudinit.ReadISO(image[:end:end])
		if err == nil {
			again, err := cloudinit.ReadISO(iso(t, seed))
			require.NoError(t, err)
			require.Equal(t, seed, again)
		}
	})
}

// BenchmarkISO builds one seed in memory, and with the library's own writer, which stages the files on disk.
func BenchmarkISO(b *testing.B) {
	seed := fullSeed(b)
	b.Run("pvekit", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if _, err := seed.ISO(); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("library", func(b *testing.B) {
		b.ReportAllocs()
		files := filesOf(seed)
		for b.Loop() {
			libraryISO(b, files, "cidata", bytes.NewBuffer(make([]byte, 0, 24*sector)))
		}
	})
}

func BenchmarkRenderSeed(b *testing.B) {
	config, meta, network := fullConfig(b), fullMetaData(), fullNetwork(2)
	b.ReportAllocs()
	for b.Loop() {
		iso(b, cloudinit.Seed{UserData: render(b, config), MetaData: render(b, meta), NetworkConfig: render(b, network)})
	}
}
