package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/invalid"
)

// ErrInvalid matches the error for a malformed [Request], [Rules], [Policy] or [Snapshot].
var ErrInvalid = invalid.New("placement: invalid")

// problems collects what is wrong with a value, so that one error can name it all.
type problems []string

func (p *problems) add(format string, args ...any) { *p = append(*p, fmt.Sprintf(format, args...)) }

func (p *problems) check(ok bool, format string, args ...any) {
	if !ok {
		p.add(format, args...)
	}
}

func (p *problems) names(field string, names []string) {
	if slices.ContainsFunc(names, func(name string) bool { return strings.TrimSpace(name) == "" }) {
		p.add("%s has an empty name", field)
	}
}

// oneOf accepts the zero value too, which is the default of every enumeration here.
func oneOf[T ~string](p *problems, field string, value T, valid ...T) {
	if value != "" && !slices.Contains(valid, value) {
		p.add("%s is %q, want one of %q", field, value, valid)
	}
}

func (p *problems) err(what string) error {
	if len(*p) == 0 {
		return nil
	}
	return fmt.Errorf("%w %s: %s", ErrInvalid, what, strings.Join(*p, "; "))
}
