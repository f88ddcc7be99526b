package fleet_test

import (
	"runtime/debug"
	"testing"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // the heap is small and the tests allocate much, so the default collects all the time
	m.Run()
}
