// Package listorder lets the provisioner order the inventory's listings against its own writes. The inventory's direct
// reader is a [Lister], which is no part of the public API.
package listorder

import (
	"context"

	"github.com/pvekit/pvekit/proxmox"
)

// Generation orders events within one cache. Unlike a time, no two are equal.
type Generation uint64

// Lister shares listings between callers that each need one from after some event.
type Lister interface {
	// Now returns a generation that is later than all before it.
	Now() Generation
	// ListAfter returns a listing that was asked for after since, and the generation of the moment just before that.
	ListAfter(ctx context.Context, since Generation) (proxmox.Resources, Generation, error)
}
