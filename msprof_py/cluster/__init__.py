"""The analysis across the ranks of a job, and the writing of `cluster.db`."""
