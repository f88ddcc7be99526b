apiVersion: v1
kind: Secret
metadata:
  name: demo-bootstrap
stringData:
  value: |
    #cloud-config
    packages: [nginx]
---
apiVersion: pvekit.example.com/v1alpha1
kind: Machine
metadata:
  name: demo
spec:
  template: debian-13
  cores: 2
  memoryMiB: 2048
  diskGiB: 20
  dataSecretName: demo-bootstrap
  spreadGroup: control-plane
  readyWhen: CloudInitDone # leave this out for the bootstrap data of Cluster API, which writes a marker
