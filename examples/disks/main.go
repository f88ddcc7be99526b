// Command disks clones a template, grows its boot disk and adds a data disk. It prints the plan, applies it, and prints
// the second plan, which is empty. The clone is left in place, stopped.
//
// It runs on a built-in simulator when PROXMOX_URL is unset.
//
//	go run ./examples/disks -node pve1 -template 9000 -size 20G -data 50G
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func main() {
	var template proxmox.VMRef
	var size, data disks.Size
	flag.StringVar(&template.Node, "node", "pve1", "the template's node")
	flag.IntVar(&template.ID, "template", 9000, "the template's VMID")
	flag.TextVar(&size, "size", 20*disks.GiB, "`size` of the boot disk")
	flag.TextVar(&data, "data", 50*disks.GiB, "`size` of the data disk")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, template, size, data)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, template proxmox.VMRef, size, data disks.Size) error {
	client, closeCluster, err := connect(out)
	if err != nil {
		return err
	}
	defer closeCluster()
	vm, err := clone(ctx, client, template)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Cloned the template to VM %d.\n", vm.ID)

	want := []disks.Want{
		{Slot: disks.Boot, Size: size},
		{Slot: "scsi1", Size: data, Options: disks.Options{Discard: new(true)}},
	}
	for _, run := range []string{"First", "Second"} {
		plan, err := client.VMs.ApplyDisks(ctx, vm, want, proxmox.ApplyDisksOptions{DryRun: true})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "\n%s plan:\n%s\n", run, plan)
		if _, err := client.VMs.ApplyDisks(ctx, vm, want, proxmox.ApplyDisksOptions{}); err != nil {
			return err
		}
	}
	return nil
}

func clone(ctx context.Context, client *proxmox.Client, template proxmox.VMRef) (vm proxmox.VMRef, err error) {
	vm.Node = template.Node
	if vm.ID, err = client.Cluster.NextID(ctx); err != nil {
		return vm, err
	}
	task, err := client.VMs.Clone(ctx, template, vm.ID, proxmox.CloneOptions{Name: "disks-example"})
	if err == nil {
		_, err = client.Tasks.Wait(ctx, task)
	}
	return vm, err
}

func connect(out io.Writer) (client *proxmox.Client, closeCluster func(), err error) {
	if os.Getenv("PROXMOX_URL") != "" {
		client, err = proxmox.NewClientFromEnv()
		return client, func() {}, err
	}
	fmt.Fprintln(out, "PROXMOX_URL is unset, so this runs on a simulated cluster.")
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		return nil, nil, err
	}
	client, err = proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithHTTPClient(cluster.HTTPClient()))
	return client, cluster.Close, err
}
