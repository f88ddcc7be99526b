package provision_test

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// ownReasons pins the reason of each sentinel of this package, which is its name without "Err".
var ownReasons = map[string]error{
	"Unmarked":         provision.ErrUnmarked,
	"NotOurs":          provision.ErrNotOurs,
	"Duplicate":        provision.ErrDuplicate,
	"VolumeInUse":      provision.ErrVolumeInUse,
	"HoldsData":        provision.ErrHoldsData,
	"NoFreeAddress":    provision.ErrNoFreeAddress,
	"AddressInUse":     provision.ErrAddressInUse,
	"NodeUnfit":        provision.ErrNodeUnfit,
	"CannotMove":       provision.ErrCannotMove,
	"RangeFull":        provision.ErrRangeFull,
	"LeftoverLock":     provision.ErrLeftoverLock,
	"NeedsReplacement": provision.ErrNeedsReplacement,
	"NeedsRestart":     provision.ErrNeedsRestart,
	"NoShutdown":       provision.ErrNoShutdown,
	"UnsafeCopy":       provision.ErrUnsafeCopy,
}

var otherReasons = map[string][]error{
	"InvalidSpec":          {&provision.SpecError{}},
	"NoNodeFits":           {placement.ErrNoFit},
	"DiskChangeRefused":    {disks.ErrRefused, &disks.ShrinkError{}, proxmox.ErrUnsafeDiskChange},
	"GuestFailed":          {guest.ErrFailed},
	"GuestTimeout":         {guest.ErrTimeout},
	"GuestHalted":          {guest.ErrHalted},
	"GuestUnknown":         {guest.ErrCannotTell},
	"AgentDisabled":        {guest.ErrAgentDisabled},
	"OutcomeUnknown":       {proxmox.ErrOutcomeUnknown, errors.Join(context.Canceled, proxmox.ErrOutcomeUnknown)},
	"CertificateUntrusted": {proxmox.ErrCertificate},
	"Unauthorized":         {proxmox.ErrUnauthorized},
	"PermissionDenied":     {proxmox.ErrPermission, proxmox.ErrRootOnly},
	"NoQuorum":             {proxmox.ErrNoQuorum},
	"NodeUnreachable":      {proxmox.ErrNodeUnreachable},
	"NoSpace":              {proxmox.ErrNoSpace},
	"Locked":               {proxmox.ErrLocked, proxmox.ErrLockTimeout},
	"Protected":            {proxmox.ErrProtected},
	"HAFailed":             {proxmox.ErrHAFailed},
	"HAManaged":            {proxmox.ErrHAManaged},
	"HotplugFailed":        {errors.Join(proxmox.ErrInvalid, proxmox.ErrHotplugFailed)},
	"PendingDisk":          {proxmox.ErrPendingDisk},
	"AgentUnavailable":     {proxmox.ErrAgentUnavailable, proxmox.ErrAgentBlocked},
	"VMNotFound":           {proxmox.ErrVMNotFound},
	"VMGone":               {proxmox.ErrVMGone},
	"NotFound":             {proxmox.ErrNotFound},
	"AlreadyExists":        {proxmox.ErrExists},
	"Unsupported":          {proxmox.ErrUnsupported},
	"Invalid":              {proxmox.ErrInvalid, disks.ErrInvalid, placement.ErrInvalid, &cloudinit.FieldError{}, cloudinit.ErrCannotCombine},
	"Canceled":             {context.Canceled},
	"DeadlineExceeded":     {context.DeadlineExceeded},
	"Conflict":             {proxmox.ErrConflict, proxmox.ErrRunning, proxmox.ErrNotRunning, disks.ErrStale},
	"Blocked":              {retry.Later.Errorf("something undoes it")},
	"TaskFailed":           {&proxmox.TaskError{ExitStatus: "QEMU exited with code 1"}},
	"RequestFailed":        {&proxmox.Error{Method: "GET", Status: 500}, &proxmox.Error{Method: "PUT", Status: 500}},
	"Unavailable":          {provision.Transient(errors.New("the vault is sealed"))},
	"Failed":               {errors.New("unheard of"), provision.Permanent(errors.New("no such secret"))},
}

// checkReason holds a reason to the rule of metav1.Condition, and to the manual.
func checkReason(t *testing.T, reason string) {
	t.Helper()
	manual, err := os.ReadFile("../../docs/reasons.md")
	require.NoError(t, err)
	assert.Regexp(t, `^[A-Z][A-Za-z0-9]*$`, reason)
	assert.True(t, strings.Contains(string(manual), "`"+reason+"`"), "docs/reasons.md lacks %s", reason)
}

// declared returns the package's exported variables and constants whose names have a prefix.
func declared(t *testing.T, prefix string) map[string]*ast.ValueSpec {
	t.Helper()
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	found := map[string]*ast.ValueSpec{}
	for _, name := range files {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok {
				continue
			}
			for _, id := range spec.Names {
				if strings.HasPrefix(id.Name, prefix) {
					found[id.Name] = spec
				}
			}
		}
	}
	require.NotEmpty(t, found)
	return found
}

func TestReasonsOfErrorsNeverChange(t *testing.T) {
	t.Parallel()
	check := func(want string, err error) {
		checkReason(t, want)
		assert.Equal(t, want, provision.Reason(err), "%v", err)
		assert.Equal(t, want, provision.Reason(&provision.Error{Err: fmt.Errorf("while at work: %w", err)}), "%v", err)
	}
	for want, err := range ownReasons {
		check(want, err)
	}
	for want, errs := range otherReasons {
		for _, err := range errs {
			check(want, err)
		}
	}
	assert.Empty(t, provision.Reason(nil))
}

func TestReasonExistsForEverySentinel(t *testing.T) {
	t.Parallel()
	for name := range declared(t, "Err") {
		assert.NotNil(t, ownReasons[strings.TrimPrefix(name, "Err")],
			"%s needs a line in errorReasons (reason.go), in ownReasons and in docs/reasons.md", name)
	}
}

func TestReasonsOfPhasesNeverChange(t *testing.T) {
	t.Parallel()
	for name, spec := range declared(t, "Phase") {
		phase, err := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
		require.NoError(t, err)
		want := strings.TrimPrefix(name, "Phase")
		if name == "PhaseDisks" {
			want = "PreparingDisks"
		}
		checkReason(t, want)
		assert.Equal(t, want, provision.ReasonOfPhase(provision.Phase(phase)), "%s needs a line in phaseReasons", name)
	}
	assert.Equal(t, "InProgress", provision.ReasonOfPhase("of a later version"))
}

// reasonsOf reconciles until the end or an error, and returns each change of reason.
func (w *world) reasonsOf(spec provision.Spec) []string {
	var reasons []string
	var progress provision.Progress
	for p := w.provisioner(); ; {
		status, err := p.Reconcile(w.ctx, spec, progress)
		reasons = append(reasons, status.Reason)
		if err != nil || status.Phase == provision.PhaseDone {
			return slices.Compact(reasons)
		}
		progress = status.Progress
		time.Sleep(status.RetryAfter)
	}
}

func TestReasonOfAStatusFollowsTheVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones), func(w *world) {
		spec := web(func(s *provision.Spec) { s.Ready.Agent = true })
		assert.Equal(w, []string{"InvalidSpec"}, w.reasonsOf(provision.Spec{}))

		reasons := w.reasonsOf(spec)
		assert.Equal(w, "Creating", reasons[0])
		assert.Subset(w, reasons, []string{"Configuring", "Starting", "Booting"})
		assert.Equal(w, "Done", reasons[len(reasons)-1])

		spec.Name = "db"
		w.killAfter("POST", clonePath, spec)
		assert.Equal(w, "Waiting", w.reasonsOf(spec)[0], "the clone is not this call's")

		spec.Name = "cache"
		w.AddFault(proxmoxtest.Fault{Path: clonePath, Status: 403, Message: "Permission check failed (/vms/9000, VM.Clone)"})
		assert.Equal(w, []string{"PermissionDenied"}, w.reasonsOf(spec))
	})
}
