// Command cloudinit turns a user-data file and an SSH public key into seed.iso, and prints what is wrong with the
// user-data. It needs no cluster.
//
//	go run ./examples/cloudinit -user-data user-data.yaml -ssh-key ~/.ssh/id_ed25519.pub
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
)

func main() {
	var o options
	flag.StringVar(&o.userData, "user-data", "", "user-data `file`")
	flag.StringVar(&o.sshKey, "ssh-key", "", "public key `file` for the image's default user")
	flag.StringVar(&o.name, "name", "vm-1", "host name, and instance ID")
	flag.StringVar(&o.out, "o", "seed.iso", "`file` to write")
	flag.Parse()
	if o.userData == "" && o.sshKey == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(o, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type options struct{ userData, sshKey, name, out string }

func run(o options, stdout io.Writer) error {
	userData, err := buildUserData(o, stdout)
	if err != nil {
		return err
	}
	metaData, err := cloudinit.MetaData{InstanceID: o.name, Hostname: o.name}.Render()
	if err != nil {
		return err
	}
	image, err := cloudinit.Seed{UserData: userData, MetaData: metaData}.ISO()
	if err != nil {
		return err
	}
	if err := os.WriteFile(o.out, image, 0o600); err != nil { // a seed holds secrets
		return err
	}
	fmt.Fprintf(stdout, "wrote %s: %d bytes, SHA-256 %x\n", o.out, len(image), sha256.Sum256(image))
	return nil
}

func buildUserData(o options, stdout io.Writer) (userData []byte, err error) {
	var config cloudinit.Config
	if o.sshKey != "" {
		key, err := os.ReadFile(o.sshKey)
		if err != nil {
			return nil, err
		}
		config.SSHAuthorizedKeys = []string{string(key)}
	}
	if o.userData != "" {
		if userData, err = os.ReadFile(o.userData); err != nil {
			return nil, err
		}
	}
	if userData, err = cloudinit.Combine(config, userData); err != nil {
		return nil, err
	}
	// The findings are about what the guest will get. Part 1 is the file, and its lines keep their numbers.
	findings := cloudinit.Lint(userData)
	for _, finding := range findings {
		fmt.Fprintln(stdout, finding)
	}
	if slices.ContainsFunc(findings, func(f cloudinit.Finding) bool { return f.Severity == cloudinit.SeverityError }) {
		return nil, errors.New("no image written: fix the errors first")
	}
	return userData, nil
}
