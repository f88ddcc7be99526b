package proxmox

// HAService manages high availability.
type HAService struct{ c *Client }
