# Shortened: `shared` holds the lists that repeat.

shared:
  rule_options: &rule_options label severity action where listing warn_above error_above reason
    dimension sample
  write_options: &write_options mode key partition_by not_null contract on_schema_change description
    column_descriptions checks action scope strict require_checks fail_fast max_quarantine load_id
    business_date
  lake_flags: &lake_flags --path= --path=$LAKECHECKS_PATH --catalog= --catalog=$LAKECHECKS_CATALOG
    --data-path= --data-path=$LAKECHECKS_DATA_PATH --metadata-schema=
    --metadata-schema=$LAKECHECKS_METADATA_SCHEMA --schema= --schema=$LAKECHECKS_SCHEMA --sample=
    --sample=$LAKECHECKS_SAMPLE --json --help -h
  commit_flags: &commit_flags --author= --author=$LAKECHECKS_AUTHOR --message= -m= --metadata=...

python_names:
  dagster_lakechecks: Check CheckResult ChecksFailed Commit CommitConflict CommitUnknown ConfigError
    InvalidData InvalidRule Lake LakeChecksError LakeComponent LakeIOManager LakeNotFound
    LakeResource LakeUnavailable LockTimeout Postgres Query QueryFailed Report Rule S3 Transaction
    Window build_checks_job build_checks_schedule build_commit_sensor build_lake_checks
    build_upkeep_job build_upkeep_schedule enforce lake_table rules
  dagster_lakechecks.rules: accepted_range accepted_values aggregate batch_size concatenation
    deadline equal_row_count expression freshness group_row_count length matches no_gaps not_null
    not_unique null_rate query relationships row_count unique volume_change
  dagster_lakechecks.testing: CheckOutcome RunOutcome Sandbox run_outcome
  Check: action gates kind label name origin owner policy reads rule severity sql stored
  Check.policy[]: action dimension effective_action error_above has_tolerance level reason sample
    severity to_json warn_above with_severity
  CheckResult: action failures_path fingerprint label method n_checked n_fail n_new n_quarantined
    name note ok query rejects sample scope severity sql status table value why_full
  CheckResult.table[]: folded name parse schema to_json
  ChecksFailed: report
  ChecksFailed is caught as: LakeChecksError Exception
  Commit: changed dry_run report snapshot_id writes
  Commit.writes[]: already_loaded business_date digest load_id mode rows rows_quarantined
    rows_removed schema_changes table table_id
  CommitConflict is caught as: LakeChecksError Exception
  CommitUnknown is caught as: LakeChecksError Exception
  ConfigError is caught as: LakeChecksError ValueError Exception
  InvalidData is caught as: LakeChecksError Exception
  InvalidRule is caught as: LakeChecksError ValueError Exception
  Lake: __enter__ __exit__ add_checks close connection drop_checks failing_rows first_failure
    history list_checks restore retry_quarantined rule_history run_checks set_policy sql suggest
    transaction upkeep verify write
  Lake.first_failure[]: commit exact note result
  Lake.history[]: author changed_rules expired extra_info failed message metadata outcome run_id
    snapshot_id tables time writes
  Lake.rule_history[]: author change check differences gated message snapshot_id time
  Lake.suggest[]: n_fail name python reason rule yaml
  Lake.upkeep[]: files_compacted notes old_files_deleted orphan_files_deleted snapshots_expired
  Lake.verify[]: __iter__ counts findings problems status summary
  Lake.verify[].findings[]: about counted note snapshot_id stamped subject verdict
  LakeChecksError is caught as: Exception
  LakeComponent: all_tables assets_from build_defs_from_state defs_state defs_state_config
    get_model_cls group_name io_manager_key key_prefix lake resource_key schedules sensor severities
    tables upkeep write_state_to_path
  LakeIOManager: handle_output load_input
  LakeNotFound is caught as: LakeUnavailable LakeChecksError Exception
  LakeResource: get_connection get_lake setup_for_execution write_assets
  LakeUnavailable is caught as: LakeChecksError Exception
  LockTimeout is caught as: LakeUnavailable LakeChecksError Exception
  Postgres: database host password port schema sslmode user
  Query: parameters sql
  QueryFailed is caught as: LakeChecksError Exception
  Report: __contains__ __getitem__ __iter__ __len__ failures get results seconds snapshot_id status
  Rule: from_json kind label name name_on policy spec stem to_json
  S3: endpoint key_id region secret session_token url_style use_ssl
  Transaction: add_checks commit drop_checks sql write
  Window: end start
  testing.CheckOutcome: asset description metadata n_fail name partition passed sample severity
    status
  testing.RunOutcome: __getitem__ checks failed materialized rejected rejections run_id success
  testing.Sandbox: __enter__ __exit__ instance lake materialize resource run_checks

config_fields:
  LakeResource: alias attach_options catalog check_timeout connection_config data_path database
    digest force_full keep_failures lock_timeout locking path postgres read_only require_checks
    require_metadata s3 sample schema settings severities strict
  LakeResource.postgres: database host password port schema sslmode user
  LakeResource.s3: endpoint key_id region secret session_token url_style use_ssl
  LakeIOManager: default_input pin_inputs

variables:
  lakechecks list: LAKECHECKS_DATA_PATH LAKECHECKS_METADATA_SCHEMA LAKECHECKS_PATH
    LAKECHECKS_S3_ENDPOINT LAKECHECKS_S3_KEY_ID LAKECHECKS_S3_REGION LAKECHECKS_S3_SECRET
    LAKECHECKS_S3_SESSION_TOKEN LAKECHECKS_S3_URL_STYLE LAKECHECKS_SAMPLE LAKECHECKS_SCHEMA

yaml_attributes:
  attributes: all_tables assets_from defs_state group_name io_manager_key key_prefix lake
    resource_key schedules sensor severities tables upkeep
  attributes.lake: alias attach_options catalog check_timeout connection_config data_path digest
    force_full keep_failures lock_timeout locking path postgres read_only require_checks
    require_metadata s3 sample schema settings strict
  attributes.tables[]: description key rules
  attributes.tables[].rules[]: action rule severity
  attributes.tables[].rules[] accepted_range: [column inclusive max min name rule, *rule_options]
  attributes.tables[].rules[] accepted_values: [column name rule values, *rule_options]
  attributes.tables[].rules[] aggregate: [column function inclusive max min name quantile rule,
    *rule_options]
  attributes.tables[].rules[] batch_size: [max min name rule, *rule_options]
  attributes.tables[].rules[] concatenation: [column name of rule separator, *rule_options]
  attributes.tables[].rules[] deadline: [at days_after name rule timezone, *rule_options]
  attributes.tables[].rules[] equal_row_count: [name rule to, *rule_options]
  attributes.tables[].rules[] expression: [name rule sql, *rule_options]
  attributes.tables[].rules[] freshness: [column max_age name rule, *rule_options]
  attributes.tables[].rules[] group_row_count: [by max min name rule, *rule_options]
  attributes.tables[].rules[] length: [column max min name rule, *rule_options]
  attributes.tables[].rules[] matches: [column name pattern rule, *rule_options]
  attributes.tables[].rules[] no_gaps: [by column every name rule, *rule_options]
  attributes.tables[].rules[] not_null: [columns name rule, *rule_options]
  attributes.tables[].rules[] not_unique: [columns name rule, *rule_options]
  attributes.tables[].rules[] null_rate: [column inclusive max min name rule, *rule_options]
  attributes.tables[].rules[] query: [name rule sql, *rule_options]
  attributes.tables[].rules[] relationships: [column field guard_parent name rule to, *rule_options]
  attributes.tables[].rules[] row_count: [max min name rule, *rule_options]
  attributes.tables[].rules[] unique: [columns name rule, *rule_options]
  attributes.tables[].rules[] volume_change: [history max_drop max_spike min_history name rule,
    *rule_options]
  attributes.sensor: minimum_interval_seconds running
  attributes.schedules[]: cron_schedule execution_timezone kinds names running
  attributes.upkeep: cron_schedule execution_timezone grace_days keep_days max_deleted running

default_names:
  builders' jobs: lake_checks lake_commits_checks lake_upkeep
  builders' ops: cars_lake_checks lake_upkeep_step shop__orders_lake_checks
  builders' sensors: lake_commits
  builders' assets: cars shop/orders
  builders' checks: cars:cars__a__not_null shop/orders:a_is_small shop/orders:own_query
    shop/orders:shop__orders__a__accepted_range shop/orders:shop__orders__a__accepted_values
    shop/orders:shop__orders__a__b__unique shop/orders:shop__orders__a__group_row_count
    shop/orders:shop__orders__a__no_gaps shop/orders:shop__orders__a__not_null
    shop/orders:shop__orders__a__not_unique shop/orders:shop__orders__a__null_rate
    shop/orders:shop__orders__a__relationships shop/orders:shop__orders__a__sum__aggregate
    shop/orders:shop__orders__a__unique shop/orders:shop__orders__b__concatenation
    shop/orders:shop__orders__b__length shop/orders:shop__orders__b__matches
    shop/orders:shop__orders__batch_size shop/orders:shop__orders__c__freshness
    shop/orders:shop__orders__cars__equal_row_count shop/orders:shop__orders__deadline
    shop/orders:shop__orders__row_count shop/orders:shop__orders__volume_change
  builders' resources: lake
  schedules' jobs: lake_checks lake_upkeep
  schedules' ops: cars_lake_checks lake_upkeep_step shop__orders_lake_checks
  schedules' schedules: lake_checks_schedule lake_upkeep_schedule
  component's jobs: hourly lake_commits_checks lake_store_rules lake_upkeep
  component's ops: lake_store_rules_step lake_upkeep_step shop__orders_lake_checks
  component's sensors: lake_commits
  component's schedules: hourly_schedule lake_upkeep_schedule
  component's assets: shop/orders
  component's checks: shop/orders:shop__orders__id__unique
  component's resources: lake lake_io_manager
  component's state: LakeComponent[lake]

calls:
  Check: name! label! kind! owner! reads! gates! policy! sql! rule origin stored
  CheckResult: name! status! severity action label table scope n_fail n_new n_checked n_quarantined
    value method why_full note sample sql query failures_path fingerprint
  Commit: snapshot_id! report! changed writes dry_run
  Lake: path * catalog data_path s3 alias schema read_only attach_options settings lock_timeout
    locking severities sample strict require_checks require_metadata keep_failures check_timeout
    force_full digest
  LakeComponent: lake! tables all_tables severities key_prefix group_name sensor schedules upkeep
    resource_key io_manager_key assets_from defs_state
  LakeIOManager: '* **'
  LakeResource: '* **'
  Postgres: '* host! database! user! password port schema sslmode'
  Query: sql! parameters
  Report: results snapshot_id seconds
  Rule: kind! spec! stem! label! name policy
  S3: '* key_id secret session_token region endpoint url_style use_ssl'
  Window: start! end!
  build_checks_job: checks! * name kinds names
  build_checks_schedule: checks! cron_schedule! * name kinds names execution_timezone default_status
  build_commit_sensor: lake! assets! * name job minimum_interval_seconds default_status
  build_lake_checks: lake! assets! * resource_key
  build_upkeep_job: '* name keep grace max_deleted resource_key'
  build_upkeep_schedule: cron_schedule! * name keep grace max_deleted resource_key
    execution_timezone default_status
  enforce: relation! checks!
  lake_table: ['* table schema partition_expr partitioned_checks author message metadata dry_run',
    *write_options]
  rules.accepted_range: [column! min max * inclusive name, *rule_options]
  rules.accepted_values: [column! values! * name, *rule_options]
  rules.aggregate: [column! function! * min max inclusive quantile name, *rule_options]
  rules.batch_size: [min max * name, *rule_options]
  rules.concatenation: [column! of! separator * name, *rule_options]
  rules.deadline: [at! * days_after timezone name, *rule_options]
  rules.equal_row_count: [to! * name, *rule_options]
  rules.expression: [name! sql! *, *rule_options]
  rules.freshness: [column! max_age! * name, *rule_options]
  rules.group_row_count: [by! min max * name, *rule_options]
  rules.length: [column! min max * name, *rule_options]
  rules.matches: [column! pattern! * name, *rule_options]
  rules.no_gaps: [column! * every! by name, *rule_options]
  rules.not_null: ['*args * name', *rule_options]
  rules.not_unique: ['*args * name', *rule_options]
  rules.null_rate: [column! * min max inclusive name, *rule_options]
  rules.query: [name! sql! *, *rule_options]
  rules.relationships: [column! to! field * guard_parent name, *rule_options]
  rules.row_count: [min max * name, *rule_options]
  rules.unique: ['*args * name', *rule_options]
  rules.volume_change: ['* max_drop max_spike history min_history name', *rule_options]
  testing.CheckOutcome: name! asset! partition! passed! severity! description! status! n_fail!
    sample! metadata!
  testing.RunOutcome: run_id! success! materialized! rejections! checks!
  testing.Sandbox: path * **
  testing.run_outcome: instance! run_id!
  Check.policy[].level: n_failing! n_rows!
  Check.policy[].to_json: ''
  Check.policy[].with_severity: severity!
  CheckResult.table[].parse: table! default_schema
  CheckResult.table[].to_json: ''
  Lake.add_checks: table! checks! * author message metadata
  Lake.close: ''
  Lake.connection: ''
  Lake.drop_checks: names! * author message metadata
  Lake.failing_rows: name! * snapshot rules
  Lake.first_failure: name! * snapshot rules progress
  Lake.history: table * limit
  Lake.list_checks: table * snapshot
  Lake.restore: table! snapshot! * action author message metadata dry_run
  Lake.retry_quarantined: table! * fix where key sequence_by author message metadata
  Lake.rule_history: name! * progress
  Lake.run_checks: table * names snapshot rules partition
  Lake.set_policy: name! * author message metadata **
  Lake.sql: query! parameters * snapshot
  Lake.suggest: table! used_by
  Lake.transaction: '* author message metadata action dry_run'
  Lake.upkeep: '* keep grace max_deleted author message metadata'
  Lake.verify: table * since progress
  Lake.write: [table! source! * author message metadata dry_run partition origin, *write_options]
  LakeComponent.build_defs_from_state: context! state_path!
  LakeComponent.get_model_cls: ''
  LakeComponent.write_state_to_path: state_path!
  LakeIOManager.handle_output: context! obj!
  LakeIOManager.load_input: context!
  LakeResource.get_connection: ''
  LakeResource.get_lake: ''
  LakeResource.setup_for_execution: context!
  LakeResource.write_assets: context! sources! * **
  Report.get: name!
  Rule.from_json: data!
  Rule.name_on: table!
  Rule.to_json: ''
  Transaction.add_checks: table! checks!
  Transaction.drop_checks: names!
  Transaction.sql: sql! parameters
  Transaction.write: [table! source! * partition origin, *write_options]
  testing.Sandbox.materialize: assets! * selection partition_key resources run_config
  testing.Sandbox.run_checks: assets! * resources

commands:
  lakechecks: '* --version --help -h'
  lakechecks list: [TABLE * --snapshot=, *lake_flags]
  lakechecks run: [TABLE * --check=... --snapshot= --rules= --rules=then --rules=today --strict,
    *lake_flags]
  lakechecks rows: [NAME! * --snapshot= --rules= --rules=then --rules=today --limit=, *lake_flags]
  lakechecks suggest: [TABLE! * --sql=... --yaml, *lake_flags]
  lakechecks history: [TABLE * --limit= -n=, *lake_flags]
  lakechecks rule-history: [NAME! *, *lake_flags]
  lakechecks first-failure: [NAME! * --snapshot= --rules= --rules=then --rules=today, *lake_flags]
  lakechecks verify: [TABLE * --since= --fail-on=... --fail-on=ungated --fail-on=unverifiable,
    *lake_flags]
  lakechecks add: [TABLE! FILE * --rule=..., *lake_flags, *commit_flags]
  lakechecks drop: [NAMES...! *, *lake_flags, *commit_flags]
  lakechecks restore: [TABLE! * --snapshot= --last-passed --flag --dry-run --digest, *lake_flags,
    *commit_flags]
  lakechecks upkeep: ['* --keep= --grace=', *lake_flags, *commit_flags]
