// Package fleet looks after many guests over time: it scales them, replaces them a few at a time, and moves them
// between nodes. It uses only the public API of package provision.
//
// # Sets and jobs
//
// A [Set] holds the specs of the fleet's members. A [Job] says what to do with them:
//
//   - [Apply] makes what is missing, changes what differs, and on request destroys the rest.
//   - [Roll] replaces or restarts the members that need it, and keeps the others running meanwhile.
//   - [Drain] moves the members off a node.
//   - [Rebalance] moves them so that the placement rules hold and the nodes are evenly filled.
//
// # Three ways to run a job
//
// [Fleet.Plan] shows what the job would do, and writes nothing. [Fleet.Run] does it, and blocks until the end.
// [Fleet.Step] does a little of it and says when to call again, for controllers.
//
// # After a crash
//
// The cluster is the only state. Run the same job again, and it first finishes the members that it had begun. A roll
// and a move note that in the annotations "fleet-roll" and "fleet-move" of each guest.
//
// Run one job at a time on a set, for instance behind leader election. Two at once lose no data, but each counts
// its own limit.
package fleet
