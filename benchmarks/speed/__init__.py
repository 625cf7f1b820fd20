"""Speed beside the peers, in events per CPU-second, on inputs generated from a seed."""

import os

# Set before numpy loads. Idle BLAS and OpenMP threads spin, which would count against scikit-learn.
os.environ.update(
    OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1", NUMBA_NUM_THREADS="1"
)
