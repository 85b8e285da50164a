/* format1.safetensors was saved by Talweg 0.1.0, and every later release must load all of it.
 * Never write it again, and never change what this file expects.
 *
 * Its run took five steps and skipped one. Then each role was written with ramp(), whose values
 * every format holds exactly. */
#include <stdlib.h>

#include "checkpoint/runs.h"

static float ramp(float scale, size_t index)
{
    return scale * (1 + (float)(index % 8) / 8) * (float)(1 << index / 8);
}

/* 1 + 2^-12 needs a master, and is lost in the 16 bits beside it. */
#define FINE 0x1.001p0F

static const struct {
    const char *tensor, *role;
    float scale;
} ramps[] = {
    {"w", "param", 1},
    {"w", "average", 2},
    {"w", "exp_avg", -4},
    {"w", "exp_avg_sq", 8},
    {"w", "mu_product", 0.25F},
    {"__metadata__", "param", 16},
    {"talweg/state/exp_avg/w", "param", 32},
    {"talweg/state/exp_avg/w", "exp_avg", 64},
    {ODD_NAME, "param", -1},
    {ODD_NAME, "average", -1}, /* never stepped, so it reads as the weights */
    {ODD_NAME, "exp_avg", 0},
    {ODD_NAME, "mu_product", 1},
    {"b", "master", -FINE},
    {"b", "param", -1},
    {"b", "exp_avg", -0.5F},
    {"b", "exp_avg_sq", 0x1p-20F},
    {"h", "master", FINE},
    {"h", "param", 1},
    {"h", "square_avg", 4},
    {"h", "momentum_buffer", -2}, /* its option is back at 0 */
    {"n", "param", 2},
    {"n", "iterate", FINE},
    {"n", "momentum_buffer", -8},
};

static void assert_values(talweg_optimizer *opt)
{
    for (size_t i = 0; i < COUNT(ramps); i++) {
        talweg_tensor *tensor = tensor_named(opt, ramps[i].tensor);
        float *values = read_role(tensor, ramps[i].role);
        for (size_t k = 0; k < role_size(tensor, ramps[i].role); k++)
            ck_assert_msg(values[k] == ramp(ramps[i].scale, k), "%s of %s: element %zu is %a",
                          ramps[i].role, ramps[i].tensor, k, values[k]);
        free(values);
    }
    ASSERT_ROLE(tensor_named(opt, "n"), "row_mask", FLOATS(1, 0, 1, 1), 0);
}

static void assert_run(talweg_optimizer *opt)
{
    assert_values(opt);
    ck_assert_uint_eq(steps_of(tensor_named(opt, "w")), 5);
    ck_assert_uint_eq(steps_of(tensor_named(opt, "empty")), 5);
    ck_assert_uint_eq(steps_of(tensor_named(opt, ODD_NAME)), 0);
    ck_assert_uint_eq(steps_of(tensor_named(opt, "h")), ((uint64_t)1 << 60) + 5);
    ck_assert(talweg_is_frozen(tensor_named(opt, ODD_NAME)));
    ck_assert(!talweg_is_frozen(tensor_named(opt, "w")));
    ck_assert_double_eq(option_of(opt, "default", "lr"), 0.1 / 3);
    ck_assert_double_eq(option_of(opt, "f16", "momentum"), 0);
    ck_assert_double_eq(option_of(opt, "bf16", "beta2"), 0.999);
    ck_assert_double_eq(option_of(opt, "ahead", "lookahead"), 0.9);
    const talweg_stats stats = stats_of(opt);
    ck_assert(stats.step == 5 && stats.skipped == 1 && stats.held_back == 15);
    ck_assert(stats.loss_scale == 4 && stats.grad_norm == 1.25);
    OK(talweg_wait(opt));

    /* Two finite steps of the three were behind it. */
    OK(talweg_step(opt));
    ck_assert_double_eq(stats_of(opt).loss_scale, 8);
}

START_TEST(format_1_loads_whole)
{
    talweg_optimizer *opt = new_zoo();
    OK(talweg_load(opt, FORMAT_1_FILE));
    assert_run(opt);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(format_1_is_enough_to_rebuild_its_optimizer)
{
    talweg_checkpoint *file = open_checkpoint(FORMAT_1_FILE);
    talweg_optimizer *opt = new_optimizer(talweg_checkpoint_spec(file, NULL));
    const char *name;
    for (size_t i = 1; (name = talweg_checkpoint_group_at(file, i)); i++)
        OK(talweg_add_group(opt, name, talweg_checkpoint_spec(file, name)));
    for (size_t i = 0; (name = talweg_checkpoint_tensor_at(file, i)); i++) {
        size_t rank, shape[TALWEG_MAX_RANK];
        OK(talweg_checkpoint_shape(&rank, shape, file, name));
        OK(talweg_add_tensor(NULL, opt, name, rank, shape,
                             talweg_checkpoint_tensor_group(file, name)));
    }
    OK(talweg_allocate(opt));
    OK(talweg_load_from(opt, file));
    talweg_checkpoint_close(file);
    assert_run(opt);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(format_1_shows_its_contents_without_a_device)
{
    static const char *const names[] = {
        "w", "__metadata__", "talweg/state/exp_avg/w", "empty", ODD_NAME, "b", "h", "n", NULL};
    talweg_checkpoint *file = open_checkpoint(FORMAT_1_FILE);
    ck_assert_uint_eq(talweg_checkpoint_format(file), 1);
    for (size_t i = 0; i < COUNT(names); i++)
        ck_assert_pstr_eq(talweg_checkpoint_tensor_at(file, i), names[i]);
    size_t rank, shape[TALWEG_MAX_RANK], size;
    OK(talweg_checkpoint_shape(&rank, shape, file, "talweg/state/exp_avg/w"));
    ck_assert(rank == 1 && shape[0] == 2);
    REFUSED(talweg_checkpoint_shape(&rank, shape, file, "v"), TALWEG_INVALID, "no tensor \"v\"");
    ck_assert_str_eq(talweg_checkpoint_tensor_group(file, "n"), "ahead");
    ck_assert_pstr_eq(talweg_checkpoint_spec(file, "behind"), NULL);

    ck_assert_str_eq(talweg_checkpoint_entry_at(file, 0), "position");
    ck_assert_str_eq(talweg_checkpoint_entry_at(file, 1), "nothing");
    ck_assert_pstr_eq(talweg_checkpoint_entry_at(file, 2), NULL);
    char position[5];
    OK(talweg_checkpoint_read_entry(file, "position", position, sizeof position));
    ck_assert_mem_eq(position, "a\0\xFF\"z", sizeof position);
    OK(talweg_checkpoint_entry_size(&size, file, "nothing"));
    ck_assert_uint_eq(size, 0);
    REFUSED(talweg_checkpoint_read_entry(file, "position", position, 4), TALWEG_BAD_FILE,
            "5 bytes in the file and 4 here");
    REFUSED(talweg_checkpoint_entry_size(&size, file, "other"), TALWEG_BAD_FILE, "no entry");
    talweg_checkpoint_close(file);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "format 1", "");
    tcase_add_test(tests, format_1_loads_whole);
    tcase_add_test(tests, format_1_is_enough_to_rebuild_its_optimizer);
    tcase_add_test(tests, format_1_shows_its_contents_without_a_device);
}
