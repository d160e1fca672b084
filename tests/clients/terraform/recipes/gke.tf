provider "google" {
  project = "acme"
}

resource "google_container_node_pool" "web" {
  cluster            = "projects/acme/locations/europe-west1-b/clusters/shop"
  name               = var.name
  name_prefix        = var.prefix
  initial_node_count = 2

  autoscaling {
    min_node_count = 1
    max_node_count = 6
  }

  node_config {
    machine_type    = "e2-standard-2"
    service_account = var.size
    labels          = { tier = "web" }
  }

  lifecycle {
    ignore_changes = [node_count]
  }
}

output "pool" {
  value = google_container_node_pool.web.instance_group_urls[0]
}
