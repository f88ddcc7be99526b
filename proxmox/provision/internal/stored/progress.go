package stored

import (
	"encoding/json"
	"reflect"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

const progressVersion = 1

// Progress is what one attempt knows beyond the cluster's state.
type Progress struct {
	Version int    `json:"v"`
	For     string `json:"for"` // fingerprint of the identity
	Destroy bool   `json:"destroy,omitempty"`

	Phase string         `json:"phase,omitempty"`
	Tasks []proxmox.UPID `json:"tasks,omitempty"` // of the last step; their failure is the step's
	Await []proxmox.UPID `json:"await,omitempty"` // of others; only their end matters

	Made     int    `json:"made,omitempty"`     // the VMID that this attempt claimed
	Attempt  string `json:"attempt,omitempty"`  // as in the mark of a guest that it may roll back
	Foreign  []int  `json:"foreign,omitempty"`  // hidden VMIDs that no task of ours explained
	Boot     int    `json:"boot,omitempty"`     // the next boot attempt, where no discarded guest could be left to hold it
	Follows  string `json:"follows,omitempty"`  // with Boot, a mark that has what the next guest takes over
	Rollback string `json:"rollback,omitempty"` // the failure to report once the guest is gone

	retry.State
	FirstPoll   bool   `json:"firstPoll,omitempty"`   // the provisioner that last polled the guest had not polled it before
	LockedSince int64  `json:"lockedSince,omitempty"` // Unix time
	LastStep    string `json:"lastStep,omitempty"`    // fingerprint
	Repeats     int    `json:"repeats,omitempty"`     // how often it succeeded and was needed again

	Taken       map[string]int `json:"taken,omitempty"`       // how often each step has succeeded, by fingerprint
	Freeing     *Freeing       `json:"freeing,omitempty"`     // not yet confirmed
	Destroyed   int            `json:"destroyed,omitempty"`   // the VMID that this attempt has begun to destroy
	SeedStorage string         `json:"seedStorage,omitempty"` // of the guest that it destroyed
	SeedNode    string         `json:"seedNode,omitempty"`    // on which that storage lists all of its seeds, if that is known
}

// Freeing is volumes that a step should have freed. Proxmox reports success even when it could not.
type Freeing struct {
	Node    string           `json:"node"`
	VMID    int              `json:"vmid"`
	UUID    string           `json:"uuid,omitempty"`
	Volumes []disks.VolumeID `json:"volumes"`
	At      int64            `json:"at"` // Unix time
}

// OpenProgress reads what String wrote. Text that is damaged, or of another guest, operation or version, begins a new
// attempt.
func OpenProgress(text string, id Identity, destroy bool) Progress {
	blank := Progress{Version: progressVersion, For: Fingerprint(id.Owner, id.Name), Destroy: destroy}
	var p Progress
	if json.Unmarshal([]byte(text), &p) != nil || p.Version != blank.Version || p.For != blank.For || p.Destroy != destroy {
		return blank
	}
	return p
}

// Blank returns the progress of a new attempt at the same thing.
func (p Progress) Blank() Progress {
	return Progress{Version: p.Version, For: p.For, Destroy: p.Destroy}
}

// String is empty if there is nothing to remember.
func (p Progress) String() string {
	if reflect.DeepEqual(p, p.Blank()) {
		return ""
	}
	text, _ := json.Marshal(p) // it holds only strings and numbers
	return string(text)
}
