package proxmoxtest

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// apiError is a failure as Proxmox raises it. Any other error from a handler is sent as a 500.
type apiError struct {
	status int
	// message is the whole text, which as a rule ends in a newline. Its first line is the reason phrase.
	message string
	fields  map[string]string
}

// Error gives the text as a task's log shows it.
func (e *apiError) Error() string {
	if len(e.fields) == 0 {
		return strings.TrimSuffix(e.message, "\n")
	}
	text := fmt.Sprintf("%d %s", e.status, e.message)
	for _, name := range slices.Sorted(maps.Keys(e.fields)) {
		text += name + ": " + strings.TrimSuffix(e.fields[name], "\n") + "\n"
	}
	return strings.TrimSuffix(text, "\n")
}

// failf is a handler's or a task's plain failure: a 500. The format has no final newline.
func failf(format string, args ...any) error {
	return statusf(http.StatusInternalServerError, format, args...)
}

func statusf(status int, format string, args ...any) error {
	return &apiError{status: status, message: fmt.Sprintf(format, args...) + "\n"}
}

// badParam is a 400 for one parameter. Its text is sent as it is, with or without a final newline.
func badParam(name, format string, args ...any) error {
	return badParams(map[string]string{name: fmt.Sprintf(format, args...)})
}

func badParams(fields map[string]string) error {
	return &apiError{status: http.StatusBadRequest, message: "Parameter verification failed.\n", fields: fields}
}

// deniedf is a 403 with the detail in brackets, or with none when the format is empty.
func deniedf(format string, args ...any) error {
	if format == "" {
		return statusf(http.StatusForbidden, "Permission check failed")
	}
	return statusf(http.StatusForbidden, "Permission check failed (%s)", fmt.Sprintf(format, args...))
}
