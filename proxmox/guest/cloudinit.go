package guest

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// CloudInitState says how far cloud-init has come. The zero value means that it was not asked.
type CloudInitState string

// The states of cloud-init.
const (
	CloudInitRunning  CloudInitState = "running"       // not finished, and no error so far
	CloudInitDone     CloudInitState = "done"          // finished; deprecation notices do not count against it
	CloudInitDegraded CloudInitState = "degraded"      // finished with warnings; part of the user-data may be ignored
	CloudInitFailed   CloudInitState = "failed"        // a stage or module failed, though later ones may still run
	CloudInitNoSeed   CloudInitState = "no seed found" // it found no data, so nothing was applied
	CloudInitUnknown  CloudInitState = "cannot tell"   // the guest blocks the calls, or does not run cloud-init
)

// Finished reports whether cloud-init ran to its end without an error.
func (s CloudInitState) Finished() bool { return s == CloudInitDone || s == CloudInitDegraded }

// CloudInit is what cloud-init says of the current boot.
type CloudInit struct {
	// State says how far it has come, or how it ended.
	State CloudInitState
	// Stage is the stage that is running or that failed first, such as "modules-final". It is empty when not known.
	Stage string
	// Module is the module that failed first, spelt with hyphens, such as "scripts-user", which runs runcmd.
	Module string
	// Errors and Warnings are cloud-init's own words, without repeats. They can quote commands and user-data.
	Errors, Warnings []Output
	// Reason says why the state is CloudInitUnknown.
	Reason string
}

func unknownBecause(reason string) CloudInit {
	return CloudInit{State: CloudInitUnknown, Reason: reason}
}

// record is the part that result.json, status.json and the JSON of `cloud-init status` share. Each fills only some.
type record struct {
	Status     string   `json:"status"`
	BootStatus string   `json:"boot_status_code"`
	Datasource *string  `json:"datasource"`
	Stage      string   `json:"stage"`
	Errors     []string `json:"errors"`

	Local   stageRecord `json:"init-local"`
	Network stageRecord `json:"init"`
	Config  stageRecord `json:"modules-config"`
	Final   stageRecord `json:"modules-final"`
}

type stageRecord struct {
	Errors      []string            `json:"errors"`
	Recoverable map[string][]string `json:"recoverable_errors"`
	Finished    float64             `json:"finished"`
}

// parseFile reads result.json or status.json.
func parseFile(data []byte) (record, bool) {
	var file struct {
		V1 *record `json:"v1"`
	}
	if json.Unmarshal(data, &file) != nil || file.V1 == nil {
		return record{}, false
	}
	return *file.V1, true
}

// classifyStatusFile judges status.json. It holds all that result.json does, and is complete just before that appears.
func classifyStatusFile(data []byte) (CloudInit, bool) {
	r, ok := parseFile(data)
	return r.classify(r.Final.Finished > 0 && r.Stage == ""), ok
}

// classifyResultFile judges result.json, which exists only once cloud-init has finished.
func classifyResultFile(data []byte) (CloudInit, bool) {
	r, ok := parseFile(data)
	return r.classify(true), ok
}

// classifyCommand judges the output of `cloud-init status`, as JSON or as text. The exit code is of no use: it is 0
// while running and without a seed, and 2 for a healthy guest with a deprecated key.
func classifyCommand(stdout []byte) (CloudInit, bool) {
	var r record
	if json.Unmarshal(stdout, &r) != nil {
		r = parseStatusText(string(stdout))
	}
	switch r.Status {
	case "not run", "not started", "running":
		return r.classify(false), true
	case "done":
		return r.classify(true), true
	case "error":
		c := r.classify(true)
		c.State = CloudInitFailed // also when it names no error, as for a failed systemd unit
		return c, true
	case "disabled":
		if r.BootStatus == "" || r.BootStatus == "disabled-by-generator" {
			return CloudInit{State: CloudInitNoSeed}, true
		}
		return unknownBecause(switchedOff), true
	}
	return CloudInit{}, false
}

const switchedOff = "cloud-init is switched off in the guest"

// parseStatusText reads `cloud-init status --long`. Before 23.4 errors and the datasource stand under "detail:".
func parseStatusText(text string) record {
	var r record
	section := ""
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		key, value, isField := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		item := strings.TrimPrefix(line, "- ")
		switch {
		case line == "":
		case isField && key == "status":
			r.Status = value
		case isField && key == "boot_status_code":
			r.BootStatus = value
		case isField && key == "Running in stage":
			r.Stage = value
		case line == "DataSourceNone" || isField && key == "detail" && value == "DataSourceNone":
			r.Datasource = new("none")
		case isField && slices.Contains([]string{"detail", "errors", "recoverable_errors"}, key):
			section = key
		case isField && value == "" && key == strings.ToUpper(key):
			section = key // a log level
		case section == "errors" || section == "detail" && r.Status == "error":
			r.Errors = append(r.Errors, item)
		case section != "" && section == strings.ToUpper(section):
			if r.Final.Recoverable == nil {
				r.Final.Recoverable = map[string][]string{}
			}
			r.Final.Recoverable[section] = append(r.Final.Recoverable[section], item)
		}
	}
	return r
}

func (r record) classify(finished bool) CloudInit {
	c := CloudInit{Stage: knownStage(r.Stage)}
	var errs, warnings []string
	for i, stage := range []stageRecord{r.Local, r.Network, r.Config, r.Final} {
		if len(errs) == 0 && len(stage.Errors) > 0 {
			c.Stage = stageNames()[i]
		}
		errs = append(errs, stage.Errors...)
		for _, level := range slices.Sorted(maps.Keys(stage.Recoverable)) {
			if level != "DEPRECATED" {
				warnings = append(warnings, stage.Recoverable[level]...)
			}
		}
	}
	errs = append(errs, r.Errors...)
	c.Errors, c.Warnings = distinct(errs), distinct(warnings)
	switch {
	case len(errs) > 0:
		c.State, c.Module = CloudInitFailed, moduleOf(errs[0])
	case !finished:
		c.State = CloudInitRunning
	case r.fellBack():
		c.State = CloudInitNoSeed
	case len(warnings) > 0:
		c.State = CloudInitDegraded
	default:
		c.State = CloudInitDone
	}
	return c
}

// fellBack reports whether cloud-init ran with its empty datasource, as it does when a seed lacks meta-data.
func (r record) fellBack() bool {
	return r.Datasource != nil && (*r.Datasource == "none" || *r.Datasource == "DataSourceNone")
}

func stageNames() []string { return []string{"init-local", "init", "modules-config", "modules-final"} }

// knownStage keeps a guest's free text out of messages.
func knownStage(stage string) string {
	if slices.Contains(stageNames(), stage) {
		return stage
	}
	return ""
}

// A module's failure is a Python tuple of its name and the exception.
var moduleError = regexp.MustCompile(`^\('([\w-]{1,64})', `)

func moduleOf(err string) string {
	if m := moduleError.FindStringSubmatch(err); m != nil {
		return strings.ReplaceAll(m[1], "_", "-")
	}
	return ""
}

// maxMessages bounds the errors, and the warnings, that are kept.
const maxMessages = 32

func distinct(messages []string) []Output {
	var out []Output
	for _, message := range messages {
		if len(out) == maxMessages {
			break
		}
		if o := tail(message); !slices.Contains(out, o) {
			out = append(out, o)
		}
	}
	return out
}

// excerpt cuts from cloud-init-output.log what the stage printed in the latest boot, up to the module's failure.
// The log's last lines will not do: host keys and later modules follow the failure.
func excerpt(log, stage, module string) Output {
	log = lastRun(log, stage)
	if module != "" {
		name := strings.ReplaceAll(module, "-", "[-_]")
		if at := regexp.MustCompile(`Running module ` + name + ` .*failed.*`).FindStringIndex(log); at != nil {
			log = log[:at[1]]
		}
	}
	return tail(log)
}

// lastRun returns the log from the stage's last banner to the next banner, or all of it when there is none.
func lastRun(log, stage string) string {
	at := strings.LastIndex(log, " running '"+strings.Replace(stage, "modules-", "modules:", 1)+"' at ")
	if at < 0 {
		return log
	}
	start := strings.LastIndexByte(log[:at], '\n') + 1
	if next := strings.Index(log[at:], "\nCloud-init v. "); next >= 0 {
		return log[start : at+next]
	}
	return log[start:]
}
