package history

import (
	"fmt"
	"slices"
	"time"
)

// statisticsLag is how far the cluster's listing may be behind.
const statisticsLag = 12 * time.Second

// invariant is a promise, with the moments at which it is checked.
type invariant struct {
	name string
	// onWrite sees a call's write as it reaches the cluster, before it has any effect.
	onWrite func(judge, request)
	// onChange sees each step of the simulator's state.
	onChange func(judge, change)
	// onReturn sees each result.
	onReturn func(judge, *call, *ask)
	// afterRound sees each result again when all actors have ended. It may wait, and make calls.
	afterRound func(judge, *call, *ask)
	// atEnd comes when the trouble is over for good. It may do the same.
	atEnd func(judge, dice)
}

func invariants() []invariant {
	return []invariant{
		{name: "no VM that has served is destroyed unasked", onChange: destroyedOnlyOnRequest},
		{name: "no VM is stopped without leave", onWrite: stoppedOnlyWithLeave},
		{name: "no volume in use is deleted", onChange: volumesInUseStay},
		{name: "no data disk is swapped", onChange: disksKeepTheirData},
		{name: "nothing of others changes", onWrite: writesOnlyToOurs, onChange: changesOnlyOurs},
		{name: "no second VM is kept", onChange: noSecondVM},
		{name: "a VM that ran before a failed call runs after it", afterRound: runsAfterFailure},
		{name: "gone is true", onReturn: goneIsTrue},
		{name: "done is true", onReturn: doneIsTrue},
		{name: "a permanent error outlasts the trouble", afterRound: permanentIsPermanent},
		{name: "Plan foretells Ensure", onChange: noteChanges, onReturn: planForetells},
		{name: "only a changed spec asks for replacement", onReturn: replacementHasACause},
		{name: "every call ends", onChange: noRestartLoop, onReturn: endsInTime},
		{name: "hard placement rules hold", onChange: placementHolds},
		{name: "all converges", atEnd: converges},
		{name: "nothing leaks", atEnd: nothingLeaks},
	}
}

// judge is an invariant's view of the world.
type judge struct {
	*world
	invariant invariant
}

// require records a violation unless ok. It also counts the check, so that an invariant which never applies is noticed.
func (j judge) require(ok bool, format string, args ...any) {
	name := j.invariant.name
	j.count("checked: " + name)
	if ok || slices.ContainsFunc(j.violations, func(v violation) bool { return v.invariant == name }) {
		return
	}
	text := fmt.Sprintf(format, args...)
	j.violations = append(j.violations, violation{name, text})
	j.logf("VIOLATION of %q: %s", name, text)
	for _, c := range j.calls { // the history ends here
		c.interrupted = true
		c.cancel()
	}
}
