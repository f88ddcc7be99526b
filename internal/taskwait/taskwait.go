// Package taskwait waits for a task only as long as its node answers. The client's Wait alone would poll a dead node
// without end.
package taskwait

import (
	"context"
	"time"
)

const checkInterval = time.Minute

// Tasks is the client's task service. Its types are parameters, since the client imports this package too.
type Tasks[ID, Result any] interface {
	Wait(context.Context, ID) (Result, error)
	Status(context.Context, ID) (Result, error)
}

// Once waits for a while. If the task has not ended by then, it polls once more, and that poll's failure counts.
func Once[ID, Result any](ctx context.Context, tasks Tasks[ID, Result], id ID) (Result, error) {
	limited, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	result, err := tasks.Wait(limited, id)
	if err == nil || limited.Err() == nil || ctx.Err() != nil {
		return result, err
	}
	return tasks.Status(ctx, id)
}

// Until repeats [Once] until the task is done, or there is an error.
func Until[ID, Result any](ctx context.Context, tasks Tasks[ID, Result], id ID, done func(Result) bool) (Result, error) {
	for {
		if result, err := Once(ctx, tasks, id); err != nil || done(result) {
			return result, err
		}
	}
}
