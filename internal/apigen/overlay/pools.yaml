doc: "resource pools."

operations:
  GET /pools: {name: List, returns: "[]Pool", note: "With PoolID it returns that one pool, with its members."}
  POST /pools: {name: Create, prefer: PoolService.Ensure}
  PUT /pools: {name: Update, prefer: PoolService.AddVM, note: "It adds members, or with Delete removes them."}
  DELETE /pools: {name: Delete, prefer: PoolService.Delete}
  GET /pools/{poolid}: {name: GetByPath, returns: Pool,
    note: "It is the older form of [Client.List], and cannot name a nested pool."}
  PUT /pools/{poolid}: {name: UpdateByPath,
    note: "It is the older form of [Client.Update], and cannot name a nested pool."}
  DELETE /pools/{poolid}: {name: DeleteByPath,
    note: "It is the older form of [Client.Delete], and cannot name a nested pool."}

structs:
  Pool: {fields: {"[]Member": members}}
  Member:
    fields: {string: name status plugintype, list: content, bool: template shared, float64: cpu maxcpu,
      int64: disk maxdisk mem maxmem memhost diskread diskwrite netin netout uptime}

enums: {MemberType: type}

comments:
  AllowMove: Take a guest out of its present pool
  Delete.bool: Remove the guests and storages, in place of adding them
  Member.Disk: Bytes in use
  Members: The guests and storages, if one pool was asked for
  PluginType: The storage's type
  PoolID: The pool's name, such as "prod" or "prod/web"
  UpdateByPathOptions.Storage: Storages
  UpdateOptions.Storage: Storages
  VMs: Guests
