// Command image goes from the URL of a cloud image to a template, and from that to a running VM, through the API alone.
// A second run changes nothing.
//
//	go run ./examples/image -url https://…/debian-13-genericcloud-amd64.qcow2 -checksum … -storage local-lvm
//
// With PROXMOX_URL unset, it runs on a built-in simulator and needs no flags.
package main

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

type options struct{ url, checksum, format, storage, bridge string }

func main() {
	var o options
	flag.StringVar(&o.url, "url", "", "where the nodes fetch the image")
	flag.StringVar(&o.checksum, "checksum", "", "its SHA-256 or SHA-512")
	flag.StringVar(&o.format, "format", "", "qcow2, raw or vmdk, if its extension does not say")
	flag.StringVar(&o.storage, "storage", "", "the storage for the template's disk (default: any)")
	flag.StringVar(&o.bridge, "bridge", "vmbr0", "the bridge for its NIC")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, out io.Writer) error {
	client, disconnect, err := connect(&o, out)
	if err != nil {
		return err
	}
	defer disconnect()
	p := provision.New(client, "pvekit-image-example", provision.WithEvents(func(_ context.Context, e provision.Event) {
		fmt.Fprintln(out, e)
	}))

	template, err := p.EnsureTemplate(ctx, provision.Spec{
		Name:   "image-base",
		Source: provision.Image{URL: o.url, Checksum: proxmox.Checksum(o.checksum), Format: disks.Format(o.format)},
		Disks:  []disks.Want{{Slot: disks.Boot, Storage: o.storage}},
		NICs:   map[int]proxmox.NIC{0: {Bridge: o.bridge}},
	})
	if err != nil {
		return err
	}
	vm, err := p.Ensure(ctx, provision.Spec{
		Name:      "image-vm",
		Source:    provision.Template{Name: template.Name},
		MemoryMiB: 2048,
		Disks:     []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}},
		CloudInit: &provision.CloudInit{Config: cloudinit.Config{GuestAgent: true}}, // cloud images come without it
		Ready:     provision.Readiness{Conditions: guest.Conditions{CloudInit: true, Address: guest.AnyFamily}},
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s is up at %s, from the template %d\n", vm.Ref, vm.Addresses[0], template.Ref.ID)
	return nil
}

func connect(o *options, out io.Writer) (client *proxmox.Client, disconnect func(), err error) {
	if os.Getenv("PROXMOX_URL") != "" {
		client, err = proxmox.NewClientFromEnv()
		return client, func() {}, err
	}
	fmt.Fprintln(out, "PROXMOX_URL is not set, so this runs on a built-in simulator, with an image of its own.")
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		return nil, nil, err
	}
	image := proxmoxtest.QCOW2(3 << 30)
	o.url, o.checksum = "https://images.example/debian-13.qcow2", fmt.Sprintf("%x", sha256.Sum256(image))
	cluster.ServeURL(o.url, image)
	client, err = proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithCA(cluster.CAPEM()))
	return client, cluster.Close, err
}
