package proxmox

import (
	"reflect"
	"slices"

	"github.com/pvekit/pvekit/disks"
)

// Clone returns a copy that can be edited without touching c. It remembers what c read.
func (c *VMConfig) Clone() *VMConfig {
	clone := &VMConfig{Disks: c.Disks, read: c.read, text: c.text, next: c.next} // these are replaced, and never changed
	overlayValue(reflect.ValueOf(clone).Elem(), reflect.ValueOf(c).Elem())
	return clone
}

// Overlay copies onto c what is set in want, and leaves the rest of c alone. This is the step from "what I need" to
// "what to write": a NIC that names only a bridge keeps its model, MAC and VLAN. Doing it again after the write
// changes nothing.
//
// Structs and maps are merged field by field. A slice that is not nil replaces the old one, Tags included, so an
// empty one clears it. An [IPConfig] replaces each address family that it mentions. A key that want got from
// [VMConfig.Set] is set or removed in the same way. A password cannot be compared, so it is copied only if the VM
// has none: assign it to replace one. Overlay leaves c as it was if the result would not pass
// [VMConfig.Validate].
func (c *VMConfig) Overlay(want *VMConfig) error {
	if want == nil {
		return nil
	}
	values, err := want.encode()
	if err != nil {
		return err
	}
	next, fields := c.Clone(), want.Clone()
	fields.Digest, fields.Lock = "", ""
	if c.read[passwordKey] != "" {
		fields.CloudInit.Password = ""
	}
	for _, key := range keysOfBoth(want.text, want.Disks.Config()) {
		if slices.Contains(serverKeys, key) || key == passwordKey && values[key] != "" {
			continue
		}
		if err := next.Set(key, values[key]); err != nil {
			return err
		}
	}
	overlayValue(reflect.ValueOf(next).Elem(), reflect.ValueOf(fields).Elem())
	if err := next.Validate(); err != nil {
		return err
	}
	*c = *next
	return nil
}

// overlayValue copies what is set in src onto dst, sharing no pointer, slice or map. Going by reflection means that a
// new field cannot be forgotten.
func overlayValue(dst, src reflect.Value) {
	if src.IsZero() || src.Kind() == reflect.Struct && overlayExclusive(dst.Addr().Interface(), src) {
		return
	}
	switch src.Kind() {
	case reflect.Pointer:
		dst.Set(reflect.New(src.Type().Elem()))
		dst.Elem().Set(src.Elem())
	case reflect.Slice:
		dst.Set(reflect.AppendSlice(reflect.MakeSlice(src.Type(), 0, src.Len()), src))
	case reflect.Map:
		overlayMap(dst, src)
	case reflect.Struct:
		for i := range src.NumField() {
			if src.Type().Field(i).IsExported() {
				overlayValue(dst.Field(i), src.Field(i))
			}
		}
	default:
		dst.Set(src)
	}
}

func overlayMap(dst, src reflect.Value) {
	if dst.IsNil() {
		dst.Set(reflect.MakeMapWithSize(src.Type(), src.Len()))
	}
	for key, value := range src.Seq2() {
		entry := reflect.New(src.Type().Elem()).Elem()
		if old := dst.MapIndex(key); old.IsValid() {
			entry.Set(old)
		}
		overlayValue(entry, value)
		dst.SetMapIndex(key, entry)
	}
}

// overlayExclusive sees to the fields that rule each other out, and reports whether nothing is left to copy.
func overlayExclusive(dst any, src reflect.Value) bool {
	switch dst := dst.(type) {
	case *disks.Set:
		return true
	case *IPConfig:
		*dst = dst.overlay(src.Interface().(IPConfig))
		return true
	case *PCIDevice:
		if want := src.Interface().(PCIDevice); want.Host+want.Mapping != "" {
			dst.Host, dst.Mapping = "", ""
		}
	case *USBDevice:
		if want := src.Interface().(USBDevice); want.Host+want.Mapping != "" {
			dst.Host, dst.Mapping = "", ""
		}
	}
	return false
}
