// Command linodego-client sets a pool's tags with Linode's Go SDK, and prints the cluster's pools or the error.
//
// Usage: linodego-client POOL TAG...
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/linode/linodego"
)

const cluster = 181234

func run() error {
	url := os.Getenv("LINODE_URL")
	if url == "" {
		return errors.New("set LINODE_URL: the SDK's default is the real cloud")
	}
	pool, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return err
	}
	client := linodego.NewClient(nil)
	client.SetBaseURL(url).SetToken(os.Getenv("LINODE_TOKEN"))
	if agent := os.Getenv("AGENT"); agent != "" {
		client.SetUserAgent(agent)
	}

	tags := os.Args[2:]
	ctx := context.Background()
	if _, err := client.UpdateLKENodePool(ctx, cluster, pool, linodego.LKENodePoolUpdateOptions{Tags: &tags}); err != nil {
		return err
	}
	pools, err := client.ListLKENodePools(ctx, cluster, nil)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(pools)
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
