provider "aws" {
  region                      = "eu-west-1"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}

resource "aws_eks_node_group" "web" {
  cluster_name           = "shop"
  node_group_name        = var.name
  node_group_name_prefix = var.prefix
  node_role_arn          = "arn:aws:iam::123456789012:role/nodes"
  subnet_ids             = ["subnet-1", "subnet-2"]
  instance_types         = [var.size]
  labels                 = { tier = "web" }
  tags                   = { team = "shop" }

  scaling_config {
    desired_size = 2
    min_size     = 1
    max_size     = 6
  }

  lifecycle {
    ignore_changes = [scaling_config[0].desired_size]
  }
}

output "pool" {
  value = aws_eks_node_group.web.arn
}
