package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	settings "github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/int64planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/listplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

type linodeProvider struct{ version string }

func (linodeProvider) Metadata(_ context.Context, _ provider.MetadataRequest, response *provider.MetadataResponse) {
	response.TypeName = "linode"
}

func (linodeProvider) Schema(_ context.Context, _ provider.SchemaRequest, response *provider.SchemaResponse) {
	text := settings.StringAttribute{Optional: true}
	response.Schema.Attributes = map[string]settings.Attribute{"url": text, "token": text}
}

func (p linodeProvider) Configure(ctx context.Context, request provider.ConfigureRequest, response *provider.ConfigureResponse) {
	var block struct {
		URL   types.String `tfsdk:"url"`
		Token types.String `tfsdk:"token"`
	}
	response.Diagnostics = request.Config.Get(ctx, &block)
	response.ResourceData = linodeAPI(block.URL.ValueString(), block.Token.ValueString(), "Framework", p.version)
}

func (linodeProvider) DataSources(context.Context) []func() datasource.DataSource { return nil }

func (p linodeProvider) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{func() resource.Resource { return &poolResource{deletesFirst: p.version >= "3"} }}
}

type poolResource struct {
	deletesFirst bool
	client       api
}

type poolModel struct {
	ID      types.String   `tfsdk:"id"`
	Cluster int64          `tfsdk:"cluster_id"`
	Type    string         `tfsdk:"type"`
	Count   int64          `tfsdk:"node_count"`
	Tags    []string       `tfsdk:"tags"`
	Nodes   types.List     `tfsdk:"nodes"`
	Bounds  []linodeBounds `tfsdk:"autoscaler"`
}

type linodeBounds struct {
	Min int64 `tfsdk:"min"`
	Max int64 `tfsdk:"max"`
}

// What a create and an update both send.
func (m poolModel) body() object {
	autoscaler := object{"enabled": false, "min": m.Count, "max": m.Count}
	for _, bounds := range m.Bounds {
		autoscaler = object{"enabled": true, "min": bounds.Min, "max": bounds.Max}
	}
	return object{"count": m.Count, "tags": m.Tags, "autoscaler": autoscaler}
}

var nodeType = types.ObjectType{AttrTypes: map[string]attr.Type{"id": types.StringType, "status": types.StringType}}

func (m poolModel) cluster() string { return strconv.FormatInt(m.Cluster, 10) }
func (m poolModel) path() string    { return m.cluster() + "/pools/" + m.ID.ValueString() }

func (*poolResource) Metadata(_ context.Context, _ resource.MetadataRequest, response *resource.MetadataResponse) {
	response.TypeName = "linode_lke_node_pool"
}

func (r *poolResource) Configure(_ context.Context, request resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	r.client, _ = request.ProviderData.(api)
}

func (r *poolResource) Schema(_ context.Context, _ resource.SchemaRequest, response *resource.SchemaResponse) {
	poolType := schema.StringAttribute{Required: true}
	nodes := schema.ListAttribute{Computed: true, ElementType: nodeType}
	if r.deletesFirst {
		nodes.PlanModifiers = []planmodifier.List{listplanmodifier.UseStateForUnknown()}
		poolType.PlanModifiers = []planmodifier.String{stringplanmodifier.RequiresReplace()}
	}
	response.Schema.Attributes = map[string]schema.Attribute{
		"id":         schema.StringAttribute{Computed: true, PlanModifiers: []planmodifier.String{stringplanmodifier.UseStateForUnknown()}},
		"cluster_id": schema.Int64Attribute{Required: true, PlanModifiers: []planmodifier.Int64{int64planmodifier.RequiresReplace()}},
		"type":       poolType,
		"node_count": schema.Int64Attribute{Required: true},
		"tags":       schema.SetAttribute{Required: true, ElementType: types.StringType},
		"nodes":      nodes,
	}
	bound := schema.Int64Attribute{Required: true}
	bounds := schema.NestedBlockObject{Attributes: map[string]schema.Attribute{"min": bound, "max": bound}}
	response.Schema.Blocks = map[string]schema.Block{"autoscaler": schema.ListNestedBlock{NestedObject: bounds}}
}

// Keeps every planned value that is known, whatever the API says.
func (r *poolResource) write(ctx context.Context, method, path string, body object, model poolModel, state *tfsdk.State) (problems diag.Diagnostics) {
	var pool linodePool
	err := r.client.do(method, path, body, &pool)
	if err == nil {
		pool, err = awaitPool(ctx, r.client, model.cluster(), pool.ID)
	}
	if err != nil {
		problems.AddError("cannot write the pool", err.Error())
		return problems
	}
	if model.ID.IsUnknown() {
		model.ID = types.StringValue(strconv.Itoa(pool.ID))
	}
	if model.Nodes.IsUnknown() {
		model.Nodes, problems = types.ListValueFrom(ctx, nodeType, pool.Nodes)
	}
	return append(problems, state.Set(ctx, model)...)
}

func (r *poolResource) Create(ctx context.Context, request resource.CreateRequest, response *resource.CreateResponse) {
	var model poolModel
	if response.Diagnostics = request.Plan.Get(ctx, &model); !response.Diagnostics.HasError() {
		body := model.body()
		body["type"] = model.Type
		response.Diagnostics = r.write(ctx, "POST", model.cluster()+"/pools", body, model, &response.State)
	}
}

// The fault of release 2: there is no type in this body.
func (r *poolResource) Update(ctx context.Context, request resource.UpdateRequest, response *resource.UpdateResponse) {
	var model poolModel
	if response.Diagnostics = request.Plan.Get(ctx, &model); !response.Diagnostics.HasError() {
		response.Diagnostics = r.write(ctx, "PUT", model.path(), model.body(), model, &response.State)
	}
}

func (r *poolResource) Read(ctx context.Context, request resource.ReadRequest, response *resource.ReadResponse) {
	var model poolModel
	var pool linodePool
	if response.Diagnostics = request.State.Get(ctx, &model); response.Diagnostics.HasError() {
		return
	}
	if err := r.client.do("GET", model.path(), nil, &pool); errors.Is(err, errNotFound) {
		response.State.RemoveResource(ctx)
	} else if err != nil {
		response.Diagnostics.AddError("cannot read the pool", err.Error())
	} else {
		model.ID, model.Type, model.Count, model.Tags = types.StringValue(strconv.Itoa(pool.ID)), pool.Type, int64(pool.Count), pool.Tags
		model.Nodes, response.Diagnostics = types.ListValueFrom(ctx, nodeType, pool.Nodes)
		response.Diagnostics.Append(response.State.Set(ctx, model)...)
	}
}

func (r *poolResource) Delete(ctx context.Context, request resource.DeleteRequest, response *resource.DeleteResponse) {
	var model poolModel
	if response.Diagnostics = request.State.Get(ctx, &model); response.Diagnostics.HasError() {
		return
	}
	if err := r.client.do("DELETE", model.path(), nil, nil); err != nil {
		response.Diagnostics.AddError("cannot delete the pool", err.Error())
	}
}
