package proxmox

// NodeService reads nodes.
type NodeService struct{ c *Client }
