package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func ExampleVMConfig_Overlay() {
	cfg := proxmox.NewVMConfig(map[string]string{ // as VMs.Config returns it
		"cores": "2",
		"tags":  "prod;web",
		"net0":  "virtio=BC:24:11:00:00:01,bridge=vmbr0,mtu=1400",
	})
	err := cfg.Overlay(&proxmox.VMConfig{
		Cores: 4,
		Tags:  []string{"Web", "prod"},
		NICs:  map[int]proxmox.NIC{0: {VLAN: 20}},
		CloudInit: proxmox.CloudInit{IPConfigs: map[int]proxmox.IPConfig{
			0: {IPv4: netip.MustParsePrefix("192.0.2.10/24"), Gateway4: netip.MustParseAddr("192.0.2.1")},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, change := range cfg.Changes() {
		fmt.Println(change.Key, change.New, change.NeedsRestart)
	}
	// Output:
	// cores 4 true
	// ipconfig0 ip=192.0.2.10/24,gw=192.0.2.1 false
	// net0 virtio=BC:24:11:00:00:01,bridge=vmbr0,mtu=1400,tag=20 false
}

func ExampleVMService_Update() {
	ctx := context.Background()
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	client, err := proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithHTTPClient(cluster.HTTPClient()))
	if err != nil {
		log.Fatal(err)
	}

	vm, err := client.VMs.FindOne(ctx, proxmox.VMSelector{Name: "debian-13"})
	if err != nil {
		log.Fatal(err)
	}
	cfg, err := client.VMs.Config(ctx, vm.Ref)
	if err != nil {
		log.Fatal(err)
	}
	cfg.MemoryMiB = 4096
	fmt.Println(cfg.Changes(), client.VMs.Update(ctx, vm.Ref, cfg))

	// Asking for a larger disk this way would replace the boot disk with a blank one.
	if err := cfg.Set("scsi0", "ceph:20"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(errors.Is(client.VMs.Update(ctx, vm.Ref, cfg), proxmox.ErrUnsafeDiskChange))
	// Output:
	// [memory: "1024" -> "4096"] <nil>
	// true
}

func ExampleParseProviderID() {
	id, err := proxmox.ParseProviderID("proxmox://home/104")
	fmt.Println(id.Region, id.Selector(), err)
	// Output: home ID "104" <nil>
}
