package transport

import "context"

type attachNextKey struct{}

// AttachNext returns a context for the upload of a file that a VM on that node is given next. Proxmox refuses to attach
// a file that the node lacks, so the upload need not list the storage each time to prove that it is there.
func AttachNext(ctx context.Context) context.Context {
	return context.WithValue(ctx, attachNextKey{}, true)
}

// AttachesNext reports whether the context is from [AttachNext].
func AttachesNext(ctx context.Context) bool { return ctx.Value(attachNextKey{}) != nil }
