package proxmoxtest

// opsState is the state of HA, firewalls and mappings.
type opsState struct{}

func (c *Cluster) setUpOps(Config) error { return nil }

func opsRoutes() []route { return nil }

// vmHAState is the hastate of a VM's row in the resource list, or empty.
func (c *Cluster) vmHAState(int) string { return "" }

// nodeHAState is the hastate of a node's row in the resource list, or empty.
func (c *Cluster) nodeHAState(string) string { return "" }
