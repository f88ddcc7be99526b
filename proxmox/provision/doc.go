// Package provision brings Proxmox VMs to their [Spec], from any half-finished state.
//
//	p := provision.New(client, "prod")
//	vm, err := p.Ensure(ctx, provision.Spec{Name: "web-1", Source: provision.Template{Name: "debian-13"}})
//
// A VM is known by its owner and name. The cluster is the only state: one line in the VM's notes, the owner mark, says
// whose it is and how far it has come. Kill the process after any request, or run several at once, and the result is
// one VM with no stray disk or seed. A VM without the mark is never touched.
//
// One engine serves every call. It observes the cluster, chooses a step and takes it:
//
//   - [Provisioner.Ensure], [Provisioner.EnsureAll], [Provisioner.EnsureTemplate] and [Provisioner.Destroy] block until
//     the work is done. They suit Terraform providers and tools.
//   - [Provisioner.Reconcile] and [Provisioner.ReconcileDestroy] take one step. They suit controllers.
//   - [Provisioner.Plan] lists the steps, and [Provisioner.Preflight] what would fail. Neither writes.
//
// The cluster may live around it: operators, backups, restores and HA. Where it cannot prove that a step is safe, it
// refuses and says why.
//
// [IsPermanent] says whether an error is worth another call. Errors of the packages below pass through, so errors.As
// finds a failed task's log, a placement refusal's reasons or a failed guest's output.
package provision
