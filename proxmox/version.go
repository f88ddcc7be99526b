package proxmox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Version is a release of Proxmox VE, such as 9.1.1.
type Version struct {
	Major, Minor, Patch int // 9, 1 and 2 in 9.1.2
}

// String returns the three numbers with dots.
func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

// AtLeast reports whether v is major.minor or later.
func (v Version) AtLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

// Version returns the version of the node that answers. During an upgrade, other nodes may differ.
func (c *Client) Version(ctx context.Context) (Version, error) {
	reply, err := get[versionReply](ctx, c, pathOf("version"), nil)
	return Version(reply), err
}

func (c *Client) cachedVersion(ctx context.Context) (Version, error) {
	return c.version.get(ctx, struct{}{}, 5*time.Minute, func() (Version, error) { return c.Version(ctx) })
}

type versionReply Version

func (v *versionReply) UnmarshalJSON(data []byte) error {
	var reply struct{ Version, Release flexString }
	if err := json.Unmarshal(data, &reply); err != nil {
		return err
	}
	parsed, ok := parseVersion(string(cmp.Or(reply.Version, reply.Release)))
	*v = versionReply(parsed)
	if !ok {
		return errors.New("it holds no version")
	}
	return nil
}

// parseVersion reads 9.1.1, 7.4-3 and 9.0.0~8.
func parseVersion(text string) (v Version, ok bool) {
	var separator rune
	n, _ := fmt.Sscanf(text, "%d.%d%c%d", &v.Major, &v.Minor, &separator, &v.Patch)
	return v, n > 0
}
