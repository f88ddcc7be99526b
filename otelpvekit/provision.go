package otelpvekit

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// ProvisionHooks records calls, their steps, waits and retries. Pass it to [provision.WithHooks].
func (t *Telemetry) ProvisionHooks() provision.Hooks {
	return provision.Hooks{Call: t.call, Step: t.step, Wait: wait, Retry: t.callRetry}
}

func (t *Telemetry) call(ctx context.Context, c provision.CallInfo) (context.Context, func(provision.CallResult)) {
	ctx, end := t.start(ctx, c.Call, t.calls, []attribute.KeyValue{keyCall.String(c.Call)},
		trace.WithAttributes(keyOwner.String(c.Owner), keyName.String(c.Name)))
	return ctx, func(result provision.CallResult) {
		trace.SpanFromContext(ctx).SetAttributes(location(result.Ref)...)
		end(result.Err, keyReason.String(result.Reason))
	}
}

// step leaves out the description, which quotes values of the spec.
func (t *Telemetry) step(ctx context.Context, s provision.StepInfo) (context.Context, func(error)) {
	ctx, end := t.start(ctx, "step "+string(s.Phase), t.steps, []attribute.KeyValue{keyPhase.String(string(s.Phase))},
		trace.WithAttributes(append(location(s.Ref), keyName.String(s.Name), keyFields.StringSlice(s.Fields))...))
	return ctx, func(err error) { end(err) }
}

func wait(ctx context.Context, status provision.Status) {
	trace.SpanFromContext(ctx).AddEvent("wait",
		trace.WithAttributes(keyPhase.String(string(status.Phase)), keyReason.String(status.Reason)))
}

func (t *Telemetry) callRetry(ctx context.Context, err error) {
	retried(ctx, t.callRetries, errorType(err))
}

func location(ref proxmox.VMRef) []attribute.KeyValue {
	if ref.ID == 0 {
		return nil
	}
	return []attribute.KeyValue{keyVMID.Int(ref.ID), keyNode.String(ref.Node)}
}
