package proxmox

import (
	"context"
	"encoding/json"
	"strings"
	"time"
)

// reportTimeout is a little more than the 30 s after which Proxmox's proxy gives up.
const reportTimeout = 40 * time.Second

// ThinPoolZeroing says of each LVM thin pool on a node, by "VG/POOL", whether it zeroes new chunks. A pool that is
// missing is unknown, not safe. It needs Sys.Audit on the node.
//
// The API has the flag only in the node's report, which runs dozens of commands and holds the node's whole
// configuration. So ask rarely. The request is not retried, it ends after 40 s, and the text is dropped.
func (s *NodeService) ThinPoolZeroing(ctx context.Context, node string) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	report, err := getNow[nodeReport](ctx, s.c, nodePath(node, "report"), nil)
	return report.zeroing, err
}

type nodeReport struct{ zeroing map[string]bool }

func (r *nodeReport) UnmarshalJSON(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	r.zeroing = map[string]bool{}
	// The last such line, since the notes of guests come earlier and may hold anything.
	const heading = "\n# lvs\n"
	at := strings.LastIndex(text, heading)
	if at < 0 {
		return nil
	}
	table, _, _ := strings.Cut(text[at+len(heading):], "\n# ")
	for line := range strings.Lines(table) {
		// The columns are LV, VG and Attr. Attr has the kind of volume first, and the flag eighth.
		row := strings.Fields(line)
		if len(row) >= 3 && len(row[2]) == 10 && row[2][0] == 't' && strings.Contains("z-", row[2][7:8]) {
			r.zeroing[row[1]+"/"+row[0]] = row[2][7] == 'z'
		}
	}
	return nil
}
