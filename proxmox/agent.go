package proxmox

// AgentService talks to the QEMU guest agent.
type AgentService struct{ c *Client }
