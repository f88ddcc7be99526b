package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"time"
	"unicode/utf8"
)

// Perl does not tell numbers from strings, so a field's JSON type depends on how the server last used it. These
// types take either, and null or an empty string as zero. Their errors quote no value: it might be a secret.
type (
	// Int is a whole number.
	Int int64
	// Float is any number.
	Float float64
	// Bool is a boolean.
	Bool bool
	// String is text.
	String string
)

// Scalar returns a JSON number, boolean or plain string without its quotes, and nothing for null.
func Scalar(data []byte) []byte {
	if string(data) == "null" {
		return nil
	}
	if len(data) >= 2 && data[0] == '"' {
		return bytes.TrimSpace(data[1 : len(data)-1])
	}
	return data
}

// UnmarshalJSON takes a boolean as 0 or 1.
func (f *Float) UnmarshalJSON(data []byte) error {
	switch text := Scalar(data); string(text) {
	case "", "false":
		*f = 0
	case "true":
		*f = 1
	default:
		value, err := strconv.ParseFloat(string(text), 64)
		if err != nil {
			return errors.New("a number was expected")
		}
		if math.IsNaN(value) || math.IsInf(value, 0) {
			value = 0 // how a missing measurement is printed
		}
		*f = Float(value)
	}
	return nil
}

// UnmarshalJSON drops a fraction.
func (n *Int) UnmarshalJSON(data []byte) error {
	if value, err := strconv.ParseInt(string(Scalar(data)), 10, 64); err == nil {
		*n = Int(value)
		return nil
	}
	// Averaged figures have a fraction, and large ones an exponent.
	var f Float
	err := f.UnmarshalJSON(data)
	switch {
	case f >= math.MaxInt64:
		*n = math.MaxInt64
	case f <= math.MinInt64:
		*n = math.MinInt64
	default:
		*n = Int(f)
	}
	return err
}

// Time reads seconds since the epoch. Zero stays zero.
func (n Int) Time() time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.Unix(int64(n), 0)
}

// Seconds reads a number of seconds.
func (n Int) Seconds() time.Duration { return time.Duration(n) * time.Second }

// UnmarshalJSON takes a number, and the words that Proxmox takes.
func (b *Bool) UnmarshalJSON(data []byte) error {
	switch text := Scalar(data); {
	case bytes.EqualFold(text, []byte("true")), bytes.EqualFold(text, []byte("yes")), bytes.EqualFold(text, []byte("on")):
		*b = true
	case bytes.EqualFold(text, []byte("false")), bytes.EqualFold(text, []byte("no")), bytes.EqualFold(text, []byte("off")):
		*b = false
	default:
		var f Float
		if f.UnmarshalJSON(data) != nil {
			return errors.New("a boolean was expected")
		}
		*b = f != 0
	}
	return nil
}

// UnmarshalJSON spells booleans as Proxmox does, and keeps an array or an object as JSON.
func (s *String) UnmarshalJSON(data []byte) error {
	switch {
	case string(data) == "null":
		*s = ""
	case string(data) == "true":
		*s = "1"
	case string(data) == "false":
		*s = "0"
	case len(data) < 2 || data[0] != '"':
		*s = String(data)
	case bytes.IndexByte(data, '\\') < 0 && utf8.Valid(data):
		*s = String(data[1 : len(data)-1])
	default:
		return json.Unmarshal(data, (*string)(s))
	}
	return nil
}
