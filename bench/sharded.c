/* talweg-bench-sharded: a sharded AdamW step beside its parts, each on its own. They are MPI's two
 * collectives over host memory, and an ordinary step on one rank's share. */
#include <talweg/mpi.h>

#include "step/contenders.h"

static const char *join_options;
static int ranks;
static size_t share, step_bucket_bytes;
static float *gradients, *sums, *params; /* for the bare collectives */

/* MPI's profiling interface shows how large the step's buckets are. */
int MPI_Reduce_scatter(const void *sendbuf, void *recvbuf, const int recvcounts[],
                       MPI_Datatype datatype, MPI_Op op, MPI_Comm comm)
{
    if (recvcounts[0] * sizeof(float) * ranks > step_bucket_bytes)
        step_bucket_bytes = recvcounts[0] * sizeof(float) * ranks;
    return PMPI_Reduce_scatter(sendbuf, recvbuf, recvcounts, datatype, op, comm);
}

/* On data that is in host memory, and already lies as MPI wants it. */
static bool run_collectives(double *seconds, void *bucket_bytes, size_t steps)
{
    const size_t most = *(size_t *)bucket_bytes / sizeof(float) / ranks;
    int counts[ranks];
    const double start = now();
    for (size_t step = 0; step < steps; step++)
        for (size_t first = 0; first < share; first += most) {
            const int count = (int)(share - first < most ? share - first : most);
            for (int rank = 0; rank < ranks; rank++)
                counts[rank] = count;
            PMPI_Reduce_scatter(gradients + first * ranks, sums + first, counts, MPI_FLOAT, MPI_SUM,
                                MPI_COMM_WORLD);
            MPI_Allgather(MPI_IN_PLACE, count, MPI_FLOAT, params + first * ranks, count, MPI_FLOAT,
                          MPI_COMM_WORLD);
        }
    *seconds = now() - start;
    return true;
}

/* Every rank gets the slowest one's time, so all of them plan the same turns. */
static bool run_together(double *seconds, void *state, size_t steps)
{
    const bench_contender *part = state;
    MPI_Barrier(MPI_COMM_WORLD);
    if (!part->run(seconds, part->state, steps))
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    MPI_Allreduce(MPI_IN_PLACE, seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return true;
}

static bool join(talweg_optimizer *opt)
{
    return talweg_ok(talweg_mpi_join(opt, MPI_COMM_WORLD, join_options));
}

static bool open_parts(bench_race *parts, bench_session *session, model_kind kind)
{
    static size_t large_bucket_bytes = 16 << 20;
    bench_job *job;
    TRY_TALWEG(talweg_mpi_device_open(&session->device, NULL, MPI_COMM_WORLD));
    TRY(job_create(&job, session, (bench_workload){.rule = "adamw", {kind}}));
    job->prepare = join;
    TRY(open_talweg(parts, job, "sharded step"));
    job_destroy(job);
    share = (parts->elements + ranks - 1) / ranks;
    TRY(open_talweg_alone(parts, (bench_workload){.rule = "adamw", {FLAT, share}}, "its kernel"));

    gradients = allocate(2 * ranks + 1, share * sizeof(float));
    params = gradients + ranks * share;
    sums = params + ranks * share;
    repeat_numbers(gradients, random_numbers()->gradients, &(model_tensor){.count = ranks * share});
    enter(parts, (bench_contender){"collectives", "buckets", &step_bucket_bytes, run_collectives});
    enter(parts, (bench_contender){"collectives", "16 MiB", &large_bucket_bytes, run_collectives});
    return true;
}

int main(int argc, char **argv)
{
    const bool json = argc > 1 && is_named(argv[1], "--json");
    argc -= json;
    argv += json;
    const char *model = argc > 1 ? argv[1] : "gpt2";
    join_options = argc > 2 ? argv[2] : NULL;
    int threading, rank;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks < 2 || argc > 3 || !(is_named(model, "gpt2") || is_named(model, "resnet50"))) {
        fputs("usage: mpirun -np N talweg-bench-sharded [--json] [gpt2|resnet50] [bucket_bytes=N], "
              "with N of 2 or more\n",
              stderr);
        MPI_Finalize();
        return 2;
    }
    bench_session session = {.memory = CL_ULONG_MAX, .results = json_array()};
    session.table = rank == 0 && !json ? stdout : fopen("/dev/null", "w");
    bench_race parts = {&session, model};
    if (!open_parts(&parts, &session, is_named(model, "gpt2") ? GPT_2 : RESNET_50))
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    bench_race race = {&session, model, "A sharded AdamW step and its parts", parts.elements, 7};
    for (bench_contender *part = parts.contenders; part < parts.contenders + parts.count; part++)
        memcpy(enter(&race, (bench_contender){part->name, "", part, run_together})->form,
               part->form, sizeof part->form);
    run_race(&race, true);

    const json_t *times = json_object_get(json_array_get(session.results, 0), "contenders");
    double seconds[4];
    for (size_t i = 0; i < COUNT(seconds); i++)
        seconds[i] = NUMBER_OF(json_array_get(times, i), "seconds");
    fprintf(session.table,
            "\nOn %d ranks, the step over its kernel plus the collectives is %.2f in its buckets "
            "of %zu KiB, and %.2f at 16 MiB.\n",
            ranks, seconds[0] / (seconds[1] + seconds[2]), step_bucket_bytes >> 10,
            seconds[0] / (seconds[1] + seconds[3]));
    if (json && rank == 0)
        json_dumpf(times, stdout, 0);
    close_race(&parts);
    talweg_device_close(session.device);
    json_decref(session.results);
    free(gradients);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
