package transport

import (
	"context"
	"fmt"
	"io"
	"time"
)

// watchdog cancels a request whose connection carries nothing for too long. A slow one may take as long as it likes.
type watchdog struct {
	limit  time.Duration
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func watch(ctx context.Context, limit time.Duration) (context.Context, *watchdog) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(limit, func() { cancel(fmt.Errorf("the connection was silent for %s", limit)) })
	return ctx, &watchdog{limit, timer, cancel}
}

func (w *watchdog) feed() { w.timer.Reset(w.limit) }

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// reader feeds the watchdog with every read from r.
func (w *watchdog) reader(r io.Reader) io.Reader { return fedReader{r, w} }

type fedReader struct {
	r   io.Reader
	dog *watchdog
}

func (f fedReader) Read(p []byte) (int, error) {
	defer f.dog.feed()
	return f.r.Read(p)
}
