package compat

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/internal/compat/program"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// The seed's fingerprint is in the owner mark. If a seed renders to other bytes, every VM that has it "needs
// replacement" after an upgrade.
func TestSeedsRenderAsInTheRelease(t *testing.T) { testSeeds(t, today()) }

// testSeeds compares each scenario's seed with its golden file. Only a release may write one, and only a missing one.
func testSeeds(t *testing.T, r release) {
	for _, scenario := range program.Scenarios() {
		setup{scenario, proxmoxtest.Version91}.run(t, scenario, func(w *world) {
			w.config.FixedIDs = true
			require.NoError(w, w.start(r).Ensure(w.ctx))
			got := w.describeSeed()

			golden := filepath.Join("testdata", scenario+".golden")
			want, err := os.ReadFile(golden)
			if errors.Is(err, fs.ErrNotExist) && r.name != today().name {
				writeFile(w.T, golden, []byte(got))
				w.Fatalf("wrote %s: commit it", golden)
			}
			require.NoError(w, err, "TestUpgrade writes a missing file")
			require.Equal(w, string(want), got)
		})
	}
}

// describeSeed gives the mark's fingerprints, and the name, hash and contents of each seed file.
func (w *world) describeSeed() string {
	var text strings.Builder
	fields := mark(w.workload())
	fmt.Fprintf(&text, "source=%s seed=%s\n", fields["source"], fields["seed"])
	for _, file := range w.seedFiles() {
		fmt.Fprintf(&text, "\n==== %s\n==== sha256 %x\n", path.Base(file.ID), sha256.Sum256(file.Data))
		if file.Content != "iso" {
			text.Write(file.Data)
			continue
		}
		seed, err := cloudinit.ReadISO(file.Data)
		require.NoError(w, err)
		fmt.Fprintf(&text, "---- user-data\n%s\n---- meta-data\n%s\n---- network-config\n%s\n---- vendor-data\n%s\n",
			seed.UserData, seed.MetaData, seed.NetworkConfig, seed.VendorData)
	}
	return text.String()
}
