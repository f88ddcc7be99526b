package proxmoxtest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// cloudInitRun is what cloud-init 25.1 has on record at one moment.
type cloudInitRun struct {
	datasource string
	// running is the stage at work, or empty at the end.
	running string
	// errors and notices are by stage, and level is that of the notices.
	errors, notices map[string]string
	level           string
}

func (m *scripted) cloudInitRun(finished bool) cloudInitRun {
	run := cloudInitRun{datasource: "DataSourceNoCloud [seed=/dev/sr0]", level: "WARNING"}
	if !finished || m.Outcome == GuestStillRunning || m.Outcome == GuestModuleFailed {
		run.running = "modules-final"
	}
	switch m.Outcome {
	case GuestNoMetaData:
		run.datasource = "DataSourceNone"
	case GuestDeprecated:
		run.level, run.notices = "DEPRECATED", map[string]string{
			"init": "'user' of type string is deprecated in 22.2 and scheduled to be removed in 27.2. Use 'users' list instead.",
		}
	case GuestDegraded:
		run.notices = map[string]string{
			"init": "cloud-config failed schema validation! You may run 'sudo cloud-init schema --system' to check the details.",
		}
	case GuestModuleFailed:
		run.errors = map[string]string{"modules-config": `('locale', ProcessExecutionError("Unexpected error while running command."))`}
	case GuestNetworkFailed:
		run.errors = map[string]string{"init-local": "Not all expected physical devices present: {'BC:24:11:00:00:01'}"}
	case GuestRuncmdFailed:
		if finished {
			run.errors = map[string]string{
				"modules-final": "('scripts-user', RuntimeError('Runparts: 1 failures (runcmd) in 1 attempted commands'))",
			}
		}
	}
	return run
}

func (r cloudInitRun) allErrors() []string {
	return slices.AppendSeq([]string{}, maps.Values(r.errors))
}

// stages returns the part that status.json and the status command share.
func (r cloudInitRun) stages() object {
	record := object{"stage": nil, "datasource": r.datasource}
	for i, name := range []string{"init-local", "init", "modules-config", "modules-final"} {
		stage := object{"start": 4 + 4*i, "finished": 7 + 4*i, "errors": []string{}, "recoverable_errors": object{}}
		if text := r.errors[name]; text != "" {
			stage["errors"] = []string{text}
		}
		if text := r.notices[name]; text != "" {
			stage["recoverable_errors"] = object{r.level: []string{text}}
		}
		if name == r.running {
			record["stage"], stage["finished"] = name, nil
		}
		record[name] = stage
	}
	return record
}

func indented(value object) string {
	text, _ := json.MarshalIndent(value, "", " ") // it holds only strings, numbers and lists
	return string(text) + "\n"
}

func (m *scripted) cloudInitFile(path string) (string, bool) {
	if m.Outcome == GuestNoCloudInit || m.Outcome == GuestNoSeed {
		return "", m.Outcome == GuestNoSeed && path == "/run/cloud-init/disabled"
	}
	finished := m.finished()
	run := m.cloudInitRun(finished)
	switch path {
	case "/run/cloud-init/enabled":
		return "", true
	case "/run/cloud-init/status.json":
		return indented(object{"v1": run.stages()}), true
	case "/run/cloud-init/result.json":
		return indented(object{"v1": object{"datasource": run.datasource, "errors": run.allErrors()}}), run.running == ""
	case "/var/log/cloud-init-output.log":
		return m.outputLog(finished), true
	}
	return "", false
}

func (m *scripted) outputLog(finished bool) string {
	if m.Outcome == GuestNoCloudInit || m.Outcome == GuestNoSeed {
		return ""
	}
	var log strings.Builder
	run, date := m.cloudInitRun(finished), m.started.UTC().Format("Mon, 02 Jan 2006 15:04:05 -0700")
	for i, stage := range []string{"init-local", "init", "modules-config", "modules-final"} {
		fmt.Fprintf(&log, "Cloud-init v. 25.1.4 running '%s' at %s. Up %d.00 seconds.\n",
			strings.Replace(stage, "modules-", "modules:", 1), date, 4+4*i)
		if stage == "modules-final" && finished && m.Output != "" {
			log.WriteString(strings.TrimSuffix(m.Output, "\n") + "\n")
		}
		if module, ok := strings.CutPrefix(run.errors[stage], "('"); ok {
			module, _, _ = strings.Cut(module, "'")
			fmt.Fprintf(&log, "log_util.py[WARNING]: Running module %s (<module 'cloudinit.config.cc_%s'>) failed\n",
				module, strings.ReplaceAll(module, "-", "_"))
		}
	}
	if run.running == "" {
		fmt.Fprintf(&log, "Cloud-init v. 25.1.4 finished at %s. Datasource %s.  Up 19.00 seconds\n", date, run.datasource)
	}
	return log.String()
}

// cloudInitStatus has the real command's exit codes: 0 while running or without a seed, and 2 for any notice.
func (m *scripted) cloudInitStatus(asJSON bool) GuestCommand {
	run := m.cloudInitRun(m.finished())
	record, status, code := run.stages(), "done", 0
	if run.running != "" {
		status = "running"
	}
	extended := status
	record["datasource"] = strings.ToLower(strings.TrimPrefix(strings.Fields(run.datasource)[0], "DataSource"))
	record["boot_status_code"], record["detail"], record["errors"] = "enabled-by-generator", run.datasource, run.allErrors()
	switch {
	case m.Outcome == GuestNoSeed:
		status, extended = "disabled", "disabled"
		record = object{"boot_status_code": "disabled-by-generator", "datasource": "", "errors": []string{}}
	case len(run.errors) > 0:
		status, extended, code = "error", "error - "+status, 1
	case len(run.notices) > 0:
		extended, code = "degraded "+status, 2
	}
	if !asJSON {
		return GuestCommand{ExitCode: code, Stdout: "status: " + status + "\n"}
	}
	record["status"], record["extended_status"] = status, extended
	return GuestCommand{ExitCode: code, Stdout: indented(record)}
}
