package seed

import (
	"errors"
	"fmt"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// Delivery is a way for a seed to reach a VM.
type Delivery interface {
	fmt.Stringer
	// Content is the content type of the files that it stores, or "" if it stores none.
	Content() proxmox.Content
	// Attach edits a config to use the seed, and returns the files that must be stored before that is written.
	Attach(config *proxmox.VMConfig, s Seed, at Place) ([]File, error)
}

// Place is where one VM's seed goes.
type Place struct {
	Slot         disks.Slot
	Stem         string // of the files' names
	FileStorage  string
	DriveStorage string // for a drive that Proxmox generates
}

// File is a file to store.
type File struct {
	Volume disks.VolumeID
	Data   []byte
}

// ISO delivers a seed's files on a CD-ROM.
type ISO struct{}

func (ISO) String() string { return "ISO" }

// Content is "iso".
func (ISO) Content() proxmox.Content { return proxmox.ContentISO }

// Attach puts the ISO in the slot.
func (ISO) Attach(config *proxmox.VMConfig, s Seed, at Place) ([]File, error) {
	image, err := s.Files.ISO()
	if err != nil {
		return nil, err
	}
	volume := disks.VolumeID(at.FileStorage + ":iso/" + at.Stem + ".iso")
	return []File{{volume, image}}, config.SetCDROM(at.Slot, volume)
}

// Snippets delivers a seed's files as snippets, which Proxmox puts on its generated drive.
type Snippets struct{}

func (Snippets) String() string { return "snippets" }

// Content is "snippets".
func (Snippets) Content() proxmox.Content { return proxmox.ContentSnippets }

// Attach names the snippets in cicustom.
func (Snippets) Attach(config *proxmox.VMConfig, s Seed, at Place) ([]File, error) {
	snippets, cicustom, err := s.Files.Snippets(at.FileStorage, at.Stem)
	if err != nil {
		return nil, err
	}
	var files []File
	for _, snippet := range snippets {
		files = append(files, File{disks.VolumeID(snippet.Volume), snippet.Data})
	}
	// Proxmox fills a missing network-config from ipconfigN, and without those leaves the NIC down.
	if _, hasNIC := config.NICs[0]; hasNIC && !s.HasNetwork && len(config.CloudInit.IPConfigs) == 0 {
		config.CloudInit.IPConfigs = map[int]proxmox.IPConfig{0: {DHCP4: true}}
	}
	if err := config.Set("cicustom", cicustom); err != nil {
		return nil, err
	}
	return files, addGeneratedDrive(config, at)
}

// Native delivers a seed's settings in the VM's config.
type Native struct{}

func (Native) String() string { return "native settings" }

// Content is empty.
func (Native) Content() proxmox.Content { return "" }

// Attach writes the settings.
func (Native) Attach(config *proxmox.VMConfig, s Seed, at Place) ([]File, error) {
	settings := *s.Settings
	config.CloudInit.Custom = KeptSnippets(config.CloudInit.Custom, settings)
	if err := config.Overlay(&proxmox.VMConfig{CloudInit: settings}); err != nil {
		return nil, err
	}
	config.CloudInit.Password = settings.Password // Overlay would keep the template's
	return nil, addGeneratedDrive(config, at)
}

// KeptSnippets leaves out those of a template's snippets that would switch native settings off.
func KeptSnippets(custom proxmox.CloudInitSnippets, settings proxmox.CloudInit) proxmox.CloudInitSnippets {
	if settings.User != "" || settings.Password != "" || len(settings.SSHAuthorizedKeys) > 0 {
		custom.User = ""
	}
	if len(settings.IPConfigs) > 0 {
		custom.Network = ""
	}
	return custom
}

func addGeneratedDrive(config *proxmox.VMConfig, at Place) error {
	var unused string
	for drive := range config.Disks.All() {
		switch {
		case drive.Kind() != disks.KindCloudInit:
		case drive.Slot().Bus() != disks.Unused:
			return nil
		default:
			unused = drive.File()
		}
	}
	if unused != "" { // a restore has left it, and a new one would need its name
		return config.Set(string(at.Slot), unused+",media=cdrom")
	}
	if at.DriveStorage == "" {
		return errors.New("the VM has no boot disk to put a cloud-init drive beside: use the ISO")
	}
	return config.Set(string(at.Slot), at.DriveStorage+":cloudinit")
}
