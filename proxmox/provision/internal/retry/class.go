// Package retry is the provisioner's retry policy: what an error means, how long to pause, and when to stop.
package retry

import (
	"errors"
	"fmt"
)

// Class is what an error means for the call. Whatever it is, the next try begins with a look at the cluster.
type Class int

// The classes.
const (
	Unknown   Class = iota // a request or task failed in words that say nothing of trying again
	Conflict               // someone else got there first, or what was read is out of date
	Transient              // a node, a storage, the quorum or a reply went missing
	Later                  // it may pass, but not soon enough to wait for
	Permanent              // someone has to change the spec, the privileges or the guest
)

// classifiedError is an error whose class is known where it arises.
type classifiedError struct {
	error
	class Class
}

func (e classifiedError) Unwrap() error { return e.error }

// Wrap puts an error in the class, whatever it would otherwise be. Nil stays nil.
func (c Class) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return classifiedError{err, c}
}

// Errorf makes an error of the class.
func (c Class) Errorf(format string, args ...any) error { return c.Wrap(fmt.Errorf(format, args...)) }

// ClassOf returns the outermost class that Wrap has given to an error.
func ClassOf(err error) (Class, bool) {
	e, ok := errors.AsType[classifiedError](err)
	return e.class, ok
}

// Default is Wrap for an error of a caller's callback, which may have chosen a class of its own.
func (c Class) Default(err error) error {
	if _, chosen := ClassOf(err); chosen {
		return err
	}
	return c.Wrap(err)
}
