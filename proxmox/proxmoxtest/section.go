package proxmoxtest

import (
	"crypto/sha1"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// section is one entry of a file in the cluster's file system, such as an HA group.
type section map[string]string

// take copies the named parameters. Text is stored on one line, without the blanks around it.
func (s section) take(r *request, names ...string) section {
	for _, name := range names {
		if value := strings.TrimSpace(r.text(name)); value != "" {
			s[name] = value
		} else if r.has(name) {
			delete(s, name)
		}
	}
	return s
}

// edited returns a copy with the request's changes and deletions.
func (s section) edited(r *request, required, optional []string) (section, error) {
	next := maps.Clone(s).take(r, slices.Concat(required, optional)...)
	for _, name := range splitList(r.text("delete")) {
		switch {
		case slices.Contains(required, name):
			return nil, failf("unable to delete required option '%s'", name)
		case !slices.Contains(optional, name):
			return nil, failf("no such option '%s'", name)
		}
		delete(next, name)
	}
	return next, nil
}

// reply renders the section, with the named keys as numbers.
func (s section) reply(digest string, numbers ...string) object {
	o := object{"digest": digest}
	for key, value := range s {
		o[key] = value
		if slices.Contains(numbers, key) {
			o[key], _ = strconv.Atoi(value)
		}
	}
	return o
}

// digestOf relies on fmt printing maps in the order of their keys.
func digestOf(content any) string { return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, content))) }

func checkUnmodified(r *request, digest string) error {
	if given := r.text("digest"); given != "" && given != digest {
		return failf("detected modified configuration - file changed by other user? Try again.")
	}
	return nil
}

// underClusterLock runs change under a lock of the cluster's file system, and puts prefix before its failure.
func underClusterLock(r *request, lock, prefix string, change func() error) (any, error) {
	release, err := r.lockCluster(lock)
	if err == nil {
		defer release()
		err = change()
	}
	if err != nil && prefix != "" {
		return nil, failf("%s: %v", prefix, err)
	}
	return nil, err
}

var sectionIDText = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_-]+$`)

func sectionIDParam() param {
	return stringParam().format(func(id string) error {
		if !sectionIDText.MatchString(id) {
			return fmt.Errorf("invalid configuration ID '%s'", id)
		}
		return nil
	})
}

func withParams(base, more params) params {
	all := maps.Clone(base)
	maps.Copy(all, more)
	return all
}
