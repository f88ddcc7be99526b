// Package inventory knows what is in a cluster, at a cost that follows change and not the cluster's size.
//
// # One cache
//
// Make one [Cache] for a client, and share it: between goroutines, and between provisioners of any owner, with
// provision.WithInventory. Calls that need the same listing then share one request.
//
// # Two readers
//
// [Cache.Direct] returns a [Reader] whose answers were all asked for after the call began. [Cache.Cached] returns one
// that answers from memory where it can. Use a cached answer to decide that nothing is to do, or where to look. Never
// base a write on it, and never conclude from it that a guest is gone.
//
// # The watch
//
// [Cache.Watch] runs until its context ends. It reports guests that were added, changed or removed, and keeps their
// configs and states in the cache, so that cached reads need no request. Proxmox pushes nothing, so the watch polls:
// the listing and the cluster log in every round, and each guest once in a while. [WatchOptions] states how late a
// change can be seen.
//
// Without a watch, the package runs no goroutine and keeps only the listing.
package inventory
