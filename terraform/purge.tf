locals {
  # The function needs the name before the document exists, since the document is made from the function's answer.
  route_purge_document = var.route_purge ? "${var.name}-purge" : null
}

# Terraform can't read a zip, so the function reports the digests of the route-purge in its package. It makes no call for that.
resource "aws_lambda_invocation" "digests" {
  count = var.route_purge ? 1 : 0

  function_name = aws_lambda_function.this.function_name
  input         = jsonencode({ offramp = { command = "digests" } })
  triggers      = { code = local.package.file == null ? jsonencode(local.package) : aws_lambda_function.this.source_code_hash }
}

resource "terraform_data" "route_purge" {
  count = var.route_purge ? 1 : 0

  # route-purge.yaml is a copy of ssmdoc/document.yaml: edit that file, then run `go generate ./ssmdoc`.
  triggers_replace = replace(
    replace(file("${path.module}/route-purge.yaml"), "@PATH@", var.route_purge_path == null ? "" : var.route_purge_path),
    "@DIGESTS@", join(" ", regexall("[0-9a-f]{64}", aws_lambda_invocation.digests[0].result)),
  )
}

resource "aws_ssm_document" "route_purge" {
  count = var.route_purge ? 1 : 0

  name            = local.route_purge_document
  document_type   = "Command"
  document_format = "YAML"
  target_type     = "/AWS::EC2::Instance"
  content         = terraform_data.route_purge[0].triggers_replace
  tags            = var.tags

  # An update would add a version, and the role could still send the older ones.
  lifecycle {
    replace_triggered_by = [terraform_data.route_purge[count.index]]
  }
}
