package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// simulated returns a client for a simulated cluster of four nodes.
func simulated() (client *proxmox.Client, stop func()) {
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		log.Fatal(err)
	}
	client, err = proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithCA(cluster.CAPEM()),
		proxmox.WithNodeEndpoint("pve3", cluster.NodeURL("pve3")))
	if err != nil {
		log.Fatal(err)
	}
	return client, cluster.Close
}

func ExampleNewClient() {
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	id, secret := cluster.Token()
	client, err := proxmox.NewClient(cluster.URL(),
		proxmox.WithToken(id, secret), proxmox.WithFingerprint(cluster.Fingerprint("pve1")))
	if err != nil {
		log.Fatal(err)
	}
	resources, err := client.Cluster.Resources(context.Background(), proxmox.ResourceOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(resources.Nodes), "nodes")
	for _, guest := range resources.Guests {
		fmt.Println(guest.Ref(), "is", guest.Name)
	}
	// Output:
	// 4 nodes
	// VM 9000 on pve1 is debian-13
}

func ExampleStorageService_Upload() {
	client, stop := simulated()
	defer stop()

	file := strings.NewReader("the bytes of an ISO")
	for _, storage := range []string{"local", "cephfs"} {
		var route proxmox.UploadRoute
		volume, err := client.Storage.Upload(context.Background(), proxmox.Upload{
			Node: "pve3", Storage: storage, Content: proxmox.ContentISO, Name: "web 1.iso", Body: file, Size: file.Size(),
			Progress: func(p proxmox.UploadProgress) { route = p.Route },
		})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(volume, route)
	}
	// Output:
	// local:iso/web_1.iso direct
	// cephfs:iso/web_1.iso shared
}

func ExampleTaskService_Wait() {
	client, stop := simulated()
	defer stop()
	ctx := context.Background()

	// Proxmox accepts the start of a VM that it does not have. Only the task fails.
	task, err := client.VMs.Start(ctx, proxmox.VMRef{Node: "pve2", ID: 404})
	fmt.Println(task.Type(), task.Node(), err)

	_, err = client.Tasks.Wait(ctx, task)
	fmt.Println(errors.Is(err, proxmox.ErrVMNotFound), proxmox.Retryable(err))
	// Output:
	// qmstart pve2 <nil>
	// true false
}

func ExampleClient_Do() {
	client, stop := simulated()
	defer stop()

	var version struct{ Release string }
	if err := client.Do(context.Background(), http.MethodGet, "/nodes/pve2/version", nil, &version); err != nil {
		log.Fatal(err)
	}
	fmt.Println(version.Release)
	// Output: 9.1
}
