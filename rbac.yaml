# The permissions of offramp in the cluster that it drains. The function's IAM role is
# put in the group offramp by an EKS access entry, or by a mapRoles entry.
# rbac/ has the optional roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offramp
rules:
  # Find the instance's Node, cordon and label it, and notice if it becomes unreachable.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Say on the Node what is happening, in the conditions DrainInProgress, Drained and MaintenancePlanned.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Watch the node's pods go, and their replacements come. Only ON_FAILURE=continue deletes one, when it stays blocked.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  # Take the label pod-template-hash off a pod, so that its replacement comes first. Set Ready to False, so that it
  # leaves its Services before it stops. Set DisruptionTarget, so that a Job doesn't count a deleted pod as failed.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Evict pods within their PodDisruptionBudgets.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Read what a namespace asks for its pods: offramp/drain-timeout and offramp/wait-for-completion.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # Say on the Node what blocks its drain, and on a pod that it is evicted, blocked or forced.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Try a refused eviction again as soon as its PodDisruptionBudget has room.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Learn how many pods a workload wants, and how many its own rollout would spare or add.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  # Tell which pods take traffic, and which do so through their own node alone.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  # For offramp plan, offramp check and MODE=observe: tell which pods are a load balancer's IP targets.
  - apiGroups: [elbv2.k8s.aws]
    resources: [targetgroupbindings]
    verbs: [list]
  # Wait for the node's volumes to detach.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  # Tell which volumes belong to pods that stay, and which keep a second copy of a pod from starting.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # Learn whether the Node's Cluster API Machine forbids a drain.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: offramp
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: offramp
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: offramp
