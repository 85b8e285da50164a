/* talweg-train under mpirun. */
#include <stdio.h>

#include "train/fixture.h"

#define ON_RANKS(count)                                                                            \
    "'" TESTS_DIR "/../scripts/mpirun.sh' " #count " --mca odls_base_sigkill_timeout 0"
/* The last batch has two samples, so one of three ranks has none. */
#define RUN "--hidden 8 --batch 44 --json --optimizer 'adam lr=0.03' "

static size_t count_in(const char *text, const char *words)
{
    size_t count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

START_TEST(a_run_on_three_ranks_and_then_two_ends_where_one_process_does)
{
    const double alone = train_result(RUN "--epochs 4", "test_loss");
    launch_train_with(ON_RANKS(3));
    const char *output = run_train(0, RUN "--epochs 2 --checkpoint run");
    HOLDS(output, "ranks      3");
    ck_assert_uint_eq(count_in(output, "epoch 2/2"), 1);
    launch_train_with(ON_RANKS(2));
    ck_assert_double_eq_tol(train_result(RUN "--epochs 4 --checkpoint run --resume", "test_loss"),
                            alone, 1e-6);
}
END_TEST

START_TEST(an_error_of_all_ranks_is_shown_once)
{
    launch_train_with(ON_RANKS(2));
    ck_assert_uint_eq(count_in(run_train(1, "--optimizer 'adam rate=1'"), "unknown option"), 1);
}
END_TEST

START_TEST(stepping_in_the_backward_pass_is_refused)
{
    launch_train_with(ON_RANKS(2));
    HOLDS(run_train(1, RUN "--step-in-backward"), "several ranks");
}
END_TEST

START_TEST(an_error_of_one_rank_ends_the_job)
{
    launch_train_with(
        ON_RANKS(2) " sh -c '[ $PMIX_RANK = 0 ] || FASHION_MNIST=absent; exec \"$@\"' -");
    HOLDS(run_train(1, RUN), "absent");
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_data_case(suite, "train", "");
    tcase_add_test(tests, a_run_on_three_ranks_and_then_two_ends_where_one_process_does);
    tcase_add_test(tests, an_error_of_all_ranks_is_shown_once);
    tcase_add_test(tests, stepping_in_the_backward_pass_is_refused);
    tcase_add_test(tests, an_error_of_one_rank_ends_the_job);
}
