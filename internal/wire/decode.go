package wire

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

// Tolerant wraps a pointer to a caller's own type. It decodes as encoding/json does, but takes a number, a boolean
// and a string for one another.
func Tolerant(out any) json.Unmarshaler {
	return &target{func(data []byte) error {
		err := json.Unmarshal(data, out)
		if _, mismatch := errors.AsType[*json.UnmarshalTypeError](err); mismatch {
			return decode(data, out, false)
		}
		return err
	}}
}

// Generated wraps a pointer to a reply type of proxmox/api. Beyond what [Tolerant] does, it takes every shape that
// Proxmox gives to one value, and reads these tags:
//
//	json:"net[n]"  a map by number, of net0, net1 and so on
//	pve:"list"     a slice, which may come as text with separators, or as the keys of an object
//	pve:"extra"    a map of the members that have no field
func Generated(out any) json.Unmarshaler {
	return &target{func(data []byte) error {
		if raw, ok := out.(*json.RawMessage); ok {
			return raw.UnmarshalJSON(data)
		}
		return decode(data, out, true)
	}}
}

type target struct{ read func([]byte) error }

func (t *target) UnmarshalJSON(data []byte) error { return t.read(data) }

// decode parses the text once, so that its time does not grow with the depth of nesting.
func decode(data []byte, out any, generated bool) error {
	var tree any
	parser := json.NewDecoder(bytes.NewReader(data))
	parser.UseNumber()
	if err := parser.Decode(&tree); err != nil {
		return err
	}
	d := decoder{generated: generated, layouts: map[reflect.Type]*layout{}}
	return d.value(tree, reflect.ValueOf(out).Elem())
}

// decoder stores parsed JSON in Go values. Its errors quote no value, since one might be a secret.
type decoder struct {
	generated bool
	layouts   map[reflect.Type]*layout
}

func (d decoder) value(from any, to reflect.Value) error {
	if from == nil {
		return nil
	}
	if decodesItself(to) {
		data, err := json.Marshal(from)
		if err != nil {
			return err
		}
		return json.Unmarshal(data, to.Addr().Interface())
	}
	switch to.Kind() {
	case reflect.Pointer:
		if from == "" && to.Type().Elem().Kind() != reflect.String {
			return nil
		}
		if to.IsNil() {
			to.Set(reflect.New(to.Type().Elem()))
		}
		return d.value(from, to.Elem())
	case reflect.Slice, reflect.Array:
		return d.items(from, to)
	case reflect.Map, reflect.Struct:
		return d.object(from, to)
	default:
		return d.scalar(from, to)
	}
}

func decodesItself(v reflect.Value) bool {
	switch v.Addr().Interface().(type) {
	case json.Unmarshaler, encoding.TextUnmarshaler, *[]byte:
		return true
	}
	return v.Kind() == reflect.Interface
}

func (d decoder) scalar(from any, to reflect.Value) error {
	if text, ok := from.(string); ok && to.Kind() == reflect.String {
		to.SetString(text)
		return nil
	}
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	switch {
	case to.Kind() == reflect.String:
		if !d.generated && (data[0] == '{' || data[0] == '[') {
			return errors.New("a string was expected")
		}
		var s String
		err = s.UnmarshalJSON(data)
		to.SetString(string(s))
	case to.Kind() == reflect.Bool:
		var b Bool
		err = b.UnmarshalJSON(data)
		to.SetBool(bool(b))
	case to.CanFloat():
		var f Float
		err = f.UnmarshalJSON(data)
		to.SetFloat(float64(f))
	default:
		err = d.integer(data, to)
	}
	return err
}

func (d decoder) integer(data []byte, to reflect.Value) error {
	if u, err := strconv.ParseUint(string(Scalar(data)), 10, 64); err == nil && to.CanUint() && !to.OverflowUint(u) {
		to.SetUint(u)
		return nil
	}
	var n Int
	var exact Float
	if n.UnmarshalJSON(data) != nil || exact.UnmarshalJSON(data) != nil {
		return errors.New("a number was expected")
	}
	switch {
	case !d.generated && Float(n) != exact: // the schemas call some averages integers, but a caller can use a float
		return errors.New("a whole number was expected")
	case to.CanInt() && !to.OverflowInt(int64(n)):
		to.SetInt(int64(n))
	case to.CanUint() && n >= 0 && !to.OverflowUint(uint64(n)):
		to.SetUint(uint64(n))
	default:
		return fmt.Errorf("the number does not fit in %s", to.Type())
	}
	return nil
}

// empty reports whether a value is one of the ways in which Perl says that there is nothing.
func empty(from any) bool {
	switch from := from.(type) {
	case []any:
		return len(from) == 0
	case map[string]any:
		return len(from) == 0
	}
	return from == ""
}

func (d decoder) items(from any, to reflect.Value) error {
	items, ok := from.([]any)
	_, isObject := from.(map[string]any)
	switch {
	case ok:
	case d.generated && empty(from):
		return nil
	case d.generated && isObject == (to.Type().Elem().Kind() == reflect.Struct): // 8.4 sends a missing log's one line so
		items = []any{from}
	default:
		return errors.New("a list was expected")
	}
	if to.Kind() == reflect.Slice {
		to.Set(reflect.MakeSlice(to.Type(), len(items), len(items)))
	}
	for i, item := range items[:min(len(items), to.Len())] {
		if err := d.value(item, to.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// splitList gives the items of a list that came as text or as a set.
func splitList(from any) any {
	var words []string
	switch from := from.(type) {
	case string:
		words = propstr.List(from)
	case map[string]any:
		for _, value := range from {
			if value != json.Number("1") {
				return from // not a set: its values would be lost
			}
		}
		words = slices.Sorted(maps.Keys(from))
	default:
		return from
	}
	if len(words) == 0 {
		return nil
	}
	items := make([]any, len(words))
	for i, word := range words {
		items[i] = word
	}
	return items
}

// splitProperties reads "a=1,b=2", which some calls parse before they reply and others do not.
func splitProperties(text string) (map[string]any, bool) {
	members := map[string]any{}
	for pair := range strings.SplitSeq(text, ",") {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, false
		}
		members[key] = value
	}
	return members, true
}

func (d decoder) object(from any, to reflect.Value) error {
	if d.generated && empty(from) {
		return nil
	}
	members, ok := from.(map[string]any)
	if text, isText := from.(string); isText && d.generated {
		members, ok = splitProperties(text)
	}
	if !ok {
		return errors.New("an object was expected")
	}
	store := d.entry
	if to.Kind() == reflect.Struct {
		store = d.field
	}
	for key, member := range members {
		if member == nil && d.generated {
			continue
		}
		if err := store(key, member, to); err != nil {
			return &memberError{key, err}
		}
	}
	return nil
}

// memberError says where in a reply a value did not fit.
type memberError struct {
	key string
	err error
}

func (e *memberError) Unwrap() error { return e.err }

func (e *memberError) Error() string {
	keys := []string{e.key}
	for {
		inner, nested := errors.AsType[*memberError](e.err)
		if !nested {
			return fmt.Sprintf("%s: %v", strings.Join(keys, "."), e.err)
		}
		e = inner
		keys = append(keys, e.key)
	}
}

func (d decoder) entry(name string, from any, to reflect.Value) error {
	key := reflect.New(to.Type().Key()).Elem()
	value := reflect.New(to.Type().Elem()).Elem()
	if err := d.value(name, key); err != nil {
		return err
	}
	if err := d.value(from, value); err != nil {
		return err
	}
	if to.IsNil() {
		to.Set(reflect.MakeMap(to.Type()))
	}
	to.SetMapIndex(key, value)
	return nil
}

func (d decoder) field(name string, from any, to reflect.Value) error {
	l := d.layoutOf(to.Type())
	f, ok := l.fields[name]
	if !ok && !d.generated {
		f, ok = l.folded[strings.ToLower(name)]
	}
	if ok {
		if f.list {
			from = splitList(from)
		}
		field, err := to.FieldByIndexErr(f.index)
		if err != nil {
			return err
		}
		return d.value(from, field)
	}
	prefix := strings.TrimRight(name, "0123456789")
	if family, ok := l.fields[prefix+familySuffix]; ok && prefix != name {
		return d.entry(name[len(prefix):], from, to.FieldByIndex(family.index))
	}
	if l.extra != nil {
		return d.entry(name, from, to.FieldByIndex(l.extra))
	}
	return nil
}

// familySuffix ends the name of a family of numbered keys, as it does in the schemas.
const familySuffix = "[n]"

// layout finds a struct's fields by their names in JSON.
type layout struct {
	fields, folded map[string]layoutField
	extra          []int
}

type layoutField struct {
	index []int
	list  bool
}

func (d decoder) layoutOf(t reflect.Type) *layout {
	if l := d.layouts[t]; l != nil {
		return l
	}
	l := &layout{fields: map[string]layoutField{}, folded: map[string]layoutField{}}
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if f.Tag.Get("pve") == "extra" {
			l.extra = f.Index
		}
		if name == "" && !f.Anonymous {
			name = f.Name
		}
		outer, taken := l.fields[name]
		if !f.IsExported() || name == "" || name == "-" || (taken && len(outer.index) <= len(f.Index)) {
			continue
		}
		l.fields[name] = layoutField{index: f.Index, list: f.Tag.Get("pve") == "list"}
		l.folded[strings.ToLower(name)] = l.fields[name]
	}
	d.layouts[t] = l
	return l
}
