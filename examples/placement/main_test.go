package main

import (
	"strings"
	"testing"
)

func TestPrintsADecisionAndARefusal(t *testing.T) {
	var out strings.Builder
	if err := run(&out); err != nil {
		t.Fatal(err)
	}
	const want = `Placing two VMs on a sample cluster.

web-1 on pve3: full clone of 9000 from pve1, migration from pve1, scsi0 on local-lvm, seed on local
NODE  RESULT   PEERS  SCORE  WHY
pve3  chosen   0      0.781  spread 0.781
pve1  fits     0      0.343  spread 0.343
pve2  refused  -      -      needs 8 GiB of memory, 5.5 GiB left
pve4  refused  -      -      is offline

No node can take db-1
NODE  CAUSE    WHY
pve1  memory   needs 16 GiB of memory, 15 GiB left
pve2  memory   needs 16 GiB of memory, 5.5 GiB left
pve3  space    needs 400 GiB on local-lvm, 330 GiB left
pve4  offline  is offline
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}
