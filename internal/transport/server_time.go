package transport

import (
	"context"
	"net/http"
	"time"
)

type serverTimeKey struct{}

// NoteServerTime returns a context under which a request stores in now the date of its reply, if that has one. Use the
// context for one request at a time.
func NoteServerTime(ctx context.Context, now *time.Time) context.Context {
	return context.WithValue(ctx, serverTimeKey{}, now)
}

func noteServerTime(ctx context.Context, resp *http.Response) {
	now, wanted := ctx.Value(serverTimeKey{}).(*time.Time)
	if !wanted {
		return
	}
	if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		*now = date
	}
}
