package guest

import (
	"bytes"
	"regexp"
	"strings"
)

// escapeSequence matches a terminal's control and operating-system sequences.
var escapeSequence = regexp.MustCompile("\x1b(?:\\[[0-?]*[ -/]*[@-~]|\\][^\a\x1b\n]*(?:\a|\x1b\\\\)|[ -/]*[0-~])")

// The patterns hold to the start of a line, or to the kernel's time stamp, so that a script which only speaks of a
// panic does not count as one.
var (
	initramfsLine = regexp.MustCompile(`^(?:\(initramfs\) |ALERT! .*Dropping to a shell!|(?:dracut|pre-\w+|initqueue):/# ` +
		`|Entering emergency mode\. Exit the shell|Generating "/run/initramfs/rdsosreport\.txt")`)
	panicLine     = regexp.MustCompile(`(?:^|\[ *\d+\.\d+\] ?(?:\[ *[CT]\d+\] )?)Kernel panic - not syncing`)
	emergencyLine = regexp.MustCompile(`^(?:You are in emergency mode\.|Welcome to emergency mode!)`)
)

// recognise names the boot failure that one line of a console proves, if any.
func recognise(line []byte) Cause {
	text := printable(string(line))
	switch {
	case strings.Contains(text, "cloud-init["): // a user's script is speaking
		return ""
	case initramfsLine.MatchString(text):
		return CauseInitramfs
	case panicLine.MatchString(text):
		return CauseKernelPanic
	case emergencyLine.MatchString(text):
		return CauseEmergencyMode
	}
	return ""
}

// maxLine is how much of a line's start is looked at.
const maxLine = 512

// screen keeps the end of a console's output, and the first failure in all of it. Its memory is bounded.
type screen struct {
	recent []byte
	line   []byte
	cause  Cause
}

func (s *screen) write(p []byte) {
	s.recent = append(s.recent, p[max(0, len(p)-2*maxOutput):]...)
	if len(s.recent) > 4*maxOutput {
		s.recent = append(s.recent[:0], s.recent[len(s.recent)-2*maxOutput:]...)
	}
	for len(p) > 0 && s.cause == "" {
		part, rest, ended := p, []byte(nil), false
		if i := bytes.IndexAny(p, "\r\n"); i >= 0 {
			part, rest, ended = p[:i], p[i+1:], true
		}
		// A prompt ends in no newline, so an unfinished line is judged too.
		if room := maxLine - len(s.line); room > 0 && len(part) > 0 {
			s.line = append(s.line, part[:min(room, len(part))]...)
			s.cause = recognise(s.line)
		}
		if ended {
			s.line = s.line[:0]
		}
		p = rest
	}
}

func (s *screen) text() Output { return tail(string(s.recent)) }
