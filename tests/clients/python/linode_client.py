"""Makes one call with Linode's Python SDK: retype|save POOL VALUE."""

import os
import sys

from linode_api4 import LinodeClient, LKENodePool

CLUSTER = 181234

action, pool_id, value = sys.argv[1], int(sys.argv[2]), sys.argv[3]
client = LinodeClient(os.environ["LINODE_TOKEN"], base_url=os.environ["LINODE_URL"] + "/v4")
if action == "retype":
    # The SDK's pool object refuses a new type, so this takes its way out for raw requests.
    print(client.put(f"/lke/clusters/{CLUSTER}/pools/{pool_id}", data={"type": value})["id"])
else:
    pool = client.load(LKENodePool, pool_id, CLUSTER)
    pool.tags = [*pool.tags, value]
    pool.save()
