package proxmox

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Proxmox reports nearly every failure as a 500 or as a task's exit status, so the words are all there is to go by.
// Callers add prefixes, hence the patterns match anywhere.

type wording struct {
	pattern   *regexp.Regexp
	class     error
	missing   ObjectKind
	advice    string
	transient bool // it may pass by itself
	refusal   bool // it is raised before anything is changed
}

func missing(kind ObjectKind, pattern string) wording {
	return wording{pattern: regexp.MustCompile(pattern), class: kind.class(), missing: kind}
}

func failed(class error, pattern, advice string) wording {
	return wording{pattern: regexp.MustCompile(pattern), class: class, advice: advice}
}

func refused(class error, pattern, advice string) wording {
	w := failed(class, pattern, advice)
	w.refusal = true
	return w
}

func (w wording) passing() wording {
	w.transient = true
	return w
}

const quorumAdvice = "bring a majority of the nodes back, or use an endpoint among them"

// wordings is searched in order, and the first match decides.
var wordings = []wording{
	// These read like a lock timeout, but come after the work has started.
	failed(ErrOutcomeUnknown, `\.active\.lock' - got timeout|locked command timed out|^unexpected status$`, ""),

	refused(ErrNoQuorum, `no quorum`, quorumAdvice).passing(),
	// A config write does not check for a quorum. It finds the cluster's file system read-only.
	failed(ErrNoQuorum, `unable to open file '/etc/pve/[^']*' - Permission denied`, quorumAdvice).passing(),
	refused(ErrLockTimeout, `can't lock file .* got timeout|got lock request timeout`,
		"another operation holds the lock, so try again").passing(),
	refused(ErrLocked, `CT is locked`,
		"wait for that operation; if no task is running, clear the lock with `pct unlock` on the node").passing(),
	refused(ErrLocked, `VM is locked`,
		"wait for that operation; if no task is running, clear the lock with `qm unlock` on the node").passing(),
	refused(ErrConflict, `checksum mismatch \(file change|detected modified configuration`, "read it again first"),
	failed(ErrRootOnly, `(?i)only root(@pam)? (can|may)|only (allowed|possible) for root`, "this needs a password login as root@pam"),
	// The check of the caller's right to a bridge fails on a NIC that has none, be it the old one or the new.
	failed(ErrRootOnly, `no sdn vnet ID specified`,
		"give the NIC a bridge; in this version only root@pam may write, change or clone a NIC without one"),

	failed(ErrNoSpace, noSpace.String(), "free some space, or choose another storage"),

	// A storage that is away reports its path, volume group or pool as missing, which says nothing about a volume.
	missing(ObjectVolume, `no such logical volume [^/\s]+/(vm|base|snap)[-_]`),
	failed(nil, `storage '[^']*' is not online|(unable to|could not) activate storage '|mount error: |`+
		`couldn't connect to the cluster|rados_connect failed - (Operation|Connection) timed out|`+
		`no such (volume group|logical volume)|Volume group "[^"]*" not found`, "check the storage on that node").passing(),
	failed(nil, `(failed|error): got timeout|^got timeout$|no zvol device link|timeout waiting on systemd|`+
		`qmp command 'query-[^']*' failed - (got timeout|unable to connect .* timeout after)`,
		"the node or its storage is slow, so try again").passing(),
	failed(nil, `cluster filesystem not online|ipcc_send_rec\[\d+\] failed`, "check pve-cluster on that node").passing(),

	missing(ObjectVM, `Configuration file '[^']*' does not exist|unable to find configuration file for VM|`+
		`resource '(vm|ct):\d+' does not exist in cluster`),
	missing(ObjectStorage, `storage (ID )?'[^']*' (does not exist|is not available on node)|(?i:no such storage)`),
	missing(ObjectPool, `pool '[^']*' does not exist`),
	missing(ObjectSnapshot, `snapshot '[^']*' does not exist`),
	missing(ObjectVolume, `volume ('[^']*'|\S+:\S+) does not exist|volume_size_info on '[^']*' failed - no format|`+
		`Failed to find logical volume|/(vm|base|subvol|basevol)-[^/']*': dataset does not exist|`+
		`error opening image \S+ \(2\) No such file`),
	missing(ObjectDisk, `(?i)\bdisk '[^']*'( for VM '\d+')? does not exist`),
	missing(ObjectHAResource, `no such resource|not HA managed`),
	missing(ObjectHARule, `(?i)no such ha rule|HA rule '[^']*' does not exist`),
	missing(ObjectHAGroup, `(?i)no such ha group|HA group '[^']*' does not exist`),
	missing(ObjectFirewallRule, `no rule at position`),
	missing(ObjectNode, `no such cluster node|hostname lookup '[^']*' failed`),
	missing(ObjectTask, `no such task`),
	missing(ObjectOther, `no such ((?i:ipset)|alias|security group)|(bridge|vnet|ID) '[^']*' does not exist`),
	// These are for proxmox/api. The anchor keeps out a failure that only mentions such an object.
	missing(ObjectOther, `^([\w ]+ failed: )?((user|group|role|domain|sdn|sdn subnet|status server entry) '[^']*' does not exist|`+
		`no such (user|token|group|server|job|(vzdump|replication|realm-sync) job)\b|mapping '[^']*' not found)|`+
		`No such job '|ACME plugin '[^']*' not defined`),

	// These are about arguments, but come as a 500. A rule's faults may include "already used".
	refused(ErrInvalid, `Rule '[^']*' is invalid|cannot use (unmanaged resource|non-exist[ae]nt node)`, ""),

	failed(ErrExists, `already exists|already defined|already used|refusing to override existing file|`+
		`(atomic file .*|\(17\)) File exists`, ""),

	refused(ErrAgentUnavailable, `No QEMU guest agent configured`, "set the VM's agent option, and restart it"),
	refused(ErrAgentUnavailable, `QEMU guest agent is not running`,
		"the guest may still be booting, or lack qemu-guest-agent").passing(),
	failed(ErrAgentUnavailable, agentNoReply.String(), "").passing(),
	refused(ErrNotRunning, `(VM|CT) \d+ (is )?not running`, ""),
	refused(ErrRunning, `VM \d+ already running|is running - destroy failed|if VM is running|running VM without --online`, ""),
	refused(ErrRunning, `CT \d+ already running|container is running|the (source )?CT is running|`+
		`(overwrite|migrate|volumes of a|clones on a) running container`, ""),
	failed(ErrProtected, `protection mode enabled`, "turn the VM's protection off first"),
	refused(ErrHAManaged, `used in HA resources`, "destroy it with purge, or remove it from HA first"),
	refused(ErrHAFailed, `service '[^']*' in error state`, "set its HA state to disabled, and fix the cause first"),

	failed(ErrNodeUnreachable, `can't activate storage '[^']*' on node '[^']*': command '\S*ssh|`+
		`ssh: connect to host|node '[^']*' is not online`, "").passing(),
	refused(ErrInvalid, `^(unexpected property '|missing value for required option '|illegal path for directory storage|`+
		`storage does not support content type 'none')`, ""),
	// These come from the checks before a change to a container.
	refused(ErrInvalid, `^(unable to (delete required|(modify|delete) read-only) option|unable to shrink disk size|`+
		`storage '[^']*' does not allow content type 'rootdir'|net\d+: MTU size '|unable to clone mountpoint ')`, ""),
	refused(ErrUnsupported, `Linked clone feature for '[^']*' is not available`, "make a full clone"),
	failed(ErrUnsupported, `feature is not (available|supported)|ha groups have (not )?been migrated`, ""),
	failed(nil, `^`+exitMigrationProblems+`$`, "the VM may have moved all the same, so look where it is"),
	// The worker is killed before it is told to begin.
	refused(nil, `got no worker upid`, "the node is overloaded, so try again").passing(),
}

var (
	// The words of the kernel, LVM, ZFS and LINSTOR. Ceph passes on the kernel's.
	noSpace = regexp.MustCompile(`(?i)No space left on device|Disk quota exceeded|not enough free space|` +
		`insufficient (free space|suitable \w* ?allocatable extents)|free space in thin pool \S+ reached threshold|` +
		`out of (data )?space|size is greater than available space`)
	agentNoReply = regexp.MustCompile(`(qmp|qga) command 'guest-[^']*' failed - ` +
		`(got timeout|unable to connect|client closed connection|got wrong command id|received response without|` +
		`response is not complete|Got EOF)`)
	lockName       = regexp.MustCompile(`is locked \(([^)]*)\)`)
	privilegeName  = regexp.MustCompile(`\w+(\.\w+)+`)
	tagReason      = regexp.MustCompile(` for modifying tag .*`)
	permissionText = regexp.MustCompile(`Permission check failed \((/[^,]*), ([^)]*)\)`)
)

// classify sorts the error by its message and its fields, and fills in the detail that they hold.
func (e *Error) classify() {
	text := strings.Join(append([]string{e.Message}, slices.Sorted(maps.Values(e.Fields))...), "\n")
	if m := permissionText.FindStringSubmatch(text); m != nil {
		e.ACLPath, e.Privileges = m[1], privilegeName.FindAllString(tagReason.ReplaceAllString(m[2], ""), -1)
		e.mark(ErrPermission, fmt.Sprintf("grant it on %s, to the token as well as its user", e.ACLPath))
	} else if strings.Contains(text, "Permission check failed") {
		e.mark(ErrPermission, "")
	}
	if strings.Contains(text, "!= root@pam") {
		e.mark(ErrRootOnly, "this needs a password login as root@pam")
	}
	for _, problem := range e.Fields {
		if strings.HasPrefix(problem, "hotplug problem") {
			e.mark(ErrHotplugFailed, "")
		}
	}
	// A refused login's "no such user" is about the caller, and not about what was asked for.
	if e.Status == http.StatusUnauthorized && strings.HasPrefix(text, "no such") {
		return
	}
	// The guest's own words, such as a file that "already exists", say nothing about the cluster.
	if strings.HasPrefix(text, "Agent error") {
		return
	}
	e.adopt(wordingOf(text))
	if m := lockName.FindStringSubmatch(text); m != nil {
		e.Lock = m[1]
	}
	if e.Is(ErrNotRunning) && strings.Contains(e.Path, "/agent") {
		e.mark(ErrAgentUnavailable, "")
	}
}

// wordingOf returns the zero value for words that are not known.
func wordingOf(text string) wording {
	if i := slices.IndexFunc(wordings, func(w wording) bool { return w.pattern.MatchString(text) }); i >= 0 {
		return wordings[i]
	}
	return wording{}
}

func (e *Error) adopt(w wording) {
	if w.pattern == nil {
		return
	}
	e.Missing = w.missing
	e.transient = e.transient || w.transient
	// A task has done whatever came before the step that was refused.
	e.NotRun = e.NotRun || e.Method != "" && (w.refusal || w.missing == ObjectVM || w.missing == ObjectNode)
	e.mark(w.class, w.advice)
	if e.Is(ErrOutcomeUnknown) {
		e.markUnknown()
	}
}
