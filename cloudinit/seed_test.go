package cloudinit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

func TestSnippetsNameEveryPartInCicustom(t *testing.T) {
	seed := fullSeed(t)
	files, cicustom, err := seed.Snippets("nfs", "web-1")
	require.NoError(t, err)
	assert.Equal(t, "meta=nfs:snippets/web-1-meta.yaml,network=nfs:snippets/web-1-network.yaml,"+
		"user=nfs:snippets/web-1-user.yaml,vendor=nfs:snippets/web-1-vendor.yaml", cicustom)
	assert.Equal(t, []cloudinit.Snippet{
		{Volume: "nfs:snippets/web-1-meta.yaml", Data: seed.MetaData}, {Volume: "nfs:snippets/web-1-network.yaml", Data: seed.NetworkConfig},
		{Volume: "nfs:snippets/web-1-user.yaml", Data: seed.UserData}, {Volume: "nfs:snippets/web-1-vendor.yaml", Data: seed.VendorData},
	}, files)
}

func TestSnippetsRefuseWhatWouldFailTheStart(t *testing.T) {
	limit := make([]byte, 1<<20)
	_, _, err := cloudinit.Seed{UserData: limit, MetaData: limit, VendorData: limit}.Snippets("local", "a")
	require.NoError(t, err)
	_, _, err = cloudinit.Seed{UserData: append(limit, 0), MetaData: limit, VendorData: limit}.Snippets("local", "a")
	assert.Equal(t, []string{"user-data", "seed"}, badFields(err))
}

func TestSnippetNamesStayText(t *testing.T) {
	for _, name := range []string{"", "../a", "a/b", "a,user=b", "a:b", "a\nb", ".a"} {
		_, _, err := cloudinit.Seed{}.Snippets(name, name)
		assert.Equal(t, []string{"storage", "prefix"}, badFields(err), name)
	}
}
