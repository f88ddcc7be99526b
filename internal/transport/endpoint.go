package transport

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	defaultPort = "8006"
	apiRoot     = "/api2/json"
)

var apiSuffix = regexp.MustCompile(`(?i)/+(api2(/+(json|extjs|html))?/*)?$`)

// Trim removes what comes along when a value is pasted or read from a file: blanks, line ends and a byte-order mark.
func Trim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' })
}

func parseEndpoints(list string) ([]*url.URL, error) {
	var urls []*url.URL
	for text := range strings.SplitSeq(list, ",") {
		if Trim(text) == "" {
			continue
		}
		u, err := ParseEndpoint(text)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(urls, func(v *url.URL) bool { return *v == *u }) {
			urls = append(urls, u)
		}
	}
	if len(urls) == 0 {
		return nil, errors.New("no endpoint: give one such as https://pve.example.com:8006")
	}
	return urls, nil
}

// ParseEndpoint reads an address as people write it, and returns its scheme, host and the path above /api2/json.
// Without a scheme the port defaults to 8006; a URL without a port means what it means in a browser.
func ParseEndpoint(text string) (*url.URL, error) {
	// The web interface keeps its state in the fragment, with escapes that are not a URL's.
	text, _, _ = strings.Cut(Trim(text), "#")
	if strings.Contains(text, "@") {
		return nil, errors.New("an endpoint must not hold credentials: use WithToken or WithPassword")
	}
	text, _, _ = strings.Cut(text, "?")
	full, bare := text, !strings.Contains(text, "://")
	if addr, err := netip.ParseAddr(text); err == nil && addr.Is6() {
		full = "[" + strings.Replace(text, "%", "%25", 1) + "]"
	}
	if bare {
		full = "https://" + full
	}
	u, err := url.Parse(full)
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" || !validPort(u) {
		return nil, fmt.Errorf("endpoint %q is not an address such as https://pve.example.com:8006", text)
	}
	host := strings.ToLower(u.Host)
	if bare && u.Port() == "" {
		host = net.JoinHostPort(strings.ToLower(u.Hostname()), defaultPort)
	}
	return &url.URL{Scheme: u.Scheme, Host: host, Path: apiSuffix.ReplaceAllString(u.Path, "")}, nil
}

func validPort(u *url.URL) bool {
	n, err := strconv.ParseUint(u.Port(), 10, 16)
	return err == nil && n > 0 || u.Port() == "" && !strings.HasSuffix(u.Host, ":")
}
