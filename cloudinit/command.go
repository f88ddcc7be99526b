package cloudinit

import (
	"fmt"
	"log/slog"
	"strings"
)

// Command is an entry of bootcmd or runcmd. Set exactly one field.
type Command struct {
	// Shell is one or more whole commands for /bin/sh. Windows line ends are read as plain ones.
	Shell string
	// Args is a program and its arguments. The shell interprets none of them, so use it for values from elsewhere.
	Args []string
}

const (
	startAgent = "if command -v systemctl >/dev/null; then systemctl enable --now " + agentPackage +
		"; else rc-update add " + agentPackage + " && rc-service " + agentPackage + " start; fi"
	// failAgain follows an entry because "set -e" alone lets "a && b" pass when a fails.
	failAgain = "(exit $?)"
)

func (c Config) runCmd(p problems) (s sequence) {
	if c.StopOnError {
		s = append(s, text("set -e"))
	}
	if c.GuestAgent {
		s = append(s, text(startAgent))
	}
	for i, command := range c.RunCmd {
		s = append(s, command.node(p.in("RunCmd", i)))
		if c.StopOnError && command.Shell != "" {
			s = append(s, text(failAgain))
		}
	}
	return s
}

func (c Command) node(p problems) node {
	if strings.Contains(c.Shell+strings.Join(c.Args, ""), "\x00") {
		p.add("Shell", "or Args holds a NUL byte, which no command can take")
	}
	if (c.Shell == "") == (len(c.Args) == 0) {
		p.add("Shell", "and Args are both set or both empty; set one")
	}
	if len(c.Args) > 0 {
		return texts(c.Args)
	}
	return text(strings.ReplaceAll(c.Shell, "\r\n", "\n"))
}

// Format prints no part of the command, which may hold a token, whatever the verb.
func (c Command) Format(f fmt.State, _ rune) { fmt.Fprint(f, "cloudinit.Command{redacted}") }

// LogValue returns the text of [Command.Format].
func (c Command) LogValue() slog.Value { return summary(c) }
