package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	owner      = "bench"
	firstVMID  = 10_000
	largeNodes = 32
)

// meter counts the requests that are made under one context, and the bytes of their replies' bodies once unpacked.
type meter struct {
	requests, listings, writes, bytes atomic.Int64
}

type meterKey struct{}

func (m *meter) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, meterKey{}, m)
}

func metered(ctx context.Context, work func(context.Context) error) (*meter, error) {
	m := new(meter)
	return m, work(m.attach(ctx))
}

func figure(n *atomic.Int64) float64 { return float64(n.Load()) }

type meteredTransport struct{ next http.RoundTripper }

func (t meteredTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	m, ok := req.Context().Value(meterKey{}).(*meter)
	if !ok {
		return resp, err
	}
	m.requests.Add(1)
	switch {
	case req.Method != http.MethodGet:
		m.writes.Add(1)
	case strings.HasSuffix(req.URL.Path, "/cluster/resources"):
		m.listings.Add(1)
	}
	if err != nil || resp.StatusCode == http.StatusSwitchingProtocols {
		return resp, err
	}
	if resp.Header.Get("Content-Encoding") != "" {
		return nil, errors.Join(errors.New("the reply is still packed, so its bytes cannot be counted"), resp.Body.Close())
	}
	resp.Body = meteredBody{resp.Body, m}
	return resp, nil
}

type meteredBody struct {
	io.ReadCloser
	m *meter
}

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.m.bytes.Add(int64(n))
	return n, err
}

// onMeteredCluster is simulate for work that counts its own requests.
func onMeteredCluster(cfg proxmoxtest.Config, work func(*proxmox.Client) error) (history, error) {
	cfg.NoRequestLog = true
	return simulate(cfg, func(a access) error {
		client, err := a.client(proxmox.WithRoundTripper(func(next http.RoundTripper) http.RoundTripper { return meteredTransport{next} }))
		if err != nil {
			return err
		}
		return work(client)
	})
}

// largeCluster is the demo cluster with 32 nodes.
func largeCluster() proxmoxtest.Config {
	cfg := proxmoxtest.Demo()
	for i := len(cfg.Nodes); i < largeNodes; i++ {
		node := cfg.Nodes[0]
		node.Name = fmt.Sprint("pve", i+1)
		cfg.Nodes = append(cfg.Nodes, node)
	}
	return cfg
}

func plainSpec(i int) provision.Spec {
	return provision.Spec{Name: vmName(i), Source: provision.Template{Name: "debian-13"}, Cores: cores, MemoryMiB: memoryMiB}
}

// settledCluster has n running VMs that match plainSpec. One is really made, and the others are copies of its config.
func settledCluster(ctx context.Context, n int) (proxmoxtest.Config, error) {
	var model provision.VM
	_, err := onMeteredCluster(proxmoxtest.Demo(), func(client *proxmox.Client) (err error) {
		model, err = provision.New(client, owner).Ensure(ctx, plainSpec(0))
		return err
	})
	if err != nil {
		return proxmoxtest.Config{}, err
	}
	cfg := largeCluster()
	for i := range n {
		vmid := firstVMID + i
		rename := strings.NewReplacer(vmName(0), vmName(i), "vmid="+strconv.Itoa(model.Ref.ID), "vmid="+strconv.Itoa(vmid))
		config := maps.Clone(model.Config.Values())
		for key, value := range config {
			config[key] = rename.Replace(value)
		}
		delete(config, "digest")
		config["scsi0"], config["ide2"] = "ceph:2", "ceph:cloudinit"
		cfg.VMs = append(cfg.VMs, proxmoxtest.VM{VMID: vmid, Node: cfg.Nodes[i%largeNodes].Name, Running: true, Config: config})
	}
	return cfg, nil
}
