package replay

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// generated matches the values that a server makes up: the middle of a UPID, a UUID, a MAC, a digest or spool name, the
// time in a backup's name.
var generated = regexp.MustCompile(`[0-9A-F]{8}:[0-9A-F]{8}:[0-9A-F]{8}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|` +
	`(?i:BC:24:11(?::[0-9A-F]{2}){3})|\b[0-9a-f]{32,64}\b|\d{4}(?:_\d\d){2}-\d\d(?:_\d\d){2}`)

// unstable matches text that depends on the clock, on chance or on the build of the software.
var unstable = regexp.MustCompile(`creation-qemu=[\d.]+,ctime=\d+|^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|duration [\d:]+|` +
	`(?:10\.99|127\.0)\.0\.|vzdumptmp\d+|tmp_dwnl\.\d+`)

// figures are compared by their JSON type alone: measurements, times, secrets and facts about the host.
var figures = strings.Fields(`used used_fraction avail available free cpu mem memhost disk uptime pid pstart starttime
	endtime ctime snaptime loadavg cpuinfo rootfs kversion current-kernel ssl_fingerprint ticket CSRFPreventionToken`)

// bindings pairs each made-up value of the recording with the simulator's, so that one that the real server kept, such
// as a MAC or a digest, must be kept, and one that it changed must change.
type bindings struct{ actual, recorded map[string]string }

func newBindings() *bindings { return &bindings{map[string]string{}, map[string]string{}} }

// translate puts the simulator's values into a recorded request.
func (b *bindings) translate(text string) string {
	if strings.Contains(text, "UPID%3A") {
		start := strings.Index(text, "UPID%3A")
		end := strings.LastIndex(text, "/")
		upid, _ := url.QueryUnescape(text[start:end])
		return text[:start] + url.QueryEscape(b.translate(upid)) + text[end:]
	}
	return generated.ReplaceAllStringFunc(text, func(value string) string { return cmp.Or(b.actual[value], value) })
}

func (b *bindings) sameText(want, got string) bool {
	shape := func(text string) string { return generated.ReplaceAllString(unstable.ReplaceAllString(text, "~"), "#") }
	if shape(want) != shape(got) {
		return false
	}
	gotValues := generated.FindAllString(got, -1)
	for i, recorded := range generated.FindAllString(want, -1) {
		actual := gotValues[i]
		if cmp.Or(b.actual[recorded], actual) != actual || cmp.Or(b.recorded[actual], recorded) != recorded {
			return false
		}
		b.actual[recorded], b.recorded[actual] = actual, recorded
	}
	return true
}

func (p *player) compare(e exchange, a answer) (differences []string) {
	if e.Status != a.status || !p.sameText(e.Reason, a.reason) {
		return []string{fmt.Sprintf("want %d %q, got %d %q %.300s", e.Status, e.Reason, a.status, a.reason, text(a.body))}
	}
	if e.Connection != "" && e.Connection != a.connection {
		differences = append(differences, fmt.Sprintf("Connection: want %q, got %q", e.Connection, a.connection))
	}
	// The real server's waits of 3, 5 and 10 s are behaviour. Shorter times are its speed.
	if e.Status != 200 && e.Seconds >= 3 && !strings.Contains(e.Wire, "pause") && math.Abs(a.took.Seconds()-e.Seconds) > 0.5 {
		differences = append(differences, fmt.Sprintf("took %v, not %v s", a.took, e.Seconds))
	}
	want, got := e.Body, a.body
	switch {
	case p.comparesEverything():
	case e.Status == 200 && !strings.HasSuffix(e.Path, "/config") && !strings.Contains(e.Path, "/tasks") &&
		fmt.Sprintf("%T", field(want, "data")) != "string":
		p.diff("", want, got) // only to learn digests
		return differences
	case field(field(want, "errors"), "checksum-algorithm") != nil:
		want = map[string]any{"checksum-algorithm": "missing property - 'checksum' requires this property"}
		got = field(got, "errors")
	case strings.HasSuffix(e.Path, "/log") && e.Note == "unknown task": // 8.4 sends the row without its list
		got = map[string]any{"data": []any{field(got, "data")}}
	}
	switch {
	case strings.HasSuffix(e.Path, "/log") && !strings.Contains(e.Path, ":img"):
		want, got = lastLine(want), lastLine(got) // the rest is the output of QEMU's tools
	case strings.HasSuffix(e.Path, "/tasks") && e.Form["since"] == nil:
		want, got = field(want, "data"), field(got, "data") // the total counts earlier scenarios
	}
	return append(differences, p.diff("", want, got)...)
}

func field(object any, name string) any {
	fields, _ := object.(map[string]any)
	return fields[name]
}

func lastLine(body any) any {
	if rows, _ := field(body, "data").([]any); len(rows) > 0 {
		return field(rows[len(rows)-1], "t")
	}
	return nil
}

func text(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func (b *bindings) diff(at string, want, got any) []string {
	mismatch := []string{fmt.Sprintf("%s: want %.300s, got %.300s", at, text(want), text(got))}
	if fmt.Sprintf("%T", want) != fmt.Sprintf("%T", got) {
		return mismatch
	}
	switch want := want.(type) {
	case map[string]any:
		return b.diffObjects(at, want, got.(map[string]any))
	case []any:
		return b.diffLists(at, want, got.([]any))
	case string:
		if !b.sameText(want, got.(string)) {
			return mismatch
		}
	default:
		if want != got {
			return mismatch
		}
	}
	return nil
}

func (b *bindings) diffObjects(at string, want, got map[string]any) (differences []string) {
	both := maps.Clone(want)
	maps.Copy(both, got)
	delete(both, "cgroup-mode") // left out of the recordings
	for _, name := range slices.Sorted(maps.Keys(both)) {
		w, wanted := want[name]
		g, present := got[name]
		switch {
		case !present:
			differences = append(differences, fmt.Sprintf("%s.%s is missing: %.200s", at, name, text(w)))
		case !wanted:
			differences = append(differences, fmt.Sprintf("%s.%s is extra: %.200s", at, name, text(g)))
		case isFigure(name, want) && fmt.Sprintf("%T", w) == fmt.Sprintf("%T", g):
		case name == "content":
			differences = append(differences, b.diff(at+"."+name, sortedList(w), sortedList(g))...)
		default:
			differences = append(differences, b.diff(at+"."+name, w, g)...)
		}
	}
	return differences
}

func isFigure(name string, in map[string]any) bool {
	if _, isText := in[name].(string); isText && name == "cpu" { // in a config it is the processor type
		return false
	}
	if name == "size" && (in["content"] == "backup" || in["protected"] != nil) { // a stand-in wrote the recorded archives
		return true
	}
	if in[name] == "<SECRET>" {
		return true
	}
	return slices.Contains(figures, name) || name == "maxdisk" && in["type"] == "node" || in[name] == "<TOKEN-SECRET>"
}

func sortedList(value any) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(fmt.Sprint(value), ",")), ",")
}

// diffLists pairs rows by what identifies them, since the real server lists them in the order of a hash.
func (b *bindings) diffLists(at string, want, got []any) (differences []string) {
	identity := func(row any) string {
		if upid, isTask := field(row, "upid").(string); isTask { // one whose UPID was never returned has no identity
			if id := generated.FindString(upid); b.actual[id] != "" || b.recorded[id] != "" {
				return b.translate(upid)
			}
			return ""
		}
		if grantee := field(row, "ugid"); grantee != nil {
			return fmt.Sprint(field(row, "path"), grantee, field(row, "roleid"))
		}
		for _, name := range []string{"volid", "key", "id", "storage", "vmid", "roleid", "tokenid"} {
			if value := field(row, name); value != nil {
				return generated.ReplaceAllString(fmt.Sprint(value), "#")
			}
		}
		return ""
	}
	identities := func(rows []any) (names []string) {
		slices.SortStableFunc(rows, func(x, y any) int { return cmp.Compare(identity(x), identity(y)) })
		for _, row := range rows {
			names = append(names, cmp.Or(identity(row), "row"))
		}
		return names
	}
	want = slices.Clone(want)
	names := identities(want)
	if others := identities(got); !slices.Equal(names, others) {
		return []string{fmt.Sprintf("%s: want rows %v, got %v", at, names, others)}
	}
	for i := range want {
		differences = append(differences, b.diff(at+"["+names[i]+"]", want[i], got[i])...)
	}
	return differences
}
