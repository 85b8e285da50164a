/* talweg-bench-sharded: a sharded AdamW step beside its parts, each on its own. They are MPI's two
 * collectives over host memory, and an ordinary step on one rank's share. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <talweg/mpi.h>

#include "step/model.h"

#define SPEC "adamw lr=0.125 weight_decay=0"

enum {
    ROUNDS = 7,
    EXIT_USAGE = 2
};

typedef struct {
    int rank, size;
    bench_model model;
    talweg_device *device;
    talweg_optimizer *sharded, *share;
    size_t share_count;
    float *gradients, *sums, *params; /* for the bare collectives */
    int *counts;
} arena;

typedef struct {
    const char *name;
    bool (*run)(const arena *at, size_t bucket_bytes);
    size_t bucket_bytes;
    double seconds[ROUNDS];
} contender;

static bool step(talweg_optimizer *opt)
{
    return talweg_ok(talweg_step(opt)) && talweg_ok(talweg_wait(opt));
}

static bool run_sharded(const arena *at, size_t bucket_bytes)
{
    (void)bucket_bytes;
    return step(at->sharded);
}

static bool run_kernel(const arena *at, size_t bucket_bytes)
{
    (void)bucket_bytes;
    return step(at->share);
}

static size_t step_bucket_bytes;

/* MPI's profiling interface shows how large the step's buckets are. */
int MPI_Reduce_scatter(const void *sendbuf, void *recvbuf, const int recvcounts[],
                       MPI_Datatype datatype, MPI_Op op, MPI_Comm comm)
{
    int size;
    PMPI_Comm_size(comm, &size);
    if (recvcounts[0] * sizeof(float) * size > step_bucket_bytes)
        step_bucket_bytes = recvcounts[0] * sizeof(float) * size;
    return PMPI_Reduce_scatter(sendbuf, recvbuf, recvcounts, datatype, op, comm);
}

/* On data that is in host memory, and already lies as MPI wants it. */
static bool run_collectives(const arena *at, size_t bucket_bytes)
{
    const size_t most = bucket_bytes / sizeof(float) / at->size;
    for (size_t first = 0; first < at->share_count; first += most) {
        const int count = (int)(at->share_count - first < most ? at->share_count - first : most);
        for (int rank = 0; rank < at->size; rank++)
            at->counts[rank] = count;
        PMPI_Reduce_scatter(at->gradients + first * at->size, at->sums + first, at->counts,
                            MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        MPI_Allgather(MPI_IN_PLACE, count, MPI_FLOAT, at->params + first * at->size, count,
                      MPI_FLOAT, MPI_COMM_WORLD);
    }
    return true;
}

/* Rank r's gradient is r + 1 times the numbers, so Adam's first step is the rate times their sign.
 */
static bool check_first_step(const arena *at)
{
    const model_numbers *numbers = random_numbers();
    TRY(step(at->sharded));
    for (size_t t = 0; t < at->model.count; t++) {
        const model_tensor *tensor = &at->model.tensors[t];
        TRY_TALWEG(
            talweg_read(talweg_tensor_at(at->sharded, t), "param", at->params, tensor->count));
        for (size_t i = 0; i < tensor->count; i++) {
            const size_t place = (tensor->first + i) % PERIOD;
            const double mean = numbers->gradients[place] * (at->size + 1) / 2.0;
            const double expected = numbers->weights[place] - 0.125 * mean / (fabs(mean) + 1e-8);
            if (!(fabs(at->params[i] - expected) < 1e-6))
                return FAIL("element %zu of tensor %zu is %g, not %g", i, t, at->params[i],
                            expected);
        }
    }
    return true;
}

static bool fill(const arena *at, talweg_optimizer *opt, const bench_model *model)
{
    for (size_t t = 0; t < model->count; t++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", t);
        TRY_TALWEG(talweg_add_tensor(NULL, opt, name, 1, &model->tensors[t].count, NULL));
    }
    TRY_TALWEG(talweg_allocate(opt));
    for (size_t t = 0; t < model->count; t++) {
        const model_tensor *tensor = &model->tensors[t];
        repeat_numbers(at->params, random_numbers()->weights, tensor);
        TRY_TALWEG(talweg_write(talweg_tensor_at(opt, t), "param", at->params, tensor->count));
        repeat_numbers(at->params, random_numbers()->gradients, tensor);
        for (size_t i = 0; i < tensor->count; i++)
            at->params[i] *= (float)(at->rank + 1);
        TRY_TALWEG(talweg_write(talweg_tensor_at(opt, t), "grad", at->params, tensor->count));
    }
    return true;
}

static bool open_arena(arena *at, model_kind kind, const char *join_options)
{
    TRY(model_create(&at->model, (model_recipe){kind}));
    at->share_count = (at->model.elements + at->size - 1) / at->size;
    const model_tensor padded = {.count = at->share_count * at->size};
    at->gradients = calloc(padded.count, sizeof(float));
    at->params = calloc(padded.count, sizeof(float));
    at->sums = calloc(at->share_count, sizeof(float));
    at->counts = calloc(at->size, sizeof(int));
    TRY((at->gradients && at->params && at->sums && at->counts) || FAIL("out of memory"));
    repeat_numbers(at->gradients, random_numbers()->gradients, &padded);

    TRY_TALWEG(talweg_mpi_device_open(&at->device, NULL, MPI_COMM_WORLD));
    TRY_TALWEG(talweg_optimizer_create(&at->sharded, at->device, SPEC));
    TRY_TALWEG(talweg_optimizer_create(&at->share, at->device, SPEC));
    TRY_TALWEG(talweg_mpi_join(at->sharded, MPI_COMM_WORLD, join_options));
    bench_model share;
    TRY(model_create(&share, (model_recipe){FLAT, at->share_count}));
    const bool ok = fill(at, at->sharded, &at->model) && fill(at, at->share, &share);
    model_destroy(&share);
    return ok && check_first_step(at);
}

static void close_arena(arena *at)
{
    talweg_optimizer_destroy(at->sharded);
    talweg_optimizer_destroy(at->share);
    talweg_device_close(at->device);
    model_destroy(&at->model);
    free(at->gradients);
    free(at->params);
    free(at->sums);
    free(at->counts);
}

/* Until the slowest rank is done. */
static bool time_once(double *seconds, const arena *at, const contender *entrant)
{
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    TRY(entrant->run(at, entrant->bucket_bytes));
    *seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return true;
}

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median_of(contender *entrant)
{
    qsort(entrant->seconds, ROUNDS, sizeof(double), compare_doubles);
    return entrant->seconds[ROUNDS / 2];
}

/* The field is the step, its kernel, and then ways to make the collectives. */
static void report(const arena *at, contender *field, size_t count)
{
    printf("AdamW on %zu tensors, %zu parameters, %d ranks, buckets of %zu KiB, %s\n",
           at->model.count, at->model.elements, at->size, step_bucket_bytes >> 10,
           talweg_device_name(at->device));
    printf("%-34s %8s   step / (this + kernel)\n", "", "ms");
    for (size_t i = 0; i < count; i++) {
        printf("%-34s %8.1f", field[i].name, 1e3 * median_of(&field[i]));
        if (i >= 2)
            printf("   %.2f", median_of(&field[0]) / (median_of(&field[i]) + median_of(&field[1])));
        putchar('\n');
    }
}

static bool race(const arena *at)
{
    contender field[] = {
        {"sharded step", run_sharded},
        {"kernel on one share", run_kernel},
        {"collectives, in the step's buckets", run_collectives, step_bucket_bytes},
        {"collectives, 16 MiB at a time", run_collectives, 16 << 20},
    };
    /* An extra round warms up, and is overwritten. */
    for (size_t round = 0; round <= ROUNDS; round++)
        for (size_t i = 0; i < COUNT(field); i++)
            TRY(time_once(&field[i].seconds[round % ROUNDS], at, &field[i]));
    if (at->rank == 0)
        report(at, field, COUNT(field));
    return true;
}

int main(int argc, char **argv)
{
    const char *model = argc > 1 ? argv[1] : "gpt2";
    if (argc > 3 || (strcmp(model, "gpt2") != 0 && strcmp(model, "resnet50") != 0)) {
        fputs("usage: mpirun -np N talweg-bench-sharded [gpt2|resnet50] [bucket_bytes=N]\n",
              stderr);
        return EXIT_USAGE;
    }
    arena at = {0};
    int threading;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &at.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &at.size);
    if (at.size < 2) {
        complain("one rank sends nothing; start this with mpirun -np 2 or more");
        MPI_Finalize();
        return EXIT_USAGE;
    }
    if (!open_arena(&at, strcmp(model, "gpt2") == 0 ? GPT_2 : RESNET_50,
                    argc > 2 ? argv[2] : NULL) ||
        !race(&at))
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    close_arena(&at);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
