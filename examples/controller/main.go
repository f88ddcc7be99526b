// Controller runs a Proxmox VM for each Machine resource, in the manner of a Cluster API infrastructure provider.
//
// It finds Kubernetes as kubectl does, and Proxmox through the PROXMOX_* variables.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

func main() {
	owner := flag.String("owner", "", "marks the VMs as this Kubernetes cluster's; it must be unique and never change")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(*owner); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(owner string) error {
	if owner == "" {
		return errors.New("-owner is required: two Kubernetes clusters with the same owner would share VMs")
	}
	pve, err := proxmox.NewClientFromEnv()
	if err != nil {
		return err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	manager, err := newManager(config, ctrl.Options{}, provision.New(pve, owner))
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

// newManager shares one provisioner among all namespaces, so that machines which are placed at once see each other.
func newManager(config *rest.Config, options ctrl.Options, vms *provision.Provisioner) (ctrl.Manager, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	options.Scheme, options.Metrics = scheme, metrics.Options{BindAddress: "0"}
	// A cached machine would lack the status that was just written, and the cache would hold every Secret's data.
	options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&Machine{}, &corev1.Secret{}}}
	manager, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	return manager, (&reconciler{kube: manager.GetClient(), vms: vms}).register(manager)
}
