PRAGMA application_id = 1836281968;

PRAGMA user_version = 3;

CREATE TABLE help (
	name TEXT NOT NULL,
	column_name TEXT,
	kind TEXT NOT NULL,
	start_here INTEGER NOT NULL,
	meaning TEXT NOT NULL
);

CREATE TABLE provenance (
	project TEXT NOT NULL,
	source TEXT NOT NULL,
	fingerprint TEXT NOT NULL,
	version TEXT NOT NULL,
	options TEXT
);

CREATE TABLE capture (
	producer TEXT NOT NULL,
	hostname TEXT,
	process_id INTEGER,
	rank_id INTEGER,
	world_size INTEGER,
	start_ns INTEGER,
	end_ns INTEGER,
	wall_clock INTEGER NOT NULL,
	partial INTEGER NOT NULL,
	tick_ns REAL,
	detail_level INTEGER
);

CREATE TABLE devices (
	device_id INTEGER NOT NULL,
	name TEXT,
	rank_id INTEGER,
	start_ns INTEGER,
	tick_ns REAL,
	platform INTEGER,
	logs_flips INTEGER,
	cube_cores INTEGER,
	vector_cores INTEGER,
	core_mhz REAL,
	cube_group TEXT,
	cube_events TEXT,
	vector_group TEXT,
	vector_events TEXT
);

CREATE TABLE diagnostics (
	severity TEXT NOT NULL,
	code TEXT NOT NULL,
	source TEXT NOT NULL,
	count INTEGER NOT NULL,
	message TEXT NOT NULL,
	stage TEXT NOT NULL
);

CREATE TABLE threads (
	thread_id INTEGER NOT NULL,
	process_id INTEGER,
	name TEXT,
	process_name TEXT
);

CREATE TABLE span_kinds (
	id INTEGER NOT NULL,
	name TEXT NOT NULL,
	layer TEXT NOT NULL,
	kind TEXT NOT NULL,
	category TEXT,
	item TEXT,
	shape TEXT,
	attributes TEXT,
	sample_rate REAL,
	PRIMARY KEY (id)
);

CREATE TABLE span_records (
	id INTEGER NOT NULL,
	thread_id INTEGER NOT NULL,
	kind_id INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE span_details (
	id INTEGER NOT NULL,
	layer_sequence_index INTEGER,
	allocated_memory INTEGER,
	peak_memory INTEGER,
	sequence_number INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE span_causes (
	id INTEGER NOT NULL,
	cause_id INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE host_steps (
	index_id INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	rank_id INTEGER
);

CREATE TABLE operator_records (
	id INTEGER NOT NULL,
	name TEXT NOT NULL,
	task_type TEXT NOT NULL,
	category TEXT NOT NULL,
	is_operator INTEGER NOT NULL,
	bounds_run INTEGER NOT NULL,
	op_type TEXT,
	core_type TEXT,
	runtime_type TEXT,
	kernel_name TEXT,
	op_state TEXT,
	block_num INTEGER,
	mix_block_num INTEGER,
	hf32 INTEGER,
	input_shapes TEXT,
	input_data_types TEXT,
	input_formats TEXT,
	output_shapes TEXT,
	output_data_types TEXT,
	output_formats TEXT,
	attributes TEXT,
	list_id INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE task_records (
	id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	context_id INTEGER,
	model_id INTEGER,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	operator_id INTEGER NOT NULL,
	span_id INTEGER,
	launch_id INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE communication_ops (
	id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	name TEXT NOT NULL,
	op_type TEXT,
	group_id TEXT,
	group_name TEXT,
	group_size INTEGER,
	group_rank INTEGER,
	peer_rank INTEGER,
	sequence INTEGER,
	model_id INTEGER,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	span_id INTEGER,
	data_type TEXT,
	element_count INTEGER,
	bytes INTEGER,
	algorithm TEXT,
	relay INTEGER,
	retry INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE unfinished_ops (
	device_id INTEGER NOT NULL,
	name TEXT NOT NULL,
	op_type TEXT,
	group_id TEXT,
	sequence INTEGER,
	launch_ns INTEGER NOT NULL,
	op_id INTEGER
);

CREATE TABLE primitives (
	id INTEGER NOT NULL,
	name TEXT NOT NULL,
	group_id TEXT,
	group_size INTEGER,
	local_rank INTEGER,
	remote_rank INTEGER,
	plane_id INTEGER,
	notify_id TEXT,
	bytes INTEGER NOT NULL,
	data_type TEXT,
	link_type TEXT,
	transport_type TEXT,
	rdma_type TEXT,
	PRIMARY KEY (id)
);

CREATE TABLE communication_tasks (
	id INTEGER NOT NULL,
	op_id INTEGER NOT NULL,
	primitive_id INTEGER,
	is_master INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE "ParallelStrategy" (
	device_id INTEGER NOT NULL,
	ai_frame_type TEXT,
	stage_num INTEGER,
	rankid INTEGER,
	stageid INTEGER,
	paralleltype TEXT,
	stagedevices TEXT,
	parallel_mode TEXT NOT NULL
);

CREATE TABLE span_tree (
	id INTEGER NOT NULL,
	parent_id INTEGER,
	self_ns INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE span_times (
	kind_id INTEGER NOT NULL,
	count INTEGER NOT NULL,
	total_ns INTEGER NOT NULL,
	self_ns INTEGER NOT NULL,
	min_ns INTEGER NOT NULL,
	max_ns INTEGER NOT NULL
);

CREATE TABLE iterations (
	device_id INTEGER NOT NULL,
	kind TEXT NOT NULL,
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	forward_start_ns INTEGER,
	backward_end_ns INTEGER
);

CREATE TABLE steps (
	id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	host_start_ns INTEGER,
	host_end_ns INTEGER,
	period_start_ns INTEGER NOT NULL,
	period_ns INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE task_steps (
	id INTEGER NOT NULL,
	first_id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	step_id INTEGER,
	index_id INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE "HcclOperatorOverlap" (
	model_id INTEGER NOT NULL,
	index_id INTEGER,
	op_name TEXT NOT NULL,
	op_type TEXT,
	start_time INTEGER NOT NULL,
	end_time INTEGER NOT NULL,
	overlap_time INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	op_id INTEGER NOT NULL
);

CREATE TABLE "ComputationTime" (
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	step_time INTEGER NOT NULL,
	computation_time INTEGER NOT NULL,
	device_id INTEGER NOT NULL
);

CREATE TABLE run_breakdown (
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
	end_ns INTEGER NOT NULL
);

CREATE TABLE step_breakdown (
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
	end_ns INTEGER NOT NULL
);

CREATE TABLE period_breakdown (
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
	end_ns INTEGER NOT NULL
);

CREATE TABLE operator_times (
	device_id INTEGER NOT NULL,
	step_id INTEGER,
	operator_id INTEGER NOT NULL,
	count INTEGER NOT NULL,
	total_ns INTEGER NOT NULL,
	min_ns INTEGER NOT NULL,
	max_ns INTEGER NOT NULL
);

CREATE TABLE name_times (
	device_id INTEGER NOT NULL,
	step_id INTEGER,
	operator_id INTEGER NOT NULL,
	count INTEGER NOT NULL,
	total_ns INTEGER NOT NULL,
	min_ns INTEGER NOT NULL,
	max_ns INTEGER NOT NULL
);

CREATE TABLE transfers (
	op_id INTEGER NOT NULL,
	first_task INTEGER NOT NULL,
	last_task INTEGER NOT NULL,
	src_rank INTEGER,
	dst_rank INTEGER,
	transport TEXT NOT NULL,
	bytes INTEGER NOT NULL,
	duration_ns INTEGER NOT NULL
);

CREATE TABLE communication_times (
	id INTEGER NOT NULL,
	transit_ns INTEGER NOT NULL,
	wait_ns INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE names (
	id INTEGER NOT NULL,
	text TEXT NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE host_task_kinds (
	id INTEGER NOT NULL,
	runtime_type TEXT NOT NULL,
	kernel_name TEXT,
	block_num INTEGER,
	mix_block_num INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE host_tasks (
	id INTEGER NOT NULL,
	thread_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	batch_id INTEGER NOT NULL,
	kind_id INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE task_flips (
	side TEXT NOT NULL,
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	flip_num INTEGER NOT NULL,
	time_ns INTEGER NOT NULL
);

CREATE TABLE batch_starts (
	side TEXT NOT NULL,
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL
);

CREATE TABLE node_infos (
	id INTEGER NOT NULL,
	op_name TEXT NOT NULL,
	op_type TEXT NOT NULL,
	task_type TEXT NOT NULL,
	op_state TEXT NOT NULL,
	block_num INTEGER NOT NULL,
	mix_block_num INTEGER NOT NULL,
	hf32 INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE node_records (
	thread_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	info_id INTEGER NOT NULL
);

CREATE TABLE tensor_records (
	thread_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	list_id INTEGER NOT NULL
);

CREATE TABLE attribute_records (
	thread_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	text_id INTEGER NOT NULL
);

CREATE TABLE context_records (
	thread_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	is_communication INTEGER NOT NULL,
	first_id INTEGER NOT NULL,
	last_id INTEGER NOT NULL,
	name_id INTEGER
);

CREATE TABLE hccl_op_records (
	thread_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	group_id TEXT NOT NULL,
	group_name TEXT NOT NULL,
	data_type TEXT NOT NULL,
	element_count INTEGER NOT NULL,
	bytes INTEGER,
	algorithm TEXT NOT NULL,
	relay INTEGER NOT NULL,
	retry INTEGER NOT NULL
);

CREATE TABLE hccl_task_records (
	thread_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	context_id INTEGER,
	primitive_id INTEGER NOT NULL
);

CREATE TABLE captured_streams (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	original_stream_id INTEGER NOT NULL,
	model_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL
);

CREATE TABLE captured_ops (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	model_id INTEGER,
	info_id INTEGER NOT NULL,
	list_id INTEGER NOT NULL,
	text_id INTEGER
);

CREATE TABLE launches (
	id INTEGER NOT NULL,
	batch_id INTEGER NOT NULL,
	model_id INTEGER,
	span_id INTEGER,
	hccl_span_id INTEGER,
	operator_id INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE announced_tasks (
	span_id INTEGER NOT NULL,
	context_id INTEGER,
	primitive_id INTEGER
);

CREATE TABLE ai_cpu_streams (
	stream_id INTEGER NOT NULL,
	runs_kernels INTEGER NOT NULL,
	group_id TEXT NOT NULL,
	group_name TEXT NOT NULL,
	group_size INTEGER,
	group_rank INTEGER
);

CREATE TABLE copy_records (
	thread_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	bytes INTEGER NOT NULL,
	bytes_per_task INTEGER NOT NULL,
	direction TEXT NOT NULL
);

CREATE TABLE model_names (
	model_id INTEGER NOT NULL,
	name TEXT NOT NULL
);

CREATE TABLE fusion_records (
	id INTEGER NOT NULL,
	thread_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	op_name TEXT NOT NULL,
	original_ops TEXT NOT NULL,
	input_bytes INTEGER NOT NULL,
	output_bytes INTEGER NOT NULL,
	weight_bytes INTEGER NOT NULL,
	workspace_bytes INTEGER NOT NULL,
	total_bytes INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE fusion_models (
	id INTEGER NOT NULL,
	model_id INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE damaged_steps (
	device_id INTEGER NOT NULL,
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	code TEXT NOT NULL,
	count INTEGER NOT NULL
);

CREATE TABLE fused_communication (
	device_id INTEGER NOT NULL,
	operator_id INTEGER NOT NULL,
	count INTEGER NOT NULL,
	total_ns INTEGER NOT NULL,
	exchanges_tokens INTEGER NOT NULL
);

CREATE TABLE core_metrics (
	task INTEGER NOT NULL,
	block_id INTEGER NOT NULL,
	sub_block TEXT NOT NULL,
	metric TEXT NOT NULL,
	value REAL NOT NULL
);

CREATE TABLE given_peaks (
	tflops REAL,
	bandwidth_gbps REAL
);

CREATE TABLE device_limits (
	device_id INTEGER NOT NULL,
	vendor TEXT,
	source TEXT,
	cube_cores INTEGER,
	vector_cores INTEGER,
	core_mhz REAL,
	bandwidth_gbps REAL,
	reachable_gbps REAL,
	product_reach REAL NOT NULL,
	attention_reach REAL NOT NULL
);

CREATE TABLE device_peaks (
	device_id INTEGER NOT NULL,
	data_type TEXT NOT NULL,
	tflops REAL NOT NULL
);

CREATE TABLE work_classes (
	id INTEGER NOT NULL,
	kind TEXT NOT NULL,
	data_type TEXT,
	basis TEXT,
	pipe TEXT,
	core TEXT,
	cores INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE work_records (
	device_id INTEGER NOT NULL,
	step_id INTEGER,
	operator_id INTEGER,
	kind_id INTEGER,
	class_id INTEGER NOT NULL,
	count INTEGER NOT NULL,
	total_ns INTEGER NOT NULL,
	flops REAL,
	bytes REAL,
	busiest_permille INTEGER,
	part_id INTEGER
);

CREATE TABLE step_work (
	device_id INTEGER NOT NULL,
	step_id INTEGER,
	class_id INTEGER NOT NULL,
	total_ns INTEGER NOT NULL,
	flops REAL,
	bytes REAL NOT NULL,
	bytes_ns INTEGER NOT NULL,
	part_id INTEGER
);

CREATE TABLE span_origins (
	id INTEGER NOT NULL,
	operator_span INTEGER,
	module_span INTEGER,
	annotation_span INTEGER,
	is_backward INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE framework_times (
	device_id INTEGER NOT NULL,
	step_id INTEGER,
	role TEXT NOT NULL,
	name TEXT,
	category TEXT NOT NULL,
	is_backward INTEGER NOT NULL,
	count INTEGER NOT NULL,
	self_ns INTEGER NOT NULL,
	total_ns INTEGER NOT NULL,
	calls INTEGER
);

CREATE TABLE device_tasks (
	id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	context_id INTEGER,
	type_id INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE step_marks (
	device_id INTEGER NOT NULL,
	stream_id INTEGER,
	task_id INTEGER,
	time_ns INTEGER NOT NULL,
	model_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	tag_id INTEGER NOT NULL
);

CREATE TABLE task_states (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	task_type INTEGER NOT NULL,
	state INTEGER NOT NULL
);

CREATE TABLE block_dims (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	block_num INTEGER NOT NULL,
	mix_block_num INTEGER NOT NULL
);

CREATE TABLE frequencies (
	device_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	mhz INTEGER NOT NULL
);

CREATE TABLE pmu_records (
	id INTEGER NOT NULL,
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	context_id INTEGER,
	end_ns INTEGER,
	is_vector INTEGER NOT NULL,
	is_leading INTEGER NOT NULL,
	cycles INTEGER NOT NULL,
	c0 INTEGER NOT NULL,
	c1 INTEGER NOT NULL,
	c2 INTEGER NOT NULL,
	c3 INTEGER NOT NULL,
	c4 INTEGER NOT NULL,
	c5 INTEGER NOT NULL,
	c6 INTEGER NOT NULL,
	c7 INTEGER NOT NULL,
	c8 INTEGER NOT NULL,
	c9 INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE ai_cpu_tasks (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL
);

CREATE TABLE tagged_intervals (
	device_id INTEGER NOT NULL,
	stream_id INTEGER,
	task_id INTEGER,
	kind TEXT NOT NULL,
	model_id INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL
);

CREATE TABLE task_pmu (
	id INTEGER NOT NULL,
	task INTEGER NOT NULL,
	core_ns REAL NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE pmu_formulas (
	device_id INTEGER NOT NULL,
	is_vector INTEGER NOT NULL,
	metric TEXT NOT NULL,
	kind TEXT NOT NULL,
	divisor INTEGER,
	w_cycles REAL NOT NULL,
	w0 REAL NOT NULL,
	w1 REAL NOT NULL,
	w2 REAL NOT NULL,
	w3 REAL NOT NULL,
	w4 REAL NOT NULL,
	w5 REAL NOT NULL,
	w6 REAL NOT NULL,
	w7 REAL NOT NULL,
	w8 REAL NOT NULL,
	w9 REAL NOT NULL
);

CREATE TABLE reported_operator_metrics (
	device_id INTEGER NOT NULL,
	operator_id INTEGER NOT NULL,
	metric TEXT NOT NULL,
	value REAL NOT NULL
);

CREATE TABLE pmu_durations (
	id INTEGER NOT NULL,
	duration_ns INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE l2_cache_records (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	requests INTEGER NOT NULL,
	hits INTEGER NOT NULL,
	victims INTEGER NOT NULL
);

CREATE TABLE ai_cpu_kernels (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	compute_ns INTEGER NOT NULL,
	copy_ns INTEGER NOT NULL,
	dispatch_ns INTEGER NOT NULL,
	total_ns INTEGER NOT NULL
);

CREATE TABLE ai_cpu_op_records (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	group_id TEXT NOT NULL,
	group_name TEXT NOT NULL,
	data_type TEXT NOT NULL,
	element_count INTEGER NOT NULL,
	bytes INTEGER,
	algorithm TEXT NOT NULL,
	relay INTEGER NOT NULL,
	retry INTEGER NOT NULL,
	group_size INTEGER
);

CREATE TABLE ai_cpu_task_records (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	primitive_id INTEGER NOT NULL
);

CREATE TABLE ai_cpu_op_edges (
	device_id INTEGER NOT NULL,
	stream_id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	kernel_stream_id INTEGER NOT NULL,
	is_last INTEGER NOT NULL
);

CREATE TABLE settings (
	section TEXT NOT NULL,
	name TEXT NOT NULL,
	value TEXT NOT NULL
);

CREATE TABLE parallel_groups (
	group_id TEXT NOT NULL,
	group_name TEXT NOT NULL,
	role TEXT,
	group_rank INTEGER,
	group_size INTEGER,
	global_ranks TEXT NOT NULL
);

CREATE TABLE reported_steps (
	device_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	span_ns INTEGER NOT NULL,
	compute_ns INTEGER NOT NULL,
	communication_ns INTEGER NOT NULL,
	overlap_ns INTEGER NOT NULL,
	exposed_communication_ns INTEGER NOT NULL,
	free_ns INTEGER NOT NULL,
	bubble_ns INTEGER,
	preparing_ns INTEGER
);

CREATE TABLE reported_ops (
	device_id INTEGER NOT NULL,
	index_id INTEGER,
	name TEXT NOT NULL,
	op_type TEXT,
	group_id TEXT,
	sequence INTEGER,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	transit_ns INTEGER NOT NULL,
	wait_ns INTEGER NOT NULL,
	synchronization_ns INTEGER NOT NULL,
	sent_bytes INTEGER NOT NULL
);

CREATE TABLE reported_links (
	device_id INTEGER NOT NULL,
	index_id INTEGER,
	group_id TEXT,
	op_type TEXT NOT NULL,
	src_rank INTEGER NOT NULL,
	dst_rank INTEGER NOT NULL,
	transport TEXT,
	bytes INTEGER NOT NULL,
	duration_ns INTEGER NOT NULL
);

CREATE TABLE reported_metric_names (
	position INTEGER NOT NULL,
	metric TEXT NOT NULL
);

CREATE TABLE reported_metrics (
	id INTEGER NOT NULL,
	m0 REAL,
	m1 REAL,
	m2 REAL,
	m3 REAL,
	m4 REAL,
	m5 REAL,
	m6 REAL,
	m7 REAL,
	m8 REAL,
	m9 REAL,
	m10 REAL,
	m11 REAL,
	m12 REAL,
	m13 REAL,
	m14 REAL,
	m15 REAL,
	m16 REAL,
	m17 REAL,
	m18 REAL,
	m19 REAL,
	m20 REAL,
	m21 REAL,
	m22 REAL,
	m23 REAL,
	m24 REAL,
	m25 REAL,
	m26 REAL,
	m27 REAL,
	m28 REAL,
	m29 REAL,
	m30 REAL,
	m31 REAL,
	m32 REAL,
	m33 REAL,
	m34 REAL,
	m35 REAL,
	m36 REAL,
	m37 REAL,
	m38 REAL,
	m39 REAL,
	m40 REAL,
	m41 REAL,
	m42 REAL,
	m43 REAL,
	m44 REAL,
	m45 REAL,
	m46 REAL,
	m47 REAL,
	PRIMARY KEY (id)
);

CREATE TABLE tensor_outlines (
	id INTEGER NOT NULL,
	input_shapes TEXT,
	input_data_types TEXT,
	input_formats TEXT,
	output_shapes TEXT,
	output_data_types TEXT,
	output_formats TEXT,
	PRIMARY KEY (id)
);

CREATE TABLE tensor_dimensions (
	id INTEGER NOT NULL,
	outline_id INTEGER NOT NULL,
	input_1 INTEGER,
	input_2 INTEGER,
	input_3 INTEGER,
	input_4 INTEGER,
	input_5 INTEGER,
	input_6 INTEGER,
	input_7 INTEGER,
	input_8 INTEGER,
	input_9 INTEGER,
	input_10 INTEGER,
	input_11 INTEGER,
	input_12 INTEGER,
	input_13 INTEGER,
	input_14 INTEGER,
	input_15 INTEGER,
	input_16 INTEGER,
	input_17 INTEGER,
	input_18 INTEGER,
	input_19 INTEGER,
	input_20 INTEGER,
	output_1 INTEGER,
	output_2 INTEGER,
	output_3 INTEGER,
	output_4 INTEGER,
	output_5 INTEGER,
	output_6 INTEGER,
	output_7 INTEGER,
	output_8 INTEGER,
	output_9 INTEGER,
	output_10 INTEGER,
	output_11 INTEGER,
	output_12 INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE model_labels (
	id INTEGER NOT NULL,
	model_pass TEXT NOT NULL,
	layer INTEGER,
	block TEXT NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE task_labels (
	id INTEGER NOT NULL,
	label_id INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE op_labels (
	id INTEGER NOT NULL,
	label_id INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE span_labels (
	id INTEGER NOT NULL,
	label_id INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE layer_times (
	device_id INTEGER NOT NULL,
	step_id INTEGER,
	label_id INTEGER NOT NULL,
	count INTEGER NOT NULL,
	total_ns INTEGER NOT NULL,
	communication_ns INTEGER NOT NULL,
	exposed_ns INTEGER NOT NULL
);

CREATE TABLE model_structure (
	device_id INTEGER NOT NULL,
	layers INTEGER NOT NULL,
	micro_batches INTEGER,
	networks INTEGER NOT NULL,
	evidence TEXT NOT NULL
);

CREATE TABLE memory (
	device_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	kind TEXT NOT NULL,
	bytes INTEGER NOT NULL
);

CREATE TABLE allocations (
	device_id INTEGER NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER,
	bytes INTEGER NOT NULL,
	owner TEXT,
	kind TEXT,
	place TEXT,
	stated_pass TEXT
);

CREATE TABLE counter_kinds (
	id INTEGER NOT NULL,
	component TEXT NOT NULL,
	name TEXT NOT NULL,
	unit TEXT NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE counter_samples (
	device_id INTEGER NOT NULL,
	kind_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	value REAL NOT NULL
);

CREATE TABLE allocation_labels (
	id INTEGER NOT NULL,
	label_id INTEGER NOT NULL,
	holds INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE model_state (
	device_id INTEGER NOT NULL,
	parameter_bytes INTEGER,
	optimizer_bytes INTEGER,
	gradient_bytes INTEGER NOT NULL,
	is_sharded INTEGER NOT NULL,
	basis TEXT NOT NULL
);

CREATE TABLE memory_segments (
	device_id INTEGER NOT NULL,
	bytes INTEGER NOT NULL,
	used_bytes INTEGER NOT NULL,
	largest_free_bytes INTEGER NOT NULL,
	is_expandable INTEGER NOT NULL
);

CREATE TABLE memory_failures (
	device_id INTEGER NOT NULL,
	time_ns INTEGER NOT NULL,
	asked_bytes INTEGER NOT NULL,
	allocated_bytes INTEGER NOT NULL,
	reserved_bytes INTEGER NOT NULL,
	device_free_bytes INTEGER,
	place TEXT
);

CREATE TABLE step_search (
	span_name TEXT,
	is_off INTEGER
);

CREATE TABLE serving_steps (
	device_id INTEGER NOT NULL,
	index_id INTEGER NOT NULL,
	engine TEXT NOT NULL,
	phase TEXT NOT NULL,
	requests INTEGER,
	prefill_tokens INTEGER,
	decode_tokens INTEGER,
	kernels INTEGER NOT NULL,
	graph_kernels INTEGER NOT NULL,
	graph_launches INTEGER NOT NULL,
	span_id INTEGER NOT NULL
);

CREATE TABLE repetitions (
	device_id INTEGER NOT NULL,
	count INTEGER NOT NULL,
	step_ns INTEGER NOT NULL
);

CREATE TABLE captured_launches (
	graph INTEGER NOT NULL,
	batch_size INTEGER,
	call INTEGER,
	kind_id INTEGER
);

CREATE TABLE graph_calls (
	id INTEGER NOT NULL,
	call INTEGER NOT NULL,
	kind_id INTEGER NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE device_syncs (
	kind TEXT NOT NULL,
	device_id INTEGER NOT NULL,
	span_id INTEGER,
	waiting_stream_id INTEGER,
	awaited_stream_id INTEGER,
	record_span_id INTEGER,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL
);

CREATE TABLE device_properties (
	device_id INTEGER NOT NULL,
	multiprocessors INTEGER,
	memory_bytes INTEGER,
	compute_major INTEGER,
	compute_minor INTEGER
);

CREATE TABLE group_members (
	group_id TEXT NOT NULL,
	group_rank INTEGER NOT NULL,
	rank_id INTEGER NOT NULL
);

CREATE TABLE op_peers (
	op_id INTEGER NOT NULL,
	direction TEXT NOT NULL,
	rank_id INTEGER,
	bytes INTEGER
);

CREATE TABLE thread_ranks (
	thread_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL
);

CREATE VIEW fusions AS SELECT
	m.model_id AS model_id,
	(SELECT max(name) FROM model_names n WHERE n.model_id = m.model_id) AS model_name,
	f.op_name AS op_name,
	f.original_ops AS original_ops,
	f.input_bytes AS input_bytes,
	f.output_bytes AS output_bytes,
	f.weight_bytes AS weight_bytes,
	f.workspace_bytes AS workspace_bytes,
	f.total_bytes AS total_bytes
FROM fusion_records f JOIN fusion_models m ON m.id = f.id;

CREATE VIEW operator_efficiency AS SELECT
	w.device_id AS device_id,
	coalesce(k.name, o.op_type, o.name) AS name,
	c.kind AS kind,
	coalesce(k.shape, o.input_shapes) AS input_shapes,
	o.output_shapes AS output_shapes,
	c.data_type AS data_type,
	sum(w.count) AS count,
	sum(w.total_ns) AS total_ns,
	CAST(sum(w.flops) AS INTEGER) AS flops,
	CAST(sum(w.bytes) AS INTEGER) AS bytes,
	sum(w.flops) / sum(w.total_ns) / 1000 AS tflops,
	sum(w.bytes) / sum(w.total_ns) AS bandwidth_gbps,
	CASE WHEN sum(w.flops) / p.tflops / 1000 <= sum(w.total_ns) THEN sum(w.flops) / p.tflops / 1000 / sum(w.total_ns) END AS peak_share,
	sum(w.bytes) / l.bandwidth_gbps / sum(w.total_ns) AS bandwidth_share,
	CASE WHEN c.pipe NOT NULL THEN c.pipe
		WHEN c.kind IN ('matmul', 'attention', 'convolution', 'matmul_collective') AND sum(w.flops) / p.tflops / 1000 IS NULL THEN NULL
		WHEN sum(w.flops) / p.tflops / 1000 >= max(ifnull(sum(w.bytes) / l.bandwidth_gbps, 0), 0.25 * sum(w.total_ns)) THEN 'compute'
		WHEN sum(w.bytes) / l.bandwidth_gbps >= 0.25 * sum(w.total_ns) THEN 'memory'
		WHEN sum(w.bytes) / l.bandwidth_gbps IS NULL THEN NULL
		WHEN sum(w.total_ns) < 10000 * sum(w.count) THEN 'latency' ELSE 'none' END AS bound,
	c.basis AS basis,
	c.core AS core,
	c.cores AS cores,
	max(w.total_ns) AS longest_ns,
	sum(w.busiest_permille * 0.001 * w.total_ns) / sum(w.total_ns) AS busiest_ratio
FROM work_records w JOIN work_classes c ON c.id = w.class_id
LEFT JOIN operators o ON o.id = w.operator_id LEFT JOIN span_kinds k ON k.id = w.kind_id
LEFT JOIN device_peaks p ON p.device_id = w.device_id AND p.data_type = c.data_type LEFT JOIN device_limits l ON l.device_id = w.device_id
GROUP BY w.device_id, coalesce(k.name, o.op_type, o.name), coalesce(k.shape, o.input_shapes), o.output_shapes, c.data_type, c.core, w.flops IS NULL;

CREATE VIEW step_efficiency AS SELECT
	s.device_id AS device_id,
	s.model_id AS model_id,
	s.index_id AS index_id,
	s.period_ns AS period_ns,
	CAST(sum(w.flops) AS INTEGER) AS flops,
	sum(w.flops) / s.period_ns / 1000 AS tflops,
	CASE WHEN sum(w.flops / p.tflops) / 1000 / s.period_ns <= 1 AND total(w.total_ns * (w.flops NOT NULL)) >= total(w.total_ns * (w.flops IS NULL AND c.kind IN ('matmul', 'attention', 'convolution', 'matmul_collective', 'other') AND ifnull(c.core, 'cube') = 'cube')) THEN sum(w.flops * (NOT ifnull(w.part_id BETWEEN 32 AND 47, 0)) / p.tflops) / 1000 / s.period_ns END AS mfu,
	CASE WHEN sum(w.flops / p.tflops) / 1000 / s.period_ns <= 1 AND total(w.total_ns * (w.flops NOT NULL)) >= total(w.total_ns * (w.flops IS NULL AND c.kind IN ('matmul', 'attention', 'convolution', 'matmul_collective', 'other') AND ifnull(c.core, 'cube') = 'cube')) THEN sum(w.flops / p.tflops) / 1000 / s.period_ns END AS hfu,
	total(w.total_ns * (w.flops NOT NULL)) / sum(w.total_ns) AS counted_share,
	total(w.total_ns * (w.flops IS NULL AND c.kind IN ('matmul', 'attention', 'convolution', 'matmul_collective', 'other') AND ifnull(c.core, 'cube') = 'cube')) / sum(w.total_ns) AS unknown_share,
	total(w.total_ns * (w.flops NOT NULL AND p.tflops IS NULL)) / sum(w.total_ns) AS unrated_share,
	total(w.flops * (c.basis = 'counter')) / sum(w.flops) AS upper_bound_share
FROM step_work w JOIN work_classes c ON c.id = w.class_id JOIN steps s ON s.id = w.step_id
LEFT JOIN device_peaks p ON p.device_id = w.device_id AND p.data_type = c.data_type
GROUP BY s.id;

CREATE VIEW framework_statistics AS SELECT
	t.device_id AS device_id,
	t.role AS role,
	t.name AS name,
	sum(t.calls) AS calls,
	sum(t.count) AS count,
	sum(t.self_ns) AS self_ns,
	sum(CASE WHEN t.category = 'compute' THEN t.self_ns ELSE 0 END) AS compute_ns,
	sum(CASE WHEN t.category = 'communication' THEN t.self_ns ELSE 0 END) AS communication_ns,
	sum(CASE WHEN t.category = 'memory' THEN t.self_ns ELSE 0 END) AS memory_ns,
	sum(CASE WHEN t.is_backward THEN t.self_ns ELSE 0 END) AS backward_ns,
	sum(t.total_ns) AS total_ns
FROM framework_times t
GROUP BY t.device_id, t.role, t.name;

CREATE VIEW task_origins AS SELECT
	t.id AS id,
	t.device_id AS device_id,
	o.name AS name,
	o.category AS category,
	t.start_ns AS start_ns,
	t.end_ns - t.start_ns AS duration_ns,
	(SELECT k.name FROM span_records s JOIN span_kinds k ON k.id = s.kind_id WHERE s.id = g.operator_span) AS operator,
	(SELECT k.name FROM span_records s JOIN span_kinds k ON k.id = s.kind_id WHERE s.id = g.module_span) AS module,
	(SELECT k.name FROM span_records s JOIN span_kinds k ON k.id = s.kind_id WHERE s.id = g.annotation_span) AS annotation,
	g.is_backward AS is_backward,
	g.operator_span AS operator_span,
	g.module_span AS module_span,
	g.annotation_span AS annotation_span
FROM task_records t JOIN operators o ON o.id = t.operator_id JOIN span_origins g ON g.id = t.span_id
WHERE o.category != 'envelope';

CREATE VIEW tensor_lists AS SELECT
	d.id AS id,
	coalesce(printf(p.input_shapes, input_1, input_2, input_3, input_4, input_5, input_6, input_7, input_8, input_9, input_10, input_11, input_12, input_13, input_14, input_15, input_16, input_17, input_18, input_19, input_20), p.input_shapes) AS input_shapes,
	p.input_data_types AS input_data_types,
	p.input_formats AS input_formats,
	coalesce(printf(p.output_shapes, output_1, output_2, output_3, output_4, output_5, output_6, output_7, output_8, output_9, output_10, output_11, output_12), p.output_shapes) AS output_shapes,
	p.output_data_types AS output_data_types,
	p.output_formats AS output_formats
FROM tensor_dimensions d JOIN tensor_outlines p ON p.id = d.outline_id;

CREATE VIEW operators AS SELECT
	o.id AS id,
	o.name AS name,
	o.task_type AS task_type,
	o.category AS category,
	o.is_operator AS is_operator,
	o.bounds_run AS bounds_run,
	o.op_type AS op_type,
	o.core_type AS core_type,
	o.runtime_type AS runtime_type,
	o.kernel_name AS kernel_name,
	o.op_state AS op_state,
	o.block_num AS block_num,
	o.mix_block_num AS mix_block_num,
	o.hf32 AS hf32,
	CASE WHEN o.list_id IS NULL THEN o.input_shapes ELSE (SELECT l.input_shapes FROM tensor_lists l WHERE l.id = o.list_id) END AS input_shapes,
	CASE WHEN o.list_id IS NULL THEN o.input_data_types ELSE (SELECT l.input_data_types FROM tensor_lists l WHERE l.id = o.list_id) END AS input_data_types,
	CASE WHEN o.list_id IS NULL THEN o.input_formats ELSE (SELECT l.input_formats FROM tensor_lists l WHERE l.id = o.list_id) END AS input_formats,
	CASE WHEN o.list_id IS NULL THEN o.output_shapes ELSE (SELECT l.output_shapes FROM tensor_lists l WHERE l.id = o.list_id) END AS output_shapes,
	CASE WHEN o.list_id IS NULL THEN o.output_data_types ELSE (SELECT l.output_data_types FROM tensor_lists l WHERE l.id = o.list_id) END AS output_data_types,
	CASE WHEN o.list_id IS NULL THEN o.output_formats ELSE (SELECT l.output_formats FROM tensor_lists l WHERE l.id = o.list_id) END AS output_formats,
	o.attributes AS attributes,
	o.list_id AS list_id
FROM operator_records o;

CREATE VIEW tasks AS SELECT
	t.id AS id,
	t.device_id AS device_id,
	t.stream_id AS stream_id,
	t.task_id AS task_id,
	o.name AS name,
	o.task_type AS task_type,
	o.category AS category,
	t.start_ns AS start_ns,
	t.end_ns AS end_ns,
	t.end_ns - t.start_ns AS duration_ns,
	t.span_id AS span_id,
	t.context_id AS context_id,
	t.model_id AS model_id,
	t.operator_id AS operator_id,
	o.op_type AS op_type,
	o.kernel_name AS kernel_name,
	o.block_num AS block_num,
	o.input_shapes AS input_shapes,
	o.input_data_types AS input_data_types,
	o.input_formats AS input_formats,
	o.output_shapes AS output_shapes,
	o.output_data_types AS output_data_types,
	o.output_formats AS output_formats,
	o.attributes AS attributes,
	(SELECT r.index_id FROM task_steps r WHERE r.id >= t.id ORDER BY r.id LIMIT 1) AS index_id,
	(SELECT r.step_id FROM task_steps r WHERE r.id >= t.id ORDER BY r.id LIMIT 1) AS step_id
FROM task_records t JOIN operators o ON o.id = t.operator_id
WHERE o.category != 'envelope';

CREATE VIEW spans AS SELECT
	s.id AS id,
	t.parent_id AS parent_id,
	c.cause_id AS cause_id,
	s.thread_id AS thread_id,
	k.name AS name,
	s.start_ns AS start_ns,
	s.end_ns AS end_ns,
	s.end_ns - s.start_ns AS duration_ns,
	t.self_ns AS self_ns,
	k.layer AS layer,
	k.kind AS kind,
	k.item AS item,
	k.shape AS shape,
	k.attributes AS attributes,
	k.sample_rate AS sample_rate,
	d.layer_sequence_index AS layer_sequence_index,
	d.allocated_memory AS allocated_memory,
	d.peak_memory AS peak_memory,
	d.sequence_number AS sequence_number
FROM span_records s JOIN span_kinds k ON k.id = s.kind_id
LEFT JOIN span_tree t ON t.id = s.id LEFT JOIN span_details d ON d.id = s.id
LEFT JOIN span_causes c ON c.id = s.id;

CREATE VIEW api_calls AS SELECT
	s.id AS id,
	s.thread_id AS thread_id,
	k.kind AS level,
	k.name AS name,
	k.item AS item,
	s.start_ns AS start_ns,
	s.end_ns AS end_ns
FROM span_records s JOIN span_kinds k ON k.id = s.kind_id
WHERE k.kind IN ('acl', 'model', 'node', 'communication', 'runtime');

CREATE VIEW operator_statistics AS SELECT
	t.device_id AS device_id,
	o.name AS name,
	o.op_type AS op_type,
	o.task_type AS task_type,
	o.category AS category,
	sum(t.count) AS count,
	sum(t.total_ns) AS total_ns,
	min(t.min_ns) AS min_ns,
	sum(t.total_ns) / sum(t.count) AS mean_ns,
	max(t.max_ns) AS max_ns
FROM name_times t JOIN operators o ON o.id = t.operator_id
GROUP BY t.device_id, o.name, o.op_type, o.task_type, o.category;

CREATE VIEW span_statistics AS SELECT
	k.name AS name,
	k.layer AS layer,
	k.kind AS kind,
	k.sample_rate AS sample_rate,
	sum(t.count) AS count,
	sum(t.total_ns) AS total_ns,
	min(t.min_ns) AS min_ns,
	sum(t.total_ns) / sum(t.count) AS mean_ns,
	max(t.max_ns) AS max_ns,
	sum(t.self_ns) AS self_ns
FROM span_times t JOIN span_kinds k ON k.id = t.kind_id
GROUP BY k.name, k.layer, k.kind, k.sample_rate;

CREATE VIEW collectives AS SELECT
	o.id AS id,
	o.device_id AS device_id,
	o.name AS name,
	o.op_type AS op_type,
	o.group_id AS group_id,
	o.group_name AS group_name,
	o.group_size AS group_size,
	o.sequence AS sequence,
	o.bytes AS bytes,
	o.start_ns AS start_ns,
	o.end_ns AS end_ns,
	o.span_id AS span_id,
	v.model_id AS model_id,
	v.index_id AS index_id,
	o.end_ns - o.start_ns AS duration_ns,
	o.end_ns - o.start_ns - v.overlap_time AS exposed_ns,
	t.transit_ns AS transit_ns,
	t.wait_ns AS wait_ns
FROM HcclOperatorOverlap v JOIN communication_ops o ON o.id = v.op_id
LEFT JOIN communication_times t ON t.id = o.id;

CREATE VIEW links AS SELECT
	o.device_id AS device_id,
	o.group_id AS group_id,
	t.src_rank AS src_rank,
	t.dst_rank AS dst_rank,
	t.transport AS transport,
	count(*) AS transfers,
	sum(t.bytes) AS bytes,
	sum(t.duration_ns) AS duration_ns,
	1.0 * sum(t.bytes) / sum(t.duration_ns) AS bandwidth_gbps
FROM transfers t JOIN communication_ops o ON o.id = t.op_id
GROUP BY o.device_id, o.group_id, t.src_rank, t.dst_rank, t.transport;

CREATE VIEW task_metrics AS SELECT
	p.task AS task,
	f.metric AS metric,
	ifnull((f.w_cycles * r.cycles + f.w0 * r.c0 + f.w1 * r.c1 + f.w2 * r.c2 + f.w3 * r.c3 + f.w4 * r.c4 + f.w5 * r.c5 + f.w6 * r.c6 + f.w7 * r.c7 + f.w8 * r.c8 + f.w9 * r.c9) * CASE f.kind WHEN 'count' THEN 1 WHEN 'ratio' THEN 1.0 / r.cycles WHEN 'time' THEN p.core_ns / 1000 / r.cycles ELSE 1.0 / (CASE f.divisor WHEN 0 THEN r.c0 WHEN 1 THEN r.c1 WHEN 2 THEN r.c2 WHEN 3 THEN r.c3 WHEN 4 THEN r.c4 WHEN 5 THEN r.c5 WHEN 6 THEN r.c6 WHEN 7 THEN r.c7 WHEN 8 THEN r.c8 WHEN 9 THEN r.c9 END) END, 0.0) AS value
FROM task_pmu p JOIN pmu_records r ON r.id = p.id
JOIN pmu_formulas f ON f.device_id = r.device_id AND f.is_vector = r.is_vector
UNION ALL SELECT * FROM (SELECT v.id, n.metric, CASE n.position WHEN 0 THEN v.m0 WHEN 1 THEN v.m1 WHEN 2 THEN v.m2 WHEN 3 THEN v.m3 WHEN 4 THEN v.m4 WHEN 5 THEN v.m5 WHEN 6 THEN v.m6 WHEN 7 THEN v.m7 WHEN 8 THEN v.m8 WHEN 9 THEN v.m9 WHEN 10 THEN v.m10 WHEN 11 THEN v.m11 WHEN 12 THEN v.m12 WHEN 13 THEN v.m13 WHEN 14 THEN v.m14 WHEN 15 THEN v.m15 WHEN 16 THEN v.m16 WHEN 17 THEN v.m17 WHEN 18 THEN v.m18 WHEN 19 THEN v.m19 WHEN 20 THEN v.m20 WHEN 21 THEN v.m21 WHEN 22 THEN v.m22 WHEN 23 THEN v.m23 WHEN 24 THEN v.m24 WHEN 25 THEN v.m25 WHEN 26 THEN v.m26 WHEN 27 THEN v.m27 WHEN 28 THEN v.m28 WHEN 29 THEN v.m29 WHEN 30 THEN v.m30 WHEN 31 THEN v.m31 WHEN 32 THEN v.m32 WHEN 33 THEN v.m33 WHEN 34 THEN v.m34 WHEN 35 THEN v.m35 WHEN 36 THEN v.m36 WHEN 37 THEN v.m37 WHEN 38 THEN v.m38 WHEN 39 THEN v.m39 WHEN 40 THEN v.m40 WHEN 41 THEN v.m41 WHEN 42 THEN v.m42 WHEN 43 THEN v.m43 WHEN 44 THEN v.m44 WHEN 45 THEN v.m45 WHEN 46 THEN v.m46 WHEN 47 THEN v.m47 END AS value
FROM reported_metrics v JOIN reported_metric_names n) WHERE value IS NOT NULL;

CREATE VIEW operator_metrics AS SELECT
	r.device_id AS device_id,
	r.operator_id AS operator_id,
	f.metric AS metric,
	ifnull((f.w_cycles * r.cycles + f.w0 * r.c0 + f.w1 * r.c1 + f.w2 * r.c2 + f.w3 * r.c3 + f.w4 * r.c4 + f.w5 * r.c5 + f.w6 * r.c6 + f.w7 * r.c7 + f.w8 * r.c8 + f.w9 * r.c9) * CASE f.kind WHEN 'count' THEN 1 WHEN 'ratio' THEN 1.0 / r.cycles WHEN 'time' THEN r.core_ns / 1000 / r.cycles ELSE 1.0 / (CASE f.divisor WHEN 0 THEN r.c0 WHEN 1 THEN r.c1 WHEN 2 THEN r.c2 WHEN 3 THEN r.c3 WHEN 4 THEN r.c4 WHEN 5 THEN r.c5 WHEN 6 THEN r.c6 WHEN 7 THEN r.c7 WHEN 8 THEN r.c8 WHEN 9 THEN r.c9 END) END, 0.0) AS value
FROM (SELECT c.device_id, c.is_vector, t.operator_id, total(core_ns) AS core_ns, total(cycles) AS cycles, total(c0) AS c0, total(c1) AS c1, total(c2) AS c2, total(c3) AS c3, total(c4) AS c4, total(c5) AS c5, total(c6) AS c6, total(c7) AS c7, total(c8) AS c8, total(c9) AS c9
FROM task_pmu p JOIN pmu_records c ON c.id = p.id JOIN task_records t ON t.id = p.task GROUP BY 1, 2, 3) r
JOIN pmu_formulas f ON f.device_id = r.device_id AND f.is_vector = r.is_vector
UNION ALL SELECT * FROM reported_operator_metrics;

CREATE VIEW layer_breakdown AS SELECT
	t.device_id AS device_id,
	s.index_id AS index_id,
	m.model_pass AS model_pass,
	m.layer AS layer,
	m.block AS block,
	t.count AS count,
	t.total_ns AS total_ns,
	t.communication_ns AS communication_ns,
	t.exposed_ns AS exposed_ns
FROM layer_times t JOIN model_labels m ON m.id = t.label_id LEFT JOIN steps s ON s.id = t.step_id;

CREATE VIEW kernels AS SELECT
	t.id AS id,
	t.device_id AS device_id,
	t.index_id AS index_id,
	t.stream_id AS stream_id,
	t.name AS name,
	t.op_type AS op_type,
	t.task_type AS task_type,
	t.start_ns AS start_ns,
	t.duration_ns AS duration_ns,
	t.block_num AS block_num,
	coalesce(t.input_shapes, (SELECT k.shape FROM graph_calls c JOIN span_kinds k ON k.id = c.kind_id WHERE c.id = t.id), (SELECT k.shape FROM span_records s JOIN span_kinds k ON k.id = s.kind_id WHERE s.id = g.operator_span)) AS input_shapes,
	t.input_data_types AS input_data_types,
	t.output_shapes AS output_shapes,
	coalesce((SELECT k.name FROM graph_calls c JOIN span_kinds k ON k.id = c.kind_id WHERE c.id = t.id), (SELECT k.name FROM span_records s JOIN span_kinds k ON k.id = s.kind_id WHERE s.id = g.operator_span)) AS operator,
	(SELECT k.name FROM span_records s JOIN span_kinds k ON k.id = s.kind_id WHERE s.id = g.module_span) AS module,
	g.is_backward AS is_backward,
	ifnull((SELECT m.model_pass FROM model_labels m WHERE m.id = (SELECT r.label_id FROM task_labels r WHERE r.id >= t.id ORDER BY r.id LIMIT 1)), 'other') AS model_pass,
	(SELECT m.layer FROM model_labels m WHERE m.id = (SELECT r.label_id FROM task_labels r WHERE r.id >= t.id ORDER BY r.id LIMIT 1)) AS layer,
	ifnull((SELECT m.block FROM model_labels m WHERE m.id = (SELECT r.label_id FROM task_labels r WHERE r.id >= t.id ORDER BY r.id LIMIT 1)), 'other') AS block,
	coalesce((SELECT max((f.w0 * r.c0 + f.w1 * r.c1 + f.w2 * r.c2 + f.w3 * r.c3 + f.w4 * r.c4 + f.w5 * r.c5 + f.w6 * r.c6 + f.w7 * r.c7 + f.w8 * r.c8 + f.w9 * r.c9) / r.cycles) FROM pmu_records r JOIN pmu_formulas f
		USING (device_id, is_vector) WHERE r.id IN (p.one, p.other) AND f.metric IN ('mac_ratio', 'mac_exe_ratio', 'aic_mac_ratio', 'aiv_mac_ratio')),
		(SELECT max(CASE n.position WHEN 0 THEN v.m0 WHEN 1 THEN v.m1 WHEN 2 THEN v.m2 WHEN 3 THEN v.m3 WHEN 4 THEN v.m4 WHEN 5 THEN v.m5 WHEN 6 THEN v.m6 WHEN 7 THEN v.m7 WHEN 8 THEN v.m8 WHEN 9 THEN v.m9 WHEN 10 THEN v.m10 WHEN 11 THEN v.m11 WHEN 12 THEN v.m12 WHEN 13 THEN v.m13 WHEN 14 THEN v.m14 WHEN 15 THEN v.m15 WHEN 16 THEN v.m16 WHEN 17 THEN v.m17 WHEN 18 THEN v.m18 WHEN 19 THEN v.m19 WHEN 20 THEN v.m20 WHEN 21 THEN v.m21 WHEN 22 THEN v.m22 WHEN 23 THEN v.m23 WHEN 24 THEN v.m24 WHEN 25 THEN v.m25 WHEN 26 THEN v.m26 WHEN 27 THEN v.m27 WHEN 28 THEN v.m28 WHEN 29 THEN v.m29 WHEN 30 THEN v.m30 WHEN 31 THEN v.m31 WHEN 32 THEN v.m32 WHEN 33 THEN v.m33 WHEN 34 THEN v.m34 WHEN 35 THEN v.m35 WHEN 36 THEN v.m36 WHEN 37 THEN v.m37 WHEN 38 THEN v.m38 WHEN 39 THEN v.m39 WHEN 40 THEN v.m40 WHEN 41 THEN v.m41 WHEN 42 THEN v.m42 WHEN 43 THEN v.m43 WHEN 44 THEN v.m44 WHEN 45 THEN v.m45 WHEN 46 THEN v.m46 WHEN 47 THEN v.m47 END)
		FROM reported_metrics v, reported_metric_names n WHERE v.id = t.id AND n.metric IN ('mac_ratio', 'mac_exe_ratio', 'aic_mac_ratio', 'aiv_mac_ratio'))) AS mac_ratio,
	coalesce((SELECT max((f.w0 * r.c0 + f.w1 * r.c1 + f.w2 * r.c2 + f.w3 * r.c3 + f.w4 * r.c4 + f.w5 * r.c5 + f.w6 * r.c6 + f.w7 * r.c7 + f.w8 * r.c8 + f.w9 * r.c9) / r.cycles) FROM pmu_records r JOIN pmu_formulas f
		USING (device_id, is_vector) WHERE r.id IN (p.one, p.other) AND f.metric IN ('vec_ratio', 'vec_exe_ratio', 'aic_vec_ratio', 'aiv_vec_ratio')),
		(SELECT max(CASE n.position WHEN 0 THEN v.m0 WHEN 1 THEN v.m1 WHEN 2 THEN v.m2 WHEN 3 THEN v.m3 WHEN 4 THEN v.m4 WHEN 5 THEN v.m5 WHEN 6 THEN v.m6 WHEN 7 THEN v.m7 WHEN 8 THEN v.m8 WHEN 9 THEN v.m9 WHEN 10 THEN v.m10 WHEN 11 THEN v.m11 WHEN 12 THEN v.m12 WHEN 13 THEN v.m13 WHEN 14 THEN v.m14 WHEN 15 THEN v.m15 WHEN 16 THEN v.m16 WHEN 17 THEN v.m17 WHEN 18 THEN v.m18 WHEN 19 THEN v.m19 WHEN 20 THEN v.m20 WHEN 21 THEN v.m21 WHEN 22 THEN v.m22 WHEN 23 THEN v.m23 WHEN 24 THEN v.m24 WHEN 25 THEN v.m25 WHEN 26 THEN v.m26 WHEN 27 THEN v.m27 WHEN 28 THEN v.m28 WHEN 29 THEN v.m29 WHEN 30 THEN v.m30 WHEN 31 THEN v.m31 WHEN 32 THEN v.m32 WHEN 33 THEN v.m33 WHEN 34 THEN v.m34 WHEN 35 THEN v.m35 WHEN 36 THEN v.m36 WHEN 37 THEN v.m37 WHEN 38 THEN v.m38 WHEN 39 THEN v.m39 WHEN 40 THEN v.m40 WHEN 41 THEN v.m41 WHEN 42 THEN v.m42 WHEN 43 THEN v.m43 WHEN 44 THEN v.m44 WHEN 45 THEN v.m45 WHEN 46 THEN v.m46 WHEN 47 THEN v.m47 END)
		FROM reported_metrics v, reported_metric_names n WHERE v.id = t.id AND n.metric IN ('vec_ratio', 'vec_exe_ratio', 'aic_vec_ratio', 'aiv_vec_ratio'))) AS vec_ratio,
	coalesce((SELECT max((f.w0 * r.c0 + f.w1 * r.c1 + f.w2 * r.c2 + f.w3 * r.c3 + f.w4 * r.c4 + f.w5 * r.c5 + f.w6 * r.c6 + f.w7 * r.c7 + f.w8 * r.c8 + f.w9 * r.c9) / r.cycles) FROM pmu_records r JOIN pmu_formulas f
		USING (device_id, is_vector) WHERE r.id IN (p.one, p.other) AND f.metric IN ('scalar_ratio', 'scalar_exe_ratio', 'aic_scalar_ratio', 'aiv_scalar_ratio')),
		(SELECT max(CASE n.position WHEN 0 THEN v.m0 WHEN 1 THEN v.m1 WHEN 2 THEN v.m2 WHEN 3 THEN v.m3 WHEN 4 THEN v.m4 WHEN 5 THEN v.m5 WHEN 6 THEN v.m6 WHEN 7 THEN v.m7 WHEN 8 THEN v.m8 WHEN 9 THEN v.m9 WHEN 10 THEN v.m10 WHEN 11 THEN v.m11 WHEN 12 THEN v.m12 WHEN 13 THEN v.m13 WHEN 14 THEN v.m14 WHEN 15 THEN v.m15 WHEN 16 THEN v.m16 WHEN 17 THEN v.m17 WHEN 18 THEN v.m18 WHEN 19 THEN v.m19 WHEN 20 THEN v.m20 WHEN 21 THEN v.m21 WHEN 22 THEN v.m22 WHEN 23 THEN v.m23 WHEN 24 THEN v.m24 WHEN 25 THEN v.m25 WHEN 26 THEN v.m26 WHEN 27 THEN v.m27 WHEN 28 THEN v.m28 WHEN 29 THEN v.m29 WHEN 30 THEN v.m30 WHEN 31 THEN v.m31 WHEN 32 THEN v.m32 WHEN 33 THEN v.m33 WHEN 34 THEN v.m34 WHEN 35 THEN v.m35 WHEN 36 THEN v.m36 WHEN 37 THEN v.m37 WHEN 38 THEN v.m38 WHEN 39 THEN v.m39 WHEN 40 THEN v.m40 WHEN 41 THEN v.m41 WHEN 42 THEN v.m42 WHEN 43 THEN v.m43 WHEN 44 THEN v.m44 WHEN 45 THEN v.m45 WHEN 46 THEN v.m46 WHEN 47 THEN v.m47 END)
		FROM reported_metrics v, reported_metric_names n WHERE v.id = t.id AND n.metric IN ('scalar_ratio', 'scalar_exe_ratio', 'aic_scalar_ratio', 'aiv_scalar_ratio'))) AS scalar_ratio,
	coalesce((SELECT max((f.w0 * r.c0 + f.w1 * r.c1 + f.w2 * r.c2 + f.w3 * r.c3 + f.w4 * r.c4 + f.w5 * r.c5 + f.w6 * r.c6 + f.w7 * r.c7 + f.w8 * r.c8 + f.w9 * r.c9) / r.cycles) FROM pmu_records r JOIN pmu_formulas f
		USING (device_id, is_vector) WHERE r.id IN (p.one, p.other) AND f.metric IN ('mte1_ratio', 'mte1_exe_ratio', 'aic_mte1_ratio', 'aiv_mte1_ratio')),
		(SELECT max(CASE n.position WHEN 0 THEN v.m0 WHEN 1 THEN v.m1 WHEN 2 THEN v.m2 WHEN 3 THEN v.m3 WHEN 4 THEN v.m4 WHEN 5 THEN v.m5 WHEN 6 THEN v.m6 WHEN 7 THEN v.m7 WHEN 8 THEN v.m8 WHEN 9 THEN v.m9 WHEN 10 THEN v.m10 WHEN 11 THEN v.m11 WHEN 12 THEN v.m12 WHEN 13 THEN v.m13 WHEN 14 THEN v.m14 WHEN 15 THEN v.m15 WHEN 16 THEN v.m16 WHEN 17 THEN v.m17 WHEN 18 THEN v.m18 WHEN 19 THEN v.m19 WHEN 20 THEN v.m20 WHEN 21 THEN v.m21 WHEN 22 THEN v.m22 WHEN 23 THEN v.m23 WHEN 24 THEN v.m24 WHEN 25 THEN v.m25 WHEN 26 THEN v.m26 WHEN 27 THEN v.m27 WHEN 28 THEN v.m28 WHEN 29 THEN v.m29 WHEN 30 THEN v.m30 WHEN 31 THEN v.m31 WHEN 32 THEN v.m32 WHEN 33 THEN v.m33 WHEN 34 THEN v.m34 WHEN 35 THEN v.m35 WHEN 36 THEN v.m36 WHEN 37 THEN v.m37 WHEN 38 THEN v.m38 WHEN 39 THEN v.m39 WHEN 40 THEN v.m40 WHEN 41 THEN v.m41 WHEN 42 THEN v.m42 WHEN 43 THEN v.m43 WHEN 44 THEN v.m44 WHEN 45 THEN v.m45 WHEN 46 THEN v.m46 WHEN 47 THEN v.m47 END)
		FROM reported_metrics v, reported_metric_names n WHERE v.id = t.id AND n.metric IN ('mte1_ratio', 'mte1_exe_ratio', 'aic_mte1_ratio', 'aiv_mte1_ratio'))) AS mte1_ratio,
	coalesce((SELECT max((f.w0 * r.c0 + f.w1 * r.c1 + f.w2 * r.c2 + f.w3 * r.c3 + f.w4 * r.c4 + f.w5 * r.c5 + f.w6 * r.c6 + f.w7 * r.c7 + f.w8 * r.c8 + f.w9 * r.c9) / r.cycles) FROM pmu_records r JOIN pmu_formulas f
		USING (device_id, is_vector) WHERE r.id IN (p.one, p.other) AND f.metric IN ('mte2_ratio', 'mte2_exe_ratio', 'aic_mte2_ratio', 'aiv_mte2_ratio')),
		(SELECT max(CASE n.position WHEN 0 THEN v.m0 WHEN 1 THEN v.m1 WHEN 2 THEN v.m2 WHEN 3 THEN v.m3 WHEN 4 THEN v.m4 WHEN 5 THEN v.m5 WHEN 6 THEN v.m6 WHEN 7 THEN v.m7 WHEN 8 THEN v.m8 WHEN 9 THEN v.m9 WHEN 10 THEN v.m10 WHEN 11 THEN v.m11 WHEN 12 THEN v.m12 WHEN 13 THEN v.m13 WHEN 14 THEN v.m14 WHEN 15 THEN v.m15 WHEN 16 THEN v.m16 WHEN 17 THEN v.m17 WHEN 18 THEN v.m18 WHEN 19 THEN v.m19 WHEN 20 THEN v.m20 WHEN 21 THEN v.m21 WHEN 22 THEN v.m22 WHEN 23 THEN v.m23 WHEN 24 THEN v.m24 WHEN 25 THEN v.m25 WHEN 26 THEN v.m26 WHEN 27 THEN v.m27 WHEN 28 THEN v.m28 WHEN 29 THEN v.m29 WHEN 30 THEN v.m30 WHEN 31 THEN v.m31 WHEN 32 THEN v.m32 WHEN 33 THEN v.m33 WHEN 34 THEN v.m34 WHEN 35 THEN v.m35 WHEN 36 THEN v.m36 WHEN 37 THEN v.m37 WHEN 38 THEN v.m38 WHEN 39 THEN v.m39 WHEN 40 THEN v.m40 WHEN 41 THEN v.m41 WHEN 42 THEN v.m42 WHEN 43 THEN v.m43 WHEN 44 THEN v.m44 WHEN 45 THEN v.m45 WHEN 46 THEN v.m46 WHEN 47 THEN v.m47 END)
		FROM reported_metrics v, reported_metric_names n WHERE v.id = t.id AND n.metric IN ('mte2_ratio', 'mte2_exe_ratio', 'aic_mte2_ratio', 'aiv_mte2_ratio'))) AS mte2_ratio,
	coalesce((SELECT max((f.w0 * r.c0 + f.w1 * r.c1 + f.w2 * r.c2 + f.w3 * r.c3 + f.w4 * r.c4 + f.w5 * r.c5 + f.w6 * r.c6 + f.w7 * r.c7 + f.w8 * r.c8 + f.w9 * r.c9) / r.cycles) FROM pmu_records r JOIN pmu_formulas f
		USING (device_id, is_vector) WHERE r.id IN (p.one, p.other) AND f.metric IN ('mte3_ratio', 'mte3_exe_ratio', 'aic_mte3_ratio', 'aiv_mte3_ratio')),
		(SELECT max(CASE n.position WHEN 0 THEN v.m0 WHEN 1 THEN v.m1 WHEN 2 THEN v.m2 WHEN 3 THEN v.m3 WHEN 4 THEN v.m4 WHEN 5 THEN v.m5 WHEN 6 THEN v.m6 WHEN 7 THEN v.m7 WHEN 8 THEN v.m8 WHEN 9 THEN v.m9 WHEN 10 THEN v.m10 WHEN 11 THEN v.m11 WHEN 12 THEN v.m12 WHEN 13 THEN v.m13 WHEN 14 THEN v.m14 WHEN 15 THEN v.m15 WHEN 16 THEN v.m16 WHEN 17 THEN v.m17 WHEN 18 THEN v.m18 WHEN 19 THEN v.m19 WHEN 20 THEN v.m20 WHEN 21 THEN v.m21 WHEN 22 THEN v.m22 WHEN 23 THEN v.m23 WHEN 24 THEN v.m24 WHEN 25 THEN v.m25 WHEN 26 THEN v.m26 WHEN 27 THEN v.m27 WHEN 28 THEN v.m28 WHEN 29 THEN v.m29 WHEN 30 THEN v.m30 WHEN 31 THEN v.m31 WHEN 32 THEN v.m32 WHEN 33 THEN v.m33 WHEN 34 THEN v.m34 WHEN 35 THEN v.m35 WHEN 36 THEN v.m36 WHEN 37 THEN v.m37 WHEN 38 THEN v.m38 WHEN 39 THEN v.m39 WHEN 40 THEN v.m40 WHEN 41 THEN v.m41 WHEN 42 THEN v.m42 WHEN 43 THEN v.m43 WHEN 44 THEN v.m44 WHEN 45 THEN v.m45 WHEN 46 THEN v.m46 WHEN 47 THEN v.m47 END)
		FROM reported_metrics v, reported_metric_names n WHERE v.id = t.id AND n.metric IN ('mte3_ratio', 'mte3_exe_ratio', 'aic_mte3_ratio', 'aiv_mte3_ratio'))) AS mte3_ratio,
	coalesce((SELECT max((f.w0 * r.c0 + f.w1 * r.c1 + f.w2 * r.c2 + f.w3 * r.c3 + f.w4 * r.c4 + f.w5 * r.c5 + f.w6 * r.c6 + f.w7 * r.c7 + f.w8 * r.c8 + f.w9 * r.c9) / r.cycles) FROM pmu_records r JOIN pmu_formulas f
		USING (device_id, is_vector) WHERE r.id IN (p.one, p.other) AND f.metric IN ('fixpipe_ratio', 'fixpipe_exe_ratio', 'aic_fixpipe_ratio', 'aiv_fixpipe_ratio')),
		(SELECT max(CASE n.position WHEN 0 THEN v.m0 WHEN 1 THEN v.m1 WHEN 2 THEN v.m2 WHEN 3 THEN v.m3 WHEN 4 THEN v.m4 WHEN 5 THEN v.m5 WHEN 6 THEN v.m6 WHEN 7 THEN v.m7 WHEN 8 THEN v.m8 WHEN 9 THEN v.m9 WHEN 10 THEN v.m10 WHEN 11 THEN v.m11 WHEN 12 THEN v.m12 WHEN 13 THEN v.m13 WHEN 14 THEN v.m14 WHEN 15 THEN v.m15 WHEN 16 THEN v.m16 WHEN 17 THEN v.m17 WHEN 18 THEN v.m18 WHEN 19 THEN v.m19 WHEN 20 THEN v.m20 WHEN 21 THEN v.m21 WHEN 22 THEN v.m22 WHEN 23 THEN v.m23 WHEN 24 THEN v.m24 WHEN 25 THEN v.m25 WHEN 26 THEN v.m26 WHEN 27 THEN v.m27 WHEN 28 THEN v.m28 WHEN 29 THEN v.m29 WHEN 30 THEN v.m30 WHEN 31 THEN v.m31 WHEN 32 THEN v.m32 WHEN 33 THEN v.m33 WHEN 34 THEN v.m34 WHEN 35 THEN v.m35 WHEN 36 THEN v.m36 WHEN 37 THEN v.m37 WHEN 38 THEN v.m38 WHEN 39 THEN v.m39 WHEN 40 THEN v.m40 WHEN 41 THEN v.m41 WHEN 42 THEN v.m42 WHEN 43 THEN v.m43 WHEN 44 THEN v.m44 WHEN 45 THEN v.m45 WHEN 46 THEN v.m46 WHEN 47 THEN v.m47 END)
		FROM reported_metrics v, reported_metric_names n WHERE v.id = t.id AND n.metric IN ('fixpipe_ratio', 'fixpipe_exe_ratio', 'aic_fixpipe_ratio', 'aiv_fixpipe_ratio'))) AS fixpipe_ratio
FROM tasks t LEFT JOIN span_origins g ON g.id = t.span_id
LEFT JOIN (SELECT task, min(id) AS one, max(id) AS other FROM task_pmu GROUP BY task) p ON p.task = t.id
WHERE t.category = 'compute';

CREATE VIEW counters AS SELECT
	s.device_id AS device_id,
	s.time_ns AS time_ns,
	k.component AS component,
	k.name AS name,
	s.value AS value,
	k.unit AS unit
FROM counter_samples s JOIN counter_kinds k ON k.id = s.kind_id;

CREATE VIEW memory_blocks AS SELECT
	a.device_id AS device_id,
	a.start_ns AS start_ns,
	a.end_ns AS end_ns,
	a.bytes AS bytes,
	a.owner AS owner,
	a.place AS place,
	CASE l.holds WHEN 0 THEN 'temporary' WHEN 1 THEN 'activations' WHEN 2 THEN 'gradients' WHEN 3 THEN 'optimizer' WHEN 4 THEN 'kept' END AS holds,
	CASE l.label_id % 128 / 16 WHEN 0 THEN 'other' WHEN 1 THEN 'forward' WHEN 2 THEN 'recompute' WHEN 3 THEN 'backward' WHEN 4 THEN 'optimizer' END AS model_pass,
	nullif(l.label_id / 128 - 1, -1) AS layer,
	CASE l.label_id % 16 WHEN 0 THEN 'other' WHEN 1 THEN 'embedding' WHEN 2 THEN 'norm' WHEN 3 THEN 'attention' WHEN 4 THEN 'mlp' WHEN 5 THEN 'moe' WHEN 6 THEN 'head' WHEN 7 THEN 'loss' WHEN 8 THEN 'sampling' END AS block
FROM allocation_labels l JOIN allocations a ON a.rowid = l.id;

CREATE VIEW memory_at_peak AS SELECT
	b.device_id AS device_id,
	b.holds AS holds,
	b.model_pass AS model_pass,
	b.layer AS layer,
	b.block AS block,
	count(*) AS count,
	sum(b.bytes) AS bytes
FROM (SELECT device_id, time_ns, max(bytes) FROM memory WHERE kind = 'allocated' GROUP BY 1) p
        JOIN memory_blocks b ON b.device_id = p.device_id AND b.start_ns <= p.time_ns
        AND ifnull(b.end_ns > p.time_ns, 1) GROUP BY 1, 2, 3, 4, 5;
