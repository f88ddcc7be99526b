package proxmox

import (
	"errors"

	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/internal/wire"
)

// This package's short names for what it shares with proxmox/api.
type (
	flexInt    = wire.Int
	flexFloat  = wire.Float
	flexBool   = wire.Bool
	flexString = wire.String
	apiPath    = wire.Path
	form       wire.Form
)

func (f form) set(key, value string) form           { return form(wire.Form(f).Set(key, value)) }
func (f form) add(key, value string) form           { return form(wire.Form(f).Add(key, value)) }
func (f form) text(key, value string) form          { return form(wire.Form(f).Text(key, value)) }
func (f form) number(key string, n int) form        { return form(wire.Form(f).Number(key, n)) }
func (f form) flag(key string, on bool) form        { return form(wire.Form(f).Flag(key, on)) }
func (f form) optFlag(key string, on *bool) form    { return form(wire.Form(f).OptFlag(key, on)) }
func (f form) list(key string, items []string) form { return form(wire.Form(f).List(key, items)) }

func pathOf(parts ...string) apiPath                { return wire.PathOf(parts...) }
func nodePath(node string, parts ...string) apiPath { return wire.NodePath(node, parts...) }

// asInvalid puts the reason why a request could not be built in the class ErrInvalid.
func asInvalid(err error) error {
	if _, classified := errors.AsType[*Error](err); classified || err == nil {
		return err
	}
	return invalidf("%w", err)
}

func splitList[S ~string](list S) []string { return propstr.List(string(list)) }

// convert turns the rows of a reply into what a method returns.
func convert[R, T any](rows []R, f func(R) T) []T {
	if len(rows) == 0 {
		return nil
	}
	out := make([]T, len(rows))
	for i, row := range rows {
		out[i] = f(row)
	}
	return out
}
