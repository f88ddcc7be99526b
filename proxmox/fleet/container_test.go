package fleet_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/fleet"
	"github.com/pvekit/pvekit/proxmox/provision"
)

func caches(count int, generation string, nodes ...string) (set fleet.Set) {
	for n := 1; n <= count; n++ {
		spec := provision.ContainerSpec{Name: fmt.Sprint("cache-", n), Source: provision.Template{Name: "debian-13-ct"}, Generation: generation}
		spec.Placement.Nodes = nodes
		set.Containers = append(set.Containers, spec)
	}
	return set
}

func TestContainersRollAndDrainBesideVMs(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		mixed := func(generation string, nodes ...string) fleet.Set {
			set := caches(2, generation, nodes...)
			set.VMs = databases(1, on(nodes...), func(s *provision.Spec) { s.Generation = generation }).VMs
			return set
		}
		before := w.start(mixed("", "pve2"))
		w.requirePlan(mixed("2", "pve2"), fleet.Roll{}, "replace db-1\nreplace cache-1\nreplace cache-2")
		require.NoError(w, blocking(w, mixed("2", "pve2"), fleet.Roll{}))
		w.requireRenewed(before)

		require.ErrorContains(w, blocking(w, mixed("2"), fleet.Drain{Node: "pve2"}), "AllowRestart")
		require.Equal(w, 3, w.nodes()["pve2"])
		require.NoError(w, stepwise(true)(w, mixed("2"), fleet.Drain{Node: "pve2", Options: provision.MoveOptions{AllowRestart: true}}))
		require.Zero(w, w.nodes()["pve2"])
		require.Equal(w, 1, w.mostDown)
	})
}

func TestPruningTakesAllOfAKindOnlyWhenThatIsMeant(t *testing.T) {
	t.Parallel()
	inWorld(t, func(w *world) {
		w.start(caches(2, ""))
		require.NoError(w, blocking(w, caches(1, ""), fleet.Apply{Prune: true}))
		require.ErrorIs(w, blocking(w, databases(1), fleet.Apply{Prune: true}), proxmox.ErrInvalid)
		require.Equal(w, []string{"cache-1", "db-1"}, w.names())
		require.NoError(w, blocking(w, databases(1), fleet.Apply{Prune: true, AllowEmpty: true}))
		require.Equal(w, []string{"db-1"}, w.names())
	})
}
