// Command fleet keeps a set of VMs that hold data: it scales them, replaces them one at a time, and drains a node.
// Interrupt it and run it again, and it finishes the job.
//
// With PROXMOX_URL unset, it runs on a built-in simulator.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

type options struct {
	count                                int
	countGiven                           bool
	template, storage, generation, drain string
	network                              netip.Prefix
	destroy, json                        bool
}

func main() {
	var o options
	flag.IntVar(&o.count, "count", 5, "how many VMs; those above it are destroyed, and their data is kept")
	flag.StringVar(&o.generation, "generation", "", "any text; another one replaces the VMs, one at a time")
	flag.StringVar(&o.drain, "drain", "", "the node to move the VMs off")
	flag.StringVar(&o.template, "template", "debian-13", "the name of the template to clone")
	flag.StringVar(&o.storage, "storage", "", "the storage for data disks (default: the first shared one)")
	flag.TextVar(&o.network, "network", netip.MustParsePrefix("192.0.2.0/24"), "the VMs' network, whose first address is the gateway")
	flag.BoolVar(&o.destroy, "destroy", false, "destroy all the VMs that this example made, and their data")
	flag.BoolVar(&o.json, "json", false, "print the result as JSON")
	if flag.Parse(); flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	flag.Visit(func(f *flag.Flag) { o.countGiven = o.countGiven || f.Name == "count" })

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func spec(name string, o options) provision.Spec {
	s := provision.Spec{
		Name:       name,
		Source:     provision.Template{Name: o.template},
		Generation: o.generation,
		Cores:      2,
		MemoryMiB:  2048,
		Volumes:    []provision.Volume{{Name: name + "-data", Slot: "scsi1", Storage: o.storage, Size: 10 * disks.GiB}},
		Address:    &provision.AddressRange{Network: o.network, Gateway: o.network.Masked().Addr().Next()},
		Placement:  placement.Rules{Group: "db"}, // the members of a group keep apart
		CloudInit:  &provision.CloudInit{Config: cloudinit.Config{GuestAgent: true}},
		Ready:      provision.Readiness{Conditions: guest.Conditions{Agent: true}},
	}
	if o.drain != "" {
		s.Placement.ExcludeNodes = []string{o.drain}
	}
	return s
}

func run(ctx context.Context, o options, out, log io.Writer) error {
	if o.count < 0 || o.count > 10000 {
		return errors.New("-count must be from 0 to 10000")
	}
	client, disconnect, err := connect(log)
	if err != nil {
		return err
	}
	defer disconnect()
	p := provision.New(client, "pvekit-example-fleet", provision.WithEvents(func(_ context.Context, e provision.Event) {
		fmt.Fprintln(log, " ", e)
	}))
	f := fleet.New(p, fleet.WithEvents(func(_ context.Context, e fleet.Event) { fmt.Fprintln(log, e) }))

	if o.destroy {
		if err := destroy(ctx, p, f, o); err != nil || !o.json {
			return err
		}
		return report(out, nil, true)
	}
	if o.storage == "" {
		if o.storage, err = sharedStorage(ctx, client); err != nil {
			return err
		}
	}
	set, err := members(ctx, p, o)
	if err != nil {
		return err
	}
	for _, job := range jobs(o) {
		if err := f.Run(ctx, set, job); err != nil {
			return err
		}
	}
	vms, err := p.List(ctx)
	if err != nil {
		return err
	}
	return report(out, vms, o.json)
}

func jobs(o options) []fleet.Job {
	// A roll makes what is missing too, and finishes what an interrupted run has left.
	jobs := []fleet.Job{fleet.Roll{}, fleet.Apply{Prune: true, AllowEmpty: o.count == 0}}
	if o.drain != "" {
		jobs = append(jobs, fleet.Drain{Node: o.drain})
	}
	return jobs
}

// members has -count VMs. A drain without -count takes the fleet as it is.
func members(ctx context.Context, p *provision.Provisioner, o options) (set fleet.Set, err error) {
	if o.drain != "" && !o.countGiven {
		vms, err := p.List(ctx)
		for _, vm := range vms {
			set.VMs = append(set.VMs, spec(vm.Name, o))
		}
		if len(vms) > 0 || err != nil {
			return set, err
		}
	}
	for number := 1; number <= o.count; number++ {
		set.VMs = append(set.VMs, spec(fmt.Sprint("db-", number), o))
	}
	return set, nil
}

func destroy(ctx context.Context, p *provision.Provisioner, f *fleet.Fleet, o options) error {
	// By name first, since a VM that is still being cloned is in no list.
	for number := 1; number <= o.count; number++ {
		if err := p.Destroy(ctx, provision.Spec{Name: fmt.Sprint("db-", number)}); err != nil {
			return err
		}
	}
	if err := f.Run(ctx, fleet.Set{}, fleet.Apply{Prune: true, AllowEmpty: true}); err != nil {
		return err
	}
	volumes, err := p.Volumes(ctx)
	errs := []error{err}
	for _, volume := range volumes {
		errs = append(errs, p.DeleteVolume(ctx, volume.Name))
	}
	_, err = p.Sweep(ctx, provision.SweepOptions{Remove: true})
	return errors.Join(append(errs, err)...)
}

// sharedStorage finds a place for data that every node reaches, so that any VM can move.
func sharedStorage(ctx context.Context, client *proxmox.Client) (string, error) {
	resources, err := client.Cluster.Resources(ctx, proxmox.ResourceOptions{})
	if err != nil {
		return "", err
	}
	for _, s := range resources.Storages {
		if s.Shared && slices.Contains(s.Content, proxmox.ContentImages) {
			return s.Name, nil
		}
	}
	return "", errors.New("the cluster has no shared storage for disks: name a local one with -storage")
}

func report(out io.Writer, vms []provision.VM, asJSON bool) error {
	type row struct {
		Name    string         `json:"name"`
		Node    string         `json:"node"`
		VMID    int            `json:"vmid"`
		UUID    string         `json:"uuid"`
		Address netip.Addr     `json:"address"`
		Data    disks.VolumeID `json:"data"`
	}
	rows := []row{}
	for _, vm := range vms {
		rows = append(rows, row{vm.Name, vm.Ref.Node, vm.Ref.ID, vm.UUID, vm.Address, vm.Volumes[strings.ToLower(vm.Name)+"-data"]})
	}
	if asJSON {
		return json.NewEncoder(out).Encode(rows)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tNODE\tVMID\tADDRESS\tDATA")
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", r.Name, r.Node, r.VMID, r.Address, r.Data)
	}
	return table.Flush()
}

func connect(log io.Writer) (client *proxmox.Client, disconnect func(), err error) {
	if os.Getenv("PROXMOX_URL") != "" {
		client, err = proxmox.NewClientFromEnv()
		return client, func() {}, err
	}
	fmt.Fprintln(log, "PROXMOX_URL is not set, so this runs on a built-in simulator of four nodes.")
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		return nil, nil, err
	}
	client, err = proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithCA(cluster.CAPEM()))
	return client, cluster.Close, err
}
