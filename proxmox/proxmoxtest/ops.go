package proxmoxtest

import (
	"errors"
	"slices"
)

// opsState is the state of HA, firewalls, mappings, SDN and replication.
type opsState struct {
	haResources        map[int]*haResource
	haGroups           map[string]section
	haRules            map[string]section
	haDisarmed         bool
	datacenterFirewall datacenterFirewall
	firewalls          map[int]*firewall
	mappings           map[string][]Mapping // by "pci" or "usb"
	vnets              []VNet
	replications       []Replication
}

func (c *Cluster) setUpOps(cfg Config) error {
	c.ops = opsState{
		haResources: map[int]*haResource{}, haGroups: map[string]section{}, haRules: map[string]section{},
		firewalls: map[int]*firewall{}, mappings: map[string][]Mapping{},
	}
	return errors.Join(
		addEach(cfg.HAResources, c.addConfiguredHAResource),
		addEach(cfg.PCIMappings, func(m Mapping) error { return c.addMapping("pci", m) }),
		addEach(cfg.USBMappings, func(m Mapping) error { return c.addMapping("usb", m) }),
		addEach(cfg.VNets, c.addVNet),
		addEach(cfg.Replications, c.addReplication),
	)
}

func opsRoutes() []route {
	return slices.Concat(poolRoutes(), haResourceRoutes(), haGroupRoutes(), haRuleRoutes(), firewallRoutes(qemuGuest),
		datacenterFirewallRoutes(), inventoryRoutes())
}

// purgeOps drops what a destroyed VM leaves outside its config.
func (c *Cluster) purgeOps(vmid int, purge bool) {
	delete(c.ops.firewalls, vmid)
	if purge {
		c.removeHAResource(vmid, true)
		c.ops.replications = slices.DeleteFunc(c.ops.replications, func(job Replication) bool { return job.VMID == vmid })
	}
}
