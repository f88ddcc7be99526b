// Package transport carries requests to a Proxmox VE cluster: endpoints and failover, trust, authentication, retries,
// limits and streaming. It is the only importer of resty.
//
// It knows what a failure proves, not what it means: a reply of any status is a [Reply], and an exchange without a
// reply is a [Failure] that says whether the request may have left. Package proxmox turns both into its errors.
package transport
