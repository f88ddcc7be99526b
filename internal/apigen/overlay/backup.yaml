doc: "backup jobs, and backups that run now."

operations:
  GET /cluster/backup: {name: ListJobs, returns: "[]Job"}
  POST /cluster/backup: {name: CreateJob}
  GET /cluster/backup-info: {name: InfoIndex, returns: "[]string", via: Index,
    note: "It returns the names below that path."}
  GET /cluster/backup-info/not-backed-up: {name: ListGuestsWithoutJob, returns: "[]Guest"}
  GET /cluster/backup/{id}: {name: GetJob, returns: Job}
  PUT /cluster/backup/{id}: {name: UpdateJob}
  DELETE /cluster/backup/{id}: {name: DeleteJob}
  GET /cluster/backup/{id}/included_volumes: {name: GetIncludedVolumes, returns: IncludedVolumes}
  POST /nodes/{node}/vzdump: {name: Run, returns: task, via: Backup,
    note: "It backs up guests now. Unless Remove is false it also prunes older backups. The reply does not name the archive. If none of the guests is on the node, the error is an ErrInvalid."}
  GET /nodes/{node}/vzdump/defaults: {name: GetDefaults, returns: Defaults}
  GET /nodes/{node}/vzdump/extractconfig: {name: ExtractConfig, returns: secret,
    note: "It returns the guest's config from a backup, which may hold a password."}

structs:
  Job:
    like: POST_/cluster/backup
    fields: {string: type digest, Fleecing: fleecing, Performance: performance, Retention: prune-backups}
  Defaults: {fields: {string: fleecing performance prune-backups}}
  IncludedVolumes: {fields: {"[]IncludedGuest": children}}
  IncludedGuest: {fields: {"[]IncludedVolume": children, bool: leaf}}
  IncludedVolume: {fields: {bool: leaf}}

enums:
  Compression: compress
  GuestType: type
  Mode: mode
  MailNotification: mailnotification
  NotificationMode: notification-mode
  NotificationPolicy: notification-policy
  ChangeDetectionMode: pbs-change-detection-mode

rename: {Compression=0: CompressionNone, Compression=1: CompressionDefault, dow: DaysOfWeek}

comments:
  All: Back up every guest, less those in Exclude
  Children: The entries one level down
  Compress: How archives are compressed
  CreateJobOptions.VMID: The guests to back up
  DaysOfWeek: Days such as "mon"; Schedule has replaced it
  Defaults.VMID: The guests to back up
  DumpDir: A directory for the archives, in place of a storage; for root@pam only
  Exclude: Guests to leave out
  ExcludePath: Shell patterns of a container's files to leave out
  Fleecing: Whether and where a VM's old blocks are buffered during a backup
  Included: Whether the volume is backed up
  IONice: The I/O priority
  Job.VMID: The guests to back up
  JobID: The job's ID, for notifications; for root@pam only
  KeepAll: Keep every backup
  KeepDaily: The number of days for which one backup is kept
  KeepHourly: The number of hours for which one backup is kept
  KeepLast: The number of newest backups to keep
  KeepMonthly: The number of months for which one backup is kept
  KeepWeekly: The number of weeks for which one backup is kept
  KeepYearly: The number of years for which one backup is kept
  Leaf: Whether nothing is below it
  LockWait: Minutes to wait for another backup on the node
  MailNotification: When mail is sent, in the legacy mode
  MaxFiles: The number of backups to keep; PruneBackups has replaced it
  MaxWorkers: The number of parallel I/O workers for a VM
  Mode: What happens to a running guest during its backup
  Node: Only guests on this node
  NotesTemplate: The notes of each backup, which may use {{guestname}}, {{vmid}}, {{node}} and {{cluster}}
  NotificationMode: Whether notifications go by mail or through the matchers
  NotificationPolicy: When a notification is sent; no longer used
  NotificationTarget: Where notifications go; no longer used
  PBSChangeDetectionMode: How a container's changed files are found, for Proxmox Backup Server
  PBSEntriesMax: The most directory entries held in memory, for a container
  Performance: Tuning of the backup
  Pigz: Threads for gzip; 0 is plain gzip, and 1 is half of the cores
  Pool: Back up the guests of this pool
  Quiet: Log less
  Reason: Why the volume is or is not backed up
  Remove: Prune older backups afterwards
  RepeatMissed: Run as soon as possible after a missed time
  RunOptions.VMID: The guests to back up
  Script: The path of a hook script; for root@pam only
  StartTime: The time of day, as HH:MM; Schedule has replaced it
  StdExcludes: Leave out a container's temporary files and logs
  Stdout: Write the archive to standard output; for the command line only
  Stop: Stop the backups that are running on the node
  StopWait: Minutes to wait for a guest to stop
  Storage: Where the archives go
  TmpDir: A directory for temporary files; for root@pam only
  UpdateJobOptions.VMID: The guests to back up
  Zstd: Threads for zstd; 0 is half of the cores
