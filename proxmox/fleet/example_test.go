package fleet_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// simulated stands in for proxmox.NewClientFromEnv.
func simulated() (client *proxmox.Client, stop func()) {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{}
	cluster, err := proxmoxtest.Start(cfg)
	check(err)
	client, err = proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithCA(cluster.CAPEM()))
	check(err)
	return client, cluster.Close
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func webServers(generation string) (set fleet.Set) {
	for _, name := range []string{"web-1", "web-2"} {
		set.VMs = append(set.VMs, provision.Spec{Name: name, Source: provision.Template{Name: "debian-13"}, Generation: generation})
	}
	return set
}

// Another Generation replaces each member, one at a time.
func ExampleFleet_Run() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	f := fleet.New(provision.New(client, "web"))
	check(f.Run(ctx, webServers("1"), fleet.Apply{}))
	check(f.Run(ctx, webServers("2"), fleet.Roll{
		Before: func(_ context.Context, vm provision.VM) error {
			fmt.Println("cordon", vm.Name)
			return nil
		},
		After: func(_ context.Context, vm provision.VM) error {
			fmt.Println("uncordon", vm.Name)
			return nil
		},
	}))
	// Output:
	// cordon web-1
	// uncordon web-1
	// cordon web-2
	// uncordon web-2
}

func ExampleFleet_Plan() {
	client, stop := simulated()
	defer stop()

	plan, err := fleet.New(provision.New(client, "web")).Plan(context.Background(), webServers("1"), fleet.Apply{})
	check(err)
	fmt.Println(plan)
	// Output:
	// create web-1
	// create web-2
}

// A controller keeps the progress in its object's status, and requeues where this sleeps.
func ExampleFleet_Step() {
	client, stop := simulated()
	defer stop()

	f := fleet.New(provision.New(client, "web"))
	var progress fleet.Progress
	for {
		status, err := f.Step(context.Background(), webServers("1"), fleet.Apply{}, progress)
		if status.RetryAfter == 0 {
			fmt.Println(status.Done, err)
			return
		}
		progress = status.Progress
		time.Sleep(status.RetryAfter)
	}
	// Output: true <nil>
}

func ExampleDrain() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	p, set := provision.New(client, "web"), webServers("1")
	f := fleet.New(p)
	check(f.Run(ctx, set, fleet.Apply{}))
	check(f.Run(ctx, set, fleet.Drain{Node: "pve1"}))
	vms, err := p.List(ctx)
	check(err)
	for _, vm := range vms {
		fmt.Println(vm.State, vm.Ref.Node == "pve1")
	}
	// Output:
	// running false
	// running false
}
