provider "civo" {
  region = "lon1"
}

resource "civo_kubernetes_node_pool" "web" {
  cluster_id = "shop"
  label      = var.name
  size       = var.size
  node_count = 2
  labels     = { tier = "web" }

  lifecycle {
    ignore_changes = [node_count]
  }
}

output "pool" {
  value = "${civo_kubernetes_node_pool.web.id} ${civo_kubernetes_node_pool.web.size}"
}
