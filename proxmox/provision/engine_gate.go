package provision

import (
	"context"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// gate stands in front of every step that stops or destroys. The request that follows carries no digest, so the proof
// is taken here, with the slow checks first and the guest's config last.
func (r *run[G]) gate(ctx context.Context, phase Phase, h harm) (*wait, error) {
	g := h.guest
	if h.kind == claim.Removes && g.Protected {
		return nil, fmt.Errorf("%w: turn off the protection of %s first", worded(g.Noun, proxmox.ErrProtected), g.Label())
	}
	l, err := r.p.inventory.list(ctx, r.finder.began)
	if err != nil {
		return nil, err
	}
	if g.Lock != "" && !g.Hibernated() {
		return r.finder.explainLock(ctx, l, g)
	}
	if len(h.deletes) > 0 {
		if err := r.driver.checkUnshared(ctx, r.env(), h); err != nil {
			return nil, err
		}
	}
	if w, err := r.finder.awaitIdle(ctx, l, g, phase); w != nil || err != nil {
		return w, err
	}

	record, err := r.driver.read(ctx, g.Ref, g.Pool)
	if err != nil {
		return nil, err
	}
	now := record.info()
	if now.Digest != g.Digest {
		return nil, retry.Conflict.Errorf("%s was changed meanwhile", g.Label())
	}
	asked := r.target.op == opDestroy || (r.target.replacement.Allow && now.Mark.Replacing)
	return nil, retry.Conflict.Wrap(now.Permit(h.kind, r.target.id, asked, time.Now()))
}

// mayGiveUp reports whether a guest can be removed although nobody asked for that.
func (r *run[G]) mayGiveUp(ctx context.Context, record G) (bool, error) {
	g := record.info()
	if !g.Expendable(time.Now()) {
		return false, nil
	}
	if g.Mark.Built {
		return true, nil
	}
	used, err := r.driver.showsUse(ctx, record)
	return !used && err == nil, err
}
