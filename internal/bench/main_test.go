package main

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	serveIfChild()
	os.Exit(m.Run())
}

func tinySize() sizes {
	return sizes{
		second: 10 * time.Millisecond, fleet: 2, largeFleet: 4, concurrency: 2, allAtOnceRuns: 1, waits: 2,
		pollingRuns: 1, idleFleet: 20, listed: 40,
		uploadBytes: 1 << 20, imageBytes: 8 << 20, guests: 20, rounds: 1,
	}
}

// At this size the ratios mean nothing, so only their presence is checked.
func TestEveryBenchmarkJudgesItsTargets(t *testing.T) {
	for name, targets := range map[string]int{
		"fleet": 5, "polling": 2, "wait": 3, "upload": 2, "resources": 3, "scale": 3, "xz": 2, "zstd": 2,
		"idle": 4, "watch": 2, "list": 1, "destroy": 2, "dense": 1, "progress": 1,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := exec.LookPath(name); err != nil && (name == "xz" || name == "zstd") {
				t.Skip("this needs the program " + name)
			}
			var out strings.Builder
			missed, err := run(t.Context(), &out, tinySize(), []string{name})
			require.NoError(t, err)
			assert.Equal(t, targets, strings.Count(out.String(), "at most"), out.String())
			assert.Equal(t, missed, strings.Count(out.String(), "MISSED"), out.String())
		})
	}
}

func TestAnUnknownBenchmarkIsRefusedBeforeAnyRuns(t *testing.T) {
	var out strings.Builder
	_, err := run(t.Context(), &out, tinySize(), []string{"wait", "feet"})
	assert.ErrorContains(t, err, `no benchmark "feet"`)
	assert.Empty(t, out.String())
}

func TestOnlyAMeasuredRatioWithinItsTargetMeetsIt(t *testing.T) {
	for _, test := range []struct {
		ours, base, target float64
		missed             int
	}{{65, 100, 0.65, 0}, {66, 100, 0.65, 1}, {0, 100, 1, 1}, {0, 0, 1, 1}, {500, 100, 0, 0}} {
		r := row{unit: count, ours: test.ours, base: test.base, target: test.target}
		assert.Equal(t, test.missed, printRows(io.Discard, []row{r}), "%+v", test)
	}
}

func TestALimitOfZeroIsMetOnlyByZero(t *testing.T) {
	for _, test := range []struct {
		ours, limit float64
		missed      bool
	}{{0, 0, false}, {1, 0, true}, {3, 3, false}, {4, 3, true}, {0, 3, true}} {
		assert.Equal(t, test.missed, limited("", count, test.ours, test.limit).missed(), "%+v", test)
	}
}

func TestEachJobGoesToTheFirstFreePlace(t *testing.T) {
	jobs := []time.Duration{5, 1, 1, 4}
	for concurrency, want := range map[int]time.Duration{1: 11, 2: 6, 9: 5} {
		assert.Equal(t, want, backToBack(jobs, concurrency))
	}
}
