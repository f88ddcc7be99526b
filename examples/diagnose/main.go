// Diagnose says why a VM has not come up.
//
// With PROXMOX_URL and credentials in the environment it looks at the VM that its argument names, and changes nothing:
//
//	go run ./examples/diagnose [-listen 1m] [-output] VMID
//
// Without PROXMOX_URL it boots three broken guests on a simulated cluster, and shows the error for each.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("diagnose", flag.ContinueOnError)
	listen := flags.Duration("listen", 0, "watch the serial console for this long first, as after a start or reset")
	reveal := flags.Bool("output", false, "print what the guest wrote, which can hold secrets")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if os.Getenv("PROXMOX_URL") == "" && flags.NArg() == 0 {
		return simulate(ctx, out)
	}
	vmid, err := strconv.Atoi(flags.Arg(0))
	if err != nil || vmid <= 0 || flags.NArg() != 1 {
		return errors.New("usage: diagnose [-listen 1m] [-output] VMID")
	}
	client, err := proxmox.NewClientFromEnv()
	if err != nil {
		return err
	}
	vm, err := client.VMs.FindOne(ctx, proxmox.VMSelector{VMID: vmid})
	if err != nil {
		return err
	}
	var console *guest.Console
	if *listen > 0 {
		console = guest.Watch(ctx, client, vm.Ref)
		defer console.Close()
		select {
		case <-console.Failed():
		case <-time.After(*listen):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	diagnosis := guest.Diagnose(ctx, client, vm.Ref, guest.DiagnoseOptions{Console: console})
	fmt.Fprintf(out, "%v\n%v\n", vm.Ref, diagnosis)
	if *reveal {
		fmt.Fprintln(out, diagnosis.Output.Reveal())
	} else if diagnosis.Output != "" {
		fmt.Fprintln(out, "Add -output to see what the guest wrote.")
	}
	return nil
}

func simulate(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "PROXMOX_URL is not set, so these guests are simulated.")
	cfg := proxmoxtest.Demo()
	cfg.InMemory, cfg.Timing = true, proxmoxtest.Timing{}
	cluster, err := proxmoxtest.Start(cfg)
	if err != nil {
		return err
	}
	defer cluster.Close()
	client, err := proxmox.NewClient(cluster.URL(),
		proxmox.WithToken(cluster.Token()), proxmox.WithHTTPClient(cluster.HTTPClient()))
	if err != nil {
		return err
	}
	for i, broken := range []proxmoxtest.Guest{
		{Outcome: proxmoxtest.GuestRuncmdFailed, Output: "error execution phase preflight: port 6443 is in use"},
		{Outcome: proxmoxtest.GuestInitramfs},
		{Outcome: proxmoxtest.GuestNoAgent, BootTime: time.Second},
	} {
		ref := proxmox.VMRef{Node: "pve1", ID: 101 + i}
		if err := start(cluster, ref, broken); err != nil {
			return err
		}
		ready := guest.Conditions{Address: guest.IPv4, CloudInit: true}
		_, err := guest.Wait(ctx, client, ref, ready, guest.WaitOptions{Timeout: 3 * time.Second})
		fmt.Fprintf(out, "\n%v\n", err)
		if failure, ok := errors.AsType[*guest.FailedError](err); ok {
			fmt.Fprintln(out, "  | "+strings.ReplaceAll(failure.Output.Reveal(), "\n", "\n  | "))
		}
	}
	return ctx.Err()
}

func start(cluster *proxmoxtest.Cluster, ref proxmox.VMRef, script proxmoxtest.Guest) error {
	if err := cluster.ScriptGuest(proxmoxtest.GuestScript{VMID: ref.ID, Boots: []proxmoxtest.Guest{script}}); err != nil {
		return err
	}
	return cluster.AddVM(proxmoxtest.VM{VMID: ref.ID, Node: ref.Node, Running: true, Config: map[string]string{
		"agent": "1", "serial0": "socket", "net0": "virtio,bridge=vmbr0", "scsihw": "virtio-scsi-single",
		"scsi0": "local-lvm:2", "boot": "order=scsi0", "ide2": "local-lvm:cloudinit",
	}})
}
