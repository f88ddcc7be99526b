// Package hook runs the start hooks that callers give to the client and to the provisioner.
package hook

import (
	"context"
	"slices"
)

// Func is told that some work starts. It may return a context for that work, and a function to call at its end.
type Func[Info, Result any] = func(context.Context, Info) (context.Context, func(Result))

// Start calls the hook that pick finds in each set, the first outermost. A hook, and either of its results, may be nil.
func Start[Set, Info, Result any](
	ctx context.Context, sets []Set, pick func(Set) Func[Info, Result], info Info,
) (context.Context, func(Result)) {
	var ends []func(Result)
	for _, set := range sets {
		start := pick(set)
		if start == nil {
			continue
		}
		inner, end := start(ctx, info)
		if inner != nil {
			ctx = inner
		}
		if end != nil {
			ends = append(ends, end)
		}
	}
	return ctx, func(result Result) {
		for _, end := range slices.Backward(ends) {
			end(result)
		}
	}
}
