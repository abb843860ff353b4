"""Private machinery: papermill runs, sweeps, reports, and mapping tasks over workers."""
