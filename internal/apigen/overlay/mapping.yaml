doc: "the mappings of PCI devices, USB devices and directories."

operations:
  GET /cluster/mapping: {name: Index, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /cluster/mapping/dir: {name: ListDirectories, returns: "[]Directory"}
  POST /cluster/mapping/dir: {name: CreateDirectory}
  GET /cluster/mapping/dir/{id}: {name: GetDirectory, returns: Directory}
  PUT /cluster/mapping/dir/{id}: {name: UpdateDirectory}
  DELETE /cluster/mapping/dir/{id}: {name: DeleteDirectory}
  GET /cluster/mapping/pci: {name: ListPCI, returns: "[]PCI"}
  POST /cluster/mapping/pci: {name: CreatePCI}
  GET /cluster/mapping/pci/{id}: {name: GetPCI, returns: PCI}
  PUT /cluster/mapping/pci/{id}: {name: UpdatePCI}
  DELETE /cluster/mapping/pci/{id}: {name: DeletePCI}
  GET /cluster/mapping/usb: {name: ListUSB, returns: "[]USB"}
  POST /cluster/mapping/usb: {name: CreateUSB}
  GET /cluster/mapping/usb/{id}: {name: GetUSB, returns: USB}
  PUT /cluster/mapping/usb/{id}: {name: UpdateUSB}
  DELETE /cluster/mapping/usb/{id}: {name: DeleteUSB}

structs:
  Directory: {like: POST_/cluster/mapping/dir, fields: {string: digest type, "[]Check": checks}}
  PCI: {like: POST_/cluster/mapping/pci, fields: {string: digest type, "[]Check": checks}}
  USB: {like: POST_/cluster/mapping/usb, fields: {string: digest type, "[]Check": errors, none: error}}

enums: {Severity: severity}

comments:
  CheckNode: Also check each mapping on this node
  Checks: What is wrong on the node that was checked
  Errors: What is wrong on the node that was checked
  LiveMigrationCapable: Whether a VM with the device may migrate while it runs
  Map: One property string for each node's device or directory
  Severity: How bad it is
