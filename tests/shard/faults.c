/* Fails call 1 on the last rank, then call 2, and so on, in a run that makes every collective call.
 * Each must be an error on all ranks or on none, and leak nothing. */
#include <stdio.h>

#include "layer/heap.h"
#include "layer/layer.h"
#include "shard/ranks.h"

enum {
    COUNT_OF_W = 40000 /* two buckets */
};

typedef struct {
    const char *name;
    void (*fail_call)(long nth);
    const char *(*failed_call)(void);
} fault_source;

static const fault_source sources[] = {{"OpenCL calls", layer_fail_call, layer_failed_call},
                                       {"allocations", heap_fail_call, heap_failed_call}};

typedef struct {
    talweg_optimizer *opt;
    talweg_tensor *w;
    float values[COUNT_OF_W];
} scene;

/* Check's assertions allocate, and would meet the fault themselves. */
static bool succeeded(talweg_status status, const char *call)
{
    int statuses[] = {(int)status, -(int)status};
    MPI_Allreduce(MPI_IN_PLACE, statuses, 2, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    if (statuses[0] == -statuses[1])
        return status == TALWEG_OK;
    fprintf(stderr, "rank %d: %s gave status %d, unlike another rank: %s\n", my_rank, call, status,
            talweg_last_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
    return false;
}

#define TOGETHER(call)                                                                             \
    if (!succeeded(call, #call))                                                                   \
    return false

static void set_up(scene *s)
{
    s->opt = new_optimizer("adamw ema=0.5 clip_norm=1 zero_grad=true");
    s->w = add_vector(s->opt, "w", COUNT_OF_W, NULL);
    OK(talweg_allocate(s->opt));
    OK(talweg_add_group(s->opt, "whole", "lamb"));
    OK(talweg_add_group(s->opt, "masked", "row_mask=true"));
    add_vector(s->opt, "whole", 5, "whole");
    add_vector(s->opt, "masked", 5, "masked");
}

static bool play(scene *s)
{
    TOGETHER(talweg_allocate(s->opt));
    TOGETHER(talweg_write(s->w, "param", s->values, COUNT_OF_W));
    TOGETHER(talweg_ascend(s->opt, 1));
    TOGETHER(talweg_step(s->opt));
    TOGETHER(talweg_swap_in_average(s->opt));
    TOGETHER(talweg_swap_out_average(s->opt));
    TOGETHER(talweg_read(s->w, "exp_avg", s->values, COUNT_OF_W));
    TOGETHER(talweg_save_with(s->opt, path_to("run"), &(talweg_entry){"key", "data", 4}, 1));
    TOGETHER(talweg_load(s->opt, path_to("run")));
    return true;
}

static bool join_and_play(scene *s)
{
    TOGETHER(talweg_mpi_join(s->opt, MPI_COMM_WORLD, "bucket_bytes=1"));
    return play(s);
}

/* Returns whether the fault was reached. */
static bool run(const fault_source *source, long nth)
{
    static scene s;
    set_up(&s);
    source->fail_call(am_last() ? nth : 0);
    const bool finished = join_and_play(&s);
    const char *fault = source->failed_call();
    source->fail_call(0);
    /* An event that cannot be polled counts as pending, which costs nothing but time. */
    ck_assert_msg(!finished || !fault || strcmp(fault, "clGetEventInfo") == 0,
                  "call %ld, %s, failed unnoticed", nth, fault);
    talweg_optimizer_destroy(s.opt);
    int reached = fault != NULL;
    MPI_Bcast(&reached, 1, MPI_INT, rank_count - 1, MPI_COMM_WORLD);
    ck_assert(reached || finished);
    return reached;
}

/* The device keeps its programs, and the event of its last upload. */
static long settled_handles(void)
{
    talweg_optimizer_destroy(new_optimizer("adamw"));
    return layer_live_handles();
}

START_TEST(a_failure_on_one_rank_is_an_error_on_all)
{
    run(&sources[_i], 0);
    const long handles = settled_handles();
    long nth = 1;
    while (run(&sources[_i], nth))
        nth++;
    ck_assert_int_gt(nth, 1);
    ck_assert_int_le(settled_handles(), handles);
    if (my_rank == 0)
        printf("%ld %s\n", nth - 1, sources[_i].name);
}
END_TEST

void add_tests(Suite *suite)
{
    layer_install();
    for (int i = 0; i < (int)COUNT(sources); i++)
        tcase_add_loop_test(add_case(suite, sources[i].name, ""),
                            a_failure_on_one_rank_is_an_error_on_all, i, i + 1);
}
