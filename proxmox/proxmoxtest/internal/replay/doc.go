// Package replay holds only tests. They send the exchanges recorded from a real Proxmox VE to the simulator, byte for
// byte where that matters, and compare the answers.
package replay
