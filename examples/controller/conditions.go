package main

import (
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// The two conditions differ only in their reasons.
const (
	// provisionedType has the provisioner's own reason, which names the step or the cause.
	provisionedType = "Provisioned"
	// readyType says whether to wait or to act, which that reason does not.
	readyType = "Ready"
)

func setConditions(m *Machine, status provision.Status, failure error) {
	c := metav1.Condition{Status: metav1.ConditionFalse, Message: status.Message, ObservedGeneration: m.Generation}
	if failure != nil {
		c.Message = failure.Error() // it names a failed module, but holds nothing that the guest printed
	}
	if status.Phase == provision.PhaseDone {
		c.Status = metav1.ConditionTrue
		c.Message = "is ready" // also after a step that has not asked the guest, which would otherwise cause a write
	}
	c.Type, c.Reason = readyType, readyReason(m, status, failure)
	meta.SetStatusCondition(&m.Status.Conditions, c)
	c.Type, c.Reason = provisionedType, status.Reason
	meta.SetStatusCondition(&m.Status.Conditions, c)
}

func readyReason(m *Machine, status provision.Status, failure error) string {
	switch {
	case errors.Is(failure, errNoBootstrapData):
		return "WaitingForBootstrapData"
	case errors.Is(failure, guest.ErrFailed):
		return "BootstrapFailed"
	case errors.Is(failure, proxmox.ErrVMGone):
		return "VMGone"
	case provision.IsPermanent(failure):
		return "Failed"
	case failure != nil:
		return "Retrying"
	case !m.DeletionTimestamp.IsZero():
		return "Deleting"
	case status.Phase != provision.PhaseDone:
		return "Provisioning"
	}
	return "Ready"
}
