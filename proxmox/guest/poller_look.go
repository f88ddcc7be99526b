package guest

import (
	"cmp"
	"context"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// lookTime bounds a look. Each of its requests may find the agent silent, and each of its commands may hang.
const lookTime = 2 * time.Minute

// look is the requests that follow an agent's answer.
type look struct {
	background
	finding
	used bool
	// meanwhile is what the look before it found to be awaited, so that reports do not alternate.
	meanwhile string
}

// lookIn takes a guest that is slow to answer for one that is not ready yet.
func (p *poll) lookIn(ctx context.Context, topic string, read func(context.Context) finding) finding {
	l := p.currentLook(ctx, topic, read)
	if !p.await(ctx, l.background, p.last) {
		p.unread = true
		return finding{waiting: cmp.Or(l.meanwhile, waitingForAgent), err: cmp.Or(ctx.Err(), proxmox.ErrAgentUnavailable)}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.used = true
	p.unsure = p.unsure || p.beforeTimeout(l.began)
	return l.finding
}

// currentLook begins a new look in place of one that has been used, or is of an earlier boot.
func (p *poll) currentLook(ctx context.Context, topic string, read func(context.Context) finding) *look {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := &look{background: newBackground()}
	if last := p.vm.looks[topic]; last != nil && !p.ofEarlierBoot(last.background) {
		if !last.used {
			return last
		}
		l.meanwhile = last.waiting
	}
	p.vm.looks[topic] = l
	go func() {
		defer close(l.done)
		ctx, stop := p.vm.detach(ctx)
		defer stop()
		ctx, cancel := context.WithTimeout(ctx, lookTime)
		defer cancel()
		l.finding = read(ctx)
	}()
	return l
}
