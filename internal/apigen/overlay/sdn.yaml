doc: "software-defined networks: zones, vnets, subnets, controllers, fabrics, IPAM and DNS."

operations:
  GET /cluster/sdn: {name: Index, returns: "[]string", via: Index, note: "It returns the names below that path."}
  PUT /cluster/sdn: {name: Apply, returns: task, note: "It puts the pending changes into effect on every node."}
  GET /cluster/sdn/controllers: {name: ListControllers, returns: "[]Controller"}
  POST /cluster/sdn/controllers: {name: CreateController, note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/controllers/{controller}: {name: GetController, returns: Controller}
  PUT /cluster/sdn/controllers/{controller}: {name: UpdateController,
    note: "The change is pending until [Client.Apply]."}
  DELETE /cluster/sdn/controllers/{controller}: {name: DeleteController,
    note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/dns: {name: ListDNSServers, returns: "[]DNSServer"}
  POST /cluster/sdn/dns: {name: CreateDNSServer}
  GET /cluster/sdn/dns/{dns}: {name: GetDNSServer, returns: DNSServer}
  PUT /cluster/sdn/dns/{dns}: {name: UpdateDNSServer}
  DELETE /cluster/sdn/dns/{dns}: {name: DeleteDNSServer}
  GET /cluster/sdn/dry-run: {name: DryRun, returns: Diff}
  GET /cluster/sdn/fabrics: {name: FabricsIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /cluster/sdn/fabrics/all: {name: GetFabricConfig, returns: FabricConfig}
  GET /cluster/sdn/fabrics/fabric: {name: ListFabrics, returns: "[]Fabric"}
  POST /cluster/sdn/fabrics/fabric: {name: CreateFabric, note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/fabrics/fabric/{id}: {name: GetFabric, returns: Fabric}
  PUT /cluster/sdn/fabrics/fabric/{id}: {name: UpdateFabric, note: "The change is pending until [Client.Apply]."}
  DELETE /cluster/sdn/fabrics/fabric/{id}: {name: DeleteFabric, note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/fabrics/node: {name: ListAllFabricNodes, returns: "[]FabricNode"}
  GET /cluster/sdn/fabrics/node/{fabric_id}: {name: ListFabricNodes, returns: "[]FabricNode"}
  POST /cluster/sdn/fabrics/node/{fabric_id}: {name: CreateFabricNode,
    note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/fabrics/node/{fabric_id}/{node_id}: {name: GetFabricNode, returns: FabricNode}
  PUT /cluster/sdn/fabrics/node/{fabric_id}/{node_id}: {name: UpdateFabricNode,
    note: "The change is pending until [Client.Apply]."}
  DELETE /cluster/sdn/fabrics/node/{fabric_id}/{node_id}: {name: DeleteFabricNode,
    note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/ipams: {name: ListIPAMs, returns: "[]IPAM"}
  POST /cluster/sdn/ipams: {name: CreateIPAM}
  GET /cluster/sdn/ipams/{ipam}: {name: GetIPAM, returns: IPAM}
  PUT /cluster/sdn/ipams/{ipam}: {name: UpdateIPAM}
  DELETE /cluster/sdn/ipams/{ipam}: {name: DeleteIPAM}
  GET /cluster/sdn/ipams/{ipam}/status: {name: ListIPAMEntries, returns: "[]IPAMEntry"}
  POST /cluster/sdn/lock: {name: Lock, returns: string,
    note: "It returns the token that changes must carry while the lock is held."}
  DELETE /cluster/sdn/lock: {name: Unlock}
  POST /cluster/sdn/rollback: {name: Rollback, note: "It drops the pending changes."}
  GET /cluster/sdn/vnets: {name: ListVNets, returns: "[]VNet"}
  POST /cluster/sdn/vnets: {name: CreateVNet, note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/vnets/{vnet}: {name: GetVNet, returns: VNet}
  PUT /cluster/sdn/vnets/{vnet}: {name: UpdateVNet, note: "The change is pending until [Client.Apply]."}
  DELETE /cluster/sdn/vnets/{vnet}: {name: DeleteVNet, note: "The change is pending until [Client.Apply]."}
  POST /cluster/sdn/vnets/{vnet}/ips: {name: CreateIP}
  PUT /cluster/sdn/vnets/{vnet}/ips: {name: UpdateIP}
  DELETE /cluster/sdn/vnets/{vnet}/ips: {name: DeleteIP}
  GET /cluster/sdn/vnets/{vnet}/subnets: {name: ListSubnets, returns: "[]Subnet"}
  POST /cluster/sdn/vnets/{vnet}/subnets: {name: CreateSubnet, note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/vnets/{vnet}/subnets/{subnet}: {name: GetSubnet, returns: Subnet}
  PUT /cluster/sdn/vnets/{vnet}/subnets/{subnet}: {name: UpdateSubnet,
    note: "The change is pending until [Client.Apply]."}
  DELETE /cluster/sdn/vnets/{vnet}/subnets/{subnet}: {name: DeleteSubnet,
    note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/zones: {name: ListZones, returns: "[]Zone"}
  POST /cluster/sdn/zones: {name: CreateZone, note: "The change is pending until [Client.Apply]."}
  GET /cluster/sdn/zones/{zone}: {name: GetZone, returns: Zone}
  PUT /cluster/sdn/zones/{zone}: {name: UpdateZone, note: "The change is pending until [Client.Apply]."}
  DELETE /cluster/sdn/zones/{zone}: {name: DeleteZone, note: "The change is pending until [Client.Apply]."}
  GET /nodes/{node}/sdn: {name: NodeIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/sdn/fabrics/{fabric}: {name: NodeFabricIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/sdn/fabrics/{fabric}/interfaces: {name: ListFabricInterfaces, returns: "[]FabricInterface"}
  GET /nodes/{node}/sdn/fabrics/{fabric}/neighbors: {name: ListFabricNeighbors, returns: "[]FabricNeighbor"}
  GET /nodes/{node}/sdn/fabrics/{fabric}/routes: {name: ListFabricRoutes, returns: "[]FabricRoute"}
  GET /nodes/{node}/sdn/vnets/{vnet}: {name: NodeVNetIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/sdn/vnets/{vnet}/mac-vrf: {name: GetMACVRF, returns: "[]MACVRFEntry"}
  GET /nodes/{node}/sdn/zones: {name: ListZoneStatuses, returns: "[]ZoneStatus"}
  GET /nodes/{node}/sdn/zones/{zone}: {name: NodeZoneIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/sdn/zones/{zone}/bridges: {name: ListZoneBridges, returns: "[]Bridge"}
  GET /nodes/{node}/sdn/zones/{zone}/content: {name: ListVNetStatuses, returns: "[]VNetStatus"}
  GET /nodes/{node}/sdn/zones/{zone}/ip-vrf: {name: GetIPVRF, returns: "[]IPVRFEntry"}

fields:
  secret: key token

structs:
  Zone: {fields: {"map[string]string": pending}}
  VNet: {fields: {"map[string]string": pending}}
  Controller: {fields: {"map[string]string": pending, bool: bgp-multipath-as-path-relax}}
  Subnet:
    like: POST_/cluster/sdn/vnets/{vnet}/subnets
    fields: {string: id cidr network zone digest state, int: mask, "[]DHCPRange": dhcp-range, "map[string]string": pending}
  DHCPRange: {fields: {string: start-address end-address}}
  DNSServer: {like: POST_/cluster/sdn/dns, fields: {string: digest}}
  IPAM: {like: POST_/cluster/sdn/ipams, fields: {string: digest}}
  IPAMEntry: {fields: {string: zone vnet subnet ip mac hostname, int: vmid, bool: gateway}}
  FabricConfig: {fields: {"[]Fabric": fabrics, "[]FabricNode": nodes}}
  FabricNode: {fields: {"[]string": interfaces}}
  Bridge: {fields: {bool: vlan_filtering}}
  BridgePort: {fields: {int: vmid primary_vlan}}

enums:
  ChangeState: state
  ControllerType: type=bgp
  DHCPBackend: dhcp
  DNSType: type=powerdns
  FabricProtocol: protocol
  IPAMType: type=netbox
  SubnetType: type=subnet
  VNetType: type=vnet
  ZoneState: status
  ZoneType: type=simple

words: BGP EVPN ISIS OSPF OpenFabric QinQ PowerDNS NetBox PHPIPAM AS ARP ND FRR

comments:
  AdvertiseSubnets: Announce whole subnets, for silent guests
  Alias: A name for people
  AllowPending: Take the lock even if changes are pending
  Area: The OSPF area
  ASN: The autonomous system number
  BGPMultipathASPathRelax: Share traffic among paths through different systems
  BGPMultipathASRelax: The schema's spelling of BGPMultipathASPathRelax in replies
  Bridge: The bridge on each node
  BridgeDisableMACLearning: Do not learn MAC addresses on the bridge
  CIDR: The network with its prefix length
  Controller: The controller's name
  CreateSubnetOptions.Subnet: The network, as a CIDR
  CSNPInterval: Seconds between OpenFabric's sequence number packets
  DHCP: What serves DHCP
  DHCPDNSServer: The name server that DHCP announces
  DHCPRange: The ranges that DHCP hands out; in a request, each as start-address=A,end-address=B
  DisableARPNDSuppression: Let ARP and neighbour discovery cross the tunnels
  DNS: The DNS server's name in the SDN config
  DNSZone: The DNS domain
  DNSZonePrefix: A label between a host's name and the domain
  DPID: Faucet's dataplane ID
  EBGP: Peer with other autonomous systems
  EBGPMultihop: The most hops to a peer
  EndAddress: The last address
  ExitNodes: The nodes that route to the outside
  ExitNodesLocalRouting: Let exit nodes reach the guests themselves
  ExitNodesPrimary: The exit node that is used first
  Fabric: The fabric's name
  FabricConfig.Nodes: The nodes of all fabrics
  FabricID: The fabric's name
  Fabrics: The fabrics
  FRRDiff: The changes to the routing config
  Gateway: The gateway's address
  HelloInterval: Seconds between OpenFabric's hello packets
  Index: The guest's NIC, such as "net0"
  Interfaces: One property string for each interface
  InterfacesDiff: The changes to the interfaces
  IP6: The IPv6 address
  IP6Prefix: The network of the nodes' IPv6 addresses
  IPAM: The IPAM's name
  IPAMEntry.Gateway: Whether the address is the subnet's gateway
  IPAMEntry.Subnet: The network, as a CIDR
  IPPrefix: The network of the nodes' IPv4 addresses
  ISISDomain: The IS-IS domain
  ISISIfaces: The interfaces that speak IS-IS
  ISISNet: The IS-IS network entity title
  IsolatePorts: Keep the guests on one node from reaching each other
  Key: The API key
  LockToken: The token from Lock, if the config is locked
  Loopback: The interface whose address is the router's ID
  MAC: The MAC address
  Mask: The prefix length
  Metric: The route's metric
  Neighbor: The neighbour's name or address
  Network: The network's address
  NextHop: The address of the next hop
  NextHops: The addresses of the next hops
  NodeID: The node's name
  Peers: The addresses of the peers
  Pending: The values that are not applied yet, where "deleted" marks a removal
  Pending.bool: Also show the changes that are not applied yet
  Ports: The bridge's ports
  PrimaryVLAN: The untagged VLAN
  Protocol: The routing protocol
  ReleaseLock: Release the lock afterwards
  ReverseDNS: The DNS server for reverse records
  ReverseMaskV6: The prefix length of IPv6 reverse zones
  ReverseV6Mask: The prefix length of IPv6 reverse zones
  Route: The destination, as a CIDR
  RTImport: The route targets to import
  Running: Show the config that is in effect
  Section: The phpIPAM section
  SNAT: Masquerade traffic that leaves the subnet
  StartAddress: The first address
  State: How it differs from the config that is in effect
  StatusMsg: The status in words
  Subnet: The subnet's ID, such as "zone1-192.0.2.0-24"
  Tag: The VLAN tag or VXLAN ID
  Token: The API token
  TTL: The life of records, in seconds
  Uptime: For how long the neighbour has been up
  Via: The addresses of the next hops
  VLANAware: Let guests use VLANs inside it
  VLANFiltering: Whether the bridge filters by VLAN
  VLANs: The tagged VLANs
  VNet: The vnet's name
  VRFVXLAN: The VXLAN ID for routing between vnets
  VXLANPort: The UDP port of the tunnels
  Zone: The zone's name
