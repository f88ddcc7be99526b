package clusterlog

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/proxmox"
)

func TestGuestsAreReadOffProxmoxsMessages(t *testing.T) {
	const upid = "UPID:pve1:00001037:00057E40:386D4380:"
	for message, want := range map[string][]int{
		"update VM 100: -description update VM 7: x":                {100},
		"move disk VM 101: move --disk scsi0 --storage ceph":        {101},
		"rollback snapshot LXC 102: before":                         {102},
		"starting task " + upid + "qmstart:103:root@pam:":           {103},
		"end task " + upid + "vzdump:104:sdk@pve!tok: job errors":   {104},
		"end task " + upid + "qmmove:105-scsi1>106-scsi2:a@pve: OK": {105, 106},
		"starting task " + upid + "vncproxy:107:root@pam:":          nil,
		"starting task " + upid + "imgdel:108@local:root@pam:":      nil,
		"starting task " + upid + "vzdump::root@pam:":               nil,
		"successful auth for user 'update VM 109: @pam'":            nil,
		"end task nonsense": nil,
	} {
		assert.Equal(t, want, Guests(proxmox.ClusterLogEntry{Message: message}), message)
	}
}

func TestSinceTellsWhetherEntriesWereMissed(t *testing.T) {
	a := func(n int) proxmox.ClusterLogEntry { return proxmox.ClusterLogEntry{Node: "a", Sequence: n} }
	b := func(n int) proxmox.ClusterLogEntry { return proxmox.ClusterLogEntry{Node: "b", Sequence: n} }
	type log = []proxmox.ClusterLogEntry
	position := PositionOf(log{b(7), a(2), a(1)})
	for name, test := range map[string]struct {
		read, added log
		complete    bool
	}{
		"nothing new":           {log{b(7), a(2)}, log{}, true},
		"older entries too":     {log{a(3), b(7), a(2), a(1), b(6)}, log{a(3)}, true},
		"another order":         {log{b(7), a(3), a(2)}, log{a(3)}, true},
		"no overlap":            {log{a(9), a(8)}, log{a(9), a(8)}, false},
		"a gap":                 {log{a(4), b(7), a(2)}, log{a(4)}, false},
		"a node that restarted": {log{b(1), b(7)}, log{b(1)}, false},
	} {
		added, complete := position.Since(test.read)
		assert.Equal(t, test.added, added, name)
		assert.Equal(t, test.complete, complete, name)
	}
}

func TestALogThatStaysEmptyHasLostNothing(t *testing.T) {
	_, complete := PositionOf(nil).Since(nil)
	assert.True(t, complete)
}
