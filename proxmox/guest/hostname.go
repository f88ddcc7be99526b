package guest

import (
	"context"
	"fmt"
	"strings"
)

const netBIOSLength = 15

// otherHostname names the host name if the guest does not have it yet, or returns "".
func (t target) otherHostname(ctx context.Context, want string) (string, error) {
	if want = strings.TrimSpace(want); want == "" {
		return "", nil
	}
	waiting := "the host name " + want
	name, err := t.client.Agent.Hostname(ctx, t.ref)
	switch {
	case refused(err):
		return waiting, &CannotTellError{t.ref, "it has " + waiting, "its agent refuses to tell the name"}
	case err != nil:
		return waiting, err
	case sameHost(name, want):
		return "", nil
	}
	return fmt.Sprintf("%s in place of %q", waiting, name), nil
}

// sameHost compares the names up to their first dots. cloudbase-init cuts a name for NetBIOS, and puts a 0 in place of a
// hyphen at its end.
func sameHost(have, want string) bool {
	have, _, _ = strings.Cut(have, ".")
	want, _, _ = strings.Cut(want, ".")
	cut := want[:min(len(want), netBIOSLength)]
	if stem, ok := strings.CutSuffix(cut, "-"); ok {
		cut = stem + "0"
	}
	return strings.EqualFold(have, want) || strings.EqualFold(have, cut)
}
