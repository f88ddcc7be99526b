// Command token makes the least-privileged API token that can provision VMs in one pool: a user, roles, grants and
// the token. It prints the token's variables, and then asks Preflight whether the token lacks anything.
//
// It needs an administrator's credentials. With PROXMOX_URL unset, it runs on a built-in simulator.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api/access"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const tokenName = "provision"

type options struct {
	pool, template, storage, seedStorage, bridge string
	replace, remove                              bool
}

func (o options) user() string  { return strings.ReplaceAll(o.pool, "/", ".") + "-provision@pve" }
func (o options) token() string { return o.user() + "!" + tokenName }

// comment tells this pool's user from those of other people, and the pool a/b from the pool a.b.
func (o options) comment() string { return "made by pvekit's token example for the pool " + o.pool }

// check refuses a flag without a name in it, such as an unset shell variable. A grant on /storage/ covers every storage.
func (o options) check() error {
	names := map[string]string{"pool": o.pool, "template": o.template, "storage": o.storage, "seed-storage": o.seedStorage, "bridge": o.bridge}
	for flagName, name := range names {
		if strings.Trim(name, "/ \t\r\n") == "" {
			return fmt.Errorf("-%s needs a name", flagName)
		}
	}
	return nil
}

// role names a role after the pool. Proxmox refuses a name that begins with "pve".
func (o options) role(purpose string) string {
	return "Provision-" + strings.ReplaceAll(o.pool, "/", ".") + "-" + purpose
}

// connector makes a client for one cluster. Options replace its credentials.
type connector func(...proxmox.Option) (*proxmox.Client, error)

func main() {
	var o options
	flag.StringVar(&o.pool, "pool", "demo", "the pool for the VMs, which is made if it is missing")
	flag.StringVar(&o.template, "template", "debian-13", "the name of the template to clone")
	flag.StringVar(&o.storage, "storage", "ceph", "the storage of the template's disks and the VMs' disks")
	flag.StringVar(&o.seedStorage, "seed-storage", "cephfs", "the storage for cloud-init ISOs; the token can delete all that is on it")
	flag.StringVar(&o.bridge, "bridge", "vmbr0", "the bridge of the VMs")
	flag.BoolVar(&o.replace, "replace", false, "if the token exists, revoke it and make a new one")
	flag.BoolVar(&o.remove, "remove", false, "remove the token, its user and its roles, and leave the pool")
	if flag.Parse(); flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}

	var err error
	if os.Getenv("PROXMOX_URL") != "" {
		err = run(context.Background(), proxmox.NewClientFromEnv, o, os.Stdout, os.Stderr)
	} else {
		err = demonstrate(context.Background(), o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func demonstrate(ctx context.Context, o options) error {
	fmt.Fprintln(os.Stderr, "PROXMOX_URL is not set, so this runs on a built-in simulator.")
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		return err
	}
	defer cluster.Close()
	return run(ctx, simulated(cluster), o, os.Stdout, os.Stderr)
}

func simulated(cluster *proxmoxtest.Cluster) connector {
	return func(opts ...proxmox.Option) (*proxmox.Client, error) {
		base := []proxmox.Option{proxmox.WithToken(cluster.Token()), proxmox.WithHTTPClient(cluster.HTTPClient())}
		return proxmox.NewClient(cluster.URL(), append(base, opts...)...)
	}
}

func run(ctx context.Context, connect connector, o options, out, log io.Writer) error {
	if err := o.check(); err != nil {
		return err
	}
	client, err := connect()
	if err != nil {
		return err
	}
	admin := access.New(client)
	user, err := admin.GetUser(ctx, o.user())
	if err == nil && user.Comment != o.comment() {
		return fmt.Errorf("the user %s exists, and this example did not make it for the pool %s", o.user(), o.pool)
	}
	if err := ignore(err, proxmox.ErrNotFound); err != nil {
		return err
	}
	if o.remove {
		return remove(ctx, admin, o)
	}

	grants, err := leastGrants(ctx, client, o)
	if err != nil {
		return err
	}
	if err := client.Pools.Ensure(ctx, o.pool, proxmox.PoolOptions{}); err != nil {
		return err
	}
	err = admin.CreateUser(ctx, access.CreateUserOptions{UserID: o.user(), Comment: o.comment()})
	if err := ignore(err, proxmox.ErrExists); err != nil {
		return err
	}
	if o.replace {
		if err := ignore(admin.DeleteToken(ctx, o.user(), tokenName), proxmox.ErrNotFound); err != nil {
			return err
		}
	}
	token, err := admin.CreateToken(ctx, o.user(), tokenName, access.CreateTokenOptions{PrivSep: new(true)})
	if errors.Is(err, proxmox.ErrExists) {
		fmt.Fprintf(log, "%s exists, and its secret cannot be read again; -replace makes a new one.\n", o.token())
		return grantAll(ctx, admin, o, grants, log)
	}
	if err != nil {
		return err
	}
	// This is the only time that Proxmox shows the secret, so print it before anything else can fail.
	fmt.Fprintf(out, "PROXMOX_TOKEN=%s\nPROXMOX_SECRET=%s\n", token.FullTokenID, token.Value.Reveal())
	if err := grantAll(ctx, admin, o, grants, log); err != nil {
		return err
	}

	limited, err := connect(proxmox.WithToken(token.FullTokenID, token.Value.Reveal()))
	if err != nil {
		return err
	}
	findings, err := provision.New(limited, "pvekit-example").Preflight(ctx, spec(o))
	if err != nil {
		return err
	}
	fmt.Fprintln(log, "Preflight with the new token:", findings)
	if !findings.OK() {
		return errors.New("the token was made, but a VM would not come up")
	}
	return nil
}

// spec is the kind of VM that the token is for.
func spec(o options) provision.Spec {
	return provision.Spec{
		Name:      "token-1",
		Source:    provision.Template{Name: o.template},
		Pool:      o.pool,
		Disks:     []disks.Want{{Slot: disks.Boot, Storage: o.storage, Size: 20 * disks.GiB}},
		NICs:      map[int]proxmox.NIC{0: {Bridge: o.bridge}},
		CloudInit: &provision.CloudInit{Storage: o.seedStorage},
		Ready:     provision.Readiness{Conditions: guest.Conditions{CloudInit: true}},
	}
}

func ignore(err, class error) error {
	if errors.Is(err, class) {
		return nil
	}
	return err
}
