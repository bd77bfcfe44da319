PRAGMA application_id = 1836281955;

PRAGMA user_version = 3;

CREATE TABLE help (
	name TEXT NOT NULL,
	column_name TEXT,
	kind TEXT NOT NULL,
	start_here INTEGER NOT NULL,
	meaning TEXT NOT NULL
);

CREATE TABLE provenance (
	encoded_root TEXT NOT NULL,
	options TEXT NOT NULL,
	ranks TEXT,
	version TEXT NOT NULL,
	job_depth INTEGER,
	settle REAL
);

CREATE TABLE inputs (
	encoded_project TEXT NOT NULL,
	fingerprint TEXT,
	options TEXT
);

CREATE TABLE jobs (
	job_id INTEGER NOT NULL,
	name TEXT NOT NULL,
	folder TEXT NOT NULL,
	start_ns INTEGER,
	rank_count INTEGER NOT NULL,
	world_size INTEGER,
	missing_ranks TEXT,
	parallel_mode TEXT NOT NULL,
	mode_stated INTEGER NOT NULL,
	collectives INTEGER NOT NULL,
	world_size_stated INTEGER,
	digest TEXT
);

CREATE TABLE ranks (
	job_id INTEGER NOT NULL,
	rank_id INTEGER,
	device_id INTEGER,
	hostname TEXT,
	project TEXT NOT NULL,
	database TEXT,
	status TEXT NOT NULL,
	message TEXT,
	rank_source TEXT,
	source TEXT,
	warnings INTEGER,
	peer_set INTEGER,
	stage INTEGER,
	has_kernels INTEGER,
	encoded_project TEXT,
	encoded_database TEXT
);

CREATE TABLE diagnostics (
	job_id INTEGER,
	severity TEXT NOT NULL,
	code TEXT NOT NULL,
	source TEXT NOT NULL,
	count INTEGER NOT NULL,
	message TEXT NOT NULL
);

CREATE TABLE project_warnings (
	job_id INTEGER NOT NULL,
	project TEXT NOT NULL,
	code TEXT NOT NULL,
	source TEXT NOT NULL,
	count INTEGER NOT NULL,
	message TEXT NOT NULL
);

CREATE TABLE damaged_steps (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL
);

CREATE TABLE rank_breakdown (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	span_ns INTEGER NOT NULL,
	compute_ns INTEGER NOT NULL,
	communication_ns INTEGER NOT NULL,
	overlap_ns INTEGER NOT NULL,
	exposed_communication_ns INTEGER NOT NULL,
	free_ns INTEGER NOT NULL,
	margin_ns INTEGER NOT NULL,
	memory_ns INTEGER NOT NULL,
	launch_wait_ns INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	bubble_ns INTEGER NOT NULL
);

CREATE TABLE step_breakdown (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	span_ns INTEGER NOT NULL,
	compute_ns INTEGER NOT NULL,
	communication_ns INTEGER NOT NULL,
	overlap_ns INTEGER NOT NULL,
	exposed_communication_ns INTEGER NOT NULL,
	free_ns INTEGER NOT NULL,
	margin_ns INTEGER NOT NULL,
	memory_ns INTEGER NOT NULL,
	launch_wait_ns INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	bubble_ns INTEGER NOT NULL
);

CREATE TABLE period_breakdown (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	span_ns INTEGER NOT NULL,
	compute_ns INTEGER NOT NULL,
	communication_ns INTEGER NOT NULL,
	overlap_ns INTEGER NOT NULL,
	exposed_communication_ns INTEGER NOT NULL,
	free_ns INTEGER NOT NULL,
	margin_ns INTEGER NOT NULL,
	memory_ns INTEGER NOT NULL,
	launch_wait_ns INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	bubble_ns INTEGER NOT NULL
);

CREATE TABLE step_communication (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	step_time INTEGER NOT NULL,
	computation_time INTEGER NOT NULL,
	pure_communication_time INTEGER NOT NULL,
	communication_time INTEGER NOT NULL,
	interval_of_communication_time INTEGER NOT NULL,
	hccl_op_num INTEGER NOT NULL,
	receive_time INTEGER NOT NULL
);

CREATE TABLE "ClusterParallelStrategy" (
	ai_frame_type TEXT,
	stage_num INTEGER,
	rankid INTEGER,
	stageid INTEGER,
	paralleltype TEXT,
	stagedevices TEXT,
	parallel_mode TEXT NOT NULL,
	job_id INTEGER NOT NULL
);

CREATE TABLE operators (
	job_id INTEGER NOT NULL,
	operator_id INTEGER NOT NULL,
	name TEXT NOT NULL,
	task_type TEXT NOT NULL
);

CREATE TABLE rank_operators (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	operator_id INTEGER NOT NULL,
	count INTEGER NOT NULL,
	total_ns INTEGER NOT NULL
);

CREATE TABLE step_operators (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	model_id INTEGER,
	index_id INTEGER,
	operator_id INTEGER NOT NULL,
	count INTEGER NOT NULL,
	total_ns INTEGER NOT NULL
);

CREATE TABLE links (
	job_id INTEGER NOT NULL,
	src_rank INTEGER NOT NULL,
	dst_rank INTEGER,
	group_id TEXT,
	dst_group_rank INTEGER,
	transport TEXT NOT NULL,
	transfers INTEGER NOT NULL,
	bytes INTEGER NOT NULL,
	duration_ns INTEGER NOT NULL,
	bandwidth_gbps REAL,
	typical_gbps REAL,
	slow INTEGER NOT NULL
);

CREATE TABLE communication_groups (
	job_id INTEGER NOT NULL,
	group_id TEXT NOT NULL,
	name TEXT,
	size INTEGER NOT NULL,
	captured INTEGER NOT NULL
);

CREATE TABLE group_members (
	job_id INTEGER NOT NULL,
	group_id TEXT NOT NULL,
	group_rank INTEGER NOT NULL,
	rank_id INTEGER NOT NULL
);

CREATE TABLE collective_times (
	job_id INTEGER NOT NULL,
	group_id TEXT,
	op_type TEXT,
	group_size INTEGER NOT NULL,
	ranks_compared INTEGER NOT NULL,
	count INTEGER NOT NULL,
	bytes INTEGER,
	transfer_ns INTEGER NOT NULL,
	algorithm_gbps REAL,
	bus_gbps REAL
);

CREATE TABLE match_blocks (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	first_op_id INTEGER NOT NULL,
	match_ids TEXT NOT NULL
);

CREATE TABLE group_waits (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	group_id TEXT,
	collectives INTEGER NOT NULL,
	arrived_last INTEGER NOT NULL,
	wait_ns INTEGER NOT NULL,
	late_ns INTEGER NOT NULL
);

CREATE TABLE step_delays (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	period_ns INTEGER NOT NULL,
	wait_ns INTEGER NOT NULL,
	late_ns INTEGER NOT NULL,
	root_rank INTEGER,
	delay_ns INTEGER NOT NULL,
	collectives INTEGER NOT NULL,
	kernels_ns INTEGER NOT NULL,
	idle_ns INTEGER NOT NULL,
	transfer_ns INTEGER NOT NULL
);

CREATE TABLE stragglers (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	delay_ns INTEGER NOT NULL,
	collectives INTEGER NOT NULL,
	share REAL NOT NULL,
	hostname TEXT,
	cause TEXT NOT NULL,
	reason TEXT NOT NULL,
	kernels_ns INTEGER NOT NULL,
	idle_ns INTEGER NOT NULL,
	transfer_ns INTEGER NOT NULL,
	held_up TEXT
);

CREATE TABLE hangs (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	last_finished TEXT,
	last_group_id TEXT,
	last_sequence INTEGER,
	last_end_ns INTEGER,
	first_unfinished TEXT,
	unfinished_group_id TEXT,
	unfinished_sequence INTEGER,
	unfinished_launch_ns INTEGER
);

CREATE VIEW steps AS SELECT
	s.job_id AS job_id,
	s.rank_id AS rank_id,
	s.device_id AS device_id,
	s.model_id AS model_id,
	s.index_id AS index_id,
	s.start_ns AS start_ns,
	s.end_ns AS end_ns,
	p.span_ns AS period_ns
FROM step_breakdown s JOIN period_breakdown p USING (job_id, rank_id, model_id, index_id);

CREATE VIEW matches AS SELECT
	b.job_id AS job_id,
	b.rank_id AS rank_id,
	b.first_op_id + m.key AS op_id,
	m.value AS match_id
FROM match_blocks b, json_each(b.match_ids) m
WHERE m.value >= 0;

CREATE VIEW operator_times AS SELECT
	t.job_id AS job_id,
	t.rank_id AS rank_id,
	o.name AS name,
	o.task_type AS task_type,
	t.count AS count,
	t.total_ns AS total_ns
FROM rank_operators t JOIN operators o USING (job_id, operator_id);

CREATE VIEW straggler_hosts AS SELECT
	s.job_id AS job_id,
	s.hostname AS hostname,
	count(*) AS stragglers,
	(SELECT count(*) FROM ranks r WHERE r.job_id = s.job_id AND r.hostname IS s.hostname AND r.status = 'ok') AS ranks,
	max(s.delay_ns) AS delay_ns
FROM stragglers s
GROUP BY s.job_id, s.hostname;

CREATE VIEW ClusterDataParallel AS SELECT
	s.rank_id AS rank_id,
	s.device_id AS device_id,
	s.model_id AS model_id,
	s.index_id AS iteration_id,
	s.step_time AS step_time,
	s.computation_time AS computation_time,
	s.pure_communication_time AS pure_communication_time,
	s.communication_time AS communication_time,
	s.interval_of_communication_time AS interval_of_communication_time,
	s.hccl_op_num AS hccl_op_num,
	s.job_id AS job_id
FROM step_communication s JOIN jobs j USING (job_id)
WHERE j.parallel_mode = 'data_parallel';

CREATE VIEW ClusterModelParallel AS SELECT
	s.rank_id AS rank_id,
	s.device_id AS device_id,
	s.model_id AS model_id,
	s.index_id AS iteration_id,
	s.step_time AS step_time,
	s.computation_time AS computation_time,
	s.pure_communication_time AS pure_communication_time,
	s.communication_time AS communication_time,
	s.job_id AS job_id
FROM step_communication s JOIN jobs j USING (job_id)
WHERE j.parallel_mode = 'model_parallel';

CREATE VIEW ClusterPipelineParallel AS SELECT
	s.rank_id AS rank_id,
	s.device_id AS device_id,
	s.model_id AS model_id,
	s.index_id AS iteration_id,
	s.step_time AS step_time,
	s.computation_time AS computation_time,
	s.pure_communication_time AS pure_communication_time,
	s.communication_time AS communication_time,
	s.receive_time AS pure_communication_time_only_revice,
	s.pure_communication_time - s.receive_time AS pure_communication_time_except_revice,
	s.job_id AS job_id
FROM step_communication s JOIN jobs j USING (job_id)
WHERE j.parallel_mode = 'pipeline_parallel';
