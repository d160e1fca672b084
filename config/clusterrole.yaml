# The least that poolshim needs in order to move pods, for the user in `replace.kubeconfig`.
#   kubectl apply --filename clusterrole.yaml
#   kubectl create clusterrolebinding poolshim --clusterrole poolshim --user NAME
#   kubectl create rolebinding poolshim --role poolshim --namespace kube-system --user NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poolshim
rules:
  # It cordons nodes, and takes a pod from its ReplicaSet by a label.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # These say how each workload can move.
  - apiGroups: [""]
    resources: [persistentvolumes, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: poolshim
  namespace: kube-system
rules:
  # Machines take turns through this Lease. RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [poolshim]
    verbs: [get, update]
  # It posts each step as an Event. It works without this rule.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
