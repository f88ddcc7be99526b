package cloudinit

import (
	"fmt"
	"strconv"
	"strings"
)

// ini writes the files of systemd-networkd and NetworkManager. Its values have been checked, and hold no line break.
type ini struct {
	text    []byte
	pending string // the section, until it has a key
}

// section starts one, which is left out if it gets no key.
func (f *ini) section(name string) { f.pending = name }

// set leaves out an empty value.
func (f *ini) set(key, value string) {
	if value = strings.TrimSpace(value); value == "" {
		return
	}
	if f.pending != "" {
		f.text = fmt.Appendf(f.text, "%s[%s]\n", either(len(f.text) > 0, "\n", ""), f.pending)
		f.pending = ""
	}
	f.text = fmt.Appendf(f.text, "%s=%s\n", key, value)
}

func (f *ini) setNumber(key string, value int64) {
	if value != 0 {
		f.set(key, strconv.FormatInt(value, 10))
	}
}

func (f *ini) setBool(key string, value *bool) {
	if value != nil {
		f.set(key, strconv.FormatBool(*value))
	}
}

func (f *ini) setIf(on bool, key, value string) {
	if on {
		f.set(key, value)
	}
}

// joinTrimmed joins words without the blanks around them.
func joinTrimmed(words []string, separator string) string {
	return strings.Join(strings.Fields(strings.Join(words, " ")), separator)
}
