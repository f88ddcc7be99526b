package qemuconf

import (
	"maps"
	"slices"
	"strings"
)

// longestKey bounds the work for text that is no key at all.
const longestKey = 40

// Suggest returns the key that was probably meant, such as "onboot" for "on_boot", or "" if none is close.
func Suggest(key string) string {
	if KnownKey(key) {
		return key
	}
	if len(key) > longestKey {
		return ""
	}
	typed := withoutSeparators(key)
	number := typed[len(strings.TrimRight(typed, "0123456789")):]
	candidates := slices.Sorted(maps.Keys(settings))
	for _, prefix := range slices.Sorted(maps.Keys(families)) {
		switch {
		case number == "":
			candidates = append(candidates, prefix+"0")
		case KnownKey(prefix + number):
			candidates = append(candidates, prefix+number)
		case prefix+number == typed:
			return "" // only the number is wrong, and another device is no cure
		}
	}
	return Closest(key, candidates)
}

// Closest returns the candidate that was probably meant, or "" if none is close. Case and separators do not count.
func Closest(text string, candidates []string) string {
	if len(text) > longestKey {
		return ""
	}
	typed := withoutSeparators(text)
	best, limit := "", min(2, len(typed)/3)
	for _, candidate := range candidates {
		if d := distance(typed, withoutSeparators(candidate)); d <= limit {
			best, limit = candidate, d-1
		}
	}
	return best
}

func withoutSeparators(key string) string {
	return strings.NewReplacer("_", "", "-", "", " ", "").Replace(strings.ToLower(key))
}

// distance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-2][j-2], d[i-1][j], d[i][j-1])
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
