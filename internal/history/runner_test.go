package history

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	sampleSize, fullSize = 12, 600
	// From this many histories on, every kind of event must occur; the rarest from the second.
	largeRun, hugeRun = 600, 2500
)

func TestHistories(t *testing.T) {
	first, last, err := parseSeeds(os.Getenv("PVEKIT_HISTORIES"), os.Getenv("PVEKIT_FULL") != "")
	require.NoError(t, err)
	tallying, trace := os.Getenv("PVEKIT_HISTORY_TALLY") != "", os.Getenv("PVEKIT_HISTORY_TRACE") != ""

	limitCPU(t)

	counts, failures := map[string]int{}, map[string][]uint64{}
	for seed := first; seed <= last; seed++ {
		j := play(t, seed)
		for event, n := range j.counts {
			counts[event] += n
		}
		if len(j.violations) == 0 {
			if first == last {
				t.Log("\n" + j.text(trace))
			}
			continue
		}
		v := j.violations[0] // later ones may only follow from it
		if !tallying {
			t.Fatalf("seed %d breaks %q: %s\nReplay it with PVEKIT_HISTORIES=%[1]d-%[1]d go test ./internal/history\n%[4]s",
				seed, v.invariant, v.text, j.text(trace))
		}
		t.Logf("seed %d breaks %q: %s", seed, v.invariant, v.text)
		failures[v.invariant] = append(failures[v.invariant], seed)
	}

	for _, name := range slices.Sorted(maps.Keys(failures)) {
		const shown = 12
		seeds := failures[name]
		t.Errorf("%d histories break %q, the first with the seeds %v", len(seeds), name, seeds[:min(len(seeds), shown)])
	}
	var tally strings.Builder
	for _, event := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&tally, "%9d  %s\n", counts[event], event)
	}
	t.Logf("%d histories:\n%s", last-first+1, &tally)
	if last-first+1 >= largeRun {
		assert.Empty(t, slices.DeleteFunc(expectedEvents(last-first+1), func(event string) bool { return counts[event] > 0 }), "events that never occurred")
	}
}

// limitCPU uses one thread, which is cheaper and more repeatable, and collects the tiny heap less often.
func limitCPU(t *testing.T) {
	threads, percent := runtime.GOMAXPROCS(1), debug.SetGCPercent(1000)
	t.Cleanup(func() {
		runtime.GOMAXPROCS(threads)
		debug.SetGCPercent(percent)
	})
}

// play runs one history. Histories cannot run in parallel, since the seed of crypto/rand is the process's.
func play(t *testing.T, seed uint64) (j *journal) {
	cryptotest.SetGlobalRandom(t, seed)
	defer func() {
		if j == nil {
			t.Logf("seed %d did not end", seed)
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		d := newDice(seed, 0)
		w := newWorld(t, seed, d.fork())
		w.live(d.fork())
		j = w.journal
	})
	return j
}

// expectedEvents keeps the test from going blind, as when an action is always refused or an invariant never applies.
func expectedEvents(histories uint64) []string {
	events := []string{
		"days pass", "HA moves a VM", "a call makes a VM", "a call restarts a VM", "a call destroys a VM on request",
		"a call gives up a VM that it made", "a watch takes a round", "a call is answered from a cache",
		"a call replaces a guest", "a call makes a container", "a fleet prunes a guest", "a fleet's job is run again",
		"succeeds: fleet.Apply", "succeeds: fleet.Roll", "succeeds: fleet.Drain", "succeeds: fleet.Rebalance",
	}
	for _, a := range allActions() {
		events = append(events, a.name)
	}
	for _, inv := range invariants() {
		events = append(events, "checked: "+inv.name)
	}
	for _, r := range refusals() {
		events = append(events, "refused: "+r.name)
	}
	for _, kind := range []callKind{ensureCall, destroyCall, adoptCall, getCall, listCall, planCall, preflightCall, sweepCall} {
		events = append(events, "succeeds: "+string(kind))
	}
	events = append(events, "succeeds: "+string(withProgress), "succeeds: "+string(withoutProgress))
	rare := []string{"refused: duplicate", "checked: a VM that ran before a failed call runs after it"} // one history in 250
	return slices.DeleteFunc(events, func(event string) bool { return histories < hugeRun && slices.Contains(rare, event) })
}

// parseSeeds reads a count, which starts at seed 1, or a range such as "200-299".
func parseSeeds(text string, full bool) (first, last uint64, err error) {
	byDefault := sampleSize
	if full {
		byDefault = fullSize
	}
	from, to, isRange := strings.Cut(cmp.Or(strings.TrimSpace(text), strconv.Itoa(byDefault)), "-")
	if !isRange {
		from, to = "1", from
	}
	first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 63)
	last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 63)
	if errFirst != nil || errLast != nil || first > last {
		return 0, 0, fmt.Errorf("PVEKIT_HISTORIES is %q: give a count such as 5000, or a range of seeds such as 200-299", text)
	}
	return first, last, nil
}

// TestASeedReplays measures rather than demands: Go's scheduler and maps have no seed.
func TestASeedReplays(t *testing.T) {
	if os.Getenv("PVEKIT_HISTORY_REPLAY") == "" {
		t.Skip("set PVEKIT_HISTORY_REPLAY=1 to play each history twice")
	}
	first, last, err := parseSeeds(os.Getenv("PVEKIT_HISTORIES"), false)
	require.NoError(t, err)
	limitCPU(t)
	sorted := func(j *journal) []string { return slices.Sorted(strings.Lines(j.text(true))) } // one instant has no order
	var differing []uint64
	for seed := first; seed <= last; seed++ {
		if !slices.Equal(sorted(play(t, seed)), sorted(play(t, seed))) {
			differing = append(differing, seed)
		}
	}
	t.Logf("%d of %d histories differ in some request or change: %v", len(differing), last-first+1, differing)
	assert.LessOrEqual(t, len(differing), int(last-first+1)/5)
}
