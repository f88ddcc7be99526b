package proxmox

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheFlagsOfThinPoolsAreKeptOfAReport(t *testing.T) {
	const table = "\n# lvs\n  WARNING: Not using device /dev/sdc for PV x.\n" +
		"  LV            VG    Attr       LSize   Pool Origin Data%  Meta%\n" +
		"  data          safe  twi-aotz-- <1.00t              12.00  1.10\n" +
		"  data          risky twi-aot-D- <1.00t              100.00 9.10\n" +
		"  root          safe  -wi-ao----  96.00g\n" +
		"  vm-100-disk-0 risky Vwi-a-t---   2.00g data        40.00\n" +
		"\n# vgs\n  other later twi-aotz--\n"
	for name, c := range map[string]struct {
		report string
		want   map[string]bool
	}{
		"two pools":                       {table, map[string]bool{"safe/data": true, "risky/data": false}},
		"notes that imitate the table":    {"\n# lvs\n data third twi-aotz--\n" + table, map[string]bool{"safe/data": true, "risky/data": false}},
		"a command that ran out of time":  {"\n# lvs\n\nERROR: command 'lvs' failed: got timeout\n\n# vgs\n", map[string]bool{}},
		"a report without such a section": {"  data safe twi-aotz--\n", map[string]bool{}},
	} {
		data, err := json.Marshal(c.report)
		require.NoError(t, err)
		var report nodeReport
		require.NoError(t, json.Unmarshal(data, &report))
		require.Equal(t, c.want, report.zeroing, name)
	}
}
