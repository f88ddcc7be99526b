package replay

import (
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const oldServer = "errors-http-server-5.1"

func versionsOf(scenario string) []proxmoxtest.Version {
	if scenario == oldServer {
		return []proxmoxtest.Version{proxmoxtest.Version84}
	}
	return []proxmoxtest.Version{proxmoxtest.Version91, proxmoxtest.Version84}
}

// comparesEverything is false when a scenario recorded on 9.1 runs on 8.4. Only statuses, errors, task results and
// configs are known to be the same there.
func (p *player) comparesEverything() bool { return p.version == versionsOf(p.scenario)[0] }

// recordedCluster is the state in which every recording starts.
func recordedCluster(scenario string, version proxmoxtest.Version) proxmoxtest.Config {
	directory := func(name, path, content string) proxmoxtest.Storage {
		return proxmoxtest.Storage{
			Name: name, Type: proxmoxtest.StorageDir, Path: path, Content: strings.Fields(content), Shared: name == "shared",
			SizeBytes: 270553174016,
		}
	}
	only2 := directory("only2", "/srv/only2", "iso images")
	only2.Nodes = []string{"pve2"}
	cfg := proxmoxtest.Config{
		Version: version, InMemory: true, BareErrors: scenario == oldServer,
		Nodes: []proxmoxtest.Node{
			{Name: "pve1", CPUs: 2, MemoryBytes: 25273536512}, {Name: "pve2", CPUs: 2, MemoryBytes: 25273536512},
		},
		Storages: []proxmoxtest.Storage{
			directory("local", "/var/lib/vz", "iso vztmpl backup images snippets import"),
			directory("shared", "/mnt/shared", "iso images snippets import"),
			directory("imgonly", "/srv/imgonly", "images"),
			only2,
		},
		Timing: recordedTiming(0),
	}
	if slices.Contains(containerScenarios, scenario) {
		return containerCluster(cfg)
	}
	if slices.Contains(dayTwoScenarios, scenario) {
		return dayTwoCluster(cfg)
	}
	return cfg
}

// recordedTiming has no statistics cycle: the recordings do not say when one fell, so statisticsCycleBefore does.
func recordedTiming(sshDelay time.Duration) proxmoxtest.Timing {
	return proxmoxtest.Timing{
		Task: 200 * time.Millisecond, Relay: 1600*time.Millisecond + 2*sshDelay, Refusal: 3 * time.Second,
		Statistics: 24 * time.Hour, Ping: 3 * time.Second,
	}
}

// statisticsCycleBefore lists the lines before which the real cluster had published its statistics.
var statisticsCycleBefore = map[string][]int{
	"types":              {12},
	"node-offline":       {7},
	"vm-backup-restore":  {28, 38, 42},
	"ct-create":          {12},
	"ct-concurrent":      {17},
	"ct-snapshot-linked": {29},
}

// idleBefore lists the lines before which the recorded client waited for a task whose UPID it was not given.
var idleBefore = map[string][]int{"ct-concurrent": {18}, "ct-snapshot-linked": {28}}

// lostTheRace lists the lines that are sent a moment after their rivals, since the recorded order is that of the answers.
var lostTheRace = map[string][]int{
	"clone-concurrent": {10, 16, 21}, "ct-concurrent": {3, 5, 19, 20, 21, 24}, "ct-snapshot-linked": {34, 35, 36},
}

// bringAbout arranges a recorded condition, and returns what ends it.
func (p *player) bringAbout(condition string) (undo func()) {
	c := p.cluster
	switch condition {
	case "lock=backup was set on the node":
		p.asRoot("/nodes/pve1/qemu/201/config", map[string]any{"lock": "backup"})
		return func() { p.asRoot("/nodes/pve1/qemu/201/config", map[string]any{"delete": "lock", "skiplock": 1}) }
	case "the config lock was removed on the node; another process holds the VM's lock file":
		release, err := c.HoldVMLock("pve1", 201)
		require.NoError(p.t, err)
		return release
	case "each ssh login to pve2 takes 2.5 s longer":
		c.SetTiming(recordedTiming(2500 * time.Millisecond))
		return func() { c.SetTiming(recordedTiming(0)) }
	case "a web server on the node has a 4 MiB image as qcow2 and raw, plain and packed, and tiny.tar.gz":
		p.serveImages()
	case "the archive cannot be read to its end":
		return c.AddFault(proxmoxtest.Fault{FailTask: "exit code 2"})
	case "pve2 is off the network; pve1 keeps quorum":
		require.NoError(p.t, c.SetNodeDown("pve2", true))
		return func() { require.NoError(p.t, c.SetNodeDown("pve2", false)) }
	}
	p.actAsRoot(condition)
	return func() {}
}

func (p *player) asRoot(path string, form map[string]any) { p.sendAsRoot("PUT", path, form) }

func (p *player) sendAsRoot(method, path string, form map[string]any) answer {
	require.NoError(p.t, p.cluster.AddUser(proxmoxtest.User{Name: "root@pam", Password: "root"}))
	login := map[string]any{"username": "root@pam", "password": "root"}
	p.keepSecrets(p.send("pve1", p.compose(exchange{Method: "POST", Path: "/access/ticket", Auth: "none", Form: login})))
	a := p.send("pve1", p.compose(exchange{Method: method, Path: path, Auth: "ticket and CSRF token", Form: form}))
	if a.status != 200 {
		p.t.Errorf("root could not write %v: %d %s", form, a.status, a.reason)
	}
	return a
}

// exception names lines on which the simulator is known to differ. The test fails if one of them agrees.
type exception struct {
	scenario string
	lines    []int
	reason   string
}

var exceptions = []exception{
	{"ct-concurrent", []int{5}, "A race: this create came late enough to fail the early check, whose message has no prefix."},
	{"ct-config", []int{39}, "The server wrote the blank of the empty tags once more, which changed the digest and no value."},
	{"ct-snapshot-linked", []int{33}, "lvm-thin stands in for btrfs, and lists its volumes with other fields."},
	{"errors-api", []int{92},
		"The real server's 501 was lost as it closed over the unread body. connection.jsonl has that 501."},
	{"node-offline", []int{7, 8},
		"A node is up or down here, never frozen or stopped while still a member. A Fault gives these answers."},
	{"upload-concurrent", []int{8, 9, 10, 32},
		"A race: the eighth relayed upload passed 5 s there, and takes 4.8 s here. The rest follows."},
	{"upload-late-crlf", []int{7, 8, 16, 17, 18, 20, 22, 23, 24, 25, 30},
		"A race between two tasks. The simulator always gives the worst ending, that of lines 1 to 5 and 10 to 14."},
	{"clone-concurrent", []int{90}, "a statistics cycle fell while ten clones ran, and caught each at another step"},
	{"download-compressed", []int{58, 59},
		"The standard library has no zstd, so the packed and the unpacked file have one checksum here. With gzip they differ."},
	{"download-compressed", []int{63}, "The recorded web server named no content type, and that of ServeURL always does."},
}

func isException(scenario string, line int) bool {
	return slices.ContainsFunc(exceptions, func(e exception) bool {
		return e.scenario == scenario && slices.Contains(e.lines, line)
	})
}
