package propstr_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/propstr"
)

func pairs(s string) (all [][2]string) {
	for key, value := range propstr.All(s) {
		all = append(all, [2]string{key, value})
	}
	return all
}

func TestAllSplitsAtTheFirstEqualsAndTrimsNothing(t *testing.T) {
	assert.Equal(t, [][2]string{{"", "a"}, {"sku", "YQ=="}, {" b", " c"}, {"d", ""}}, pairs("a,, ,sku=YQ==, b= c,d="))
}

func TestGetFindsTheDefaultKeyInBothSpellings(t *testing.T) {
	for _, s := range []string{"1,type=isa", "type=isa,1", "enabled=1", " ,1"} {
		value, ok := propstr.Get(s, "enabled", "enabled")
		assert.True(t, ok, s)
		assert.Equal(t, "1", value, s)
	}
	for _, s := range []string{"", " ", "1", "Type=isa", "subtype=isa"} {
		_, ok := propstr.Get(s, "type", "enabled")
		assert.False(t, ok, s)
	}
}

func TestSetChangesOnlyItsKey(t *testing.T) {
	for _, c := range []struct{ s, key, value, want string }{
		{"v,,b=on,a=1", "b", "0", "v,,b=0,a=1"},
		{"v,b=on", "a", "1", "v,b=on,a=1"},
		{"a=1,v,a=2,b=3", "a", "4", "a=4,v,b=3"},
		{" ", "a", "1", "a=1"},
		{"a=1", "file", "w", "w,a=1"},
		{"a=1,v", "file", "w", "a=1,w"},
		{"file=v", "file", "w", "file=w"},
		{"v", "file", "x=y", "file=x=y"},
	} {
		got, err := propstr.Set(c.s, c.key, c.value, "file")
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}

func TestSetRefusesWhatWouldNotStayText(t *testing.T) {
	for _, c := range [][2]string{{"a", "secret,b=1"}, {"a", "secret\nb: 1"}, {"a", ""}, {"a", " "}, {"", "1"}, {"a=b", "1"}} {
		_, err := propstr.Set("v", c[0], c[1], "file")
		require.Error(t, err, c)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestDeleteRemovesEveryPartWithTheKey(t *testing.T) {
	assert.Equal(t, "v,,b=2", propstr.Delete("a=1,v,,b=2,a=3", "a", "file"))
	assert.Equal(t, "b=2", propstr.Delete("v,b=2", "file", "file"))
	assert.Empty(t, propstr.Delete("b=2", "b", ""))
}

func TestBoolReadsProxmoxSpellings(t *testing.T) {
	for text, want := range map[string]bool{"1": true, "ON": true, "Yes": true, "true": true, "0": false, "off": false, "nO": false, "FALSE": false} {
		got, ok := propstr.Bool(text)
		assert.True(t, ok, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "y", "01", " 1", "yeſ"} {
		_, ok := propstr.Bool(text)
		assert.False(t, ok, text)
	}
}

func FuzzSet(f *testing.F) {
	f.Add("local:1,size=2G,,size=3G", "size", "4G")
	f.Add("a=1,v", "file", "x=y")
	f.Fuzz(func(t *testing.T, s, key, value string) {
		edited, err := propstr.Set(s, key, value, "file")
		if err != nil {
			return
		}
		got, _ := propstr.Get(edited, key, "file")
		require.Equal(t, value, got)
		others := slices.DeleteFunc(pairs(s), func(p [2]string) bool { return p[0] == key || p[0] == "" && key == "file" })
		require.True(t, slices.Equal(others, pairs(propstr.Delete(edited, key, "file"))), edited)
	})
}
