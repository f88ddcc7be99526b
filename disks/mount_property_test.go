package disks_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
)

// mountServer does with a write what Proxmox does, including the harm: it swaps volumes, and destroys unused ones.
type mountServer struct {
	config  map[string]string
	volumes map[string]*storedVolume
	made    int
}

// storedVolume is the files of a volume. It stays the same pointer when they are copied.
type storedVolume struct {
	size disks.Size
}

func (s *mountServer) allocate(storage string, v *storedVolume) string {
	s.made++
	id := fmt.Sprintf("%s:vm-100-disk-%d", storage, s.made)
	s.volumes[id] = v
	return id
}

func (s *mountServer) volumeIn(slot string) string {
	id, _, _ := strings.Cut(s.config[slot], ",")
	return id
}

func (s *mountServer) store(slot, id, options string) {
	parts := slices.DeleteFunc(strings.Split(options, ","), func(p string) bool { return p == "" || strings.HasPrefix(p, "size=") })
	s.config[slot] = strings.Join(slices.Concat([]string{id}, parts, []string{"size=" + s.volumes[id].size.String()}), ",")
	maps.DeleteFunc(s.config, func(key, value string) bool { return strings.HasPrefix(key, "unused") && value == id })
}

func (s *mountServer) unmount(slot string) {
	if id := s.volumeIn(slot); s.volumes[id] != nil {
		s.made++
		s.config["unused"+strconv.Itoa(s.made)] = id
	}
	delete(s.config, slot)
}

func (s *mountServer) write(t *testing.T, step disks.MountStep, params map[string]string) {
	slot := string(step.Slot)
	old, options, _ := strings.Cut(s.config[slot], ",")
	switch target := params["delete"]; {
	case params["disk"] != "":
		size, err := disks.ParseSize(params["size"])
		require.NoError(t, err)
		require.Greater(t, size, s.volumes[old].size)
		s.volumes[old].size = size
		s.store(slot, old, options)
	case params["storage"] != "":
		s.store(slot, s.allocate(params["storage"], s.volumes[old]), options)
		delete(s.volumes, old)
	case strings.HasPrefix(target, "unused"):
		delete(s.volumes, s.config[target])
		delete(s.config, target)
	case target != "":
		s.unmount(target)
	default:
		id, options, _ := strings.Cut(params[slot], ",")
		storage, name, _ := strings.Cut(id, ":")
		if gib, err := strconv.ParseFloat(name, 64); err == nil {
			require.Empty(t, old, "an allocation went to a taken slot")
			id = s.allocate(storage, &storedVolume{size: disks.Size(gib) * disks.GiB})
		}
		s.unmount(slot)
		s.store(slot, id, options)
	}
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomContainer(r *rand.Rand) *mountServer {
	s := &mountServer{config: map[string]string{}, volumes: map[string]*storedVolume{}}
	for i, slot := range []string{"rootfs", "mp0", "mp1", "mp2", "mp3"} {
		options := oneOf(r, "", "future=x", "ro=off,future=x")
		if i > 0 {
			options += ",mp=/" + slot
		}
		switch kind := r.IntN(8); {
		case i > 0 && kind == 0:
			s.config[slot] = oneOf(r, "/srv,", "/dev/sdb,", "aa:vm-200-disk-0,") + options
		case i == 0 || kind < 6:
			s.store(slot, s.allocate("aa", &storedVolume{size: 2 * disks.GiB}), options)
			if i > 0 && kind < 3 {
				s.unmount(slot)
			}
		}
	}
	return s
}

func randomMountWants(r *rand.Rand, s *mountServer) (wants []disks.MountWant) {
	volumes := slices.Sorted(maps.Keys(s.volumes))
	for _, i := range r.Perm(5)[:1+r.IntN(3)] {
		w := disks.MountWant{Slot: []disks.MountSlot{"rootfs", "mp0", "mp1", "mp2", "mp3"}[i]}
		volume := disks.VolumeID(oneOf(r, s.volumeIn(string(w.Slot)), oneOf(r, volumes...)))
		if i > 0 && r.IntN(4) == 0 {
			w.Volume, w.Remove = volume, oneOf(r, disks.Detach, disks.Destroy)
			wants = append(wants, w)
			continue
		}
		w.Size, w.Storage = oneOf(r, 0, 2*disks.GiB, 3*disks.GiB, 3*disks.GiB), oneOf(r, "", "", "aa", "bb")
		w.Options.ReadOnly, w.Add = oneOf(r, nil, new(true), new(false)), r.IntN(3) == 0
		if i > 0 {
			w.Path, w.Volume = oneOf(r, "/"+string(w.Slot), "/"+string(w.Slot), "/other"), oneOf(r, "", "", volume)
		}
		wants = append(wants, w)
	}
	return wants
}

func TestNoMountPlanLosesOrDuplicatesAVolume(t *testing.T) {
	taken := map[disks.StepKind]int{}
	for seed := range uint64(1500) {
		r := rand.New(rand.NewPCG(seed, 19))
		s := randomContainer(r)
		wants := randomMountWants(r, s)
		config, volumes := maps.Clone(s.config), maps.Clone(s.volumes)
		require.Equal(t, config, disks.MountsFromConfig(config).Config())
		plan, err := disks.NewMountPlan(100, disks.MountsFromConfig(config), wants)
		if err != nil {
			require.ErrorIs(t, err, disks.ErrRefused)
			continue
		}
		for len(plan) > 0 {
			params, err := plan[0].Params(disks.MountsFromConfig(s.config))
			require.NoError(t, err, "seed %d", seed)
			s.write(t, plan[0], params)
			taken[plan[0].Kind]++
			rest, err := disks.NewMountPlan(100, disks.MountsFromConfig(s.config), wants)
			require.NoError(t, err, "seed %d", seed)
			require.Less(t, len(rest), len(plan), "seed %d", seed)
			plan = rest
		}
		s.checkAgainst(t, seed, config, volumes, wants)
	}
	require.Len(t, taken, 7, "a kind of step never came up")
}

func (s *mountServer) checkAgainst(
	t *testing.T, seed uint64, config map[string]string, volumes map[string]*storedVolume, wants []disks.MountWant,
) {
	listed := map[*storedVolume]int{}
	for slot := range s.config {
		listed[s.volumes[s.volumeIn(slot)]]++
	}
	for id, v := range s.volumes {
		require.Equal(t, 1, listed[v], "seed %d: %s is not in exactly one slot", seed, id)
	}
	for id, v := range volumes {
		named := slices.ContainsFunc(wants, func(w disks.MountWant) bool { return w.Remove == disks.Destroy && string(w.Volume) == id })
		require.True(t, listed[v] == 1 || named, "seed %d: %s is lost", seed, id)
	}
	for slot, text := range config {
		id, _, _ := strings.Cut(text, ",")
		i := slices.IndexFunc(wants, func(w disks.MountWant) bool { return string(w.Slot) == slot || string(w.Volume) == id })
		switch {
		case i < 0, volumes[id] == nil:
			require.Equal(t, text, s.config[slot], "seed %d", seed)
		case wants[i].Remove == "" && string(wants[i].Slot) == slot:
			require.Same(t, volumes[id], s.volumes[s.volumeIn(slot)], "seed %d", seed)
			require.Equal(t, strings.Contains(text, "future=x"), strings.Contains(s.config[slot], "future=x"), "seed %d", seed)
		}
	}
	for _, w := range wants {
		if v := s.volumes[s.volumeIn(string(w.Slot))]; w.Remove == "" {
			require.GreaterOrEqual(t, v.size, w.Size, "seed %d", seed)
			require.True(t, strings.HasPrefix(s.config[string(w.Slot)], w.Storage), "seed %d", seed)
		}
	}
}
