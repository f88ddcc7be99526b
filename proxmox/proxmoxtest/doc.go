// Package proxmoxtest is a simulated Proxmox VE cluster that speaks real HTTPS, for testing any Proxmox client.
//
// # Starting a cluster
//
// [Start] serves the cluster that a [Config] describes, and [Demo] is a ready one of four nodes. Each node has its own
// listener and certificate, on loopback or, for [testing/synctest], in memory. The cluster keeps state: storages,
// volumes, the configs of VMs and containers, locks, tasks and privileges. [ContainerDemo] adds a container template.
// In a test, [Run] starts a cluster and closes it at the end. [Cluster.Handle] adds an endpoint that it lacks.
//
// # Faults
//
// It has the real server's quirks. Listed names are stale, numbers come as strings, chunked bodies are refused,
// idle connections are dropped, and uploads relayed between nodes die under load. A test adds more trouble with
// [Cluster.AddFault] and [Cluster.SetNodeDown], and then looks at [Cluster.Requests], [Cluster.VMs] and
// [Cluster.Leaks].
//
// The package shares no code with the client, so that it cannot share its mistakes.
package proxmoxtest
