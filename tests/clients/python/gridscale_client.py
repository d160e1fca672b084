"""Updates a service with gridscale's synchronous Python client: SERVICE PARAMETERS."""

import json
import os
import sys

from gs_api_client import Configuration, SyncGridscaleApiClient

configuration = Configuration()
configuration.host = os.environ["GRIDSCALE_URL"]
configuration.api_key["X-Auth-Token"] = os.environ["GRIDSCALE_TOKEN"]
configuration.api_key["X-Auth-UserId"] = os.environ["GRIDSCALE_UUID"]
client = SyncGridscaleApiClient(configuration=configuration, http_info=False)
client.update_paas_service(sys.argv[1], {"parameters": json.loads(sys.argv[2])})
