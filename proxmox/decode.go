package proxmox

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/pvekit/pvekit/internal/propstr"
)

// Perl does not tell numbers from strings, so a field's JSON type depends on how the server last used it. These
// types take either, and null or an empty string as zero. Their errors quote no value: it might be a secret.
type (
	flexInt    int64
	flexFloat  float64
	flexBool   bool
	flexString string
)

// scalar returns a JSON number, boolean or plain string without its quotes, and nothing for null.
func scalar(data []byte) []byte {
	if string(data) == "null" {
		return nil
	}
	if len(data) >= 2 && data[0] == '"' {
		return bytes.TrimSpace(data[1 : len(data)-1])
	}
	return data
}

func (f *flexFloat) UnmarshalJSON(data []byte) error {
	switch text := scalar(data); string(text) {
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
		*f = flexFloat(value)
	}
	return nil
}

func (n *flexInt) UnmarshalJSON(data []byte) error {
	if value, err := strconv.ParseInt(string(scalar(data)), 10, 64); err == nil {
		*n = flexInt(value)
		return nil
	}
	// Averaged figures have a fraction, and large ones an exponent.
	var f flexFloat
	err := f.UnmarshalJSON(data)
	switch {
	case f >= math.MaxInt64:
		*n = math.MaxInt64
	case f <= math.MinInt64:
		*n = math.MinInt64
	default:
		*n = flexInt(f)
	}
	return err
}

// time reads seconds since the epoch. Zero stays zero.
func (n flexInt) time() time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.Unix(int64(n), 0)
}

func (n flexInt) seconds() time.Duration { return time.Duration(n) * time.Second }

func (b *flexBool) UnmarshalJSON(data []byte) error {
	switch text := scalar(data); {
	case bytes.EqualFold(text, []byte("true")), bytes.EqualFold(text, []byte("yes")), bytes.EqualFold(text, []byte("on")):
		*b = true
	case bytes.EqualFold(text, []byte("false")), bytes.EqualFold(text, []byte("no")), bytes.EqualFold(text, []byte("off")):
		*b = false
	default:
		var f flexFloat
		if f.UnmarshalJSON(data) != nil {
			return errors.New("a boolean was expected")
		}
		*b = f != 0
	}
	return nil
}

// UnmarshalJSON spells booleans as Proxmox does, and keeps an array or an object as JSON.
func (s *flexString) UnmarshalJSON(data []byte) error {
	switch {
	case string(data) == "null":
		*s = ""
	case string(data) == "true":
		*s = "1"
	case string(data) == "false":
		*s = "0"
	case len(data) < 2 || data[0] != '"':
		*s = flexString(data)
	case bytes.IndexByte(data, '\\') < 0 && utf8.Valid(data):
		*s = flexString(data[1 : len(data)-1])
	default:
		return json.Unmarshal(data, (*string)(s))
	}
	return nil
}

func splitList[S ~string](list S) []string { return propstr.List(string(list)) }

// convert turns the rows of a reply into what a method returns.
func convert[R, T any](rows []R, f func(R) T) []T {
	if len(rows) == 0 {
		return nil
	}
	out := make([]T, len(rows))
	for i, row := range rows {
		out[i] = f(row)
	}
	return out
}
