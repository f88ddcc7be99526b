// Command image goes from the URL of a cloud image to a template, and from that to a running VM, through the API alone.
// A second run changes nothing. The nodes fetch a plain image. A packed one (.xz, .bz2, .gz or .zst) is fetched and
// unpacked by this program, and its checksum is that of the packed file.
//
//	go run ./examples/image -url https://…/debian-13-genericcloud-amd64.qcow2 -checksum … -storage local-lvm
//
// With PROXMOX_URL unset, it runs on a built-in simulator and needs no flags.
package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
	"github.com/pvekit/pvekit/proxmox/templates"
)

const owner = "pvekit-image-example"

type options struct {
	url, checksum, format, storage, bridge string
	json                                   bool
}

func main() {
	var o options
	flag.StringVar(&o.url, "url", "", "where the image is; the nodes fetch it, unless it is packed")
	flag.StringVar(&o.checksum, "checksum", "", "its SHA-256 or SHA-512")
	flag.StringVar(&o.format, "format", "", "qcow2, raw or vmdk, if the extension of a plain image does not say")
	flag.StringVar(&o.storage, "storage", "", "the storage for the template's disk (default: any)")
	flag.StringVar(&o.bridge, "bridge", "vmbr0", "the bridge for its NIC")
	flag.BoolVar(&o.json, "json", false, "print the VM as JSON, and the progress on standard error")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, stdout, stderr io.Writer) error {
	out := stdout
	if o.json {
		out = stderr
	}
	client, disconnect, err := connect(&o, out)
	if err != nil {
		return err
	}
	defer disconnect()
	events := provision.WithEvents(func(_ context.Context, e provision.Event) { fmt.Fprintln(out, e) })
	p := provision.New(client, owner, events)

	var source provision.Template
	var template provision.VM
	if isPacked(o.url) {
		t, err := fromPackedImage(ctx, templates.New(client, owner, events), o, out)
		if err != nil {
			return err
		}
		source, template = t.Source(), t.Copies[0]
	} else {
		if template, err = fromPlainImage(ctx, p, o); err != nil {
			return err
		}
		source = provision.Template{Name: template.Name}
	}
	vm, err := p.Ensure(ctx, provision.Spec{
		Name:      "image-vm",
		Source:    source,
		MemoryMiB: 2048,
		Disks:     []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}},
		CloudInit: &provision.CloudInit{Config: cloudinit.Config{GuestAgent: true}}, // cloud images come without it
		Ready:     provision.Readiness{Conditions: guest.Conditions{CloudInit: true, Address: guest.AnyFamily}},
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s is up at %s, from the template %d\n", vm.Ref, vm.Addresses[0], template.Ref.ID)
	if o.json {
		return json.NewEncoder(stdout).Encode([]row{{vm.Name, vm.Ref.Node, vm.Ref.ID, true}})
	}
	return nil
}

// row is as in examples/provision.
type row struct {
	Name  string `json:"name"`
	Node  string `json:"node"`
	VMID  int    `json:"vmid"`
	Ready bool   `json:"ready"`
}

func isPacked(address string) bool {
	u, err := url.Parse(strings.TrimSpace(address))
	return err == nil && slices.Contains([]string{".xz", ".bz2", ".gz", ".zst"}, strings.ToLower(path.Ext(u.Path)))
}

func fromPlainImage(ctx context.Context, p *provision.Provisioner, o options) (provision.VM, error) {
	return p.EnsureTemplate(ctx, provision.Spec{
		Name:   "image-base",
		Source: provision.Image{URL: o.url, Checksum: proxmox.Checksum(o.checksum), Format: disks.Format(o.format)},
		Disks:  []disks.Want{{Slot: disks.Boot, Storage: o.storage}},
		NICs:   map[int]proxmox.NIC{0: {Bridge: o.bridge}},
	})
}

func fromPackedImage(ctx context.Context, m *templates.Manager, o options, out io.Writer) (templates.Template, error) {
	var shown time.Time
	progress := func(t templates.Transfer) {
		if time.Since(shown) > 5*time.Second {
			shown = time.Now()
			fmt.Fprintln(out, "image-base:", t)
		}
	}
	return m.Ensure(ctx, templates.Spec{
		Name:    "image-base",
		Image:   templates.Image{URL: o.url, Checksum: proxmox.Checksum(o.checksum), Progress: progress},
		Storage: o.storage,
		VM:      provision.Spec{NICs: map[int]proxmox.NIC{0: {Bridge: o.bridge}}},
	})
}

func connect(o *options, out io.Writer) (client *proxmox.Client, disconnect func(), err error) {
	if os.Getenv("PROXMOX_URL") != "" {
		client, err = proxmox.NewClientFromEnv()
		return client, func() {}, err
	}
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		return nil, nil, err
	}
	if isPacked(o.url) {
		fmt.Fprintln(out, "PROXMOX_URL is not set, so this runs on a built-in simulator.")
	} else { // its nodes have no network
		fmt.Fprintln(out, "PROXMOX_URL is not set, so this runs on a built-in simulator, with an image of its own.")
		image := proxmoxtest.QCOW2(3 << 30)
		o.url, o.checksum = "https://images.example/debian-13.qcow2", fmt.Sprintf("%x", sha256.Sum256(image))
		cluster.ServeURL(o.url, image)
	}
	client, err = proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithCA(cluster.CAPEM()))
	return client, cluster.Close, err
}
