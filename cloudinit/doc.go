// Package cloudinit builds the seed that configures a guest on its first boot. It uses no network and no files.
//
// # The parts of a seed
//
// A [Seed] has four parts, each plain bytes:
//
//   - User-data comes from [Config.Render], from the caller untouched (a kubeadm template, a script, Ignition, Talos),
//     or from both through [Combine]. [Lint] finds the mistakes that cloud-init would pass over in silence.
//   - Meta-data comes from [MetaData.Render].
//   - Network-config comes from [Network.Render], as version 1 or 2.
//   - Vendor-data is optional. Its lists are replaced by those of the user-data, so prefer [Combine] to it.
//
// [Seed.ISO] packs them as a NoCloud image, and [Seed.Snippets] as files for Proxmox's cicustom setting.
//
// # Other systems
//
// A [Guest] makes all four at once, also for systems without cloud-init: Flatcar, Fedora CoreOS, Talos and Windows.
// It refuses what the system would not read. [Seed.ConfigDrive] packs the seed for Windows.
//
// # Promises and limits
//
// The same input gives the same bytes, in this release and in later ones, so a hash of a seed shows real changes only.
//
// [Lint] and [Combine] read, and [Config.Render] writes, at most 4 MiB and 64 levels of nesting. User-data that only
// passes through has no such limit. A field that is wrong gives a [*FieldError], which matches [ErrInvalid].
//
// Types that may hold a secret print only a summary through fmt and log/slog, and no error or finding quotes a value
// that may be one. Their fields are exported, so an encoder such as encoding/json does see them.
package cloudinit
