"""The results schema, the run folder, and the execution of jobs."""
