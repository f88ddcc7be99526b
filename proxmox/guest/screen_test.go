package guest

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func watch(text []byte, chunk int) *screen {
	s := &screen{}
	for part := range slices.Chunk(text, chunk) {
		s.write(part)
	}
	return s
}

func recording(t testing.TB, name string) []byte {
	data, err := os.ReadFile("testdata/guest-status/" + name)
	require.NoError(t, err)
	return data
}

func TestConsoleIsRecognisedHoweverItIsCut(t *testing.T) {
	for text, want := range map[string]Cause{
		string(recording(t, "serial-wrong-root.txt")):    CauseInitramfs,
		string(recording(t, "serial-runcmd-failed.txt")): "",

		"\r\n(initramfs) \x1b[6n":                                              CauseInitramfs,
		"\x1b[?2004hdracut:/# ":                                                CauseInitramfs,
		"Entering emergency mode. Exit the shell to continue.\r\n":             CauseInitramfs,
		"[    1.204518] Kernel panic - not syncing: VFS: Unable to mount\r\n":  CauseKernelPanic,
		"[    1.204518][    T1] Kernel panic - not syncing: No working init\n": CauseKernelPanic,
		"vm1 login: [  312.000001] Kernel panic - not syncing: Fatal\r\n":      CauseKernelPanic,
		"Kernel panic - not syncing: Attempted to kill init!\r\n":              CauseKernelPanic,
		"\x1b[0;1mYou are in emergency mode. After logging in\x1b[0m\r\n":      CauseEmergencyMode,
		"Welcome to emergency mode! After logging in\r\n":                      CauseEmergencyMode,

		"[    0.9] Trying to unpack rootfs image as initramfs...\r\n":                   "",
		"update-initramfs: Generating /boot/initrd.img\r\n":                             "",
		"[   31.1] cloud-init[342]: (initramfs) \r\n":                                   "",
		"[   31.1] cloud-init[342]: [    1.2] Kernel panic - not syncing: in a log\n":   "",
		"[   31.1] myscript[9]: grep 'Kernel panic - not syncing' found nothing\r\n":    "",
		"[  OK  ] Stopped target emergency.target - Emergency Mode.\r\n":                "",
		"[    3.0] dracut-initqueue[400]: Warning: dracut-initqueue timeout, retry\r\n": "",
	} {
		for _, chunk := range []int{1, 2, 7, 64, 1 << 20} {
			assert.Equal(t, want, watch([]byte(text), chunk).cause, "%q in pieces of %d", text, chunk)
		}
	}
}

func TestConsoleMemoryIsBoundedAndAFailureOutlivesItsText(t *testing.T) {
	flood := bytes.Repeat([]byte("x"), 4<<20)
	s := watch(slices.Concat(flood, []byte("\n(initramfs) \n"), flood, []byte("\nlast line")), 4096)
	assert.Equal(t, CauseInitramfs, s.cause)
	assert.Less(t, cap(s.recent)+cap(s.line), 8*maxOutput)
	assert.EqualValues(t, "last line", s.text())
}

func TestConsoleTextCannotSteerATerminal(t *testing.T) {
	text := watch(recording(t, "serial-runcmd-failed.txt"), 100).text().Reveal()
	assert.Contains(t, text, "seconds.\n[  179.806240] cloud-init[342]: Cloud-init")
	assert.False(t, strings.ContainsAny(text, "\x1b\r\a"))
}

func FuzzScreen(f *testing.F) {
	f.Add(recording(f, "serial-wrong-root.txt"), 3)
	f.Add([]byte("\x1b]0;x\x07[ 1.0] Kernel panic - not syncing"), 1)
	f.Fuzz(func(t *testing.T, text []byte, chunk int) {
		s := watch(text, 1+max(0, chunk%4096))
		assert.NotContains(t, s.text().Reveal(), "\x1b")
		assert.LessOrEqual(t, len(s.line), maxLine)
	})
}
