package proxmox

// ClusterService reads the cluster.
type ClusterService struct{ c *Client }
