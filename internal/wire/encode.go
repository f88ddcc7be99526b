package wire

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Encode turns an options struct of proxmox/api into a form, and names the parameters that are secret. A field that
// is zero is left out. Errors quote no value. The tag of a field is form:"name", with any of these after commas:
//
//	required  send a number or a boolean even if it is zero
//	narrows   refuse a pointer to zero or to an empty slice, since the server may read that as "all"
//	commas    send a slice as one value, with commas; without it, the name is repeated
//	blanks    the same, with blanks
//	secret    keep the value out of errors
//
// A name that ends in [n] is that of a map by number.
func Encode(options any) (form Form, secrets []string, err error) {
	form = Form{}
	if options == nil {
		return form, nil, nil
	}
	for field, value := range reflect.ValueOf(options).Fields() {
		flags := strings.Split(field.Tag.Get("form"), ",")
		name := flags[0]
		flags = flags[1:]
		always := slices.Contains(flags, "required") && value.Kind() != reflect.String && value.Kind() != reflect.Slice
		if value.IsZero() && !always {
			continue
		}
		if err := form.encode(name, flags, reflect.Indirect(value)); err != nil {
			return nil, nil, fmt.Errorf("the option %s %w", field.Name, err)
		}
		if slices.Contains(flags, "secret") {
			secrets = append(secrets, name)
		}
	}
	return form, secrets, nil
}

func (f Form) encode(name string, flags []string, value reflect.Value) error {
	switch {
	case slices.Contains(flags, "narrows") && isEmpty(value):
		return errors.New("is set but empty: name what to act on, or leave it nil to act on everything")
	case value.Kind() == reflect.Map:
		return f.encodeFamily(strings.TrimSuffix(name, familySuffix), value)
	case slices.Contains(flags, "commas"):
		return f.encodeList(name, ",", value)
	case slices.Contains(flags, "blanks"):
		return f.encodeList(name, " ", value)
	case value.Kind() == reflect.Slice:
		if value.Len() == 0 {
			// Leaving it out could turn "these guests" into "all guests".
			return errors.New("is an empty array, which a form cannot carry: leave it nil, or delete the setting")
		}
		for _, item := range value.Seq2() {
			f.Add(name, formText(item))
		}
	case value.CanFloat() && (math.IsNaN(value.Float()) || math.IsInf(value.Float(), 0)):
		return errors.New("is not a finite number")
	default:
		f.Set(name, formText(value))
	}
	return nil
}

func isEmpty(value reflect.Value) bool {
	return value.IsZero() || (value.Kind() == reflect.Slice && value.Len() == 0)
}

func (f Form) encodeFamily(prefix string, family reflect.Value) error {
	for number, value := range family.Seq2() {
		if number.Int() < 0 {
			return errors.New("has a negative key")
		}
		f.Set(prefix+formText(number), formText(value))
	}
	return nil
}

func (f Form) encodeList(name, separator string, list reflect.Value) error {
	items := make([]string, list.Len())
	for i := range items {
		items[i] = strings.TrimSpace(formText(list.Index(i)))
		if items[i] == "" || strings.ContainsFunc(items[i], separatesItems) {
			return fmt.Errorf("has an item, at index %d, that is empty or holds a comma, a semicolon or a blank", i)
		}
	}
	f.Set(name, strings.Join(items, separator))
	return nil
}

// separatesItems reports whether the server splits a list at r.
func separatesItems(r rune) bool { return r == ',' || r == ';' || r == 0 || unicode.IsSpace(r) }

func formText(value reflect.Value) string {
	switch {
	case value.Kind() == reflect.Bool:
		if value.Bool() {
			return "1"
		}
		return "0"
	case value.CanInt():
		return strconv.FormatInt(value.Int(), 10)
	case value.CanFloat():
		return strconv.FormatFloat(value.Float(), 'f', -1, 64)
	default:
		return value.String()
	}
}
