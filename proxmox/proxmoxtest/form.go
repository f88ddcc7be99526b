package proxmoxtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// decodeForm reads a form as Proxmox does: a semicolon ends a pair, and a second equals sign ends the value.
func decodeForm(form string) map[string][]string {
	values := map[string][]string{}
	for pair := range strings.FieldsFuncSeq(form, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, defined := strings.Cut(pair, "=")
		value, _, _ = strings.Cut(value, "=")
		if name = unescape(name, url.QueryUnescape); defined {
			values[name] = append(values[name], unescape(value, url.QueryUnescape))
		} else {
			values[name] = []string{}
		}
	}
	return values
}

// unescape keeps text whose escapes are broken.
func unescape(text string, decode func(string) (string, error)) string {
	decoded, _ := decode(text)
	return cmp.Or(decoded, text)
}

func decodeBody(contentType string, body []byte) (map[string][]string, error) {
	if contentType != "application/json" {
		return decodeForm(string(body)), nil
	}
	var fields object
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil {
		return nil, err
	}
	values := map[string][]string{}
	for name, field := range fields {
		values[name] = jsonTexts(field)
	}
	return values, nil
}

func jsonTexts(value any) []string {
	texts := []string{}
	switch value := value.(type) {
	case nil:
	case bool:
		texts = append(texts, strconv.Itoa(flag(value)))
	case []any:
		for _, item := range value {
			texts = append(texts, jsonTexts(item)...)
		}
	case object:
		texts = append(texts, "HASH")
	default:
		texts = append(texts, fmt.Sprint(value))
	}
	return texts
}

// parseContentType leaves quotes on the boundary, as the real server does.
func parseContentType(header string) (kind, boundary string) {
	for i, part := range strings.FieldsFunc(header, func(r rune) bool { return r == ';' || r == ',' }) {
		name, value, _ := strings.Cut(part, "=")
		if i == 0 {
			kind = strings.TrimSpace(part)
		} else if strings.TrimSpace(name) == "boundary" {
			return kind, strings.TrimSpace(value)
		}
	}
	return kind, ""
}
