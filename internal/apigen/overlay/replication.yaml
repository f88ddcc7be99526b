doc: "storage replication jobs and their state."

operations:
  GET /cluster/replication: {name: ListJobs, returns: "[]Job"}
  POST /cluster/replication: {name: CreateJob}
  GET /cluster/replication/{id}: {name: GetJob, returns: Job}
  PUT /cluster/replication/{id}: {name: UpdateJob}
  DELETE /cluster/replication/{id}: {name: DeleteJob}
  GET /nodes/{node}/replication: {name: ListStatuses, returns: "[]Status"}
  GET /nodes/{node}/replication/{id}: {name: JobIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /nodes/{node}/replication/{id}/log: {name: GetLog, returns: "[]api.LogLine"}
  POST /nodes/{node}/replication/{id}/schedule_now: {name: ScheduleNow, returns: none}
  GET /nodes/{node}/replication/{id}/status: {name: GetStatus, returns: Status}

structs:
  Status:
    like: POST_/cluster/replication
    fields: {int: guest jobnum fail_count pid, int64: last_sync last_try next_sync, float64: duration, string: error vmtype}

enums: {JobType: type, Removal: remove_job}

comments:
  Duration: The length of the last run, in seconds
  Error: Why the last run failed
  FailCount: The number of runs that have failed in a row
  Force: Remove the job at once, and clean nothing up
  Guest: The guest's VMID
  ID: The VMID and the job's number, such as "100-0"
  JobNum: The job's number among those of its guest
  Keep: Keep the replicated volumes
  LastSync: The Unix time of the last run that succeeded
  LastTry: The Unix time of the last run
  NextSync: The Unix time of the next run
  Rate: The bandwidth limit, in MB/s
  RemoveJob: Marks the job for removal
  Source: The node that has the guest
  VMType: The kind of guest, "qemu" or "lxc"
