package main

import (
	"fmt"
	"io"
	"text/tabwriter"
)

// row is one figure of pvekit's, beside the figure that it is held against.
type row struct {
	what       string
	unit       unit
	ours, base float64
	baseName   string
	target     float64 // the highest ratio that meets it; zero for a figure that is only reported
}

const limitName = "limit"

// limited is a figure that is held against a fixed limit, which may be zero.
func limited(what string, u unit, ours, limit float64) row {
	return row{what, u, ours, limit, limitName, 1}
}

// unit prints a figure that was measured in nanoseconds, bytes or pieces.
type unit struct {
	format string
	size   float64
}

var (
	seconds      = unit{"%.2f s", 1e9}
	milliseconds = unit{"%.1f ms", 1e6}
	kibibytes    = unit{"%.0f KiB", 1 << 10}
	megabytes    = unit{"%.2f MB", megabyte}
	count        = unit{"%.0f", 1}
	meanCount    = unit{"%.1f", 1}
)

func (u unit) print(figure float64) string { return fmt.Sprintf(u.format, figure/u.size) }

func (r row) ratio() float64 { return r.ours / r.base }

// missed is also true when a figure is absent, which must not pass for a good one.
func (r row) missed() bool {
	if r.baseName == limitName {
		return r.ours > r.base || (r.ours <= 0 && r.base > 0)
	}
	return r.target > 0 && (r.ours <= 0 || r.base <= 0 || r.ratio() > r.target)
}

func (r row) verdict() string {
	if r.missed() {
		return "MISSED"
	}
	return "met"
}

func (r row) comparison() string {
	if r.baseName == limitName {
		return fmt.Sprintf("\t\tat most %s\t%s", r.unit.print(r.base), r.verdict())
	}
	text := fmt.Sprintf("%s: %s\t%.3f ×\t", r.baseName, r.unit.print(r.base), r.ratio())
	if r.target == 0 {
		return text
	}
	return fmt.Sprintf("%sat most %.2f\t%s", text, r.target, r.verdict())
}

func printRows(out io.Writer, rows []row) (missed int) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	for _, r := range rows {
		fmt.Fprintf(table, "  %s\t%s\t%s\n", r.what, r.unit.print(r.ours), r.comparison())
		if r.missed() {
			missed++
		}
	}
	return missed
}
