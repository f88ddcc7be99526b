// Package invalid holds what the ErrInvalid of proxmox, disks, placement and cloudinit have in common, so that none
// of them has to import another.
package invalid

import "errors"

// Err is matched by every sentinel that [New] makes.
var Err = errors.New("invalid")

type sentinel struct{ text string }

// New returns a sentinel that matches itself and [Err].
func New(text string) error { return &sentinel{text} }

func (s *sentinel) Error() string        { return s.text }
func (s *sentinel) Is(target error) bool { return target == Err }
