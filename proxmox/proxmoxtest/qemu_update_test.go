package proxmoxtest_test

import (
	"cmp"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	sataDisk = "ceph:vm-100-disk-0"
	bootDisk = "ceph:vm-100-disk-1"
	dataDisk = "ceph:vm-100-disk-2"
	newDisk  = "ceph:vm-100-disk-3"
	nextDisk = "ceph:vm-100-disk-4"
	ciDisk   = "ceph:vm-100-cloudinit"
)

// writeCase is a series of config writes, each with its parameters joined by "&", and all that they change.
type writeCase struct {
	writes []string
	// refusal is part of the last write's error.
	refusal string
	// current holds the changed values, "" for a removed key.
	current, pending vmKeys
	pendingDeletes   []string
	made, destroyed  []string
}

func checkWrites(t *testing.T, running bool, cases map[string]writeCase) {
	for name, c := range cases {
		vm := stoppedVM(vmKeys{
			"sata0": "ceph:1", "scsi0": "ceph:2,discard=on", "scsi1": "ceph:3", "ide2": "ceph:cloudinit",
			"scsi5": "ceph:vm-777-disk-0,size=1G", "boot": "order=scsi0",
		})
		vm.Running = running
		t.Run(name, func(t *testing.T) {
			inVMLab(t, vmLabConfig(vm), func(t *testing.T, l vmLab) {
				want, before, outcome := l.vm(100).Config, l.disks(100), ""
				for _, write := range c.writes {
					outcome = l.try("PUT 100/config", strings.Split(write, "&")...)
				}
				assert.Contains(t, outcome, cmp.Or(c.refusal, "OK"))
				maps.Copy(want, c.current)
				maps.DeleteFunc(want, func(_, value string) bool { return value == "" })
				got := l.vm(100)
				assert.Equal(t, want, got.Config)
				assert.True(t, maps.Equal(c.pending, got.Pending), "pending: %v", got.Pending)
				assert.Equal(t, c.pendingDeletes, got.PendingDeletes)
				assert.ElementsMatch(t, append(before, c.made...), append(l.disks(100), c.destroyed...))
				assert.Len(t, l.disks(777), 1)
			})
		})
	}
}

func TestWritesToAStoppedVM(t *testing.T) {
	checkWrites(t, false, map[string]writeCase{
		"an allocation displaces the disk, even under protection": {
			writes:  []string{"protection=1", "scsi0=ceph:20"},
			current: vmKeys{"protection": "1", "scsi0": newDisk + ",size=20G", "unused0": bootDisk}, made: []string{newDisk},
		},
		"a repeated allocation makes two volumes": {
			writes:  []string{"scsi2=ceph:0.5", "scsi2=ceph:0.5"},
			current: vmKeys{"scsi2": nextDisk + ",size=512M", "unused0": newDisk}, made: []string{newDisk, nextDisk},
		},
		"size is reset and omitted options are dropped": {
			writes: []string{"scsi0=" + bootDisk + ",size=20G"}, current: vmKeys{"scsi0": bootDisk + ",size=2G"},
		},
		"one volume fits in two slots": {
			writes: []string{"scsi2=" + bootDisk}, current: vmKeys{"scsi2": bootDisk + ",size=2G"},
		},
		"attaching an unused volume unlists it": {
			writes: []string{"delete=scsi1", "scsi2=" + dataDisk}, current: vmKeys{"scsi1": "", "scsi2": dataDisk + ",size=3G"},
		},
		"attaching it while deleting its key destroys it": {
			writes: []string{"delete=scsi1", "scsi2=" + dataDisk + "&delete=unused0"}, refusal: "(2) No such file",
			current: vmKeys{"scsi1": ""}, destroyed: []string{dataDisk},
		},
		"a slot move empties the boot order": {
			writes:  []string{"virtio0=" + bootDisk + "&delete=scsi0"},
			current: vmKeys{"scsi0": "", "virtio0": bootDisk + ",size=2G", "boot": " "},
		},
		"a forced slot move succeeds and destroys the disk": {
			writes:  []string{"virtio0=" + dataDisk + "&delete=scsi1&force=1"},
			current: vmKeys{"scsi1": "", "virtio0": dataDisk + ",size=3G"}, destroyed: []string{dataDisk},
		},
		"another VM's volume is only dropped": {writes: []string{"delete=scsi5&force=1"}, current: vmKeys{"scsi5": ""}},
		"overwriting unused0 orphans its volume": {
			writes: []string{"delete=scsi1", "unused0=ceph:vm-777-disk-1"}, current: vmKeys{"scsi1": "", "unused0": "ceph:vm-777-disk-1"},
		},
		"deleting the cloud-init drive destroys it": {
			writes: []string{"delete=ide2"}, current: vmKeys{"ide2": ""}, destroyed: []string{ciDisk},
		},
		"changing its options makes it anew": {
			writes:  []string{"ide2=" + ciDisk + ",media=cdrom,backup=0"},
			current: vmKeys{"ide2": ciDisk + ",backup=0,media=cdrom,size=4M"},
		},
		"moving it in one call leaves the delete pending": {
			writes: []string{"ide0=ceph:cloudinit&delete=ide2"}, refusal: "already attached at 'ide2'", pendingDeletes: []string{"ide2"},
		},
		"a failure leaves a delete that the next write applies": {
			writes:  []string{"delete=scsi1&scsi2=ceph:vm-100-disk-9", "cores=2"},
			current: vmKeys{"cores": "2", "scsi1": "", "unused0": dataDisk},
		},
		"a CD-ROM joins the boot order": {
			writes:  []string{"ide0=cephfs:iso/seed.iso,media=cdrom"},
			current: vmKeys{"ide0": "cephfs:iso/seed.iso,media=cdrom,size=64K", "boot": "order=scsi0;ide0"},
		},
		"a limit in bps becomes none": {
			writes: []string{"scsi1=" + dataDisk + ",bps=1048576"}, current: vmKeys{"scsi1": dataDisk + ",mbps=0.000,size=3G"},
		},
		"EFI and TPM disks ignore the size": {
			writes: []string{"efidisk0=dir:9,efitype=4m", "tpmstate0=ceph:9,version=v2.0", "tpmstate0=" + newDisk},
			current: vmKeys{
				"efidisk0": "dir:100/vm-100-disk-0.raw,efitype=4m,size=528K", "tpmstate0": newDisk + ",size=4M,version=v2.0",
			},
			refusal: "cannot change TPM state version", made: []string{"dir:100/vm-100-disk-0.raw", newDisk},
		},
		"text is tidied": {
			writes:  []string{"tags=b,A a&description=# é \r\n\n100% \u00a0\n"},
			current: vmKeys{"tags": "a;b", "description": "# é \r\n\n100%"},
		},
		"an unused key allocates nothing": {writes: []string{"unused0=ceph:4"}, refusal: "unable to parse"},
		"emptied tags are one blank":      {writes: []string{"tags=a", "tags="}, current: vmKeys{"tags": " "}},
		"a line feed stays out":           {writes: []string{"ciuser=a\nlock: x"}, refusal: "contains a line feed"},
		"the balloon fits in memory":      {writes: []string{"balloon=1024"}, refusal: "balloon value too large"},
		"a token cannot pass a device":    {writes: []string{"scsi2=/dev/sdb"}, refusal: "Only root can pass"},
		"a token cannot pass a PCI one":   {writes: []string{"hostpci0=01:00.0"}, refusal: "only root can set 'hostpci0'"},
		"Windows pins the machine": {
			writes: []string{"ostype=win11"}, current: vmKeys{"ostype": "win11", "machine": "pc-i440fx-10.1"},
		},
	})
}

func TestWritesToARunningVM(t *testing.T) {
	checkWrites(t, true, map[string]writeCase{
		"a data disk is replaced at once": {
			writes: []string{"scsi1=ceph:1"}, current: vmKeys{"scsi1": newDisk + ",size=1G", "unused0": dataDisk}, made: []string{newDisk},
		},
		"replacing the boot disk fails, stays pending, and allocates on each try": {
			writes: []string{"scsi0=ceph:1", "scsi0=ceph:1"}, refusal: "hotplug problem - can't unplug bootdisk 'scsi0'",
			current: vmKeys{"unused0": newDisk}, pending: vmKeys{"scsi0": nextDisk + ",size=1G"}, made: []string{newDisk, nextDisk},
		},
		"deleting the boot disk fails and stays pending": {
			writes: []string{"delete=scsi0"}, refusal: "can't unplug bootdisk",
			pending: vmKeys{"boot": " "}, pendingDeletes: []string{"scsi0"},
		},
		"a SATA disk waits": {writes: []string{"delete=sata0&force=1"}, pendingDeletes: []string{"sata0"}},
		"reverting an allocation keeps the volume": {
			writes: []string{"sata1=ceph:1", "revert=sata1"}, current: vmKeys{"unused0": newDisk}, made: []string{newDisk},
		},
		"reverting a delete keeps the disk": {writes: []string{"delete=sata0", "revert=sata0"}},
		"cache waits": {
			writes: []string{"scsi1=" + dataDisk + ",cache=none"}, pending: vmKeys{"scsi1": dataDisk + ",cache=none,size=3G"},
		},
		"serial does not": {
			writes: []string{"scsi1=" + dataDisk + ",serial=a"}, current: vmKeys{"scsi1": dataDisk + ",serial=a,size=3G"},
		},
		"without disk hot-plug every disk waits": {
			writes: []string{"hotplug=network", "delete=scsi1"}, current: vmKeys{"hotplug": "network"}, pendingDeletes: []string{"scsi1"},
		},
		"a disk cannot become a CD-ROM": {
			writes: []string{"scsi1=none&boot=order=scsi0"}, refusal: "unable to change media type",
			pending: vmKeys{"scsi1": "none,media=cdrom"},
		},
		"metadata applies and hardware waits": {
			writes: []string{"name=a&ciuser=u&memory=2048"}, current: vmKeys{"name": "a", "ciuser": "u"}, pending: vmKeys{"memory": "2048"},
		},
	})
}

func TestAForcedDeleteFiresWhenTheVMStops(t *testing.T) {
	inVMLab(t, vmLabConfig(runningVM(vmKeys{"sata0": "ceph:1"})), func(t *testing.T, l vmLab) {
		l.must("PUT 100/unlink", "idlist=sata0", "force=1")
		rows, _ := l.send("GET 100/pending")
		assert.Contains(t, string(rows), `"delete":2`)
		assert.Len(t, l.disks(100), 1)
		l.must("POST 100/status/stop")
		assert.Empty(t, l.disks(100))
	})
}

func TestTheSeedDecidesWhatAFailedWriteLeaves(t *testing.T) {
	left := map[int]bool{}
	for seed := range uint64(6) {
		cfg := vmLabConfig(stoppedVM(nil))
		cfg.Seed = seed
		inVMLab(t, cfg, func(t *testing.T, l vmLab) {
			require.Contains(t, l.try("PUT 100/config", "scsi0=ceph:1", "scsi1=ceph:vm-100-disk-9"), "(2) No such file")
			left[len(l.vm(100).Pending)] = true
		})
	}
	assert.Equal(t, map[int]bool{0: true, 1: true}, left)
}

func TestANICWrittenWithoutItsMACGetsAnother(t *testing.T) {
	inVMLab(t, vmLabConfig(stoppedVM(vmKeys{"net0": "virtio,bridge=vmbr0"})), func(t *testing.T, l vmLab) {
		before := l.vm(100).Config["net0"]
		l.must("PUT 100/config", "net0=virtio,bridge=vmbr0")
		assert.Regexp(t, `^virtio=BC:24:11(:[0-9A-F]{2}){3},bridge=vmbr0$`, l.vm(100).Config["net0"])
		assert.NotEqual(t, before, l.vm(100).Config["net0"])
	})
}

func TestCloudInitListsWhatTheRunningGuestLacks(t *testing.T) {
	inVMLab(t, vmLabConfig(runningVM(vmKeys{"ide2": "ceph:cloudinit", "ciuser": "a"})), func(t *testing.T, l vmLab) {
		l.must("PUT 100/config", "ciuser=b")
		rows, _ := l.send("GET 100/cloudinit")
		assert.JSONEq(t, `[{"key":"ciuser","value":"a","pending":"b"}]`, string(rows))
		l.must("PUT 100/cloudinit")
		rows, _ = l.send("GET 100/cloudinit")
		assert.JSONEq(t, `[{"key":"ciuser","value":"b"}]`, string(rows))
	})
}

func TestEachKeyNeedsItsPrivilege(t *testing.T) {
	inVMLab(t, vmLabConfig(stoppedVM(vmKeys{"scsi0": "ceph:1"})), func(t *testing.T, l vmLab) {
		for write, privilege := range map[string]string{
			"cores=2": "CPU", "memory=1024": "Memory", "net0=virtio": "Network", "ide0=none": "CDROM", "description=a": "Options",
			"tags=a": "Options", "agent=1": "Options", "boot=order=scsi0": "Disk", "scsihw=lsi": "HWType", "serial0=socket": "HWType",
		} {
			only := func(name string) vmLab {
				return l.as(proxmoxtest.Grant{Path: "/vms/100", Privileges: []string{"VM.Config." + name}})
			}
			assert.Contains(t, only("Cloudinit").try("PUT 100/config", write), "403 Permission check failed (/vms/100, VM.Config."+privilege)
			assert.Equal(t, "OK", only(privilege).try("PUT 100/config", write), write)
		}
	})
}

func TestVersionsDifferInTheirKeys(t *testing.T) {
	for version, want := range map[proxmoxtest.Version][2]string{
		proxmoxtest.Version84: {"400", sataDisk + ",heads=16,size=1G"},
		proxmoxtest.Version91: {"OK", sataDisk + ",size=1G"},
	} {
		cfg := vmLabConfig(stoppedVM(nil))
		cfg.Version = version
		inVMLab(t, cfg, func(t *testing.T, l vmLab) {
			assert.Contains(t, l.try("PUT 100/config", "allow-ksm=0"), want[0])
			l.must("PUT 100/config", "sata0=ceph:1,heads=16")
			assert.Equal(t, want[1], l.vm(100).Config["sata0"])
		}, simtest.Invalid("PUT", "/nodes/pve1/qemu/100/config"))
	}
}

func TestACommentAmongSSHKeysIsRefused(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		const key = "ssh-ed25519%20AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
		r.ok("PUT "+vm100+"/config", "sshkeys", key+"%0A%0A")
		for _, keys := range []string{"%23%20mine%0A" + key, "%23%20" + key} {
			assert.Equal(t, "SSH public key validation error", r.call("PUT "+vm100+"/config", "sshkeys", keys).reason)
		}
	}, withVM(false))
}
