package provision

import (
	"encoding/json"
	"reflect"

	"github.com/pvekit/pvekit/proxmox"
)

// Progress is what one call of [Provisioner.Reconcile] hands to the next: a short JSON text, to be stored as it is.
// The zero value begins an attempt. It only saves time and keeps the detail of errors, so one that is lost, damaged,
// out of date or another VM's does no harm. It stops changing while nothing happens.
type Progress string

const progressVersion = 1

// memory is what a run knows beyond the cluster's state. It is a stored format.
type memory struct {
	Version int    `json:"v"`
	For     string `json:"for"` // fingerprint of the identity
	Destroy bool   `json:"destroy,omitempty"`

	Phase Phase          `json:"phase,omitempty"`
	Tasks []proxmox.UPID `json:"tasks,omitempty"` // of the last step; their failure is the step's
	Await []proxmox.UPID `json:"await,omitempty"` // of others; only their end matters

	Made     int    `json:"made,omitempty"`     // the VMID that this attempt claimed
	Attempt  string `json:"attempt,omitempty"`  // as in the mark of a VM that it may roll back
	Foreign  []int  `json:"foreign,omitempty"`  // hidden VMIDs that no task of ours explained
	Boot     int    `json:"boot,omitempty"`     // the next boot attempt, where no discarded VM could be left to hold it
	Rollback string `json:"rollback,omitempty"` // the failure to report once the VM is gone

	Setbacks    int    `json:"setbacks,omitempty"`    // in a row
	Failures    int    `json:"failures,omitempty"`    // the unexplained ones among them
	Waits       int    `json:"waits,omitempty"`       // in a row
	LockedSince int64  `json:"lockedSince,omitempty"` // Unix time
	LastStep    string `json:"lastStep,omitempty"`    // fingerprint
	Repeats     int    `json:"repeats,omitempty"`     // how often it succeeded and was needed again
}

func (p Progress) open(id identity, to purpose) memory {
	blank := memory{Version: progressVersion, For: fingerprint(id.owner, id.name), Destroy: to == toNothing}
	var m memory
	if json.Unmarshal([]byte(p), &m) != nil || m.Version != blank.Version || m.For != blank.For || m.Destroy != blank.Destroy {
		return blank
	}
	return m
}

func (m memory) save() Progress {
	if reflect.DeepEqual(m, memory{Version: m.Version, For: m.For, Destroy: m.Destroy}) {
		return ""
	}
	text, _ := json.Marshal(m) // it holds only strings and numbers
	return Progress(text)
}
