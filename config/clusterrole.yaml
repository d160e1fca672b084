# The least that poolshim needs in order to move pods, for the user in `replace.kubeconfig`.
#   kubectl apply --filename clusterrole.yaml
#   kubectl create clusterrolebinding poolshim --clusterrole poolshim --user NAME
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
