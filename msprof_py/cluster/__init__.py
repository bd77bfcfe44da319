"""What only a look across the ranks of a job can tell."""
