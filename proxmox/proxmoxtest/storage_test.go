package proxmoxtest_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestPlainRelayedUploadsDieUnderLoadAndDirectOnesDoNot(t *testing.T) {
	for via, survivors := range map[string]int{"pve1": 9, "pve2": 20} {
		inRig(t, func(t *testing.T, r rig) {
			var uploads sync.WaitGroup
			for i := range 20 {
				uploads.Go(func() {
					start := time.Now()
					if reply := r.via(via).upload("pve2", "cephfs", fmt.Sprintf("%d.iso", i), []byte("seed")); reply.err != nil {
						assert.ErrorIs(t, reply.err, io.EOF)
						assert.Equal(t, 5*time.Second, time.Since(start))
					}
				})
			}
			uploads.Wait()
			require.NoError(t, r.Idle(t.Context()))
			assert.Len(t, r.Leaks(), survivors)
			for _, task := range r.Tasks()[survivors:] {
				assert.Contains(t, task.ExitStatus, "failed to stat '/var/tmp/pveupload-")
			}
			assert.Equal(t, via == "pve1", len(r.Tasks()) > survivors)
		})
	}
}

const (
	rawUploadHead = "--b\r\nContent-Disposition: form-data; name=\"filename\"; filename=\"a.iso\"\r\n\r\n"
	rawUploadTail = "\r\n--b--"
)

// stream uploads in the one shape that is safe.
func (r rig) stream(file io.Reader, size int64, sha256 string) rigReply {
	body := io.MultiReader(strings.NewReader(rawUploadHead), file, strings.NewReader(rawUploadTail))
	return r.send("POST /nodes/pve1/storage/local/upload?content=iso&checksum-algorithm=sha256&checksum="+sha256,
		"multipart/form-data; boundary=b", body, size+int64(len(rawUploadHead+rawUploadTail)))
}

func TestAnUploadIsStoredByteForByte(t *testing.T) {
	cfg := proxmoxtest.Demo()
	cfg.Timing, cfg.InMemory = proxmoxtest.Timing{}, true
	r := newRig(t, cfg)
	pieces := []string{"\r", "\n", "\r\n\r\n", "-", "--b\r\n", "--b-x", "\x00", strings.Repeat("x", 4091)}
	for seed := range 60 {
		data := []byte(strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 40).Example(seed), ""))
		sum := fmt.Sprintf("%x", sha256.Sum256(data))
		require.Equal(t, "OK", r.exit(r.stream(bytes.NewReader(data), int64(len(data)), sum)))
		stored, _ := r.Volume("pve1", "local:iso/a.iso")
		require.Equal(t, data, stored.Data)
		require.Equal(t, sum, stored.SHA256)
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func sumOfZeros(size int64) string {
	hash := sha256.New()
	_, _ = io.CopyN(hash, zeros{}, size)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func TestALargeUploadIsHashedAndNotKept(t *testing.T) {
	const size = 24 << 20
	r, sum := newRig(t, proxmoxtest.Demo()), sumOfZeros(size)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	reply := r.stream(io.LimitReader(zeros{}, size), size, sum)
	runtime.ReadMemStats(&after)
	assert.Equal(t, "OK", r.exit(reply))
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/2))
	stored, _ := r.Volume("pve1", "local:iso/a.iso")
	assert.Equal(t, proxmoxtest.Volume{
		ID: "local:iso/a.iso", Node: "pve1", SizeBytes: size, Content: "iso", Format: "iso", SHA256: sum,
	}, stored)
}

func TestAFullStorageFailsTheUpload(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		assert.Contains(t, r.exit(r.upload("pve1", "local", "a.iso", make([]byte, 9000))), "No space left on device")
		assert.Empty(t, r.Leaks())
		assert.Equal(t, "can't upload to storage type 'rbd'", r.upload("pve1", "ceph", "a.iso", nil).reason)
	}, func(c *proxmoxtest.Config) { c.Storages[0].SizeBytes = 8192 })
}

func TestStorageTypesNameAndLinkTheirDisks(t *testing.T) {
	for kind, want := range map[proxmoxtest.StorageType]struct {
		allocated, linked string
		size              int64
	}{
		proxmoxtest.StorageDir:     {"200/vm-200-x.raw", "9000/base-9000-disk-0.raw/100/vm-100-disk-0.qcow2", 5 << 10},
		proxmoxtest.StorageNFS:     {"200/vm-200-x.raw", "9000/base-9000-disk-0.raw/100/vm-100-disk-0.qcow2", 5 << 10},
		proxmoxtest.StorageLVM:     {"vm-200-x", "", 4 << 20},
		proxmoxtest.StorageLVMThin: {"vm-200-x", "vm-100-disk-0", 4 << 20},
		proxmoxtest.StorageZFS:     {"vm-200-x", "base-9000-disk-0/vm-100-disk-0", 1 << 20},
		proxmoxtest.StorageRBD:     {"vm-200-x", "base-9000-disk-0/vm-100-disk-0", 1 << 20},
	} {
		inRig(t, func(t *testing.T, r rig) {
			const content = " /nodes/pve1/storage/ceph/content"
			allocate := []string{"vmid", "200", "size", "5", "filename", strings.TrimPrefix(want.allocated, "200/")}
			id := r.ok("POST"+content, allocate...).data
			assert.Equal(t, "ceph:"+want.allocated, id)
			assert.EqualValues(t, want.size, r.ok("GET"+content, "vmid", "200").rows("volid")[id]["size"])
			assert.Contains(t, r.call("POST"+content, allocate...).reason, "exists")
			_, seenElsewhere := r.Volume("pve2", "ceph:"+want.allocated)
			assert.Equal(t, kind == proxmoxtest.StorageNFS || kind == proxmoxtest.StorageRBD, seenElsewhere, kind)
			assert.Equal(t, "OK", r.exit(r.ok("DELETE"+content+"/"+want.allocated)))

			if clone := r.cloneTo("100"); want.linked == "" {
				assert.Contains(t, clone.reason, "Linked clone feature is not supported")
			} else {
				require.Equal(t, "OK", r.exit(clone))
				vm, _ := r.VM(100)
				assert.Equal(t, "ceph:"+want.linked+",size=2G", vm.Config["scsi0"])
				template, _ := r.VM(9000)
				base, _, _ := strings.Cut(template.Config["scsi0"], ",")
				status := r.exit(r.ok("DELETE" + content + "/" + base))
				assert.Equal(t, kind != proxmoxtest.StorageLVMThin, strings.Contains(status, "still in use by linked clones"), kind)
			}
			assert.Empty(t, r.Leaks())
		}, func(c *proxmoxtest.Config) { c.Storages[2].Type = kind })
	}
}

func TestABusyStorageLockTimesOut(t *testing.T) {
	for storage, want := range map[string]string{
		"ceph":      "cfs-lock 'storage-ceph' error: got lock request timeout",
		"local-lvm": "can't lock file '/var/lock/pve-manager/pve-storage-local-lvm' - got timeout",
	} {
		inRig(t, func(t *testing.T, r rig) {
			r.SetTiming(proxmoxtest.Timing{Allocate: 11 * time.Second})
			reasons := make(chan string)
			for _, name := range []string{"vm-100-a", "vm-100-b"} {
				go func() {
					reasons <- r.call("POST /nodes/pve1/storage/"+storage+"/content", "vmid", "100", "size", "1G", "filename", name).reason
				}()
			}
			assert.Equal(t, want, <-reasons)
			assert.Equal(t, "OK", <-reasons)
		})
	}
}

func TestLeaksAreWhatTheAPIMadeAndNoVMUses(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.AddVolume(proxmoxtest.Volume{ID: "cephfs:snippets/user.yaml", Data: []byte("#cloud-config")}))
		r.exit(r.cloneTo("100"))
		r.exit(r.upload("pve1", "local", "seed.iso", []byte("seed")))
		r.exit(r.via("pve2").upload("pve2", "local", "seed.iso", []byte("seed")))
		r.ok("PUT /nodes/pve1/qemu/100/config", "ide0", "local:iso/seed.iso,media=cdrom")
		require.Len(t, r.Leaks(), 1)
		assert.Equal(t, "pve2", r.Leaks()[0].Node)
		r.exit(r.ok("DELETE /nodes/pve1/qemu/100"))
		assert.Len(t, r.Leaks(), 2)
		assert.Len(t, r.Volumes(), 5)
	})
}

func TestOnlyRootCopiesAVolume(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.AddVolume(proxmoxtest.Volume{ID: "local:iso/a.iso", Node: "pve1", Data: []byte("data")}))
		const request = "POST /nodes/pve1/storage/local/content/iso/a.iso"
		assert.Equal(t, "Permission check failed (user != root@pam)", r.call(request, "target", "iso/b.iso").reason)
		require.NoError(t, r.AddUser(proxmoxtest.User{Name: "root@pam", Password: "pw"}))
		root := r.session(r.withHeader(http.Header{}).ok("POST /access/ticket", "username", "root@pam", "password", "pw"))
		assert.Equal(t, "OK", root.exit(root.ok(request, "target", "iso/b.iso", "target_node", "pve2")))
		copied, _ := r.Volume("pve2", "local:iso/b.iso")
		assert.Equal(t, "data", string(copied.Data))
	})
}

func TestADownloadGetsWhatTheTestServes(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		const url = "https://images.example/debian.qcow2"
		image := proxmoxtest.QCOW2(3 << 30)
		sum := fmt.Sprintf("%x", sha256.Sum256(image))
		download := func(content, name string, pairs ...string) string {
			return r.exit(r.ok("POST /nodes/pve2/storage/cephfs/download-url",
				append(pairs, "url", url, "content", content, "filename", name)...))
		}
		withSum := func(sum string) []string { return []string{"checksum", sum, "checksum-algorithm", "sha256"} }
		assert.Equal(t, "download failed: exit code 8", download("import", "a.qcow2"))
		assert.Contains(t, r.call("GET /nodes/pve1/query-url-metadata", "url", url).reason, "404 Not Found")

		r.ServeURL(url, image)
		assert.Equal(t, "debian.qcow2", r.ok("GET /nodes/pve1/query-url-metadata", "url", url).object()["filename"])
		assert.Contains(t, download("import", "a.qcow2", withSum("00")...), "checksum mismatch")
		assert.Contains(t, download("import", "a.vmdk"), "not in vmdk format")
		assert.Empty(t, r.Leaks())
		assert.Equal(t, "OK", download("import", "a.qcow2", withSum(sum)...))
		assert.EqualValues(t, 3<<30, r.ok("GET /nodes/pve1/storage/cephfs/content/import/a.qcow2").object()["size"])
		assert.Equal(t, "OK", download("import", "a.qcow2", withSum(sum)...))
		assert.Contains(t, download("import", "a.qcow2", withSum("00")...), "aborting")
		assert.Contains(t, download("import", "a.qcow2"), "refusing to override existing file")

		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, _ = packer.Write([]byte("unpacked"))
		require.NoError(t, packer.Close())
		r.ServeURL(url, packed.Bytes())
		assert.Equal(t, "decompression not supported for import", download("import", "b.raw", "compression", "gz"))
		assert.Equal(t, "OK", download("iso", "b.iso", "compression", "gz"))
		stored, _ := r.Volume("", "cephfs:iso/b.iso")
		assert.Equal(t, "unpacked", string(stored.Data))

		limited := r.granted(proxmoxtest.Grant{Path: "/storage", Role: "PVEDatastoreAdmin"})
		assert.Equal(t, 403, limited.call("POST /nodes/pve2/storage/cephfs/download-url", "url", url).status)
	})
}
