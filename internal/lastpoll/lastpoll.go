// Package lastpoll lets the provisioner tell a guest.Poller that no later poll may come, as when a caller makes a
// provisioner for each call. That poll has to wait for what would otherwise be read in the background.
package lastpoll

import "context"

// Decide reports whether this poll may be the last. It is told whether the Poller remembers an earlier one of the VM.
type Decide func(remembered bool) (last bool)

type key struct{}

// With returns a context for one poll.
func With(ctx context.Context, decide Decide) context.Context {
	return context.WithValue(ctx, key{}, decide)
}

// Is asks the context's Decide. Without one, no poll is the last.
func Is(ctx context.Context, remembered bool) bool {
	decide, ok := ctx.Value(key{}).(Decide)
	return ok && decide(remembered)
}
