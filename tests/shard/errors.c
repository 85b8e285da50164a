/* What goes wrong on one rank is an error on all. A hang would end in ctest's timeout. */
#include <stdio.h>
#include <threads.h>

#include "shard/parts.h"
#include "shard/spy.h"

static talweg_optimizer *new_joined(const char *spec)
{
    talweg_optimizer *opt = new_optimizer(spec);
    OK(talweg_mpi_join(opt, MPI_COMM_WORLD, NULL));
    return opt;
}

static const char *from_last(const char *message)
{
    static char text[256];
    snprintf(text, sizeof text, "rank %d: %s", rank_count - 1, message);
    return text;
}

START_TEST(specs_that_differ_cannot_join)
{
    talweg_optimizer *opt = new_optimizer(am_last() ? "adamw beta2=0.95" : "adamw");
    REFUSED(talweg_mpi_join(opt, MPI_COMM_WORLD, NULL), TALWEG_INVALID,
            from_last("it has beta2=0.95 in group \"default\", where rank 0 has beta2=0.999"));
    OK(talweg_set(opt, NULL, "beta2", 0.95));
    OK(talweg_mpi_join(opt, MPI_COMM_WORLD, NULL));
    REFUSED(talweg_mpi_join(opt, MPI_COMM_WORLD, NULL), TALWEG_INVALID, "joined already");
    talweg_optimizer_destroy(opt);

    opt = new_optimizer(am_last() ? "sgd" : "adamw");
    REFUSED(talweg_mpi_join(opt, MPI_COMM_WORLD, NULL), TALWEG_INVALID, "with the rule sgd");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(joining_checks_its_arguments_on_every_rank)
{
    talweg_optimizer *opt = new_optimizer("adamw");
    REFUSED(talweg_mpi_join(opt, MPI_COMM_NULL, NULL), TALWEG_IO_ERROR, "MPI_COMM_NULL");
    REFUSED(talweg_mpi_join(am_last() ? NULL : opt, MPI_COMM_WORLD, NULL), TALWEG_INVALID,
            "opt is NULL");
    REFUSED(talweg_mpi_join(opt, MPI_COMM_WORLD, am_last() ? "bucket=4" : NULL), TALWEG_INVALID,
            "bucket_bytes");
    REFUSED(talweg_join(opt, &(talweg_transport){0}, NULL, NULL), TALWEG_INVALID, "is NULL");
    talweg_optimizer_destroy(opt);

    talweg_device *device;
    REFUSED(talweg_mpi_device_open(&device, am_last() ? "no such card" : NULL, MPI_COMM_WORLD),
            TALWEG_NO_DEVICE, from_last("no OpenCL device matches"));
    ck_assert_ptr_null(device);
}
END_TEST

START_TEST(tensors_that_differ_cannot_be_allocated)
{
    talweg_optimizer *opt = new_joined("adamw");
    if (!am_last())
        add_vector(opt, "w", 6, NULL);
    REFUSED(talweg_allocate(opt), TALWEG_INVALID,
            from_last("it has no more tensors, where rank 0 has tensor \"w\""));
    if (am_last())
        OK(talweg_add_tensor(NULL, opt, "w", 2, (size_t[]){2, 3}, NULL));
    REFUSED(talweg_allocate(opt), TALWEG_INVALID, from_last("it has tensor \"w\" (2x3)"));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(ranks_that_drift_apart_cannot_step_until_they_agree)
{
    twins pair = new_twins("adamw", NULL);
    talweg_tensor *big = tensor_named(pair.sharded, "big");
    OK(talweg_set(pair.sharded, NULL, "lr", am_last() ? 0.5 : 1e-3));
    REFUSED(talweg_step(pair.sharded), TALWEG_INVALID, from_last("it has lr=0.5"));
    OK(talweg_set(pair.sharded, NULL, "lr", 1e-3));
    OK(talweg_freeze(big, am_last()));
    REFUSED(talweg_step(pair.sharded), TALWEG_INVALID, from_last("it has frozen tensor \"big\""));
    OK(talweg_freeze(big, false));
    REFUSED(talweg_ascend(pair.sharded, am_last() ? -1 : 1), TALWEG_INVALID,
            from_last("the radius cannot be -1"));
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(ranks_in_different_calls_are_told_so)
{
    twins pair = new_twins("adamw", NULL);
    float values[37];
    talweg_tensor *bias = tensor_named(pair.sharded, "bias");
    REFUSED(my_rank == 0 ? talweg_save(pair.sharded, path_to("never")) : talweg_step(pair.sharded),
            TALWEG_INVALID, "some ranks called talweg_step and others talweg_save");
    REFUSED(talweg_read(bias, am_last() ? "exp_avg" : "exp_avg_sq", values, COUNT(values)),
            TALWEG_INVALID, "called talweg_read with different arguments");
    REFUSED(talweg_read(bias, "exp_avg", values, COUNT(values) - am_last()), TALWEG_INVALID,
            "the count is 36");
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(a_rank_that_gives_up_releases_the_others)
{
    talweg_optimizer *opt = new_joined("adamw");
    for (int i = 0; i < 2 && !am_last(); i++)
        REFUSED(talweg_allocate(opt), TALWEG_INVALID, "another rank has destroyed its optimizer");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(what_cannot_be_sharded_is_refused_by_name)
{
    twins pair = new_twins("adamw", NULL);
    talweg_tensor *tall = tensor_named(pair.sharded, "tall");
    talweg_view view;
    REFUSED(talweg_get_view(&view, tall, "exp_avg"), TALWEG_INVALID, "\"exp_avg\" is sharded");
    REFUSED(talweg_select_rows(&tall, 1, (int32_t[]){0}, 1, NULL), TALWEG_INVALID,
            "\"tall\" is sharded");
    OK(talweg_add_group(pair.sharded, "tables", "sparse=true weight_decay=0"));
    OK(talweg_add_tensor(NULL, pair.sharded, "words", 2, (size_t[]){9, 4}, "tables"));
    REFUSED(talweg_allocate(pair.sharded), TALWEG_INVALID, "\"words\": sparse=true cannot");
    destroy_twins(pair);
}
END_TEST

START_TEST(a_step_that_breaks_off_is_never_saved_and_a_load_recovers)
{
    twins pair = new_twins("adamw", NULL);
    take_steps(&pair, 1);
    OK(talweg_save(pair.sharded, path_to("before")));
    spy_fail_gathering(am_last() ? 2 : 0);
    REFUSED(talweg_step(pair.sharded), TALWEG_IO_ERROR, from_last("cannot reach the other ranks"));
    REFUSED(talweg_step(pair.sharded), TALWEG_INVALID, "go back to a checkpoint");
    REFUSED(talweg_save(pair.sharded, path_to("before")), TALWEG_INVALID, "failed halfway");
    OK(talweg_load(pair.sharded, path_to("before")));
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(a_file_that_fails_one_rank_fails_all)
{
    twins pair = new_twins("adamw", NULL);
    OK(talweg_save(pair.sharded, path_to("first")));
    take_steps(&pair, 1);
    OK(talweg_save(pair.sharded, path_to("second")));
    take_steps(&pair, 1);
    REFUSED(talweg_save(pair.sharded, path_to("missing/run")), TALWEG_IO_ERROR, "rank 0: ");
    REFUSED(talweg_load(pair.sharded, path_to(am_last() ? "missing" : "first")), TALWEG_IO_ERROR,
            from_last(path_to("missing")));
    REFUSED(talweg_load(pair.sharded, path_to(am_last() ? "second" : "first")), TALWEG_BAD_FILE,
            "different files");
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

static char thread_error[512];

static int join_here(void *opt)
{
    const talweg_status status = talweg_mpi_join(opt, MPI_COMM_WORLD, NULL);
    snprintf(thread_error, sizeof thread_error, "%s", status ? talweg_last_error() : "");
    return (int)status;
}

static int step_here(void *opt)
{
    const talweg_status status = talweg_step(opt);
    snprintf(thread_error, sizeof thread_error, "%s", status ? talweg_last_error() : "");
    return (int)status;
}

static int in_another_thread(thrd_start_t function, talweg_optimizer *opt)
{
    thrd_t thread;
    int status = -1;
    if (thrd_create(&thread, function, opt) == thrd_success)
        thrd_join(thread, &status);
    return status;
}

START_TEST(a_thread_that_mpi_does_not_allow_is_refused)
{
    twins pair = new_twins("adamw", NULL);
    ck_assert_int_eq(in_another_thread(step_here, pair.sharded), TALWEG_IO_ERROR);
    ck_assert_ptr_nonnull(strstr(thread_error, "MPI_THREAD_SERIALIZED"));
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

/* While this is set, MPI claims MPI_THREAD_SERIALIZED, and another thread tries to join it in the
 * middle of the next join. */
static talweg_optimizer *intruder;

int MPI_Query_thread(int *level)
{
    *level = MPI_THREAD_SERIALIZED;
    return intruder ? MPI_SUCCESS : PMPI_Query_thread(level);
}

int MPI_Comm_test_inter(MPI_Comm comm, int *is_inter)
{
    int is_main;
    MPI_Is_thread_main(&is_main);
    if (intruder && is_main)
        in_another_thread(join_here, intruder);
    return PMPI_Comm_test_inter(comm, is_inter);
}

START_TEST(serialized_threads_may_take_turns_but_not_overlap)
{
    intruder = new_optimizer("adamw");
    talweg_optimizer *first = new_joined("adamw");
    ck_assert_ptr_nonnull(strstr(thread_error, "MPI_THREAD_MULTIPLE"));
    ck_assert_int_eq(in_another_thread(join_here, intruder), TALWEG_OK);
    talweg_optimizer_destroy(first);
    talweg_optimizer_destroy(intruder);
    intruder = NULL;
}
END_TEST

void add_error_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "errors", "");
    tcase_add_test(tests, specs_that_differ_cannot_join);
    tcase_add_test(tests, joining_checks_its_arguments_on_every_rank);
    tcase_add_test(tests, tensors_that_differ_cannot_be_allocated);
    tcase_add_test(tests, ranks_that_drift_apart_cannot_step_until_they_agree);
    tcase_add_test(tests, ranks_in_different_calls_are_told_so);
    tcase_add_test(tests, a_rank_that_gives_up_releases_the_others);
    tcase_add_test(tests, what_cannot_be_sharded_is_refused_by_name);
    tcase_add_test(tests, a_step_that_breaks_off_is_never_saved_and_a_load_recovers);
    tcase_add_test(tests, a_file_that_fails_one_rank_fails_all);
    tcase_add_test(tests, a_thread_that_mpi_does_not_allow_is_refused);
    tcase_add_test(tests, serialized_threads_may_take_turns_but_not_overlap);
}
