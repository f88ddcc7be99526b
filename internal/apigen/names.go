package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

const (
	namesFile   = "names.txt"
	namesHeader = "# Every generated name, after what it stands for. The generator adds lines, and refuses to change one.\n"
)

// names maps what a name stands for to its declaration:
//
//	access GET /access/users  ListUsers(ListUsersOptions) []User
//	access User.userid        UserID string
//	access RealmType=ldap     RealmTypeLDAP
type names map[string]string

func readNames(path string) (names, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w (run from the root of the module, or set -dir)", err)
	}
	n := names{}
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
		if line == "" || line[0] == '#' {
			continue
		}
		key, declaration, ok := strings.Cut(line, "\t")
		if !ok {
			return nil, fmt.Errorf("%s: the line %q has no tab", path, line)
		}
		n[key] = declaration
	}
	return n, nil
}

func (n names) record(a *area) {
	for _, m := range a.methods {
		n[a.name+" "+m.nameKey()] = m.declaration()
	}
	for _, s := range a.structs {
		for _, f := range s.fields {
			n[a.fieldKey(s, f)] = f.goName + " " + f.goType
		}
	}
	for _, e := range a.enums {
		for value, constant := range e.constants {
			n[a.name+" "+e.name+"="+value] = constant
		}
	}
}

// keptBy fails if a name has changed, or if one is gone and may not be.
func (n names) keptBy(now names, drop bool) error {
	var changed, gone []string
	for _, key := range sortedKeys(n) {
		switch declaration, ok := now[key]; {
		case !ok && !drop:
			gone = append(gone, fmt.Sprintf("%s (%s)", key, n[key]))
		case ok && declaration != n[key]:
			changed = append(changed, fmt.Sprintf("%s: from %s to %s", key, n[key], declaration))
		}
	}
	return errors.Join(
		listFaults("would change; give each its old name and type in the overlay, or delete its line in "+namesFile, changed),
		listFaults("would be removed; name the older schemas too, or pass -drop", gone))
}

func listFaults(what string, lines []string) error {
	const most = 40
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("%d names %s:\n  %s", len(lines), what, strings.Join(lines[:min(len(lines), most)], "\n  "))
}

func (n names) text() []byte {
	text := []byte(namesHeader)
	for _, key := range sortedKeys(n) {
		text = fmt.Appendf(text, "%s\t%s\n", key, n[key])
	}
	return text
}
