package main

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// On a fake clock, the times are those of the polls and pauses alone, whatever the machine.
func TestTheFleetMeetsItsTargetsOnAFakeClock(t *testing.T) {
	if os.Getenv("PVEKIT_FULL") == "" {
		t.Skip("set PVEKIT_FULL=1")
	}
	s, dir := fullSize(), t.TempDir()
	f := fleet{vms: s.fleet, concurrency: s.concurrency}
	var totals [3]struct{ seconds, requests float64 }
	for seed := range uint64(s.pollingRuns) {
		for i, prepare := range []fleetMaker{f.withPvekit, f.withPeer(dir, peerInterval), f.withPeer(dir, fastInterval)} {
			synctest.Test(t, func(t *testing.T) {
				cfg := s.cluster()
				cfg.InMemory, cfg.NoTLS, cfg.Seed = true, true, seed
				c := proxmoxtest.Run(t, cfg)
				a := access{URL: c.URL(), CA: c.CAPEM(), http: c.HTTPClient()}
				a.TokenID, a.Secret = c.Token()
				work, err := prepare(t.Context(), a)
				require.NoError(t, err)
				began := time.Now()
				require.NoError(t, work())
				totals[i].seconds += time.Since(began).Seconds()
				totals[i].requests += float64(len(c.Requests()))
			})
		}
	}
	t.Logf("sums of %d runs of pvekit, the peer, and the peer at %v: %.1f", s.pollingRuns, fastInterval, totals)
	ours, slow, fast := totals[0], totals[1], totals[2]
	assert.LessOrEqual(t, ours.seconds/slow.seconds, 0.65)
	assert.LessOrEqual(t, ours.requests/slow.requests, 1.5)
	assert.LessOrEqual(t, ours.seconds/fast.seconds, 1.05)
	assert.LessOrEqual(t, ours.requests/fast.requests, 0.6)
}
