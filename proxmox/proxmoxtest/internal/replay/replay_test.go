package replay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// exchange is a line of a recording.
type exchange struct {
	Note, Node, Method, Path      string
	Form                          map[string]any
	Parts                         []part
	Auth, Wire, Encoding          string
	Condition, Concurrent, Timing string
	Status                        int
	Reason, Connection            string
	Body                          any
	Seconds                       float64
	line                          int
}

type part struct {
	Name, Value, Filename, SHA256 string
	Size                          int
	Headers                       []string
}

// player replays one scenario on a cluster of its own.
type player struct {
	t        *testing.T
	scenario string
	cluster  *proxmoxtest.Cluster
	version  proxmoxtest.Version
	*bindings
	// secrets are those that the cluster handed out, by the placeholder or token ID that stands for them.
	secrets map[string]string
	// condition is what was arranged outside the API, and undo ends it.
	condition string
	undo      func()
	// lastUpload is what the recordings ask for tasks since.
	lastUpload time.Time
	// links holds an open connection by node.
	links       sync.Map
	differences map[int][]string
}

func TestTheSimulatorAnswersAsRecorded(t *testing.T) {
	files, err := filepath.Glob("../../testdata/recorded/*.jsonl")
	require.NoError(t, err)
	require.Len(t, files, 22)
	total, excepted := 0, 0
	for _, file := range files {
		scenario, exchanges := strings.TrimSuffix(filepath.Base(file), ".jsonl"), load(t, file)
		total += len(exchanges)
		for _, e := range exceptions {
			if e.scenario == scenario {
				excepted += len(e.lines)
			}
		}
		for _, version := range versionsOf(scenario) {
			t.Run(scenario+"/"+string(version), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) { newPlayer(t, scenario, version).play(exchanges) })
			})
		}
	}
	t.Logf("%d exchanges, of which %d are listed exceptions", total, excepted)
}

func load(t *testing.T, file string) []exchange {
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	return parse(t, data)
}

func parse(t *testing.T, data []byte) (exchanges []exchange) {
	for line := range bytes.Lines(data) {
		e := exchange{line: len(exchanges) + 1}
		require.NoError(t, decode(line, &e))
		exchanges = append(exchanges, e)
	}
	return exchanges
}

func decode(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(into)
}

func newPlayer(t *testing.T, scenario string, version proxmoxtest.Version) *player {
	c, err := proxmoxtest.Start(recordedCluster(scenario, version))
	require.NoError(t, err)
	t.Cleanup(c.Close)
	require.NoError(t, c.AddUser(proxmoxtest.User{Name: "sdk@pve", Password: "<PASSWORD>"}))
	return &player{
		t: t, scenario: scenario, cluster: c, version: version, bindings: newBindings(), secrets: map[string]string{},
		undo: func() {}, differences: map[int][]string{},
	}
}

func (p *player) play(all []exchange) {
	for rest := all; len(rest) > 0; {
		n := 1
		for rest[0].Concurrent != "" && n < len(rest) && rest[n].Concurrent == rest[0].Concurrent {
			n++
		}
		p.arrange(rest[0])
		p.playTogether(rest[:n])
		rest = rest[n:]
	}
	for _, e := range all {
		differences := p.differences[e.line]
		switch listed := isException(p.scenario, e.line); {
		case listed && differences == nil && p.comparesEverything():
			p.t.Errorf("line %d is listed as an exception, but agrees", e.line)
		case !listed && differences != nil:
			p.t.Errorf("line %d (%s) %s %s %.200s\n\t%s", e.line, e.Note, e.Method, e.Path, fmt.Sprint(e.Form),
				strings.Join(differences, "\n\t"))
		}
	}
}

// playTogether sends requests at one instant, so that they arrive in the recorded order.
func (p *player) playTogether(group []exchange) {
	answers := make([]answer, len(group))
	var sent sync.WaitGroup
	for i, e := range group {
		request := p.compose(e)
		sent.Go(func() {
			if slices.Contains(lostTheRace[p.scenario], e.line) {
				time.Sleep(time.Millisecond)
			}
			answers[i] = p.send(e.Node, request)
		})
		synctest.Wait()
	}
	sent.Wait()
	for i, e := range group {
		p.keepSecrets(answers[i])
		p.differences[e.line] = p.compare(e, answers[i])
	}
}

// arrange brings about what the line presumes. A task is given the time to end, since only its last poll was kept.
func (p *player) arrange(e exchange) {
	if e.Timing == "" && (strings.Contains(e.Path, "/tasks") || slices.Contains(idleBefore[p.scenario], e.line)) {
		require.NoError(p.t, p.cluster.Idle(p.t.Context()))
	}
	if e.Condition != p.condition {
		p.undo()
		p.links.Clear()
		p.condition, p.undo = e.Condition, p.bringAbout(e.Condition)
	}
	if e.Timing == "while the disks are being restored" {
		time.Sleep(40 * time.Millisecond)
	}
	if strings.HasSuffix(e.Path, "/vzdump") { // an archive is named after its second
		time.Sleep(time.Second)
	}
	if slices.Contains(statisticsCycleBefore[p.scenario], e.line) {
		p.cluster.RefreshStatistics()
	}
	if e.Parts != nil {
		time.Sleep(time.Second)
		p.lastUpload = time.Now()
	}
	if e.Auth == "expired ticket" {
		time.Sleep(3 * time.Hour)
	}
}

func (p *player) keepSecrets(a answer) {
	body, _ := a.body.(map[string]any)
	data, _ := body["data"].(map[string]any)
	if ticket, ok := data["ticket"].(string); ok {
		p.secrets["<TICKET>"], p.secrets["<CSRF-TOKEN>"] = ticket, fmt.Sprint(data["CSRFPreventionToken"])
	}
	if id, ok := data["full-tokenid"].(string); ok {
		p.secrets[id] = fmt.Sprint(data["value"])
	}
}
