/* The ranks of a job, and how they fail together.
 *
 * The ranks vote before every collective, and once more at the end of a public call. A rank that
 * fails simply returns up to that last vote, which meets whichever vote the others have come to.
 * So all learn of the failure, and the code in between is written with TW_TRY as anywhere else.
 *
 * A NULL team is a process on its own, for which none of this does anything. */
#ifndef TW_SHARD_TEAM_H
#define TW_SHARD_TEAM_H

#include <talweg/shard.h>

#include "base/error.h"

typedef enum {
    CALL_OPEN,
    CALL_JOIN,
    CALL_ALLOCATE,
    CALL_BROADCAST,
    CALL_READ,
    CALL_WRITE,
    CALL_SET_STEPS,
    CALL_WRITE_STATS,
    CALL_STEP,
    CALL_ASCEND,
    CALL_SWAP_IN,
    CALL_SWAP_OUT,
    CALL_SAVE,
    CALL_EXPORT,
    CALL_LOAD,
    CALL_LOAD_WEIGHTS,
    CALL_DESTROY /* the last, so that no vote overlooks it */
} tw_call;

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
} tw_team;

/* If it fails there is no team to tell, and nothing to close. */
talweg_status tw_team_open(tw_team *out, const talweg_transport *transport, void *source);
/* Allocates the scratch, counts and offsets. */
talweg_status tw_team_equip(tw_team *team);
/* Ranks that are in another call get an error, and so does every later call of theirs. */
void tw_team_close(tw_team *team);

static inline bool tw_leads(const tw_team *team)
{
    return !team || team->place.rank == 0;
}

/* Begins a public call, which must end with tw_agree. It sends nothing. */
void tw_begin_call(tw_team *team, tw_call call, uint64_t arguments);
/* A vote: if any rank has failed or is in another call, all get the same status and message. */
talweg_status tw_agree(tw_team *team, talweg_status status);
/* A vote that also tells whether the ranks have the same `value`. */
talweg_status tw_compare(bool *same, tw_team *team, uint64_t value);

/* From rank 0. */
talweg_status tw_broadcast(tw_team *team, void *data, size_t bytes);
talweg_status tw_all_reduce(tw_team *team, void *data, size_t count, talweg_reduction how);
talweg_status tw_reduce_scatter(tw_team *team, const float *all, float *mine, const int *counts);
talweg_status tw_all_gather(tw_team *team, const void *mine, void *all, const int *bytes,
                            const int *offsets);

#endif
