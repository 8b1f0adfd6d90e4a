python_names:
  dagster_lakechecks: Check CheckResult ChecksFailed Commit CommitConflict CommitUnknown ConfigError
    InvalidData InvalidRule Lake LakeChecksError LakeComponent LakeIOManager LakeNotFound LakeResource
    LakeUnavailable LockTimeout Postgres Query QueryFailed Report Rule S3 Transaction Window
    build_alert_sensor build_checks_job build_checks_schedule build_commit_sensor build_lake_checks
    build_upkeep_job build_upkeep_schedule enforce lake_table list_left_behind rules
  dagster_lakechecks.rules: accepted_range accepted_values aggregate batch_size concatenation
    deadline equal_row_count expression freshness from_dbt from_odcs group_row_count length
    matches no_gaps not_null not_unique null_rate python query relationships row_count unique
    volume_change
  dagster_lakechecks.testing: CheckOutcome RunOutcome Sandbox run_outcome
  Check: action gates kind label name origin owner policy reads rule severity sql stored
  Check.gates[]: folded name parse schema to_json
  Check.owner[]: folded name parse schema to_json
  Check.policy[]: action dimension effective_action error_above has_tolerance level reason sample
    severity to_json warn_above with_severity
  Check.reads[]: folded name parse schema to_json
  CheckResult: action failures_path fingerprint label method n_checked n_fail n_loaded n_new
    n_older n_quarantined name note ok query rejects sample scope severity sql status table
    value waiver why_full
  CheckResult.table[]: folded name parse schema to_json
  ChecksFailed: refusals rejection_id report tables
  ChecksFailed is caught as: LakeChecksError Exception
  Commit: changed dry_run report snapshot_id writes
  Commit.writes[]: already_loaded business_date digest is_batch load_id mode partitions rows
    rows_left_out rows_quarantined rows_removed schema_changes table table_id
  Commit.writes[].partitions[]: rows series start
  Commit.writes[].table[]: folded name parse schema to_json
  CommitConflict is caught as: LakeChecksError Exception
  CommitUnknown is caught as: LakeChecksError Exception
  ConfigError is caught as: LakeChecksError ValueError Exception
  InvalidData: rejection_id
  InvalidData is caught as: LakeChecksError Exception
  InvalidRule is caught as: LakeChecksError ValueError Exception
  Lake: __enter__ __exit__ add_checks close connection drop_checks drop_table failing_rows first_failure
    gated_connection history list_checks rejections rename_column rename_table report resend
    restore results retry_quarantined rule_history run_checks seal set_policy sql suggest transaction
    unseal upkeep verify write
  Lake.first_failure[]: commit exact note result
  Lake.first_failure[].commit[]: author changed_checks changed_rules changed_views expired extra_info
    failed message metadata outcome partitions rows rows_quarantined rows_removed run_id sealed
    snapshot_id tables time unsealed waived writes
  Lake.first_failure[].commit[].sealed[]: folded name parse schema to_json
  Lake.first_failure[].commit[].tables[]: folded name parse schema to_json
  Lake.first_failure[].commit[].unsealed[]: folded name parse schema to_json
  Lake.first_failure[].commit[].writes[]: already_loaded business_date digest is_batch load_id
    mode partitions rows rows_left_out rows_quarantined rows_removed schema_changes table table_id
  Lake.first_failure[].commit[].writes[].partitions[]: rows series start
  Lake.first_failure[].commit[].writes[].table[]: folded name parse schema to_json
  Lake.gated_connection[]: __enter__ __exit__ append begin checkpoint close commit create_function
    cursor description duplicate execute executemany from_query outcome query register rollback
    sql table table_function unregister view
  Lake.history[]: author changed_checks changed_rules changed_views expired extra_info failed
    message metadata outcome partitions rows rows_quarantined rows_removed run_id sealed snapshot_id
    tables time unsealed waived writes
  Lake.history[].sealed[]: folded name parse schema to_json
  Lake.history[].tables[]: folded name parse schema to_json
  Lake.history[].unsealed[]: folded name parse schema to_json
  Lake.history[].writes[]: already_loaded business_date digest is_batch load_id mode partitions
    rows rows_left_out rows_quarantined rows_removed schema_changes table table_id
  Lake.history[].writes[].partitions[]: rows series start
  Lake.history[].writes[].table[]: folded name parse schema to_json
  Lake.rejections[]: author batches can_resend causes id message metadata report resent rows
    run_id state stopped_by tables time
  Lake.rejections[].batches[]: mode query rows table
  Lake.rejections[].batches[].table[]: folded name parse schema to_json
  Lake.rejections[].tables[]: folded name parse schema to_json
  Lake.rule_history[]: author change check differences gated message snapshot_id time
  Lake.suggest[]: n_fail name python reason rule yaml
  Lake.upkeep[]: cache_files_deleted columns_repaired files_compacted notes old_files_deleted
    orphan_files_deleted rejections_expired snapshots_expired
  Lake.verify[]: __iter__ counts findings problems status summary
  Lake.verify[].__iter__[]: about counted note snapshot_id stamped subject verdict
  Lake.verify[].findings[]: about counted note snapshot_id stamped subject verdict
  Lake.verify[].problems[]: about counted note snapshot_id stamped subject verdict
  LakeChecksError is caught as: Exception
  LakeComponent: all_tables assets_from build_defs_from_state defs_state defs_state_config get_model_cls
    group_name io_manager_key key_prefix lake resource_key rules_from schedules sensor severities
    tables upkeep write_state_to_path
  LakeIOManager: handle_output load_input
  LakeNotFound is caught as: LakeUnavailable LakeChecksError Exception
  LakeResource: configure_at_launch gated_connection get_connection get_lake setup_for_execution
    stream_dbt write_assets
  LakeUnavailable is caught as: LakeChecksError Exception
  LockTimeout is caught as: LakeUnavailable LakeChecksError Exception
  Postgres: database host parameters password port schema sslmode user
  Query: parameters sql
  QueryFailed is caught as: LakeChecksError Exception
  Report: __contains__ __getitem__ __iter__ __len__ failures get results seconds snapshot_id
    status
  Rule: from_json kind label name name_on policy spec stem to_json
  Rule.policy[]: action dimension effective_action error_above has_tolerance level reason sample
    severity to_json warn_above with_severity
  S3: chain endpoint key_id profile region secret session_token url_style use_ssl
  Transaction: add_checks commit drop_checks sql write
  Window: end start
  testing.CheckOutcome: asset description metadata n_fail name partition passed sample severity
    status
  testing.RunOutcome: __getitem__ checks failed materialized rejected rejections run_id success
  testing.Sandbox: __enter__ __exit__ instance lake materialize resource run_checks
config_fields:
  LakeResource: alias allow_waivers attach_options catalog check_timeout checks_schema connection_config
    data_path database digest extensions force_full gate_connections keep_failures keep_rejected
    lock_timeout locking path postgres read_only require_checks require_metadata s3 sample schema
    secrets settings severities strict
  LakeResource.s3: chain endpoint key_id profile region secret session_token url_style use_ssl
  LakeResource.postgres: database host parameters password port schema sslmode user
  LakeIOManager: default_input pin_inputs
variables:
  lakechecks list: LAKECHECKS_CHECKS_SCHEMA LAKECHECKS_DATA_PATH LAKECHECKS_EXTENSIONS LAKECHECKS_METADATA_SCHEMA
    LAKECHECKS_PATH LAKECHECKS_S3_CHAIN LAKECHECKS_S3_ENDPOINT LAKECHECKS_S3_KEY_ID LAKECHECKS_S3_PROFILE
    LAKECHECKS_S3_REGION LAKECHECKS_S3_SECRET LAKECHECKS_S3_SESSION_TOKEN LAKECHECKS_S3_URL_STYLE
    LAKECHECKS_SAMPLE LAKECHECKS_SCHEMA LAKECHECKS_SECRETS
yaml_attributes:
  attributes: all_tables assets_from defs_state group_name io_manager_key key_prefix lake resource_key
    rules_from schedules sensor severities tables upkeep
  attributes.lake: alias allow_waivers attach_options catalog check_timeout checks_schema connection_config
    data_path digest extensions force_full gate_connections keep_failures keep_rejected lock_timeout
    locking path postgres read_only require_checks require_metadata s3 sample schema secrets
    settings strict
  attributes.tables[]: description key renamed_columns renamed_from rules sealed
  attributes.tables[].rules[]: action rule severity
  attributes.tables[].rules[] accepted_range: action column dimension error_above inclusive
    label listing max min name reason rule sample severity warn_above where
  attributes.tables[].rules[] accepted_values: action column dimension error_above label listing
    name reason rule sample severity values warn_above where
  attributes.tables[].rules[] aggregate: action by column dimension error_above function inclusive
    label listing max min name per quantile reason rule sample severity warn_above where
  attributes.tables[].rules[] batch_size: action dimension error_above label listing max min
    name reason rule sample severity warn_above where
  attributes.tables[].rules[] concatenation: action column dimension error_above label listing
    name of reason rule sample separator severity warn_above where
  attributes.tables[].rules[] deadline: action at days_after dimension error_above label listing
    name reason rule sample severity timezone warn_above where
  attributes.tables[].rules[] equal_row_count: action by dimension error_above label listing
    name per reason rule sample severity to warn_above where
  attributes.tables[].rules[] expression: action dimension error_above label listing name reason
    rule sample severity sql warn_above where
  attributes.tables[].rules[] freshness: action by column dimension error_above label listing
    max_age name per reason rule sample severity warn_above where
  attributes.tables[].rules[] group_row_count: action by dimension error_above label listing
    max min name reason rule sample severity warn_above where
  attributes.tables[].rules[] length: action column dimension error_above label listing max
    min name reason rule sample severity warn_above where
  attributes.tables[].rules[] matches: action column dimension error_above label listing name
    pattern reason rule sample severity warn_above where
  attributes.tables[].rules[] no_gaps: action by column dimension error_above every label listing
    name reason rule sample severity warn_above where
  attributes.tables[].rules[] not_null: action columns dimension error_above label listing name
    reason rule sample severity warn_above where
  attributes.tables[].rules[] not_unique: action by columns dimension error_above label listing
    name per reason rule sample severity warn_above where
  attributes.tables[].rules[] null_rate: action by column dimension error_above inclusive label
    listing max min name per reason rule sample severity warn_above where
  attributes.tables[].rules[] query: action dimension error_above label listing name reason
    rule sample severity sql warn_above where
  attributes.tables[].rules[] relationships: action column dimension error_above field guard_parent
    label listing name reason rule sample severity to warn_above where
  attributes.tables[].rules[] row_count: action by dimension error_above label listing max min
    name per reason rule sample severity warn_above where
  attributes.tables[].rules[] unique: action columns dimension error_above label listing name
    reason rule sample severity warn_above where
  attributes.tables[].rules[] volume_change: action dimension error_above history label listing
    max_drop max_spike min_history name reason rule same_weekday sample severity warn_above
    where
  attributes.sensor: minimum_interval_seconds running
  attributes.schedules[]: cron_schedule execution_timezone kinds names running
  attributes.upkeep: cron_schedule execution_timezone grace_days keep_days max_deleted running
default_names:
  builders' jobs: lake_checks lake_commits_checks lake_commits_unloaded_checks lake_upkeep
  builders' ops: cars_lake_checks lake_commits_unloaded_checks_step lake_upkeep_step shop__orders_lake_checks
  builders' sensors: lake_commits
  builders' assets: cars shop/orders
  builders' checks: cars:cars__a__not_null shop/orders:a_is_small shop/orders:own_query shop/orders:shop__orders__a__accepted_range
    shop/orders:shop__orders__a__accepted_values shop/orders:shop__orders__a__b__unique shop/orders:shop__orders__a__group_row_count
    shop/orders:shop__orders__a__no_gaps shop/orders:shop__orders__a__not_null shop/orders:shop__orders__a__not_unique
    shop/orders:shop__orders__a__null_rate shop/orders:shop__orders__a__relationships shop/orders:shop__orders__a__sum__aggregate
    shop/orders:shop__orders__a__unique shop/orders:shop__orders__b__concatenation shop/orders:shop__orders__b__length
    shop/orders:shop__orders__b__matches shop/orders:shop__orders__batch_size shop/orders:shop__orders__c__freshness
    shop/orders:shop__orders__cars__equal_row_count shop/orders:shop__orders__deadline shop/orders:shop__orders__row_count
    shop/orders:shop__orders__volume_change
  builders' resources: lake
  schedules' jobs: lake_checks lake_upkeep
  schedules' ops: cars_lake_checks lake_upkeep_step shop__orders_lake_checks
  schedules' schedules: lake_checks_schedule lake_upkeep_schedule
  schedules' assets: cars shop/orders
  schedules' checks: cars:cars__a__not_null shop/orders:a_is_small shop/orders:own_query shop/orders:shop__orders__a__accepted_range
    shop/orders:shop__orders__a__accepted_values shop/orders:shop__orders__a__b__unique shop/orders:shop__orders__a__group_row_count
    shop/orders:shop__orders__a__no_gaps shop/orders:shop__orders__a__not_null shop/orders:shop__orders__a__not_unique
    shop/orders:shop__orders__a__null_rate shop/orders:shop__orders__a__relationships shop/orders:shop__orders__a__sum__aggregate
    shop/orders:shop__orders__a__unique shop/orders:shop__orders__b__concatenation shop/orders:shop__orders__b__length
    shop/orders:shop__orders__b__matches shop/orders:shop__orders__batch_size shop/orders:shop__orders__c__freshness
    shop/orders:shop__orders__cars__equal_row_count shop/orders:shop__orders__deadline shop/orders:shop__orders__row_count
    shop/orders:shop__orders__volume_change
  schedules' resources: lake
  component's jobs: hourly lake_commits_checks lake_commits_unloaded_checks lake_store_rules
    lake_upkeep
  component's ops: lake_commits_unloaded_checks_step lake_store_rules_step lake_upkeep_step
    shop__orders_lake_checks
  component's sensors: lake_commits
  component's schedules: hourly_schedule lake_upkeep_schedule
  component's assets: shop/orders
  component's checks: shop/orders:shop__orders__id__unique
  component's resources: lake lake_io_manager
  component's state: LakeComponent[lake]
calls:
  Check: name! label! kind! owner! reads! gates! policy! sql! rule origin stored
  CheckResult: name! status! severity action label table scope n_fail n_new n_checked n_quarantined
    value method why_full note sample sql query failures_path fingerprint n_loaded waiver
  Commit: snapshot_id! report! changed writes dry_run
  Lake: path * catalog data_path s3 secrets extensions alias schema read_only attach_options
    settings lock_timeout locking severities sample strict require_checks require_metadata keep_failures
    keep_rejected allow_waivers check_timeout force_full digest checks_schema
  LakeComponent: lake! tables all_tables severities key_prefix group_name sensor schedules upkeep
    resource_key io_manager_key assets_from defs_state rules_from
  LakeIOManager: '* **'
  LakeResource: '* **'
  Postgres: '* host! database! user! password port schema sslmode parameters'
  Query: sql! parameters
  Report: results snapshot_id seconds
  Rule: kind! spec! stem! label! name policy
  S3: '* key_id secret session_token chain profile region endpoint url_style use_ssl'
  Window: start! end!
  build_alert_sensor: notify! * name webserver_url minimum_interval_seconds default_status
  build_checks_job: checks! * name kinds names
  build_checks_schedule: checks! cron_schedule! * name kinds names execution_timezone default_status
  build_commit_sensor: lake! assets! * name job minimum_interval_seconds default_status
  build_lake_checks: lake! assets! * resource_key
  build_upkeep_job: '* name keep grace max_deleted resource_key'
  build_upkeep_schedule: cron_schedule! * name keep grace max_deleted resource_key execution_timezone
    default_status
  enforce: relation! checks!
  lake_table: '* table schema partition_expr partitioned_checks backlog_check sealed renamed_from
    renamed_columns author message metadata dry_run waive mode key partition_by not_null contract
    on_schema_change description column_descriptions checks action scope strict require_checks
    fail_fast max_quarantine load_id business_date sequence_by delete_when'
  list_left_behind: lake! assets!
  rules.accepted_range: column! min max * inclusive label severity action where listing warn_above
    error_above reason dimension sample name
  rules.accepted_values: column! values! * label severity action where listing warn_above error_above
    reason dimension sample name
  rules.aggregate: column! function! * min max inclusive quantile label severity action where
    listing warn_above error_above reason dimension sample name by per
  rules.batch_size: min max * label severity action where listing warn_above error_above reason
    dimension sample name
  rules.concatenation: column! of! separator * label severity action where listing warn_above
    error_above reason dimension sample name
  rules.deadline: at! * days_after timezone label severity action where listing warn_above error_above
    reason dimension sample name
  rules.equal_row_count: to! * label severity action where listing warn_above error_above reason
    dimension sample name by per
  rules.expression: name! sql! * label severity action where listing warn_above error_above
    reason dimension sample
  rules.freshness: column! max_age! * label severity action where listing warn_above error_above
    reason dimension sample name by per
  rules.group_row_count: by! min max * label severity action where listing warn_above error_above
    reason dimension sample name
  rules.length: column! min max * label severity action where listing warn_above error_above
    reason dimension sample name
  rules.matches: column! pattern! * label severity action where listing warn_above error_above
    reason dimension sample name
  rules.no_gaps: column! * every! by label severity action where listing warn_above error_above
    reason dimension sample name
  rules.not_null: '*args * label severity action where listing warn_above error_above reason
    dimension sample name'
  rules.not_unique: '*args * label severity action where listing warn_above error_above reason
    dimension sample name by per'
  rules.null_rate: column! * min max inclusive label severity action where listing warn_above
    error_above reason dimension sample name by per
  rules.python: name! function! * label severity action where listing warn_above error_above
    reason dimension sample
  rules.query: name! sql! * label severity action where listing warn_above error_above reason
    dimension sample
  rules.relationships: column! to! field * guard_parent label severity action where listing
    warn_above error_above reason dimension sample name
  rules.row_count: min max * label severity action where listing warn_above error_above reason
    dimension sample name by per
  rules.unique: '*args * label severity action where listing warn_above error_above reason dimension
    sample name'
  rules.volume_change: '* max_drop max_spike history min_history same_weekday label severity
    action where listing warn_above error_above reason dimension sample name'
  rules.from_dbt: path! * schema
  rules.from_odcs: path! * schema
  testing.CheckOutcome: name! asset! partition! passed! severity! description! status! n_fail!
    sample! metadata!
  testing.RunOutcome: run_id! success! materialized! rejections! checks!
  testing.Sandbox: path * **
  testing.run_outcome: instance! run_id!
  Check.gates[].parse: table! default_schema
  Check.gates[].to_json: ''
  Check.owner[].parse: table! default_schema
  Check.owner[].to_json: ''
  Check.policy[].level: n_failing! n_rows!
  Check.policy[].to_json: ''
  Check.policy[].with_severity: severity!
  Check.reads[].parse: table! default_schema
  Check.reads[].to_json: ''
  CheckResult.table[].parse: table! default_schema
  CheckResult.table[].to_json: ''
  Commit.writes[].table[].parse: table! default_schema
  Commit.writes[].table[].to_json: ''
  Lake.add_checks: table! checks! * author message metadata
  Lake.close: ''
  Lake.connection: ''
  Lake.drop_checks: names! * author message metadata
  Lake.drop_table: table! * author message metadata
  Lake.failing_rows: name! * snapshot rules
  Lake.first_failure: name! * snapshot rules progress
  Lake.gated_connection: '* author message metadata action dry_run waive'
  Lake.history: table * limit
  Lake.list_checks: table * snapshot left_behind
  Lake.rejections: table
  Lake.rename_column: table! column! to! * author message metadata
  Lake.rename_table: table! to! * author message metadata
  Lake.report: out!
  Lake.resend: id! * fix waive checks author message metadata dry_run
  Lake.restore: table! snapshot! * action author message metadata dry_run
  Lake.results: table
  Lake.retry_quarantined: table! * fix where key sequence_by author message metadata
  Lake.rule_history: name! * progress
  Lake.run_checks: table * names snapshot rules partition
  Lake.seal: table! * author message metadata
  Lake.set_policy: name! * author message metadata **
  Lake.sql: query! parameters * snapshot
  Lake.suggest: table! used_by
  Lake.transaction: '* author message metadata action dry_run waive'
  Lake.unseal: table! * author message metadata
  Lake.upkeep: '* keep grace max_deleted author message metadata'
  Lake.verify: table * since progress
  Lake.write: table! source! * author message metadata dry_run waive mode key partition partition_by
    not_null contract on_schema_change description column_descriptions checks origin action
    scope strict require_checks fail_fast max_quarantine load_id business_date sequence_by delete_when
  Lake.first_failure[].commit[].sealed[].parse: table! default_schema
  Lake.first_failure[].commit[].sealed[].to_json: ''
  Lake.first_failure[].commit[].tables[].parse: table! default_schema
  Lake.first_failure[].commit[].tables[].to_json: ''
  Lake.first_failure[].commit[].unsealed[].parse: table! default_schema
  Lake.first_failure[].commit[].unsealed[].to_json: ''
  Lake.first_failure[].commit[].writes[].table[].parse: table! default_schema
  Lake.first_failure[].commit[].writes[].table[].to_json: ''
  Lake.gated_connection[].append: table_name! df! * by_name
  Lake.gated_connection[].begin: ''
  Lake.gated_connection[].checkpoint: ''
  Lake.gated_connection[].close: ''
  Lake.gated_connection[].commit: ''
  Lake.gated_connection[].create_function: name! *args * **
  Lake.gated_connection[].cursor: ''
  Lake.gated_connection[].duplicate: ''
  Lake.gated_connection[].execute: query! parameters
  Lake.gated_connection[].executemany: query! parameters
  Lake.gated_connection[].from_query: query! * alias params
  Lake.gated_connection[].query: query! * alias params
  Lake.gated_connection[].register: view_name! python_object!
  Lake.gated_connection[].rollback: ''
  Lake.gated_connection[].sql: query! * alias params
  Lake.gated_connection[].table: table_name!
  Lake.gated_connection[].table_function: name! parameters
  Lake.gated_connection[].unregister: view_name!
  Lake.gated_connection[].view: view_name!
  Lake.history[].sealed[].parse: table! default_schema
  Lake.history[].sealed[].to_json: ''
  Lake.history[].tables[].parse: table! default_schema
  Lake.history[].tables[].to_json: ''
  Lake.history[].unsealed[].parse: table! default_schema
  Lake.history[].unsealed[].to_json: ''
  Lake.history[].writes[].table[].parse: table! default_schema
  Lake.history[].writes[].table[].to_json: ''
  Lake.rejections[].batches[].table[].parse: table! default_schema
  Lake.rejections[].batches[].table[].to_json: ''
  Lake.rejections[].tables[].parse: table! default_schema
  Lake.rejections[].tables[].to_json: ''
  LakeComponent.build_defs_from_state: context! state_path!
  LakeComponent.get_model_cls: ''
  LakeComponent.write_state_to_path: state_path!
  LakeIOManager.handle_output: context! obj!
  LakeIOManager.load_input: context!
  LakeResource.configure_at_launch: '* **'
  LakeResource.gated_connection: '* **'
  LakeResource.get_connection: ''
  LakeResource.get_lake: ''
  LakeResource.setup_for_execution: context!
  LakeResource.stream_dbt: invocation! events
  LakeResource.write_assets: context! sources! * **
  Report.get: name!
  Rule.from_json: data!
  Rule.name_on: table!
  Rule.to_json: ''
  Rule.policy[].level: n_failing! n_rows!
  Rule.policy[].to_json: ''
  Rule.policy[].with_severity: severity!
  Transaction.add_checks: table! checks!
  Transaction.drop_checks: names!
  Transaction.sql: sql! parameters
  Transaction.write: table! source! * mode key partition partition_by not_null contract on_schema_change
    description column_descriptions checks origin action scope strict require_checks fail_fast
    max_quarantine load_id business_date sequence_by delete_when
  testing.Sandbox.materialize: assets! * selection partition_key resources run_config
  testing.Sandbox.run_checks: assets! * resources
commands:
  lakechecks: '* --version --help -h'
  lakechecks history: TABLE * --limit= -n= --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG
    --data-path= --data-path=$LAKECHECKS_DATA_PATH --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA
    --schema= --schema=$LAKECHECKS_SCHEMA --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA
    --sample= --sample=$LAKECHECKS_SAMPLE --json --help -h
  lakechecks rejections: TABLE * --keep-rejected= --keep-rejected=$LAKECHECKS_KEEP_REJECTED
    --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks report: '* --keep-rejected= --keep-rejected=$LAKECHECKS_KEEP_REJECTED --out=! --path=
    --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h'
  lakechecks rule-history: NAME! * --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG
    --data-path= --data-path=$LAKECHECKS_DATA_PATH --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA
    --schema= --schema=$LAKECHECKS_SCHEMA --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA
    --sample= --sample=$LAKECHECKS_SAMPLE --json --help -h
  lakechecks first-failure: NAME! * --snapshot= --rules= --rules=then --rules=today --path=
    --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks verify: TABLE * --since= --fail-on=... --fail-on=ungated --fail-on=unverifiable
    --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks add: TABLE! FILE * --rule=... --author= --author=$LAKECHECKS_AUTHOR --message=
    -m= --metadata=... --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG
    --data-path= --data-path=$LAKECHECKS_DATA_PATH --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA
    --schema= --schema=$LAKECHECKS_SCHEMA --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA
    --sample= --sample=$LAKECHECKS_SAMPLE --json --help -h
  lakechecks seal: TABLE! * --author= --author=$LAKECHECKS_AUTHOR --message= -m= --metadata=...
    --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks unseal: TABLE! * --author= --author=$LAKECHECKS_AUTHOR --message= -m= --metadata=...
    --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks drop: NAMES...! * --author= --author=$LAKECHECKS_AUTHOR --message= -m= --metadata=...
    --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks restore: TABLE! * --snapshot= --last-passed --flag --dry-run --digest --author=
    --author=$LAKECHECKS_AUTHOR --message= -m= --metadata=... --path= --path=$LAKECHECKS_PATH
    --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks resend: ID! * --keep-rejected= --keep-rejected=$LAKECHECKS_KEEP_REJECTED --fix=...
    --waive=... --dry-run --author= --author=$LAKECHECKS_AUTHOR --message= -m= --metadata=...
    --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks upkeep: '* --keep= --grace= --keep-rejected= --keep-rejected=$LAKECHECKS_KEEP_REJECTED
    --author= --author=$LAKECHECKS_AUTHOR --message= -m= --metadata=... --path= --path=$LAKECHECKS_PATH
    --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h'
  lakechecks list: TABLE * --snapshot= --left-behind --path= --path=$LAKECHECKS_PATH --catalog=
    --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH --metadata-schema=
    --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA --checks-schema=
    --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE --json --help
    -h
  lakechecks run: TABLE * --check=... --snapshot= --rules= --rules=then --rules=today --strict
    --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks rows: NAME! * --snapshot= --rules= --rules=then --rules=today --limit= --out= --path=
    --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG --data-path= --data-path=$LAKECHECKS_DATA_PATH
    --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA
    --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA --sample= --sample=$LAKECHECKS_SAMPLE
    --json --help -h
  lakechecks suggest: TABLE! * --sql=... --yaml --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG
    --data-path= --data-path=$LAKECHECKS_DATA_PATH --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA
    --schema= --schema=$LAKECHECKS_SCHEMA --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA
    --sample= --sample=$LAKECHECKS_SAMPLE --json --help -h
  lakechecks import: FILE! * --dry-run --author= --author=$LAKECHECKS_AUTHOR --message= -m=
    --metadata=... --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG
    --data-path= --data-path=$LAKECHECKS_DATA_PATH --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA
    --schema= --schema=$LAKECHECKS_SCHEMA --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA
    --sample= --sample=$LAKECHECKS_SAMPLE --json --help -h
  lakechecks export: TABLE! * --out= --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG
    --data-path= --data-path=$LAKECHECKS_DATA_PATH --metadata-schema= --metadata-schema=$LAKECHECKS_METADATA_SCHEMA
    --schema= --schema=$LAKECHECKS_SCHEMA --checks-schema= --checks-schema=$LAKECHECKS_CHECKS_SCHEMA
    --sample= --sample=$LAKECHECKS_SAMPLE --json --help -h
