package proxmoxtest

// guestState is the state of what runs inside the VMs.
type guestState struct{}

func (c *Cluster) setUpGuests(Config) error { return nil }

func guestRoutes() []route { return nil }
