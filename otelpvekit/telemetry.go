package otelpvekit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/pvekit/pvekit/proxmox/provision"
)

const scope = "github.com/pvekit/pvekit/otelpvekit"

// These have few values, and so may label metrics.
const (
	keyMethod    = attribute.Key("http.request.method")
	keyStatus    = attribute.Key("http.response.status_code")
	keyRoute     = attribute.Key("url.template")
	keyServer    = attribute.Key("server.address")
	keyErrorType = attribute.Key("error.type")
	keyTaskType  = attribute.Key("pvekit.task.type")
	keyCall      = attribute.Key("pvekit.call")
	keyPhase     = attribute.Key("pvekit.phase")
	keyReason    = attribute.Key("pvekit.reason")
)

// These are for spans only.
const (
	keyPath   = attribute.Key("url.path")
	keyUPID   = attribute.Key("pvekit.task.upid")
	keyOwner  = attribute.Key("pvekit.owner")
	keyName   = attribute.Key("pvekit.vm.name")
	keyVMID   = attribute.Key("pvekit.vm.id")
	keyNode   = attribute.Key("pvekit.node")
	keyFields = attribute.Key("pvekit.fields")
)

// Telemetry makes hooks that record spans and metrics. Make one with [New]. Any number of clients and provisioners may
// share it.
type Telemetry struct {
	tracer trace.Tracer

	requests, taskWaits, calls, steps       metric.Float64Histogram
	requestRetries, tasksEnded, callRetries metric.Int64Counter
}

type settings struct {
	tracers trace.TracerProvider
	meters  metric.MeterProvider
}

// An Option configures a [Telemetry].
type Option func(*settings)

// WithTracerProvider sets where spans go. The default, also for nil, is OpenTelemetry's global provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(s *settings) { s.tracers = provider }
}

// WithMeterProvider sets where metrics go. The default, also for nil, is OpenTelemetry's global provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(s *settings) { s.meters = provider }
}

// New fails only if the meter provider refuses an instrument.
func New(opts ...Option) (*Telemetry, error) {
	var s settings
	for _, opt := range opts {
		opt(&s)
	}
	meter := cmp.Or(s.meters, otel.GetMeterProvider()).Meter(scope)
	var errs []error
	seconds := func(name, description string) metric.Float64Histogram {
		// A request takes milliseconds, and a full clone may take an hour.
		h, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600))
		errs = append(errs, err)
		return h
	}
	count := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithDescription(description), metric.WithUnit(unit))
		errs = append(errs, err)
		return c
	}
	t := &Telemetry{
		tracer:         cmp.Or(s.tracers, otel.GetTracerProvider()).Tracer(scope),
		requests:       seconds("pvekit.request.duration", "Duration of HTTP requests to Proxmox."),
		requestRetries: count("pvekit.request.retries", "{retry}", "Requests that failed and were to be sent again."),
		taskWaits:      seconds("pvekit.task.wait.duration", "Duration of waits for Proxmox tasks."),
		tasksEnded:     count("pvekit.task.ended", "{task}", "Times that a Proxmox task was found to have ended."),
		calls:          seconds("pvekit.call.duration", "Duration of the provisioner's calls."),
		callRetries:    count("pvekit.call.retries", "{retry}", "Errors after which the provisioner's work went on."),
		steps:          seconds("pvekit.step.duration", "Duration of the provisioner's steps."),
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return t, nil
}

// finish ends a span and records its duration. The labels go on both.
type finish func(err error, labels ...attribute.KeyValue)

func (t *Telemetry) start(
	ctx context.Context, name string, duration metric.Float64Histogram, labels []attribute.KeyValue, opts ...trace.SpanStartOption,
) (context.Context, finish) {
	began := time.Now()
	ctx, span := t.tracer.Start(ctx, name, append(opts, trace.WithAttributes(labels...))...)
	return ctx, func(err error, more ...attribute.KeyValue) {
		if err != nil {
			span.SetStatus(codes.Error, provision.Reason(err))
			more = append(more, errorType(err))
		}
		span.SetAttributes(more...)
		span.End()
		duration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(append(more, labels...)...))
	}
}

// errorType is all that is ever recorded of an error.
func errorType(err error) attribute.KeyValue { return keyErrorType.String(provision.Reason(err)) }

func retried(ctx context.Context, counter metric.Int64Counter, labels ...attribute.KeyValue) {
	trace.SpanFromContext(ctx).AddEvent("retry", trace.WithAttributes(labels...))
	counter.Add(ctx, 1, metric.WithAttributes(labels...))
}
