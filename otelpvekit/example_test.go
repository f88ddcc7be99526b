package otelpvekit_test

import (
	"context"
	"fmt"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/pvekit/pvekit/otelpvekit"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func Example() {
	cluster, err := proxmoxtest.Start(proxmoxtest.Demo())
	if err != nil {
		panic(err)
	}
	defer cluster.Close()
	spans := tracetest.NewInMemoryExporter()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))
	endpoint, token, trust := cluster.URL(), proxmox.WithToken(cluster.Token()), proxmox.WithHTTPClient(cluster.HTTPClient())

	telemetry, err := otelpvekit.New(otelpvekit.WithTracerProvider(tracers))
	if err != nil {
		panic(err)
	}
	client, err := proxmox.NewClient(endpoint, token, trust, proxmox.WithHooks(telemetry.ClientHooks()))
	if err != nil {
		panic(err)
	}
	p := provision.New(client, "prod", provision.WithHooks(telemetry.ProvisionHooks()))
	spec := provision.Spec{Name: "web-1", Source: provision.Template{Name: "debian-13"}}
	if _, err := p.Reconcile(context.Background(), spec, ""); err != nil {
		panic(err)
	}

	ended := spans.GetSpans()
	for _, span := range ended[len(ended)-3:] {
		fmt.Println(span.Name)
	}
	// Output:
	// POST /nodes/{node}/qemu/{vmid}/clone
	// step creating
	// Reconcile
}
