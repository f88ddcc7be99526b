// Package provision brings Proxmox VMs to their [Spec], from any half-finished state.
//
//	p := provision.New(client, "prod")
//	vm, err := p.Ensure(ctx, provision.Spec{Name: "web-1", Source: provision.Template{Name: "debian-13"}})
//
// # Owner, spec and mark
//
// The owner is a word of your choice, and a provisioner changes only that owner's VMs. A [Spec] says how one VM should
// be. Pass the same one on every run: what it leaves unset is never written.
//
// A VM is known by its owner and name. The cluster is the only state: one line in the VM's notes, the owner mark, says
// whose it is and how far it has come. Kill the process after any request, or run several at once, and the result is
// one VM with no stray disk or seed. A VM without the mark is never touched.
//
// # The calls
//
// Each call observes the cluster, chooses a step and takes it:
//
//   - [Provisioner.Ensure], [Provisioner.EnsureAll], [Provisioner.EnsureTemplate] and [Provisioner.Destroy] block until
//     the work is done. They suit Terraform providers and tools.
//   - [Provisioner.Reconcile] and [Provisioner.ReconcileDestroy] take one step. They suit controllers.
//   - [Provisioner.Plan] lists the steps, and [Provisioner.Preflight] what would fail. Neither writes.
//
// [Provisioner.Containers] has the same calls for LXC containers, which have a [ContainerSpec].
//
// # Changes
//
// A change is made in place where that is possible. One that needs a restart is an [ErrNeedsRestart], unless
// [Spec].AllowRestart is set. One that needs a new VM is an [ErrNeedsReplacement], unless [Replacement] allows it.
//
// # Data
//
// The disks of [Spec].Disks are deleted with their VM. A [Volume] is not: it goes to the VM's successor, and only
// [Provisioner.DeleteVolume] deletes it.
//
// # Later in a VM's life
//
// [Provisioner.Move] migrates a VM. [Provisioner.Backup] and [Provisioner.Restore] save it and bring it back.
// [Provisioner.TakeOver] gives the mark to a VM that something else made, and [Provisioner.Release] removes it.
//
// # Large clusters
//
// [WithInventory] lets provisioners share one cache, and answer an idle [Provisioner.Get] or [Provisioner.Reconcile] from
// its watch. [FreshGuest] asks for a direct read all the same. [WithHooks] tells of each call and step, for traces and
// metrics.
//
// # Errors
//
// Operators, backups, restores and HA may act on the same VMs. Where the provisioner cannot prove that a step is safe,
// it refuses and says why. [Reason] names the cause in one stable word.
//
// [IsPermanent] says whether an error is worth another call. Errors of the packages below pass through, so errors.As
// finds a failed task's log, a placement refusal's reasons or a failed guest's output.
package provision
