package transport

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryEndpointsPathLeadsBackToItsPattern(t *testing.T) {
	argument := regexp.MustCompile(`\{[^}]*\}`)
	patterns := strings.Fields(routePatterns)
	assert.Greater(t, len(patterns), 400)
	for _, pattern := range patterns {
		assert.Equal(t, pattern, Request{Path: argument.ReplaceAllString(pattern, "x%201")}.route())
	}
}

func TestARouteNeverHoldsAnArgument(t *testing.T) {
	for path, want := range map[string]string{
		"/nodes/pve1/storage/local/content/local:iso/a.iso":    "/nodes/{node}/storage/{storage}/content/{volume}",
		"/nodes/pve1/qemu/100/firewall/ipset/web/192.0.2.0/24": "/nodes/{node}/qemu/{vmid}/firewall/ipset/{name}/{cidr}",
		"/nodes/qemu/qemu/100/snapshot/config/config":          "/nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config",
		"/nodes/pve1/qemu/100/of-a-later-version/7":            "/nodes/{node}/qemu/{vmid}/*",
		"/unheard/of": "/*",
	} {
		assert.Equal(t, want, Request{Path: path}.route(), path)
	}
}
