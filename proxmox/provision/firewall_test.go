package provision_test

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func withFirewall(rules ...proxmox.FirewallRule) func(*provision.Spec) {
	return func(s *provision.Spec) {
		s.Firewall = &provision.Firewall{Options: proxmox.FirewallOptions{PolicyIn: "drop"}, Rules: rules}
	}
}

func allowPort(port string) proxmox.FirewallRule {
	return proxmox.FirewallRule{Direction: "IN", Action: "accept", Protocol: "tcp", DestinationPort: port}
}

// firewallOf gives each rule as its port or group, with "!" before one that is off.
func (w *world) firewallOf(ref proxmox.VMRef) (rules []string) {
	read, err := w.client().Firewall.Rules(w.ctx, ref)
	require.NoError(w, err)
	for _, r := range read {
		rules = append(rules, map[bool]string{true: "!"}[r.Disabled]+r.DestinationPort+r.Group)
	}
	return rules
}

func TestTheFirewallIsInForceBeforeTheFirstBootAndKeptAfterwards(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(), func(w *world) {
		p, spec := w.provisioner(), web(withFirewall(allowPort("22"), allowPort("80, 443")))
		spec.Firewall.Groups = []string{" Workers "}
		refused := w.requireAgreement(p, spec)
		require.ErrorContains(w, refused.err, `there is no security group "workers"`)
		require.Contains(w, refused.report.String(), "the datacenter's firewall is off")
		require.NoError(w, w.client().Do(w.ctx, http.MethodPost, "/cluster/firewall/groups", url.Values{"group": {"workers"}}, nil))
		require.NoError(w, w.client().Do(w.ctx, http.MethodPut, "/cluster/firewall/options", url.Values{"enable": {"1"}}, nil))

		var lastWrite, started time.Time
		w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/firewall/...", Hook: func(r proxmoxtest.Request) {
			if r.Method != http.MethodGet {
				lastWrite = time.Now()
			}
		}})
		w.AddFault(proxmoxtest.Fault{Path: startPath, Hook: func(proxmoxtest.Request) { started = time.Now() }})
		ref := w.ensure(spec).Ref
		w.ClearFaults()
		require.Greater(w, started.Sub(lastWrite), 10*time.Second)
		require.Equal(w, []string{"22", "80,443", "workers"}, w.firewallOf(ref))
		require.Contains(w, w.vm(ref).Config["net0"], "firewall=1")
		options, err := w.client().Firewall.Options(w.ctx, ref)
		require.NoError(w, err)
		require.Equal(w, proxmox.FirewallOptions{Enabled: new(true), PolicyIn: "DROP", Digest: options.Digest}, options)
		w.requireSettled(spec)
		report, err := w.provisioner().Preflight(w.ctx, spec)
		require.NoError(w, err)
		require.NotContains(w, report.String(), "firewall")

		require.NoError(w, w.client().Firewall.AddRule(w.ctx, ref, allowPort("9100")))
		w.requireSettled(spec)
		require.NoError(w, w.client().Firewall.SetOptions(w.ctx, ref, proxmox.FirewallOptions{Enabled: new(false)}))
		w.setByHand(ref, "net1", "virtio,bridge=vmbr0")
		spec.Firewall.Rules[1] = allowPort("8443")
		w.ensure(spec)
		require.Equal(w, []string{"9100", "22", "8443", "workers"}, w.firewallOf(ref))
		require.Contains(w, w.vm(ref).Config["net1"], "firewall=1")
		w.requireSettled(spec)

		spec.Firewall.RemoveOtherRules = true
		w.ensure(spec)
		require.Equal(w, []string{"22", "8443", "workers"}, w.firewallOf(ref))
		require.Equal(w, 1, w.vm(ref).Boots)
	})
}

func TestASpecWithoutAFirewallOrVolumesAsksAboutNeither(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.ensure(web())
		require.Empty(w, slices.DeleteFunc(w.Requests(), func(r proxmoxtest.Request) bool {
			return !strings.Contains(r.Path, "firewall") && !strings.HasPrefix(r.Params.Get("vmid"), "999")
		}))
	})
}
