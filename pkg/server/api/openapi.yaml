openapi: 3.0.3
info:
  title: Berth
  version: '1'
  description: >-
    The API of a Berth agent, on the socket berth.sock in its root and, if configured, on TCP with TLS.
    Every call is safe to repeat, and hanging up cancels it. A request is one JSON object of at most 1 MiB,
    and unknown fields are refused. Replies may gain fields. They hold no secret and no mount option.
    A reply has a header Berth-Warning, in quotes, for each way in which the call fell short of what its caller may expect.
security: [{}, {token: []}]
paths:
  /api/v1/openapi.yaml:
    get:
      operationId: Describe
      summary: Return this description.
      responses:
        '200': {description: Done., content: {application/yaml: {}}}
  /api/v1/Provision:
    post:
      operationId: Provision
      summary: Make a volume.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody:
        description: To give the volume its contents, send the request as one line and then an Image, of any size.
        content:
          application/json: {schema: {$ref: '#/components/schemas/ProvisionRequest'}}
          application/vnd.berth.image: {schema: {type: string, format: binary}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Import:
    post:
      operationId: Import
      summary: Check an existing backend volume and record it.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/ImportRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/SetUp:
    post:
      operationId: SetUp
      summary: Claim a volume for a workload and mount it.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/SetUpRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Mount'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/TearDown:
    post:
      operationId: TearDown
      summary: Release a workload's claims.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/TearDownRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/ReleaseResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Drain:
    post:
      operationId: Drain
      summary: Release every claim on the node.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/DrainRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/ReleaseResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Delete:
    post:
      operationId: Delete
      summary: Destroy a volume that Berth owns.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/DeleteRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/DeleteResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Forget:
    post:
      operationId: Forget
      summary: Drop a volume's record and keep the volume.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/ForgetRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/ForgetResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Wipe:
    post:
      operationId: Wipe
      summary: Erase a volume's contents.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/WipeRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Repair:
    post:
      operationId: Repair
      summary: Check and fix a volume's filesystem.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/RepairRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/RepairResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Expand:
    post:
      operationId: Expand
      summary: Grow a volume.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/ExpandRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Update:
    post:
      operationId: Update
      summary: Change a volume's settings.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/UpdateRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Cancel:
    post:
      operationId: Cancel
      summary: Give up the unfinished work on a volume and its snapshots.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/CancelRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/CancelResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Detach:
    post:
      operationId: Detach
      summary: Take a volume from another node, fencing that node first.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/DetachRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/CreateSnapshot:
    post:
      operationId: CreateSnapshot
      summary: Take a snapshot.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/CreateSnapshotRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Snapshot'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/DeleteSnapshot:
    post:
      operationId: DeleteSnapshot
      summary: Destroy a snapshot.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/DeleteSnapshotRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/DeleteResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/ListSnapshots:
    post:
      operationId: ListSnapshots
      summary: List snapshots.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/ListSnapshotsRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/ListSnapshotsResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Get:
    post:
      operationId: Get
      summary: Describe a volume.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/GetRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/List:
    post:
      operationId: List
      summary: List volumes.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/ListRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/ListResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/ListClaims:
    post:
      operationId: ListClaims
      summary: List claims.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/ListClaimsRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/ListClaimsResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Discover:
    post:
      operationId: Discover
      summary: List the backend volumes that have no record.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/DiscoverRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/DiscoverResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Capacity:
    post:
      operationId: Capacity
      summary: Report the room for each class.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/CapacityRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/CapacityResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/ListPlugins:
    post:
      operationId: ListPlugins
      summary: List plugins, with their abilities and health.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/ListPluginsRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/ListPluginsResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/CheckNode:
    post:
      operationId: CheckNode
      summary: Report what the node lacks.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/CheckNodeRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/CheckNodeResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Health:
    post:
      operationId: Health
      summary: Report what is wrong with the state file or the cluster's catalog.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/HealthRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/HealthResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Recover:
    post:
      operationId: Recover
      summary: Finish unfinished work now.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/RecoverRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/RecoverResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Sync:
    post:
      operationId: Sync
      summary: Make the claims in a scope equal those given.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/SyncRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/SyncResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Rename:
    post:
      operationId: Rename
      summary: Give a volume that has no claims another name.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/RenameRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Undelete:
    post:
      operationId: Undelete
      summary: Bring back a deleted volume that is still kept.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/UndeleteRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Rollback:
    post:
      operationId: Rollback
      summary: Give a volume that has no claims the contents of one of its snapshots.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/RollbackRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Move:
    post:
      operationId: Move
      summary: Copy a volume that has no claims to another backend, and delete the source.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/MoveRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/Volume'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/CreateSnapshots:
    post:
      operationId: CreateSnapshots
      summary: Take a snapshot of several volumes at one instant, all or none.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/CreateSnapshotsRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/CreateSnapshotsResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/ListNodes:
    post:
      operationId: ListNodes
      summary: List the nodes, with their states and volumes.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/ListNodesRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/ListNodesResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/DetachAll:
    post:
      operationId: DetachAll
      summary: Take every volume from a node.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/DetachAllRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/DetachAllResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/RemoveNode:
    post:
      operationId: RemoveNode
      summary: Make the cluster forget a node that is not alive and holds no shared volume.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/RemoveNodeRequest'}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/RemoveNodeResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Watch:
    post:
      operationId: Watch
      summary: Stream the present state of each volume, and then each change.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/WatchRequest'}}}}
      responses:
        '200': {description: 'One to a line, as they come. If it fails later, the last line is {"failure": Failure}.', content: {application/x-ndjson: {schema: {$ref: '#/components/schemas/Change'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Events:
    post:
      operationId: Events
      summary: Stream what was done on this node, oldest first.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/EventsRequest'}}}}
      responses:
        '200': {description: 'One to a line, as they come. If it fails later, the last line is {"failure": Failure}.', content: {application/x-ndjson: {schema: {$ref: '#/components/schemas/Event'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Export:
    post:
      operationId: Export
      summary: Stream a raw image of a volume as of one instant.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/ExportRequest'}}}}
      responses:
        '200': {description: The image., content: {application/vnd.berth.image: {schema: {$ref: '#/components/schemas/Image'}}}}
        default: {$ref: '#/components/responses/Failure'}
  /api/v1/Node:
    post:
      operationId: Node
      summary: Return the node's name and root.
      parameters: [{$ref: '#/components/parameters/Timeout'}]
      requestBody: {content: {application/json: {schema: {type: object}}}}
      responses:
        '200': {description: Done., content: {application/json: {schema: {$ref: '#/components/schemas/NodeResult'}}}}
        default: {$ref: '#/components/responses/Failure'}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: 'On TCP, where the agent has a token file.'}
  parameters:
    Timeout: {name: Berth-Timeout, in: header, schema: {type: string, example: 30s}, description: How long the call may take.}
  responses:
    Failure:
      description: >-
        400 invalid; 404 not found; 405 wrong method; 408 slow body; 409 conflict, in use or needs repair; 413 large body;
        501 unsupported; 503 unavailable or cancelled; 504 out of time; 507 out of space; 500 anything else.
      content: {application/json: {schema: {$ref: '#/components/schemas/Failure'}}}
  schemas:
    Failure:
      type: object
      required: [error]
      properties:
        error: {type: string, description: 'The cause and the way out, which may be a berth command.'}
        plain: {type: string, description: 'The same in words that name no command, if that differs.'}
        remedies: {type: array, items: {$ref: '#/components/schemas/Remedy'}, description: The ways out that the text names.}
        classes:
          type: array
          items: {type: string}
          description: >-
            Those that apply of invalid, not-found, conflict, in-use, unsupported, unavailable, needs-repair,
            fenced, no-space, no-effect, cancelled and deadline-exceeded.
        result: {type: object, description: 'What the call did before it failed, in the form of its usual result.'}
    Remedy:
      description: A way out. The other fields are set where the action needs them.
      type: object
      required: [action]
      properties:
        action:
          type: string
          description: >-
            An open set. On a volume: cancel, delete, detach, forget, import, repair, restore, show, undelete, unprotect, update, wipe.
            On the node: detach-all, discover, drain, join, list, list-plugins, list-snapshots, rebuild, recover, start-agent.
            To repeat the request with one more option: force, no-validate, take-over.
        volume: {type: string}
        snapshot: {type: string}
        node: {type: string}
        plugin: {type: string}
        handle: {type: string}
    NodeResult:
      type: object
      required: [node]
      properties:
        node: {type: string}
        root: {type: string}
    ProvisionRequest:
      type: object
      required: [name]
      properties:
        name: {type: string}
        class: {type: string}
        plugin: {type: string}
        size: {type: integer, format: int64, description: 'In bytes. Defaults to the source''s, else the class''s.'}
        block: {type: boolean, description: 'Raw block, never formatted.'}
        fs: {type: string}
        access: {type: string, description: 'single-node-writer, single-node-single-writer, single-node-reader-only, multi-node-reader-only, multi-node-single-writer or multi-node-multi-writer.'}
        mount_options: {type: array, items: {type: string}, description: One option per entry.}
        mkfs_options: {type: array, items: {type: string}}
        parameters: {type: object, additionalProperties: {type: string}, description: The plugin's own.}
        secrets: {$ref: '#/components/schemas/SecretRefs'}
        layer: {$ref: '#/components/schemas/LayerSpec'}
        sub_path: {type: string, description: A directory in the volume to mount in place of its root.}
        owner: {$ref: '#/components/schemas/Owner'}
        mode: {type: integer, format: int64, description: 'Permission bits as a number: 448 is octal 700.'}
        adopt: {type: boolean, description: 'With check_backend, import an untracked volume of the same name.'}
        from_snapshot: {type: string, description: A snapshot to restore.}
        clone: {type: string, description: A volume to copy.}
        check_backend: {type: boolean, description: Refuse if the backend has an untracked volume of this name.}
        labels: {type: object, additionalProperties: {type: string}}
        protect: {type: boolean, description: 'Refuse Delete, Forget, Wipe and Rollback.'}
        retain: {type: boolean, description: Keep it from a Delete with reclaim.}
        keep_deleted: {type: integer, format: int64, description: Nanoseconds for which a deleted volume is kept.}
        failover: {type: integer, format: int64, description: Nanoseconds of silence after which a claim may fence the holder.}
        snapshot_every: {type: integer, format: int64, description: Nanoseconds between scheduled snapshots.}
        snapshot_keep: {type: integer, format: int64, description: How many scheduled snapshots to keep.}
    Volume:
      type: object
      required: [id, name, plugin, handle, size, state, block, access, owned, claims]
      properties:
        id: {type: string}
        name: {type: string}
        plugin: {type: string}
        class: {type: string}
        handle: {type: string, description: The backend's name for it.}
        size: {type: integer, format: int64, description: In bytes.}
        pending_size: {type: integer, format: int64, description: The size that unfinished growth aims for.}
        state: {type: string, description: 'An open set: creating, created, attached, connected, mounted, in-use, pending, releasing, deleting, needs-repair, missing, damaged, deleted, unsupported.'}
        block: {type: boolean, description: 'Raw block, never formatted.'}
        fs: {type: string}
        access: {type: string, description: 'single-node-writer, single-node-single-writer, single-node-reader-only, multi-node-reader-only, multi-node-single-writer or multi-node-multi-writer.'}
        owned: {type: boolean, description: Delete may destroy it.}
        inline: {type: boolean}
        parameters: {type: object, additionalProperties: {type: string}, description: The plugin's own.}
        context: {type: object, additionalProperties: {type: string}}
        topology: {type: array, items: {type: object, additionalProperties: {type: string}}, description: The places that can reach the volume.}
        secrets: {$ref: '#/components/schemas/SecretRefs'}
        layer: {$ref: '#/components/schemas/LayerSpec'}
        from_snapshot: {type: string}
        clone: {type: string}
        created: {type: string, format: date-time}
        local_to: {type: string, description: The only node that can reach it.}
        claims: {type: array, items: {$ref: '#/components/schemas/Claim'}}
        nodes: {type: array, items: {$ref: '#/components/schemas/Hold'}, description: The nodes that hold it.}
        device: {type: string}
        global_path: {type: string}
        step: {$ref: '#/components/schemas/Step'}
        last_error: {type: string}
        stats: {$ref: '#/components/schemas/Stats'}
        holders: {type: array, items: {$ref: '#/components/schemas/Holder'}}
        operations: {type: array, items: {$ref: '#/components/schemas/Operation'}, description: Its unfinished ones.}
        remedies: {type: array, items: {$ref: '#/components/schemas/Remedy'}, description: The ways out that last_error and the operations' errors name.}
        existed: {type: boolean, description: 'This Provision or Import found it there, as it has been since created.'}
        unchanged: {type: boolean, description: This Expand or Update had nothing to do.}
        warnings: {type: array, items: {type: string}, description: How this call fell short of what its caller may expect.}
        scratch: {type: boolean, description: It is destroyed after its last claim.}
        ephemeral: {type: boolean, description: Its contents last only while it is mounted.}
        size_not_enforced: {type: boolean}
        labels: {type: object, additionalProperties: {type: string}}
        sub_path: {type: string}
        owner: {$ref: '#/components/schemas/Owner'}
        mode: {type: integer, format: int64}
        mkfs_options: {type: array, items: {type: string}}
        mount_option_count: {type: integer, format: int64, description: The options themselves may hold a password.}
        protect: {type: boolean, description: 'Refuse Delete, Forget, Wipe and Rollback.'}
        retain: {type: boolean, description: Keep it from a Delete with reclaim.}
        keep_deleted: {type: integer, format: int64, description: Nanoseconds for which a deleted volume is kept.}
        failover: {type: integer, format: int64, description: Nanoseconds of silence after which a claim may fence the holder.}
        snapshot_every: {type: integer, format: int64, description: Nanoseconds between scheduled snapshots.}
        snapshot_keep: {type: integer, format: int64, description: How many scheduled snapshots to keep.}
        deleted_name: {type: string, description: The name that a deleted volume had.}
        kept_until: {type: string, format: date-time, description: When a deleted volume is destroyed.}
    ImportRequest:
      type: object
      required: [name, handle]
      properties:
        name: {type: string}
        class: {type: string}
        plugin: {type: string}
        handle: {type: string, description: The backend's name for it.}
        block: {type: boolean, description: 'Raw block, never formatted.'}
        fs: {type: string}
        access: {type: string, description: 'single-node-writer, single-node-single-writer, single-node-reader-only, multi-node-reader-only, multi-node-single-writer or multi-node-multi-writer.'}
        mount_options: {type: array, items: {type: string}, description: One option per entry.}
        mkfs_options: {type: array, items: {type: string}}
        parameters: {type: object, additionalProperties: {type: string}, description: The plugin's own.}
        secrets: {$ref: '#/components/schemas/SecretRefs'}
        layer: {$ref: '#/components/schemas/LayerSpec'}
        sub_path: {type: string, description: A directory in the volume to mount in place of its root.}
        owner: {$ref: '#/components/schemas/Owner'}
        mode: {type: integer, format: int64, description: 'Permission bits as a number: 448 is octal 700.'}
        adopt: {type: boolean, description: 'With check_backend, import an untracked volume of the same name.'}
        size: {type: integer, format: int64, description: In bytes.}
        context: {type: object, additionalProperties: {type: string}}
        topology: {type: array, items: {type: object, additionalProperties: {type: string}}, description: The places that can reach the volume.}
        format_if_blank: {type: boolean, description: Allow a format if the device proves blank.}
        own: {type: boolean, description: Allow Delete to destroy the volume.}
        dry_run: {type: boolean, description: Check everything and record nothing.}
        no_validate: {type: boolean, description: Accept it although the backend does not confirm that it suits these options.}
        labels: {type: object, additionalProperties: {type: string}}
        protect: {type: boolean, description: 'Refuse Delete, Forget, Wipe and Rollback.'}
        retain: {type: boolean, description: Keep it from a Delete with reclaim.}
        keep_deleted: {type: integer, format: int64, description: Nanoseconds for which a deleted volume is kept.}
        failover: {type: integer, format: int64, description: Nanoseconds of silence after which a claim may fence the holder.}
        snapshot_every: {type: integer, format: int64, description: Nanoseconds between scheduled snapshots.}
        snapshot_keep: {type: integer, format: int64, description: How many scheduled snapshots to keep.}
    SetUpRequest:
      description: With inline, the volume has a record only until its last claim is released. With scratch, it is made for the claim and destroyed after it.
      type: object
      required: [volume, workload]
      properties:
        volume: {type: string}
        workload: {type: string}
        name: {type: string, description: Tells a workload's claims of one volume apart. Defaults to the volume's name.}
        target: {type: string, description: An absolute path on the node to mount at. It must be empty or missing.}
        read_only: {type: boolean}
        sub_path: {type: string, description: A directory in the volume to mount in place of its root.}
        owner: {$ref: '#/components/schemas/Owner'}
        mode: {type: integer, format: int64, description: 'Permission bits as a number: 448 is octal 700.'}
        fs_group: {type: integer, format: int64, description: A group that gets to read and write all of the volume.}
        selinux_label: {type: string}
        mount_options: {type: array, items: {type: string}, description: In place of the volume's own until its last claim on this node is released.}
        labels: {type: object, additionalProperties: {type: string}}
        until: {type: string, description: 'Empty for until released, or reboot, or exit.'}
        pid: {type: integer, format: int64, description: 'The process whose exit ends the claim, as the agent sees it.'}
        take_over: {type: boolean, description: 'Take the volume from another node, fencing that node first.'}
        force: {type: boolean, description: 'As in DetachRequest, for take_over.'}
        inline: {$ref: '#/components/schemas/ImportRequest'}
        no_exec: {type: boolean}
        no_suid: {type: boolean}
        no_dev: {type: boolean}
        scratch: {$ref: '#/components/schemas/ProvisionRequest'}
    Mount:
      type: object
      required: [path]
      properties:
        path: {type: string}
        read_only: {type: boolean}
        warning: {type: string, description: How the mount falls short of what its user may expect.}
    TearDownRequest:
      type: object
      required: [workload]
      properties:
        volume: {type: string, description: Empty for all of the workload's volumes.}
        workload: {type: string}
        name: {type: string, description: Empty for all of the workload's claims of the volume.}
        wait: {type: boolean, description: Keep trying until every volume is detached.}
    ReleaseResult:
      type: object
      required: [released]
      properties:
        released: {type: integer, format: int64, description: The number of claims released.}
        unmounted: {type: integer, format: int64, description: The number of volumes that a Drain with keep_claims took down.}
        releasing: {type: array, items: {$ref: '#/components/schemas/Problem'}, description: Volumes that the kernel or the backend still holds.}
    DrainRequest:
      type: object
      properties:
        keep_claims: {type: boolean, description: 'Keep the claims, for Recover to restore.'}
        wait: {type: boolean, description: Keep trying until every volume is detached.}
    DeleteRequest:
      type: object
      required: [volume]
      properties:
        volume: {type: string}
        id: {type: string, description: Spares a volume that has the name but not this id.}
        only_if_ours: {type: boolean, description: 'In a cluster, refuse a volume that this node neither made nor used last.'}
        reclaim: {type: boolean, description: 'An engine or an orchestrator asks, so retain counts.'}
    DeleteResult:
      type: object
      required: [existed]
      properties:
        existed: {type: boolean, description: False if there was no such record.}
        kept: {type: boolean, description: 'The plugin cannot delete, so only the record went.'}
        handle: {type: string, description: The backend's name for it.}
        retained: {type: boolean, description: 'The volume and its record stay, by retain.'}
        kept_until: {type: string, format: date-time, description: 'When it is destroyed, by keep_deleted.'}
    ForgetRequest:
      type: object
      required: [volume]
      properties:
        volume: {type: string}
        force: {type: boolean, description: 'Release its claims, and drop the record even if something cannot be undone.'}
        only_if_ours: {type: boolean, description: 'In a cluster, refuse a volume that this node neither made nor last used.'}
    ForgetResult:
      type: object
      required: [existed]
      properties:
        existed: {type: boolean, description: False if there was no such record.}
        handle: {type: string, description: The backend's name for it.}
        abandoned: {type: array, items: {type: string}, description: What force left in place.}
        import: {$ref: '#/components/schemas/ImportRequest'}
        mount_option_count: {type: integer, description: 'How many it had. They are left out of import, which brings it back.'}
    WipeRequest:
      type: object
      required: [volume]
      properties:
        volume: {type: string}
    RepairRequest:
      type: object
      required: [volume]
      properties:
        volume: {type: string}
    RepairResult:
      type: object
      required: [report]
      properties:
        report: {type: string}
        unchecked: {type: boolean, description: 'No checker ran, as the volume has not been formatted yet.'}
    ExpandRequest:
      type: object
      required: [volume, size]
      properties:
        volume: {type: string}
        size: {type: integer, format: int64, description: In bytes.}
    UpdateRequest:
      description: A field that is given replaces all of its setting. Labels and the policy count at once, and the others from the next mount on.
      type: object
      required: [volume]
      properties:
        volume: {type: string}
        mount_options: {type: array, items: {type: string}, description: One option per entry.}
        secrets: {$ref: '#/components/schemas/SecretRefs'}
        layer: {$ref: '#/components/schemas/LayerSpec'}
        context: {type: object, additionalProperties: {type: string}}
        access: {type: string, description: As in ProvisionRequest.}
        sub_path: {type: string}
        owner: {$ref: '#/components/schemas/Owner'}
        mode: {type: integer, format: int64}
        labels: {type: object, additionalProperties: {type: string}, description: Added to the volume's. An empty value removes one.}
        policy: {$ref: '#/components/schemas/Policy'}
        protect: {type: boolean, description: Goes over the policy's.}
        only_if_unused: {type: boolean, description: Refuse to change a volume that is in use.}
    CancelRequest:
      type: object
      required: [volume]
      properties:
        volume: {type: string}
    CancelResult:
      description: The volume is left out if it no longer has a record.
      type: object
      properties:
        cancelled: {type: array, items: {$ref: '#/components/schemas/Operation'}, description: Empty if there was no unfinished work.}
        left: {type: string, description: What that work leaves behind.}
        volume: {$ref: '#/components/schemas/Volume'}
    Operation:
      description: Long work that has begun and not finished.
      type: object
      required: [name]
      properties:
        name: {type: string, example: expand}
        last_error: {type: string, description: Its last failure.}
        stalled: {type: boolean, description: It goes on only if it is asked for again.}
        snapshot: {type: string, description: The snapshot that it works on.}
    DetachRequest:
      type: object
      required: [volume, node]
      properties:
        volume: {type: string}
        node: {type: string}
        force: {type: boolean, description: 'Go ahead although the plugin cannot fence, or the node is alive and has claims.'}
    CreateSnapshotRequest:
      type: object
      required: [volume, name]
      properties:
        volume: {type: string}
        name: {type: string}
        parameters: {type: object, additionalProperties: {type: string}, description: The plugin's own.}
        no_freeze: {type: boolean, description: 'Only flush the filesystem, for a backend that freezes it itself.'}
    Snapshot:
      type: object
      required: [id, name, volume, plugin, handle, size, state]
      properties:
        id: {type: string}
        name: {type: string}
        volume: {type: string}
        volume_id: {type: string}
        plugin: {type: string}
        handle: {type: string, description: The backend's name for it.}
        size: {type: integer, format: int64, description: In bytes.}
        secrets: {$ref: '#/components/schemas/SecretRefs'}
        layer: {$ref: '#/components/schemas/LayerSpec'}
        state: {type: string, description: 'An open set: creating, created, deleting, damaged, unsupported.'}
        created: {type: string, format: date-time}
        last_error: {type: string, description: The last failure of its unfinished creation or deletion.}
        existed: {type: boolean, description: 'This call found it there, as it has been since created, and took no new one.'}
        scheduled: {type: boolean, description: An agent took it.}
    DeleteSnapshotRequest:
      type: object
      required: [name]
      properties:
        name: {type: string}
        id: {type: string, description: Spares a snapshot that has the name but not this id.}
        forget: {type: boolean, description: Drops the record and leaves the backend alone.}
    ListSnapshotsRequest:
      type: object
      properties:
        volume: {type: string}
        plugin: {type: string}
    CreateSnapshotsResult:
      type: object
      required: [snapshots]
      properties:
        snapshots: {type: array, items: {$ref: '#/components/schemas/Snapshot'}}
    ListSnapshotsResult:
      type: object
      required: [snapshots]
      properties:
        snapshots: {type: array, items: {$ref: '#/components/schemas/Snapshot'}}
    GetRequest:
      type: object
      required: [volume]
      properties:
        volume: {type: string}
        id: {type: string, description: 'Finds the volume by its id, if volume is empty.'}
        stats: {type: boolean, description: 'Also report usage, health and holders.'}
        check_backend: {type: boolean, description: Ask the backend whether it still has the volume.}
        local: {type: boolean, description: As in ListRequest.}
        snapshots: {type: boolean, description: Add the unfinished work on its snapshots.}
    ListRequest:
      type: object
      properties:
        plugin: {type: string}
        local: {type: boolean, description: 'Leave a cluster unasked, and report only the volumes on this node.'}
        labels: {type: object, additionalProperties: {type: string}, description: Select the volumes that have them all.}
        deleted: {type: boolean, description: 'List the deleted volumes that are kept, in place of the others.'}
        stats: {type: boolean, description: As in GetRequest.}
    ListResult:
      type: object
      required: [volumes]
      properties:
        volumes: {type: array, items: {$ref: '#/components/schemas/Volume'}}
    ListClaimsRequest:
      type: object
      properties:
        volume: {type: string}
        workload: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
    ListClaimsResult:
      type: object
      required: [claims]
      properties:
        claims: {type: array, items: {$ref: '#/components/schemas/Claim'}}
    DiscoverRequest:
      type: object
      properties:
        plugin: {type: string}
        all: {type: boolean, description: Include the volumes that have a record.}
    DiscoverResult:
      type: object
      required: [volumes]
      properties:
        volumes: {type: array, items: {$ref: '#/components/schemas/BackendVolume'}}
        missing: {type: array, items: {type: string}, description: Known volumes that the backend no longer has.}
        failed: {type: array, items: {$ref: '#/components/schemas/Problem'}, description: Plugins that gave no complete answer.}
    CapacityRequest:
      type: object
      properties:
        class: {type: string}
    CapacityResult:
      type: object
      required: [classes]
      properties:
        classes: {type: array, items: {$ref: '#/components/schemas/ClassCapacity'}}
    ListPluginsRequest:
      type: object
      properties:
        no_health: {type: boolean, description: Leave the backends and the cluster unasked.}
        plugin: {type: string}
    ListPluginsResult:
      type: object
      required: [node, plugins]
      properties:
        node: {type: string}
        clustered: {type: boolean, description: This node shares its catalog with others.}
        plugins: {type: array, items: {$ref: '#/components/schemas/Plugin'}}
    CheckNodeRequest:
      type: object
    CheckNodeResult:
      type: object
      required: [checks]
      properties:
        checks: {type: array, items: {$ref: '#/components/schemas/Check'}}
    HealthRequest:
      type: object
    HealthResult:
      description: It has no error if all is well.
      type: object
      properties:
        state_error: {type: string, description: What is wrong with the state file.}
        catalog_error: {type: string, description: What is wrong with the cluster's catalog.}
        remedies: {type: array, items: {$ref: '#/components/schemas/Remedy'}, description: The ways out that the two name.}
        state_format: {type: integer, format: int64, description: The stored format of the root.}
        catalog_format: {type: integer, format: int64, description: The stored format of the cluster's catalog.}
    RecoverRequest:
      type: object
    RecoverResult:
      type: object
      required: [volumes]
      properties:
        volumes: {type: integer, format: int64}
        failed: {type: array, items: {$ref: '#/components/schemas/Problem'}}
        releasing: {type: array, items: {$ref: '#/components/schemas/Problem'}}
        lost: {type: array, items: {$ref: '#/components/schemas/Problem'}, description: Volumes that another node took.}
        leftovers: {type: array, items: {type: string}, description: Paths under the root that no record knows. They are left alone.}
        stalled: {type: array, items: {$ref: '#/components/schemas/Problem'}, description: Volumes whose work waits for a person or for a later release. They are no failure.}
    LayerSpec:
      description: What stands between a volume's disk and its contents. In an update, it changes the secret.
      type: object
      required: [name]
      properties:
        name: {type: string, description: 'The layer, which is luks for encryption.'}
        secret: {type: string, description: The name of the secret that opens it. Never the secret itself.}
    SecretRefs:
      description: The name of a secret in the agent's store, for each purpose. Never the secret itself.
      type: object
      properties:
        provision: {type: string}
        attach: {type: string}
        stage: {type: string}
        publish: {type: string}
        expand: {type: string}
        snapshot: {type: string, description: 'For a CSI driver that needs another than provision.'}
        expand_node: {type: string, description: 'For a CSI driver that needs another than expand.'}
    Owner:
      type: object
      required: [uid, gid]
      properties:
        uid: {type: integer, format: int64}
        gid: {type: integer, format: int64}
    Claim:
      type: object
      required: [volume, workload, name, node, path, created]
      properties:
        volume: {type: string}
        workload: {type: string}
        name: {type: string}
        node: {type: string}
        path: {type: string}
        read_only: {type: boolean}
        sub_path: {type: string, description: A directory in the volume to mount in place of its root.}
        owner: {$ref: '#/components/schemas/Owner'}
        mode: {type: integer, format: int64, description: 'Permission bits as a number: 448 is octal 700.'}
        fs_group: {type: integer, format: int64, description: A group that gets to read and write all of the volume.}
        selinux_label: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        until: {type: string, description: 'Empty for until released, or reboot, or exit.'}
        pid: {type: integer, format: int64, description: 'The process whose exit ends the claim, as the agent sees it.'}
        releasing: {type: boolean, description: 'Released, but still mounted.'}
        created: {type: string, format: date-time}
        no_exec: {type: boolean}
        no_suid: {type: boolean}
        no_dev: {type: boolean}
    Hold:
      type: object
      required: [node, epoch]
      properties:
        node: {type: string}
        epoch: {type: integer, format: int64, description: Grows each time that any node takes the volume.}
        read_only: {type: boolean}
        silent: {type: boolean, description: The node's agent no longer reaches the cluster.}
    Step:
      description: A plugin call that has begun and not finished.
      type: object
      required: [name, since]
      properties:
        name: {type: string}
        since: {type: string, format: date-time}
        progress: {$ref: '#/components/schemas/Progress'}
    Stats:
      type: object
      required: [health]
      properties:
        bytes: {$ref: '#/components/schemas/Usage'}
        inodes: {$ref: '#/components/schemas/Usage'}
        health: {type: string, description: 'An open set: healthy, dead, read-only, missing, unknown.'}
        detail: {type: string}
    Holder:
      description: A process that has the volume open, or whose namespace has it mounted.
      type: object
      required: [pid, command, path]
      properties:
        pid: {type: integer, format: int64, description: 'The process whose exit ends the claim, as the agent sees it.'}
        command: {type: string}
        path: {type: string}
        mount: {type: boolean}
    Problem:
      description: An error that concerns one item of a call that covers many.
      type: object
      required: [name, error]
      properties:
        name: {type: string}
        error: {type: string}
        classes: {type: array, items: {type: string}, description: As in Failure.}
        remedies: {type: array, items: {$ref: '#/components/schemas/Remedy'}, description: The ways out that the text names.}
    BackendVolume:
      type: object
      required: [plugin, handle, size]
      properties:
        plugin: {type: string}
        handle: {type: string, description: The backend's name for it.}
        size: {type: integer, format: int64, description: In bytes.}
        name: {type: string}
        context: {type: object, additionalProperties: {type: string}}
        volume: {type: string, description: 'The name of its record, if it has one.'}
    ClassCapacity:
      type: object
      required: [class, plugin, available]
      properties:
        class: {type: string}
        plugin: {type: string}
        available: {type: integer, format: int64}
        total: {type: integer, format: int64}
        unlimited: {type: boolean}
        error: {type: string}
    Plugin:
      type: object
      required: [name, driver, healthy, capabilities, access_modes, nodes]
      properties:
        name: {type: string}
        driver: {type: string}
        local: {type: boolean, description: Only the node that made a volume can reach it.}
        classes: {type: array, items: {$ref: '#/components/schemas/PluginClass'}}
        version: {type: string}
        healthy: {type: boolean}
        error: {type: string}
        capabilities: {type: array, items: {type: string}}
        access_modes: {type: array, items: {type: string}}
        attaches: {type: boolean}
        node_id: {type: string}
        topology: {type: object, additionalProperties: {type: string}, description: Where this node is.}
        max_volumes: {type: integer, format: int64}
        parameters: {type: array, items: {type: string}, description: The names that the plugin declares.}
        nodes: {type: array, items: {$ref: '#/components/schemas/PluginNode'}}
    Check:
      type: object
      required: [name, status]
      properties:
        name: {type: string}
        status: {type: string, description: 'ok, warning or failed.'}
        detail: {type: string}
    Progress:
      type: object
      required: [work]
      properties:
        work: {type: string}
        done: {type: integer, format: int64}
        total: {type: integer, format: int64}
    Usage:
      type: object
      required: [total, used, available]
      properties:
        total: {type: integer, format: int64}
        used: {type: integer, format: int64}
        available: {type: integer, format: int64}
    PluginClass:
      type: object
      required: [name]
      properties:
        name: {type: string}
        size: {type: integer}
        block: {type: boolean}
        default: {type: boolean}
    PluginNode:
      type: object
      required: [node, healthy]
      properties:
        node: {type: string}
        healthy: {type: boolean}
        error: {type: string}
    Policy:
      type: object
      properties:
        protect: {type: boolean, description: 'Refuse Delete, Forget, Wipe and Rollback.'}
        retain: {type: boolean, description: Keep it from a Delete with reclaim.}
        keep_deleted: {type: integer, format: int64, description: Nanoseconds for which a deleted volume is kept.}
        failover: {type: integer, format: int64, description: Nanoseconds of silence after which a claim may fence the holder.}
        snapshot_every: {type: integer, format: int64, description: Nanoseconds between scheduled snapshots.}
        snapshot_keep: {type: integer, format: int64, description: How many scheduled snapshots to keep.}
    SyncRequest:
      type: object
      required: [claims]
      properties:
        workload: {type: string, description: 'The scope is the claims of this workload, or those with these labels, or both.'}
        labels: {type: object, additionalProperties: {type: string}}
        claims: {type: array, items: {$ref: '#/components/schemas/SetUpRequest'}, description: All that are wanted in the scope.}
    SyncResult:
      type: object
      required: [mounts, made, released]
      properties:
        mounts: {type: array, items: {$ref: '#/components/schemas/Mount'}, description: In the order of the request's claims.}
        made: {type: integer, format: int64, description: The number of new claims.}
        released: {type: integer, format: int64}
        unmounted: {type: integer, format: int64, description: Only a Drain sets it.}
        releasing: {type: array, items: {$ref: '#/components/schemas/Problem'}}
        failed: {type: array, items: {$ref: '#/components/schemas/Problem'}, description: By workload.}
    WatchRequest:
      type: object
      properties:
        volume: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        bookmark: {type: boolean, description: Ask for a line that marks the end of the present state.}
    Change:
      type: object
      properties:
        volume: {$ref: '#/components/schemas/Volume'}
        removed: {type: boolean, description: 'It is gone, or no longer has the labels.'}
        missed: {type: boolean, description: 'The reader was too slow for some changes, and this one brings it up to date.'}
        bookmark: {type: boolean, description: 'Every volume has now been sent. It comes once, on request, with no other field.'}
    EventsRequest:
      type: object
      properties:
        volume: {type: string}
        follow: {type: boolean, description: Go on with new events.}
    Event:
      type: object
      required: [time, action]
      properties:
        time: {type: string, format: date-time}
        volume: {type: string}
        action: {type: string, description: 'The name of a call, or else Purge, Fence or Lost.'}
        detail: {type: string}
        door: {type: string}
        caller: {type: string}
        error: {type: string, description: Empty if it succeeded.}
    RenameRequest:
      type: object
      required: [volume, name]
      properties:
        volume: {type: string}
        name: {type: string}
    UndeleteRequest:
      type: object
      required: [volume]
      properties:
        volume: {type: string, description: 'The name that it had, or the one that it is kept under.'}
        name: {type: string, description: Defaults to the name that it had.}
    RollbackRequest:
      type: object
      required: [volume, snapshot]
      properties:
        volume: {type: string}
        snapshot: {type: string}
    MoveRequest:
      type: object
      required: [volume]
      properties:
        volume: {type: string}
        class: {type: string}
        plugin: {type: string}
    ExportRequest:
      type: object
      required: [volume]
      properties:
        volume: {type: string}
        snapshot: {type: string, description: 'One of its snapshots, to export in its place.'}
    CreateSnapshotsRequest:
      type: object
      required: [volumes, name]
      properties:
        volumes: {type: array, items: {type: string}, description: At most 32. Each one's snapshot is named NAME.VOLUME.}
        name: {type: string}
        parameters: {type: object, additionalProperties: {type: string}}
        no_freeze: {type: boolean}
    ListNodesRequest:
      type: object
    ListNodesResult:
      type: object
      required: [nodes]
      properties:
        nodes: {type: array, items: {$ref: '#/components/schemas/Node'}}
    Node:
      type: object
      required: [name, state]
      properties:
        name: {type: string}
        state: {type: string, description: 'An open set: alive, drained, silent, no-agent.'}
        since: {type: string, format: date-time, description: When a silent node was first missed.}
        volumes: {type: array, items: {type: string}, description: Those that it holds.}
    DetachAllRequest:
      type: object
      required: [node]
      properties:
        node: {type: string}
        force: {type: boolean, description: As in DetachRequest.}
    DetachAllResult:
      type: object
      properties:
        detached: {type: array, items: {type: string}}
        failed: {type: array, items: {$ref: '#/components/schemas/Problem'}}
    RemoveNodeRequest:
      type: object
      required: [node]
      properties:
        node: {type: string}
    RemoveNodeResult:
      type: object
      required: [existed]
      properties:
        existed: {type: boolean}
    Image:
      description: >-
        The parts of a raw disk image that are not zero, in order, as frames. A frame is a signed 64-bit offset and a 32-bit length
        of at most 1 MiB, both big-endian, and then that many bytes. The last frame has no bytes, and the image's size as its offset.
        An image that stops before it was cut short. The bytes of a frame at offset -1 are a Failure, which ends the image.
      type: string
      format: binary
