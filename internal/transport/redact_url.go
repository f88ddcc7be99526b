package transport

import (
	"regexp"
	"strings"
)

const redacted = "[redacted]"

var (
	// wget also prints where it is redirected to, which may be a path alone.
	urlInText   = regexp.MustCompile(`(?i)\b(?:https?|ftps?)://\S*[^\s'":]|Location: /\S*`)
	hostAndPort = regexp.MustCompile(`^(\[[^]]*\]|[^:]*)(:\d*)?$`)
)

// RedactURL returns a URL without its user, password, query and fragment. The URL need not be a valid one.
func RedactURL(url string) string {
	start := 0
	if i := strings.Index(url, "://"); i >= 0 && !strings.ContainsAny(url[:i], "?#@") {
		start = i + len("://")
	}
	scheme, rest := url[:start], url[start:]
	end := strings.IndexAny(rest+"/", "/?#")
	if at := strings.LastIndexByte(rest[:end], '@'); at >= 0 {
		scheme += redacted + "@"
		rest, end = rest[at+1:], end-at-1
	}
	if !hostAndPort.MatchString(rest[:end]) { // a password with a raw "/", "?" or "#" in it
		return url[:start] + redacted
	}
	if i := strings.IndexAny(rest, "?#"); i >= 0 {
		rest = rest[:i+1] + redacted
	}
	return scheme + rest
}

// RedactURLs applies [RedactURL] to every URL in a text. It needs no knowledge of the request that named the URL, and
// so works for a task that another process started.
func RedactURLs(text string) string {
	if !strings.Contains(text, "://") && !strings.Contains(text, "Location: /") {
		return text
	}
	return urlInText.ReplaceAllStringFunc(text, func(url string) string {
		if path, relative := strings.CutPrefix(url, "Location: "); relative {
			return "Location: " + RedactURL(path)
		}
		return RedactURL(url)
	})
}
