doc: "the firewalls of the cluster, nodes, VMs, containers and vnets, and security groups."

operations:
  GET /cluster/firewall: {name: ClusterIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /cluster/firewall/aliases: {name: ListClusterAliases, returns: "[]Alias"}
  POST /cluster/firewall/aliases: {name: CreateClusterAlias, options: CreateAliasOptions}
  GET /cluster/firewall/aliases/{name}: {name: GetClusterAlias, returns: Alias}
  PUT /cluster/firewall/aliases/{name}: {name: UpdateClusterAlias, options: UpdateAliasOptions,
    note: "It replaces the alias, so an unset Comment is cleared."}
  DELETE /cluster/firewall/aliases/{name}: {name: DeleteClusterAlias, options: DeleteOptions}
  GET /cluster/firewall/groups: {name: ListSecurityGroups, returns: "[]SecurityGroup"}
  POST /cluster/firewall/groups: {name: CreateSecurityGroup, note: "With Rename it changes an existing group."}
  GET /cluster/firewall/groups/{group}: {name: ListSecurityGroupRules, returns: "[]Rule"}
  POST /cluster/firewall/groups/{group}: {name: CreateSecurityGroupRule, options: CreateRuleOptions,
    note: "The new rule is put first, and is off unless Enable is true."}
  DELETE /cluster/firewall/groups/{group}: {name: DeleteSecurityGroup}
  GET /cluster/firewall/groups/{group}/{pos}: {name: GetSecurityGroupRule, returns: Rule}
  PUT /cluster/firewall/groups/{group}/{pos}: {name: UpdateSecurityGroupRule, options: UpdateRuleOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  DELETE /cluster/firewall/groups/{group}/{pos}: {name: DeleteSecurityGroupRule, options: DeleteOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  GET /cluster/firewall/ipset: {name: ListClusterIPSets, returns: "[]IPSet"}
  POST /cluster/firewall/ipset: {name: CreateClusterIPSet, options: CreateIPSetOptions,
    note: "With Rename it changes an existing set."}
  GET /cluster/firewall/ipset/{name}: {name: ListClusterIPSetEntries, returns: "[]IPSetEntry"}
  POST /cluster/firewall/ipset/{name}: {name: CreateClusterIPSetEntry, options: CreateIPSetEntryOptions}
  DELETE /cluster/firewall/ipset/{name}: {name: DeleteClusterIPSet, options: DeleteIPSetOptions}
  GET /cluster/firewall/ipset/{name}/{cidr}: {name: GetClusterIPSetEntry, returns: IPSetEntry}
  PUT /cluster/firewall/ipset/{name}/{cidr}: {name: UpdateClusterIPSetEntry, options: UpdateIPSetEntryOptions,
    note: "It replaces the entry, so an unset Comment or NoMatch is cleared."}
  DELETE /cluster/firewall/ipset/{name}/{cidr}: {name: DeleteClusterIPSetEntry, options: DeleteOptions}
  GET /cluster/firewall/macros: {name: ListMacros, returns: "[]Macro"}
  GET /cluster/firewall/options: {name: GetClusterSettings, returns: ClusterSettings}
  PUT /cluster/firewall/options: {name: UpdateClusterSettings, options: UpdateClusterSettingsOptions}
  GET /cluster/firewall/refs: {name: ListClusterReferences, returns: "[]Reference", options: ListReferencesOptions}
  GET /cluster/firewall/rules: {name: ListClusterRules, returns: "[]Rule"}
  POST /cluster/firewall/rules: {name: CreateClusterRule, options: CreateRuleOptions,
    note: "The new rule is put first, and is off unless Enable is true."}
  GET /cluster/firewall/rules/{pos}: {name: GetClusterRule, returns: Rule}
  PUT /cluster/firewall/rules/{pos}: {name: UpdateClusterRule, options: UpdateRuleOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  DELETE /cluster/firewall/rules/{pos}: {name: DeleteClusterRule, options: DeleteOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  GET /cluster/sdn/vnets/{vnet}/firewall: {name: VNetIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /cluster/sdn/vnets/{vnet}/firewall/options: {name: GetVNetSettings, returns: VNetSettings}
  PUT /cluster/sdn/vnets/{vnet}/firewall/options: {name: UpdateVNetSettings, options: UpdateVNetSettingsOptions}
  GET /cluster/sdn/vnets/{vnet}/firewall/rules: {name: ListVNetRules, returns: "[]Rule"}
  POST /cluster/sdn/vnets/{vnet}/firewall/rules: {name: CreateVNetRule, options: CreateRuleOptions,
    note: "The new rule is put first, and is off unless Enable is true."}
  GET /cluster/sdn/vnets/{vnet}/firewall/rules/{pos}: {name: GetVNetRule, returns: Rule}
  PUT /cluster/sdn/vnets/{vnet}/firewall/rules/{pos}: {name: UpdateVNetRule, options: UpdateRuleOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  DELETE /cluster/sdn/vnets/{vnet}/firewall/rules/{pos}: {name: DeleteVNetRule, options: DeleteOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  GET /nodes/{node}/firewall: {name: NodeIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/firewall/log: {name: GetNodeLog, returns: "[]api.LogLine", options: GetLogOptions}
  GET /nodes/{node}/firewall/options: {name: GetNodeSettings, returns: NodeSettings}
  PUT /nodes/{node}/firewall/options: {name: UpdateNodeSettings, options: UpdateNodeSettingsOptions}
  GET /nodes/{node}/firewall/rules: {name: ListNodeRules, returns: "[]Rule"}
  POST /nodes/{node}/firewall/rules: {name: CreateNodeRule, options: CreateRuleOptions,
    note: "The new rule is put first, and is off unless Enable is true."}
  GET /nodes/{node}/firewall/rules/{pos}: {name: GetNodeRule, returns: Rule}
  PUT /nodes/{node}/firewall/rules/{pos}: {name: UpdateNodeRule, options: UpdateRuleOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  DELETE /nodes/{node}/firewall/rules/{pos}: {name: DeleteNodeRule, options: DeleteOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  GET /nodes/{node}/lxc/{vmid}/firewall: {name: ContainerIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/lxc/{vmid}/firewall/aliases: {name: ListContainerAliases, returns: "[]Alias"}
  POST /nodes/{node}/lxc/{vmid}/firewall/aliases: {name: CreateContainerAlias, options: CreateAliasOptions}
  GET /nodes/{node}/lxc/{vmid}/firewall/aliases/{name}: {name: GetContainerAlias, returns: Alias}
  PUT /nodes/{node}/lxc/{vmid}/firewall/aliases/{name}: {name: UpdateContainerAlias, options: UpdateAliasOptions,
    note: "It replaces the alias, so an unset Comment is cleared."}
  DELETE /nodes/{node}/lxc/{vmid}/firewall/aliases/{name}: {name: DeleteContainerAlias, options: DeleteOptions}
  GET /nodes/{node}/lxc/{vmid}/firewall/ipset: {name: ListContainerIPSets, returns: "[]IPSet"}
  POST /nodes/{node}/lxc/{vmid}/firewall/ipset: {name: CreateContainerIPSet, options: CreateIPSetOptions,
    note: "With Rename it changes an existing set."}
  GET /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}: {name: ListContainerIPSetEntries, returns: "[]IPSetEntry"}
  POST /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}: {name: CreateContainerIPSetEntry, options: CreateIPSetEntryOptions}
  DELETE /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}: {name: DeleteContainerIPSet, options: DeleteIPSetOptions}
  GET /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}/{cidr}: {name: GetContainerIPSetEntry, returns: IPSetEntry}
  PUT /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}/{cidr}: {name: UpdateContainerIPSetEntry, options: UpdateIPSetEntryOptions,
    note: "It replaces the entry, so an unset Comment or NoMatch is cleared."}
  DELETE /nodes/{node}/lxc/{vmid}/firewall/ipset/{name}/{cidr}: {name: DeleteContainerIPSetEntry, options: DeleteOptions}
  GET /nodes/{node}/lxc/{vmid}/firewall/log: {name: GetContainerLog, returns: "[]api.LogLine", options: GetLogOptions}
  GET /nodes/{node}/lxc/{vmid}/firewall/options: {name: GetContainerSettings, returns: GuestSettings}
  PUT /nodes/{node}/lxc/{vmid}/firewall/options: {name: UpdateContainerSettings, options: UpdateGuestSettingsOptions}
  GET /nodes/{node}/lxc/{vmid}/firewall/refs: {name: ListContainerReferences, returns: "[]Reference", options: ListReferencesOptions}
  GET /nodes/{node}/lxc/{vmid}/firewall/rules: {name: ListContainerRules, returns: "[]Rule"}
  POST /nodes/{node}/lxc/{vmid}/firewall/rules: {name: CreateContainerRule, options: CreateRuleOptions,
    note: "The new rule is put first, and is off unless Enable is true."}
  GET /nodes/{node}/lxc/{vmid}/firewall/rules/{pos}: {name: GetContainerRule, returns: Rule}
  PUT /nodes/{node}/lxc/{vmid}/firewall/rules/{pos}: {name: UpdateContainerRule, options: UpdateRuleOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  DELETE /nodes/{node}/lxc/{vmid}/firewall/rules/{pos}: {name: DeleteContainerRule, options: DeleteOptions,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  GET /nodes/{node}/qemu/{vmid}/firewall: {name: VMIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/qemu/{vmid}/firewall/aliases: {name: ListVMAliases, returns: "[]Alias"}
  POST /nodes/{node}/qemu/{vmid}/firewall/aliases: {name: CreateVMAlias, options: CreateAliasOptions}
  GET /nodes/{node}/qemu/{vmid}/firewall/aliases/{name}: {name: GetVMAlias, returns: Alias}
  PUT /nodes/{node}/qemu/{vmid}/firewall/aliases/{name}: {name: UpdateVMAlias, options: UpdateAliasOptions,
    note: "It replaces the alias, so an unset Comment is cleared."}
  DELETE /nodes/{node}/qemu/{vmid}/firewall/aliases/{name}: {name: DeleteVMAlias, options: DeleteOptions}
  GET /nodes/{node}/qemu/{vmid}/firewall/ipset: {name: ListVMIPSets, returns: "[]IPSet"}
  POST /nodes/{node}/qemu/{vmid}/firewall/ipset: {name: CreateVMIPSet, options: CreateIPSetOptions,
    note: "With Rename it changes an existing set."}
  GET /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}: {name: ListVMIPSetEntries, returns: "[]IPSetEntry"}
  POST /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}: {name: CreateVMIPSetEntry, options: CreateIPSetEntryOptions}
  DELETE /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}: {name: DeleteVMIPSet, options: DeleteIPSetOptions}
  GET /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}/{cidr}: {name: GetVMIPSetEntry, returns: IPSetEntry}
  PUT /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}/{cidr}: {name: UpdateVMIPSetEntry, options: UpdateIPSetEntryOptions,
    note: "It replaces the entry, so an unset Comment or NoMatch is cleared."}
  DELETE /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}/{cidr}: {name: DeleteVMIPSetEntry, options: DeleteOptions}
  GET /nodes/{node}/qemu/{vmid}/firewall/log: {name: GetVMLog, returns: "[]api.LogLine", options: GetLogOptions}
  GET /nodes/{node}/qemu/{vmid}/firewall/options: {name: GetVMSettings, returns: GuestSettings}
  PUT /nodes/{node}/qemu/{vmid}/firewall/options: {name: UpdateVMSettings, options: UpdateGuestSettingsOptions, prefer: FirewallService.SetOptions}
  GET /nodes/{node}/qemu/{vmid}/firewall/refs: {name: ListVMReferences, returns: "[]Reference", options: ListReferencesOptions}
  GET /nodes/{node}/qemu/{vmid}/firewall/rules: {name: ListVMRules, returns: "[]Rule"}
  POST /nodes/{node}/qemu/{vmid}/firewall/rules: {name: CreateVMRule, options: CreateRuleOptions, prefer: FirewallService.AddRule,
    note: "The new rule is put first, and is off unless Enable is true."}
  GET /nodes/{node}/qemu/{vmid}/firewall/rules/{pos}: {name: GetVMRule, returns: Rule}
  PUT /nodes/{node}/qemu/{vmid}/firewall/rules/{pos}: {name: UpdateVMRule, options: UpdateRuleOptions, prefer: FirewallService.UpdateRule,
    note: "Positions shift as rules change, so pass the Digest that was read."}
  DELETE /nodes/{node}/qemu/{vmid}/firewall/rules/{pos}: {name: DeleteVMRule, options: DeleteOptions, prefer: FirewallService.DeleteRule,
    note: "Positions shift as rules change, so pass the Digest that was read."}

fields:
  bool: enable
  list: delete

structs:
  Rule: {fields: {string: digest, "map[string]string": errors}}
  Alias: {fields: {int: ipversion}}
  IPSetEntry: {fields: {"map[string]string": errors}}
  ClusterSettings: {fields: {string: digest}}
  NodeSettings: {fields: {string: digest, "*bool": enable}}
  GuestSettings: {fields: {string: digest}}
  VNetSettings: {fields: {string: digest}}

enums:
  LogLevel: log log_level_in log_level_out log_level_forward smurf_log_level tcp_flags_log_level
  Policy: policy_in policy_out policy_forward
  RuleType: type=in
  ReferenceType: type=alias

rename: {descr: Description}

words: NF NoLog SynFlood

comments:
  Action: ACCEPT, DROP, REJECT, or the name of a security group
  CIDR: An address or a network
  CreateRuleOptions.Pos: The server ignores it; move the rule afterwards
  Dest: The destination, as addresses, a range, an alias or +ipset
  DHCP: Allow DHCP
  DPort: The destination ports, such as "80,8000:8100"
  Ebtables: Whether rules for the link layer are made
  Errors: What is wrong with each setting
  Group: The security group's name
  ICMPType: The ICMP type, with Proto "icmp" or "ipv6-icmp"
  Iface: The interface; for a guest, such as "net0"
  IPFilter: Allow each NIC only the addresses of its ipfilter set
  IPVersion: 4 or 6
  Log: The level at which matches are logged
  LogLevelForward: The log level for forwarded traffic
  LogLevelIn: The log level for incoming traffic
  LogLevelOut: The log level for outgoing traffic
  LogNFConntrack: Log connection tracking
  LogRateLimit: The limit on the rate of log lines
  MACFilter: Allow each NIC only its own MAC address
  Macro: A predefined set of protocols and ports, such as "SSH"
  MoveTo: Move the rule to this position; the other fields are then ignored
  NDP: Allow neighbour discovery
  NFConntrackAllowInvalid: Let packets pass that connection tracking calls invalid
  NFConntrackHelpers: The helpers to load, such as "ftp"
  NFConntrackMax: The most connections to track
  NFConntrackTCPTimeoutEstablished: Seconds for which an idle connection is tracked
  NFConntrackTCPTimeoutSynRecv: Seconds for which a half-open connection is tracked
  NFTables: Use nftables in place of iptables
  NoMatch: Whether these addresses are an exception, which the set does not match
  NoSmurfs: Drop packets from broadcast and multicast addresses
  PolicyForward: What happens to forwarded traffic that no rule matches
  PolicyIn: What happens to incoming traffic that no rule matches
  PolicyOut: What happens to outgoing traffic that no rule matches
  Pos: The position, from 0
  ProtectionSynFlood: Limit new connections from each address
  ProtectionSynFloodBurst: The burst of new connections from one address
  ProtectionSynFloodRate: New connections a second from one address
  Proto: The IP protocol, by name or number
  RAdv: Allow router advertisements
  Ref: How a rule refers to it
  Rename: For an alias, its new name; for a set or a group, the present name of the one to change
  Scope: Whether it belongs to the cluster or to the guest
  SmurfLogLevel: The log level for NoSmurfs
  Source: The source, as addresses, a range, an alias or +ipset
  SPort: The source ports
  TCPFlags: Drop packets with illegal TCP flags
  TCPFlagsLogLevel: The log level for TCPFlags
