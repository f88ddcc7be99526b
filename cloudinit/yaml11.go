package cloudinit

import (
	"regexp"
	"time"
)

// scalarType is what YAML 1.1, which cloud-init reads, makes of an unquoted value. The values read well in a sentence.
type scalarType string

const (
	typeText       scalarType = "text"
	typeNull       scalarType = "empty"
	typeBool       scalarType = "true or false"
	typeNumber     scalarType = "a number"
	typeOctal      scalarType = "an octal number"
	typeBase60     scalarType = "a number in base 60"
	typeDate       scalarType = "a date"
	typeUnreadable scalarType = "unreadable"
)

var (
	octalPattern  = regexp.MustCompile(`^[-+]?0[0-7_]+$`)
	base60Pattern = regexp.MustCompile(`^[-+]?([1-9][0-9_]*(:[0-5]?[0-9])+|[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*)$`)
	numberPattern = regexp.MustCompile(`^([-+]?(0|[1-9][0-9_]*|0b[01_]+|0x[0-9a-fA-F_]+|\.(inf|Inf|INF))|\.(nan|NaN|NAN)|` +
		`([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?)$`)
	datePattern = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)
	timePattern = regexp.MustCompile(
		`^(\d{4}-\d\d?-\d\d?)(?:[Tt]|[ \t]+)(\d\d?:\d\d:\d\d)(?:\.\d*)?(?:[ \t]*(?:Z|[-+]\d\d?(?::\d\d)?))?$`)
)

func wordType(s string) scalarType {
	switch s {
	case "", "~", "null", "Null", "NULL":
		return typeNull
	case "yes", "Yes", "YES", "no", "No", "NO", "on", "On", "ON", "off", "Off", "OFF",
		"true", "True", "TRUE", "false", "False", "FALSE":
		return typeBool
	case "=", "<<":
		return typeUnreadable
	}
	return typeText
}

func plainType(s string) scalarType {
	if t := wordType(s); t != typeText || !startsLikeNumber(s[0]) {
		return t
	}
	switch {
	case octalPattern.MatchString(s):
		return typeOctal
	case base60Pattern.MatchString(s):
		return typeBase60
	case numberPattern.MatchString(s):
		return typeNumber
	case datePattern.MatchString(s):
		return dateType(s + " 0:00:00")
	}
	if m := timePattern.FindStringSubmatch(s); m != nil {
		return dateType(m[1] + " " + m[2])
	}
	return typeText
}

func startsLikeNumber(c byte) bool { return c >= '0' && c <= '9' || c == '-' || c == '+' || c == '.' }

// dateType tells a date from an impossible one, which makes the reader give up on the whole document.
func dateType(s string) scalarType {
	if t, err := time.Parse("2006-1-2 15:04:05", s); err != nil || t.Year() == 0 {
		return typeUnreadable
	}
	return typeDate
}
