package transport

import "context"

type callerKey struct{}

// NoteCaller returns a context under which a request stores in name who it is sent as: a user such as "root@pam", or
// a token such as "root@pam!ci". Without credentials, as behind a proxy that adds them, name is empty. Use the context
// for one request at a time.
func NoteCaller(ctx context.Context, name *string) context.Context {
	return context.WithValue(ctx, callerKey{}, name)
}

func (g grant) noteCaller(ctx context.Context) {
	if name, ok := ctx.Value(callerKey{}).(*string); ok {
		*name = g.caller
	}
}
