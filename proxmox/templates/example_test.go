package templates_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
	"github.com/pvekit/pvekit/proxmox/templates"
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

// imageFile stands in for a vendor's image.
func imageFile(size int64) (path string, remove func()) {
	dir, err := os.MkdirTemp("", "image")
	check(err)
	path = filepath.Join(dir, "debian.qcow2")
	check(os.WriteFile(path, proxmoxtest.QCOW2(size), 0o600))
	return path, func() { check(os.RemoveAll(dir)) }
}

// The cluster has shared storage, so one copy serves every node.
func ExampleManager_Ensure() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()
	path, remove := imageFile(2 << 30)
	defer remove()

	debian, err := templates.New(client, "prod").Ensure(ctx, templates.Spec{
		Name:  "debian",
		Image: templates.Image{Path: path},
		VM:    provision.Spec{NICs: map[int]proxmox.NIC{0: {Bridge: "vmbr0"}}},
	})
	check(err)
	vm, err := provision.New(client, "prod").Ensure(ctx, provision.Spec{Name: "web-1", Source: debian.Source()})
	fmt.Println(len(debian.Copies), vm.State, err)
	// Output: 1 running <nil>
}

// A URL needs a checksum, which may come from the vendor's list. The file may be packed.
func ExampleImage() {
	const release = "https://images.example.com/talos/v1.11"
	fmt.Println(templates.Image{URL: release + "/nocloud-amd64.raw.xz", ChecksumFile: release + "/sha256sum.txt"})
	// Output: nocloud-amd64.raw.xz
}

// A controller keeps the progress in its object's status, and requeues where this sleeps.
func ExampleManager_Reconcile() {
	client, stop := simulated()
	defer stop()
	path, remove := imageFile(2 << 30)
	defer remove()

	m := templates.New(client, "prod")
	defer m.Close()
	spec := templates.Spec{Name: "debian", Image: templates.Image{Path: path}}
	var progress provision.Progress
	for {
		debian, status, err := m.Reconcile(context.Background(), spec, progress)
		if status.Phase == provision.PhaseDone || provision.IsPermanent(err) {
			fmt.Println(debian.Name, err)
			return
		}
		progress = status.Progress
		time.Sleep(status.RetryAfter)
	}
	// Output: debian <nil>
}

// Without Remove, Prune only reports.
func ExampleManager_Prune() {
	ctx := context.Background()
	client, stop := simulated()
	defer stop()

	m := templates.New(client, "prod")
	var versions []string
	for _, size := range []int64{2 << 30, 3 << 30} {
		path, remove := imageFile(size)
		debian, err := m.Ensure(ctx, templates.Spec{Name: "debian", Image: templates.Image{Path: path}})
		remove()
		check(err)
		versions = append(versions, debian.Version)
	}
	result, err := m.Prune(ctx, "debian", templates.PruneOptions{Keep: versions[1:], Remove: true})
	check(err)
	fmt.Println(len(result.Versions), result.Versions[0] == versions[0])
	// Output: 1 true
}
