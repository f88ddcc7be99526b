package retry

import "time"

// The bounds of a pause.
const (
	ShortestPause = 100 * time.Millisecond
	LongestPause  = 5 * time.Second
	// LaterPause follows an error of the class Later.
	LaterPause = 30 * time.Second
)

// How many errors in a row are borne before one is reported.
const maxErrors, maxTransient, maxUnknown = 20, 4, 3

// State is what the policy remembers between tries. It is part of the stored progress.
type State struct {
	Errors   int `json:"setbacks,omitempty"` // in a row
	Unknowns int `json:"failures,omitempty"` // those of the class Unknown among them
	Waits    int `json:"waits,omitempty"`    // in a row
}

// Failed notes an error, and reports whether to stop trying.
func (s *State) Failed(class Class) (exhausted bool) {
	s.Waits = 0
	if class == Later || class == Permanent { // reported at once, so what comes after is a fresh start
		s.Succeeded()
		return true
	}
	s.Errors = min(s.Errors+1, maxErrors)
	switch class {
	case Unknown:
		s.Unknowns = min(s.Unknowns+1, maxUnknown)
		return s.Unknowns >= maxUnknown
	case Transient:
		return s.Errors >= maxTransient
	}
	return s.Errors >= maxErrors
}

// Succeeded notes progress.
func (s *State) Succeeded() { s.Errors, s.Unknowns = 0, 0 }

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

func backoff(inARow int) time.Duration {
	d := ShortestPause
	for ; inARow > 0 && d < LongestPause; inARow-- {
		d += d / 2
	}
	return min(d, LongestPause)
}
