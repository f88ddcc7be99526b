// Simulator serves a simulated Proxmox VE cluster of four nodes on loopback until it is interrupted.
//
// It prints the PROXMOX_* variables with which a client reaches the cluster, and then an empty line. It serves
// containers too: fetch a template from the appliance index to "local", and put the volumes on "local-lvm".
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		return err
	}
	defer cluster.Close()
	env, err := cluster.Env()
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(out, "%s\n\n", strings.Join(env, "\n")); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
