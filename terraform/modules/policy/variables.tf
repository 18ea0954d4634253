variable "partition" {
  description = "The AWS partition."
  type        = string
}

variable "region" {
  description = "The function's region."
  type        = string
}

variable "account_id" {
  description = "The function's account."
  type        = string
}

variable "cluster_name" {
  description = "The cluster's name."
  type        = string
}

variable "log_group" {
  description = "The name of the function's log group."
  type        = string
}

variable "queue" {
  description = "The name of the queue of failed invocations."
  type        = string
}

variable "bucket" {
  description = "The name of the bucket."
  type        = string
}

variable "route_purge_document" {
  description = "The name of the purge's SSM document, or null."
  type        = string
}

variable "mode" {
  description = "The function's mode: act, observe or dry-run."
  type        = string
}

variable "balancers" {
  description = "Whether the function deregisters from all load balancers, or only from those of the cluster."
  type        = string
}

variable "on_eks" {
  description = "Whether the function finds the cluster through EKS."
  type        = bool
}

variable "delivers_binary" {
  description = "Whether the nodes download route-purge from the bucket."
  type        = bool
}

variable "replaces" {
  description = "Whether the function may have Auto Scaling replace an instance."
  type        = bool
}

variable "gate_documents" {
  description = "The names of the gates' SSM documents. Nulls are skipped."
  type        = list(string)
}

variable "secret_arns" {
  description = "The secrets that the function reads. Nulls are skipped."
  type        = list(string)
}

variable "role_arns" {
  description = "The roles that the function assumes."
  type        = list(string)
}

variable "secret_key_arns" {
  description = "The KMS keys of the secrets."
  type        = list(string)
}

variable "bucket_kms_key_arn" {
  description = "The KMS key of the bucket, or null."
  type        = string
}

variable "event_bus" {
  description = "The name of the bus that gets events, or null."
  type        = string
}
