"""The terms that every layer shares: errors, findings, selections, and what kernels and collectives are called."""
