package snippets_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/snippets"
)

// This needs a cluster and an SSH login, so it is compiled but not run.
func ExampleWriter_WriteSnippet() {
	client, err := proxmox.NewClientFromEnv()
	if err != nil {
		log.Fatal(err)
	}
	writer, err := snippets.New(client, snippets.WithAgent(os.Getenv("SSH_AUTH_SOCK")), snippets.WithKnownHosts("known_hosts"))
	if err != nil {
		log.Fatal(err)
	}
	seed := cloudinit.Seed{UserData: []byte("#!/bin/sh\n"), MetaData: []byte("instance-id: web-1\n")}
	files, cicustom, err := seed.Snippets("local", "web-1")
	if err != nil {
		log.Fatal(err)
	}
	for _, file := range files {
		if err := writer.WriteSnippet(context.Background(), "pve1", disks.VolumeID(file.Volume), file.Data); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("set the VM's cicustom to", cicustom)
}

// A node's host key is always verified, so a password alone is not enough.
func ExampleNew() {
	client, err := proxmox.NewClient("https://pve1.example:8006", proxmox.WithToken("ci@pve!vms", "secret"))
	if err != nil {
		log.Fatal(err)
	}
	_, err = snippets.New(client, snippets.WithPassword("secret"))
	fmt.Println(err)
	// Output: snippets: invalid argument: no way to verify the nodes; give WithKnownHosts or WithHostKey
}
