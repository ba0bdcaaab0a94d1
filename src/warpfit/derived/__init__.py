"""`@wf.operator`, and all that is derived from a declaration."""
