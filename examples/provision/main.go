// Command provision spreads VMs with cloud-init over a cluster, and waits until their guest agents answer.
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

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

type options struct {
	count         int
	template      string
	destroy, json bool
}

func main() {
	var o options
	flag.IntVar(&o.count, "count", 6, "how many VMs")
	flag.StringVar(&o.template, "template", "debian-13", "the name of the template to clone")
	flag.BoolVar(&o.destroy, "destroy", false, "destroy all the VMs that this example made")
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

func spec(number int, template string) provision.Spec {
	return provision.Spec{
		Name:      fmt.Sprint("demo-", number),
		Source:    provision.Template{Name: template},
		Cores:     2,
		MemoryMiB: 2048,
		Disks:     []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}},
		Placement: placement.Rules{Group: "demo"}, // the members of a group keep apart
		CloudInit: &provision.CloudInit{Config: cloudinit.Config{GuestAgent: true}},
		Ready:     provision.Readiness{Conditions: guest.Conditions{Agent: true}},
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
	p := provision.New(client, "pvekit-example", provision.WithEvents(func(_ context.Context, e provision.Event) {
		fmt.Fprintln(log, e)
	}))

	var specs []provision.Spec
	for number := 1; number <= o.count; number++ {
		specs = append(specs, spec(number, o.template))
	}
	if o.destroy {
		if err := destroy(ctx, p, specs); err != nil || !o.json {
			return err
		}
		return report(out, nil, true)
	}

	results := p.EnsureAll(ctx, specs)
	errs := []error{report(out, results, o.json)}
	for _, result := range results {
		errs = append(errs, result.Err)
	}
	return errors.Join(errs...)
}

// destroy takes the specs' VMs, which may be half made, and those of an earlier run with a higher count.
func destroy(ctx context.Context, p *provision.Provisioner, specs []provision.Spec) error {
	var errs []error
	for _, spec := range specs {
		errs = append(errs, p.Destroy(ctx, spec))
	}
	others, err := p.List(ctx)
	for _, vm := range others {
		errs = append(errs, p.Destroy(ctx, provision.Spec{Name: vm.Name}))
	}
	_, sweepErr := p.Sweep(ctx, provision.SweepOptions{Remove: true})
	return errors.Join(append(errs, err, sweepErr)...)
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
