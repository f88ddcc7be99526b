package proxmox

// AccessService reads privileges.
type AccessService struct{ c *Client }
