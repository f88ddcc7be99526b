package seed

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Parts are short fingerprints of a seed's user-data, meta-data, network, vendor-data and instance ID, joined by "_".
// They only say what has changed. Whether anything has is for the seed's own fingerprint to say.
type Parts string

const partDigits = 6

func newParts(uuid, userData, metaData, network, vendorData, instanceID string) Parts {
	var short []string
	for _, part := range []string{userData, metaData, network, vendorData, instanceID} {
		short = append(short, stored.Fingerprint(uuid, part)[:partDigits])
	}
	return Parts(strings.Join(short, "_"))
}

func partsOf(uuid string, files cloudinit.Seed) Parts {
	var meta struct {
		NoCloud     string `yaml:"instance-id"`
		ConfigDrive string `yaml:"uuid"`
	}
	_ = yaml.Unmarshal(files.MetaData, &meta) // what a guest cannot read gives it no ID either
	return newParts(uuid, string(files.UserData), string(files.MetaData), string(files.NetworkConfig), string(files.VendorData),
		cmp.Or(meta.NoCloud, meta.ConfigDrive))
}

// partsOfSettings sorts the settings by the file that Proxmox makes of them. Its instance ID is a hash of the user-data
// and the network, unless a snippet replaces the meta-data.
func partsOfSettings(uuid, passwordFingerprint string, settings proxmox.CloudInit) Parts {
	custom := settings.Custom
	text := func(part proxmox.CloudInit) string {
		part.Type = settings.Type
		return strings.Join(keysAndValues(part), "\n")
	}
	user := passwordFingerprint + string(custom.User) +
		text(proxmox.CloudInit{User: settings.User, SSHAuthorizedKeys: settings.SSHAuthorizedKeys, Upgrade: settings.Upgrade})
	network := string(custom.Network) +
		text(proxmox.CloudInit{IPConfigs: settings.IPConfigs, Nameservers: settings.Nameservers, SearchDomains: settings.SearchDomains})
	return newParts(uuid, user, string(custom.Meta), network, string(custom.Vendor), cmp.Or(string(custom.Meta), user+network))
}

// Difference is how one seed differs from another.
type Difference struct {
	// Known is false for a mark that has no parts. The rest is unset then.
	Known       bool
	Changed     []string // the names of the parts
	NewInstance bool
}

// Since compares the parts with those of an earlier seed.
func (p Parts) Since(earlier Parts) Difference {
	names := []string{"user-data", "meta-data", "network", "vendor-data"}
	now, was := strings.Split(string(p), "_"), strings.Split(string(earlier), "_")
	if len(was) <= len(names) {
		return Difference{}
	}
	d := Difference{Known: true, NewInstance: now[len(names)] != was[len(names)]}
	for i, name := range names {
		if now[i] != was[i] {
			d.Changed = append(d.Changed, name)
		}
	}
	return d
}

// String says what has changed, as a clause about the VM.
func (d Difference) String() string {
	last := len(d.Changed) - 1
	switch {
	case !d.Known:
		return "its seed has changed, in a part that is unknown since an earlier release made the VM"
	case last < 0:
		return "the format of its seed has changed"
	case last == 0:
		return "its seed's " + d.Changed[0] + " has changed"
	}
	return "its seed's " + strings.Join(d.Changed[:last], ", ") + " and " + d.Changed[last] + " have changed"
}

// Effect says what a guest that has booted before does with a seed that is delivered again.
func (d Difference) Effect(os cloudinit.OS, by Delivery) string {
	when := "at its next boot"
	if by.Content() != proxmox.ContentISO { // Proxmox writes its drive when it starts the VM
		when = "at its next stop and start"
	}
	same := "cloud-init runs only bootcmd and its other per-boot modules, and users, keys, network and SSH host keys stay"
	other := "cloud-init sets up users, keys and network again, runs runcmd again, and replaces the SSH host keys"
	switch os {
	case cloudinit.Flatcar, cloudinit.FedoraCoreOS:
		return "Ignition runs on the first boot only, so nothing reruns and the SSH host keys stay, whatever the instance ID"
	case cloudinit.Talos:
		return when + " Talos takes the host name and the network, and keeps the machine config that it has, whatever the instance ID"
	case cloudinit.Windows:
		same = "cloudbase-init reruns nothing that has finished"
		other = "cloudbase-init sets the host name, the network and the password again, and runs the user-data again"
	}
	switch {
	case !d.Known:
		return when + ", under the same instance ID " + same + "; under a new one " + other
	case d.NewInstance:
		return "the instance ID is new, so " + when + " " + other
	}
	return "the instance ID stays, so " + when + " " + same
}
