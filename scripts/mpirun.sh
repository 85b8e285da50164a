#!/usr/bin/env bash
# mpirun.sh RANKS PROGRAM [ARGS] runs a job on this machine alone, over shared memory and loopback,
# as any user and on however few cores.
set -euo pipefail
ranks=$1
shift

threads=$(($(nproc) / ranks))
export POCL_MAX_PTHREAD_COUNT=$((threads > 0 ? threads : 1))
unset POCL_AFFINITY
# Open MPI leaks from modules that it has unloaded, which no suppression can name.
export ASAN_OPTIONS=detect_leaks=0:${ASAN_OPTIONS:-}
exec mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 \
    --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo -np "$ranks" "$@"
