package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov5/tf5server"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6/tf6server"
	"github.com/hashicorp/terraform-plugin-mux/tf5muxserver"
	"github.com/hashicorp/terraform-plugin-mux/tf5to6server"
	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

// The pool is on the plugin framework and the cluster on the older SDK. Release 2 speaks protocol 5
// and never sends a new type. Release 3 speaks protocol 6 and deletes the pool first.
func serveLinode(version string) {
	const address = "registry.terraform.io/linode/linode"
	older := &schema.Provider{
		Schema:       map[string]*schema.Schema{"url": optional(schema.TypeString), "token": optional(schema.TypeString)},
		ResourcesMap: map[string]*schema.Resource{"linode_lke_cluster": linodeCluster(version)},
		ConfigureContextFunc: func(_ context.Context, d *schema.ResourceData) (any, diag.Diagnostics) {
			return linodeAPI(d.Get("url").(string), d.Get("token").(string), "SDK", version), nil
		},
	}
	newer := providerserver.NewProtocol5(linodeProvider{version})
	both, err := tf5muxserver.NewMuxServer(context.Background(), newer, older.GRPCProvider)
	if err == nil && version < "3" {
		err = tf5server.Serve(address, both.ProviderServer)
	} else if err == nil {
		var upgraded tfprotov6.ProviderServer
		if upgraded, err = tf5to6server.UpgradeServer(context.Background(), both.ProviderServer); err == nil {
			err = tf6server.Serve(address, func() tfprotov6.ProviderServer { return upgraded })
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}

func linodeAPI(url, token, library, version string) api {
	return api{cmp.Or(url, os.Getenv("LINODE_URL")) + "/v4/lke/clusters/", map[string]string{
		"Authorization": "Bearer " + cmp.Or(token, os.Getenv("LINODE_TOKEN")),
		"User-Agent":    fmt.Sprintf("Terraform-Plugin-%s/1.0.0 terraform-provider-linode/%s", library, version),
	}}
}

type linodeNode struct {
	ID     string `json:"id" tfsdk:"id"`
	Status string `json:"status" tfsdk:"status"`
}

type linodePool struct {
	ID    int          `json:"id"`
	Type  string       `json:"type"`
	Count int          `json:"count"`
	Tags  []string     `json:"tags"`
	Nodes []linodeNode `json:"nodes"`
}

func awaitPool(ctx context.Context, client api, cluster string, id int) (pool linodePool, err error) {
	err = poll(ctx, func() (bool, error) {
		err := client.do("GET", fmt.Sprintf("%s/pools/%d", cluster, id), nil, &pool)
		return !slices.ContainsFunc(pool.Nodes, func(node linodeNode) bool { return node.Status == "not_ready" }), err
	})
	return pool, err
}

func linodeCluster(version string) *schema.Resource {
	cluster := &schema.Resource{
		Schema: map[string]*schema.Schema{
			"label":              required(schema.TypeString),
			"region":             optional(schema.TypeString),
			"k8s_version":        optional(schema.TypeString),
			"external_pool_tags": of(optional(schema.TypeSet), schema.TypeString),
			"pool": with(required(schema.TypeList), map[string]*schema.Schema{
				"id":    computed(schema.TypeInt),
				"type":  required(schema.TypeString),
				"count": orComputed(optional(schema.TypeInt)),
				"tags":  of(optional(schema.TypeSet), schema.TypeString),
				"nodes": with(computed(schema.TypeList), map[string]*schema.Schema{"id": computed(schema.TypeString)}),
			}),
		},
		// The sandbox has its one cluster already.
		CreateContext: step(func(ctx context.Context, d *schema.ResourceData, client api) error {
			d.SetId("181234")
			return readLinodeCluster(ctx, d, client)
		}),
		Importer:      byID,
		ReadContext:   step(readLinodeCluster),
		UpdateContext: step(updateLinodeCluster),
		DeleteContext: schema.NoopContext,
	}
	if version < "3" {
		delete(cluster.Schema["pool"].Elem.(*schema.Resource).Schema, "tags")
	}
	return cluster
}

// Blocks are matched by id, then by shape. Any other pool that has none of the external tags is appended.
func readLinodeCluster(_ context.Context, d *schema.ResourceData, client api) error {
	var page struct{ Data []linodePool }
	if err := client.do("GET", d.Id()+"/pools", nil, &page); err != nil {
		return err
	}
	isExternal := func(tag string) bool { return d.Get("external_pool_tags").(*schema.Set).Contains(tag) }
	left := slices.DeleteFunc(page.Data, func(pool linodePool) bool { return slices.ContainsFunc(pool.Tags, isExternal) })
	var matched []linodePool
	for _, block := range blocks(d.Get("pool")) {
		index := slices.IndexFunc(left, func(pool linodePool) bool { return pool.ID == block["id"] })
		if index < 0 {
			index = slices.IndexFunc(left, func(pool linodePool) bool { return pool.Type == block["type"] && pool.Count == block["count"] })
		}
		matched = append(matched, linodePool{})
		if index >= 0 {
			matched[len(matched)-1], left = left[index], slices.Delete(slices.Clone(left), index, index+1)
		}
	}
	var flat []object
	for _, pool := range append(matched, left...) {
		var nodes []object
		for _, node := range pool.Nodes {
			nodes = append(nodes, object{"id": node.ID})
		}
		block := object{"id": pool.ID, "type": pool.Type, "count": pool.Count, "nodes": nodes}
		if d.GetRawState().Type().AttributeType("pool").ElementType().HasAttribute("tags") {
			block["tags"] = pool.Tags
		}
		flat = append(flat, block)
	}
	return d.Set("pool", flat)
}

// Blocks are paired by position. The updates and creates come first, then the deletes, and only then the wait.
func updateLinodeCluster(ctx context.Context, d *schema.ResourceData, client api) (err error) {
	before, after := d.GetChange("pool")
	old, wanted := blocks(before), blocks(after)
	path := func(block object) string { return d.Id() + "/pools/" + strconv.Itoa(block["id"].(int)) }
	doomed := slices.Clone(old[min(len(old), len(wanted)):])
	var written []int
	for index, block := range wanted {
		var pool linodePool
		body := object{"count": block["count"]}
		if tags, hasTags := block["tags"].(*schema.Set); hasTags {
			body["tags"] = tags.List()
		}
		if index < len(old) && block["type"] == old[index]["type"] {
			err = errors.Join(err, client.do("PUT", path(old[index]), body, &pool))
		} else {
			body["type"] = block["type"]
			err = errors.Join(err, client.do("POST", d.Id()+"/pools", body, &pool))
			doomed = append(doomed, old[min(index, len(old)):min(index+1, len(old))]...)
		}
		written = append(written, pool.ID)
	}
	for _, block := range doomed {
		if err == nil {
			err = client.do("DELETE", path(block), nil, nil)
		}
	}
	for _, id := range written {
		if err == nil {
			_, err = awaitPool(ctx, client, d.Id(), id)
		}
	}
	return errors.Join(err, readLinodeCluster(ctx, d, client))
}
