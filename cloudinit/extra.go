package cloudinit

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// addExtra merges the caller's further keys into m, in sorted order.
func (m *mapping) addExtra(p problems, extra map[string]any) {
	typed, budget := len(*m), maxUserDataBytes
	for _, key := range slices.Sorted(maps.Keys(extra)) {
		value, err := toNode(reflect.ValueOf(extra[key]), 1, &budget)
		if err == nil {
			err = m.merge(entry{key, value}, typed)
		}
		if err != nil {
			p.add(fmt.Sprintf("Extra[%q]", key), "%v", err)
		}
	}
}

// merge lets Extra add to a map that a typed field began, such as apt, but never overwrite. The first
// entries of m are the typed ones.
func (m *mapping) merge(e entry, typed int) error {
	i := (*m)[:typed].index(e.key)
	if i < 0 {
		*m = append(*m, e)
		return nil
	}
	have, haveMap := (*m)[i].value.(mapping)
	add, addMap := e.value.(mapping)
	if !haveMap || !addMap {
		return fmt.Errorf("sets %q, which a typed field sets too; keep one of them", e.key)
	}
	typed = len(have)
	for _, inner := range add {
		if err := have.merge(inner, typed); err != nil {
			return err
		}
	}
	(*m)[i].value = have
	return nil
}

// toNode spends budget on each value and its text, so that values which share their parts cannot multiply without end.
func toNode(v reflect.Value, depth int, budget *int) (node, error) {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if v.Kind() == reflect.String {
		*budget -= v.Len()
	}
	if *budget -= depth; *budget < 0 {
		return nil, errors.New(tooLarge)
	}
	if depth >= maxDepth {
		return nil, errors.New(tooDeep)
	}
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return literal("null"), nil
	}
	if m, ok := reflect.TypeAssert[encoding.TextMarshaler](v); ok {
		b, err := m.MarshalText()
		return text(b), err
	}
	switch kind := v.Kind(); {
	case kind == reflect.Pointer:
		return toNode(v.Elem(), depth+1, budget)
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		return toMapping(v, depth, budget)
	case (kind == reflect.Slice || kind == reflect.Array) && v.Type().Elem().Kind() != reflect.Uint8:
		return toSequence(v, depth, budget)
	}
	return toScalar(v)
}

func toScalar(v reflect.Value) (node, error) {
	switch {
	case v.Kind() == reflect.String:
		return text(v.String()), nil
	case v.Kind() == reflect.Bool:
		return literal(strconv.FormatBool(v.Bool())), nil
	case v.CanInt():
		return literal(strconv.FormatInt(v.Int(), 10)), nil
	case v.CanUint():
		return literal(strconv.FormatUint(v.Uint(), 10)), nil
	case v.CanFloat() && !math.IsNaN(v.Float()) && !math.IsInf(v.Float(), 0):
		// No exponent, which YAML 1.1 reads as text. A whole number, as encoding/json decodes one, stays whole.
		return literal(strconv.FormatFloat(v.Float(), 'f', -1, v.Type().Bits())), nil
	}
	return nil, fmt.Errorf("holds a %s; use strings, finite numbers, booleans, slices and maps with string keys", v.Type())
}

func toSequence(v reflect.Value, depth int, budget *int) (node, error) {
	s := make(sequence, v.Len())
	for i := range s {
		var err error
		if s[i], err = toNode(v.Index(i), depth+1, budget); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func toMapping(v reflect.Value, depth int, budget *int) (node, error) {
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	m := make(mapping, 0, len(keys))
	for _, key := range keys {
		*budget -= key.Len()
		value, err := toNode(v.MapIndex(key), depth+1, budget)
		if err != nil {
			return nil, err
		}
		m.set(key.String(), value)
	}
	return m, nil
}
