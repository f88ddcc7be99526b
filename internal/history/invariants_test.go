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
	// afterJob sees the end of a fleet's job, which the two above do not.
	afterJob func(judge, *call)
	// atEnd comes when the trouble is over for good. It may do the same.
	atEnd func(judge, dice)
}

func invariants() []invariant {
	return []invariant{
		{name: "no VM that has served is destroyed unasked", onChange: destroyedOnlyOnRequest},
		{name: "no VM is stopped without leave", onWrite: stoppedOnlyWithLeave},
		{name: "no volume in use is deleted", onChange: volumesInUseStay},
		{name: "no data disk is swapped", onChange: disksKeepTheirData},
		{name: "no named volume is lost", onChange: namedVolumesStay},
		{name: "no two VMs get one volume", onChange: oneVMForAVolume},
		{name: "no two VMs get one address", onChange: oneVMForAnAddress},
		{name: "nothing of others changes", onWrite: writesOnlyToOurs, onChange: changesOnlyOurs},
		{name: "no second VM is kept", onChange: noSecondVM},
		{name: "a VM that ran before a failed call runs after it", afterRound: runsAfterFailure},
		{name: "a VM that was handed over is left alone", onChange: handedOverStays},
		{name: "a replaced guest has a successor", onChange: successorComesFirst},
		{name: "a replacement loses only the disks that are named", onWrite: onlyNamedDisksAreLost},
		{name: "a successor keeps the MAC, the address and the volume", onChange: successorInherits},
		{name: "a guest and its successor never run together", onChange: neverTogether},
		{name: "a roll keeps to MaxDown", onWrite: rollKeepsLimit, onChange: noteUptime},
		{name: "a prune takes only guests outside the set", onWrite: pruneTakesOnlyTheRest},
		{name: "a fleet's job is done as it says", afterJob: jobIsDone},
		{name: "gone is true", onReturn: goneIsTrue},
		{name: "a job is done as it says", onReturn: jobIsTrue},
		{name: "done is true", onReturn: doneIsTrue},
		{name: "a permanent error outlasts the trouble", afterRound: permanentIsPermanent},
		{name: "Plan predicts Ensure", onChange: noteChanges, onReturn: planPredicts},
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
