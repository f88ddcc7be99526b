package provision_test

import (
	"context"
	"fmt"
	"log"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

func ExampleProvisioner_EnsureAll() {
	client, stop := simulated()
	defer stop()

	var specs []provision.Spec
	for _, name := range []string{"web-1", "web-2", "web-3"} {
		specs = append(specs, provision.Spec{
			Name: name, Source: provision.Template{Name: "debian-13"}, Placement: placement.Rules{Group: "web"},
		})
	}
	for _, result := range provision.New(client, "prod").EnsureAll(context.Background(), specs) {
		fmt.Println(result.Name, result.VM.State, result.Err)
	}
	// Output:
	// web-1 running <nil>
	// web-2 running <nil>
	// web-3 running <nil>
}

func ExampleProvisioner_Preflight() {
	client, stop := simulated()
	defer stop()

	spec := provision.Spec{Name: "web-1", Source: provision.Template{Name: "debian-13"}, Pool: "no-such-pool"}
	report, err := provision.New(client, "prod").Preflight(context.Background(), spec)
	fmt.Println(report.OK(), err)
	fmt.Println(report)
	// Output:
	// false <nil>
	// error: web-1: spec: not found: Pool: there is no pool "no-such-pool"
	//     pveum pool add 'no-such-pool'
}

func ExampleProvisioner_Move() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	p := provision.New(client, "prod")
	spec := provision.Spec{Name: "web-1", Source: provision.Template{Name: "debian-13"}}
	vm, err := p.Ensure(ctx, spec)
	fmt.Println(vm.Ref, err)
	vm, err = p.Move(ctx, spec, "pve3", provision.MoveOptions{})
	fmt.Println(vm.Ref, err)
	// Output:
	// VM 304996 on pve1 <nil>
	// VM 304996 on pve3 <nil>
}

// A named volume outlives its VM.
func ExampleVolume() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	p := provision.New(client, "prod")
	spec := provision.Spec{
		Name:    "db-1",
		Source:  provision.Template{Name: "debian-13"},
		Volumes: []provision.Volume{{Name: "db-data", Slot: "scsi1", Storage: "ceph", Size: 100 * disks.GiB}},
	}
	vm, err := p.Ensure(ctx, spec)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.Destroy(ctx, spec))
	volumes, err := p.Volumes(ctx)
	for _, volume := range volumes {
		fmt.Println(volume.Name, volume.Size, volume.ID == vm.Volumes["db-data"], err)
	}
	fmt.Println(p.DeleteVolume(ctx, "db-data"))
	// Output:
	// <nil>
	// db-data 100G true <nil>
	// <nil>
}

func ExampleProvisioner_Restore() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	p := provision.New(client, "prod")
	spec := provision.Spec{Name: "db-1", Source: provision.Template{Name: "debian-13"}}
	if _, err := p.Ensure(ctx, spec); err != nil {
		log.Fatal(err)
	}
	backup, err := p.Backup(ctx, spec, "local", provision.BackupOptions{Label: "before-the-upgrade"})
	if err != nil {
		log.Fatal(err)
	}
	vm, err := p.Restore(ctx, spec, backup.ID, provision.RestoreOptions{Overwrite: true})
	fmt.Println(vm.State, err)
	vm, err = p.Ensure(ctx, spec)
	fmt.Println(vm.State, err)
	// Output:
	// stopped <nil>
	// running <nil>
}

// The expected name keeps a stale VMID from taking over a stranger.
func ExampleProvisioner_TakeOver() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	// This stands for the other tool.
	task, err := client.VMs.Clone(ctx, proxmox.VMRef{Node: "pve1", ID: 9000}, 4711, proxmox.CloneOptions{Name: "worker-1"})
	if err == nil {
		_, err = client.Tasks.Wait(ctx, task)
	}
	if err != nil {
		log.Fatal(err)
	}

	p := provision.New(client, "prod")
	_, err = p.TakeOver(ctx, "worker-2", provision.Adoption{VMID: 4711, Name: "worker-2", State: provision.AdoptedUnbuilt})
	fmt.Println(provision.Reason(err))
	vm, err := p.TakeOver(ctx, "worker-1", provision.Adoption{VMID: 4711, Name: "worker-1", State: provision.AdoptedUnbuilt})
	fmt.Println(vm.Ref, err)
	// Output:
	// NotOurs
	// VM 4711 on pve1 <nil>
}

func ExampleReplacement() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	p := provision.New(client, "prod")
	spec := provision.Spec{Name: "web-1", Source: provision.Template{Name: "debian-13"}, Generation: "1"}
	old, err := p.Ensure(ctx, spec)
	if err != nil {
		log.Fatal(err)
	}
	spec.Generation = "2"
	_, err = p.Ensure(ctx, spec)
	fmt.Println(provision.Reason(err))

	spec.Replacement.Allow = true
	vm, err := p.Ensure(ctx, spec)
	fmt.Println(vm.UUID != old.UUID, err)
	// Output:
	// NeedsReplacement
	// true <nil>
}
