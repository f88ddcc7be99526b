package qemuconf

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

var (
	integerPattern   = regexp.MustCompile(`^[+-]?\d+$`)
	decimalPattern   = regexp.MustCompile(`^[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?$`)
	startDatePattern = regexp.MustCompile(`^(now|\d{4}-\d\d?-\d\d?(T\d\d?:\d\d?:\d\d?)?)$`)

	hotplugWords = strings.Fields("cloudinit cpu disk memory network usb")
)

// Check judges the value of a key that takes a boolean, a number, or words from a list. Other keys pass, and so does
// an empty value. The error does not name the key.
func Check(key, value string) error {
	s, name, _ := lookup(key)
	value = strings.TrimSpace(value)
	_, isFlag := propstr.Bool(value)
	switch {
	case value == "":
	case s.kind == flag && !isFlag:
		return checkWord(value, []string{"0", "1"})
	case s.kind == word:
		return checkWord(strings.ToLower(value), s.words)
	case s.kind == integer, s.kind == decimal:
		return s.checkNumber(value)
	case name == "hotplug" && !isFlag:
		for _, feature := range propstr.List(value) {
			if err := checkWord(feature, hotplugWords); err != nil {
				return err
			}
		}
	case name == "startdate" && !startDatePattern.MatchString(value):
		return fmt.Errorf(`the value is %q, and must be "now", 2006-06-17 or 2006-06-17T16:01:21`, value)
	case name == "serial" && value != "socket" && !strings.HasPrefix(value, "/dev/"):
		return fmt.Errorf(`the value is %q, and must be "socket" or a path below /dev`, value)
	}
	return nil
}

func checkWord(value string, words []string) error {
	if !slices.Contains(words, value) {
		return fmt.Errorf("the value is %q, and must be one of %s", value, strings.Join(words, ", "))
	}
	return nil
}

func (s setting) checkNumber(value string) error {
	number, _ := strconv.ParseFloat(value, 64)
	switch {
	case s.kind == integer && !integerPattern.MatchString(value):
		return fmt.Errorf("the value is %q, and must be a whole number", value)
	case !decimalPattern.MatchString(value):
		return fmt.Errorf("the value is %q, and must be a number", value)
	case number < s.lowest:
		return fmt.Errorf("the number is %s, and must be at least %.0f", value, s.lowest)
	case number > s.highest:
		return fmt.Errorf("the number is %s, and must be at most %.0f", value, s.highest)
	}
	return nil
}
