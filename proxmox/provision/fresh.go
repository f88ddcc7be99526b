package provision

import "context"

// FreshGuest returns a context in which Get and Reconcile read the guest's config and state from its node, although the
// watch of [WithInventory] holds them. Use it when you will act on the answer, as by stopping the next VM of a fleet. A
// listing that is a little old may still say where to look.
func FreshGuest(ctx context.Context) context.Context { return withFreshness(ctx, freshGuest) }

// FreshListing is [FreshGuest] with a new listing of the cluster too. Only that shows the guest's pool as it is now, and
// a second guest with the same mark. Use it before you destroy something because of the answer.
func FreshListing(ctx context.Context) context.Context { return withFreshness(ctx, freshListing) }

// freshness is what must be read anew. Each includes those before it.
type freshness int

const (
	freshNothing freshness = iota
	freshGuest
	freshListing
)

type freshnessKey struct{}

func withFreshness(ctx context.Context, need freshness) context.Context {
	return context.WithValue(ctx, freshnessKey{}, max(need, freshnessOf(ctx)))
}

func freshnessOf(ctx context.Context) freshness {
	need, _ := ctx.Value(freshnessKey{}).(freshness)
	return need
}
