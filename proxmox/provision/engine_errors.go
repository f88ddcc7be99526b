package provision

import (
	"context"
	"errors"
	"fmt"

	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// handleError decides what follows an error: another look, a rollback, or the error itself.
func (r *run[G]) handleError(ctx context.Context, err error) error {
	class := classify(err)
	r.exhausted = r.progress.Failed(class)
	permanent := class == retry.Permanent || (class == retry.Unknown && r.exhausted)
	switch {
	case ctx.Err() != nil:
		if !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w (%w)", err, ctx.Err())
		}
		return r.failure(err, false)
	case class == retry.Conflict && !r.exhausted:
		r.message = "looking again after: " + err.Error()
		return nil
	case permanent && r.mayRollBack():
		r.cause, r.progress.Rollback = r.failure(err, true), err.Error()
		r.progress.Succeeded()
		r.warn(ctx, "rolling back after: %v", err)
		return nil
	case errors.As(err, new(*Error)): // the cause of a rollback that is over
		return err
	case r.progress.Rollback != "":
		err = fmt.Errorf("%w, while rolling back after: %s", err, r.progress.Rollback)
	}
	r.message = err.Error()
	return r.failure(err, permanent)
}

func (r *run[G]) mayRollBack() bool {
	return r.target.rollback && r.progress.Made != 0 && r.progress.Attempt != "" && r.progress.Rollback == ""
}
