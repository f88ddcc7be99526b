package proxmox

// SnapshotService manages the snapshots of VMs.
type SnapshotService struct{ c *Client }
