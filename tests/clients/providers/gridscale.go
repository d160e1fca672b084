package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"github.com/hashicorp/terraform-plugin-sdk/v2/plugin"
)

const gridscaleServices = "/objects/paas/services/"

// The API's name for each attribute of a pool.
var gridscaleFields = map[string]string{
	"name": "name", "node_count": "count", "cores": "cores", "memory": "ram", "storage": "storage", "storage_type": "storage_type",
}

// It plans every change to a pool as an update, and sends the whole list. A cluster has to be imported.
func serveGridscale() {
	cluster := &schema.Resource{
		Schema: map[string]*schema.Schema{
			"name":    required(schema.TypeString),
			"release": optional(schema.TypeString),
			"node_pool": with(required(schema.TypeList), map[string]*schema.Schema{
				"name":         required(schema.TypeString),
				"node_count":   required(schema.TypeInt),
				"cores":        required(schema.TypeInt),
				"memory":       required(schema.TypeInt),
				"storage":      required(schema.TypeInt),
				"storage_type": required(schema.TypeString),
			}),
		},
		Importer:      byID,
		CreateContext: schema.NoopContext,
		ReadContext:   step(readGridscale),
		UpdateContext: step(updateGridscale),
		DeleteContext: schema.NoopContext,
	}
	plugin.Serve(&plugin.ServeOpts{ProviderFunc: func() *schema.Provider {
		return &schema.Provider{
			Schema:       map[string]*schema.Schema{"api_url": optional(schema.TypeString)},
			ResourcesMap: map[string]*schema.Resource{"gridscale_k8s": cluster},
			ConfigureContextFunc: func(_ context.Context, d *schema.ResourceData) (any, diag.Diagnostics) {
				credentials := map[string]string{"X-Auth-UserID": os.Getenv("GRIDSCALE_UUID"), "X-Auth-Token": os.Getenv("GRIDSCALE_TOKEN")}
				return api{cmp.Or(d.Get("api_url").(string), os.Getenv("GRIDSCALE_URL")), credentials}, nil
			},
		}
	}})
}

func readGridscale(_ context.Context, d *schema.ResourceData, client api) error {
	var answer struct {
		Service struct {
			Name       string
			Parameters object
		} `json:"paas_service"`
	}
	if err := client.do("GET", gridscaleServices+d.Id(), nil, &answer); err != nil {
		return err
	}
	var flat []object
	pools, prefix := answer.Service.Parameters["pools"], ""
	if pools == nil {
		// An old template's one pool has a name only in Terraform.
		pools, prefix = []any{answer.Service.Parameters}, "k8s_worker_node_"
	}
	for _, pool := range blocks(pools) {
		block := object{}
		for attribute, field := range gridscaleFields {
			block[attribute] = pool[prefix+field]
		}
		block["name"] = cmp.Or(block["name"], any("pool-0"))
		flat = append(flat, block)
	}
	return store(d, object{"name": answer.Service.Name, "node_pool": flat})
}

func updateGridscale(ctx context.Context, d *schema.ResourceData, client api) error {
	var pools []object
	for _, block := range blocks(d.Get("node_pool")) {
		pool := object{"rocket_storage": 0}
		for attribute, field := range gridscaleFields {
			pool[field] = block[attribute]
		}
		pools = append(pools, pool)
	}
	headers, err := client.call("PATCH", gridscaleServices+d.Id(), object{"parameters": object{"pools": pools}}, nil)
	if err == nil {
		id := headers.Get("X-Request-Id")
		err = poll(ctx, func() (bool, error) {
			var requests map[string]struct{ Status, Message string }
			err := client.do("GET", "/requests/"+id, nil, &requests)
			if requests[id].Status == "failed" {
				err = errors.New(requests[id].Message)
			}
			return requests[id].Status == "done", err
		})
	}
	return errors.Join(err, readGridscale(ctx, d, client))
}
