package api

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
)

// Secret is text that is masked wherever it is printed, logged or marshalled. Its Reveal method returns the text.
// As a parameter it is also blanked in errors, should the server repeat it.
type Secret = proxmox.Password

// Extra holds the members of a reply that its type has no field for, such as those of a newer server. A later
// release may give one a field, and it then leaves Extra.
//
// Nothing is known about the values, so they are treated as secrets: only the names are printed, logged or marshalled.
type Extra map[string]json.RawMessage

// Format prints the names, for every verb.
func (e Extra) Format(state fmt.State, _ rune) { fmt.Fprint(state, e.names()) }

// LogValue returns the names.
func (e Extra) LogValue() slog.Value { return slog.AnyValue(e.names()) }

// MarshalJSON returns the names.
func (e Extra) MarshalJSON() ([]byte, error) { return json.Marshal(e.names()) }

func (e Extra) names() []string { return slices.Sorted(maps.Keys(e)) }

// LogLine is a line of a log.
type LogLine struct {
	Number int    `json:"n"` // from 1
	Text   string `json:"t"` // without its line end
}

// Sample is one point of a series of statistics, by name. "time" is its Unix time. Sizes are in bytes, and rates in
// bytes a second. A figure that was not measured is absent.
type Sample map[string]float64

// File is the content of an upload. A *bytes.Reader or a *strings.Reader is one, and [io.NewSectionReader] makes
// one of an *os.File.
type File interface {
	io.ReaderAt
	Size() int64
}
