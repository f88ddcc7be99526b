package main

import (
	"maps"
	"slices"
	"strings"
	"unicode"
)

// speller holds Go's spelling of names, by their letters and digits in lower case.
type speller map[string]string

func newSpeller(specs ...areaSpec) speller {
	s := speller{}
	for _, spec := range specs {
		for _, word := range slices.Concat(sortedKeys(spec.Comments), spec.Words) {
			if !strings.Contains(word, ".") {
				s[strings.ToLower(word)] = word
			}
		}
	}
	return s
}

// exported turns a name such as "max-workers" or "userid" into MaxWorkers or UserID.
func (s speller) exported(name string) string {
	name = strings.ReplaceAll(strings.TrimSuffix(name, familySuffix), "+", " plus ")
	parts := strings.FieldsFunc(name, func(r rune) bool {
		return r > unicode.MaxASCII || (!unicode.IsLetter(r) && !unicode.IsDigit(r))
	})
	if whole, ok := s[strings.ToLower(strings.Join(parts, ""))]; ok {
		return whole
	}
	for i, part := range parts {
		if part == strings.ToUpper(part) {
			part = strings.ToLower(part)
		}
		if known, ok := s[strings.ToLower(part)]; ok {
			part = known
		}
		parts[i] = strings.ToUpper(part[:1]) + part[1:]
	}
	return strings.Join(parts, "")
}

// unexported turns UserID into userID, and VMID into vmid.
func unexported(name string) string {
	end := strings.IndexFunc(name, unicode.IsLower)
	if end < 0 {
		return strings.ToLower(name)
	}
	end = max(end-1, 1)
	return strings.ToLower(name[:end]) + name[end:]
}

func singular(name string) string {
	if stem, ok := strings.CutSuffix(name, "ies"); ok {
		return stem + "y"
	}
	return strings.TrimSuffix(name, "s")
}

func sortedKeys[M ~map[string]V, V any](m M) []string { return slices.Sorted(maps.Keys(m)) }

// sentenceList writes "a", "a and b" or "a, b and c".
func sentenceList(items []string) string {
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + " and " + items[len(items)-1]
}
