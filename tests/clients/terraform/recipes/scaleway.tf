provider "scaleway" {
  region = "fr-par"
  zone   = "fr-par-1"
}

resource "scaleway_k8s_pool" "web" {
  cluster_id  = "fr-par/5e1f0c1a-0000-4000-8000-000000000000"
  name        = var.name
  node_type   = var.size
  size        = 2
  autoscaling = true
  min_size    = 1
  max_size    = 6
  labels      = { tier = "web" }
}

output "pool" {
  value = scaleway_k8s_pool.web.id
}
