/* The ranks of a job, and how they fail together.
 *
 * The ranks vote before every collective, and once more at the end of a public call. A rank that
 * fails simply returns up to that last vote, which meets whichever vote the others have come to.
 * So all learn of the failure, and the code in between is written with TW_TRY as anywhere else. */
#ifndef TW_SHARD_COMMUNICATOR_H
#define TW_SHARD_COMMUNICATOR_H

#include "optimizer/hooks.h"

enum {
    TW_SCRATCH_ELEMENTS = 1 << 18
};

typedef struct {
    talweg_transport transport;
    uintptr_t channel;
    talweg_place place;

    tw_call call;
    uint64_t arguments; /* a digest of those that the ranks must share */
    bool all_failed;    /* in this call, and all know it */
    bool dissolved;

    float *scratch;
    int *counts, *offsets; /* one for each rank */
} tw_communicator;

/* If it fails there is nobody to tell, and nothing to close. */
talweg_status tw_comm_open(tw_communicator *out, const talweg_transport *transport, void *source);
/* Allocates the scratch, counts and offsets. */
talweg_status tw_comm_allocate(tw_communicator *comm);
/* Ranks that are in another call get an error, and so does every later call of theirs. */
void tw_comm_close(tw_communicator *comm);

/* Begins a public call, which must end with tw_agree. It sends nothing. */
void tw_begin_call(tw_communicator *comm, tw_call call, uint64_t arguments);
/* A vote: if any rank has failed or is in another call, all get the same status and message. */
talweg_status tw_agree(tw_communicator *comm, talweg_status status);
/* A vote that also tells whether the ranks have the same `value`. */
talweg_status tw_compare(bool *same, tw_communicator *comm, uint64_t value);

/* From rank 0. */
talweg_status tw_broadcast(tw_communicator *comm, void *data, size_t bytes);
talweg_status tw_all_reduce(tw_communicator *comm, void *data, size_t count, talweg_reduction how);
talweg_status tw_reduce_scatter(tw_communicator *comm, const float *all, float *mine,
                                const int *counts);
/* This rank's bytes are in `all` already, since MPI gathers in place on all ranks or on none. */
talweg_status tw_all_gather(tw_communicator *comm, void *all, const int *bytes, const int *offsets);

#endif
