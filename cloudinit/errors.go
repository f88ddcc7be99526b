package cloudinit

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/pvekit/pvekit/internal/invalid"
)

// ErrInvalid matches every [*FieldError].
var ErrInvalid = invalid.New("cloudinit: invalid")

// FieldError is one invalid field. Validation finds them all and returns them through [errors.Join].
type FieldError struct {
	// Field is the path from the validated value, such as "Users[0].Name".
	Field string
	// Problem says what is wrong and what to do. It never quotes a secret.
	Problem string
}

// Error returns the field and its problem as one sentence.
func (e *FieldError) Error() string { return "cloudinit: " + e.Field + ": " + e.Problem }

// Is matches [ErrInvalid].
func (e *FieldError) Is(target error) bool { return errors.Is(ErrInvalid, target) }

// problems collects the errors of one value. Copies share the list and differ in the path.
type problems struct {
	prefix string
	list   *[]error
}

func newProblems() problems { return problems{list: new([]error)} }

func (p problems) in(field string, i int) problems {
	return problems{p.prefix + indexed(field, i) + ".", p.list}
}

func (p problems) below(field string) problems { return problems{p.prefix + field + ".", p.list} }

func indexed(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

func (p problems) add(field, format string, args ...any) {
	*p.list = append(*p.list, &FieldError{Field: p.prefix + field, Problem: fmt.Sprintf(format, args...)})
}

func (p problems) err() error { return errors.Join(*p.list...) }

// oneLine guards a value that the guest writes into a line-based file or command, where a break would start another.
func (p problems) oneLine(field, value string) {
	if strings.ContainsFunc(value, unicode.IsControl) {
		p.add(field, "holds a line break or another control character; remove it")
	}
}

// word checks a name or the like, and returns it without the blanks around it.
func (p problems) word(field, value string) string {
	value = strings.TrimSpace(value)
	if strings.ContainsFunc(value, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		p.add(field, "holds a blank or a control character; give one word")
	}
	return value
}

func (p problems) words(field string, values []string) sequence {
	s := make(sequence, len(values))
	for i, v := range values {
		name := indexed(field, i)
		s[i] = text(p.required(name, p.word(name, v)))
	}
	return s
}

func (p problems) required(field, value string) string {
	if value == "" {
		p.add(field, "is empty; give a value")
	}
	return value
}

func (p problems) utf8(m mapping) {
	for i, e := range m {
		if !validUTF8(m[i : i+1]) {
			p.add(strings.ToValidUTF8(e.key, "?"), "holds text that is not valid UTF-8; only file contents may be binary")
		}
	}
}
