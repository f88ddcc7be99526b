package provision

import (
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
)

// reworded is an error with another text. It matches all that the original does.
type reworded struct {
	text     string
	original error
}

func (e *reworded) Error() string { return e.text }

func (e *reworded) Unwrap() error { return e.original }

// containerTexts has a container's text for each class of error whose own text says "VM", and must stay so.
var containerTexts = map[error]string{
	ErrUnmarked:           "a container of that name has no owner mark",
	ErrNotOurs:            "the container is someone else's",
	ErrLeftoverLock:       "container is locked, and no task holds the lock",
	ErrNeedsReplacement:   "the change needs a new container",
	proxmox.ErrLocked:     "container is locked",
	proxmox.ErrProtected:  "container is protected",
	proxmox.ErrRunning:    "container is running",
	proxmox.ErrVMGone:     "container not found in the cluster",
	proxmox.ErrVMNotFound: "container not found",
}

// worded returns a class of error with the text that fits a kind of guest.
func worded(n noun.Noun, class error) error {
	if text, ok := containerTexts[class]; ok && n == noun.Container {
		return &reworded{text, class}
	}
	return class
}

// rowLabel names a listed guest in a message.
func rowLabel(row proxmox.GuestResource) string { return noun.Of(row.Container).At(row.Ref()) }
