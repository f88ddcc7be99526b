package proxmox

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// HAService manages high availability: its resources, and where they may run, which version 8 says with groups and
// version 9 with rules. The calls for the other version give [ErrUnsupported].
//
// The Ensure calls create or update, write only the fields that are set and differ, and are safe to repeat, as are
// the Delete and Remove calls. Reading needs Sys.Audit on "/", and writing Sys.Console.
//
// The one in [Client] takes and shows VMs, and the one in [ContainerService] containers.
type HAService struct {
	c    *Client
	kind guestKind
}

// HAState is what HA is asked to do with a VM.
type HAState string

// The states that can be asked for.
const (
	HAStarted  HAState = "started"  // keep it running, on another node if need be
	HAStopped  HAState = "stopped"  // keep it stopped, but move it off a failed node
	HADisabled HAState = "disabled" // stop it and leave it where it is; the only way out of HA's error state
	HAIgnored  HAState = "ignored"  // behave as if it were not a resource
)

// HAResource is a VM under HA. Zero fields are unset.
type HAResource struct {
	VMID        int     // of the VM that HA manages
	State       HAState // unset means [HAStarted] for a new resource, which starts a stopped VM
	Group       string  // on version 8; [NoHAGroup] takes the VM out of its group
	Failback    *bool   // on version 9: return to a node of higher priority
	MaxRestart  *int    // attempts on the same node
	MaxRelocate *int    // attempts on other nodes
	Comment     string  // free text
}

// NoHAGroup as [HAResource.Group] removes the group, where "" leaves it alone.
const NoHAGroup = "-"

func (r *HAResource) properties() []property {
	return []property{
		wordProperty("state", &r.State), textProperty("group", &r.Group), flagProperty("failback", &r.Failback),
		countProperty("max_restart", &r.MaxRestart), countProperty("max_relocate", &r.MaxRelocate),
		haCommentProperty(&r.Comment),
	}
}

func haCommentProperty(comment *string) property {
	return scalarProperty("comment", comment, haComment, strings.TrimSpace)
}

// haComment undoes the damage to the comments of resources and groups. Each time that Proxmox writes one with a
// character beyond Latin-1, it saves their whole file as UTF-8, which it then reads as Latin-1.
func haComment(text string) string {
	if decoded := guestText(text); decoded != text {
		return haComment(decoded)
	}
	return text
}

func haResourceOf(row record) HAResource {
	_, vmid, _ := strings.Cut(row.text("sid"), ":")
	r := HAResource{VMID: intOrZero(vmid)}
	row.fill(r.properties())
	if r.State == "" || r.State == "enabled" {
		r.State = HAStarted
	}
	return r
}

func (k guestKind) serviceID(vmid int) string { return k.serviceType() + ":" + strconv.Itoa(vmid) }

// serviceVMID gives 0 for a guest of the other kind.
func (k guestKind) serviceVMID(sid string) int {
	return intOrZero(strings.TrimPrefix(sid, k.serviceType()+":"))
}

func (s *HAService) resourcePath(vmid int) apiPath {
	if err := checkVMID(vmid); err != nil {
		return apiPath{Err: err}
	}
	return pathOf("cluster", "ha", "resources", s.kind.serviceID(vmid))
}

// Resources returns the VMs under HA, in the order of their IDs.
func (s *HAService) Resources(ctx context.Context) ([]HAResource, error) {
	rows, err := get[[]record](ctx, s.c, pathOf("cluster", "ha", "resources"), form{}.set("type", s.kind.serviceType()))
	resources := convert(rows, haResourceOf)
	slices.SortFunc(resources, func(a, b HAResource) int { return cmp.Compare(a.VMID, b.VMID) })
	return resources, err
}

// Resource returns the HA settings of a VM, or [ErrNotFound] if it is not under HA.
func (s *HAService) Resource(ctx context.Context, vmid int) (HAResource, error) {
	row, err := get[record](ctx, s.c, s.resourcePath(vmid), nil)
	if err != nil {
		return HAResource{}, err
	}
	return haResourceOf(row), nil
}

// EnsureResource puts a VM under HA, or updates its settings. HA acts on them some seconds later.
func (s *HAService) EnsureResource(ctx context.Context, want HAResource) error {
	f, err := recordForm(want.properties())
	if err = cmp.Or(checkVMID(want.VMID), err); err != nil {
		return err
	}
	return s.ensure(ctx, haEntry{collection: "resources", idKey: "sid", id: s.kind.serviceID(want.VMID), want: f})
}

// RemoveResource takes a VM out of HA, and on version 9 out of its rules. The VM stays as it is.
func (s *HAService) RemoveResource(ctx context.Context, vmid int) error {
	return unless(s.c.write(ctx, http.MethodDelete, s.resourcePath(vmid), nil), ErrNotFound)
}

// HAMigrateOptions are the optional arguments of [HAService.Migrate].
type HAMigrateOptions struct {
	Relocate bool // stop the VM and start it on the other node, instead of moving it live
}

// Migrate asks HA to move a VM. It returns once the request is filed; [VMService.WaitNode] awaits the move. If version
// 9 says that a rule forbids it, the error is [ErrHAFailed].
func (s *HAService) Migrate(ctx context.Context, vmid int, node string, opts HAMigrateOptions) error {
	if err := asInvalid(nodePath(node).Err); err != nil {
		return err
	}
	action := "migrate"
	if opts.Relocate {
		action = "relocate"
	}
	reply, err := callOptional[struct {
		Blocking []record `json:"blocking-resources"`
	}](ctx, s.c, http.MethodPost, s.resourcePath(vmid).Join(action), form{}.set("node", node))
	if len(reply.Blocking) > 0 {
		blocker := reply.Blocking[0]
		return localError(ErrHAFailed, "HA will not move %s %d to %s: blocked by %s (%s)", s.kind, vmid, node, blocker["sid"],
			blocker["cause"])
	}
	return err
}

// haEntry is a resource, group or rule as it is wanted.
type haEntry struct {
	collection, idKey, id string
	want                  form
	// adjust may complete an update, or refuse it.
	adjust func(have record, update form) error
	// encode may respell the parameters of a write.
	encode func(form)
}

func (e haEntry) encoded(f form) form {
	if e.encode != nil {
		e.encode(f)
	}
	return f
}

func (s *HAService) ensure(ctx context.Context, e haEntry) error {
	all := pathOf("cluster", "ha", e.collection)
	have, err := get[record](ctx, s.c, all.Join(e.id), nil)
	if errors.Is(err, ErrNotFound) {
		if err = s.c.write(ctx, http.MethodPost, all, e.encoded(e.creation())); !errors.Is(err, ErrExists) {
			return err
		}
		have, err = get[record](ctx, s.c, all.Join(e.id), nil) // someone else was quicker
	}
	if err != nil {
		return err
	}
	update := e.update(s.kind, have)
	if len(update) == 0 {
		return nil
	}
	if e.adjust != nil {
		if err := e.adjust(have, update); err != nil {
			return err
		}
	}
	return s.c.write(ctx, http.MethodPut, all.Join(e.id), e.encoded(update))
}

// clearsHAOption is true for the values that are reached by deleting the option. Proxmox ignores disable=0.
func clearsHAOption(key, value string) bool {
	return key == "group" && value == NoHAGroup || key == "disable" && value == "0"
}

func (e haEntry) creation() form {
	f := form{}.set(e.idKey, e.id)
	for key, value := range e.want {
		if !clearsHAOption(key, value[0]) {
			f.set(key, value[0])
		}
	}
	return f
}

func (e haEntry) update(kind guestKind, have record) form {
	f := form{}
	var cleared []string
	for key, value := range e.want {
		switch {
		case canonicalHAValue(kind, key, have.text(key)) == canonicalHAValue(kind, key, value[0]):
		case clearsHAOption(key, value[0]):
			cleared = append(cleared, key)
		default:
			f.set(key, value[0])
		}
	}
	return f.list("delete", cleared)
}

func canonicalHAValue(kind guestKind, key, value string) string {
	switch key {
	case "state":
		return string(haResourceOf(record{key: flexString(value)}).State)
	case "group":
		return cmp.Or(value, NoHAGroup)
	case "disable", "nofailback", "restricted", "strict":
		return cmp.Or(value, "0")
	case "comment":
		return haComment(value)
	case "nodes":
		return priorityText(nodePriorities(value))
	case "resources":
		return kind.serviceList(kind.serviceVMIDs(value))
	}
	return value
}
