package retry

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFailedGoesByTimeAndNotByCount(t *testing.T) {
	start := time.Unix(1_700_000_000, 0)
	for class, atTheEnd := range map[Class]Verdict{Unknown: Final, Transient: GiveUp, Conflict: GiveUp} {
		var s State
		for i := range 1000 {
			assert.Equal(t, Again, s.Failed(class, start.Add(time.Duration(i)*time.Millisecond), time.Minute))
		}
		assert.Equal(t, atTheEnd, s.Failed(class, start.Add(time.Minute), time.Minute))
	}
}

func TestFailedIsFinalOnlyAfterAnUnbrokenRunOfUnknownErrors(t *testing.T) {
	at := func(seconds int64) time.Time { return time.Unix(1_700_000_000+seconds, 0) }
	for name, interrupt := range map[string]func(*State){
		"an outage":        func(s *State) { s.Failed(Transient, at(50), time.Minute) },
		"a success":        (*State).Succeeded,
		"a day of silence": func(s *State) { s.Resume(at(86400)) },
	} {
		var s State
		for i := range int64(5) {
			s.Failed(Unknown, at(i), time.Minute)
		}
		interrupt(&s)
		for i := range int64(5) {
			assert.Equal(t, Again, s.Failed(Unknown, at(86400+i), time.Minute), name)
		}
	}
}

func TestOneSlowFailureIsTriedAgain(t *testing.T) {
	var s State
	start := time.Unix(1_700_000_000, 0)
	assert.Equal(t, Again, s.Failed(Unknown, start, time.Minute))
	assert.Equal(t, Again, s.Failed(Unknown, start.Add(time.Hour), time.Minute))
	assert.Equal(t, Final, s.Failed(Unknown, start.Add(2*time.Hour), time.Minute))
}
