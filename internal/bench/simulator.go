package main

import (
	"crypto/x509"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"

	peer "github.com/luthermonson/go-proxmox"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	childVariable = "PVEKIT_BENCH_SIMULATOR"
	peerName      = "go-proxmox"
)

// access is how a client reaches the cluster.
type access struct {
	URL, TokenID, Secret string
	CA                   []byte
	http                 *http.Client // set for a cluster in this process
}

// history is the cluster's own account of a run.
type history struct {
	Requests []proxmoxtest.Request
	Tasks    []proxmoxtest.Task
	VMs      []proxmoxtest.VM
}

// simulate calls work while a fresh cluster runs in a child process, so that the cluster's allocations and garbage
// collection are in no client's figures. The child reads a config, answers with the access, and gives its history when
// its input ends.
func simulate(cfg proxmoxtest.Config, work func(access) error) (h history, err error) {
	self, err := os.Executable()
	if err != nil {
		return h, err
	}
	child := exec.Command(self)
	child.Env, child.Stderr = append(os.Environ(), childVariable+"=1"), os.Stderr
	input, inErr := child.StdinPipe()
	output, outErr := child.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return h, err
	}
	if err := child.Start(); err != nil {
		return h, err
	}
	answers := gob.NewDecoder(output)
	var a access
	if err = gob.NewEncoder(input).Encode(cfg); err == nil {
		err = answers.Decode(&a)
	}
	if err == nil {
		err = work(a)
	}
	err = errors.Join(err, input.Close(), answers.Decode(&h), child.Wait())
	return h, err
}

// serveIfChild does not return in a process that simulate started.
func serveIfChild() {
	if os.Getenv(childVariable) == "" {
		return
	}
	if err := serve(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "simulator:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(input io.Reader, output io.Writer) error {
	var cfg proxmoxtest.Config
	if err := gob.NewDecoder(input).Decode(&cfg); err != nil {
		return err
	}
	cluster, err := proxmoxtest.Start(cfg)
	if err != nil {
		return err
	}
	defer cluster.Close()
	answers := gob.NewEncoder(output)
	id, secret := cluster.Token()
	if err := answers.Encode(access{URL: cluster.URL(), TokenID: id, Secret: secret, CA: cluster.CAPEM()}); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, input); err != nil {
		return err
	}
	return answers.Encode(history{cluster.Requests(), cluster.Tasks(), cluster.VMs()})
}

func (a access) roots() *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.CA)
	return roots
}

// Both clients get a token and the cluster's authority, and no other option.

func (a access) client(opts ...proxmox.Option) (*proxmox.Client, error) {
	trust := proxmox.WithCA(a.CA)
	if a.http != nil {
		trust = proxmox.WithHTTPClient(a.http)
	}
	return proxmox.NewClient(a.URL, append(opts, proxmox.WithToken(a.TokenID, a.Secret), trust)...)
}

func (a access) peerClient() *peer.Client {
	trust := peer.WithRootCAs(a.roots())
	if a.http != nil {
		trust = peer.WithHTTPClient(a.http)
	}
	return peer.NewClient(a.URL+"/api2/json", peer.WithAPIToken(a.TokenID, a.Secret), trust)
}
