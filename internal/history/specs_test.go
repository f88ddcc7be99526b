package history

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const dataSlot = "scsi1"

type identity struct {
	owner, name string
	container   bool
}

func (id identity) String() string {
	if id.container {
		return id.owner + "/ct:" + id.name
	}
	return id.owner + "/" + id.name
}

// subject is a VM that someone wants, with the part of its spec that never changes.
type subject struct {
	identity
	vmid        int
	vmids       provision.Range
	placement   placement.Rules
	boots       []proxmoxtest.Guest
	lasting     lasting
	handover    handover
	replaceable bool

	settings settings           // the latest valid ones
	progress provision.Progress // what a controller stored
	metHA    bool               // HA may be at work on it
	inherits *inheritance       // from the guest that was replaced last
	lastUp   time.Time
}

// settings are the part of a spec that changes.
type settings struct {
	Origin                      origin
	Cores, MemoryMiB            int
	BootGiB, DataGiB            int
	DataStorage, Bridge, Tag    string
	NoBackup, HA, Off           bool
	AllowRestart, Rollback      bool
	MustExist, RemoveSeed       bool
	Agent                       bool
	Ready                       string
	Recreate                    int
	OnChange                    provision.SeedPolicy
	KeepPower, Graceful, HARule bool
	Replace                     replacing
	// Mistake makes a spec that cannot work.
	Mistake string
}

// origin is what cannot change without a new VM.
type origin struct {
	Source, Seed, User, Generation string
}

func newSubjects(d dice, l layout, th theme) []*subject {
	ids := th.identities(d)
	affinity := pick(d, "", "", placement.SoftAntiAffinity, placement.HardAntiAffinity, placement.HardAntiAffinity, placement.HardAffinity)
	if th.fleet && d.percent(60) {
		affinity = placement.SoftAntiAffinity
	}
	boots := []proxmoxtest.Guest{{}}
	if d.percent(40) {
		failed := proxmoxtest.Guest{Outcome: pick(d, proxmoxtest.GuestRuncmdFailed, proxmoxtest.GuestRuncmdFailed,
			proxmoxtest.GuestKernelPanic, proxmoxtest.GuestStillRunning)}
		boots = []proxmoxtest.Guest{pick(d, failed, boots[0]), pick(d, failed, failed, boots[0]), pick(d, failed, boots[0]), {}}
	}
	var subjects []*subject
	for i, id := range ids {
		s := &subject{identity: id, vmids: l.Range, boots: boots, settings: newSettings(d)}
		if affinity != "" {
			s.placement = placement.Rules{Group: id.owner + "-group", Affinity: affinity}
		}
		if d.percent(20) {
			s.placement.Nodes = nodeNames()[1:]
		}
		if d.percent(8) {
			s.vmid, s.vmids = firstVMID+5+i, provision.Range{}
		}
		s.lasting = newLasting(d, id)
		s.handover = newHandover(d)
		if th.replacement {
			s.replaceable, s.settings.Replace = true, newReplacing(d)
		}
		if th.fleet && d.percent(85) { // one member that cannot be replaced stops every roll
			s.boots, s.vmid, s.vmids, s.handover.createOnly = []proxmoxtest.Guest{{}}, 0, provision.Range{}, false
		}
		if id.container {
			s.lasting, s.handover = lasting{}, handover{}
			s.settings.Origin.Source = pick(d, "image", s.settings.Origin.Source)
		}
		s.settings = s.fit(s.settings)
		subjects = append(subjects, s)
	}
	return subjects
}

func (w *world) subjectOf(id identity) *subject {
	return w.subjects[slices.IndexFunc(w.subjects, func(s *subject) bool { return s.identity == id })]
}

func newSettings(d dice) settings {
	return settings{
		Origin: newOrigin(d), Cores: 1 + d.IntN(2), MemoryMiB: 1024, BootGiB: pick(d, 2, 4), DataGiB: pick(d, 0, 1, 1),
		Bridge: "vmbr0", NoBackup: d.percent(15), HA: d.percent(15), Off: d.percent(7), AllowRestart: d.percent(60),
		Rollback: d.percent(30), RemoveSeed: d.percent(25), Ready: pick(d, "", "", "agent", "address", "cloud-init", "cloud-init"),
		KeepPower: d.percent(10), Graceful: d.percent(20), HARule: d.percent(50),
		Recreate: pick(d, 0, 1, 2), OnChange: pickSeedPolicy(d),
	}
}

func newOrigin(d dice) origin {
	return origin{
		Source: pick(d, "debian-13", "debian-13", "debian-13", "debian-13", "debian-12", "full clone", "full clone", "image"),
		Seed:   pick(d, "", "iso", "iso", "iso", "native", "snippets"),
		User:   pick(d, "ops", "dev"),
	}
}

// changed returns the settings after one edit, as the next commit to a repository would have them.
func (s settings) changed(d dice) settings {
	edits := []func(){
		func() { s.Cores = 1 + (s.Cores+d.IntN(2))%3 },
		func() { s.Cores = 1 + s.Cores%3 },
		func() { s.MemoryMiB = pick(d, 512, 1024, 2048) },
		func() { s.BootGiB++ },
		func() { s.DataGiB++ },
		func() { s.DataGiB, s.DataStorage = max(s.DataGiB, 1), pick(d, "ceph", "local-lvm") },
		func() { s.Bridge = pick(d, "vmbr0", "vmbr1") },
		func() { s.Tag = pick(d, "blue", "green") },
		func() { s.HA = true },
		func() { s.Off = !s.Off },
		func() { s.KeepPower, s.Graceful, s.HARule = d.percent(50), d.percent(50), d.percent(70) },
		func() { s.AllowRestart = !s.AllowRestart },
		func() { s.Rollback, s.MustExist = d.percent(50), d.percent(30) },
		func() { s.Ready, s.Recreate = pick(d, "", "address", "cloud-init"), d.IntN(3) },
		func() { s.RemoveSeed = true },
		func() { s.Origin = newOrigin(d) },
		func() { s.Origin.User = pick(d, "ops", "dev", "qa") },
		func() { s.Origin.User, s.OnChange = pick(d, "ops", "dev", "qa"), pickSeedPolicy(d) },
	}
	pick(d, edits...)()
	return s
}

func mistakes() []string {
	return []string{"bridge", "storage", "cpu", "cores", "root only", "unknown key", "template", "memory"}
}

// unworkable leaves out a wrong template, which an adopted VM does not need.
func (s settings) unworkable() bool { return s.Mistake != "" && s.Mistake != "template" }

// keepsPower leaves out a spec with a mistake, which need not show on a VM that stays off.
func (s settings) keepsPower() bool { return s.KeepPower && !s.Off && s.Mistake == "" }

// nextSettings is what the subject's next call asks for.
func (s *subject) nextSettings(d dice) settings {
	switch n := d.IntN(100); {
	case n < 35 || (s.replaceable && n >= 80):
		s.settings = s.fit(s.edited(d))
	case n < 43: // a replica that runs another commit
		return s.fit(s.edited(d))
	case n < 53:
		wrong := s.edited(d)
		wrong.Mistake, wrong.Off = pick(d, mistakes()...), false
		return s.fit(wrong)
	}
	return s.settings
}

func (s *subject) spec(set settings) provision.Spec {
	spec := provision.Spec{
		Name: s.name, VMID: s.vmid, VMIDRange: s.vmids, Placement: s.placement,
		Source: set.Origin.source(), CloudInit: set.Origin.cloudInit(),
		Cores: set.Cores, MemoryMiB: set.MemoryMiB, NICs: map[int]proxmox.NIC{0: {Bridge: set.Bridge}},
		Disks:        []disks.Want{{Slot: disks.Boot, Size: disks.Size(set.BootGiB) * disks.GiB}},
		AllowRestart: set.AllowRestart, Rollback: set.Rollback, MustExist: set.MustExist,
		Generation: set.Origin.Generation, Replacement: set.Replace.of(s.identity),
	}
	if set.DataGiB > 0 {
		data := disks.Want{Slot: dataSlot, Size: disks.Size(set.DataGiB) * disks.GiB, Storage: set.DataStorage}
		if set.NoBackup {
			data.Options.Backup = new(false)
		}
		spec.Disks = append(spec.Disks, data)
	}
	if set.Tag != "" {
		spec.Tags = []string{set.Tag}
	}
	if set.Agent {
		spec.Agent = new(true)
	}
	if set.HA {
		spec.HA = &proxmox.HAResource{}
	}
	spec.HARule = set.HA && set.HARule && s.placement.Affinity == placement.HardAntiAffinity
	spec.Shutdown.BeforeDestroy = set.Graceful
	if set.keepsPower() {
		spec.Power = provision.PowerKeep
	}
	if set.Off {
		spec.Power = provision.PowerOff
	} else if set.Ready != "" {
		spec.Ready = set.readiness()
	}
	if spec.CloudInit != nil {
		spec.CloudInit.OnChange = set.OnChange
	}
	if spec.CloudInit != nil && spec.Ready.CloudInit && set.Origin.Seed != "native" {
		spec.CloudInit.RemoveWhenReady = set.RemoveSeed
	}
	s.lasting.addTo(&spec)
	s.handover.addTo(&spec)
	addMistake(&spec, set.Mistake)
	return spec
}

func (o origin) source() provision.Source {
	switch o.Source {
	case "full clone":
		return provision.Template{VMID: firstTemplate, Clone: placement.CloneFull}
	case "image":
		return provision.Image{URL: imageURL, Checksum: proxmox.Checksum(fmt.Sprintf("%x", sha256.Sum256(cloudImage())))}
	}
	return provision.Template{Name: o.Source}
}

func (o origin) cloudInit() *provision.CloudInit {
	switch o.Seed {
	case "":
		return nil
	case "native":
		return &provision.CloudInit{Native: &proxmox.CloudInit{User: o.User, IPConfigs: map[int]proxmox.IPConfig{0: {DHCP4: true}}}}
	}
	return &provision.CloudInit{UserData: []byte("#cloud-config\nruncmd: [id " + o.User + "]\n"), Snippets: o.Seed == "snippets"}
}

func (s settings) readiness() provision.Readiness {
	ready := provision.Readiness{Timeout: 30 * time.Second, Recreate: s.Recreate}
	ready.Agent = true
	if s.Origin.Seed == "" { // without a seed, the guest has neither
		return ready
	}
	ready.CloudInit = s.Ready == "cloud-init"
	if s.Ready == "address" {
		ready.Address = "ipv4"
	}
	return ready
}

func addMistake(spec *provision.Spec, mistake string) {
	switch mistake {
	case "bridge":
		spec.NICs[0] = proxmox.NIC{Bridge: "vmbr9"}
	case "storage":
		spec.Disks = append(spec.Disks, disks.Want{Slot: "scsi3", Size: disks.GiB, Storage: "no-such-storage"})
	case "cpu":
		spec.CPU.Type = "no-such-cpu"
	case "cores":
		spec.Cores = 99
	case "memory":
		spec.MemoryMiB = 1 << 20
	case "root only":
		spec.Extra = map[string]string{"args": "-no-reboot"}
	case "unknown key":
		spec.Extra = map[string]string{"on_boot": "1"}
	case "template":
		spec.Source = provision.Template{Name: "no-such-template"}
	}
}

// String leaves out what is unset.
func (s settings) String() string {
	var parts []string
	for field, value := range reflect.ValueOf(s).Fields() {
		if !value.IsZero() {
			parts = append(parts, strings.TrimSuffix(fmt.Sprintf("%s=%v", field.Name, value), "=true"))
		}
	}
	return strings.Join(parts, " ")
}
