#include "base/reading.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/number.h"

enum {
    /* Bytes. On a busy machine, a new thread may wait some milliseconds for a core. */
    WORTH_A_THREAD = 16 << 20,
    BLOCK = 256 << 10, /* stays in the cache of the core that has read it */
    TURNS = 3          /* one for each thread's block, and the one before those */
};

/* What the two threads share in either kind of reading. */
typedef struct {
    atomic_bool has_failed;
    talweg_status status;          /* of the first failure */
    char message[TW_MESSAGE_SIZE]; /* since each thread has a last error of its own */
} outcome;

static void carry_out(outcome *out, tw_read read)
{
    const talweg_status status = tw_file_read(read.file, read.offset, read.data, read.bytes);
    if (status != TALWEG_OK && !atomic_exchange(&out->has_failed, true)) {
        out->status = status;
        snprintf(out->message, sizeof out->message, "%s", talweg_last_error());
    }
}

static talweg_status share(tw_task *task, void *job, uint64_t bytes, const outcome *out)
{
    if (bytes >= WORTH_A_THREAD)
        tw_run_on_two_threads(task, job);
    else
        task(job);
    return out->has_failed ? TW_FAIL(out->status, "%s", out->message) : TALWEG_OK;
}

typedef struct {
    const tw_read *reads;
    size_t count;
    atomic_size_t taken;
    outcome outcome;
} read_list;

static void take_reads(void *context)
{
    read_list *job = context;
    for (size_t i = job->taken++; i < job->count && !job->outcome.has_failed; i = job->taken++)
        carry_out(&job->outcome, job->reads[i]);
}

talweg_status tw_read_all(const tw_read *reads, size_t count)
{
    read_list job = {reads, count};
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += reads[i].bytes;
    return share(take_reads, &job, bytes, &job.outcome);
}

/* A thread holds a block's turn from claiming the block until it has consumed it. */
typedef struct {
    tw_file file;
    uint64_t offset, bytes;
    tw_consumer *consume;
    void *context;
    char *memory; /* a block for each thread */
    atomic_size_t threads;
    tw_mutex claiming, turns[TURNS];
    uint64_t claimed;
    outcome outcome;
} block_stream;

static bool claim_block(uint64_t *block, block_stream *job)
{
    tw_lock(&job->claiming);
    *block = job->claimed++;
    const bool is_needed = *block * BLOCK < job->bytes && !job->outcome.has_failed;
    if (is_needed)
        tw_lock(&job->turns[*block % TURNS]);
    tw_unlock(&job->claiming);
    return is_needed;
}

static void take_blocks(void *context)
{
    block_stream *job = context;
    char *data = job->memory + job->threads++ * BLOCK;
    for (uint64_t block; claim_block(&block, job);) {
        const size_t bytes = tw_min(job->bytes - block * BLOCK, BLOCK);
        carry_out(&job->outcome, (tw_read){job->file, job->offset + block * BLOCK, data, bytes});
        tw_mutex *previous = &job->turns[(block + TURNS - 1) % TURNS];
        tw_lock(previous);
        tw_unlock(previous);
        if (!job->outcome.has_failed)
            job->consume(job->context, data, bytes);
        tw_unlock(&job->turns[block % TURNS]);
    }
}

talweg_status tw_read_through(tw_file file, uint64_t offset, uint64_t bytes, tw_consumer *consume,
                              void *context)
{
    block_stream job = {file,
                        offset,
                        bytes,
                        consume,
                        context,
                        .claiming = TW_UNLOCKED,
                        .turns = {TW_UNLOCKED, TW_UNLOCKED, TW_UNLOCKED}};
    job.memory = malloc(tw_min(bytes, (size_t)2 * BLOCK) + 1);
    if (!job.memory)
        return TW_OUT_OF_MEMORY();
    const talweg_status status = share(take_blocks, &job, bytes, &job.outcome);
    free(job.memory);
    return status;
}
