/* Where Muon finds its matrices in a tensor, and what they take of the scratch. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/fixture.h"

static talweg_tensor *add(talweg_optimizer *opt, size_t rank, const size_t *shape)
{
    size_t count = 0;
    while (talweg_tensor_at(opt, count))
        count++;
    char name[24];
    snprintf(name, sizeof name, "%zu", count);
    talweg_tensor *tensor;
    OK(talweg_add_tensor(&tensor, opt, name, rank, shape, NULL));
    return tensor;
}

enum {
    TENSORS = 2,
    SHEETS = 2,
    DOWN = 3,
    ACROSS = 2,
    ROWS = 3,
    COLUMNS = 5,
    SIZE = SHEETS * DOWN * ACROSS * ROWS * COLUMNS
};

/* Where an element of the whole lies once its matrices follow one another. */
static size_t apart(size_t i)
{
    const size_t row = i / COLUMNS / ACROSS, part = i / COLUMNS % ACROSS;
    return ((row / ROWS * ACROSS + part) * ROWS + row % ROWS) * COLUMNS + i % COLUMNS;
}

START_TEST(each_part_of_each_sheet_moves_as_it_would_alone_whatever_its_size)
{
    const char *rule = _i ? "normuon lr=1 ns_steps=1" : "muon lr=1 ns_steps=1";
    OK(talweg_device_tune(test_device(), "group_size=4"));
    talweg_optimizer *whole = new_optimizer(rule), *alone = new_optimizer(rule);
    OK(talweg_configure(whole, NULL, "matrices=stack split=3 split_columns=2"));
    for (size_t i = 0; i < TENSORS; i++)
        add(whole, 3, (size_t[]){SHEETS, DOWN * ROWS, ACROSS * COLUMNS});
    for (size_t i = 0; i < TENSORS * SIZE; i += ROWS * COLUMNS)
        add(alone, 2, (size_t[]){ROWS, COLUMNS});
    OK(talweg_allocate(whole));
    OK(talweg_allocate(alone));

    float *grad = random_floats(&(uint64_t){1}, TENSORS * SIZE), sorted[TENSORS * SIZE];
    for (size_t i = 0; i < COUNT(sorted); i++)
        sorted[apart(i)] = grad[i] *= FLOATS(1, 1e25F, 1e-25F, 0, 3)[apart(i) / ROWS / COLUMNS % 5];
    for (size_t i = 0; i < TENSORS; i++)
        write_role(talweg_tensor_at(whole, i), "grad", grad + i * SIZE);
    for (size_t i = 0; talweg_tensor_at(alone, i); i++)
        write_role(talweg_tensor_at(alone, i), "grad", sorted + i * ROWS * COLUMNS);
    for (int step = 0; step < 2; step++) {
        OK(talweg_step(whole));
        OK(talweg_step(alone));
    }

    for (size_t i = 0; talweg_tensor_at(alone, i); i++) {
        float *values = sorted + i * ROWS * COLUMNS;
        OK(talweg_read(talweg_tensor_at(alone, i), "param", values, ROWS * COLUMNS));
        ck_assert((fabsf(values[0]) > 1e-3F) == (i % 5 != 3));
    }
    for (size_t i = 0; i < COUNT(sorted); i++)
        grad[i] = sorted[apart(i)];
    for (size_t i = 0; i < TENSORS; i++)
        ASSERT_ROLE(talweg_tensor_at(whole, i), "param", grad + i * SIZE, 0);
    free(grad);
    OK(talweg_optimizer_destroy(whole));
    OK(talweg_optimizer_destroy(alone));
}
END_TEST

/* More rows than a window has in either profile, which then ends within a tile. */
START_TEST(a_long_stack_goes_through_the_scratch_in_parts)
{
    enum {
        TALL = 1001,
        PERIOD = 32,
        MATRICES = 3 * PERIOD
    };
    const char *const spec = "normuon lr=1 matrices=stack ns_steps=1 zero_grad=true";
    OK(talweg_device_tune(test_device(), "group_size=2"));
    single stack = {new_optimizer(spec)}, part = {new_optimizer(spec)};
    stack.w = add(stack.opt, 3, (size_t[]){MATRICES, TALL, 3});
    part.w = add(part.opt, 3, (size_t[]){PERIOD, TALL, 3});
    OK(talweg_allocate(stack.opt));
    OK(talweg_allocate(part.opt));
    const size_t size = role_size(part.w, "param");
    float *values = random_floats(&(uint64_t){1}, 3 * size);
    for (size_t i = size; i < 3 * size; i++)
        values[i] = values[i - size];
    step_with(stack, values);
    step_with(part, values);

    const char *const roles[] = {"param", "momentum_buffer", "row_var"};
    for (size_t k = 0; k < COUNT(roles); k++) {
        const size_t count = role_size(part.w, roles[k]);
        for (size_t i = 0; i < 3; i++)
            OK(talweg_read(part.w, roles[k], values + i * count, count));
        ASSERT_ROLE(stack.w, roles[k], values, 0);
    }
    ASSERT_ROLE_IS(stack.w, "grad", 0, 0);
    ck_assert_uint_eq(steps_of(stack.w), 1);
    free(values);
    OK(talweg_optimizer_destroy(stack.opt));
    OK(talweg_optimizer_destroy(part.opt));
}
END_TEST

START_TEST(gpt2s_matrices_take_14_bytes_a_parameter_apart_or_stacked_by_layer)
{
    const size_t shapes[][3] = {{12, 2304, 768}, {12, 768, 768}, {12, 3072, 768}, {12, 768, 3072}};
    talweg_optimizer *opt = new_optimizer("muon matrices=stack");
    for (size_t i = 0; i < (_i ? 4 : 48); i++)
        add(opt, _i ? 3 : 2, &shapes[i % 4][!_i]);
    uint64_t bytes;
    OK(talweg_memory(&bytes, opt, NULL));
    ck_assert_uint_le(bytes, UINT64_C(14) * 12 * 12 * 768 * 768);
    talweg_optimizer_destroy(opt);
}
END_TEST

typedef struct {
    const char *options;
    size_t rows[4], columns[3]; /* where the parts begin, and where the last ends */
} unequal_split;

enum {
    FUSED_ROWS = 18,
    FUSED_COLUMNS = 10,
    FUSED_SIZE = FUSED_ROWS * FUSED_COLUMNS
};

static const unequal_split unequal_splits[] = {
    {"split=32:8:8 split_columns=2", {0, 12, 15, 18}, {0, 5, 10}},
    {"split=3 split_columns=1:4 adjust_lr_fn=spectral_unclamped", {0, 6, 12, 18}, {0, 2, 10}},
    {"split=1:6:2 split_columns=3:2 adjust_lr_fn=match_rms_adamw", {0, 2, 14, 18}, {0, 6, 10}},
};

/* The part `index` of two stacks of two sheets, which follow one another in `all`. */
static void copy_part(float *out, size_t shape[2], const float *all, unequal_split split,
                      size_t index)
{
    const size_t *rows = &split.rows[index / 2 % 3], *columns = &split.columns[index % 2];
    size_t count = 0;
    for (size_t row = rows[0]; row < rows[1]; row++)
        for (size_t column = columns[0]; column < columns[1]; column++)
            out[count++] = all[index / 6 * FUSED_SIZE + row * FUSED_COLUMNS + column];
    shape[0] = rows[1] - rows[0];
    shape[1] = columns[1] - columns[0];
}

START_TEST(unequal_parts_move_as_they_would_alone)
{
    const unequal_split split = unequal_splits[_i];
    const char *rule = "normuon lr=1 ns_steps=3 matrices=stack";
    talweg_optimizer *fused = new_optimizer(rule), *alone = new_optimizer(rule);
    OK(talweg_configure(fused, NULL, split.options));
    OK(talweg_configure(alone, NULL, split.options));
    OK(talweg_configure(alone, NULL, "split=1 split_columns=1"));
    float all[4 * FUSED_SIZE] = {0}, part[FUSED_SIZE];
    size_t shape[2];
    for (size_t i = 0; i < 2; i++)
        add(fused, 3, (size_t[]){2, FUSED_ROWS, FUSED_COLUMNS});
    for (size_t i = 0; i < 4 * 6; i++) {
        copy_part(part, shape, all, split, i);
        add(alone, 2, shape);
    }
    OK(talweg_allocate(fused));
    OK(talweg_allocate(alone));
    for (uint64_t step = 0, seed = 1; step < 2; step++) {
        for (size_t i = 0; i < COUNT(all); i++)
            all[i] = random_float(&seed);
        for (size_t i = 0; i < 2; i++)
            write_role(talweg_tensor_at(fused, i), "grad", all + i * 2 * FUSED_SIZE);
        for (size_t i = 0; talweg_tensor_at(alone, i); i++) {
            copy_part(part, shape, all, split, i);
            write_role(talweg_tensor_at(alone, i), "grad", part);
        }
        OK(talweg_step(fused));
        OK(talweg_step(alone));
    }
    for (size_t i = 0; i < 2; i++)
        OK(talweg_read(talweg_tensor_at(fused, i), "param", all + i * 2 * FUSED_SIZE,
                       2 * FUSED_SIZE));
    for (size_t i = 0; talweg_tensor_at(alone, i); i++) {
        copy_part(part, shape, all, split, i);
        ASSERT_ROLE(talweg_tensor_at(alone, i), "param", part, 1e-5);
    }
    OK(talweg_optimizer_destroy(fused));
    OK(talweg_optimizer_destroy(alone));
}
END_TEST

START_TEST(a_ratio_is_kept_in_its_lowest_terms_or_refused)
{
    talweg_optimizer *opt = new_optimizer("muon split=4096:1024:1024 split_columns=7:7");
    const char *spec;
    double value;
    OK(talweg_get_spec(&spec, opt, NULL));
    ck_assert_str_eq(spec, "muon split=4:1:1 split_columns=2");
    OK(talweg_get(&value, opt, NULL, "split"));
    ck_assert_double_eq(value, -4001001);
    const char *const wrong[] = {"split=4:",  "split=:4",     "split=4:0",         "split=1.5:1",
                                 "split=1:x", "split=1000:1", "split=1:2:3:4:5:6", "split=4,1,1"};
    for (size_t i = 0; i < COUNT(wrong); i++)
        REFUSED(talweg_configure(opt, NULL, wrong[i]), TALWEG_INVALID, "4:1:1");
    REFUSED(talweg_set(opt, NULL, "split", -4000), TALWEG_INVALID, "a ratio");
    REFUSED(talweg_configure(opt, NULL, "ns_steps=2:1"), TALWEG_INVALID, "whole number");
    REFUSED(talweg_add_tensor(NULL, opt, "w", 2, (size_t[]){8, 2}, NULL), TALWEG_INVALID,
            "split=4:1:1 does not divide its 8 rows");
    add(opt, 2, (size_t[]){12, 2});
    OK(talweg_set(opt, NULL, "split", value));
    REFUSED(talweg_configure(opt, NULL, "split=1:1:4"), TALWEG_INVALID, "split=1:1:4");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_shape_that_leaves_its_matrices_in_doubt_is_refused)
{
    const char *const refusals[][2] = {
        {"muon", "matrices=stack if it is several"},
        {"muon matrices=stack split=3", "split=3 does not divide its 4 rows"},
        {"normuon matrices=flatten split_columns=3", "does not divide its 20 columns"},
    };
    for (size_t i = 0; i < COUNT(refusals); i++) {
        talweg_optimizer *opt = new_optimizer(refusals[i][0]);
        REFUSED(talweg_add_tensor(NULL, opt, "w", 3, (size_t[]){3, 4, 5}, NULL), TALWEG_INVALID,
                refusals[i][1]);
        talweg_optimizer_destroy(opt);
    }
}
END_TEST

START_TEST(matrices_stay_as_they_were_laid_out)
{
    talweg_optimizer *opt = new_optimizer("muon split=2");
    talweg_tensor *w = add(opt, 4, (size_t[]){4, 2, 3, 3});
    OK(talweg_allocate(opt));
    OK(talweg_configure(opt, NULL, "matrices=flatten"));
    REFUSED(talweg_configure(opt, NULL, "matrices=stack"), TALWEG_INVALID, "cannot change");
    REFUSED(talweg_set(opt, NULL, "split", 4), TALWEG_INVALID, "split=4");
    REFUSED(talweg_select_rows(&w, 1, (int32_t[]){0, 1, 2}, 3, NULL), TALWEG_INVALID,
            "does not divide its 3 rows");
    REFUSED(talweg_configure(opt, NULL, "coefficients=polar_express ns_a=2"), TALWEG_INVALID,
            "its own ns_a");
    talweg_optimizer_destroy(opt);
}
END_TEST

enum {
    LAYERS = 48,
    WIDTH = 512
};

START_TEST(matrices_that_come_one_at_a_time_take_no_more_scratch_than_together)
{
    talweg_optimizer *together = new_optimizer("muon"), *opt = new_optimizer("muon");
    const bool thaws = _i == 1, resizes = _i == 2;
    for (size_t i = 0; i < LAYERS; i++) {
        add(together, 2, (size_t[]){WIDTH, WIDTH});
        OK(talweg_freeze(add(opt, 2, (size_t[]){resizes ? 1 : WIDTH, WIDTH}), thaws));
        if (!thaws && !resizes)
            OK(talweg_allocate(opt));
    }
    OK(talweg_allocate(opt));
    for (size_t i = 0; i < LAYERS; i++) {
        talweg_tensor *tensor = talweg_tensor_at(opt, i);
        OK(resizes ? talweg_select_rows(&tensor, 1, (int32_t[WIDTH]){0}, WIDTH, NULL)
                   : talweg_freeze(tensor, false));
        ck_assert_uint_le(memory_of(opt, "scratch"), memory_of(together, "scratch"));
    }
    /* One window, as the manual has it. */
    const bool is_gpu = strstr(talweg_device_tuning(test_device()), "gpu");
    ck_assert_uint_le(memory_of(opt, "scratch"), (is_gpu ? 161 : 13) << 20);
    OK(talweg_optimizer_destroy(together));
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

/* The scratch comes to each rule with what the others have left there. */
START_TEST(rules_that_share_the_scratch_step_as_they_do_alone)
{
    static const char *const rules[] = {"adafactor", "normuon", "lamb", "muon"};
    talweg_optimizer *opt = new_optimizer("sgd");
    single alone[COUNT(rules)];
    for (size_t i = 0; i < COUNT(rules); i++) {
        const size_t shape[] = {70 - 9 * i, 37 + i};
        talweg_tensor *tensor;
        OK(talweg_add_group(opt, rules[i], rules[i]));
        OK(talweg_add_tensor(&tensor, opt, rules[i], 2, shape, rules[i]));
        OK(talweg_allocate(opt));
        alone[i].opt = new_optimizer(rules[i]);
        alone[i].w = add(alone[i].opt, 2, shape);
        OK(talweg_allocate(alone[i].opt));
    }
    for (uint64_t seed = 1, step = 0; step < 3; step++) {
        for (size_t i = 0; i < COUNT(rules); i++) {
            float *grad = random_floats(&seed, role_size(alone[i].w, "grad"));
            write_role(talweg_tensor_at(opt, i), "grad", grad);
            step_with(alone[i], grad);
            free(grad);
        }
        OK(talweg_step(opt));
    }
    for (size_t i = 0; i < COUNT(rules); i++) {
        float *expected = read_role(alone[i].w, "param");
        ASSERT_ROLE(talweg_tensor_at(opt, i), "param", expected, 0);
        free(expected);
        OK(talweg_optimizer_destroy(alone[i].opt));
    }
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

static single new_stack(const char *spec)
{
    single model = {new_optimizer(spec)};
    model.w = add(model.opt, 3, (size_t[]){2, 2, 4});
    OK(talweg_allocate(model.opt));
    fill_role(model.w, "param", 1);
    return model;
}

START_TEST(a_run_resumes_with_its_own_matrices_and_no_others)
{
    const single saved = new_stack("normuon lr=0.5 matrices=stack split_columns=2");
    const single other = new_stack("normuon lr=0.5 matrices=stack");
    const single bare = new_stack("normuon matrices=stack split_columns=2");
    OK(talweg_save(saved.opt, "matrices.safetensors"));
    REFUSED(talweg_load(other.opt, "matrices.safetensors"), TALWEG_BAD_FILE, "split_columns=2");
    OK(talweg_load(bare.opt, "matrices.safetensors"));
    ck_assert_double_eq(stats_of(bare.opt).lr, 0.5);
    ck_assert_int_eq(remove("matrices.safetensors"), 0);
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(other.opt);
    talweg_optimizer_destroy(bare.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_loop_test(add_case(suite, "parts", "small"),
                        each_part_of_each_sheet_moves_as_it_would_alone_whatever_its_size, 0, 2);
    TCase *tests = add_case(suite, "matrices", NULL);
    tcase_add_loop_test(tests, unequal_parts_move_as_they_would_alone, 0, COUNT(unequal_splits));
    tcase_add_test(tests, a_ratio_is_kept_in_its_lowest_terms_or_refused);
    tcase_add_test(tests, a_long_stack_goes_through_the_scratch_in_parts);
    tcase_add_loop_test(tests, gpt2s_matrices_take_14_bytes_a_parameter_apart_or_stacked_by_layer,
                        0, 2);
    tcase_add_loop_test(tests, matrices_that_come_one_at_a_time_take_no_more_scratch_than_together,
                        0, 3);
    tcase_add_test(tests, rules_that_share_the_scratch_step_as_they_do_alone);
    tcase_add_test(tests, a_shape_that_leaves_its_matrices_in_doubt_is_refused);
    tcase_add_test(tests, a_run_resumes_with_its_own_matrices_and_no_others);
    tcase_add_test(tests, matrices_stay_as_they_were_laid_out);
}
