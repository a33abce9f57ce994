"""Where jobs run: in this process, on its threads, in a process pool, or on a Dask cluster.

A job is a call with no arguments that computes on one thread, so its result does not depend on
where it ran or how often it was tried.
"""
