package proxmoxtest_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// Any HTTP client can use the cluster. Like the real server, it puts an error's text in the status line.
func Example() {
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	id, secret := cluster.Token()
	req, _ := http.NewRequest(http.MethodGet, cluster.URL()+"/api2/json/nodes/pve2/qemu/100/config", nil)
	req.Header.Set("Authorization", "PVEAPIToken="+id+"="+secret)
	resp, err := cluster.HTTPClient().Do(req)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 500 Configuration file 'nodes/pve2/qemu-server/100.conf' does not exist
}

// A reply is lost after the work was done: the case that makes a naive retry build a second VM.
func ExampleCluster_AddFault() {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{} // tasks end at once
	cluster, err := proxmoxtest.Start(cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	client, err := proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithHTTPClient(cluster.HTTPClient()))
	if err != nil {
		log.Fatal(err)
	}

	cluster.AddFault(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu/*/clone", Nth: 1, DropReply: true})
	err = client.Do(context.Background(), "POST", "/nodes/pve1/qemu/9000/clone", url.Values{"newid": {"100"}}, nil)

	_, made := cluster.VM(100)
	fmt.Println("failed:", err != nil, "made:", made, "leaks:", len(cluster.Leaks()))
	fmt.Println(cluster.Requests())
	// Output:
	// failed: true made: true leaks: 0
	// [POST /nodes/pve1/qemu/9000/clone]
}

// A clone locks its template, so a second one is refused until the first has ended.
func ExampleContainerDemo() {
	cfg := proxmoxtest.ContainerDemo()
	cfg.Timing = proxmoxtest.Timing{Task: time.Hour}
	cluster, err := proxmoxtest.Start(cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	client, err := proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithHTTPClient(cluster.HTTPClient()))
	if err != nil {
		log.Fatal(err)
	}

	err = client.Do(context.Background(), "POST", "/nodes/pve1/lxc/9100/clone", url.Values{"newid": {"100"}}, nil)
	if err != nil {
		log.Fatal(err)
	}
	template, _ := cluster.VM(9100)
	clone, _ := cluster.VM(100)
	fmt.Println(template.Config["lock"], clone.Config["lock"])
	// Output: disk create
}

func ExampleCluster_Handle() {
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	client, err := proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithHTTPClient(cluster.HTTPClient()))
	if err != nil {
		log.Fatal(err)
	}

	err = cluster.Handle("GET /nodes/{node}/dns", func(r proxmoxtest.Request) (any, error) {
		return map[string]string{"search": r.Params.Get("node") + ".example.com"}, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	var dns struct{ Search string }
	err = client.Do(context.Background(), "GET", "/nodes/pve2/dns", nil, &dns)
	fmt.Println(dns.Search, err)
	// Output: pve2.example.com <nil>
}
