// Terraform-provider is a provider for OpenTofu and Terraform 1.11 or later, with the resources pvekit_vm and
// pvekit_volume. It connects as the PROXMOX_* variables say. See docs/embedding.md.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-log/tflog"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

func main() {
	err := providerserver.Serve(context.Background(), func() provider.Provider { return &cluster{} },
		providerserver.ServeOpts{Address: "example.com/pvekit/pvekit"})
	if err != nil {
		log.Fatal(err)
	}
}

// cluster is the provider. All resources share its provisioner, so VMs that are made at the same time see each other.
type cluster struct {
	owner       string
	client      *proxmox.Client
	provisioner *provision.Provisioner
}

func (*cluster) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName = "pvekit"
}

func (*cluster) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	resp.Schema.Attributes = map[string]schema.Attribute{
		"owner": schema.StringAttribute{
			Required:    true,
			Description: "Marks the VMs of this state, and no others are touched. Give each state its own.",
		},
	}
}

func (c *cluster) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	var owner string
	if resp.Diagnostics.Append(req.Config.GetAttribute(ctx, path.Root("owner"), &owner)...); resp.Diagnostics.HasError() {
		return
	}
	client, err := proxmox.NewClientFromEnv(proxmox.WithUserAgent("terraform-provider-pvekit"))
	if err != nil {
		resp.Diagnostics.AddError("Cannot connect to Proxmox", err.Error())
		return
	}
	c.owner, c.client = normalised(owner), client
	c.provisioner = provision.New(client, owner, provision.WithEvents(logEvent))
}

// checkOwner refuses a state of another owner. Each of its resources would look gone, and be made a second time.
func (c *cluster) checkOwner(name, owner types.String) (diags diag.Diagnostics) {
	if !owner.IsNull() && owner.ValueString() != c.owner {
		diags.AddError("The provider's owner has changed",
			fmt.Sprintf("%s belongs to %s, not %q: put the owner back.", name.ValueString(), owner, c.owner))
	}
	return diags
}

func logEvent(ctx context.Context, e provision.Event) {
	if e.Warning {
		tflog.Warn(ctx, e.String())
	} else {
		tflog.Info(ctx, e.String())
	}
}

func (c *cluster) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource { return vmResource{c} },
		func() resource.Resource { return volumeResource{c} },
	}
}

func (*cluster) DataSources(context.Context) []func() datasource.DataSource { return nil }
