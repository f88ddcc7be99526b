// Command preflight prints what the dry run of a VM finds, and writes nothing. It exits with 1 if there is
// anything worse than a warning.
//
// With PROXMOX_URL unset, it shows a faulty spec and a read-only token on a built-in simulator.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func main() {
	template := flag.String("template", "debian-13", "the name of the template to clone")
	pool := flag.String("pool", "", "the pool for the VM")
	flag.Parse()
	spec := provision.Spec{
		Name:      "preflight-1",
		Source:    provision.Template{Name: *template},
		Pool:      *pool,
		MemoryMiB: 2048,
		Disks:     []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}},
		CloudInit: &provision.CloudInit{},
		Ready:     provision.Readiness{Conditions: guest.Conditions{CloudInit: true}},
	}

	run := check
	if os.Getenv("PROXMOX_URL") == "" {
		run = demonstrate
	}
	if err := run(context.Background(), spec, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func check(ctx context.Context, spec provision.Spec, out io.Writer) error {
	client, err := proxmox.NewClientFromEnv()
	if err != nil {
		return err
	}
	ok, err := report(ctx, client, spec, out)
	if err == nil && !ok {
		return fmt.Errorf("%s would not come up", spec.Name)
	}
	return err
}

func report(ctx context.Context, client *proxmox.Client, spec provision.Spec, out io.Writer) (ok bool, err error) {
	findings, err := provision.New(client, "pvekit-example").Preflight(ctx, spec)
	if err != nil {
		return false, err
	}
	fmt.Fprintln(out, findings)
	return findings.OK(), nil
}

func demonstrate(ctx context.Context, spec provision.Spec, out io.Writer) error {
	fmt.Fprintln(out, "PROXMOX_URL is not set, so this checks a faulty spec with a read-only token on a built-in simulator.")
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		return err
	}
	defer cluster.Close()
	id, secret, err := cluster.AddToken(proxmoxtest.Grant{Path: "/", Role: "PVEAuditor"})
	if err != nil {
		return err
	}
	client, err := proxmox.NewClient(cluster.URL(), proxmox.WithToken(id, secret), proxmox.WithCA(cluster.CAPEM()))
	if err != nil {
		return err
	}
	spec.NICs = map[int]proxmox.NIC{0: {Bridge: "vmbr9"}}
	spec.CloudInit.UserData = []byte("#cloud-config\nrepo_update: true\n")
	_, err = report(ctx, client, spec, out)
	return err
}
