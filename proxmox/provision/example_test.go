package provision_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// simulated stands in for proxmox.NewClientFromEnv.
func simulated() (client *proxmox.Client, stop func()) {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{}
	cluster, err := proxmoxtest.Start(cfg)
	if err != nil {
		log.Fatal(err)
	}
	client, err = proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithCA(cluster.CAPEM()))
	if err != nil {
		log.Fatal(err)
	}
	return client, cluster.Close
}

func Example() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	p := provision.New(client, "prod")
	spec := provision.Spec{
		Name:   "web-1",
		Source: provision.Template{Tags: []string{"debian-13"}},
		Cores:  2,
		Disks:  []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}},
	}
	vm, err := p.Ensure(ctx, spec)
	fmt.Println(vm.Ref, vm.State, err)

	spec.Cores, spec.Disks[0].Size = 4, 40*disks.GiB
	plan, _ := p.Plan(ctx, spec)
	fmt.Println(plan)

	fmt.Println(p.Destroy(ctx, spec))
	// Output:
	// VM 304996 on pve1 running <nil>
	// cores: "2" -> "4" (needs a restart)
	// scsi0: grow to 40G (in place)
	// <nil>
}

// A controller keeps the progress in its object's status, and requeues where this sleeps.
func ExampleProvisioner_Reconcile() {
	client, stop := simulated()
	defer stop()

	p := provision.New(client, "prod")
	spec := provision.Spec{Name: "web-1", Source: provision.Template{Name: "debian-13"}}
	var progress provision.Progress
	for {
		status, err := p.Reconcile(context.Background(), spec, progress)
		fmt.Println(status.Phase)
		if status.Phase == provision.PhaseDone || provision.IsPermanent(err) {
			break
		}
		progress = status.Progress
		time.Sleep(status.RetryAfter)
	}
	// Output:
	// creating
	// configuring
	// configuring
	// starting
	// done
}

func ExampleSpecError() {
	client, _ := proxmox.NewClient("pve.example.com")
	_, err := provision.New(client, "prod").Ensure(context.Background(), provision.Spec{Name: "web-1", VMID: 7, Power: "auto"})
	fmt.Println(err)
	// Output:
	// invalid spec "web-1":
	//   VMID: 7 is not within 100-999999999
	//   Source: is required: a Template, an Image or Blank for a VM, and an Archive or a Template for a container
	//   Power: "auto" is not on, off or keep
}
