package proxmox

import (
	"net/url"
	"strconv"
	"strings"
)

// form holds a request's parameters. Its methods chain, and all but set and add leave out what is unset, so that
// the server's defaults apply.
type form url.Values

func (f form) set(key, value string) form {
	f[key] = []string{value}
	return f
}

// add repeats a key, which is how an array is sent.
func (f form) add(key, value string) form {
	f[key] = append(f[key], value)
	return f
}

func (f form) text(key, value string) form {
	if value == "" {
		return f
	}
	return f.set(key, value)
}

func (f form) number(key string, n int) form {
	if n == 0 {
		return f
	}
	return f.set(key, strconv.Itoa(n))
}

func (f form) flag(key string, on bool) form {
	if !on {
		return f
	}
	return f.set(key, "1")
}

func (f form) optFlag(key string, on *bool) form {
	if on == nil {
		return f
	}
	return f.set(key, "0").flag(key, *on)
}

func (f form) list(key string, items []string) form { return f.text(key, strings.Join(items, ",")) }
