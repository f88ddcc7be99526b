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
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/inventory"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// leaseName does not depend on the owner: every replica acts on every machine.
const leaseName = "pvekit-controller"

// settings say how the controller deals with Proxmox.
type settings struct {
	owner         string
	watchInterval time.Duration
	// resync is for what no event tells of, such as a new privilege for a machine that has failed.
	resync time.Duration
}

func main() {
	s := settings{resync: 5 * time.Minute}
	var options ctrl.Options
	flag.StringVar(&s.owner, "owner", "", "marks the VMs as this Kubernetes cluster's; it must be unique and never change")
	flag.DurationVar(&s.watchInterval, "watch-interval", 10*time.Second, "how often to ask Proxmox what has changed")
	flag.BoolVar(&options.LeaderElection, "leader-elect", false, "act only while holding the lease, so that several replicas can run")
	flag.StringVar(&options.LeaderElectionNamespace, "leader-election-namespace", "pvekit-system", "where the lease is")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(s, options); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(s settings, options ctrl.Options) error {
	if s.owner == "" {
		return errors.New("-owner is required: two Kubernetes clusters with the same owner would share VMs")
	}
	if s.watchInterval < time.Second {
		return errors.New("-watch-interval must be at least 1s: each round lists the whole cluster")
	}
	pve, err := proxmox.NewClientFromEnv()
	if err != nil {
		return err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	manager, err := newManager(config, options, pve, s)
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

// newManager shares one provisioner among all namespaces, so that machines which are placed at once see each other.
// A provisioner for a further owner would get the same cache.
func newManager(config *rest.Config, options ctrl.Options, pve *proxmox.Client, s settings) (ctrl.Manager, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	options.Scheme, options.Metrics = scheme, metrics.Options{BindAddress: "0"}
	// A cached machine would lack the status that was just written, and the cache would hold every Secret's data.
	options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&Machine{}, &corev1.Secret{}}}
	options.LeaderElectionID = leaseName
	options.LeaderElectionReleaseOnCancel = true // safe, since the process ends with the manager
	manager, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	cache := inventory.New(pve)
	r := &reconciler{kube: manager.GetClient(), vms: provision.New(pve, s.owner, provision.WithInventory(cache)), resync: s.resync}
	changedVMs, err := r.watchProxmox(manager, cache, inventory.WatchOptions{Interval: s.watchInterval})
	if err != nil {
		return nil, err
	}
	return manager, r.register(manager, changedVMs)
}
