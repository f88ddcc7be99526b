package proxmoxtest_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	containers = "/nodes/pve1/lxc"
	ct100      = containers + "/100"
	debianFile = "debian-13-standard_13.1-2_amd64.tar.zst"
	debian     = "templates:vztmpl/" + debianFile
)

// withContainer gives the container demo, and container 100 on pve1 with key and value pairs.
func withContainer(running bool, pairs ...string) func(*proxmoxtest.Config) {
	pairs = append([]string{"hostname", "web", "unprivileged", "1", "rootfs", "local-lvm:1"}, pairs...)
	return func(cfg *proxmoxtest.Config) {
		*cfg = proxmoxtest.ContainerDemo()
		cfg.InMemory, cfg.NoTLS = true, true
		withVM(running, pairs...)(cfg)
		cfg.VMs[len(cfg.VMs)-1].Container = true
	}
}

func on84(cfg *proxmoxtest.Config) { cfg.Version = proxmoxtest.Version84 }

func (r rig) addresses(name string) (list []string) {
	for _, entry := range r.ok("GET " + ct100 + "/interfaces").rows("name")[name]["ip-addresses"].([]any) {
		address := entry.(map[string]any)
		list = append(list, address["ip-address"].(string)+"/"+address["prefix"].(string))
	}
	return list
}

func TestTheReleasedDemoMakesAContainerFromTheApplianceIndex(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.Contains(t, r.ok("GET /nodes/pve1/aplinfo").rows("template"), debianFile)
		for range 2 {
			require.Equal(t, "OK", r.run("POST /nodes/pve1/aplinfo", "storage", "local", "template", debianFile))
		}
		require.Equal(t, "OK", r.run("POST "+containers, "vmid", "100", "ostemplate", "local:vztmpl/"+debianFile,
			"rootfs", "local-lvm:2", "start", "1"))
		assert.True(t, r.vm(100).Running)
		assert.Equal(t, "debian", r.vm(100).Config["ostype"])
		disk, _ := r.Volume("pve1", "local-lvm:vm-100-disk-0")
		assert.Equal(t, "rootdir", disk.Content)
	})
}

func TestOnlyVersion9MakesAContainerUnprivilegedByDefault(t *testing.T) {
	for version, want := range map[proxmoxtest.Version]string{proxmoxtest.Version84: "", proxmoxtest.Version91: "1"} {
		inRig(t, func(t *testing.T, r rig) {
			require.Equal(t, "OK", r.run("POST "+containers, "vmid", "101", "ostemplate", debian, "storage", "ceph-ct"))
			assert.Equal(t, want, r.vm(101).Config["unprivileged"])
			assert.Equal(t, "ceph-ct:vm-101-disk-0,size=4G", r.vm(101).Config["rootfs"])
		}, withContainer(false), func(cfg *proxmoxtest.Config) { cfg.Version = version })
	}
}

func TestANewContainerLosesItsLockKeyBeforeItJoinsItsPool(t *testing.T) {
	var states []string
	observe := func(cfg *proxmoxtest.Config) {
		cfg.Pools = []string{"p"}
		cfg.Observe = func(change proxmoxtest.Change) {
			if v := change.VMs[1]; v.VMID == 101 {
				states = append(states, fmt.Sprintf("%s|%q|%s", v.Config["lock"], v.Config["description"], v.Pool))
			}
		}
	}
	inRig(t, func(t *testing.T, r rig) {
		r.run("POST "+containers, "vmid", "101", "ostemplate", debian, "rootfs", "ceph-ct:1", "description", "d", "pool", "p")
		assert.Equal(t, []string{`create|""|`, `|"d\n"|`, `|"d\n"|p`}, slices.Compact(states))
	}, withContainer(false), observe)
}

func TestAKilledCloneLeavesItsTemplateLocked(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		const clone = "POST " + containers + "/9100/clone"
		r.AddFault(proxmoxtest.Fault{Path: containers + "/9100/clone", Nth: 1, FailTask: "no luck"})
		assert.Equal(t, "clone failed: no luck", r.run(clone, "newid", "101"))
		assert.Empty(t, r.Leaks())

		stop := r.AddFault(proxmoxtest.Fault{KillTask: true})
		assert.Equal(t, "unexpected status", r.run(clone, "newid", "101"))
		stop()
		assert.Equal(t, "create", r.vm(101).Config["lock"])
		assert.Equal(t, "CT is locked (disk)", r.call(clone, "newid", "102").reason)

		require.NoError(t, r.UnlockVM(9100))
		require.Equal(t, "OK", r.run(clone, "newid", "102", "target", "pve2"))
		assert.Equal(t, "pve2", r.vm(102).Node)
		assert.Equal(t, "ceph-ct:base-9100-disk-0/vm-102-disk-0,size=2G", r.vm(102).Config["rootfs"])
		assert.Contains(t, r.run("DELETE "+containers+"/9100"), "still in use by linked clones")
	}, withContainer(false))
}

func TestContainersOnZFSHaveDatasets(t *testing.T) {
	zfs := func(cfg *proxmoxtest.Config) {
		cfg.Storages = append(cfg.Storages, proxmoxtest.Storage{Name: "tank", Type: proxmoxtest.StorageZFS, Content: []string{"rootdir"}})
	}
	inRig(t, func(t *testing.T, r rig) {
		assert.Equal(t, "tank:subvol-100-disk-0,size=1G", r.vm(100).Config["rootfs"])
		r.ok("POST " + ct100 + "/template")
		require.NoError(t, r.Idle(t.Context()))
		require.Equal(t, "OK", r.run("POST "+ct100+"/clone", "newid", "101"))
		assert.Equal(t, "tank:basevol-100-disk-0/subvol-101-disk-0,size=1G", r.vm(101).Config["rootfs"])
		assert.Equal(t, "migration aborted", r.run("POST "+containers+"/101/migrate", "target", "pve2"))
		assert.Contains(t, r.lastLog(), "clone of 'basevol-100-disk-0'")
	}, withContainer(false, "rootfs", "tank:1"), zfs)
}

func TestARunningContainerTakesSomeChangesAtOnceAndTheRestWhenItStops(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.ok("PUT "+ct100+"/config", "memory", "1024", "hostname", "new", "mp1", "local-lvm:1,mp=/b",
			"nameserver", "192.0.2.53", "features", "nesting=1", "delete", "mp0")
		v := r.vm(100)
		assert.Subset(t, v.Config, map[string]string{"memory": "1024", "hostname": "new", "mp1": "local-lvm:vm-100-disk-2,mp=/b,size=1G"})
		assert.Equal(t, map[string]string{"nameserver": "192.0.2.53", "features": "nesting=1"}, v.Pending)
		assert.Equal(t, []string{"mp0"}, v.PendingDeletes)
		assert.EqualValues(t, 1, r.ok("GET " + ct100 + "/pending").rows("key")["mp0"]["delete"])

		r.ok("PUT "+ct100+"/config", "revert", "features")
		require.Equal(t, "OK", r.run("POST "+ct100+"/status/shutdown"))
		v = r.vm(100)
		assert.Subset(t, v.Config, map[string]string{"nameserver": "192.0.2.53", "unused0": "local-lvm:vm-100-disk-1"})
		assert.NotContains(t, v.Config, "features")
		assert.Empty(t, v.Pending)
	}, withContainer(true, "mp0", "local-lvm:1,mp=/a"))
}

func TestAFailedHotplugSavesNothingButLeavesTheNewVolume(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		before := r.vm(100)
		reply := r.call("PUT "+ct100+"/config", "cores", "2", "mp0", "local-lvm:1,mp=/a", "net0", "name=eth0,bridge=nosuch")
		assert.Equal(t, http.StatusBadRequest, reply.status)
		assert.Equal(t, before, r.vm(100))
		assert.Len(t, r.Leaks(), 1)
	}, withContainer(true))
}

func TestAContainerGetsItsAddressesAsItBoots(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.ScriptGuest(proxmoxtest.GuestScript{Name: "web", Boots: []proxmoxtest.Guest{
			{BootTime: time.Minute}, {Outcome: proxmoxtest.GuestNetworkFailed},
		}}))
		require.Equal(t, "OK", r.run("POST "+ct100+"/status/start"))
		assert.Equal(t, "CT 100 already running", r.call("POST "+ct100+"/status/start").reason)
		assert.Empty(t, r.addresses("lan"))
		time.Sleep(30 * time.Second)
		assert.Equal(t, []string{"198.51.100.9/24", "fe80::1/64"}, r.addresses("lan"))
		assert.Equal(t, []string{"fe80::1/64"}, r.addresses("eth0"))
		time.Sleep(30 * time.Second)
		assert.Equal(t, []string{"192.0.2.10/24", "fe80::1/64"}, r.addresses("eth0"))

		require.Equal(t, "OK", r.run("POST "+ct100+"/status/reboot"))
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"fe80::1/64"}, r.addresses("eth0"))
	}, withContainer(false, "net0", "name=eth0,bridge=vmbr0,ip=dhcp", "net1", "name=lan,bridge=vmbr0,ip=198.51.100.9/24"))
}

func TestAContainerThatIgnoresAShutdownStopsOnlyByForce(t *testing.T) {
	stuck := func(cfg *proxmoxtest.Config) {
		cfg.Guests = []proxmoxtest.GuestScript{{Boots: []proxmoxtest.Guest{{Outcome: proxmoxtest.GuestEmergencyMode}}}}
	}
	inRig(t, func(t *testing.T, r rig) {
		assert.Equal(t, "container did not stop", r.run("POST "+ct100+"/status/shutdown", "timeout", "5"))
		assert.Equal(t, "unable to destroy CT 100 - container is running", r.call("DELETE "+ct100).reason)
		assert.Equal(t, "OK", r.run("POST "+ct100+"/status/shutdown", "timeout", "5", "forceStop", "1"))
		assert.False(t, r.vm(100).Running)
	}, withContainer(true), stuck)
}

func TestARunningContainerMigratesOnlyByARestart(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		const migrate = "POST " + ct100 + "/migrate"
		data := r.contents(100, "rootfs")
		assert.Contains(t, r.call(migrate, "target", "pve2").reason, "without --online or --restart")
		assert.Equal(t, "migration aborted", r.run(migrate, "target", "pve2", "online", "1"))
		require.Equal(t, "OK", r.run(migrate, "target", "pve2", "restart", "1"))
		v := r.vm(100)
		assert.Equal(t, []any{"pve2", true, 2, ""}, []any{v.Node, v.Running, v.Boots, v.Config["lock"]})
		assert.Equal(t, data, r.contents(100, "rootfs"))
		assert.Empty(t, r.Leaks())

		r.AddFault(proxmoxtest.Fault{FailTask: "broken pipe"})
		assert.Equal(t, "migration aborted", r.run("POST /nodes/pve2/lxc/100/migrate", "target", "pve3", "restart", "1"))
		v = r.vm(100)
		assert.Equal(t, []any{"pve2", true, ""}, []any{v.Node, v.Running, v.Config["lock"]})
		assert.Len(t, r.Leaks(), 1)
	}, withContainer(true))
}

func TestHAManagesAContainerUnderItsOwnType(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.ok("POST /cluster/ha/resources", "sid", "100")
		assert.Contains(t, r.ok("GET /cluster/ha/resources", "type", "ct").rows("sid"), "ct:100")
		assert.Equal(t, "no such resource 'vm:100'", r.call("GET /cluster/ha/resources/vm:100").reason)
		time.Sleep(time.Minute)
		assert.Equal(t, "vzstart", r.Tasks()[0].Type)

		require.Equal(t, "OK", r.run("POST "+ct100+"/migrate", "target", "pve2", "restart", "1"))
		time.Sleep(time.Minute)
		assert.Equal(t, "pve2", r.vm(100).Node)
		assert.True(t, r.vm(100).Running)
		assert.Contains(t, r.call("DELETE /nodes/pve2/lxc/100", "force", "1").reason, "unable to remove CT 100 - used in HA")
		require.Equal(t, "OK", r.run("DELETE /nodes/pve2/lxc/100", "force", "1", "purge", "1"))
		assert.Empty(t, r.ok("GET /cluster/ha/resources").data)
	}, withContainer(false, "rootfs", "ceph-ct:1"))
}

func TestARestoreOverAContainerKeepsOnlyWhatWasBackedUp(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		root, kept, plain := r.contents(100, "rootfs"), r.contents(100, "mp0"), r.contents(100, "mp1")
		r.ok("POST "+ct100+"/firewall/rules", "type", "in", "action", "ACCEPT")
		require.Equal(t, "OK", r.run("POST /nodes/pve1/vzdump", "vmid", "100", "mode", "stop"))
		assert.Equal(t, 2, r.vm(100).Boots)
		var backup string
		for id := range r.ok("GET /nodes/pve1/storage/local/content", "content", "backup").rows("volid") {
			backup = id.(string)
		}
		restore := []string{"vmid", "100", "ostemplate", backup, "restore", "1", "force", "1", "storage", "local-lvm"}
		assert.Equal(t, "can't overwrite running container", r.call("POST "+containers, restore...).reason)
		r.run("POST " + ct100 + "/status/stop")
		r.ok("DELETE " + ct100 + "/firewall/rules/0")

		assert.Equal(t, "WARNINGS: 1", r.run("POST "+containers, restore...), "only root gets raw keys back")
		assert.Equal(t, []int{root, kept}, []int{r.contents(100, "rootfs"), r.contents(100, "mp0")})
		assert.NotEqual(t, plain, r.contents(100, "mp1"))
		assert.Len(t, r.ok("GET "+ct100+"/firewall/rules").data, 1)

		r.AddFault(proxmoxtest.Fault{FailTask: "damaged archive"})
		assert.Equal(t, "unable to restore CT 100 - damaged archive", r.run("POST "+containers, restore...))
		_, exists := r.VM(100)
		assert.False(t, exists)
	}, withContainer(true, "mp0", "local-lvm:1,mp=/a,backup=1", "mp1", "local-lvm:1,mp=/b", "lxc", "lxc.cap.drop: mknod"))
}

func TestAnOCIImageBringsItsCommand(t *testing.T) {
	var image bytes.Buffer
	files := tar.NewWriter(&image)
	require.NoError(t, files.AddFS(fstest.MapFS{
		"oci-layout": {}, "index.json": {},
		"blobs/sha256/a": {Data: []byte(`{"architecture":"amd64","config":{"Cmd":["serve","-v"],"Env":["A=1"]}}`)},
	}))
	require.NoError(t, files.Close())
	const pull, repository = "POST /nodes/pve1/storage/local/oci-registry-pull", "registry.example.test/app"
	inRig(t, func(t *testing.T, r rig) {
		r.ServeURL("docker://"+repository+":1", image.Bytes())
		assert.Equal(t, []any{"1"}, r.ok("GET /nodes/pve1/query-oci-repo-tags", "reference", repository).data)
		assert.Contains(t, r.run(pull, "reference", repository+":2"), "skopeo copy")
		require.Equal(t, "OK", r.run(pull, "reference", repository+":1"))
		assert.Equal(t, "refusing to override existing file 'app_1.tar'", r.call(pull, "reference", repository+":1").reason)

		require.Equal(t, "OK", r.run("POST "+containers, "vmid", "101", "ostemplate", "local:vztmpl/app_1.tar",
			"rootfs", "ceph-ct:1", "net0", "name=eth0,bridge=vmbr0"))
		const read = "GET " + containers + "/101/config"
		config := r.ok(read).object()
		assert.Subset(t, config, map[string]any{"entrypoint": "serve -v", "env": "A=1"})
		assert.Equal(t, []any{[]any{"lxc.signal.halt", "SIGTERM"}}, config["lxc"])
		assert.Contains(t, config["net0"], "host-managed=1")
		assert.NotContains(t, r.granted(proxmoxtest.Grant{Path: "/", Role: "PVEAuditor"}).ok(read).object(), "env")
	}, withContainer(false))
	inRig(t, func(t *testing.T, r rig) {
		assert.Equal(t, http.StatusNotImplemented, r.call(pull, "reference", repository+":1").status)
		assert.Equal(t, http.StatusBadRequest, r.call("PUT "+ct100+"/config", "entrypoint", "serve").status)
	}, withContainer(false), on84)
}

func TestAContainerSharesItsNodesTroubles(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		assert.EqualValues(t, 4<<30, r.resource("node/pve1")["mem"], "the node's 2 GiB, and half of the container's memory")
		release, err := r.HoldVMLock("pve1", 100)
		require.NoError(t, err)
		assert.Equal(t, "can't lock file '/run/lock/lxc/pve-config-100.lock' - got timeout", r.call("PUT "+ct100+"/config", "cores", "1").reason)
		release()
		require.NoError(t, r.SetNodeDown("pve1", true))
		assert.False(t, r.vm(100).Running)
	}, withContainer(true, "memory", "4096"))
}

func TestANICWithoutABridgeIsStoredOnlyByVersion9(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		assert.Equal(t, "no sdn vnet ID specified", r.call("PUT "+ct100+"/config", "net0", "name=eth0").reason)
		assert.NotContains(t, r.vm(100).Config, "net0")
	}, withContainer(false), on84)
	inRig(t, func(t *testing.T, r rig) {
		assert.Equal(t, "bridge '' does not exist", r.call("PUT "+ct100+"/config", "net0", "name=eth0").reason)
		assert.Contains(t, r.vm(100).Config, "net0")
	}, withContainer(false))
}

func TestAContainersCPULimitIsListedAsText(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		assert.Equal(t, "1.5", r.ok("GET " + ct100 + "/status/current").object()["cpus"])
	}, withContainer(false, "cpulimit", "1.5"))
}

func TestOnlyRootMayGiveASizeWithoutAStorage(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		reply := r.call("POST "+containers, "vmid", "101", "ostemplate", debian, "storage", "ceph-ct", "rootfs", "8")
		assert.Contains(t, reply.reason, "Only root can pass arbitrary filesystem paths.")
	}, withContainer(false))
}
