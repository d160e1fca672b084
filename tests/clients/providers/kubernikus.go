package main

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"github.com/hashicorp/terraform-plugin-sdk/v2/plugin"
)

type kubernikusPool struct {
	Name    string `json:"name"`
	Flavor  string `json:"flavor"`
	Image   string `json:"image,omitempty"`
	Zone    string `json:"availabilityZone"`
	Size    int    `json:"size"`
	Healthy int    `json:"healthy,omitempty"`
	Running int    `json:"running,omitempty"`
}

type kubernikusCluster struct {
	Spec, Status struct{ NodePools []kubernikusPool }
}

func serveKubernikus(name string) {
	cluster := &schema.Resource{
		Schema: map[string]*schema.Schema{
			"name": required(schema.TypeString),
			"node_pools": with(optional(schema.TypeList), map[string]*schema.Schema{
				"name":              required(schema.TypeString),
				"flavor":            required(schema.TypeString),
				"image":             orComputed(optional(schema.TypeString)),
				"availability_zone": orComputed(optional(schema.TypeString)),
				"size":              optional(schema.TypeInt),
			}),
		},
		// The sandbox has the cluster already.
		CreateContext: step(func(ctx context.Context, d *schema.ResourceData, client api) error {
			d.SetId(d.Get("name").(string))
			return readKubernikus(ctx, d, client)
		}),
		ReadContext:   step(readKubernikus),
		UpdateContext: step(updateKubernikus),
		DeleteContext: schema.NoopContext,
	}
	plugin.Serve(&plugin.ServeOpts{ProviderFunc: func() *schema.Provider {
		return &schema.Provider{
			Schema: map[string]*schema.Schema{
				"auth_url":           optional(schema.TypeString),
				"insecure":           optional(schema.TypeBool),
				"endpoint_overrides": of(optional(schema.TypeMap), schema.TypeString),
			},
			ResourcesMap:         map[string]*schema.Resource{name + "_kubernetes": cluster, name + "_kubernetes_v1": cluster},
			ConfigureContextFunc: signInToKeystone,
		}
	}})
}

// The token comes from Keystone, and the API from its catalog unless that is overridden.
func signInToKeystone(_ context.Context, d *schema.ResourceData) (any, diag.Diagnostics) {
	var answer struct {
		Token struct {
			Catalog []struct {
				Type      string
				Endpoints []struct{ URL string }
			}
		}
	}
	keystone := api{base: cmp.Or(d.Get("auth_url").(string), os.Getenv("OS_AUTH_URL"))}
	user := object{"password": object{"user": object{"name": "tester", "password": os.Getenv("OS_PASSWORD")}}}
	headers, err := keystone.call("POST", "/auth/tokens", object{"auth": object{"identity": user}}, &answer)
	if err != nil {
		return nil, diag.FromErr(err)
	}
	url, _ := d.Get("endpoint_overrides").(object)["kubernikus"].(string)
	for _, service := range answer.Token.Catalog {
		if service.Type == "kubernikus" {
			url = cmp.Or(url, service.Endpoints[0].URL)
		}
	}
	return api{url + "/api/v1/clusters/", map[string]string{"X-Auth-Token": headers.Get("X-Subject-Token")}}, nil
}

func readKubernikus(_ context.Context, d *schema.ResourceData, client api) error {
	var cluster kubernikusCluster
	if err := client.do("GET", d.Id(), nil, &cluster); err != nil {
		return err
	}
	var flat []object
	for _, pool := range cluster.Spec.NodePools {
		flat = append(flat, object{"name": pool.Name, "flavor": pool.Flavor, "image": pool.Image, "availability_zone": pool.Zone, "size": pool.Size})
	}
	return d.Set("node_pools", flat)
}

func kubernikusPools(list any) (pools []kubernikusPool) {
	for _, block := range blocks(list) {
		text := func(name string) string { return block[name].(string) }
		pools = append(pools, kubernikusPool{Name: text("name"), Flavor: text("flavor"), Image: text("image"), Zone: text("availability_zone"), Size: block["size"].(int)})
	}
	return pools
}

// The fault: a pool with a new shape is emptied, then removed, and only then added again.
func updateKubernikus(ctx context.Context, d *schema.ResourceData, client api) error {
	before, after := d.GetChange("node_pools")
	wanted := kubernikusPools(after)
	var kept, emptied []kubernikusPool
	for _, old := range kubernikusPools(before) {
		isSame := func(pool kubernikusPool) bool { pool.Size = old.Size; return pool == old }
		if index := slices.IndexFunc(wanted, isSame); index >= 0 {
			kept = append(kept, wanted[index])
		} else {
			old.Size = 0
			emptied = append(emptied, old)
		}
	}
	for _, pools := range [][]kubernikusPool{slices.Concat(kept, emptied), kept, wanted} {
		err := client.do("PUT", d.Id(), object{"name": d.Id(), "spec": object{"nodePools": pools}}, nil)
		if err == nil {
			err = poll(ctx, func() (bool, error) {
				var cluster kubernikusCluster
				err := client.do("GET", d.Id(), nil, &cluster)
				isBehind := func(pool kubernikusPool) bool {
					return !slices.ContainsFunc(cluster.Status.NodePools, func(status kubernikusPool) bool {
						return status.Name == pool.Name && status.Healthy == pool.Size && status.Running == pool.Size
					})
				}
				return len(cluster.Status.NodePools) == len(pools) && !slices.ContainsFunc(pools, isBehind), err
			})
		}
		if err != nil {
			return err
		}
	}
	return readKubernikus(ctx, d, client)
}
