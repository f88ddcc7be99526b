package proxmox_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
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

// onRecording answers each path with the first reply that the real server gave under a note.
func onRecording(t *testing.T, file, note string) *proxmox.Client {
	client, mock := onMock(t)
	seen := map[string]bool{}
	for _, r := range recordedReplies(t, file) {
		if r.Note == note && !seen[r.Path] {
			seen[r.Path] = true
			mock.RegisterResponder(r.Method, mockRoot+r.Path, reasonReply(r.Status, r.Reason, r.text()))
		}
	}
	return client
}

func TestRecordedClusterRepliesDecode(t *testing.T) {
	client, ctx := onRecording(t, "types", "reply types"), t.Context()
	resources, err := client.Cluster.Resources(ctx, proxmox.ResourceOptions{})
	require.NoError(t, err)
	assert.Equal(t, proxmox.GuestResource{
		VMID: 371, Node: "pve1", Tags: []string{"b", "a"}, Pool: "p1", Known: true, Name: "123", State: "stopped", CPUs: 2,
		MemoryBytes: 2 << 30, DiskSize: disks.GiB,
	}, resources.Guests[0])
	assert.True(t, resources.Guests[2].Template)
	assert.Equal(t, proxmox.StorageResource{
		Name: "imgonly", Node: "pve1", Type: "dir", Content: []proxmox.Content{"images"}, Active: true, Known: true,
		Used: 17294630912, Total: 270553174016,
	}, resources.Storages[0])

	nodes, err := client.Nodes.List(ctx)
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(nodes[0].Fingerprint, "05:F6:D1"))
	nodes[0].Fingerprint = ""
	assert.Equal(t, resources.Nodes[0], nodes[0])
	assert.Equal(t, proxmox.NodeResource{
		Name: "pve1", State: "online", Online: true, Known: true, CPUs: 2, CPULoad: 1, UsedMemoryBytes: 3853885440,
		MemoryBytes: 25273536512, Uptime: 2155 * time.Second,
	}, nodes[0])

	status, err := client.Cluster.Status(ctx)
	require.NoError(t, err)
	assert.Equal(t, proxmox.ClusterStatus{Name: "lab", Quorate: true, Members: []proxmox.ClusterMember{
		{Name: "pve1", Online: true, Local: true, Addr: netip.MustParseAddr("10.99.0.1")},
		{Name: "pve2", Online: true, Addr: netip.MustParseAddr("10.99.0.2")},
	}}, status)

	node, err := client.Nodes.Status(ctx, "pve1")
	require.NoError(t, err)
	assert.Equal(t, "9.1.1", node.Version.String())
	assert.Equal(t, [3]float64{5.03, 4.13, 3.61}, node.LoadAverage)
	assert.Contains(t, node.CPUFlags, "avx2")
	assert.EqualValues(t, 25273536512, node.MemoryBytes)

	next, err := client.Cluster.NextID(ctx)
	require.NoError(t, err)
	assert.Equal(t, 100, next)
}

func TestRecordedStorageRepliesDecode(t *testing.T) {
	client, ctx := onRecording(t, "types", "reply types"), t.Context()
	storages, err := client.Storage.List(ctx, "pve1")
	require.NoError(t, err)
	assert.Equal(t, proxmox.StorageStatus{Name: "only2", Type: "dir", Content: []proxmox.Content{"images", "iso"}}, storages[2])
	local, err := client.Storage.Status(ctx, "pve1", "local")
	require.NoError(t, err)
	assert.Equal(t, storages[1], local)
	assert.Equal(t, disks.Size(80496840704), local.Free)

	config, err := client.Storage.Config(ctx, "only2")
	require.NoError(t, err)
	assert.Equal(t, []string{"pve2"}, config.Nodes)
	assert.Equal(t, "/srv/only2", config.Path)
	_, err = client.Storage.Config(ctx, "nope")
	assert.ErrorIs(t, err, proxmox.ErrNotFound)

	volumes, err := client.Storage.Volumes(ctx, "pve1", "local", proxmox.VolumeOptions{})
	require.NoError(t, err)
	want := proxmox.Volume{
		ID: "local:371/vm-371-disk-0.raw", Content: "images", Format: "raw", Size: disks.GiB, Used: 4096, VMID: 371,
		Created: time.Unix(1798199377, 0),
	}
	assert.Equal(t, []proxmox.Volume{want}, volumes)
	volume, err := client.Storage.Volume(ctx, "pve1", want.ID)
	require.NoError(t, err)
	want.Content, want.Created = "", time.Time{}
	assert.Equal(t, want, volume)
}

func TestMissingFiguresAreNotTakenForZero(t *testing.T) {
	fresh, err := onRecording(t, "types", "resources before the next status broadcast").
		Cluster.Resources(t.Context(), proxmox.ResourceOptions{Kind: proxmox.ResourceGuests})
	require.NoError(t, err)
	assert.Equal(t, proxmox.GuestResource{VMID: 372, Node: "pve2", State: "unknown"}, fresh.Guests[1])

	hidden, err := onRecording(t, "errors-auth", "token without privileges").Nodes.List(t.Context())
	require.NoError(t, err)
	assert.True(t, hidden[0].Online)
	assert.False(t, hidden[0].Known)
}

func TestANodeThatIsDownKeepsItsGuestsInTheListing(t *testing.T) {
	resources, err := onRecording(t, "node-offline", "pve2 offline").Cluster.Resources(t.Context(), proxmox.ResourceOptions{})
	require.NoError(t, err)
	assert.Equal(t, proxmox.NodeOffline, resources.Nodes[1].State)
	assert.False(t, resources.Nodes[1].Known)
	assert.Equal(t, proxmox.VMRef{Node: "pve2", ID: 411}, resources.Guests[0].Ref())
}

func TestVersionsOfEverySpellingCompare(t *testing.T) {
	for data, want := range map[string]string{
		`{"version":"7.4-3"}`: "7.4.3", `{"version":"9.0.0~8"}`: "9.0.0", `{"release":8.4}`: "8.4.0", `{"version":"8.4.14"}`: "8.4.14",
	} {
		client, mock := onMock(t)
		mock.RegisterNoResponder(dataReply(data))
		version, err := client.Version(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, version.String())
		assert.Equal(t, want >= "8.4", version.AtLeast(8, 4))
	}
}

func TestATokenWithoutPrivilegesStillTellsATakenIDFromAFreeOne(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		id, secret, err := c.AddToken()
		require.NoError(t, err)
		client := simtest.Client(t, c, proxmox.WithToken(id, secret))
		for vmid, want := range map[int]bool{9000: false, 9001: true} {
			free, err := client.Cluster.IDFree(t.Context(), vmid)
			require.NoError(t, err)
			assert.Equal(t, want, free)
		}
	})
}

func TestPermissionsFollowTheNearestEntry(t *testing.T) {
	client, mock := onMock(t)
	mock.RegisterNoResponder(dataReply(`{"/":{"Sys.Audit":0},"/vms":{"VM.Audit":1,"VM.Clone":"1"},"/vms/100":{"VM.Console":1}}`))
	held, err := client.Access.Permissions(t.Context(), "")
	require.NoError(t, err)
	for question, want := range map[[2]string]bool{
		{"/", "Sys.Audit"}: true, {"/nodes/pve1", "Sys.Audit"}: false, {"vms/101/", "VM.Clone"}: true,
		{"/vms/100", "VM.Console"}: true, {"/vms/100", "VM.Audit"}: false, {"/vms/1000", "VM.Console"}: false,
	} {
		assert.Equal(t, want, held.Has(question[0], question[1]), question)
	}
}

func TestAVolumeIsAllocatedCopiedAndDeleted(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		require.NoError(t, c.AddUser(proxmoxtest.User{Name: "root@pam", Password: "password"}))
		client, ctx := simtest.Client(t, c, proxmox.WithPassword("root@pam", "password")), t.Context()
		await := func(upid proxmox.UPID, err error) {
			require.NoError(t, err)
			_, err = client.Tasks.Wait(ctx, upid)
			require.NoError(t, err)
		}
		id, err := client.Storage.AllocateVolume(ctx, proxmox.Allocation{
			Node: "pve1", Storage: "local-lvm", VMID: 9999, Name: "vm-9999-data", Size: disks.GiB - 1,
		})
		require.NoError(t, err)
		_, err = simtest.Client(t, c).Storage.CopyVolume(ctx, "pve1", id, id, proxmox.CopyVolumeOptions{Node: "pve2"})
		assert.ErrorIs(t, err, proxmox.ErrRootOnly)
		await(client.Storage.CopyVolume(ctx, "pve1", id, id, proxmox.CopyVolumeOptions{Node: "pve2"}))
		await(client.Storage.DeleteVolume(ctx, "pve1", id))

		left := c.Leaks()
		require.Len(t, left, 1)
		assert.Equal(t, []any{"local-lvm:vm-9999-data", "pve2", int64(disks.GiB)}, []any{left[0].ID, left[0].Node, left[0].SizeBytes})
		_, err = client.Storage.Volume(ctx, "pve1", id)
		assert.ErrorIs(t, err, proxmox.ErrNotFound)
	})
}

func TestADownloadIsCheckedBeforeAndAfter(t *testing.T) {
	onFakeClock(t, withoutDelays(), func(t *testing.T, c *proxmoxtest.Cluster) {
		client, image := simtest.Client(t, c), proxmoxtest.QCOW2(1<<30)
		d := proxmox.Download{
			Node: "pve2", Storage: "local", Content: proxmox.ContentImport, Name: "debian 13.qcow2",
			URL: "https://images.test/debian.qcow2", Checksum: proxmox.Checksum(fmt.Sprintf("%x", sha256.Sum256(image))),
		}
		c.ServeURL(d.URL, image)
		download := func(d proxmox.Download) error {
			upid, err := client.Storage.Download(t.Context(), d)
			if err == nil {
				_, err = client.Tasks.Wait(t.Context(), upid)
			}
			return err
		}
		packed := d
		packed.URL += ".xz?signature=1"
		assert.ErrorContains(t, download(packed), "unpack the image yourself")
		packed.Content, packed.Name = proxmox.ContentISO, "debian.img"
		assert.ErrorContains(t, download(packed), "set Compression")
		assert.Empty(t, requestsTo(c, http.MethodPost, ""))

		remote, err := client.Storage.InspectDownload(t.Context(), d)
		require.NoError(t, err)
		assert.EqualValues(t, len(image), remote.Size)
		require.NoError(t, download(d))
		require.NoError(t, download(d), "with a checksum it can be repeated")
		id, err := d.Volume()
		require.NoError(t, err)
		_, stored := c.Volume("pve2", string(id))
		assert.True(t, stored, id)
		d.Checksum = ""
		assert.ErrorIs(t, download(d), proxmox.ErrExists)
	})
}

func TestAnInactiveVolumeIsNotMissing(t *testing.T) {
	client, mock := onMock(t)
	mock.RegisterNoResponder(reasonReply(500, "volume_size_info on 'san:vm-100-disk-0.qcow2' failed - no format", ""))
	mock.RegisterResponder(http.MethodGet, "=~/content\\?", dataReply(`[{"volid":"san:vm-100-disk-0.qcow2","approximate-size":4096}]`))
	volume, err := client.Storage.Volume(t.Context(), "pve1", "san:vm-100-disk-0.qcow2")
	require.NoError(t, err)
	assert.Equal(t, 4*disks.KiB, volume.Size)
	_, err = client.Storage.Volume(t.Context(), "pve1", "san:vm-100-disk-1.qcow2")
	assert.ErrorIs(t, err, proxmox.ErrNotFound)
}

func TestANodeHasItsArchitectureAndAStorageItsSparseOption(t *testing.T) {
	client, mock := onMock(t)
	mock.RegisterNoResponder(dataReply(`[{"type":"node","node":"a","host-arch":"aarch64"},{"type":"node","node":"b"}]`))
	resources, err := client.Cluster.Resources(t.Context(), proxmox.ResourceOptions{})
	require.NoError(t, err)
	assert.Equal(t, []proxmox.NodeResource{{Name: "a", Arch: "aarch64"}, {Name: "b"}}, resources.Nodes)

	mock.RegisterNoResponder(dataReply(`[{"storage":"a","type":"zfspool","sparse":1},{"storage":"b","type":"zfspool"}]`))
	configs, err := client.Storage.Configs(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []bool{true, false}, []bool{configs[0].Sparse(), configs[1].Sparse()})
}
