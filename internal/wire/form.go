package wire

import (
	"net/url"
	"strconv"
	"strings"
)

// Form holds a request's parameters. Its methods chain, and all but Set and Add leave out what is unset, so that
// the server's defaults apply.
type Form url.Values

// Set sends a value, even an empty one.
func (f Form) Set(key, value string) Form {
	f[key] = []string{value}
	return f
}

// Add repeats a key, which is how an array is sent.
func (f Form) Add(key, value string) Form {
	f[key] = append(f[key], value)
	return f
}

// Text sends a value unless it is empty.
func (f Form) Text(key, value string) Form {
	if value == "" {
		return f
	}
	return f.Set(key, value)
}

// Number sends a number unless it is 0.
func (f Form) Number(key string, n int) Form {
	if n == 0 {
		return f
	}
	return f.Set(key, strconv.Itoa(n))
}

// Flag sends 1 if on is set.
func (f Form) Flag(key string, on bool) Form {
	if !on {
		return f
	}
	return f.Set(key, "1")
}

// OptFlag sends 1 or 0 unless on is nil.
func (f Form) OptFlag(key string, on *bool) Form {
	if on == nil {
		return f
	}
	return f.Set(key, "0").Flag(key, *on)
}

// List sends the items with commas between them.
func (f Form) List(key string, items []string) Form { return f.Text(key, strings.Join(items, ",")) }
