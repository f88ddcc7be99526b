# All that the controller may do. Run it as this service account, with -leader-elect.
apiVersion: v1
kind: Namespace
metadata:
  name: pvekit-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pvekit-controller
  namespace: pvekit-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pvekit-controller
rules:
  - apiGroups: [pvekit.example.com]
    resources: [machines]
    verbs: [get, list, watch, update] # update sets the finalizer and the provider ID
  - apiGroups: [pvekit.example.com]
    resources: [machines/status]
    verbs: [patch]
  # It watches only their metadata, but RBAC cannot say so: this account can read every Secret of the cluster.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pvekit-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pvekit-controller}
subjects:
  - {kind: ServiceAccount, name: pvekit-controller, namespace: pvekit-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pvekit-leader-election
  namespace: pvekit-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # which cannot be limited to a name
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [pvekit-controller]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pvekit-leader-election
  namespace: pvekit-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pvekit-leader-election}
subjects:
  - {kind: ServiceAccount, name: pvekit-controller, namespace: pvekit-system}
