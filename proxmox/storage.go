package proxmox

// StorageService manages storages.
type StorageService struct{ c *Client }

func newStorageService(c *Client) *StorageService { return &StorageService{c: c} }
