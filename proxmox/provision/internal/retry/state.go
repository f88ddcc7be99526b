package retry

import (
	"cmp"
	"time"
)

// The bounds of a pause.
const (
	ShortestPause = 100 * time.Millisecond
	LongestPause  = 5 * time.Second
	// LaterPause follows an error of the class Later.
	LaterPause = 30 * time.Second
)

// DefaultTimeout is how long errors are ridden out while nothing succeeds.
const DefaultTimeout = 2 * time.Minute

const (
	// minTries keeps one slow failure from using up the timeout.
	minTries = 3
	// maxCount stops the counts, so that the stored progress stops changing.
	maxCount = 20
	// maxGap is how far apart two calls may be for their errors to count as one run of errors.
	maxGap = 20 * time.Minute
)

// State is what the policy remembers between tries. It is part of the stored progress. Times are Unix times.
type State struct {
	Errors   int `json:"setbacks,omitempty"` // in a row
	Unknowns int `json:"failures,omitempty"` // the last of them that were all of the class Unknown
	Waits    int `json:"waits,omitempty"`    // in a row

	FailingSince int64 `json:"failingSince,omitempty"`
	UnknownSince int64 `json:"unknownSince,omitempty"`
	LastTry      int64 `json:"lastTry,omitempty"` // to the minute
}

// Verdict is what follows an error.
type Verdict int

// The verdicts.
const (
	Again  Verdict = iota // look at the cluster, and try again
	GiveUp                // end this call; a later one may succeed
	Final                 // no call will succeed until someone changes something
)

// Resume forgets errors that lie far back. Nothing says that the trouble has lasted while nobody was trying.
func (s *State) Resume(now time.Time) {
	if s.FailingSince == 0 || now.Sub(time.Unix(s.LastTry, 0)) > maxGap {
		s.Succeeded()
		return
	}
	s.LastTry = now.Truncate(time.Minute).Unix()
}

// Failed notes an error. Time decides, not the count: only errors that last for the timeout end the call, and only
// if all of those were of unknown cause is the last one final.
func (s *State) Failed(class Class, now time.Time, timeout time.Duration) Verdict {
	s.Waits = 0
	switch class {
	case Permanent:
		s.Succeeded()
		return Final
	case Later:
		s.Succeeded()
		return GiveUp
	case Unknown:
		s.UnknownSince = cmp.Or(s.UnknownSince, now.Unix())
		s.Unknowns = min(s.Unknowns+1, minTries)
	default:
		s.UnknownSince, s.Unknowns = 0, 0
	}
	s.FailingSince = cmp.Or(s.FailingSince, now.Unix())
	s.Errors = min(s.Errors+1, maxCount)
	s.LastTry = now.Truncate(time.Minute).Unix()

	lasted := func(since int64, tries int) bool { return tries >= minTries && now.Sub(time.Unix(since, 0)) >= timeout }
	switch {
	case class == Unknown && lasted(s.UnknownSince, s.Unknowns):
		s.Succeeded()
		return Final
	case class != Unknown && lasted(s.FailingSince, s.Errors):
		return GiveUp
	}
	return Again
}

// Succeeded notes progress.
func (s *State) Succeeded() { *s = State{Waits: s.Waits} }

// ErrorPause is how long to pause after the last error.
func (s *State) ErrorPause() time.Duration { return backoff(2 * s.Errors) }

// Waited notes a wait, and returns how long it should be. The count stops with the pause's growth, so that the stored
// progress stops changing.
func (s *State) Waited() time.Duration {
	pause := backoff(s.Waits)
	if pause < LongestPause {
		s.Waits++
	}
	return pause
}

// PauseAt is the pause in a wait that has lasted so long. It serves where no count of waits was kept. Such a call reads
// more than one that knows its task, so the pauses grow faster than those of Waited.
func PauseAt(age time.Duration) time.Duration { return min(max(age, ShortestPause), LongestPause) }

func backoff(inARow int) time.Duration {
	d := ShortestPause
	for ; inARow > 0 && d < LongestPause; inARow-- {
		d += d / 2
	}
	return min(d, LongestPause)
}
