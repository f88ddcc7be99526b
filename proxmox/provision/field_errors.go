package provision

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/proxmox"
)

// fieldErrors collects what is wrong with a spec.
type fieldErrors []FieldError

func (f *fieldErrors) add(field, format string, args ...any) {
	*f = append(*f, FieldError{Field: field, Problem: fmt.Sprintf(format, args...)})
}

func (f *fieldErrors) when(bad bool, field, format string, args ...any) {
	if bad {
		f.add(field, format, args...)
	}
}

func (f *fieldErrors) vmid(field string, vmid int) {
	f.when(vmid != 0 && (vmid < lowestVMID || vmid > highestVMID), field,
		"%d is not within %d-%d", vmid, lowestVMID, highestVMID)
}

// err files each error that err joins, under the finest field that it names, and reports whether there was one.
func (f *fieldErrors) err(field string, err error) bool {
	for _, err := range flatten(err) {
		if e, ok := errors.AsType[*cloudinit.FieldError](err); ok {
			f.add(field+"."+e.Field, "%s", e.Problem)
		} else if e, ok := errors.AsType[*proxmox.Error](err); ok && len(e.Fields) > 0 {
			for _, key := range slices.Sorted(maps.Keys(e.Fields)) {
				f.add(field, "%s: %s", key, cmp.Or(e.Fields[key], e.Message))
			}
		} else {
			f.add(field, "%v", err)
		}
	}
	return err != nil
}

// flatten undoes errors.Join, whose text is that of its parts, a line each.
func flatten(err error) []error {
	joined, ok := err.(interface{ Unwrap() []error })
	switch {
	case err == nil:
		return nil
	case !ok || errors.Join(joined.Unwrap()...).Error() != err.Error():
		return []error{err}
	}
	var all []error
	for _, part := range joined.Unwrap() {
		all = append(all, flatten(part)...)
	}
	return all
}
