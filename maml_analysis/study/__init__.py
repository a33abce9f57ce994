"""Many runs and their analyses, from one file, on one machine or a cluster."""
