package proxmox_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

// everyContainerField sets all that a token may write on both versions.
func everyContainerField() *proxmox.ContainerConfig {
	return &proxmox.ContainerConfig{
		Hostname: "Web.example.com", Description: "a\n\n b ", Tags: []string{"B", "a"}, OSType: "Debian", Arch: "amd64",
		OnBoot: new(true), Protection: new(false), Features: proxmox.ContainerFeatures{Nesting: new(false)},
		Cores: 2, CPULimit: 1.5, CPUUnits: 20000, MemoryMiB: 128, SwapMiB: new(0),
		NICs: map[int]proxmox.ContainerNIC{3: {
			MAC: net.HardwareAddr{2, 0, 0, 0, 0, 0xab}, Bridge: "vmbr0", VLAN: 10, Trunks: []string{"20", "21"}, Firewall: new(true),
			LinkDown: new(false), MTU: 1400, RateMBps: 2.5, IP: proxmox.IPConfig{
				IPv4: netip.MustParsePrefix("192.0.2.10/24"), Gateway4: netip.MustParseAddr("192.0.2.1"), SLAAC: true,
			},
		}},
		Nameservers: []netip.Addr{netip.MustParseAddr("192.0.2.53")}, SearchDomains: []string{"a.test", "b.test"},
		Timezone: "host", Extra: keyValues{"console": "Off", "startup": "up=3,order=1"},
	}
}

const storedContainerNIC = "name=lan,bridge=vmbr0,hwaddr=02:aa:bb:cc:dd:ee,ip=manual,future=x,type=veth"

func storedContainer() *proxmox.ContainerConfig {
	return proxmox.NewContainerConfig(keyValues{
		"digest": sampleDigest, "lock": "disk", "memory": "512", "unprivileged": "1", "net0": storedContainerNIC,
		"rootfs": "local:100/vm-100-disk-0.raw,size=1G", "mp0": "/srv,mp=/srv", "features": "nesting=true,mount=nfs;cifs,keyctl=on",
		"env": "TOKEN=hunter2\x00A=b", "tags": " ",
	})
}

func TestAContainerEditChangesOnlyWhatItNames(t *testing.T) {
	cfg := storedContainer()
	require.Empty(t, cfg.Changes())
	cfg.Features.Nesting, cfg.Lock = new(false), "backup"
	require.NoError(t, cfg.Overlay(&proxmox.ContainerConfig{NICs: map[int]proxmox.ContainerNIC{0: {VLAN: 7}, 1: {Bridge: "vmbr1"}}}))
	assert.Equal(t, []proxmox.ConfigChange{
		{Key: "features", Old: "nesting=true,mount=nfs;cifs,keyctl=on", New: "nesting=0,mount=nfs;cifs,keyctl=on", NeedsRestart: true},
		{Key: "net0", Old: storedContainerNIC, New: storedContainerNIC + ",tag=7"},
		{Key: "net1", New: "name=eth1,bridge=vmbr1"},
	}, cfg.Changes())
}

func TestAContainersNICKeepsItsMACHoweverItIsReplaced(t *testing.T) {
	want := &proxmox.ContainerConfig{}
	require.NoError(t, want.Set(" NET0", "bridge=vmbr1"))
	for name, edit := range map[string]func(*proxmox.ContainerConfig) error{
		"field": func(c *proxmox.ContainerConfig) error {
			c.NICs[0] = proxmox.ContainerNIC{Bridge: "vmbr1"}
			return nil
		},
		"set":     func(c *proxmox.ContainerConfig) error { return c.Set("net0", "bridge=vmbr1") },
		"overlay": func(c *proxmox.ContainerConfig) error { return c.Overlay(want) },
	} {
		cfg := storedContainer()
		require.NoError(t, edit(cfg), name)
		text, _ := cfg.Get("net0")
		assert.Subset(t, strings.Split(text, ","), []string{"name=lan", "bridge=vmbr1", "hwaddr=02:aa:bb:cc:dd:ee"}, name)
	}
}

func TestHarmfulContainerSettingsAreNeverSent(t *testing.T) {
	client, mock := answering(t)
	for key, class := range map[string]error{
		"rootfs": proxmox.ErrUnsafeDiskChange, "mp0": proxmox.ErrUnsafeDiskChange, "unused0": proxmox.ErrUnsafeDiskChange,
		"lock": proxmox.ErrInvalid, "delete": proxmox.ErrInvalid, "force": proxmox.ErrInvalid, "restore": proxmox.ErrInvalid,
		"password": proxmox.ErrInvalid, "lxc.cap.drop": proxmox.ErrInvalid,
	} {
		cfg := storedContainer()
		require.ErrorIs(t, cfg.Set(key, "local:1"), class, key)
		cfg.Extra[key] = "local:1"
		require.ErrorIs(t, client.Containers.Update(t.Context(), ctStopped, cfg), proxmox.ErrInvalid, key)
	}
	for text, edit := range map[string]func(*proxmox.ContainerConfig){
		"is fixed":           func(c *proxmox.ContainerConfig) { c.Privileged = true },
		"use MakeTemplate":   func(c *proxmox.ContainerConfig) { c.Template = true },
		"cannot be removed":  func(c *proxmox.ContainerConfig) { c.MemoryMiB = 0 },
		"as another NIC":     func(c *proxmox.ContainerConfig) { c.NICs[1] = proxmox.ContainerNIC{Name: "lan"} },
		"or hold a comma":    func(c *proxmox.ContainerConfig) { c.NICs[0] = proxmox.ContainerNIC{Bridge: "a,tag=1"} },
		"out of range":       func(c *proxmox.ContainerConfig) { c.NICs[32] = proxmox.ContainerNIC{} },
		"a DNS name":         func(c *proxmox.ContainerConfig) { c.Hostname = "a_b" },
		"takes names of":     func(c *proxmox.ContainerConfig) { c.Environment["A"] = "b\x00C=d" },
		"without its digest": func(c *proxmox.ContainerConfig) { c.Cores, c.Digest = 2, "" },
	} {
		cfg := storedContainer()
		edit(cfg)
		err := client.Containers.Update(t.Context(), ctStopped, cfg)
		require.ErrorIs(t, err, proxmox.ErrInvalid, text)
		require.ErrorContains(t, err, text)
	}
	for text, edit := range map[string]func(*proxmox.ContainerSource){
		"a want for rootfs": func(s *proxmox.ContainerSource) { s.Mounts = nil },
		"a volume ID":       func(s *proxmox.ContainerSource) { s.Template = "debian.tar.zst" },
		"5 characters":      func(s *proxmox.ContainerSource) { s.Password = "abcd" },
		"holds no key":      func(s *proxmox.ContainerSource) { s.SSHAuthorizedKeys = []string{"\n"} },
		"line 2 is not":     func(s *proxmox.ContainerSource) { s.SSHAuthorizedKeys = []string{ctKey + "\rnonsense"} },
		"a private key": func(s *proxmox.ContainerSource) {
			s.SSHAuthorizedKeys = []string{"-----BEGIN OPENSSH PRIVATE KEY-----"}
		},
	} {
		source := ctSource()
		edit(&source)
		_, err := client.Containers.Create(t.Context(), ctNew, source, nil, proxmox.CreateContainerOptions{})
		require.ErrorIs(t, err, proxmox.ErrInvalid, text)
		require.ErrorContains(t, err, text)
	}
	_, err := client.Containers.Create(t.Context(), ctNew, ctSource(), storedContainer(), proxmox.CreateContainerOptions{})
	require.ErrorContains(t, err, "use Clone")
	assert.Zero(t, mock.GetTotalCallCount())
}

func TestAContainersSecretsAreNeverShown(t *testing.T) {
	cfg := storedContainer()
	assert.Equal(t, "hunter2", cfg.Environment["TOKEN"].Reveal())
	cfg.Environment["A"] = "c"
	require.Len(t, cfg.Changes(), 1)
	marshalled, err := json.Marshal([]any{cfg, ctSource()})
	require.NoError(t, err)
	shown := fmt.Sprintf("%+v %#[1]v %v %v %+v %s", cfg, cfg.Values(), cfg.Changes(), ctSource(), marshalled)
	assert.NotRegexp(t, "hunter2|s3cret", shown)

	echo, err := json.Marshal(keyValues{"message": "bad: s3cret word " + ctKey + " A=c\x00TOKEN=hunter2"})
	require.NoError(t, err)
	client, _ := answering(t, vmExchange{Method: http.MethodPost, Path: "/nodes/pve1/lxc", Status: 500, Body: echo})
	_, err = client.Containers.Create(t.Context(), ctNew, ctSource(), &proxmox.ContainerConfig{Environment: cfg.Environment},
		proxmox.CreateContainerOptions{})
	require.ErrorContains(t, err, "bad: ")
	assert.NotRegexp(t, "hunter2|s3cret|AAAA", err.Error())
}

func containerRecordings(t *testing.T) (all []vmExchange) {
	files, err := filepath.Glob("proxmoxtest/testdata/recorded-day-two/ct-*.jsonl")
	require.NoError(t, err)
	for _, file := range files {
		all = append(all, jsonLines[vmExchange](t, file)...)
	}
	return all
}

func TestEveryRecordedContainerConfigDecodesWithoutLoss(t *testing.T) {
	configs, raws := 0, 0
	for _, e := range containerRecordings(t) {
		if ok, _ := path.Match("/nodes/*/lxc/*/config", e.Path); !ok || e.Method != http.MethodGet || e.Status != http.StatusOK {
			continue
		}
		e.Path = "/nodes/pve1/lxc/300/config"
		client, mock := answering(t, e)
		cfg, err := client.Containers.Config(t.Context(), ctStopped)
		require.NoError(t, err)
		require.NoError(t, client.Containers.Update(t.Context(), ctStopped, cfg.Clone()))
		require.Equal(t, 1, mock.GetTotalCallCount())

		got := cfg.Values()
		got["digest"] = cfg.Digest
		if cfg.Lock != "" {
			got["lock"] = cfg.Lock
		}
		var pairs [][]string
		for _, raw := range cfg.Clone().RawLXC() {
			pairs = append(pairs, []string{raw.Key, raw.Value.Reveal()})
			got["lxc"] = fmt.Sprint(pairs)
			raws++
		}
		var body struct{ Data map[string]any }
		require.NoError(t, json.Unmarshal(e.Body, &body))
		want := keyValues{}
		for key, value := range body.Data {
			want[key] = fmt.Sprint(value)
		}
		assert.Equal(t, want, got)
		configs++
	}
	assert.Greater(t, configs, 40)
	assert.Positive(t, raws)
}

func TestRecordedContainerFailuresHaveTheirClass(t *testing.T) {
	recorded := containerRecordings(t)
	for words, class := range map[string]error{
		"already exists on node": proxmox.ErrExists,
		"CT is locked":           proxmox.ErrLocked, "not running": proxmox.ErrNotRunning, ".conf' does not exist": proxmox.ErrVMNotFound,
		"only allowed for root@pam": proxmox.ErrRootOnly, "Linked clone feature": proxmox.ErrUnsupported,
		"detected modified": proxmox.ErrConflict, "protection mode": proxmox.ErrProtected, "unable to shrink": proxmox.ErrInvalid,
		"unable to delete required": proxmox.ErrInvalid, "does not allow content type": proxmox.ErrInvalid,
		"bridge 'nosuch'": proxmox.ErrOutcomeUnknown,
	} {
		seen := 0
		for _, e := range recorded {
			if e.Status < http.StatusBadRequest || !strings.Contains(string(e.Body), words) {
				continue
			}
			seen++
			e.Method, e.Path = http.MethodPut, "/nodes/pve1/lxc/300/config"
			client, mock := answering(t, e)
			cfg := storedContainer()
			cfg.Cores = 2
			err := client.Containers.Update(t.Context(), ctStopped, cfg)
			require.ErrorIs(t, err, class)
			if words != "already exists on node" { // which no config write says
				assert.Equal(t, words == "bridge 'nosuch'", strings.Contains(err.Error(), "may have been stored"), err)
			}
			assert.Equal(t, 1, mock.GetTotalCallCount(), err)
		}
		assert.Positive(t, seen, words)
	}
}
