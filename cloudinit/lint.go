package cloudinit

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// Severity is how much a [Finding] matters.
type Severity string

// The severities.
const (
	// SeverityError means that the guest would ignore the data, or not do what it says.
	SeverityError Severity = "error"
	// SeverityWarning means that the data probably holds a mistake, or will stop working in a later cloud-init.
	SeverityWarning Severity = "warning"
)

// Finding is one thing that [Lint] found. It may name a key, and never quotes a value.
type Finding struct {
	// Severity says how bad it is.
	Severity Severity
	// Part counts the parts of a MIME message from 1, and is 0 for anything else.
	Part int
	// Line counts from 1, within the part and after decompression. It is 0 when no line is to blame.
	Line int
	// Message says what is wrong, and Suggestion what to do.
	Message, Suggestion string
}

// String returns the finding as a sentence.
func (f Finding) String() string {
	s := string(f.Severity) + ": "
	if f.Part > 0 {
		s += fmt.Sprintf("part %d: ", f.Part)
	}
	if f.Line > 0 {
		s += fmt.Sprintf("line %d: ", f.Line)
	}
	s += f.Message
	if f.Suggestion != "" {
		s += "; " + f.Suggestion
	}
	return s
}

const maxFindings = 100

// Lint returns the mistakes in user-data that cloud-init would pass over in silence or report only inside the guest,
// in order of place. It looks inside gzip, MIME and jinja templates, and has nothing to say of valid scripts, Ignition
// or Talos configs. It checks headers, YAML, key names and commonly misread values, not cloud-init's whole schema.
//
// Input beyond 4 MiB after decompression, 64 levels of nesting or 100,000 entries of lists and maps, or an alias
// bomb, gets one error. At most 100 warnings and 100 errors are returned.
func Lint(userData []byte) []Finding {
	var l linter
	l.userData(userData)
	slices.SortStableFunc(l.findings, func(a, b Finding) int { return cmp.Or(a.Part-b.Part, a.Line-b.Line) })
	return l.findings
}

type linter struct {
	reader           OS
	findings         []Finding
	errors, warnings int
	dropped          *Finding // the first reason why cloud-init would ignore a whole document
	checked          map[use]bool
	partNumber       int
	entries          int  // of the lists and maps in the parts so far
	branches         bool // the document is a template with statements, so not all of its lines are there at once
}

func (l *linter) report(count *int, severity Severity, line int, message, suggestion string) {
	f := Finding{severity, l.partNumber, line, message, suggestion}
	if *count++; *count <= maxFindings && !slices.Contains(l.findings, f) {
		l.findings = append(l.findings, f)
	}
}

// use is one way in which a value is read.
type use struct {
	value *yaml.Node
	as    string
}

// repeated reports whether an alias has led to the same check before, so that the work follows the document's length.
func (l *linter) repeated(value *yaml.Node, as string) bool {
	if value.Anchor == "" {
		return false
	}
	if l.checked == nil {
		l.checked = map[use]bool{}
	}
	seen := l.checked[use{value, as}]
	l.checked[use{value, as}] = true
	return seen
}

func (l *linter) warn(line int, message, suggestion string) {
	l.report(&l.warnings, SeverityWarning, line, message, suggestion)
}

func (l *linter) fail(line int, message, suggestion string) {
	l.report(&l.errors, SeverityError, line, message, suggestion)
}

func (l *linter) drop(line int, message, suggestion string) {
	message = strings.Replace(message, soDropped, ", so "+l.reader.title()+" ignores everything", 1)
	l.fail(line, message, suggestion)
	if l.dropped == nil {
		l.dropped = &Finding{SeverityError, l.partNumber, line, message, suggestion}
	}
}

const (
	useConfigHeader = `make the first line exactly "#cloud-config"`
	useJinjaHeader  = `make the first line exactly "` + jinjaHeader + `"`
)

func (l *linter) userData(data []byte) {
	data, err := gunzip(data, maxUserDataBytes)
	if err != nil {
		l.drop(0, "the user-data "+err.Error(), "compress it again")
		return
	}
	data = l.withoutMark(data)
	f := detect(data)
	switch {
	case f == formatIgnition || f == formatTalos || f == formatForeign:
	case len(data) > maxUserDataBytes && f != formatScript && f != formatOtherPart:
		l.drop(0, "the user-data "+tooLarge, "let the guest download large files")
	case f == formatMIME:
		l.mime(data)
	default:
		if f != formatUnknown && readAsMIME(data) && !isASCII(data) {
			l.drop(lineAt(data, bytes.Index(bytes.ToLower(window(data)), []byte("mime-version:"))),
				`"MIME-Version:" in the first 4096 bytes makes cloud-init read this as MIME, and lose its non-ASCII text`,
				"encode that text as base64, or move it further down")
		}
		l.part(part{media: mediaPlain, body: data})
	}
}

func (l *linter) withoutMark(data []byte) []byte {
	data, found := bytes.CutPrefix(data, []byte(byteOrderMark))
	if found && detect(data) != formatTalos && detect(data) != formatForeign {
		l.drop(1, "a byte-order mark hides the first line, so the guest ignores everything",
			"save the file as UTF-8 without a byte-order mark")
	}
	return data
}

func lineAt(data []byte, offset int) int {
	return 1 + bytes.Count(data[:min(max(offset, 0), len(data))], []byte("\n"))
}

func (l *linter) mime(data []byte) {
	if !readAsMIME(data) {
		l.drop(1, "the first 4096 bytes have no MIME-Version header"+soDropped, `add "MIME-Version: 1.0"`)
	} else if unicode.IsSpace(rune(data[0])) {
		l.drop(1, "a blank comes before the MIME headers"+soDropped, "remove it")
	}
	parts, err := readMIME(data)
	if err != nil {
		l.drop(0, "the user-data "+err.Error(), `build it with "cloud-init devel make-mime"`)
	}
	for i, p := range parts {
		l.partNumber = i + 1
		if f := p.format(); p.raw && !isASCII(p.body) && (f == formatConfig || f == formatJinja) {
			l.drop(0, "the part holds raw non-ASCII text, which cloud-init drops or garbles", "encode the part as base64")
		}
		if p.media != mediaConfig { // there the label decides, and YAML skips the mark
			p.body = l.withoutMark(p.body)
		}
		l.part(p)
		if l.entries > maxEntries {
			return
		}
	}
}

// part checks one document, and returns its top-level map if it is a cloud-config that can be read.
func (l *linter) part(p part) *yaml.Node {
	switch p.format() {
	case formatConfig:
		l.misplacedTemplate(p.body)
		return l.cloudConfig(p.body)
	case formatJinja:
		return l.template(p.body)
	case formatUnknown:
		l.headerless(p.body)
	}
	return nil
}

var (
	templateLine   = regexp.MustCompile(`(?i)^(\s*(?:#|---).*\n)*?\s*(##\s*template:\s*jinja)`)
	misspeltHeader = regexp.MustCompile(`(?im)^[\t\pZ\p{Cf}#]*(cloud[_ \p{Pd}]?config|template\pZ*:\pZ*jinja)\b`)
	topLevelKey    = regexp.MustCompile(`(?m)^[\t {]*"?([a-z_-]+)"?:`)
)

func (l *linter) misplacedTemplate(data []byte) {
	if at := templateLine.FindSubmatchIndex(window(data)); at != nil {
		l.drop(lineAt(data, at[4]), "this template is taken for a plain cloud-config, and is not rendered",
			useJinjaHeader+", and in MIME label the part text/jinja2")
	}
}

// headerless explains why cloud-init ignores data that has no header it knows.
func (l *linter) headerless(data []byte) {
	header := misspeltHeader.FindIndex(window(data))
	switch {
	case isUTF16(string(window(data))):
		l.drop(1, "the file is UTF-16"+soDropped, "save it as UTF-8 without a byte-order mark")
	case isBase64(data):
		l.drop(1, "the user-data is base64, which a NoCloud seed does not decode", "decode it first")
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")):
		l.drop(1, "a Markdown fence hides the header"+soDropped, "remove the lines of backticks")
	case header != nil:
		suggestion := useConfigHeader
		if bytes.Contains(bytes.ToLower(data[header[0]:header[1]]), []byte("jinja")) {
			suggestion = useJinjaHeader
		}
		l.drop(lineAt(data, header[0]), "the header is misspelt or not on the first line"+soDropped, suggestion)
	case hasConfigKey(data):
		l.drop(1, "the header is missing"+soDropped, useConfigHeader)
	case !json.Valid(data):
		l.warn(1, "the user-data is "+string(formatUnknown)+", so cloud-init ignores it",
			useConfigHeader+`, or "#!/bin/sh" for a script`)
	}
}

// isBase64 reports whether data is user-data that is still encoded, as for other clouds' APIs.
func isBase64(data []byte) bool {
	decoded, err := base64.StdEncoding.AppendDecode(nil, bytes.TrimSpace(data))
	return err == nil && (detect(decoded) != formatUnknown || bytes.HasPrefix(decoded, []byte(gzipMagic)))
}

func hasConfigKey(data []byte) bool {
	return slices.ContainsFunc(topLevelKey.FindAllSubmatch(window(data), -1), func(m [][]byte) bool {
		return string(m[1]) != "version" && slices.Contains(strings.Fields(configKeys), string(m[1]))
	})
}
