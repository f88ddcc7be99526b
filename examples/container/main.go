// Command container spreads LXC containers over a cluster, and waits until each has an address. The nodes fetch the
// template from Proxmox's index if they lack it.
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
	"os"
	"os/signal"
	"text/tabwriter"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

type options struct {
	count             int
	appliance, bridge string
	destroy, json     bool
}

func main() {
	var o options
	flag.IntVar(&o.count, "count", 6, "how many containers")
	flag.StringVar(&o.appliance, "appliance", "debian-13-standard", "the template, as \"pveam available\" names it")
	flag.StringVar(&o.bridge, "bridge", "vmbr0", "a bridge with DHCP")
	flag.BoolVar(&o.destroy, "destroy", false, "destroy all the containers that this example made")
	flag.BoolVar(&o.json, "json", false, "print the result as JSON")
	if flag.Parse(); flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func spec(number int, o options) provision.ContainerSpec {
	return provision.ContainerSpec{
		Name:      fmt.Sprint("ct-", number),
		Source:    provision.Archive{Appliance: o.appliance}, // unlike a clone, each gets SSH host keys of its own
		Cores:     1,
		MemoryMiB: 512,
		Features:  proxmox.ContainerFeatures{Nesting: new(true)}, // which systemd needs
		Mounts:    []disks.MountWant{{Slot: disks.RootFS, Size: 8 * disks.GiB}},
		NICs:      map[int]proxmox.ContainerNIC{0: {Bridge: o.bridge, IP: proxmox.IPConfig{DHCP4: true}}},
		Placement: placement.Rules{Group: "containers"}, // the members of a group keep apart
		Ready:     provision.Readiness{Conditions: guest.Conditions{Address: guest.IPv4}},
	}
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
	containers := provision.New(client, "pvekit-example", provision.WithEvents(func(_ context.Context, e provision.Event) {
		fmt.Fprintln(log, e)
	})).Containers()

	var specs []provision.ContainerSpec
	for number := 1; number <= o.count; number++ {
		specs = append(specs, spec(number, o))
	}
	if o.destroy {
		if err := destroy(ctx, containers, specs); err != nil || !o.json {
			return err
		}
		return report(out, nil, true)
	}

	results := containers.EnsureAll(ctx, specs)
	errs := []error{report(out, results, o.json)}
	for _, result := range results {
		errs = append(errs, result.Err)
	}
	return errors.Join(errs...)
}

// destroy takes the specs' containers, which may be half made, and those of an earlier run with a higher count.
func destroy(ctx context.Context, containers *provision.Containers, specs []provision.ContainerSpec) error {
	var errs []error
	for _, spec := range specs {
		errs = append(errs, containers.Destroy(ctx, spec))
	}
	others, err := containers.List(ctx)
	for _, other := range others {
		errs = append(errs, containers.Destroy(ctx, provision.ContainerSpec{Name: other.Name}))
	}
	return errors.Join(append(errs, err)...)
}

func report(out io.Writer, results []provision.Result, asJSON bool) error {
	type row struct {
		Name  string `json:"name"`
		Node  string `json:"node"`
		VMID  int    `json:"vmid"`
		Ready bool   `json:"ready"`
	}
	rows := []row{}
	for _, r := range results {
		rows = append(rows, row{r.Name, r.VM.Ref.Node, r.VM.Ref.ID, r.Err == nil})
	}
	if asJSON {
		return json.NewEncoder(out).Encode(rows)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tNODE\tVMID\tSTATE")
	for _, r := range rows {
		state := "failed"
		if r.Ready {
			state = "ready"
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", r.Name, r.Node, r.VMID, state)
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
