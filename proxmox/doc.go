// Package proxmox is a typed client for the REST API of Proxmox VE 8 and 9, made for programs that run for months.
//
//	client, err := proxmox.NewClient("pve.example.com",
//		proxmox.WithToken("ci@pve!provider", secret), proxmox.WithCAFile("pve-root-ca.pem"))
//	…
//	task, err := client.VMs.Start(ctx, proxmox.VMRef{Node: "pve1", ID: 100})
//	…
//	result, err := client.Tasks.Wait(ctx, task)
//
// A [Client] has a service for each kind of object. One method is one Proxmox operation; the few that take several
// requests say so. The packages below [github.com/pvekit/pvekit/proxmox/api] have a method for every other endpoint, and
// [Client.Do] reaches any path with the same safety. Share one Client: it is safe for concurrent use, and no goroutine of
// it outlives its work.
//
// # Conventions
//
// Required values are arguments, or the fields of one struct such as [Upload]. Optional ones are an options struct,
// whose zero value asks for Proxmox's defaults. A field that is zero is unset; where false or 0 must be sent, it is a
// pointer, written as new(false). Configured memory is in MiB, measured memory in bytes, and disk space a
// [github.com/pvekit/pvekit/disks.Size].
// Delete destroys an object, and Remove takes it out of a pool or out of HA. Structs gain fields and enumerations gain
// values, so name the fields in a literal, and give a switch a default.
//
// # Connecting
//
// Authenticate with [WithToken] or [WithPassword], or with their Source forms for credentials that rotate. An
// endpoint's certificate is verified by the system's roots, by [WithCAFile] or by [WithFingerprint]; credentials go
// to no other host unless [WithInsecure] is given. [NewClientFromEnv] reads all of this from the environment.
//
// # Tasks
//
// A method that returns a [UPID] has only started the work, and its error says nothing about how that ends. Pass
// the UPID to [TaskService.Wait], or store it and poll with [TaskService.Status]. Polling starts at 50 ms and slows
// down as a task ages. Waiters on one node share it, at no more than about 20 polls a second.
//
// # Errors
//
// Test an error with [errors.Is] against the sentinels, such as [ErrNotFound] and [ErrLocked], and get its detail
// with [errors.As] and [*Error]. Both work alike for a reply and for a failed task, which is also a [*TaskError].
// [Retryable] says whether the same call can be made again.
//
// # Retries
//
// A request is sent again by what its failure proves:
//
//	failure                                        read      write
//	no connection; 429; 595                        again     again: it did not run
//	401, with a new ticket or a changed token      once      once: it did not run
//	connection lost or silent; 502-504; 596-599    again     ErrOutcomeUnknown
//	context ended after the request may have left  no        ErrOutcomeUnknown
//	any other reply                                no        no
//
// Every endpoint is tried once without a pause, and three retries follow with jittered backoff from 0.2 s; see
// [WithRetries]. Later requests pass over an endpoint that failed, or kept a caller waiting until its deadline. The
// guest agent's exec-status answers only once, and so counts as a write. An upload overwrites, and so is repeated like
// a read. The destroy of a guest is not resent after a wait; see [VMService.Destroy].
//
// # Limits
//
// The caller's context sets the time limits. The client adds only those for a silent connection: 10 s each to
// connect and to shake hands, and then a minute without a byte ([WithSilenceTimeout]). Four requests are in flight for
// each node ([WithMaxInFlight]), and a reply may hold 64 MiB ([WithMaxReplySize]).
//
// # Uploads
//
// Proxmox loses uploads that one node receives for another. [StorageService.Upload] sends each where it is safe; see
// [UploadRoute].
//
// # Containers
//
// [ContainerService] has for LXC containers what [VMService] has for VMs, with a [ContainerRef] and a [ContainerConfig].
// Both kinds share one range of IDs, and the same errors.
//
// # Traces and metrics
//
// [WithHooks] tells of each request, retry and task. [RouteFrom] gives a round-tripper the pattern of a request's path.
//
// # Secrets
//
// No token, ticket or password appears in a log, an error or a printed Client, even if the server repeats it. Nor
// does the user, password or query of a URL, also not in the log of a task.
package proxmox
