## template: jinja
#cloud-config

write_files:
-   path: /run/kubeadm/kubeadm-join-config.yaml
    owner: root:root
    permissions: '0640'
    content: |
      ---
      kind: JoinConfiguration
      nodeRegistration:
        kubeletExtraArgs:
          provider-id: {{ ds.meta_data.provider_id }}
        name: '{{ ds.meta_data.local_hostname }}'
-   path: /run/cluster-api/placeholder
    owner: root:root
    permissions: '0640'
    content: "Café: this file makes the directory"
runcmd:
  - "hostnamectl set-hostname {{ ds.meta_data.local_hostname }}"
  - 'kubeadm join --config /run/kubeadm/kubeadm-join-config.yaml && echo success > /run/cluster-api/bootstrap-success.complete'
users:
  - name: capi
    sudo: ALL=(ALL) NOPASSWD:ALL
