/* A step that takes its tensors one at a time, against the whole step. */
#include <stdio.h>
#include <stdlib.h>

#include <talweg/host.h>

#include "support/fixture.h"

enum {
    TENSORS = 4,
    ROWS = 9,
    LARGEST = ROWS * 48
};

static const size_t columns[TENSORS] = {16, 48, 16, 5};

/* With a `shared` buffer, every gradient lies at its start. */
static talweg_optimizer *new_model(const char *spec, cl_mem shared)
{
    talweg_optimizer *opt = new_optimizer(spec);
    for (size_t i = 0; i < TENSORS; i++) {
        talweg_tensor *tensor;
        OK(talweg_add_tensor(&tensor, opt, (char[]){(char)('a' + i), 0}, 2,
                             (size_t[]){ROWS, columns[i]}, NULL));
        if (shared)
            OK(talweg_bind(tensor, "grad", shared, 0));
    }
    OK(talweg_allocate(opt));
    for (size_t i = 0; i < TENSORS; i++)
        fill_role(talweg_tensor_at(opt, i), "param", 0.5F);
    return opt;
}

static cl_mem new_gradient_buffer(void)
{
    static const float zeros[LARGEST];
    return new_buffer(zeros, sizeof zeros);
}

static void write_gradient(talweg_optimizer *opt, size_t index, uint64_t step)
{
    float *values = random_floats(&(uint64_t){step * TENSORS + index}, LARGEST);
    for (size_t i = 0; i < LARGEST; i++)
        values[i] += 0.5F;
    write_role(talweg_tensor_at(opt, index), "grad", values);
    free(values);
}

static void assert_same_run(talweg_optimizer *opt, talweg_optimizer *twin)
{
    talweg_tensor *tensor;
    for (size_t i = 0; (tensor = talweg_tensor_at(opt, i)); i++) {
        const char *role;
        for (size_t k = 0; (role = talweg_role_at(tensor, k)); k++) {
            if (strcmp(role, "grad") == 0 || strcmp(role, "row_mask") == 0)
                continue;
            float *actual = read_role(tensor, role);
            float *expected = read_role(talweg_tensor_at(twin, i), role);
            ASSERT_SAME_BITS(actual, expected, role_size(tensor, role));
            free(actual);
            free(expected);
        }
        ck_assert_uint_eq(steps_of(tensor), steps_of(talweg_tensor_at(twin, i)));
    }
    ck_assert_uint_eq(stats_of(opt).step, stats_of(twin).step);
    ck_assert_double_eq(stats_of(opt).lr, stats_of(twin).lr);
    OK(talweg_optimizer_destroy(opt));
    OK(talweg_optimizer_destroy(twin));
}

/* One for each driver. */
static const char *const specs[] = {
    "nadam warmup_steps=3 ema=0.9 zero_grad=true",
    "adamw lr=0.1 param_dtype=bf16 grad_dtype=bf16 master=none state_dtype=q4",
    "schedule_free_sgd",
    "lamb",
    "adafactor",
    "normuon",
    "soap",
    "prodigy d0=0.1",
};

START_TEST(it_has_the_bits_of_a_whole_step_with_one_buffer_for_all_gradients)
{
    cl_mem shared = new_gradient_buffer();
    talweg_optimizer *opt = new_model(specs[_i], shared), *twin = new_model(specs[_i], NULL);
    for (uint64_t step = 0; step < 4; step++) {
        OK(talweg_step_begin(opt));
        for (size_t i = TENSORS; i-- > 0;) {
            write_gradient(twin, i, step);
            if (i == step) {
                OK(talweg_sit_out(talweg_tensor_at(twin, i)));
                continue;
            }
            write_gradient(opt, i, step);
            OK(talweg_step_tensor(talweg_tensor_at(opt, i)));
        }
        OK(talweg_step_end(opt));
        OK(talweg_step(twin));
    }
    assert_same_run(opt, twin);
    CL_OK(clReleaseMemObject(shared));
}
END_TEST

/* More tensors than a launch has sets of buffers, of which one is lent at a time. */
START_TEST(host_memory_and_sparse_rows_go_a_tensor_at_a_time)
{
    enum {
        MANY = 40
    };
    talweg_optimizer *pair[2];
    static float weights[2][MANY][6], grads[MANY][6];
    talweg_host_tensor lent[2][MANY];
    for (size_t k = 0; k < 2; k++) {
        pair[k] = new_optimizer("adam lr=0.1");
        OK(talweg_add_group(pair[k], "table", "sparse=true"));
        for (size_t i = 0; i < MANY; i++) {
            char name[8];
            snprintf(name, sizeof name, "%zu", i);
            const bool sparse = i % 16 == 1;
            static const int32_t rows[] = {2, 0, 2};
            lent[k][i] = (talweg_host_tensor){NULL, weights[k][i], grads[i], sparse ? rows : NULL,
                                              sparse ? 3 : 0};
            OK(talweg_add_tensor(&lent[k][i].tensor, pair[k], name, 2, (size_t[]){3, 2},
                                 sparse ? "table" : NULL));
            OK(talweg_bind(lent[k][i].tensor, "param", NULL, 0));
            if (!sparse)
                OK(talweg_bind(lent[k][i].tensor, "grad", NULL, 0));
        }
        OK(talweg_allocate(pair[k]));
    }
    for (uint64_t step = 0; step < 3; step++) {
        float *values = random_floats(&(uint64_t){step}, MANY * 6);
        memcpy(grads, values, sizeof grads);
        free(values);
        OK(talweg_step_host(pair[1], lent[1], MANY));
        if (step == 1) {
            OK(talweg_step_host(pair[0], lent[0], MANY));
            continue;
        }
        OK(talweg_step_begin(pair[0]));
        for (size_t i = MANY; i-- > 0;)
            OK(talweg_step_host(pair[0], &lent[0][i], 1));
        OK(talweg_step_end(pair[0]));
    }
    ck_assert_float_ne(weights[0][1][4], 0);
    ck_assert_mem_eq(weights[0], weights[1], sizeof weights[0]);
    OK(talweg_optimizer_destroy(pair[0]));
    OK(talweg_optimizer_destroy(pair[1]));
}
END_TEST

START_TEST(what_needs_all_gradients_is_refused_by_name)
{
    const char *const options[][2] = {{"clip_norm=1", "clip_norm needs all"},
                                      {"skip_nonfinite=true", "skip_nonfinite needs all"},
                                      {"skip_norm=9", "skip_norm needs all"},
                                      {"loss_scale=dynamic", "loss_scale needs all"},
                                      {"micro_batches=2", "micro_batches needs all"}};
    for (size_t i = 0; i < COUNT(options); i++) {
        talweg_optimizer *opt = new_optimizer("sgd");
        OK(talweg_configure(opt, NULL, options[i][0]));
        REFUSED(talweg_step_begin(opt), TALWEG_INVALID, options[i][1]);
        OK(talweg_step(opt));
        OK(talweg_optimizer_destroy(opt));
    }
}
END_TEST

START_TEST(calls_out_of_order_are_refused_and_change_nothing)
{
    const single model = new_single("sgdm lr=1 beta1=0.5", FLOATS(1), 1);
    fill_role(model.w, "grad", 2);
    REFUSED(talweg_step_tensor(model.w), TALWEG_INVALID, "talweg_step_begin");
    REFUSED(talweg_step_end(model.opt), TALWEG_INVALID, "talweg_step_begin");
    OK(talweg_step_begin(model.opt));
    OK(talweg_step_tensor(model.w));
    REFUSED(talweg_step_tensor(model.w), TALWEG_INVALID, "cannot accumulate");
    const char *const hint = "talweg_step_end first";
    REFUSED(talweg_step_begin(model.opt), TALWEG_INVALID, hint);
    REFUSED(talweg_step(model.opt), TALWEG_INVALID, hint);
    REFUSED(talweg_set(model.opt, NULL, "lr", 2), TALWEG_INVALID, hint);
    REFUSED(talweg_write(model.w, "exp_avg", FLOATS(5), 1), TALWEG_INVALID, hint);
    REFUSED(talweg_write(model.w, "param", FLOATS(5), 1), TALWEG_INVALID, hint);
    REFUSED(talweg_set_steps(model.w, 5), TALWEG_INVALID, hint);
    REFUSED(talweg_save(model.opt, "never.safetensors"), TALWEG_INVALID, hint);
    REFUSED(talweg_ascend(model.opt, 1), TALWEG_INVALID, hint);
    OK(talweg_step_end(model.opt));
    ASSERT_ROLE_IS(model.w, "param", 0, 0);
    ASSERT_ROLE_IS(model.w, "exp_avg", 1, 0);
    ck_assert_uint_eq(steps_of(model.w), 1);
    OK(talweg_optimizer_destroy(model.opt));
}
END_TEST

START_TEST(a_gradient_that_would_clear_some_weights_is_refused)
{
    cl_mem shared = new_gradient_buffer();
    talweg_optimizer *opt = new_model(specs[0], shared);
    talweg_view weights;
    OK(talweg_get_view(&weights, talweg_tensor_at(opt, 1), "param"));
    OK(talweg_step_begin(opt));
    OK(talweg_bind(talweg_tensor_at(opt, 0), "grad", weights.buffer, weights.offset));
    REFUSED(talweg_step_tensor(talweg_tensor_at(opt, 0)), TALWEG_INVALID, "overlaps \"param\"");
    OK(talweg_optimizer_destroy(opt));
    CL_OK(clReleaseMemObject(shared));
}
END_TEST

START_TEST(adamw_takes_3_point_3_bytes_a_parameter_beside_the_gradients_buffer)
{
    talweg_optimizer *opt = new_optimizer(specs[1]);
    for (size_t i = 0; i < 8; i++) {
        talweg_tensor *tensor;
        OK(talweg_add_tensor(&tensor, opt, (char[]){(char)('a' + i), 0}, 2, (size_t[]){768, 768},
                             NULL));
        OK(talweg_bind(tensor, "grad", NULL, 0));
    }
    OK(talweg_allocate(opt));
    uint64_t bytes;
    OK(talweg_memory(&bytes, opt, NULL));
    ck_assert_double_le((double)bytes / (8 * 768 * 768), 3.3);
    OK(talweg_optimizer_destroy(opt));
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "order", "small");
    tcase_add_test(small, calls_out_of_order_are_refused_and_change_nothing);
    tcase_add_loop_test(small, it_has_the_bits_of_a_whole_step_with_one_buffer_for_all_gradients, 0,
                        1);
    TCase *tests = add_case(suite, "backward", NULL);
    tcase_add_loop_test(tests, it_has_the_bits_of_a_whole_step_with_one_buffer_for_all_gradients, 1,
                        COUNT(specs));
    tcase_add_test(tests, host_memory_and_sparse_rows_go_a_tensor_at_a_time);
    tcase_add_test(tests, what_needs_all_gradients_is_refused_by_name);
    tcase_add_test(tests, a_gradient_that_would_clear_some_weights_is_refused);
    tcase_add_test(tests, adamw_takes_3_point_3_bytes_a_parameter_beside_the_gradients_buffer);
}
