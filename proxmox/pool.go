package proxmox

// PoolService manages resource pools.
type PoolService struct{ c *Client }
