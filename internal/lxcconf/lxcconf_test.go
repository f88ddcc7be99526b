package lxcconf_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/internal/lxcconf"
)

func TestSpellingIsNoDifference(t *testing.T) {
	const nic = "name=eth0,bridge=vmbr0"
	for _, c := range []struct {
		key, a, b        string
		same, equivalent bool
	}{
		{"tags", "Zeta;alpha,zeta", "alpha;zeta", true, true},
		{"tags", " ", "", true, true},
		{"description", "one line", "one line\n", true, true},
		{"nameserver", "192.0.2.1,2001:DB8:0::1", "192.0.2.1 2001:db8::1", true, true},
		{"nameserver", "192.0.2.1 192.0.2.2", "192.0.2.2 192.0.2.1", false, false},
		{"cpuunits", "50000", "10000", true, true},
		{"cpulimit", "1.50", "1.5", true, true},
		{"startup", "up=3,order=1", "1,up=3", true, true},
		{"onboot", "Yes", "1", true, true},
		{"onboot", "0", "", false, true},
		{"swap", "0", "", false, true},
		{"swap", "512", "", false, false},
		{"hostname", "Web", "web", false, false},
		{"features", "nesting=true", "nesting=1", true, true},
		{"features", "nesting=0", "", false, true},
		{"features", "nesting=1", "", false, false},
		{"net0", nic + ",hwaddr=02:aa:bb:cc:dd:ee,rate=1.50", "rate=1.5,hwaddr=02:AA:BB:CC:DD:EE,type=veth," + nic, true, true},
		{"net0", nic + ",ip6=2001:DB8:0::1/64", nic + ",ip6=2001:db8::1/64", true, true},
		{"net0", nic + ",firewall=0", nic, false, true},
		{"net0", nic + ",tag=10", nic, false, false},
	} {
		assert.Equal(t, c.same, lxcconf.Same(c.key, c.a, c.b), c)
		assert.Equal(t, c.equivalent, lxcconf.Equivalent(c.key, c.a, c.b), c)
	}
}

func TestWhoMayWriteAKeyAndWhenItApplies(t *testing.T) {
	for _, c := range []struct {
		key, old, value, privilege string
		rootOnly, live             bool
	}{
		{"cores", "1", "2", "VM.Config.CPU", false, true},
		{"swap", "1", "", "VM.Config.Memory", false, true},
		{"hostname", "a", "b", "VM.Config.Network", false, true},
		{"nameserver", "", "192.0.2.1", "VM.Config.Network", false, false},
		{"net9", "name=a", "", "VM.Config.Network", false, true},
		{"net10", "name=a", "", "VM.Config.Network", false, false},
		{"timezone", "", "host", "VM.Config.Options", false, false},
		{"features", "", "nesting=1", "VM.Allocate", false, false},
		{"features", "nesting=1,keyctl=1", "keyctl=1", "VM.Allocate", false, false},
		{"features", "keyctl=1", "", "VM.Allocate", true, false},
		{"features", "nesting=1", "nesting=1,keyctl=0", "VM.Allocate", true, false},
		{"mp0", "", "local:1,mp=/a", "VM.Config.Disk", false, true},
		{"mp0", "", "/srv,mp=/a", "VM.Config.Disk", true, true},
		{"mp0", "/srv,mp=/a", "", "VM.Config.Disk", false, false},
		{"dev0", "/dev/null", "", "", true, false},
		{"hookscript", "", "local:snippets/a", "", true, true},
	} {
		assert.Equal(t, c.privilege, lxcconf.Privilege(c.key), c)
		assert.Equal(t, c.rootOnly, lxcconf.RootOnly(c.key, c.old, c.value, false), c)
		assert.Equal(t, c.live, lxcconf.AppliesLive(c.key, c.old, c.value), c)
	}
	assert.True(t, lxcconf.RootOnly("features", "", "nesting=1", true))
	assert.False(t, lxcconf.RootOnly("features", "nesting=1", "nesting=1", true))
}
