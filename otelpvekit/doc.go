// Package otelpvekit turns the hooks of pvekit's client and provisioner into OpenTelemetry spans and metrics. It is a
// module of its own, so that pvekit does not depend on OpenTelemetry.
//
// Make one [Telemetry] with [New]. Give its [Telemetry.ClientHooks] to proxmox.WithHooks, and its
// [Telemetry.ProvisionHooks] to provision.WithHooks. Spans then nest like this:
//
//	Ensure
//	  GET /cluster/resources
//	  step creating
//	    POST /nodes/{node}/qemu/{vmid}/clone
//	    task qmclone
//	      GET /nodes/{node}/tasks/{upid}/status
//
// No name of a span and no label of a metric holds a VM's name, a VMID or a UPID. No parameter, header or value of a
// spec is recorded. An error is recorded as its provision.Reason and never as its text, which may quote a guest's
// output or the error of a callback.
//
// docs/telemetry.md lists the spans and the metrics.
package otelpvekit
