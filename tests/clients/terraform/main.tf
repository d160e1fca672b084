# A cluster and a separate pool, with nothing in them about poolshim.

terraform {
  required_providers {
    digitalocean = {
      source = "registry.terraform.io/digitalocean/digitalocean"
    }
  }
}

variable "region" {
  type    = string
  default = "sgp1"
}

variable "web_size" {
  type    = string
  default = "s-1vcpu-2gb"
}

variable "web_count" {
  type    = number
  default = 2
}

variable "jobs_size" {
  type    = string
  default = "s-1vcpu-2gb"
}

resource "digitalocean_kubernetes_cluster" "shop" {
  name    = "shop"
  region  = var.region
  version = "1.31.1-do.0"
  tags    = ["prod"]

  node_pool {
    name       = "web"
    size       = var.web_size
    node_count = var.web_count
  }
}

resource "digitalocean_kubernetes_node_pool" "jobs" {
  cluster_id = digitalocean_kubernetes_cluster.shop.id
  name       = "jobs"
  size       = var.jobs_size
  auto_scale = true
  min_nodes  = 1
  max_nodes  = 5
  tags       = ["backend"]
  labels     = { tier = "backend" }
}
