package transport

import (
	"errors"
	"io"
	"io/fs"
)

// Stream is a request body that is read as it is sent.
type Stream struct {
	ContentType string
	Length      int64
	Open        func() io.Reader // from the start, for each attempt
}

// streamBody tells a fault of the source from one of the connection, and makes sure that the source is left alone
// once the request has returned: net/http may go on reading after an early reply.
type streamBody struct {
	r    io.Reader
	turn chan struct{} // guards the fields below; a channel, since a read may block
	err  error
	done bool
}

func (s *Stream) open(dog *watchdog) *streamBody {
	return &streamBody{r: dog.reader(s.Open()), turn: make(chan struct{}, 1)}
}

func (b *streamBody) Read(p []byte) (int, error) {
	b.lock()
	defer b.unlock()
	if b.done {
		return 0, fs.ErrClosed
	}
	n, err := b.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.err = err
	}
	return n, err
}

func (b *streamBody) Close() error { return nil }

func (b *streamBody) failure() error {
	b.lock()
	defer b.unlock()
	return b.err
}

func (b *streamBody) finish() {
	b.lock()
	defer b.unlock()
	b.done = true
}

func (b *streamBody) lock()   { b.turn <- struct{}{} }
func (b *streamBody) unlock() { <-b.turn }
