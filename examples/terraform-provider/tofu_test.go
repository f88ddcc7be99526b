package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const pluginName = "terraform-provider-pvekit"

// TestMain serves the provider when OpenTofu starts the test binary under the plugin's name, which spares a build.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == pluginName {
		main()
		return
	}
	m.Run()
}

// workspace is a folder in which OpenTofu runs, with a simulated cluster of its own.
type workspace struct {
	*testing.T
	sim       *proxmoxtest.Cluster
	client    *proxmox.Client // for changes behind OpenTofu's back
	tofu, dir string
	env       []string
}

func newWorkspace(t *testing.T) *workspace {
	w := &workspace{T: t, tofu: os.Getenv("PVEKIT_TOFU"), dir: t.TempDir()}
	if w.tofu == "" {
		t.Skip("set PVEKIT_TOFU to the path of OpenTofu 1.11 or later; .ci/setup/opentofu.sh installs it")
	}
	t.Parallel()
	config := proxmoxtest.Demo()
	config.Timing = proxmoxtest.Timing{Task: 10 * time.Millisecond}
	var err error
	w.sim, err = proxmoxtest.Start(config)
	require.NoError(t, err)
	t.Cleanup(w.sim.Close)
	w.client, err = proxmox.NewClient(w.sim.URL(), proxmox.WithToken(w.sim.Token()), proxmox.WithCA(w.sim.CAPEM()))
	require.NoError(t, err)

	// The override needs no init. With no other installation method, OpenTofu has no registry to ask.
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Symlink(self, filepath.Join(w.dir, pluginName)))
	w.write("tofurc", fmt.Sprintf("provider_installation {\n dev_overrides {\n %q = %q\n }\n}\n", "example.com/pvekit/pvekit", w.dir))
	w.env, err = w.sim.Env()
	require.NoError(t, err)
	w.env = append(w.env, "HOME="+w.dir, "TF_CLI_CONFIG_FILE="+filepath.Join(w.dir, "tofurc"), "CHECKPOINT_DISABLE=1",
		"TF_INPUT=0", "TF_CLI_ARGS=-no-color", "TF_LOG=debug", "TF_LOG_PATH="+filepath.Join(w.dir, "log"))
	w.setOwner("test")
	return w
}

func (w *workspace) write(name, text string) {
	require.NoError(w, os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o600))
}

func (w *workspace) read(name string) string {
	data, err := os.ReadFile(filepath.Join(w.dir, name))
	require.NoError(w, err)
	return string(data)
}

func (w *workspace) setOwner(owner string) {
	w.write("provider.tf", fmt.Sprintf(`
		terraform {
			required_providers {
				pvekit = { source = "example.com/pvekit/pvekit" }
			}
		}
		provider "pvekit" { owner = %q }`, owner))
}

// configure makes pvekit_vm.web, with these lines, the only resource.
func (w *workspace) configure(lines ...string) {
	w.write("main.tf", "resource \"pvekit_vm\" \"web\" {\n"+strings.Join(lines, "\n")+"\n}\n")
}

func (w *workspace) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(w.Context(), 3*time.Minute)
	w.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, w.tofu, args...)
	cmd.Dir, cmd.Env = w.dir, w.env
	return cmd
}

func (w *workspace) run(args ...string) string {
	w.Helper()
	out, err := w.command(args...).CombinedOutput()
	require.NoError(w, err, "%s", out)
	return unwrapped(out)
}

func (w *workspace) fail(args ...string) string {
	w.Helper()
	out, err := w.command(args...).CombinedOutput()
	require.Error(w, err, "%s", out)
	require.NotContains(w, unwrapped(out), "bug in the provider")
	return unwrapped(out)
}

func unwrapped(out []byte) string { return string(bytes.Join(bytes.Fields(out), []byte(" "))) }

func (w *workspace) apply() string {
	w.Helper()
	return w.run("apply", "-auto-approve")
}

// requireEmptyPlan also checks that planning writes nothing.
func (w *workspace) requireEmptyPlan() (out string) {
	w.Helper()
	w.requireNoWrites(func() { out = w.run("plan", "-detailed-exitcode") })
	return out
}

func (w *workspace) requireNoWrites(during func()) {
	w.Helper()
	before := len(w.sim.Requests())
	during()
	for _, r := range w.sim.Requests()[before:] {
		require.True(w, r.Is("GET", "") || r.Is("POST", "/nodes/*/qemu/*/agent/ping"), "wrote: %s", r)
	}
}

func (w *workspace) requireNothingLeft() {
	w.Helper()
	require.Len(w, w.sim.VMs(), 1, "only the template")
	require.Empty(w, w.sim.Leaks())
	require.Empty(w, w.state())
}

type instance struct {
	Status     string
	Attributes struct {
		Node      string
		VMID      int
		Addresses []string
	}
}

func (w *workspace) state() (instances []instance) {
	var state struct {
		Resources []struct{ Instances []instance }
	}
	require.NoError(w, json.Unmarshal([]byte(w.read("terraform.tfstate")), &state))
	for _, r := range state.Resources {
		instances = append(instances, r.Instances...)
	}
	return instances
}

// vm returns the only VM of that name.
func (w *workspace) vm(name string) proxmoxtest.VM {
	w.Helper()
	var found []proxmoxtest.VM
	for _, vm := range w.sim.VMs() {
		if strings.EqualFold(vm.Config["name"], name) {
			found = append(found, vm)
		}
	}
	require.Len(w, found, 1)
	return found[0]
}

func (w *workspace) ref(name string) proxmox.VMRef {
	vm := w.vm(name)
	return proxmox.VMRef{Node: vm.Node, ID: vm.VMID}
}

func (w *workspace) await(upid proxmox.UPID, err error) {
	w.Helper()
	require.NoError(w, err)
	_, err = w.client.Tasks.Wait(w.Context(), upid)
	require.NoError(w, err)
}
