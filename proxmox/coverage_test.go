package proxmox_test

import (
	"bytes"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// arguments are what a method takes after its context.
type arguments []any

// sampleCall is one call of a method. Together, a method's calls set each of its options.
type sampleCall struct {
	args arguments
	// prepare sets the cluster up, and returns the arguments if they depend on that.
	prepare func(vmLab) arguments
	only    proxmoxtest.Version
	// fails is part of the error of a call that the server takes but this cluster cannot carry out.
	fails string
}

func with(args ...any) []sampleCall { return []sampleCall{{args: args}} }

func withOn(v proxmoxtest.Version, args ...any) []sampleCall {
	return []sampleCall{{args: args, only: v}}
}

func prepared(prepare func(vmLab) arguments) []sampleCall { return []sampleCall{{prepare: prepare}} }

func failing(text string, args ...any) []sampleCall { return []sampleCall{{args: args, fails: text}} }

// serviceMethods returns every method of every service of the client, by a name such as "VMs.Start".
func serviceMethods(client *proxmox.Client) map[string]reflect.Value {
	methods := map[string]reflect.Value{"Version": reflect.ValueOf(client.Version)}
	for field, service := range reflect.ValueOf(client).Elem().Fields() {
		if field.IsExported() {
			for method, bound := range service.Methods() {
				methods[field.Name+"."+method.Name] = bound
			}
		}
	}
	return methods
}

func TestEveryMethodHasASampleCall(t *testing.T) {
	client, err := proxmox.NewClient("127.0.0.1", proxmox.WithToken("a@pve!b", "c"))
	require.NoError(t, err)
	assert.ElementsMatch(t, slices.Collect(maps.Keys(serviceMethods(client))), slices.Collect(maps.Keys(sampleCalls())),
		"add the method to sampleCalls, so that its requests are checked against the API schemas")
}

// The lab checks each request against the schemas as a subtest ends. Without the schemas, the simulator still does.
func TestEveryMethodSendsRequestsThatFitTheSchemas(t *testing.T) {
	for name, calls := range sampleCalls() {
		for _, version := range []proxmoxtest.Version{proxmoxtest.Version84, proxmoxtest.Version91} {
			for _, call := range calls {
				if call.only != "" && call.only != version {
					continue
				}
				t.Run(name+"/"+string(version), func(t *testing.T) {
					t.Parallel()
					lab := inVMLab
					if strings.HasPrefix(name, "Containers.") {
						lab = inContainerLab
					}
					lab(t, func(_ *testing.T, l vmLab) { call.check(l, serviceMethods(l.Client)[name]) },
						onVersion(version), withSeedISO, withMappings, func(cfg *proxmoxtest.Config) { cfg.Pools = []string{"ci"} })
				})
			}
		}
	}
}

func (c sampleCall) check(l vmLab, method reflect.Value) {
	if c.prepare != nil {
		c.args = c.prepare(l)
	}
	in := []reflect.Value{reflect.ValueOf(l.ctx)}
	for _, arg := range c.args {
		in = append(in, reflect.ValueOf(arg))
	}
	before := len(l.cluster.Requests())
	out := method.Call(in)
	if stream, ok := out[0].Interface().(interface{ Close() error }); ok {
		defer stream.Close()
	}
	if err, _ := out[len(out)-1].Interface().(error); c.fails == "" {
		require.NoError(l.t, err)
	} else {
		require.ErrorContains(l.t, err, c.fails)
	}
	sent := l.cluster.Requests()[before:]
	require.NotEmpty(l.t, sent)
	for _, request := range sent {
		assert.NotEqual(l.t, http.StatusNotImplemented, request.Status, request)
	}
}

func sampleCalls() map[string][]sampleCall {
	calls := vmSampleCalls()
	for _, more := range []map[string][]sampleCall{clusterSampleCalls(), storageSampleCalls(), guardSampleCalls(), agentSampleCalls(), backupSampleCalls(), containerSampleCalls()} {
		maps.Copy(calls, more)
	}
	return calls
}

const sampleDigest = "0afc54d967915b1378ae2db60b51ebe17b50d69d"

func vmSampleCalls() map[string][]sampleCall {
	const scsi0 = disks.Slot("scsi0")
	grow := []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}, {Slot: "scsi1", Size: disks.GiB, Storage: "ceph"}}
	snapshot := func(args ...any) []sampleCall {
		return prepared(func(l vmLab) arguments {
			l.done(l.Snapshots.Create(l.ctx, labStopped, "one", proxmox.SnapshotOptions{}))
			return args
		})
	}
	return map[string][]sampleCall{
		"VMs.Config":  with(labStopped),
		"VMs.Pending": with(labStopped),
		"VMs.Update":  with(labStopped, everyField()),
		"VMs.Revert":  failing("checksum mismatch", labRunning, []string{"cores", "net0"}, proxmox.RevertOptions{Digest: sampleDigest}),
		"VMs.Create":  with(proxmox.VMRef{Node: "pve1", ID: 200}, everyField(), proxmox.CreateOptions{Pool: "ci", ImportStorage: "local"}),
		"VMs.Clone": snapshot(labStopped, 200, proxmox.CloneOptions{
			Name: "a", Description: "b", Node: "pve2", Pool: "ci", Full: new(true), Storage: "ceph", Format: "raw",
			Snapshot: "one", BandwidthKiBps: 1,
		}),
		"VMs.MakeTemplate":     with(labStopped),
		"VMs.MakeTemplateDisk": with(labStopped, scsi0),
		"VMs.Destroy":          with(labStopped, proxmox.DestroyOptions{Purge: true, UnreferencedDisks: true}),
		"VMs.Migrate": with(labRunning, "pve3", proxmox.MigrateOptions{
			Online: true, WithLocalDisks: true, Storage: "ceph", StorageMap: keyValues{"local-lvm": "local-lvm"}, BandwidthKiBps: 1,
		}),
		"VMs.Status":    with(labRunning),
		"VMs.List":      with("pve1"),
		"VMs.Start":     with(labStopped),
		"VMs.Stop":      with(labRunning, proxmox.StopOptions{OverruleShutdown: true}),
		"VMs.Shutdown":  with(labRunning, proxmox.ShutdownOptions{Timeout: time.Millisecond, Force: true}),
		"VMs.Reboot":    with(labRunning, proxmox.RebootOptions{Timeout: time.Minute}),
		"VMs.Reset":     with(labRunning),
		"VMs.Suspend":   with(labRunning, proxmox.SuspendOptions{ToDisk: true, Storage: "ceph"}),
		"VMs.Resume":    with(labRunning),
		"VMs.WaitState": with(labRunning, proxmox.VMRunning),
		"VMs.WaitNode":  with(proxmox.VMRef{Node: "pve1", ID: labRunning.ID}, labRunning.Node),
		"VMs.SendKeys":  with(labRunning, "ret"),
		"VMs.Locate":    failing("does not exist on any node", 555),
		"VMs.Find":      with(proxmox.VMSelector{Name: "web"}),
		"VMs.FindOne":   with(proxmox.VMSelector{UUID: storedUUID}),
		"VMs.Templates": with(proxmox.VMSelector{Tags: []string{"debian-13"}}),
		"VMs.Resize":    with(labStopped, scsi0, 20*disks.GiB, proxmox.ResizeOptions{Digest: sampleDigest}),
		"VMs.MoveDisk": slices.Concat(
			with(labStopped, scsi0, proxmox.MoveDiskOptions{Storage: "local-lvm", Format: "raw", DeleteSource: true, BandwidthKiBps: 1}),
			failing("detected modified", labStopped, scsi0, proxmox.MoveDiskOptions{
				TargetVMID: labTemplate.ID, TargetSlot: "scsi1", TargetDigest: sampleDigest, Digest: sampleDigest,
			})),
		"VMs.Unlink":              failing("checksum mismatch", labStopped, scsi0, proxmox.UnlinkOptions{Destroy: true, Digest: sampleDigest}),
		"VMs.RegenerateCloudInit": with(labStopped),
		"VMs.ApplyDisks":          with(labStopped, grow, proxmox.ApplyDisksOptions{}),
		"VMs.StartDiskStep": prepared(func(l vmLab) arguments {
			cfg := l.config(labStopped)
			plan, err := disks.NewPlan(labStopped.ID, cfg.Disks, grow)
			require.NoError(l.t, err)
			return arguments{labStopped, cfg, plan[0]}
		}),
		"VMs.Console": with(labRunning, proxmox.ConsoleOptions{Serial: "serial0"}),

		"Snapshots.List":     with(labStopped),
		"Snapshots.Create":   with(labRunning, "one", proxmox.SnapshotOptions{Description: "a", Memory: true}),
		"Snapshots.Config":   snapshot(labStopped, "one"),
		"Snapshots.Rollback": snapshot(labStopped, "one", proxmox.RollbackOptions{Start: true}),
		"Snapshots.Delete":   snapshot(labStopped, "one", proxmox.DeleteSnapshotOptions{Force: true}),
	}
}

func clusterSampleCalls() map[string][]sampleCall {
	task := func(more ...any) []sampleCall {
		return prepared(func(l vmLab) arguments {
			upid, err := l.VMs.Start(l.ctx, labStopped)
			require.NoError(l.t, err)
			return append(arguments{upid}, more...)
		})
	}
	return map[string][]sampleCall{
		"Version":               with(),
		"Access.Permissions":    slices.Concat(with(""), with("/vms/100")),
		"Cluster.Status":        with(),
		"Cluster.Resources":     slices.Concat(with(proxmox.ResourceOptions{}), with(proxmox.ResourceOptions{Kind: proxmox.ResourceGuests})),
		"Cluster.LocateGuest":   with(labRunning.ID),
		"Cluster.NextID":        with(),
		"Cluster.IDFree":        with(200),
		"Cluster.PCIMappings":   with(),
		"Cluster.USBMappings":   with(),
		"Cluster.VNets":         with(),
		"Cluster.Replications":  with(),
		"Cluster.TagPolicy":     with(),
		"Cluster.Tasks":         with(),
		"Cluster.Log":           with(proxmox.ClusterLogOptions{Limit: 10}),
		"Nodes.CPU":             with("pve2"),
		"Nodes.CPUModels":       with("pve2"),
		"Nodes.ThinPoolZeroing": with("pve2"),
		"Nodes.MachineTypes":    with("pve2"),
		"Nodes.List":            with(),
		"Nodes.Status":          with("pve2"),
		"Nodes.Reach":           with("pve2"),
		"Nodes.Networks":        with("pve2", proxmox.NetworkOptions{Bridges: true}),
		"Nodes.Replications":    with("pve2"),
		"Tasks.Status":          task(),
		"Tasks.Wait":            task(),
		"Tasks.WaitAll":         task(),
		"Tasks.Stop":            task(),
		"Tasks.Log":             task(proxmox.TaskLogOptions{Start: 1, Limit: 5}),
		"Tasks.Follow":          task(func(proxmox.TaskProgress) {}),
		"Tasks.List": with("pve1", proxmox.TaskListOptions{
			Active: true, VMID: 100, Type: "qmstart", Since: time.Unix(1, 0), Limit: 5,
		}),
		"Pools.List":          with(),
		"Pools.Get":           with("ci"),
		"Pools.Ensure":        with("ci/new", proxmox.PoolOptions{Comment: new("a")}),
		"Pools.Delete":        with("ci"),
		"Pools.AddVM":         with("ci", 100, proxmox.PoolVMOptions{Move: true}),
		"Pools.RemoveVM":      with("ci", 100),
		"Pools.AddStorage":    with("ci", "ceph"),
		"Pools.RemoveStorage": with("ci", "ceph"),
	}
}

func storageSampleCalls() map[string][]sampleCall {
	const iso = disks.VolumeID(labISO)
	download := prepared(func(l vmLab) arguments {
		const url = "https://images.example/a.iso.gz" // served by the simulator, and never dialled
		l.cluster.ServeURL(url, []byte("image"))
		return arguments{proxmox.Download{
			Node: "pve1", Storage: "local", Content: proxmox.ContentISO, Name: "a.iso", URL: url,
			Checksum: proxmox.Checksum(strings.Repeat("ab", 32)), Compression: "gz", Insecure: true,
		}}
	})
	return map[string][]sampleCall{
		"Storage.List":    with("pve1"),
		"Storage.Status":  with("pve1", "local"),
		"Storage.Config":  with("local"),
		"Storage.Configs": with(),
		"Storage.CreateConfig": slices.Concat(
			with(proxmox.StorageConfig{
				Name: "files", Type: "dir", Content: []proxmox.Content{proxmox.ContentSnippets}, Nodes: []string{"pve1", "pve2"},
				Shared: true, Disabled: true, Path: "/srv/files", Extra: keyValues{"create-subdirs": "1"},
			}),
			with(proxmox.StorageConfig{Name: "far", Type: "rbd", Secrets: map[string]proxmox.Password{"keyring": "key"}})),
		"Storage.DeleteConfig": with("cephfs"),

		"Storage.Volumes":      with("pve1", "ceph", proxmox.VolumeOptions{Content: proxmox.ContentImages, VMID: 100}),
		"Storage.Volume":       with("pve1", iso),
		"Storage.DeleteVolume": with("pve1", iso),
		"Storage.AllocateVolume": with(proxmox.Allocation{
			Node: "pve1", Storage: "ceph", VMID: 100, Name: "vm-100-data", Size: disks.GiB, Format: "raw",
		}),
		"Storage.CopyVolume": failing("root@pam", "pve1", disks.VolumeID("local-lvm:vm-100-a"), disks.VolumeID("local-lvm:vm-100-b"),
			proxmox.CopyVolumeOptions{Node: "pve2"}),
		"Storage.Upload": with(proxmox.Upload{
			Node: "pve2", Storage: "local", Content: proxmox.ContentISO, Name: "a.iso", Body: bytes.NewReader([]byte("iso")), Size: 3,
		}),
		"Storage.Download":        download,
		"Storage.InspectDownload": download,
	}
}

// guardSampleCalls are those of HA and the firewall.
func guardSampleCalls() map[string][]sampleCall {
	const v8, v9 = proxmoxtest.Version84, proxmoxtest.Version91
	managed := func(only proxmoxtest.Version, args ...any) []sampleCall {
		return []sampleCall{{only: only, prepare: func(l vmLab) arguments {
			require.NoError(l.t, l.HA.EnsureResource(l.ctx, proxmox.HAResource{VMID: 101}))
			return args
		}}}
	}
	rule := proxmox.FirewallRule{
		Direction: "in", Action: "DROP", NIC: "net0", Comment: "a", Macro: "SSH", Protocol: "tcp", Source: "192.0.2.1",
		SourcePort: "1", Destination: "192.0.2.2", DestinationPort: "2", LogLevel: "info",
	}
	readRule := prepared(func(l vmLab) arguments {
		require.NoError(l.t, l.Firewall.AddRule(l.ctx, labStopped, rule))
		rules, err := l.Firewall.Rules(l.ctx, labStopped)
		require.NoError(l.t, err)
		return arguments{labStopped, rules[0]}
	})
	nodes, on := map[string]int{"pve1": 1, "pve2": 0}, new(true)
	return map[string][]sampleCall{
		"HA.Resources": with(),
		"HA.Resource":  managed("", 101),
		"HA.EnsureResource": slices.Concat(
			withOn(v8, proxmox.HAResource{VMID: 101, State: proxmox.HAIgnored, Group: "rack", MaxRestart: new(2), MaxRelocate: new(2)}),
			managed(v9, proxmox.HAResource{VMID: 101, State: proxmox.HAIgnored, Failback: on, MaxRestart: new(2), Comment: "a"})),
		"HA.RemoveResource": managed("", 101),
		"HA.Migrate": slices.Concat(
			managed("", 101, "pve3", proxmox.HAMigrateOptions{}), managed("", 101, "pve3", proxmox.HAMigrateOptions{Relocate: true})),
		"HA.Groups":      withOn(v8),
		"HA.EnsureGroup": withOn(v8, proxmox.HAGroup{Name: "rack", Nodes: nodes, Restricted: on, NoFailback: on, Comment: "a"}),
		"HA.DeleteGroup": withOn(v8, "rack"),
		"HA.Rules":       withOn(v9),
		"HA.EnsureRule": managed(v9, proxmox.HARule{
			Name: "pin", Kind: proxmox.HAOnNodes, VMIDs: []int{101}, Nodes: nodes, Strict: on, Disabled: on, Comment: "a",
		}),
		"HA.DeleteRule": withOn(v9, "pin"),

		"Firewall.Options": with(labStopped),
		"Firewall.SetOptions": with(labStopped, proxmox.FirewallOptions{
			Enabled: on, PolicyIn: "DROP", PolicyOut: "REJECT", DHCP: on, NDP: on, RouterAdv: on, MACFilter: on, IPFilter: on,
			LogLevelIn: "info", LogLevelOut: "nolog",
		}),
		"Firewall.Rules":             with(labStopped),
		"Firewall.AddRule":           with(labStopped, proxmox.FirewallRule{Direction: "out", Action: "DROP", Protocol: "icmp", ICMPType: "any"}),
		"Firewall.EnsureRules":       with(labStopped, []proxmox.FirewallRule{rule, {Group: "workers"}}),
		"Firewall.UpdateRule":        readRule,
		"Firewall.MoveRule":          prepared(func(l vmLab) arguments { return append(readRule[0].prepare(l), 1) }),
		"Firewall.Groups":            with(),
		"Firewall.DatacenterEnabled": with(),
		"Firewall.DeleteRule":        readRule,
	}
}

func agentSampleCalls() map[string][]sampleCall {
	command, opts := []string{"cat"}, proxmox.ExecOptions{Stdin: []byte("é")}
	return map[string][]sampleCall{
		"Agent.Frozen":     with(labRunning),
		"Agent.Ping":       with(labRunning),
		"Agent.Interfaces": with(labRunning),
		"Agent.OSInfo":     with(labRunning),
		"Agent.Hostname":   with(labRunning),
		"Agent.Exec":       with(labRunning, command, opts),
		"Agent.Run":        with(labRunning, command, opts),
		"Agent.ExecStatus": prepared(func(l vmLab) arguments {
			pid, err := l.Agent.Exec(l.ctx, labRunning, command, opts)
			require.NoError(l.t, err)
			return arguments{labRunning, pid}
		}),
		"Agent.WriteFile": with(labRunning, "/tmp/a", []byte{0xff}),
		"Agent.ReadFile": prepared(func(l vmLab) arguments {
			require.NoError(l.t, l.Agent.WriteFile(l.ctx, labRunning, "/tmp/a", []byte("a")))
			return arguments{labRunning, "/tmp/a"}
		}),
	}
}
