// Command godo-client makes one call with DigitalOcean's Go SDK, and prints the pool or the error.
//
// Usage: godo-client resize|count|get|delete CLUSTER POOL [SIZE|COUNT]
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strconv"

	"github.com/digitalocean/godo"
)

func call(ctx context.Context, client *godo.Client, args []string) (*godo.KubernetesNodePool, error) {
	action, cluster, id := args[0], args[1], args[2]
	switch action {
	case "get":
		pool, _, err := client.Kubernetes.GetNodePool(ctx, cluster, id)
		return pool, err
	case "count":
		count, err := strconv.Atoi(args[3])
		if err != nil {
			return nil, err
		}
		update := &godo.KubernetesNodePoolUpdateRequest{Count: &count, Tags: []string{"resized"}}
		pool, _, err := client.Kubernetes.UpdateNodePool(ctx, cluster, id, update)
		return pool, err
	case "resize":
		// The SDK's update request has no size, so this takes its way out for raw requests.
		path := fmt.Sprintf("/v2/kubernetes/clusters/%s/node_pools/%s", cluster, id)
		request, err := client.NewRequest(ctx, http.MethodPut, path, map[string]string{"size": args[3]})
		if err != nil {
			return nil, err
		}
		var answer struct {
			Pool *godo.KubernetesNodePool `json:"node_pool"`
		}
		_, err = client.Do(ctx, request, &answer)
		return answer.Pool, err
	case "delete":
		_, err := client.Kubernetes.DeleteNodePool(ctx, cluster, id)
		return nil, err
	}
	return nil, fmt.Errorf("unknown action %q", action)
}

func run() error {
	url := os.Getenv("DIGITALOCEAN_API_URL")
	if url == "" {
		return fmt.Errorf("set DIGITALOCEAN_API_URL: the SDK's default is the real cloud")
	}
	// As most programs make it: with the SDK's own retries.
	client := godo.NewFromToken(os.Getenv("DIGITALOCEAN_TOKEN"))
	if err := godo.SetBaseURL(url)(client); err != nil {
		return err
	}
	pool, err := call(context.Background(), client, os.Args[1:])
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(pool)
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
