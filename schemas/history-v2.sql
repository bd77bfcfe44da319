PRAGMA application_id = 1836281960;

PRAGMA user_version = 2;

CREATE TABLE help (
	name TEXT NOT NULL,
	column_name TEXT,
	kind TEXT NOT NULL,
	start_here INTEGER NOT NULL,
	meaning TEXT NOT NULL
);

CREATE TABLE jobs (
	id INTEGER NOT NULL,
	name TEXT NOT NULL,
	folder TEXT NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	rank_count INTEGER NOT NULL,
	ranks_read INTEGER NOT NULL,
	world_size INTEGER NOT NULL,
	chip TEXT,
	phase TEXT,
	tokens REAL,
	marked INTEGER NOT NULL,
	steps INTEGER NOT NULL,
	step_ns INTEGER NOT NULL,
	spread_ns INTEGER NOT NULL,
	mean_step_ns INTEGER NOT NULL,
	undisturbed_step_ns INTEGER NOT NULL,
	compute_ns INTEGER NOT NULL,
	exposed_communication_ns INTEGER NOT NULL,
	free_ns INTEGER NOT NULL,
	communication_ns INTEGER NOT NULL,
	overlap_ns INTEGER NOT NULL,
	launch_wait_ns INTEGER NOT NULL,
	memory_ns INTEGER NOT NULL,
	gap_ns INTEGER,
	mfu REAL,
	memory_peak_bytes INTEGER,
	has_warnings INTEGER NOT NULL,
	advised INTEGER NOT NULL,
	digest TEXT NOT NULL,
	first_project TEXT NOT NULL,
	written_ns INTEGER,
	recorded_ns INTEGER,
	first_folder TEXT,
	shapes TEXT,
	set_up_ns INTEGER,
	PRIMARY KEY (id)
);

CREATE TABLE work (
	job_id INTEGER NOT NULL,
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	detail TEXT NOT NULL,
	count REAL NOT NULL,
	time_ns REAL NOT NULL,
	total_ns REAL NOT NULL,
	spread_ns REAL
);

CREATE TABLE stragglers (
	job_id INTEGER NOT NULL,
	rank_id INTEGER NOT NULL,
	hostname TEXT,
	delay_ns INTEGER NOT NULL,
	share REAL NOT NULL,
	cause TEXT NOT NULL,
	cost_ns INTEGER NOT NULL
);

CREATE TABLE findings (
	job_id INTEGER NOT NULL,
	code TEXT NOT NULL,
	severity TEXT NOT NULL,
	saving_ns INTEGER,
	text TEXT NOT NULL,
	remedy TEXT NOT NULL,
	place TEXT
);

CREATE TABLE job_captures (
	job_id INTEGER NOT NULL,
	rank_id INTEGER,
	project TEXT NOT NULL,
	start_ns INTEGER NOT NULL,
	end_ns INTEGER NOT NULL,
	signature TEXT
);

CREATE TABLE job_aliases (
	job_id INTEGER NOT NULL,
	digest TEXT NOT NULL
);

CREATE TABLE unrecorded (
	name TEXT NOT NULL,
	digest TEXT NOT NULL,
	reason TEXT NOT NULL,
	folder TEXT,
	recorded_ns INTEGER,
	written_ns INTEGER
);

CREATE VIEW step_times AS SELECT
	j.id AS job_id,
	datetime(j.start_ns / 1000000000, 'unixepoch') AS started,
	j.name AS name,
	j.phase AS phase,
	j.world_size AS world_size,
	j.chip AS chip,
	j.step_ns AS step_ns,
	j.spread_ns AS spread_ns,
	j.mfu AS mfu,
	j.memory_peak_bytes AS memory_peak_bytes
FROM jobs j;
