package proxmoxtest

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// params declares a route's parameters by name. A name that ends in "[n]" stands for numbered keys.
type params map[string]param

// param is one declared parameter. It is optional until required is called.
type param struct {
	kind             string
	mandatory        bool
	minimum, maximum *float64
	maxLength        int
	enum             []string
	formatCheck      func(string) error
	regex            *regexp.Regexp
	needs            string
	slotCount        int
	version          Version
	// commaList marks a string whose repeated values are joined, not refused.
	commaList bool
	// verify replaces the checks of a single value, for a key whose grammar depends on its name or the version.
	verify func(name, value string, v Version) string
	// in84 replaces this declaration on 8.4.
	in84 *param
}

func stringParam() param { return param{kind: "string"} }
func intParam() param    { return param{kind: "integer"} }
func numberParam() param { return param{kind: "number"} }
func boolParam() param   { return param{kind: "boolean"} }
func arrayParam() param  { return param{kind: "array"} }
func listParam() param   { return param{kind: "string", commaList: true} }

func enumParam(values ...string) param { return param{kind: "string", enum: values} }

func vmidParam() param    { return intParam().between(100, 999999999).format(checkVMID) }
func nodeParam() param    { return stringParam().format(checkNodeName) }
func storageParam() param { return stringParam().format(checkStorageID) }

func (p param) required() param              { p.mandatory = true; return p }
func (p param) atLeast(n float64) param      { p.minimum = &n; return p }
func (p param) atMost(n float64) param       { p.maximum = &n; return p }
func (p param) between(lo, hi float64) param { return p.atLeast(lo).atMost(hi) }
func (p param) maxLen(n int) param           { p.maxLength = n; return p }
func (p param) requires(other string) param  { p.needs = other; return p }
func (p param) slots(n int) param            { p.slotCount = n; return p }
func (p param) only(v Version) param         { p.version = v; return p }
func (p param) on84(old param) param         { p.in84 = &old; return p }
func (p param) pattern(expression string) param {
	p.regex = regexp.MustCompile(`^(?:` + expression + `)$`)
	return p
}

// format adds a check whose error is sent as "invalid format - <text>\n".
func (p param) format(check func(string) error) param { p.formatCheck = check; return p }

// lookup finds the declaration of a key, such as net3, in one version.
func (ps params) lookup(name string, v Version) (param, bool) {
	p, ok := ps[name]
	if ok && p.slotCount > 0 {
		return param{}, false
	}
	if !ok {
		prefix := strings.TrimRight(name, "0123456789")
		n, err := strconv.Atoi(name[len(prefix):])
		p, ok = ps[prefix+"[n]"]
		ok = ok && err == nil && n < p.slotCount && prefix+strconv.Itoa(n) == name
	}
	if v == Version84 && p.in84 != nil {
		p = *p.in84
	}
	return p, ok && (p.version == "" || p.version == v)
}

// validate checks every parameter, and reports all the faults at once.
func (ps params) validate(values map[string][]string, v Version) error {
	faults := map[string]string{}
	for name, p := range ps {
		if !p.mandatory || values[name] != nil {
			continue
		}
		if p, ok := ps.lookup(name, v); ok && p.mandatory {
			faults[name] = "property is missing and it is not optional"
		}
	}
	for name, list := range values {
		p, ok := ps.lookup(name, v)
		if !ok {
			faults[name] = "property is not defined in schema and the schema does not allow additional properties"
			continue
		}
		if p.commaList && len(list) > 1 {
			list = []string{strings.Join(list, ",")}
			values[name] = list
		}
		fault := p.checkAll(list)
		if p.verify != nil && len(list) == 1 {
			fault = p.verify(name, list[0], v)
		}
		if fault != "" {
			faults[name] = fault
		}
		if p.needs != "" && values[p.needs] == nil {
			faults[p.needs] = missingCompanion(name, v)
		}
	}
	if len(faults) > 0 {
		return badParams(faults)
	}
	return nil
}

func missingCompanion(name string, v Version) string {
	if v == Version84 {
		return fmt.Sprintf("missing property - '%s' requires this property", name)
	}
	return fmt.Sprintf("missing property required by '%s'", name)
}

func (p param) checkAll(list []string) string {
	if len(list) > 1 && p.kind != "array" {
		return fmt.Sprintf("type check ('%s') failed - got ARRAY", p.kind)
	}
	for _, value := range list {
		if fault := p.check(value); fault != "" {
			return fault
		}
	}
	return ""
}

// check returns the server's complaint about a value, or nothing.
func (p param) check(value string) string {
	return qmconf.Limits{
		Kind: qmconf.Kind(p.kind), Min: p.minimum, Max: p.maximum, MaxLen: p.maxLength,
		Pattern: p.regex, Enum: p.enum, Format: p.formatCheck,
	}.Check(value)
}

var (
	vmidText      = regexp.MustCompile(`^[1-9][0-9]{2,8}$`)
	nodeNameText  = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?$`)
	storageIDText = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_.-]*[a-zA-Z0-9]$`)
)

func checkVMID(value string) error {
	if !vmidText.MatchString(value) {
		return errors.New("value does not look like a valid VM ID")
	}
	return nil
}

func checkNodeName(value string) error {
	if !nodeNameText.MatchString(value) {
		return errors.New("value does not look like a valid node name")
	}
	return nil
}

func checkStorageID(value string) error {
	if !storageIDText.MatchString(value) {
		return fmt.Errorf("storage ID '%s' contains illegal characters", value)
	}
	return nil
}

// splitList splits a list parameter at commas, semicolons and blanks.
func splitList(list string) []string { return qmconf.Split(list) }
