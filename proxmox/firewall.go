package proxmox

// FirewallService manages the firewalls of VMs.
type FirewallService struct{ c *Client }
