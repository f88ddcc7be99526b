package otelpvekit

import (
	"context"
	"errors"
	"net/url"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/pvekit/pvekit/proxmox"
)

// ClientHooks records requests, their retries and tasks. Pass it to [proxmox.WithHooks].
func (t *Telemetry) ClientHooks() proxmox.Hooks {
	return proxmox.Hooks{Request: t.request, Retry: t.requestRetry, TaskWait: t.taskWait, TaskEnd: t.taskEnd}
}

func (t *Telemetry) request(ctx context.Context, r proxmox.RequestInfo) (context.Context, func(proxmox.RequestResult)) {
	opts := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(keyPath.String(r.Path))}
	if len(r.SharedBy) > 0 { // it belongs to none of them more than to another
		opts = append(opts, trace.WithNewRoot())
	}
	for _, waiter := range r.SharedBy {
		opts = append(opts, trace.WithLinks(trace.LinkFromContext(waiter)))
	}
	server := url.URL{Host: r.Address}
	labels := []attribute.KeyValue{keyMethod.String(r.Method), keyRoute.String(r.Route), keyServer.String(server.Hostname())}
	ctx, end := t.start(ctx, r.Method+" "+r.Route, t.requests, labels, opts...)
	return ctx, func(result proxmox.RequestResult) {
		if result.Status == 0 {
			end(result.Err)
			return
		}
		end(result.Err, keyStatus.Int(result.Status))
	}
}

func (t *Telemetry) requestRetry(ctx context.Context, r proxmox.RetryInfo) {
	retried(ctx, t.requestRetries, keyMethod.String(r.Method), keyRoute.String(r.Route), errorType(r.Err))
}

func (t *Telemetry) taskWait(ctx context.Context, upid proxmox.UPID) (context.Context, func(error)) {
	ctx, end := t.start(ctx, "task "+upid.Type(), t.taskWaits, []attribute.KeyValue{keyTaskType.String(upid.Type())},
		trace.WithAttributes(keyUPID.String(string(upid)), keyNode.String(upid.Node())))
	return ctx, func(err error) {
		// The provisioner and uploads wait a minute at a time, so a wait that is cut short is no failure.
		if _, unfinished := errors.AsType[*proxmox.WaitError](err); unfinished && ctx.Err() != nil {
			end(nil, keyReason.String("Waiting"))
			return
		}
		end(err)
	}
}

func (t *Telemetry) taskEnd(ctx context.Context, result proxmox.TaskResult, err error) {
	labels := []attribute.KeyValue{keyTaskType.String(result.UPID.Type())}
	if err != nil {
		labels = append(labels, errorType(err))
	}
	t.tasksEnded.Add(ctx, 1, metric.WithAttributes(labels...))
}
