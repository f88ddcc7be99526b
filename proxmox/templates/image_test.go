package templates

import (
	"bytes"
	"compress/gzip"
	"crypto/md5"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// rawDisk has one partition, and ends in zeros. The files in testdata hold it, since Go cannot write xz or bzip2.
func rawDisk() []byte {
	disk := make([]byte, 3<<20)
	disk[446+4] = 0x83
	binary.LittleEndian.PutUint32(disk[446+8:], 2048)
	binary.LittleEndian.PutUint32(disk[446+12:], 4096)
	copy(disk[510:], "\x55\xaa")
	copy(disk[1<<20:], "root")
	copy(disk[len(disk)-1<<17:], "end")
	return disk
}

func readFile(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data)
	_ = w.Close()
	return packed.Bytes()
}

func packedDisks(t *testing.T) map[string][]byte {
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	return map[string][]byte{
		"disk.raw.xz": readFile(t, "testdata/disk.raw.xz"), "disk.img.bz2": readFile(t, "testdata/disk.raw.bz2"),
		"disk.raw.gz": gzipped(rawDisk()), "disk.RAW.ZST": encoder.EncodeAll(rawDisk(), nil),
	}
}

func sha(data []byte) proxmox.Checksum {
	return proxmox.Checksum(fmt.Sprintf("%x", sha256.Sum256(data)))
}

func localImage(t *testing.T, name string, data []byte) Image {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return Image{Path: path, Checksum: sha(data)}
}

// prepared returns what would be uploaded, and checks that no temporary file stays.
func prepared(t *testing.T, i Image) ([]byte, disks.Format, error) {
	t.Helper()
	var f fieldErrors
	i = i.clean(&f)
	require.Empty(t, f)
	i.TempDir = t.TempDir()
	defer func() {
		left, err := os.ReadDir(i.TempDir)
		require.NoError(t, err)
		assert.Empty(t, left)
	}()
	file, err := i.prepare(t.Context())
	if err != nil {
		return nil, "", err
	}
	defer file.close()
	data, err := io.ReadAll(io.NewSectionReader(file, 0, file.size))
	require.NoError(t, err)
	if file.checksum != "" {
		assert.Equal(t, sha(data), file.checksum)
	}
	return data, file.format, nil
}

func TestEveryPackingUnpacksByURLAndByPath(t *testing.T) {
	files := packedDisks(t)
	files["download"], files["plain.img"] = files["disk.raw.xz"], rawDisk()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".gz") {
			w.Header().Set("Content-Encoding", "gzip")
		}
		_, _ = w.Write(files[r.URL.Path[1:]])
	}))
	defer server.Close()
	for name, data := range files {
		for _, image := range []Image{localImage(t, name, data), {URL: server.URL + "/" + name + "?token=1", Checksum: sha(data)}} {
			var last Transfer
			image.Progress = func(t Transfer) { last = t }
			got, format, err := prepared(t, image)
			require.NoError(t, err, name)
			assert.True(t, bytes.Equal(rawDisk(), got), name)
			assert.Equal(t, disks.FormatRaw, format)
			assert.EqualValues(t, len(data), last.Done)
		}
	}
}

func TestAPackedFileThatIsCutShortIsRefusedEvenWithItsOwnChecksum(t *testing.T) {
	for name, data := range packedDisks(t) {
		for _, n := range []int{0, 3, 12, 30, len(data) / 2, len(data) - 12, len(data) - 4, len(data) - 1} {
			_, _, err := prepared(t, localImage(t, name, data[:n]))
			assert.ErrorIs(t, err, ErrBadImage, "%s, %d of %d bytes", name, n, len(data))
		}
	}
}

func TestTheContentDecidesTheFormatOrTheRefusal(t *testing.T) {
	qcow2With := func(offset int, value byte) []byte {
		image := proxmoxtest.QCOW2(1 << 30)
		image[offset] = value
		return image
	}
	gpt := make([]byte, 1<<20)
	copy(gpt[512:], "EFI PART")
	binary.LittleEndian.PutUint64(gpt[512+32:], 2047)
	for _, test := range []struct {
		name string
		data []byte
		want string
	}{
		{"ubuntu.img", proxmoxtest.QCOW2(1 << 30), "^qcow2$"},
		{"wrong.raw", proxmoxtest.QCOW2(1 << 30), "^qcow2$"},
		{"coreos.qcow2.gz", gzipped(proxmoxtest.QCOW2(1 << 30)), "^qcow2$"},
		{"a.vmdk", []byte("KDMV\x01"), "^vmdk$"},
		{"gpt.img", gpt, "^raw$"},
		{"gpt.img", gpt[:len(gpt)-512], "cut short"},
		{"mbr.img", rawDisk()[:2<<20], "cut short"},
		{"packed.raw", gzipped(rawDisk()), "named .raw, but is packed with gz"},
		{"plain.raw.xz", rawDisk(), "not packed"},
		{"twice.gz", gzipped(gzipped(rawDisk())), "packed twice"},
		{"a.tar.gz", gzipped(append(make([]byte, 257), "ustar"...)), "tar archive"},
		{"a.img", []byte("<!DOCTYPE html><title>Sign in</title>"), "web page"},
		{"a.qcow2", make([]byte, 4096), "neither that format"},
		{"a.raw", nil, "empty"},
		{"a.qcow2", qcow2With(15, 1), "backing file"},
		{"a.qcow2", qcow2With(35, 1), "encrypted"},
		{"a.qcow2", qcow2With(79, qcow2ExternalData), "in another file"},
		{"a.qcow2", qcow2With(79, qcow2Corrupt), "corrupt"},
		{"a.qcow2", proxmoxtest.QCOW2(1 << 30)[:50], "cut short"},
	} {
		_, format, err := prepared(t, localImage(t, test.name, test.data))
		got := string(format)
		if err != nil {
			assert.ErrorIs(t, err, ErrBadImage)
			assert.True(t, provision.IsPermanent(err))
			got = err.Error()
		}
		assert.Regexp(t, test.want, got, test.name)
	}
}

func TestDamageIsReportedAsAWrongChecksum(t *testing.T) {
	for name, data := range packedDisks(t) {
		image := localImage(t, name, data[:len(data)/2])
		image.Checksum = sha(data)
		_, _, err := prepared(t, image)
		assert.ErrorContains(t, err, "not "+string(sha(data)), name)
	}
}

func TestMaxSizeLimitsEachStage(t *testing.T) {
	for want, image := range map[string]Image{
		"it is more":       localImage(t, "a.raw", rawDisk()),
		"unpacks to more":  localImage(t, "a.raw.gz", gzipped(rawDisk())),
		"converts to more": localImage(t, "a.qcow2", proxmoxtest.QCOW2(3<<20)),
	} {
		image.Raw, image.MaxSize = true, 3*disks.MiB
		_, _, err := prepared(t, image)
		require.NoError(t, err)
		image.MaxSize--
		_, _, err = prepared(t, image)
		assert.ErrorContains(t, err, want)
	}
}

func TestQEMUsOwnImagesPassConvertExactlyAndAreRefusedWhenCut(t *testing.T) {
	if _, err := exec.LookPath("qemu-img"); err != nil {
		t.Skip("this needs qemu-img")
	}
	disk := append(rawDisk(), make([]byte, 1536)...)
	random := rand.NewChaCha8([32]byte{})
	_, _ = random.Read(disk[2<<20:][:200_000])
	_, _ = random.Read(disk[len(disk)-700:])
	source := localImage(t, "disk.raw", disk).Path
	for _, options := range []string{
		"", "-c", "-o compat=0.10", "-c -o compression_type=zstd", "-o cluster_size=512", "-c -o cluster_size=2M",
		"-o preallocation=metadata", "-o extended_l2=on",
	} {
		t.Run(options, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "disk.qcow2")
			args := slices.Concat([]string{"convert", "-O", "qcow2"}, strings.Fields(options), []string{source, path})
			out, err := exec.CommandContext(t.Context(), "qemu-img", args...).CombinedOutput()
			require.NoError(t, err, "%s", out)
			data := readFile(t, path)
			image := localImage(t, "disk.qcow2", data)
			_, format, err := prepared(t, image)
			require.NoError(t, err)
			assert.Equal(t, disks.FormatQCOW2, format)

			image.Raw = true
			raw, format, err := prepared(t, image)
			if strings.Contains(options, "extended_l2") {
				assert.ErrorContains(t, err, "qemu-img convert")
			} else {
				require.NoError(t, err)
				assert.Equal(t, disks.FormatRaw, format)
				assert.True(t, bytes.Equal(disk, raw))
			}
			for _, n := range []int{600, len(data) / 3, len(data) * 2 / 3} {
				_, _, err = prepared(t, localImage(t, "disk.qcow2", data[:n]))
				assert.ErrorContains(t, err, "cut short", "%d of %d bytes", n, len(data))
			}
		})
	}
}

func TestADamagedQCOW2HeaderNeverPanics(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	file, err := newScratchFile(t.TempDir())
	require.NoError(t, err)
	defer file.close()
	refused := 0
	for range 500 {
		data := append(proxmoxtest.QCOW2(1<<20), make([]byte, 2048)...)
		data[23], data[39], data[46], data[512+6] = 9, 4, 2, 4 // small clusters, and tables at 512 and 1024
		for range 3 {
			data[[]int{20, 512, 1024}[random.IntN(3)]+random.IntN(60)] = byte(random.Uint32())
		}
		_, err := file.WriteAt(data, 0)
		require.NoError(t, err)
		file.size = int64(len(data))
		if err := checkQCOW2(t.Context(), file); err != nil {
			require.ErrorIs(t, err, ErrBadImage)
			refused++
		}
	}
	assert.Greater(t, refused, 100)
}

func TestAFailedDownloadNamesNoSecretAndSaysWhetherToRetry(t *testing.T) {
	var status atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "5000")
		w.WriteHeader(int(status.Load()))
		_, _ = w.Write(gzipped(rawDisk())[:100])
	}))
	image := Image{URL: strings.Replace(server.URL, "//", "//me:s3cret@", 1) + "/a.raw.gz?sig=s3cret", Checksum: sha(nil)}
	for code, permanent := range map[int]bool{http.StatusOK: false, http.StatusBadGateway: false, http.StatusNotFound: true} {
		status.Store(int64(code))
		_, _, err := prepared(t, image)
		require.Error(t, err)
		assert.Equal(t, permanent, provision.IsPermanent(err), err)
		assert.NotContains(t, err.Error(), "s3cret")
	}
	server.Close()
	_, _, err := prepared(t, image)
	assert.NotContains(t, fmt.Sprintf("%v %+v %#[2]v", err, Spec{Image: image}), "s3cret")
}

func TestChecksumFilesAsVendorsWriteThem(t *testing.T) {
	data := []byte("image")
	fill := strings.NewReplacer("<256>", string(sha(data)), "<UP>", strings.ToUpper(string(sha(data))), "<other>", string(sha(nil)),
		"<512>", fmt.Sprintf("%x", sha512.Sum512(data)), "<md5>", fmt.Sprintf("%x", md5.Sum(data))).Replace
	for text, want := range map[string]string{
		"<other>  a.img.manifest\n<256>  a.img\n": "<256>",
		"<256> *a.img": "<256>",
		"\ufeff<UP>\ta.img \r\n<other>  b.img\r\n":                "<256>",
		"<other>  b.img\r<256>  ./a.img\r":                        "<256>",
		"<256>  _out/a.img\n":                                     "<256>",
		"<other>  old/a.img\n<256>  a.img\n":                      "<256>",
		"<512>\n":                                                 "<512>",
		"<256>  -\n":                                              "<256>",
		"SHA2-256(a.img)= <256>\n":                                "<256>",
		"SHA3-256 (a.img) = <other>\nSHA256 (a.img)=<UP>":         "<256>",
		"# MD5 HASH\n<md5>  a.img\n# SHA512 HASH\n<512>  a.img\n": "<512>",
		"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n# a.img: 5 bytes\nSHA256 (a.img) = <256>\n" +
			"-----BEGIN PGP SIGNATURE-----\n\niQIzBAEBCAAdFiEE\n=abcd\n-----END PGP SIGNATURE-----\n": "<256>",
		"<256>  b.img\n":                     `none for "a.img"`,
		"<256>\n<other>  b.img\n":            `none for "a.img"`,
		"<html>Not found</html>":             "has 0 checksums",
		"<256>  x/a.img\n<other>  y/a.img\n": "different checksums",
		"\xff\xfea\x00b\x00":                 "not UTF-8",
	} {
		sum, err := findChecksum(fill(text), "a.img")
		if strings.HasPrefix(want, "<") {
			require.NoError(t, err, text)
			assert.Equal(t, fill(want), string(sum), text)
		} else {
			assert.ErrorContains(t, err, want, text)
		}
	}
}

func TestAMistypedURLIsNotTakenForAPathAndNamesNoSecret(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, url := range []string{"htps://me:s3cret@vendor.example/SUMS?sig=s3cret", "https://me:s3cret%@vendor.example/SUMS"} {
			for _, image := range []Image{{Path: url}, {URL: w.release(1).Image.URL, ChecksumFile: url}} {
				_, err := w.manager().Ensure(w.ctx, Spec{Name: "os", Image: image})
				require.ErrorContains(w, err, "URL")
				assert.NotContains(w, err.Error(), "s3cret")
			}
		}
	})
}
