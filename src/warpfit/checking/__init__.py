"""What `warpfit check` finds: `subjects` reads the kernels, and `verdicts` and `builds` judge them.

`modules`, `arguments` and `catalogue` also serve `warpfit export` and `warpfit warm`.
"""
