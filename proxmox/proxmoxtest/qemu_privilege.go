package proxmoxtest

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// vmRights checks a caller's privileges on one VM. While a VM is being created, those on its future pool count too.
type vmRights struct {
	*worker
	vmid int
	pool string
}

func (p vmRights) need(anyOf ...string) error {
	if p.pool != "" && p.can("/pool/"+p.pool, anyOf...) {
		return nil
	}
	return p.requireAny(vmPath(p.vmid), anyOf...)
}

// checkKeys checks the keys whose privilege does not depend on their value.
func (p vmRights) checkKeys(keys []string) error {
	if p.isRoot() {
		return nil
	}
	return addEach(keys, func(key string) error {
		privileges := p.c.schema().Privileges(key)
		switch {
		case qmconf.DependsOnValue(key):
			return nil
		case key == "vmstate":
			return cmp.Or(p.need("VM.Config.Disk"), p.need("VM.PowerMgmt"))
		case len(privileges) == 0:
			return failf("only root can set '%s' config", key)
		case key == "startup":
			return cmp.Or(p.need(privileges...), p.require("/", "Sys.Modify"))
		}
		return p.need(privileges...)
	})
}

// checkDevice checks a value that may hand a part of the host to the guest. The verb words the refusal.
func (p vmRights) checkDevice(verb, key, value string) error {
	if p.isRoot() {
		return nil
	}
	switch qmconf.Family(key) {
	case "serial":
		if value != "socket" {
			return failf("only root can %s '%s' config for real devices", verb, key)
		}
		return p.need("VM.Config.HWType")
	case "usb", "rng":
		return cmp.Or(p.need("VM.Config.HWType"), p.checkMapping(key, value))
	case "hostpci":
		if device, _ := p.c.schema().Parse(key, value); device.Has("romfile") && !device.Has("host") {
			return badParam(key, "only root@pam can set 'romfile' option")
		}
		return cmp.Or(p.checkMapping(key, value), p.need("VM.Config.HWType"))
	case "virtiofs":
		return cmp.Or(p.need("VM.Config.Disk"), p.checkMapping(key, value))
	}
	return nil
}

// checkMapping lets only root use a host device other than through a mapping.
func (w *worker) checkMapping(key, value string) error {
	family := qmconf.Family(key)
	kind := map[string]string{"usb": "usb", "hostpci": "pci", "virtiofs": "dir", "rng": "hwrng"}[family]
	if kind == "" || w.isRoot() {
		return nil
	}
	device, _ := w.c.schema().Parse(key, value)
	switch name := cmp.Or(device["mapping"], device["dirid"]); {
	case device["source"] == "/dev/hwrng":
		return w.require("/mapping/hwrng", "Mapping.Use")
	case family == "rng" || strings.EqualFold(device["host"], "spice"):
		return nil
	case device.Has("host") && family == "usb":
		return failf("only root can set '%s' config for real devices", key)
	case device.Has("host"):
		return failf("only root can set '%s' config for non-mapped devices", key)
	case name != "":
		return w.require("/mapping/"+kind+"/"+name, "Mapping.Use")
	}
	return failf("either 'host' or 'mapping' must be set.")
}

// checkBridge checks the right to the bridge of a netN value or, when it has VLANs, to each of those.
func (w *worker) checkBridge(key, value string) error {
	if qmconf.Family(key) != "net" {
		return nil
	}
	nic, ok := w.schema().Parse(key, value)
	if !nic.Has("bridge") {
		if ok && value != "" && w.c.version == Version84 && !w.isRoot() { // it looks for a vnet without a name
			return failf("no sdn vnet ID specified")
		}
		return nil
	}
	path := "/sdn/zones/" + w.c.bridgeZone(nic["bridge"]) + "/" + nic["bridge"]
	vlans := qmconf.Split(nic["tag"] + ";" + nic["trunks"])
	if len(vlans) == 0 {
		return w.require(path, "SDN.Use")
	}
	return addEach(vlans, func(span string) error {
		from, to, _ := strings.Cut(span, "-")
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(cmp.Or(to, from))
		for vlan := first; vlan <= min(last, 4094); vlan++ {
			if err := w.require(path+"/"+strconv.Itoa(vlan), "SDN.Use"); err != nil {
				return err
			}
		}
		return nil
	})
}

// checkDrive checks the right to write or remove a drive of this kind.
func (p vmRights) checkDrive(drive qmconf.Drive) error {
	switch {
	case drive.IsCloudInit():
		return cmp.Or(p.need("VM.Config.Cloudinit"), p.need("VM.Config.CDROM"))
	case drive.IsCDROM():
		return p.need("VM.Config.CDROM")
	}
	return p.need("VM.Config.Disk")
}

// checkStorage checks the right to the storage or volume of each drive in values.
func (p vmRights) checkStorage(values qmconf.Props) error {
	return eachValue(values, func(key, value string) error {
		drive, ok := p.c.schema().ParseDrive(key, value)
		if !ok {
			return nil
		}
		return cmp.Or(p.checkDriveFile(key, drive), p.checkImportSource(key, drive.Props["import-from"]))
	})
}

func (p vmRights) checkDriveFile(key string, drive qmconf.Drive) error {
	_, name, _ := qmconf.SplitVolume(drive.File())
	storageName, _, allocates := drive.Allocation()
	switch {
	case drive.File() == "none" || name == "cloudinit":
		return nil
	case drive.File() == "cdrom":
		return p.require("/", "Sys.Console")
	case allocates && !drive.IsCDROM() && qmconf.IsSlot(key):
		if err := p.require("/storage/"+storageName, "Datastore.AllocateSpace"); err != nil {
			return err
		}
		s, err := p.c.storage(storageName)
		if err != nil {
			return err
		}
		return checkHoldsImages(s)
	}
	v, err := p.accessVolume(drive.File())
	if err == nil && v != nil && v.content != "images" && v.content != "iso" {
		return badParam(key, "content type needs to be 'images' or 'iso'")
	}
	return err
}

func checkHoldsImages(s *storage) error {
	if !s.holds("images") {
		return badParam("storage", "storage '%s' does not support vm images", s.Name)
	}
	return nil
}

func (p vmRights) checkImportSource(key, source string) error {
	if source == "" {
		return nil
	}
	if !strings.HasPrefix(source, "/") {
		switch v, err := p.c.describeVolume(p.node.Name, source); {
		case err != nil:
			return err
		case v.content == "images":
			return p.require(vmPath(v.vmid), "VM.Clone")
		case v.content != "import":
			return badParam(key, "%s has wrong type '%s' - needs to be 'images' or 'import'", source, v.content)
		}
	}
	_, err := p.accessVolume(source)
	return err
}

// accessVolume checks the right to a volume ID or a path, and describes the volume. A path has none.
func (p vmRights) accessVolume(id string) (*volume, error) {
	if _, _, isVolume := qmconf.SplitVolume(id); strings.HasPrefix(id, "/") || (!isVolume && p.kind == lxcGuest) {
		if p.isRoot() {
			return nil, nil
		}
		return nil, failf("Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line 651.")
	}
	v, err := p.c.describeVolume(p.node.Name, id)
	if err != nil || v.content == "images" && v.vmid == p.vmid {
		return v, err
	}
	return v, p.requireVolume(v)
}

// eachValue calls fn in key order until it fails.
func eachValue(values qmconf.Props, fn func(key, value string) error) error {
	return addEach(values.Keys(), func(key string) error { return fn(key, values[key]) })
}
