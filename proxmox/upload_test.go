package proxmox_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const uploadPath = "/nodes/*/storage/*/upload"

func fileData(name string) []byte { return bytes.Repeat([]byte(name), 300) }

func isoUpload(node, storage, name string) proxmox.Upload {
	data := fileData(name)
	return proxmox.Upload{
		Node: node, Storage: storage, Content: proxmox.ContentISO, Name: name, Body: bytes.NewReader(data), Size: int64(len(data)),
	}
}

// uploadBy uploads a file, checks that it arrived, and returns the route of the last attempt.
func uploadBy(t *testing.T, client *proxmox.Client, c *proxmoxtest.Cluster, u proxmox.Upload) (route proxmox.UploadRoute) {
	t.Helper()
	u.Progress = func(p proxmox.UploadProgress) { route = p.Route }
	id, err := client.Storage.Upload(t.Context(), u)
	if assert.NoError(t, err) {
		stored, _ := c.Volume(u.Node, string(id))
		assert.Equal(t, fileData(u.Name), stored.Data, id)
	}
	return route
}

func TestUploadHasTheOneShapeThatTheServerAlwaysTakes(t *testing.T) {
	client, mock := onMock(t)
	mock.RegisterResponder(http.MethodGet, mockRoot+"/nodes", dataReply(`[{"node":"pve1"}]`))
	mock.RegisterResponder(http.MethodGet, mockRoot+"/nodes/pve1/storage", dataReply(`[{"storage":"local","content":"iso"}]`))
	mock.RegisterResponder(http.MethodGet, mockRoot+"/nodes/pve1/storage/local/content", dataReply(`[{"volid":"local:iso\/a.iso"}]`))
	mock.RegisterResponder(http.MethodGet, `=~/nodes/pve1/tasks/`, dataReply(`{"status":"stopped","exitstatus":"OK"}`))
	mock.RegisterResponder(http.MethodPost, mockRoot+"/nodes/pve1/storage/local/upload", func(r *http.Request) (*http.Response, error) {
		boundary := strings.TrimPrefix(r.Header.Get("Content-Type"), "multipart/form-data; boundary=")
		assert.Regexp(t, `^\w+$`, boundary)
		head := make([]byte, 4096)
		n, _ := r.Body.Read(head)
		assert.Equal(t, "--"+boundary+"\r\n"+`Content-Disposition: form-data; name="filename"; filename="a.iso"`+
			"\r\nContent-Type: application/octet-stream\r\n\r\n", string(head[:n]), "the part's headers come in one piece")
		rest, _ := io.ReadAll(r.Body)
		assert.Equal(t, string(fileData("a.iso"))+"\r\n--"+boundary+"--", string(rest))
		assert.EqualValues(t, n+len(rest), r.ContentLength)
		assert.Empty(t, r.Header.Get("Expect"))
		assert.Equal(t, fmt.Sprintf("checksum=%x&checksum-algorithm=sha256&content=iso", sha256.Sum256(fileData("a.iso"))), r.URL.RawQuery)
		return dataReply(`"` + string(mockUPID) + `"`)(r)
	})
	id, err := client.Storage.Upload(t.Context(), isoUpload("pve1", "local", "a.iso"))
	require.NoError(t, err)
	assert.Equal(t, disks.VolumeID("local:iso/a.iso"), id)
}

func TestUploadReturnsTheNameThatWasStored(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		for name, want := range map[string]disks.VolumeID{
			"my seed (1).ISO": "local:iso/my_seed__1_.ISO", `C:\seeds\b.img`: "local:iso/b.img", "../../c.iso\r\n": "local:iso/c.iso",
			"é\"; x=\r\n.iso": "local:iso/____x___.iso",
		} {
			id, err := client.Storage.Upload(t.Context(), isoUpload("pve2", "local", name))
			require.NoError(t, err)
			assert.Equal(t, want, id)
			_, stored := c.Volume("pve2", string(want))
			assert.True(t, stored, want)
		}
		image := proxmoxtest.QCOW2(1 << 30)
		id, err := client.Storage.Upload(t.Context(), proxmox.Upload{
			Node: "pve2", Storage: "local", Content: proxmox.ContentImport, Name: "Debian.QCOW2",
			Body: bytes.NewReader(image), Size: int64(len(image)),
		})
		require.NoError(t, err)
		assert.Equal(t, disks.VolumeID("local:import/Debian.qcow2"), id)
	})
}

func TestUploadRefusesWhatIsWrongBeforeSendingAByte(t *testing.T) {
	cfg := withoutDelays()
	cfg.Version = proxmoxtest.Version84
	cfg.Storages = append(cfg.Storages,
		proxmoxtest.Storage{Name: "only3", Type: proxmoxtest.StorageDir, Content: []string{"iso"}, Nodes: []string{"pve3"}})
	onFakeClock(t, cfg, func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		for cause, edit := range map[string]func(*proxmox.Upload){
			"seed ISO":                  func(u *proxmox.Upload) { u.Content = proxmox.ContentSnippets },
			"cannot be uploaded":        func(u *proxmox.Upload) { u.Content = "" },
			"is import content":         func(u *proxmox.Upload) { u.Name = "a.qcow2" },
			"true format":               func(u *proxmox.Upload) { u.Content, u.Name = proxmox.ContentImport, "noble.img" },
			"unpack the image":          func(u *proxmox.Upload) { u.Content, u.Name = proxmox.ContentImport, "talos.raw.xz" },
			"only compressed":           func(u *proxmox.Upload) { u.Content, u.Name = proxmox.ContentContainerTemplate, "a.tar" },
			"starts with a dot":         func(u *proxmox.Upload) { u.Name = ".a.iso" },
			"longer than 255":           func(u *proxmox.Upload) { u.Name = strings.Repeat("a", 252) + ".iso" },
			"needs a name":              func(u *proxmox.Upload) { u.Name = "dir/" },
			"needs a Body":              func(u *proxmox.Upload) { u.Body = nil },
			"shorter than the Size":     func(u *proxmox.Upload) { u.Size++ },
			"the Size is 0":             func(u *proxmox.Upload) { u.Size = 0 },
			"digest in hex":             func(u *proxmox.Upload) { u.Checksum = "abc" },
			"has the length of md5":     func(u *proxmox.Upload) { u.Checksum = proxmox.Checksum("sha256:" + strings.Repeat("0", 32)) },
			"local-lvm takes no iso":    func(u *proxmox.Upload) { u.Storage = "local-lvm" },
			"name of the node is empty": func(u *proxmox.Upload) { u.Node = "" },
		} {
			u := isoUpload("pve2", "local", "a.iso")
			edit(&u)
			_, err := client.Storage.Upload(t.Context(), u)
			assert.ErrorIs(t, err, proxmox.ErrInvalid, cause)
			assert.ErrorContains(t, err, cause)
		}
		for u, want := range map[[2]string]proxmox.ObjectKind{
			{"pve2", "nope"}: proxmox.ObjectStorage, {"pve2", "only3"}: proxmox.ObjectStorage, {"pve9", "local"}: proxmox.ObjectNode,
		} {
			_, err := client.Storage.Upload(t.Context(), isoUpload(u[0], u[1], "a.iso"))
			assert.ErrorIs(t, err, proxmox.ErrNotFound)
			assert.Equal(t, want, errorDetail(t, err).Missing, err)
		}
		require.NoError(t, c.SetNodeDown("pve4", true))
		_, err := client.Storage.Upload(t.Context(), isoUpload("pve4", "cephfs", "a.iso"))
		assert.ErrorIs(t, err, proxmox.ErrNodeUnreachable)
		assert.Empty(t, requestsTo(c, http.MethodPost, ""))
	})
}

func TestUploadSendsTheCallersChecksumAndFailsWithIt(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		u := isoUpload("pve1", "local", "a.iso")
		u.Checksum = proxmox.Checksum(fmt.Sprintf("%X  a.iso\r\n", sha512.Sum512(fileData("a.iso"))))
		uploadBy(t, client, c, u)
		assert.Equal(t, "sha512", requestsTo(c, http.MethodPost, uploadPath)[0].Params.Get("checksum-algorithm"))

		u.Checksum = proxmox.Checksum("SHA-256:" + strings.Repeat("0", 64))
		id, err := client.Storage.Upload(t.Context(), u)
		assert.Empty(t, id, "the earlier file of that name proves nothing")
		assert.ErrorContains(t, err, "checksum mismatch")
		assert.NotErrorIs(t, err, proxmox.ErrConflict)
		assert.Len(t, requestsTo(c, http.MethodPost, uploadPath), 2)
	})
}

func TestUploadIsSentAgainAfterItWasCutOff(t *testing.T) {
	for _, fault := range []proxmoxtest.Fault{
		{DropRequest: true}, {DropReply: true}, {KillTask: true}, {Message: "got no worker upid - start worker failed"},
		{FailTask: "failed to stat '/var/tmp/pveupload-552653ccc87a9610876bad6cd9a80f88'"},
	} {
		onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
			require.NoError(t, c.AddVolume(proxmoxtest.Volume{ID: "local:iso/a.iso", Node: "pve2", Data: []byte("stale")}))
			client := simtest.Client(t, c)
			fault.Path, fault.Times = uploadPath, 2
			c.AddFault(fault)
			uploadBy(t, client, c, isoUpload("pve2", "local", "a.iso"))
			assert.Len(t, requestsTo(c, http.MethodPost, uploadPath), 3, "%+v", fault)
		})
	}
}

func TestUploadGivesUpAfterFiveAttempts(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		c.AddFault(proxmoxtest.Fault{Path: uploadPath, DropReply: true})
		_, err := simtest.Client(t, c).Storage.Upload(t.Context(), isoUpload("pve2", "local", "a.iso"))
		assert.ErrorIs(t, err, proxmox.ErrOutcomeUnknown, "although the name is listed")
		assert.Len(t, requestsTo(c, http.MethodPost, uploadPath), 5)
	})
}

func TestUploadFailsWhenTheTargetDoesNotListTheVolume(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		admin := simtest.Client(t, c)
		c.AddFault(proxmoxtest.Fault{Path: "/nodes/pve2/storage/cephfs/content", Nth: 1, Hook: func(proxmoxtest.Request) {
			_, err := admin.Storage.DeleteVolume(t.Context(), "pve1", "cephfs:iso/a.iso")
			assert.NoError(t, err)
		}})
		id, err := simtest.Client(t, c).Storage.Upload(t.Context(), isoUpload("pve2", "cephfs", "a.iso"))
		assert.Empty(t, id)
		assert.ErrorIs(t, err, proxmox.ErrNotFound)
		assert.ErrorContains(t, err, "does not list cephfs:iso/a.iso")
	})
}

func TestUploadWithoutThePrivilegeNamesIt(t *testing.T) {
	for name, fault := range map[string]*proxmoxtest.Fault{
		"403": nil, "400 without a body": {Status: http.StatusBadRequest, Message: "Bad Request"}, "hang-up": {DropRequest: true},
	} {
		onFakeClock(t, proxmoxtest.Demo(), func(t *testing.T, c *proxmoxtest.Cluster) {
			id, secret, err := c.AddToken(proxmoxtest.Grant{Path: "/storage/local", Privileges: []string{"Datastore.AllocateSpace"}})
			require.NoError(t, err)
			client := simtest.Client(t, c, proxmox.WithToken(id, secret), proxmox.WithRoundTripper(
				func(next http.RoundTripper) http.RoundTripper {
					return roundTripFunc(func(r *http.Request) (*http.Response, error) {
						resp, err := next.RoundTrip(r)
						if r.Method != http.MethodPost || fault == nil || err != nil {
							return resp, err
						}
						resp.Body.Close()
						if fault.DropRequest {
							return nil, io.EOF
						}
						return reasonReply(fault.Status, fault.Message, "")(r)
					})
				}))
			_, err = client.Storage.Upload(t.Context(), isoUpload("pve1", "local", "a.iso"))
			assert.ErrorContains(t, err, "Datastore.AllocateTemplate", name)
			assert.ErrorContains(t, err, "/storage/local", name)
			assert.Len(t, requestsTo(c, http.MethodPost, uploadPath), 1, name)
		})
	}
}

type readerAtFunc func(p []byte, off int64) (int, error)

func (f readerAtFunc) ReadAt(p []byte, off int64) (int, error) { return f(p, off) }

// zeroUpload is a file of zeros with its checksum, of which no byte is held anywhere.
func zeroUpload(size int64) proxmox.Upload {
	zeros := readerAtFunc(func(p []byte, _ int64) (int, error) {
		clear(p)
		return len(p), nil
	})
	hash := sha256.New()
	_, _ = io.Copy(hash, io.NewSectionReader(zeros, 0, size))
	u := isoUpload("pve1", "local", "zeros.iso")
	u.Body, u.Size, u.Checksum = zeros, size, proxmox.Checksum(fmt.Sprintf("%x", hash.Sum(nil)))
	return u
}

func TestUploadReportsProgressAndStopsWhenCancelled(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client := simtest.Client(t, c)
		u := zeroUpload(1 << 20)
		var sent []int64
		u.Progress = func(p proxmox.UploadProgress) {
			assert.Equal(t, u.Size, p.Total)
			sent = append(sent, p.Sent)
			time.Sleep(3 * time.Second) // in all, far longer than a silent connection is given
		}
		_, err := client.Storage.Upload(t.Context(), u)
		require.NoError(t, err)
		assert.IsIncreasing(t, sent)
		assert.Equal(t, []int64{0, u.Size}, []int64{sent[0], sent[len(sent)-1]})

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var last int64
		u.Name = "cancelled.iso"
		u.Progress = func(p proxmox.UploadProgress) {
			if last = p.Sent; last > 0 {
				cancel()
				time.Sleep(time.Millisecond)
			}
		}
		_, err = client.Storage.Upload(ctx, u)
		assert.ErrorIs(t, err, context.Canceled)
		assert.Less(t, last, u.Size/2)
		assert.Len(t, c.Tasks(), 1)
	})
}

func TestASourceThatFailsEndsTheUploadAtOnce(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		u, broken := zeroUpload(1<<20), errors.New("bad sector")
		u.Body = readerAtFunc(func(p []byte, off int64) (int, error) {
			if off > 100_000 && len(p) > 1 {
				return 0, broken
			}
			return len(p), nil
		})
		attempts := 0
		u.Progress = func(p proxmox.UploadProgress) { attempts = p.Attempt }
		_, err := simtest.Client(t, c).Storage.Upload(t.Context(), u)
		assert.ErrorIs(t, err, broken)
		assert.NotErrorIs(t, err, proxmox.ErrOutcomeUnknown)
		assert.Equal(t, 1, attempts)
	})
}

func TestUploadIsStreamed(t *testing.T) {
	client, _ := discardingServer(t)
	u := zeroUpload(32 << 20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := client.Storage.Upload(t.Context(), u)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(u.Size/4))
}
