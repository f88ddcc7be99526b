//go:build realguest && linux

package guest_test

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	publicKey     = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILpzAeE1weycaxBHOIauDho6pkMKpjuCGkUqoNuPCjhM ops@example.com"
	staticAddress = "192.0.2.50/24"
	motto         = "yes: 0644 # déjà vu €\n"
	// A boot takes up to three minutes under emulation, and far longer on a busy machine.
	realTimeout = 15 * time.Minute
)

// TestRealGuest boots Debian in QEMU behind the simulator, from the seed that the SDK uploaded. See docs/testing.md.
func TestRealGuest(t *testing.T) {
	image := os.Getenv("PVEKIT_GUEST_IMAGE")
	require.NotEmpty(t, image, "run: env $(.ci/setup/realguest.sh) go test -tags realguest …")

	t.Run("Healthy", func(t *testing.T) {
		vm, err := provisionReal(t, image, "LABEL=root", "cat /root/typed > /root/order && echo custom >> /root/order")
		require.NoError(t, err)
		require.NotEmpty(t, vm.addresses)
		assert.Equal(t, "192.0.2.50", vm.addresses[0].String())
		assert.Equal(t, "web-1\n", vm.shell("hostname"))
		assert.Equal(t, "ops\n", vm.shell("id -un ops"))
		assert.Equal(t, publicKey, strings.TrimSpace(vm.shell("cat ~ops/.ssh/authorized_keys")))
		assert.Equal(t, "640\n"+motto, vm.shell("stat -c %a /etc/motto; cat /etc/motto"))
		assert.Contains(t, vm.shell("ip -o address show eth0"), "inet "+staticAddress)
		assert.Equal(t, "typed\ncustom\n", vm.shell("cat /root/order"))
		vm.checkAgentCalls()
	})

	t.Run("FailingRuncmd", func(t *testing.T) {
		// The shell joins the words, so they can only have come from the command's output.
		_, err := provisionReal(t, image, "LABEL=root", `echo "kubeadm init" "failed" >&2; exit 3`)
		failure := as[*guest.FailedError](t, err)
		assert.Equal(t, "modules-final", failure.Stage)
		assert.ErrorContains(t, err, "module scripts-user")
		assert.Contains(t, failure.Output.Reveal(), "kubeadm init failed")
		assert.NotContains(t, err.Error(), "kubeadm")
		t.Logf("%v\n%s", err, failure.Output.Reveal())
	})

	t.Run("WrongRoot", func(t *testing.T) {
		_, err := provisionReal(t, image, "/dev/sdz1", "true")
		failure := as[*guest.FailedError](t, err)
		assert.Equal(t, guest.CauseInitramfs, failure.Cause)
		assert.ErrorContains(t, err, "initramfs")
		assert.Contains(t, failure.Output.Reveal(), "/dev/sdz1 does not exist")
		t.Log(err)
	})
}

type realVM struct {
	*testing.T
	client    *proxmox.Client
	ref       proxmox.VMRef
	addresses []guest.Address
}

// provisionReal makes a VM from typed settings and a custom cloud-config with the given runcmd.
func provisionReal(t *testing.T, image, root, runcmd string) (realVM, error) {
	cfg := proxmoxtest.Demo()
	t.TempDir() // made first, so that it is removed after QEMU has stopped
	cfg.Hypervisor = func(boot proxmoxtest.Boot) proxmoxtest.Machine { return startQEMU(t, image, root, boot) }
	client := simtest.Client(t, simtest.Start(t, cfg))
	vm, err := provision.New(client, "realguest").Ensure(t.Context(), provision.Spec{
		Name:   "web-1",
		Source: provision.Template{Tags: []string{"debian-13"}},
		CloudInit: &provision.CloudInit{
			Config: cloudinit.Config{
				Users:      []cloudinit.User{{Name: "ops", SSHAuthorizedKeys: []string{publicKey}}},
				WriteFiles: []cloudinit.WriteFile{{Path: "/etc/motto", Content: []byte(motto), Mode: 0o640}},
				RunCmd:     []cloudinit.Command{{Shell: "echo typed > /root/typed"}},
			},
			UserData: []byte("#cloud-config\nruncmd:\n  - |\n    " + runcmd + "\n"),
			Network: &cloudinit.Network{Interfaces: []cloudinit.Interface{{
				Addressing: cloudinit.Addressing{Addresses: []netip.Prefix{netip.MustParsePrefix(staticAddress)}},
			}}},
		},
		Ready: provision.Readiness{Conditions: everything, Timeout: realTimeout},
	})
	return realVM{t, client, vm.Ref, vm.Addresses}, err
}

// withRetries repeats a call that the agent, slowed by emulation, did not answer in Proxmox's few seconds.
func withRetries[T any](vm realVM, call func() (T, error)) (value T, err error) {
	for range 20 {
		if value, err = call(); !errors.Is(err, proxmox.ErrAgentUnavailable) {
			break
		}
		vm.Log(err)
	}
	return value, err
}

func (vm realVM) run(stdin []byte, command ...string) (proxmox.ExecStatus, error) {
	return withRetries(vm, func() (proxmox.ExecStatus, error) {
		return vm.client.Agent.Run(vm.Context(), vm.ref, command, proxmox.ExecOptions{Stdin: stdin})
	})
}

func (vm realVM) shell(script string) string {
	result, err := vm.run([]byte(script), "/bin/sh")
	require.NoError(vm, err)
	assert.Zero(vm, result.ExitCode, "%s: %s", script, result.Stderr)
	return string(result.Stdout)
}

// checkAgentCalls tries against the real agent what the scripted one only imitates.
func (vm realVM) checkAgentCalls() {
	agent, ctx := vm.client.Agent, vm.Context()
	read := func(path string) (proxmox.GuestFile, error) {
		return withRetries(vm, func() (proxmox.GuestFile, error) { return agent.ReadFile(ctx, vm.ref, path) })
	}
	for _, data := range []string{"\x00\xff\xc3\x28" + motto, ""} {
		_, err := withRetries(vm, func() (bool, error) { return true, agent.WriteFile(ctx, vm.ref, "/root/data", []byte(data)) })
		require.NoError(vm, err)
		file, err := read("/root/data")
		require.NoError(vm, err)
		assert.Equal(vm, data, string(file.Data))
	}
	_, err := read("/root/missing")
	assert.ErrorIs(vm, err, fs.ErrNotExist)
	_, err = vm.run(nil, "no-such-program")
	assert.ErrorIs(vm, err, fs.ErrNotExist)

	killed, err := vm.run([]byte("echo € >&2; kill $$"), "/bin/sh")
	require.NoError(vm, err)
	assert.Equal(vm, proxmox.ExecStatus{Exited: true, ExitCode: -1, Signal: 15, Stderr: []byte("€\n")}, killed)

	info, err := withRetries(vm, func() (proxmox.GuestOS, error) { return agent.OSInfo(ctx, vm.ref) })
	require.NoError(vm, err)
	assert.Equal(vm, "debian", info.ID)
}
