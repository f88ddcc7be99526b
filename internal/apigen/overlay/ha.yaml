doc: "high availability: resources, groups, rules and status."

operations:
  GET /cluster/ha: {name: Index, returns: "[]string", via: Index, note: "It returns the names below that path."}
  GET /cluster/ha/groups: {name: ListGroups, returns: "[]Group",
    note: "In version 9 it fails once the groups have become rules."}
  POST /cluster/ha/groups: {name: CreateGroup, prefer: HAService.EnsureGroup}
  GET /cluster/ha/groups/{group}: {name: GetGroup, returns: Group}
  PUT /cluster/ha/groups/{group}: {name: UpdateGroup, prefer: HAService.EnsureGroup}
  DELETE /cluster/ha/groups/{group}: {name: DeleteGroup}
  GET /cluster/ha/resources: {name: ListResources, returns: "[]Resource"}
  POST /cluster/ha/resources: {name: CreateResource, prefer: HAService.EnsureResource}
  GET /cluster/ha/resources/{sid}: {name: GetResource, returns: Resource}
  PUT /cluster/ha/resources/{sid}: {name: UpdateResource, prefer: HAService.EnsureResource}
  DELETE /cluster/ha/resources/{sid}: {name: DeleteResource, prefer: HAService.RemoveResource}
  POST /cluster/ha/resources/{sid}/migrate: {name: MigrateResource, returns: Move, prefer: HAService.Migrate}
  POST /cluster/ha/resources/{sid}/relocate: {name: RelocateResource, returns: Move, prefer: HAService.Migrate}
  GET /cluster/ha/rules: {name: ListRules, returns: "[]Rule"}
  POST /cluster/ha/rules: {name: CreateRule, prefer: HAService.EnsureRule}
  GET /cluster/ha/rules/{rule}: {name: GetRule, returns: Rule}
  PUT /cluster/ha/rules/{rule}: {name: UpdateRule, prefer: HAService.EnsureRule}
  DELETE /cluster/ha/rules/{rule}: {name: DeleteRule}
  GET /cluster/ha/status: {name: StatusIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  POST /cluster/ha/status/arm-ha: {name: Arm}
  GET /cluster/ha/status/current: {name: GetStatus, returns: "[]StatusEntry"}
  POST /cluster/ha/status/disarm-ha: {name: Disarm}
  GET /cluster/ha/status/manager_status: {name: GetManagerStatus}

structs:
  Group: {like: POST_/cluster/ha/groups, fields: {string: digest}}
  Resource: {fields: {"*int": max_relocate max_restart, "map[string]string": errors}}
  Rule: {like: POST_/cluster/ha/rules, fields: {string: digest, int: order, "map[string]string": errors}}
  Move: {fields: {"[]Blocker": blocking-resources, "[]string": comigrated-resources}}

enums:
  Affinity: affinity
  ArmedState: armed-state
  BlockCause: cause
  GroupType: type=group
  ResourceMode: resource-mode resource_mode
  ResourceState: state
  ResourceType: type=ct
  RuleType: type=node-affinity
  StatusType: type=lrm

words: LRM CT

comments:
  Affinity: Whether the resources stay together or apart
  ArmedState: Whether fencing is armed
  BlockingResources: The resources whose rules forbid the move
  ComigratedResources: The resources that move along
  CRMState: The state as the cluster's manager sees it
  Errors: What is wrong with each setting
  Failback: Move back to a node of higher priority when it returns
  Group: The HA group's name
  MaxRelocate: Moves to try after the restarts have failed
  MaxRestart: Restarts to try on one node
  Nodes: Nodes, each as name or name:priority
  NoFailback: Stay put when a node of higher priority returns
  Order: The rule's place in the config
  Purge: Also take the resource out of rules
  Quorate: Whether the cluster has a majority
  RequestedNode: The target of the move
  RequestState: The state that was asked for
  Resource: Only the rules that name this resource
  Resource.MaxRelocate: Moves to try after the restarts have failed; the default is 1
  Resource.MaxRestart: Restarts to try on one node; the default is 1
  ResourceMode: What happens to resources while HA is disarmed
  Resources: Resources, such as "vm:100"
  Restricted: Never run on a node outside the group
  Rule: The rule's name
  Strict: Never run on another node
  Timestamp: The Unix time of the report
