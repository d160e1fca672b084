// Stand-ins for providers that cannot be installed or cannot run without their cloud. Each is built
// on the real plugin libraries and has the fault of the release that its file name gives, as in
// terraform-provider-linode_v2.20.1.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

type object = map[string]any

func main() {
	name, version, _ := strings.Cut(strings.TrimPrefix(filepath.Base(os.Args[0]), "terraform-provider-"), "_v")
	switch name {
	case "linode":
		serveLinode(version)
	case "grid":
		serveGrid(version)
	case "gridscale":
		serveGridscale()
	case "ccloud", "sci":
		serveKubernikus(name)
	default:
		log.Fatalf("there is no stand-in for %q", name)
	}
}

var errNotFound = errors.New("not found")

var byID = &schema.ResourceImporter{StateContext: schema.ImportStatePassthroughContext}

type api struct {
	base    string
	headers map[string]string
}

func (a api) call(method, path string, body, into any) (http.Header, error) {
	var content io.Reader
	if body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(encoded)
	}
	request, err := http.NewRequest(method, a.base+path, content)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	for name, value := range a.headers {
		request.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusNotFound:
		return nil, errNotFound
	case response.StatusCode >= 300:
		return nil, fmt.Errorf("%d: %s", response.StatusCode, answer)
	case into == nil:
		return response.Header, nil
	}
	return response.Header, json.Unmarshal(answer, into)
}

func (a api) do(method, path string, body, into any) error {
	_, err := a.call(method, path, body, into)
	return err
}

func poll(ctx context.Context, isDone func() (bool, error)) error {
	for {
		if done, err := isDone(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func required(kind schema.ValueType) *schema.Schema {
	return &schema.Schema{Type: kind, Required: true}
}

func optional(kind schema.ValueType) *schema.Schema {
	return &schema.Schema{Type: kind, Optional: true}
}

func computed(kind schema.ValueType) *schema.Schema {
	return &schema.Schema{Type: kind, Computed: true}
}

func orComputed(attribute *schema.Schema) *schema.Schema {
	attribute.Computed = true
	return attribute
}

func of(attribute *schema.Schema, element schema.ValueType) *schema.Schema {
	attribute.Elem = &schema.Schema{Type: element}
	return attribute
}

func with(attribute *schema.Schema, fields map[string]*schema.Schema) *schema.Schema {
	attribute.Elem = &schema.Resource{Schema: fields}
	return attribute
}

func blocks(list any) (all []object) {
	for _, block := range list.([]any) {
		if block != nil {
			all = append(all, block.(object))
		}
	}
	return all
}

func store(d *schema.ResourceData, values object) (err error) {
	for name, value := range values {
		err = errors.Join(err, d.Set(name, value))
	}
	return err
}

func step[Meta any](run func(context.Context, *schema.ResourceData, Meta) error) func(context.Context, *schema.ResourceData, any) diag.Diagnostics {
	return func(ctx context.Context, d *schema.ResourceData, meta any) diag.Diagnostics {
		return diag.FromErr(run(ctx, d, meta.(Meta)))
	}
}
