package proxmoxtest_test

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"go/build"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestTheSimulatorSharesNoCodeWithTheClient(t *testing.T) {
	folders, err := filepath.Glob("internal/*")
	require.NoError(t, err)
	for _, folder := range append(folders, ".") {
		pkg, err := build.ImportDir(folder, 0)
		require.NoError(t, err)
		for _, path := range pkg.Imports {
			assert.True(t, !strings.Contains(path, "/pvekit/") || strings.Contains(path, "/proxmoxtest/"), path)
		}
	}
}

func TestABadConfigIsRefusedByName(t *testing.T) {
	for want, edit := range map[string]func(*proxmoxtest.Config){
		`unknown version "7.4"`:         func(c *proxmoxtest.Config) { c.Version = "7.4" },
		"has no nodes":                  func(c *proxmoxtest.Config) { c.Nodes = nil },
		"node pve1 is listed twice":     func(c *proxmoxtest.Config) { c.Nodes[1].Name = "pve1" },
		`"a b" is not a valid node`:     func(c *proxmoxtest.Config) { c.Nodes[1].Name = "a b" },
		`lvmthin cannot hold "iso"`:     func(c *proxmoxtest.Config) { c.Storages[1].Content = []string{"iso"} },
		`unknown type "tape"`:           func(c *proxmoxtest.Config) { c.Storages[1].Type = "tape" },
		"no such cluster node 'pve9'":   func(c *proxmoxtest.Config) { c.Storages[0].Nodes = []string{"pve9"} },
		"so name a node that has it":    func(c *proxmoxtest.Config) { c.Volumes = []proxmoxtest.Volume{{ID: "local:iso/a.iso"}} },
		"storage 'ceph' does not exist": func(c *proxmoxtest.Config) { c.Storages = c.Storages[:2] },
	} {
		cfg := proxmoxtest.Demo()
		edit(&cfg)
		_, err := proxmoxtest.Start(cfg)
		assert.ErrorContains(t, err, want)
	}
}

// shownBy connects to a node without verifying it, and returns the fingerprint of its certificate.
func shownBy(t *testing.T, r rig, node string) string {
	client := r.HTTPClient()
	client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	resp, err := client.Get(r.NodeURL(node) + "/")
	require.NoError(t, err)
	defer resp.Body.Close()
	return strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(resp.TLS.PeerCertificates[0].Raw)), " ", ":")
}

func TestEachNodeListensOnLoopbackWithItsOwnCertificate(t *testing.T) {
	for _, separate := range []bool{false, true} {
		cfg := proxmoxtest.Demo()
		cfg.SeparatePorts = separate
		r, seen := newRig(t, cfg), map[string]bool{}
		env, err := r.Env()
		require.NoError(t, err)
		first, _ := url.Parse(r.URL())
		for _, node := range cfg.Nodes {
			status := r.via(node.Name).ok("GET /cluster/status").rows("id")["node/"+node.Name]
			assert.EqualValues(t, 1, status["local"])
			shown := shownBy(t, r, node.Name)
			seen[shown] = true
			assert.Equal(t, shown, r.ok("GET /nodes").rows("node")[node.Name]["ssl_fingerprint"])
			assert.Equal(t, shown, r.Fingerprint(node.Name))
			assert.True(t, strings.HasPrefix(r.NodeURL(node.Name), "https://127.0.0."))
			if discovered := fmt.Sprintf("https://%s:%s", status["ip"], first.Port()); discovered != r.NodeURL(node.Name) {
				assert.Contains(t, env[len(env)-1], node.Name+"="+r.NodeURL(node.Name))
			} else {
				assert.True(t, !separate || node.Name == "pve1")
			}
		}
		assert.Len(t, seen, 4)
	}
}

func TestACertificateCanBeRenewedOrForged(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		before := r.Fingerprint("pve2")
		require.NoError(t, r.RenewCertificate("pve2"))
		assert.NotEqual(t, before, r.Fingerprint("pve2"))
		assert.Equal(t, r.Fingerprint("pve2"), shownBy(t, r, "pve2"))
		r.via("pve2").ok("GET /version")

		require.NoError(t, r.Impersonate("pve2"))
		assert.NotEqual(t, r.Fingerprint("pve2"), shownBy(t, r, "pve2"))
		assert.ErrorContains(t, r.via("pve2").call("GET /version").err, "unknown authority")
	})
}

func TestANodeOutOfReachIsStillServedThroughAnother(t *testing.T) {
	check := func(t *testing.T, r rig) {
		r.client.Timeout = 5 * time.Second
		require.NoError(t, r.SetNodeReach("pve2", proxmoxtest.ReachRefused))
		assert.ErrorContains(t, r.via("pve2").call("GET /version").err, "refused")
		r.ok("GET /nodes/pve2/status")
		require.NoError(t, r.SetNodeReach("pve2", proxmoxtest.ReachOpen))
		r.via("pve2").ok("GET /version")

		require.NoError(t, r.SetNodeReach("pve2", proxmoxtest.ReachSilent))
		r.client.Timeout = 50 * time.Millisecond
		assert.True(t, os.IsTimeout(r.via("pve2").call("GET /version").err))
		assert.Error(t, r.SetNodeReach("pve9", proxmoxtest.ReachOpen))
	}
	inRig(t, check)
	check(t, newRig(t, proxmoxtest.Demo()))
}

func TestADeadNodeLosesItsTasksAndKeepsItsListingForFiveMinutes(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.AddVM(proxmoxtest.VM{VMID: 100, Node: "pve2", Running: true}))
		r.RefreshStatistics()
		upload := r.via("pve2").upload("pve2", "local", "a.iso", []byte("data"))
		require.NoError(t, r.SetNodeDown("pve2", true))

		assert.Equal(t, "No route to host", r.call("GET /nodes/pve2/qemu").reason)
		assert.Equal(t, "offline", r.resource("node/pve2")["status"])
		assert.Equal(t, "running", r.resource("qemu/100")["status"])
		time.Sleep(6 * time.Minute)
		assert.Equal(t, "unknown", r.resource("qemu/100")["status"])
		assert.Equal(t, "unknown", r.resource("storage/pve2/local")["status"])

		require.NoError(t, r.SetNodeDown("pve2", false))
		assert.Equal(t, "unexpected status", r.via("pve2").exit(upload))
		assert.Equal(t, "stopped", r.ok("GET /nodes/pve2/qemu/100/status/current").object()["status"])
	})
}

func TestWithoutQuorumTheClusterIsReadOnly(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		readOnly := func() {
			assert.EqualValues(t, 0, r.ok("GET /cluster/status").rows("id")["cluster"]["quorate"])
			assert.Contains(t, r.call("POST /nodes/pve1/qemu", "vmid", "100").reason, "quorum")
			assert.Equal(t, "cfs-lock 'storage-ceph' error: no quorum!",
				r.call("POST /nodes/pve1/storage/ceph/content", "vmid", "100", "filename", "vm-100-x", "size", "1G").reason)
			r.ok("GET /nodes/pve1/qemu/9000/config")
		}
		r.SetQuorumLost(true)
		readOnly()
		r.SetQuorumLost(false)
		require.NoError(t, r.SetNodeDown("pve4", true))
		assert.Equal(t, "OK", r.exit(r.cloneTo("200")))
		require.NoError(t, r.SetNodeDown("pve3", true))
		readOnly()
	})
}

func TestListedNamesLagAndOutliveTheirVM(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		assert.Equal(t, "debian-13", r.resource("qemu/9000")["name"])
		r.exit(r.cloneTo("100", "name", "first"))
		assert.NotContains(t, r.resource("qemu/100"), "name")
		assert.Equal(t, "debian-13", r.resource("qemu/100")["tags"], "tags are fresh")
		time.Sleep(8 * time.Second)
		assert.Equal(t, "first", r.resource("qemu/100")["name"])
		assert.NotContains(t, r.resource("qemu/100"), "name", "it comes and goes")
		time.Sleep(2 * time.Second)

		r.exit(r.ok("DELETE /nodes/pve1/qemu/100"))
		assert.Nil(t, r.resource("qemu/100"))
		r.exit(r.cloneTo("100", "name", "second"))
		assert.Equal(t, "first", r.resource("qemu/100")["name"])
		time.Sleep(10 * time.Second)
		assert.Equal(t, "second", r.resource("qemu/100")["name"])

		r.SetTiming(proxmoxtest.Timing{Statistics: -1})
		r.ok("PUT /nodes/pve1/qemu/100/config", "name", "third")
		assert.Equal(t, "third", r.resource("qemu/100")["name"])
	})
}

func TestTheResourceListFollowsEveryChangeBetweenTwoReads(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		blind := r.granted()
		require.NotNil(t, r.resource("qemu/9000"))
		assert.Nil(t, blind.resource("qemu/9000"))
		assert.Nil(t, r.resource("qemu/100"))
		r.cloneTo("100")
		time.Sleep(100 * time.Millisecond)
		assert.Equal(t, "clone", r.resource("qemu/100")["lock"])
		time.Sleep(2 * time.Second)
		assert.NotContains(t, r.resource("qemu/100"), "lock", "a task changed it")
		require.NoError(t, r.SetVMConfig(100, "tags", "new"))
		assert.Equal(t, "new", r.resource("qemu/100")["tags"], "the test changed it")
	})
}

func TestTheVersionsDiffer(t *testing.T) {
	for version, zone := range map[proxmoxtest.Version]string{
		proxmoxtest.Version84: "sdn/pve1/localnetwork", proxmoxtest.Version91: "network/pve1/zone/localnetwork",
	} {
		inRig(t, func(t *testing.T, r rig) {
			assert.EqualValues(t, version, r.ok("GET /version").object()["release"])
			assert.NotNil(t, r.resource(zone))
			_, _, err := r.AddToken(proxmoxtest.Grant{Path: "/", Privileges: []string{"VM.Monitor"}})
			assert.Equal(t, version == proxmoxtest.Version84, err == nil)
		}, func(c *proxmoxtest.Config) { c.Version = version })
	}
}

func TestASingleNodeIsStandalone(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		rows := r.ok("GET /cluster/status").rows("id")
		require.Len(t, rows, 1)
		assert.EqualValues(t, 0, rows["node/pve1"]["nodeid"])
	}, func(c *proxmoxtest.Config) { c.Nodes = c.Nodes[:1] })
}

// The bubble itself fails the test if a goroutine is left.
func TestCloseEndsTasksAndRequestsWithoutWaitingForThem(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.SetTiming(proxmoxtest.Timing{Task: time.Hour})
		r.cloneTo("100")
		_, err := r.HoldVMLock("pve1", 100)
		require.Error(t, err, "the clone holds it")
		r.AddFault(proxmoxtest.Fault{Path: "/version", Delay: time.Hour})
		replies := make(chan rigReply)
		for _, request := range []string{"GET /version", "PUT /nodes/pve1/qemu/9000/config"} {
			go func() { replies <- r.call(request, "cores", "2") }()
		}
		time.Sleep(time.Second)
		start := time.Now()
		r.Close()
		assert.Error(t, (<-replies).err)
		assert.Error(t, (<-replies).err)
		assert.Zero(t, time.Since(start))
		assert.Equal(t, "unexpected status", r.Tasks()[0].ExitStatus)
	})
}

func TestPrintingShowsNoSecret(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		user := proxmoxtest.User{Name: "ci@pve", Password: "hunter2"}
		require.NoError(t, r.AddUser(user))
		r.withHeader(http.Header{}).ok("POST /access/ticket", "username", user.Name, "password", user.Password)
		r.ok("PUT /nodes/pve1/qemu/9000/config", "cipassword", user.Password)
		_, secret := r.Token()
		printed := fmt.Sprintf("%v %+[1]v %#[1]v %#v %#v", r.Cluster, user, r.Requests())
		assert.NotContains(t, printed, secret)
		assert.NotContains(t, printed, user.Password)
	})
}
