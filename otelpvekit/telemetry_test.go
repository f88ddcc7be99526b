package otelpvekit_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/pvekit/pvekit/otelpvekit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	clonePath  = "/nodes/*/qemu/*/clone"
	cloneRoute = "/nodes/{node}/qemu/{vmid}/clone"
	secret     = "hunter2-s3cret"
)

// rig is a simulated cluster on a fake clock, whose clients record into memory.
type rig struct {
	*testing.T
	*proxmoxtest.Cluster
	telemetry *otelpvekit.Telemetry
	exporter  *tracetest.InMemoryExporter
	reader    *sdkmetric.ManualReader
}

func withRig(t *testing.T, cloneTime time.Duration, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		cfg := proxmoxtest.Demo()
		cfg.InMemory = true
		cfg.Timing = proxmoxtest.Timing{Task: 40 * time.Millisecond, Boot: time.Second, Tasks: map[string]time.Duration{"qmclone": cloneTime}}
		cluster, err := proxmoxtest.Start(cfg)
		require.NoError(t, err)
		t.Cleanup(func() { cluster.Close() })
		r := rig{T: t, Cluster: cluster, exporter: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
		r.telemetry, err = otelpvekit.New(
			otelpvekit.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.exporter))),
			otelpvekit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))))
		require.NoError(t, err)
		test(r)
	})
}

func (r rig) provisioner(opts ...proxmox.Option) *provision.Provisioner {
	base := []proxmox.Option{proxmox.WithToken(r.Token()), proxmox.WithHTTPClient(r.HTTPClient()), proxmox.WithHooks(r.telemetry.ClientHooks())}
	client, err := proxmox.NewClient(r.URL(), append(base, opts...)...)
	require.NoError(r, err)
	r.Cleanup(client.CloseIdleConnections)
	return provision.New(client, "prod", provision.WithHooks(r.telemetry.ProvisionHooks()))
}

func web(n int) provision.Spec {
	spec := provision.Spec{
		Name: fmt.Sprint("web-", n), Source: provision.Template{Name: "debian-13"}, Cores: 2,
		CloudInit: &provision.CloudInit{UserData: []byte("#cloud-config\nruncmd: [echo " + secret + "]\n")},
	}
	spec.Ready.Agent = true
	return spec
}

func (r rig) ensureAll(n int) {
	var specs []provision.Spec
	for i := range n {
		specs = append(specs, web(i))
	}
	for _, result := range r.provisioner().EnsureAll(r.Context(), specs) {
		require.NoError(r, result.Err)
	}
}

// spans returns the spans by their ancestry, such as "Ensure > step creating".
func (r rig) spans() map[string][]tracetest.SpanStub {
	byID, byAncestry := map[trace.SpanID]tracetest.SpanStub{}, map[string][]tracetest.SpanStub{}
	for _, span := range r.exporter.GetSpans() {
		byID[span.SpanContext.SpanID()] = span
	}
	for _, span := range r.exporter.GetSpans() {
		names := []string{span.Name}
		for at := span; at.Parent.IsValid(); names = slices.Insert(names, 0, at.Name) {
			at = byID[at.Parent.SpanID()]
		}
		ancestry := strings.Join(names, " > ")
		byAncestry[ancestry] = append(byAncestry[ancestry], span)
	}
	return byAncestry
}

// counts returns the count of each series, which is written as name{labels}.
func (r rig) counts() map[string]int {
	var data metricdata.ResourceMetrics
	require.NoError(r, r.reader.Collect(r.Context(), &data))
	counts := map[string]int{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		series := func(labels attribute.Set) string {
			return m.Name + "{" + labels.Encoded(attribute.DefaultEncoder()) + "}"
		}
		switch points := m.Data.(type) {
		case metricdata.Histogram[float64]:
			for _, point := range points.DataPoints {
				counts[series(point.Attributes)] = int(point.Count)
			}
		case metricdata.Sum[int64]:
			for _, point := range points.DataPoints {
				counts[series(point.Attributes)] = int(point.Value)
			}
		}
	}
	return counts
}

func (r rig) total(metric string) (n int) {
	for series, count := range r.counts() {
		if strings.HasPrefix(series, metric+"{") {
			n += count
		}
	}
	return n
}

func value(attrs []attribute.KeyValue, key attribute.Key) string {
	set := attribute.NewSet(attrs...)
	v, _ := set.Value(key)
	return v.Emit()
}

func TestSpansNestAsCallStepTaskAndRequest(t *testing.T) {
	withRig(t, time.Second, func(r rig) {
		vm, err := r.provisioner().Ensure(r.Context(), web(1))
		require.NoError(r, err)
		spans := r.spans()
		assert.Subset(r, slices.Collect(maps.Keys(spans)), []string{
			"Ensure > GET /cluster/resources",
			"Ensure > step creating > POST " + cloneRoute,
			"Ensure > step creating > task qmclone > GET /nodes/{node}/tasks/{upid}/status",
			"Ensure > step seeding > POST /nodes/{node}/storage/{storage}/upload",
			"Ensure > step starting > task qmstart",
		})
		for ancestry := range spans {
			assert.True(r, strings.HasPrefix(ancestry, "Ensure"), ancestry)
			assert.NotContains(r, ancestry, "*")
		}
		call := spans["Ensure"][0]
		assert.Equal(r, "web-1", value(call.Attributes, "pvekit.vm.name"))
		assert.Equal(r, fmt.Sprint(vm.Ref.ID), value(call.Attributes, "pvekit.vm.id"))
		assert.True(r, slices.ContainsFunc(call.Events, func(e sdktrace.Event) bool {
			return e.Name == "wait" && value(e.Attributes, "pvekit.reason") == "Booting"
		}), "%v", call.Events)
		task := spans["Ensure > step creating > task qmclone"][0]
		assert.GreaterOrEqual(r, task.EndTime.Sub(task.StartTime), time.Second)

		assert.Equal(r, len(r.Requests()), r.total("pvekit.request.duration"))
		for _, task := range r.Tasks() {
			if kind := proxmox.UPID(task.UPID).Type(); kind != "vncproxy" { // the console's, which nobody waits for
				assert.Equal(r, 1, r.counts()["pvekit.task.ended{pvekit.task.type="+kind+"}"], kind)
			}
		}
		assert.Equal(r, 1, r.counts()["pvekit.call.duration{pvekit.call=Ensure,pvekit.reason=Done}"])
		assert.Equal(r, 1, r.counts()["pvekit.step.duration{pvekit.phase=creating}"])
	})
}

func TestReconcileCountsTheTasksThatItNeverWaitsFor(t *testing.T) {
	withRig(t, time.Second, func(r rig) {
		var status provision.Status
		calls := 0
		for p := r.provisioner(); status.Phase != provision.PhaseDone; calls++ {
			time.Sleep(status.RetryAfter)
			var err error
			status, err = p.Reconcile(r.Context(), web(1), status.Progress)
			require.NoError(r, err)
		}
		assert.Len(r, r.spans()["Reconcile"], calls)
		assert.Equal(r, 1, r.counts()["pvekit.task.ended{pvekit.task.type=qmclone}"])
		assert.Equal(r, 1, r.counts()["pvekit.call.duration{pvekit.call=Reconcile,pvekit.reason=Done}"])
	})
}

func TestASharedPollIsLinkedToEveryWaitAndTheChildOfNone(t *testing.T) {
	withRig(t, 5*time.Second, func(r rig) {
		r.ensureAll(4)
		waits := map[trace.SpanID]tracetest.SpanStub{}
		for _, span := range r.exporter.GetSpans() {
			if strings.HasPrefix(span.Name, "task ") {
				waits[span.SpanContext.SpanID()] = span
			}
		}
		for _, span := range r.exporter.GetSpans() {
			if wait, ok := waits[span.Parent.SpanID()]; ok {
				assert.Contains(r, value(span.Attributes, "url.path"), url.PathEscape(value(wait.Attributes, "pvekit.task.upid")))
			}
		}
		shared := r.spans()["GET /nodes/{node}/tasks"]
		require.NotEmpty(r, shared)
		for _, poll := range shared {
			assert.Greater(r, len(poll.Links), 1)
			for _, link := range poll.Links {
				assert.Contains(r, waits, link.SpanContext.SpanID())
			}
		}
	})
}

func TestNoLabelOrSpanNameGrowsWithTheVMs(t *testing.T) {
	withRig(t, time.Second, func(r rig) {
		r.ensureAll(6)
		named := regexp.MustCompile(`web-|UPID|pvekit1-|prod|/\d|/pve\d`)
		for _, text := range slices.AppendSeq(slices.Collect(maps.Keys(r.counts())), maps.Keys(r.spans())) {
			assert.NotRegexp(r, named, text)
			for _, vm := range r.VMs() {
				assert.NotRegexp(r, fmt.Sprintf(`(^|[^e])=%d\b`, vm.VMID), text) // a status code may look like one
			}
		}
	})
}

func TestRetriesAndFailuresAreRecordedByReason(t *testing.T) {
	withRig(t, time.Second, func(r rig) {
		r.AddFault(proxmoxtest.Fault{Path: "/cluster/resources", Nth: 1, Status: http.StatusServiceUnavailable})
		r.AddFault(proxmoxtest.Fault{Path: clonePath, Nth: 1, FailTask: "unheard of"})
		r.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/status/start", Status: http.StatusForbidden, Message: "Permission check failed"})
		_, err := r.provisioner().Ensure(r.Context(), web(1))
		require.ErrorIs(r, err, proxmox.ErrPermission)

		assert.Subset(r, r.counts(), map[string]int{
			"pvekit.request.retries{error.type=NodeUnreachable,http.request.method=GET,url.template=/cluster/resources}": 1,
			"pvekit.task.ended{error.type=TaskFailed,pvekit.task.type=qmclone}":                                          1,
			"pvekit.task.wait.duration{error.type=TaskFailed,pvekit.task.type=qmclone}":                                  1,
			"pvekit.call.retries{error.type=TaskFailed}":                                                                 1,
			"pvekit.step.duration{error.type=PermissionDenied,pvekit.phase=starting}":                                    1,
			"pvekit.call.duration{error.type=PermissionDenied,pvekit.call=Ensure,pvekit.reason=PermissionDenied}":        1,
		})
		assert.Equal(r, 1, r.total("pvekit.call.retries"), "the last error is no retry")
		start := r.spans()["Ensure > step starting > POST /nodes/{node}/qemu/{vmid}/status/start"][0]
		assert.Equal(r, sdktrace.Status{Code: codes.Error, Description: "PermissionDenied"}, start.Status)
		assert.Equal(r, "403", value(start.Attributes, "http.response.status_code"))
		assert.Equal(r, trace.SpanKindClient, start.SpanKind)

		manual, err := os.ReadFile("../docs/telemetry.md")
		require.NoError(r, err)
		for series := range r.counts() {
			for _, name := range regexp.MustCompile(`(?:^|[{,])([a-z]+\.[a-z_.]+)`).FindAllStringSubmatch(series, -1) {
				assert.True(r, strings.Contains(string(manual), "`"+name[1]+"`"), "the manual lacks %s", name[1])
			}
		}
	})
}

func TestALongTaskIsNoFailure(t *testing.T) {
	withRig(t, 90*time.Second, func(r rig) {
		r.ensureAll(1)
		waits := r.spans()["Ensure > step creating > task qmclone"]
		require.Len(r, waits, 2)
		assert.Equal(r, codes.Unset, waits[0].Status.Code)
		assert.Equal(r, "Waiting", value(waits[0].Attributes, "pvekit.reason"))
	})
}

func TestNoSecretIsRecordedEvenIfAnErrorQuotesIt(t *testing.T) {
	withRig(t, time.Second, func(r rig) {
		spec := web(1)
		spec.Extra = map[string]string{"smbios1": "serial=" + secret}
		r.AddFault(proxmoxtest.Fault{Path: clonePath, Nth: 1, FailTask: "cannot read " + secret})
		r.AddFault(proxmoxtest.Fault{Path: "/cluster/resources", Nth: 1, Status: http.StatusBadGateway, Message: secret})
		_, err := r.provisioner().Ensure(r.Context(), spec)
		require.NoError(r, err)

		_, err = r.provisioner(proxmox.WithPassword("root@pam", secret)).List(r.Context())
		require.ErrorIs(r, err, proxmox.ErrUnauthorized)
		_, err = r.provisioner(proxmox.WithTokenSource(func(context.Context) (string, string, error) {
			return "", "", errors.New("the vault refused " + secret)
		})).Get(r.Context(), spec)
		require.ErrorContains(r, err, secret)

		assert.Contains(r, r.spans(), "List > POST /access/ticket")
		recorded := fmt.Sprint(r.counts())
		for _, span := range r.exporter.GetSpans() {
			recorded += span.Name + span.Status.Description + fmt.Sprint(span.Attributes, span.Events)
			for _, attr := range span.Attributes {
				recorded += attr.Value.Emit()
			}
		}
		_, token := r.Token()
		assert.Contains(r, recorded, "smbios1")
		assert.NotContains(r, recorded, secret)
		assert.NotContains(r, recorded, token)
	})
}

func TestTheManualsProgramIsTheExample(t *testing.T) {
	manual, err := os.ReadFile("../docs/telemetry.md")
	require.NoError(t, err)
	source, err := os.ReadFile("example_test.go")
	require.NoError(t, err)
	program := regexp.MustCompile("(?s)## OpenTelemetry.*?```go(.*?)```").FindSubmatch(manual)
	require.NotNil(t, program)
	words := func(text []byte) string { return strings.Join(strings.Fields(string(text)), " ") }
	assert.Contains(t, words(source), words(program[1]))
}
