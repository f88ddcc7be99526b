package claim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

func TestPermit(t *testing.T) {
	id, now := stored.Identity{Owner: "prod", Name: "web-1"}, time.Unix(1000, 0)
	const ours = "pvekit/1 owner=prod name=web-1 vmid=100 source=a "
	for notes, want := range map[string]struct{ stop, unasked, asked bool }{
		ours + "state=new":                                      {asked: true},
		ours + "state=kept built=1 deadline=2000":               {stop: true, asked: true},
		ours + "state=discarded":                                {unasked: true, asked: true},
		ours + "state=discarded built=1 deadline=2000":          {unasked: true, asked: true},
		ours + "state=discarded built=1 deadline=999":           {asked: true},
		ours + "state=discarded built=1":                        {asked: true},
		ours + "state=discarded built=1 deadline=2000 ready=1":  {asked: true},
		"pvekit/1 owner=prod name=web-1 vmid=101 state=kept":    {},
		"pvekit/1 owner=staging name=web-1 vmid=100 state=kept": {},
		"pvekit/2 owner=prod name=web-1 vmid=100 state=kept":    {},
		"my notes": {},
	} {
		g := Guest{Ref: proxmox.VMRef{Node: "pve1", ID: 100}}.WithNotes(notes)
		assert.Equal(t, want.stop, g.Permit(Stops, id, false, now) == nil, "stop: %s", notes)
		assert.Equal(t, want.unasked, g.Permit(Removes, id, false, now) == nil, "remove unasked: %s", notes)
		assert.Equal(t, want.asked, g.Permit(Removes, id, true, now) == nil, "destroy: %s", notes)
	}
}
