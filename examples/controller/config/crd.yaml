apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.pvekit.example.com
spec:
  group: pvekit.example.com
  names: {kind: Machine, plural: machines}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Provisioned")].reason', priority: 1}
        - {name: Node, type: string, jsonPath: .status.node}
        - {name: VMID, type: integer, jsonPath: .status.vmid}
        - {name: Address, type: string, jsonPath: '.status.addresses[0].address'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [template, dataSecretName]
              x-kubernetes-validations:
                - rule: "!has(oldSelf.providerID) || has(self.providerID) && self.providerID == oldSelf.providerID"
                  message: providerID cannot change once it is set
              properties:
                template:
                  description: The name of the Proxmox template to clone. It needs cloud-init and the guest agent.
                  type: string
                  minLength: 1
                cores:
                  description: Unset, it is the template's, as are memoryMiB and diskGiB.
                  type: integer
                  minimum: 1
                memoryMiB: {type: integer, minimum: 16}
                diskGiB:
                  description: The size of the boot disk. It can grow while the VM runs.
                  type: integer
                  minimum: 1
                  maximum: 1048576
                dataSecretName:
                  description: >-
                    A Secret in this namespace whose key "value" holds the bootstrap data. It is not read once the VM
                    has been started.
                  type: string
                  minLength: 1
                spreadGroup:
                  description: No two machines of a namespace with the same group are put on one node.
                  type: string
                readyWhen:
                  description: >-
                    What the first boot must reach, besides an address. Unset, it is BootstrapMarker: the bootstrap data has
                    written /run/cluster-api/bootstrap-success.complete, as Cluster API's does. CloudInitDone asks only that
                    cloud-init has finished without an error.
                  type: string
                  enum: [BootstrapMarker, CloudInitDone]
                providerID:
                  description: Set by the controller when the machine first becomes ready.
                  type: string
            status:
              type: object
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
                node: {type: string}
                vmid: {type: integer}
                addresses:
                  type: array
                  items:
                    type: object
                    required: [type, address]
                    properties:
                      type: {type: string}
                      address: {type: string}
                progress:
                  description: What one step of the provisioner hands to the next. Losing it does no harm.
                  type: string
