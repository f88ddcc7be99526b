// Package guest tells whether a VM really came up, and if not, why. It works on any VM, and changes nothing.
//
// # Waiting for a guest
//
// [Conditions] say what ready means. [Check] looks once; [Wait] repeats it and watches the serial console meanwhile. A
// controller uses a [Poller], which does not wait for a silent agent. [CheckContainer] looks at an LXC container.
//
// A guest that is only slow is no error. What cannot get better by waiting is returned at once:
//
//   - [ErrFailed]: cloud-init failed or found no seed, or the console shows an initramfs prompt, a kernel panic or
//     emergency mode. Making the VM again may help.
//   - [ErrCannotTell]: the guest blocks the agent's calls, or has no cloud-init. It may well be healthy.
//   - [ErrHalted]: QEMU paused the VM, as on a full storage.
//   - [ErrAgentDisabled] and [proxmox.ErrPermission]: the VM's config or the caller's role must change.
//
// # Diagnosis
//
// When time runs out, the [TimeoutError] carries a [Diagnosis], which keeps what was seen apart from what is guessed.
// [Diagnose] makes one for any VM.
//
// # Secrets
//
// What a guest prints can hold secrets. It is never part of a message, and is handed over as an [Output].
package guest
