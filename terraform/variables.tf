# docs/settings.md explains the function's settings.
#
# A variable that decides whether a resource exists is an object, even with one attribute. A plan
# can then tell that it is set, though its value comes from a resource that is yet to be made.

variable "cluster_name" {
  description = "The cluster's name, as in EKS and in the tags of its Auto Scaling groups and instances."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[\\w.-]{1,253}$", var.cluster_name))
    error_message = "cluster_name must be a cluster's name: letters, digits and _.-."
  }
}

variable "name" {
  description = "The function's name, and the start of every other resource's name. Each cluster of a region needs its own. The command takes it as --stack."
  type        = string
  default     = "offramp"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,31}$", var.name))
    error_message = "name must be at most 32 lower-case letters, digits and hyphens, and start with a letter."
  }

  validation {
    condition     = !can(regex("^(aws|amazon|amzn)", var.name))
    error_message = "name must not start with aws, amazon or amzn, which SSM reserves."
  }
}

variable "tags" {
  description = "Tags for every resource that takes them."
  type        = map(string)
  default     = {}
  nullable    = false
}

# Hooks

variable "groups" {
  description = "The Auto Scaling groups that get the hooks, under keys of your choice. heartbeat_timeout is in seconds. launch_hook says whether a group gets the launch hook too. on_failure is for a group whose tag offramp/on-failure differs from the variable."
  type = map(object({
    name              = string
    heartbeat_timeout = optional(number, 300)
    launch_hook       = optional(bool)
    on_failure        = optional(string)
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue([for group in var.groups : group.heartbeat_timeout == floor(group.heartbeat_timeout) && group.heartbeat_timeout >= 180 && group.heartbeat_timeout <= 7200])
    error_message = "heartbeat_timeout must be whole seconds from 180, which outlasts a crash of the function, to 7200, the limit of Auto Scaling."
  }

  validation {
    condition     = alltrue([for group in var.groups : contains(["continue", "abandon"], coalesce(group.on_failure, "continue"))])
    error_message = "A group's on_failure must be continue or abandon."
  }

  validation {
    condition     = length(distinct([for group in var.groups : group.name])) == length(var.groups)
    error_message = "groups must name each group only once."
  }
}

variable "hook_name" {
  description = "The name of the terminate hook on the cluster's groups."
  type        = string
  default     = "offramp"
  nullable    = false

  validation {
    condition     = can(regex("^[\\w/-]{1,255}$", var.hook_name))
    error_message = "hook_name must be a hook's name: letters, digits and _/-."
  }
}

variable "launch_hook_name" {
  description = "The name of a launch hook that holds a new instance until its Node can take pods. If it is set, each of groups gets that hook. If null, it is offramp-launch, and only a group with launch_hook = true gets it."
  type        = string
  default     = null

  validation {
    condition     = var.launch_hook_name == null || can(regex("^[\\w/-]{1,255}$", var.launch_hook_name))
    error_message = "launch_hook_name must be a hook's name: letters, digits and _/-."
  }

  validation {
    condition     = coalesce(var.launch_hook_name, "offramp-launch") != var.hook_name
    error_message = "launch_hook_name must differ from hook_name, since a group's hooks need different names."
  }
}

variable "launch_timeout" {
  description = "How long a new instance's Node may take to be ready."
  type        = string
  default     = "10m"
  nullable    = false

  validation {
    condition     = can(regex("^(\\d+[hms])+$", var.launch_timeout)) && try(timecmp(timeadd("2000-01-01T00:00:00Z", var.launch_timeout), "2000-01-03T00:00:00Z") <= 0, false) && can(regex("[1-9]", var.launch_timeout))
    error_message = "launch_timeout must be a duration from 1s to 48h, such as 90s or 15m."
  }
}

variable "on_launch_timeout" {
  description = "Whether an instance whose Node is not ready in time is replaced (abandon), or put in service (continue)."
  type        = string
  default     = "abandon"
  nullable    = false

  validation {
    condition     = contains(["abandon", "continue"], var.on_launch_timeout)
    error_message = "on_launch_timeout must be abandon or continue."
  }
}

# The function

variable "package" {
  description = "The function's zip: a file, or an object in S3 in this region. If null, it is the function.zip beside this module in a release's archive."
  type = object({
    file              = optional(string)
    s3_bucket         = optional(string)
    s3_key            = optional(string)
    s3_object_version = optional(string)
  })
  default = null

  validation {
    condition     = var.package == null ? true : (var.package.file == null) != (var.package.s3_bucket == null) && (var.package.s3_bucket == null) == (var.package.s3_key == null)
    error_message = "package needs either file, or s3_bucket and s3_key."
  }

  validation {
    condition     = var.package == null ? true : var.package.s3_object_version == null || var.package.s3_key != null
    error_message = "package.s3_object_version needs s3_bucket and s3_key."
  }
}

variable "architecture" {
  description = "The architecture that the package was built for, by FUNCTION_ARCH. The nodes may have either."
  type        = string
  # hack/dist rewrites the next line.
  default  = "arm64"
  nullable = false

  validation {
    condition     = contains(["arm64", "x86_64"], var.architecture)
    error_message = "architecture must be arm64 or x86_64."
  }
}

variable "memory_size" {
  description = "The function's memory in MB, which also sets its share of a CPU."
  type        = number
  default     = 1769
  nullable    = false

  validation {
    condition     = var.memory_size == floor(var.memory_size) && var.memory_size >= 256 && var.memory_size <= 10240
    error_message = "memory_size must be a whole number from 256 to 10240."
  }
}

variable "vpc" {
  description = "For an API server that is private or admits only some addresses: subnets with a way to AWS's APIs, and security groups that the API server admits."
  type = object({
    subnet_ids         = list(string)
    security_group_ids = list(string)
  })
  default = null

  validation {
    condition     = var.vpc == null ? true : length(var.vpc.subnet_ids) > 0 && length(var.vpc.security_group_ids) > 0
    error_message = "vpc needs at least one subnet and one security group."
  }

  validation {
    condition     = var.vpc == null || var.existing_role != null ? true : length(var.vpc.security_group_ids) <= 4
    error_message = "vpc takes at most four security groups, since Lambda allows five and the module adds one."
  }
}

variable "permissions_boundary_arn" {
  description = "The ARN of a managed policy to set as the permissions boundary of the function's role."
  type        = string
  default     = null

  validation {
    condition     = var.permissions_boundary_arn == null || can(regex("^arn:[a-z-]+:iam::(\\d{12}|aws):policy/[\\w/+=,.@-]+$", var.permissions_boundary_arn))
    error_message = "permissions_boundary_arn must be the ARN of a managed policy."
  }
}

variable "existing_role" {
  description = "A role of your own for the function, which needs the permissions in the output policy_json. If null, the module makes one."
  type        = object({ arn = string })
  default     = null

  validation {
    condition     = var.existing_role == null || can(regex("^arn:[a-z-]+:iam::\\d{12}:role/[\\w/+=,.@-]+$", var.existing_role.arn))
    error_message = "existing_role.arn must be the ARN of a role."
  }

  validation {
    condition     = var.existing_role == null || var.permissions_boundary_arn == null
    error_message = "Set permissions_boundary_arn or existing_role, not both. The module does not change a role of your own."
  }
}

# Access to the cluster

variable "create_access_entry" {
  description = "Whether to put the function's role in the Kubernetes group offramp by an EKS access entry. Set false if the cluster's authentication mode is CONFIG_MAP. None is made if a kubeconfig is given."
  type        = bool
  default     = true
  nullable    = false
}

variable "kubeconfig_secret" {
  description = "For a cluster that is not on EKS, a secret in Secrets Manager that holds a kubeconfig."
  type        = object({ arn = string })
  default     = null

  validation {
    condition     = var.kubeconfig_secret == null || can(regex("^arn:[a-z-]+:secretsmanager:[a-z0-9-]+:\\d{12}:secret:[\\w/+=.@-]+$", var.kubeconfig_secret.arn))
    error_message = "kubeconfig_secret.arn must be the full ARN of a secret."
  }
}

variable "kubeconfig" {
  description = "In place of kubeconfig_secret, the path of a kubeconfig that you have added to the package."
  type        = string
  default     = null

  validation {
    condition     = var.kubeconfig != ""
    error_message = "kubeconfig must be a path, or null."
  }

  validation {
    condition     = var.kubeconfig == null || var.kubeconfig_secret == null
    error_message = "Set kubeconfig or kubeconfig_secret, not both."
  }
}

variable "management_kubeconfig_secret_arn" {
  description = "If the Cluster API Machines are in another cluster, the ARN of a secret that holds its kubeconfig."
  type        = string
  default     = null

  validation {
    condition     = var.management_kubeconfig_secret_arn == null || can(regex("^arn:[a-z-]+:secretsmanager:[a-z0-9-]+:\\d{12}:secret:[\\w/+=.@-]+$", var.management_kubeconfig_secret_arn))
    error_message = "management_kubeconfig_secret_arn must be the full ARN of a secret."
  }
}

variable "kubeconfig_role_arns" {
  description = "The IAM roles that those kubeconfigs assume."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.kubeconfig_role_arns : can(regex("^arn:[a-z-]+:iam::\\d{12}:role/[\\w/+=,.@-]+$", arn))])
    error_message = "kubeconfig_role_arns must hold the ARNs of roles."
  }
}

variable "secret_kms_key_arns" {
  description = "The customer managed KMS keys that encrypt the secrets."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.secret_kms_key_arns : can(regex("^arn:[a-z-]+:kms:[a-z0-9-]+:\\d{12}:key/[\\w-]+$", arn))])
    error_message = "secret_kms_key_arns must hold the ARNs of keys, not of aliases."
  }
}

# Departures

variable "mode" {
  description = "Whether to run departures (act), to record their plans and complete each hook at once (observe), or only to log their plans (dry-run)."
  type        = string
  default     = "act"
  nullable    = false

  validation {
    condition     = contains(["act", "observe", "dry-run"], var.mode)
    error_message = "mode must be act, observe or dry-run."
  }
}

variable "order" {
  description = "Whether load balancers drain while pods move (auto), or afterwards."
  type        = string
  default     = "auto"
  nullable    = false

  validation {
    condition     = contains(["auto", "sequential"], var.order)
    error_message = "order must be auto or sequential."
  }
}

variable "on_failure" {
  description = "Whether blocked pods are deleted in the end (continue), or the hook is abandoned, for groups that then retain the instance."
  type        = string
  default     = "continue"
  nullable    = false

  validation {
    condition     = contains(["continue", "abandon"], var.on_failure)
    error_message = "on_failure must be continue or abandon."
  }
}

variable "drain_timeout" {
  description = "How long a pod may take to go. If it is not set, a protected pod has until the hook's deadline."
  type        = string
  default     = null

  validation {
    condition     = var.drain_timeout == null || can(regex("^(\\d+[hms])+$", var.drain_timeout)) && try(timecmp(timeadd("2000-01-01T00:00:00Z", var.drain_timeout), "2000-01-03T00:00:00Z") <= 0, false) && can(regex("[1-9]", var.drain_timeout))
    error_message = "drain_timeout must be a duration from 1s to 48h, such as 90s or 15m."
  }
}

variable "volume_timeout" {
  description = "How long volumes may take to detach."
  type        = string
  default     = "2m"
  nullable    = false

  validation {
    condition     = can(regex("^(\\d+[hms])+$", var.volume_timeout)) && try(timecmp(timeadd("2000-01-01T00:00:00Z", var.volume_timeout), "2000-01-03T00:00:00Z") <= 0, false) && can(regex("[1-9]", var.volume_timeout))
    error_message = "volume_timeout must be a duration from 1s to 48h, such as 90s or 15m."
  }
}

variable "max_drains" {
  description = "How many nodes drain at once. The others are cordoned, and wait for a drain slot. 0 is no limit."
  type        = number
  default     = 0
  nullable    = false

  validation {
    condition     = var.max_drains == floor(var.max_drains) && var.max_drains >= 0
    error_message = "max_drains must be a whole number, at least 0."
  }
}

variable "delete_node" {
  description = "Whether to delete the Node once the hook is completed. Needs rbac/delete-node.yaml."
  type        = bool
  default     = false
  nullable    = false
}

variable "surge" {
  description = "Whether a Deployment's pod is replaced before it goes."
  type        = bool
  default     = true
  nullable    = false
}

variable "karpenter" {
  description = "Whether a node that Karpenter manages is drained like any other, or left to Karpenter (ignore)."
  type        = string
  default     = "drain"
  nullable    = false

  validation {
    condition     = contains(["drain", "ignore"], var.karpenter)
    error_message = "karpenter must be drain or ignore."
  }
}

variable "balancers" {
  description = "Whether to look for a departing instance in every load balancer of its VPC (all), or only in those that are tagged as the cluster's."
  type        = string
  default     = "all"
  nullable    = false

  validation {
    condition     = contains(["all", "cluster"], var.balancers)
    error_message = "balancers must be all or cluster."
  }
}

variable "elb_rate" {
  description = "The most describe calls a second that one invocation makes to each of ELB's two APIs."
  type        = number
  default     = 5
  nullable    = false

  validation {
    condition     = var.elb_rate >= 0.1 && var.elb_rate <= 1000
    error_message = "elb_rate must be from 0.1 to 1000."
  }
}

variable "pre_drain_document" {
  description = "The name of an SSM document of this account, to run on each departing node before its drain."
  type        = string
  default     = null

  validation {
    condition     = var.pre_drain_document == null || can(regex("^[\\w.-]{3,128}$", var.pre_drain_document))
    error_message = "pre_drain_document must be an SSM document's name."
  }
}

variable "pre_terminate_document" {
  description = "The name of an SSM document of this account, to run on each departing node once it is empty."
  type        = string
  default     = null

  validation {
    condition     = var.pre_terminate_document == null || can(regex("^[\\w.-]{3,128}$", var.pre_terminate_document))
    error_message = "pre_terminate_document must be an SSM document's name."
  }
}

variable "gate_timeout" {
  description = "How long the gates before the drain may take, and then those before the purge."
  type        = string
  default     = "15m"
  nullable    = false

  validation {
    condition     = can(regex("^(\\d+[hms])+$", var.gate_timeout)) && try(timecmp(timeadd("2000-01-01T00:00:00Z", var.gate_timeout), "2000-01-03T00:00:00Z") <= 0, false) && can(regex("[1-9]", var.gate_timeout))
    error_message = "gate_timeout must be a duration from 1s to 48h, such as 90s or 15m."
  }
}

variable "route_purge" {
  description = "Whether to purge Calico's BIRD routes. If false, there is no SSM document and no permission to run it."
  type        = bool
  default     = true
  nullable    = false
}

variable "route_purge_path" {
  description = "The path of a route-purge that is on the nodes already. If null, they download it from the bucket."
  type        = string
  default     = null

  validation {
    condition     = var.route_purge_path == null || can(regex("^(/[A-Za-z0-9_][A-Za-z0-9_.-]*)*/route-purge[A-Za-z0-9_.-]*$", var.route_purge_path))
    error_message = "route_purge_path must be an absolute path to a file whose name starts with route-purge."
  }
}

variable "purge_timeout" {
  description = "How long the purge may take."
  type        = string
  default     = "60s"
  nullable    = false

  validation {
    condition     = can(regex("^(\\d+[hms])+$", var.purge_timeout)) && try(timecmp(timeadd("2000-01-01T00:00:00Z", var.purge_timeout), "2000-01-03T00:00:00Z") <= 0, false) && can(regex("[1-9]", var.purge_timeout))
    error_message = "purge_timeout must be a duration from 1s to 48h, such as 90s or 15m."
  }
}

# Events other than a hook's

variable "spot_warnings" {
  description = "Whether an interruption warning for a Spot instance, or for an instance in a capacity reservation, starts a departure."
  type        = bool
  default     = true
  nullable    = false
}

variable "rebalance" {
  description = "Whether a rebalance recommendation is ignored, cordons the node, or has Auto Scaling replace the instance."
  type        = string
  default     = "ignore"
  nullable    = false

  validation {
    condition     = contains(["ignore", "cordon", "replace"], var.rebalance)
    error_message = "rebalance must be ignore, cordon or replace."
  }
}

variable "maintenance" {
  description = "Whether a scheduled change from AWS Health is ignored, cordons the node, or has Auto Scaling replace the instance."
  type        = string
  default     = "ignore"
  nullable    = false

  validation {
    condition     = contains(["ignore", "cordon", "replace"], var.maintenance)
    error_message = "maintenance must be ignore, cordon or replace."
  }
}

variable "max_replacements" {
  description = "How many instances are replaced at once for rebalance and maintenance."
  type        = number
  default     = 2
  nullable    = false

  validation {
    condition     = var.max_replacements == floor(var.max_replacements) && var.max_replacements >= 1
    error_message = "max_replacements must be a whole number, at least 1."
  }
}

# The bucket

variable "state_bucket" {
  description = "A bucket of your own, in this region. If null, the module makes one."
  type        = object({ name = string })
  default     = null

  validation {
    condition     = var.state_bucket == null || can(regex("^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$", var.state_bucket.name))
    error_message = "state_bucket.name must be a bucket's name."
  }
}

variable "bucket_kms_key_arn" {
  description = "The ARN of the customer managed KMS key that encrypts state_bucket, or that is to encrypt the module's own bucket."
  type        = string
  default     = null

  validation {
    condition     = var.bucket_kms_key_arn == null || can(regex("^arn:[a-z-]+:kms:[a-z0-9-]+:\\d{12}:key/[\\w-]+$", var.bucket_kms_key_arn))
    error_message = "bucket_kms_key_arn must be the ARN of a key, not of an alias."
  }
}

variable "history_days" {
  description = "How long the module's own bucket keeps the record of a finished departure."
  type        = number
  default     = 90
  nullable    = false

  validation {
    condition     = var.history_days == floor(var.history_days) && var.history_days >= 1
    error_message = "history_days must be a whole number, at least 1."
  }
}

variable "force_destroy" {
  description = "Whether destroying the module's own bucket deletes the history in it. If false, a bucket that holds objects can't be destroyed."
  type        = bool
  default     = false
  nullable    = false
}

# Logs, alarms and notifications

variable "log_retention_days" {
  description = "How long the function's log is kept."
  type        = number
  default     = 90
  nullable    = false

  validation {
    condition     = contains([1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653], var.log_retention_days)
    error_message = "log_retention_days must be a period that CloudWatch Logs offers, such as 30, 90 or 365."
  }
}

variable "alarm_topic" {
  description = "An SNS topic in this region that the alarms notify. If null, they only change state."
  type        = object({ arn = string })
  default     = null

  validation {
    condition     = var.alarm_topic == null || can(regex("^arn:[a-z-]+:sns:[a-z0-9-]+:\\d{12}:[\\w-]{1,256}$", var.alarm_topic.arn))
    error_message = "alarm_topic.arn must be the ARN of an SNS topic."
  }
}

variable "blocked_warning_seconds" {
  description = "The alarm for a blocked drain goes off when a blocked pod has less time left than this."
  type        = number
  default     = 300
  nullable    = false

  validation {
    condition     = var.blocked_warning_seconds == floor(var.blocked_warning_seconds) && var.blocked_warning_seconds >= 120
    error_message = "blocked_warning_seconds must be a whole number, at least 120."
  }
}

variable "create_dashboard" {
  description = "Whether to make a CloudWatch dashboard."
  type        = bool
  default     = true
  nullable    = false
}

variable "webhook_secret_arn" {
  description = "The ARN of a secret in Secrets Manager that holds the URL of a webhook, such as Slack's."
  type        = string
  default     = null

  validation {
    condition     = var.webhook_secret_arn == null || can(regex("^arn:[a-z-]+:secretsmanager:[a-z0-9-]+:\\d{12}:secret:[\\w/+=.@-]+$", var.webhook_secret_arn))
    error_message = "webhook_secret_arn must be the full ARN of a secret."
  }
}

variable "webhook_format" {
  description = "Whether the webhook gets Slack messages or JSON."
  type        = string
  default     = "slack"
  nullable    = false

  validation {
    condition     = contains(["slack", "json"], var.webhook_format)
    error_message = "webhook_format must be slack or json."
  }
}

variable "webhook_events" {
  description = "Whether the webhook gets only what needs a person (trouble), or every event."
  type        = string
  default     = "trouble"
  nullable    = false

  validation {
    condition     = contains(["trouble", "all"], var.webhook_events)
    error_message = "webhook_events must be trouble or all."
  }
}

variable "event_bus" {
  description = "The name of an EventBridge bus in this account and region, such as default, that is to get every event."
  type        = string
  default     = null

  validation {
    condition     = var.event_bus == null || can(regex("^[\\w.-]{1,256}$", var.event_bus))
    error_message = "event_bus must be an event bus's name."
  }
}
