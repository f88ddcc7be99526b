package guest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// simulate starts a cluster whose VM 100 on pve1 boots as told.
func simulate(boot proxmoxtest.Guest) (*proxmox.Client, proxmox.VMRef, func()) {
	cfg := proxmoxtest.Demo()
	cfg.Timing = proxmoxtest.Timing{}
	cfg.Guests = []proxmoxtest.GuestScript{{VMID: 100, Boots: []proxmoxtest.Guest{boot}}}
	cfg.VMs = []proxmoxtest.VM{{VMID: 100, Node: "pve1", Running: true, Config: map[string]string{
		"agent": "1", "net0": "virtio,bridge=vmbr0", "virtio0": "ceph:2", "ide2": "ceph:cloudinit",
	}}}
	cluster, err := proxmoxtest.Start(cfg)
	if err != nil {
		log.Fatal(err)
	}
	client, err := proxmox.NewClient(cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithCA(cluster.CAPEM()))
	if err != nil {
		log.Fatal(err)
	}
	return client, proxmox.VMRef{Node: "pve1", ID: 100}, cluster.Close
}

func ExampleCheck() {
	client, vm, stop := simulate(proxmoxtest.Guest{Outcome: proxmoxtest.GuestStillRunning})
	defer stop()

	report, err := guest.Check(context.Background(), client, vm, guest.Conditions{Address: guest.IPv4, CloudInit: true})
	fmt.Println(report.Ready, report.Addresses, err)
	fmt.Println("waiting for", report.Waiting)
	// Output:
	// false [192.0.2.10 2001:db8::10] <nil>
	// waiting for cloud-init to finish
}

func ExampleWait() {
	client, vm, stop := simulate(proxmoxtest.Guest{Outcome: proxmoxtest.GuestRuncmdFailed, Output: "kubeadm init failed"})
	defer stop()

	ready := guest.Conditions{Files: []string{guest.ClusterAPIMarker}, FilesFromCloudInit: true}
	_, err := guest.Wait(context.Background(), client, vm, ready, guest.WaitOptions{Timeout: time.Hour})
	if failure, ok := errors.AsType[*guest.FailedError](err); ok {
		fmt.Println(failure.Stage, failure.Module) // failure.Output.Reveal() is what the commands printed
	}
	// Output: modules-final scripts-user
}

func ExampleDiagnose() {
	client, vm, stop := simulate(proxmoxtest.Guest{Outcome: proxmoxtest.GuestIOError})
	defer stop()

	fmt.Println(guest.Diagnose(context.Background(), client, vm, guest.DiagnoseOptions{}))
	// Output: Seen: QEMU paused the VM on an I/O error; repair or free its storage, then resume it
}

// A controller keeps one Poller, and requeues where this sleeps.
func ExamplePoller() {
	client, vm, stop := simulate(proxmoxtest.Guest{})
	defer stop()

	poller := guest.NewPoller(client)
	for {
		report, err := poller.Check(context.Background(), vm, guest.Conditions{CloudInit: true}, guest.PollOptions{Timeout: time.Hour})
		if report.Ready || err != nil {
			fmt.Println(report.Ready, err)
			return
		}
		time.Sleep(time.Second)
	}
	// Output: true <nil>
}
