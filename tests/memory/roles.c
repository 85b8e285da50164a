/* Freeing a role whose option is off. */
#include "memory/model.h"

/* The two groups share a bank. */
static talweg_optimizer *new_model(const char *spec)
{
    talweg_optimizer *opt = new_optimizer(spec);
    OK(talweg_add_group(opt, "other", NULL));
    add_table(opt, "a", SIDE, SIDE, NULL);
    add_table(opt, "b", SIDE, SIDE, "other");
    OK(talweg_allocate(opt));
    randomise(opt, "param", 0);
    return opt;
}

static const struct {
    const char *spec, *off, *role;
} options[] = {
    {"sgd lr=0.5 ema=0.5", "ema=off", "average"},
    {"sgd lr=0.5 momentum=0.5", "momentum=0", "momentum_buffer"},
    {"sgd lr=0.5 momentum=0.5 lookahead=1", "lookahead=0", "iterate"},
};

START_TEST(a_freed_role_is_gone_for_its_group_alone_and_the_run_goes_on)
{
    const char *role = options[_i].role;
    talweg_optimizer *opt = new_model(options[_i].spec), *twin = new_model(options[_i].spec);
    REFUSED(talweg_free_role(opt, "default", role), TALWEG_INVALID, "still uses");
    train(opt, 1, 2);
    train(twin, 1, 2);
    OK(talweg_configure(opt, "default", options[_i].off));
    OK(talweg_configure(twin, "default", options[_i].off));
    train(opt, 3, 3);
    REFUSED(talweg_free_role(opt, NULL, role), TALWEG_INVALID, "\"other\" still uses");
    ck_assert_uint_eq(memory_of(opt, role), 2 * FLOAT_ROLE);
    OK(talweg_free_role(opt, "default", role));
    ck_assert_uint_eq(memory_of(opt, role), FLOAT_ROLE);
    ck_assert_uint_eq(memory_of(opt, "param"), 2 * FLOAT_ROLE);
    train(opt, 4, 5);
    train(twin, 3, 5);
    assert_same_role(opt, twin, "a", "param");
    assert_same_role(opt, twin, "b", "param");
    assert_same_role(opt, twin, "b", role);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(twin);
}
END_TEST

START_TEST(a_freed_average_stays_freed_in_a_resumed_run_and_can_start_again)
{
    const char *spec = "sgd lr=0.5 ema=0.5 ema_correction=false";
    talweg_optimizer *opt = new_model(spec), *resumed = new_model(spec);
    train(opt, 1, 2);
    OK(talweg_configure(opt, NULL, "ema=off"));
    OK(talweg_free_role(opt, NULL, "average"));
    ck_assert_uint_eq(memory_of(opt, "average"), 0);
    REFUSED(talweg_swap_in_average(opt), TALWEG_INVALID, "no group keeps an average");
    OK(talweg_save(opt, RUN));
    OK(talweg_load(resumed, RUN));
    ck_assert_uint_eq(memory_of(resumed, "average"), 0);
    assert_same_run(resumed, opt);

    talweg_tensor *a = tensor_named(opt, "a");
    fill_role(a, "param", 8);
    fill_role(a, "grad", 4);
    OK(talweg_configure(opt, NULL, "ema=0.5"));
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(a, "average", 7, 0);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(resumed);
}
END_TEST

START_TEST(without_its_master_a_run_keeps_its_visible_weights_and_its_state)
{
    talweg_optimizer *opt = new_model("schedule_free_sgd lr=0.5 param_dtype=bf16");
    talweg_tensor *a = tensor_named(opt, "a");
    train(opt, 1, 3);
    float *visible = read_role(a, "param"), *z = read_role(a, "z");
    OK(talweg_free_role(opt, NULL, "master"));
    ck_assert_uint_eq(memory_of(opt, "master"), 0);
    ASSERT_ROLE(a, "param", visible, 0);
    /* z is stored as an offset from the weights, which lie below 2 and have lost 2^-8 at most. */
    ASSERT_ROLE(a, "z", z, 0x1p-8);
    train(opt, 4, 4);
    OK(talweg_wait(opt));
    free(visible);
    free(z);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(only_idle_state_can_be_freed)
{
    talweg_optimizer *opt = new_model("nadam");
    REFUSED(talweg_free_role(opt, NULL, "exp_avg"), TALWEG_INVALID, "still uses");
    REFUSED(talweg_free_role(opt, NULL, "mu_product"), TALWEG_INVALID, "still uses");
    REFUSED(talweg_free_role(opt, NULL, "grad"), TALWEG_INVALID, "no state \"grad\"");
    REFUSED(talweg_free_role(opt, NULL, "avg"), TALWEG_INVALID, "no state \"avg\"");
    REFUSED(talweg_free_role(opt, "third", "average"), TALWEG_INVALID, "unknown group");
    OK(talweg_free_role(opt, NULL, "average"));
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *all = add_folder_case(suite, "all", "");
    tcase_add_loop_test(all, a_freed_role_is_gone_for_its_group_alone_and_the_run_goes_on, 0,
                        COUNT(options));
    tcase_add_test(all, a_freed_average_stays_freed_in_a_resumed_run_and_can_start_again);
    tcase_add_test(all, without_its_master_a_run_keeps_its_visible_weights_and_its_state);
    tcase_add_test(all, only_idle_state_can_be_freed);
}
