package qmconf

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Kind is the declared type of a value.
type Kind string

// The declared types. Only Integer and Boolean values leave the server as JSON numbers.
const (
	String  Kind = "string"
	Integer Kind = "integer"
	Number  Kind = "number"
	Boolean Kind = "boolean"
)

// rule says which values a key takes. The zero rule takes any text.
type rule struct {
	kind     Kind
	min, max float64
	maxLen   int
	pattern  *regexp.Regexp
	enum     []string
	format   func(path, value string) error
	grammar  *grammar
}

var (
	integerRE = regexp.MustCompile(`^[+-]?\d+$`)
	numberRE  = regexp.MustCompile(`^[+-]?(\d+\.\d+|\d+\.|\.\d+|\d+)([eE][+-]?\d+)?$`)
)

var (
	unbounded = math.Inf(1)
	anyText   = rule{}
	boolean   = rule{kind: Boolean}
)

func integer(low, high float64) rule { return rule{kind: Integer, min: low, max: high} }
func number(low, high float64) rule  { return rule{kind: Number, min: low, max: high} }
func oneOf(words string) rule        { return rule{enum: strings.Fields(words)} }
func pattern(expr string) rule       { return rule{pattern: whole(expr)} }
func nested(g grammar) rule          { return rule{grammar: &g} }

func whole(expr string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + expr + `)\n?$`) }

// verified takes the values for which ok holds. A "%s" in message stands for the refused value.
func verified(ok func(string) bool, message string) rule {
	return rule{format: func(_, value string) error {
		if ok(value) {
			return nil
		}
		return die(strings.Replace(message, "%s", value, 1))
	}}
}

func matching(expr, message string) rule { return verified(whole(expr).MatchString, message) }

func listOf(item rule) rule {
	return rule{format: func(path, list string) error {
		for _, value := range Split(list) {
			if err := item.format(path, value); err != nil {
				return err
			}
		}
		return nil
	}}
}

func (r rule) upTo(length int) rule {
	r.maxLen = length
	return r
}

// Limits are the checks of a plain API parameter, which follows the same rules as a config key.
type Limits struct {
	Kind Kind
	// Min and Max bound a number; nil is no bound.
	Min, Max *float64
	MaxLen   int
	Pattern  *regexp.Regexp
	Enum     []string
	// Format's error is the server's text without its final newline.
	Format func(string) error
}

// Check returns what is wrong with value, or "".
func (l Limits) Check(value string) string {
	r := rule{
		kind: l.Kind, min: *cmp.Or(l.Min, new(-unbounded)), max: *cmp.Or(l.Max, new(unbounded)),
		maxLen: l.MaxLen, pattern: l.Pattern, enum: l.Enum,
	}
	if l.Format != nil {
		r.format = func(_, value string) error {
			if err := l.Format(value); err != nil {
				return die(err.Error())
			}
			return nil
		}
	}
	return r.check("", value)
}

// die ends a message with a newline, as the server does.
func die(message string) error { return errors.New(message + "\n") }

// check returns what is wrong with value, or "".
func (r rule) check(path, value string) string {
	if !r.hasType(value) {
		return fmt.Sprintf("type check ('%s') failed - got '%s'", r.kind, value)
	}
	if err := r.checkFormat(path, value); err != nil {
		return "invalid format - " + err.Error()
	}
	switch {
	case r.pattern != nil && !r.pattern.MatchString(value):
		return "value does not match the regex pattern"
	case r.maxLen > 0 && utf8.RuneCountInString(value) > r.maxLen:
		return fmt.Sprintf("value may only be %d characters long", r.maxLen)
	case r.enum != nil && !slices.Contains(r.enum, value):
		return fmt.Sprintf("value '%s' does not have a value in the enumeration '%s'", value, strings.Join(r.enum, ", "))
	case r.kind != Integer && r.kind != Number:
		return ""
	}
	switch n, _ := strconv.ParseFloat(value, 64); {
	case n > r.max:
		return fmt.Sprintf("value must have a maximum value of %.0f", r.max)
	case n < r.min:
		return fmt.Sprintf("value must have a minimum value of %.0f", r.min)
	}
	return ""
}

func (r rule) hasType(value string) bool {
	switch r.kind {
	case Boolean:
		return value == "0" || value == "1"
	case Integer:
		return integerRE.MatchString(value)
	case Number:
		return numberRE.MatchString(value)
	}
	return true
}

func (r rule) checkFormat(path, value string) error {
	if r.grammar != nil {
		if _, err := r.grammar.parse(path, value); err != nil {
			return err
		}
	}
	if r.format != nil {
		return r.format(path, value)
	}
	return nil
}
