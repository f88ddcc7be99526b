package proxmox

// VMService manages virtual machines.
type VMService struct{ c *Client }
