package proxmox

import (
	"fmt"
	"strconv"
	"strings"
)

// ProviderID is how Kubernetes names the VM behind a node. It has either a UUID, as Cluster API providers write it
// ("proxmox://UUID"), or a VMID, as Karpenter and the cloud controller manager do ("proxmox://REGION/VMID").
type ProviderID struct {
	UUID   string // of SMBIOS
	Region string // the caller's name for the cluster; it may be empty
	VMID   int    // 0 in the form that has a UUID
}

const providerScheme = "proxmox://"

// ParseProviderID reads either form. A UUID comes back in lower case.
func ParseProviderID(text string) (ProviderID, error) {
	id := strings.TrimSuffix(strings.TrimSpace(text), "/")
	if len(id) > len(providerScheme) && strings.EqualFold(id[:len(providerScheme)], providerScheme) {
		rest := id[len(providerScheme):]
		if uuidPattern.MatchString(rest) {
			return ProviderID{UUID: strings.ToLower(rest)}, nil
		}
		region, number, _ := strings.Cut(rest, "/")
		if vmid, err := strconv.Atoi(number); err == nil && checkVMID(vmid) == nil {
			return ProviderID{Region: region, VMID: vmid}, nil
		}
	}
	return ProviderID{}, invalidf("%q is neither proxmox://UUID nor proxmox://REGION/VMID", text)
}

// String returns the form with the UUID if there is one, and "" for the zero value.
func (id ProviderID) String() string {
	switch {
	case id.UUID != "":
		return providerScheme + strings.ToLower(id.UUID)
	case id.VMID != 0:
		return fmt.Sprintf("%s%s/%d", providerScheme, id.Region, id.VMID)
	}
	return ""
}

// Selector picks the VM for [VMService.FindOne], on a client for the right region.
func (id ProviderID) Selector() VMSelector { return VMSelector{UUID: id.UUID, VMID: id.VMID} }
