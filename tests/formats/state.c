/* A rule's state in bf16 and q8. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "support/fixture.h"

#define Q8 "adam state_dtype=q8"
static const char *const specs[] = {"adam state_dtype=bf16", Q8};

static double mean_of(talweg_tensor *tensor, const char *role)
{
    const size_t count = role_size(tensor, role);
    float *values = read_role(tensor, role);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    free(values);
    return sum / (double)count;
}

START_TEST(slow_moments_keep_growing_and_decaying)
{
    const single model = new_single(specs[_i], NULL, 4096);
    OK(talweg_set(model.opt, NULL, "beta1", 0.999));
    const float grads[] = {-3, -3, 0, 0};
    const double kept = pow(0.999, 500);
    double m = 0, v = 0;
    for (size_t k = 0; k < COUNT(grads); k++) {
        fill_role(model.w, "grad", grads[k]);
        for (int step = 0; step < 500; step++)
            OK(talweg_step(model.opt));
        m = kept * m + (1 - kept) * grads[k];
        v = kept * v + (1 - kept) * grads[k] * grads[k];
        /* One q8 element strays by up to 40%, and so their mean by 0.6%. */
        ck_assert_double_eq_tol(mean_of(model.w, "exp_avg") / m, 1, 0.025);
        ck_assert_double_eq_tol(mean_of(model.w, "exp_avg_sq") / v, 1, 0.025);
    }
    OK(talweg_wait(model.opt));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_small_moment_beside_a_large_one_moves_as_far)
{
    const single model = new_single(specs[_i], NULL, 35);
    OK(talweg_set(model.opt, NULL, "lr", 1));
    step_with(model, (float[35]){1, 0.01F});
    step_with(model, (float[35]){0});
    OK(talweg_wait(model.opt));
    /* A level of q8 is up to 12.5% of m, and half of that of the root of v. */
    ASSERT_ROLE(model.w, "param", ((float[35]){-1.67F, -1.67F}), 0.67 * 0.19);
    float *w = read_role(model.w, "param");
    ASSERT_NEAR(w + 2, (float[33]){0}, 33, 0);
    free(w);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_second_moment_past_the_blocks_reach_never_becomes_zero)
{
    const single model = new_single(Q8 " lr=1 eps=0", NULL, 16);
    float grad[16];
    for (int i = 0; i < 16; i++)
        grad[i] = ldexpf(1, 30 - 4 * i);
    step_with(model, grad);
    fill_role(model.w, "param", 0);
    step_with(model, (float[16]){0});
    float *v = read_role(model.w, "exp_avg_sq"), *w = read_role(model.w, "param");
    for (int i = 0; i < 16; i++) {
        ck_assert_float_ge(v[i], 0.75F * 0.001F * grad[i] * grad[i]);
        ck_assert(w[i] <= 0 && w[i] > -0.67F * 1.2F);
    }
    free(v);
    free(w);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(the_host_and_the_device_read_q8_alike)
{
    const size_t count = 1100; /* a CPU takes the first 1024 through code of its own */
    const single model = new_single(Q8 " lr=1 eps=0 bias_correction=false", NULL, count);
    OK(talweg_configure(model.opt, NULL, "beta1=0.5 beta2=0.25"));
    uint64_t seed = 9;
    float *m = random_floats(&seed, count), *v = random_floats(&seed, count);
    for (size_t i = 0; i < count; i++) {
        const int block_exponent = (int)(i / 16 % 63) - 30;
        m[i] = ldexpf(m[i] + copysignf(1, m[i]), block_exponent - (int)(i % 14));
        v[i] = ldexpf(v[i] + 2, 2 * block_exponent - (int)(i % 29));
    }
    write_role(model.w, "exp_avg", m);
    write_role(model.w, "exp_avg_sq", v);
    float *stored_m = read_role(model.w, "exp_avg"), *stored_v = read_role(model.w, "exp_avg_sq");
    OK(talweg_step(model.opt));
    float *w = read_role(model.w, "param");
    for (size_t i = 0; i < count; i++) {
        const bool near = fabsf(stored_m[i] / m[i] - 1) <= 1.0F / 17 &&
                          fabsf(stored_v[i] / v[i] - 1) <= 1.0F / 17;
        if (!near || !(fabsf(w[i] * sqrtf(stored_v[i]) / stored_m[i] + 1) < 1e-6F))
            ck_abort_msg("element %zu: m %g is %g, v %g is %g, and w is %g", i, m[i], stored_m[i],
                         v[i], stored_v[i], w[i]);
        stored_m[i] /= 2;
        stored_v[i] /= 4;
    }
    /* A power of two takes a level to a level, so nothing is rounded on the way back. */
    ASSERT_ROLE(model.w, "exp_avg", stored_m, 0);
    ASSERT_ROLE(model.w, "exp_avg_sq", stored_v, 0);
    float *const all[] = {m, v, stored_m, stored_v, w};
    for (size_t i = 0; i < COUNT(all); i++)
        free(all[i]);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(state_that_would_overflow_its_format_is_held_back)
{
    const single model = new_single(specs[_i], NULL, 3);
    OK(talweg_configure(model.opt, NULL, "lr=1 beta1=0 beta2=0"));
    /* The first square is finite in fp32 alone. */
    step_with(model, FLOATS(0x1.FFFp63F, NAN, 0x1p60F));
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "2 elements");
    ASSERT_ROLE(model.w, "param", FLOATS(0, 0, -1), 1e-6);
    ASSERT_ROLE(model.w, "exp_avg", FLOATS(0, 0, 0x1p60F), 0);
    ASSERT_ROLE(model.w, "exp_avg_sq", FLOATS(0, 0, 0x1p120F), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(values_that_q8_cannot_hold_are_refused)
{
    const single model = new_single(Q8, NULL, 2);
    REFUSED(talweg_write(model.w, "exp_avg", FLOATS(1, NAN), 2), TALWEG_INVALID, "element 1");
    REFUSED(talweg_write(model.w, "exp_avg_sq", FLOATS(-1, 1), 2), TALWEG_INVALID, "element 0");
    write_role(model.w, "exp_avg", FLOATS(FLT_MAX, -FLT_MAX));
    ASSERT_ROLE(model.w, "exp_avg", FLOATS(0x1.Ep127F, -0x1.Ep127F), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_negative_value_never_enters_a_nonnegative_slot)
{
    const talweg_rule rule = {
        .name = "tally",
        .source =
            "vec rule_update(vec w, vec g, State *s, Options o) { s->sum += g; return w + 1; }",
        .slots = (const talweg_slot[]){{"sum", TALWEG_NONNEGATIVE}, {0}},
    };
    OK(talweg_register_rule(test_device(), &rule));
    static const char *const tallies[] = {"tally", "tally state_dtype=bf16", "tally state_dtype=q8",
                                          "tally state_dtype=q4"};
    const single model = new_single(tallies[_i], NULL, 16);
    REFUSED(talweg_write(model.w, "sum", (float[16]){1, -1}, 16), TALWEG_INVALID,
            "element 1 is -1");
    write_role(model.w, "sum", (float[16]){1, 1, 1});
    step_with(model, (float[16]){1, -1, -2});
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "negative value in a nonnegative slot");
    ASSERT_ROLE(model.w, "sum", ((float[16]){2, 0, 1}), 0);
    ASSERT_ROLE(model.w, "param", FLOATS(1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* The drafts of a GPU's whole tile would take 32 KiB, which is all the local memory of Oclgrind. */
START_TEST(four_quantised_slots_leave_room_for_the_plan)
{
    const talweg_rule rule = {
        .name = "four",
        .source = "vec rule_update(vec w, vec g, State *s, Options o) {\n"
                  "    s->a = s->b = s->c = s->d = g;\n"
                  "    return w;\n"
                  "}",
        .slots = (const talweg_slot[]){{"a"}, {"b"}, {"c"}, {"d"}, {0}},
    };
    OK(talweg_device_tune(test_device(), "gpu"));
    OK(talweg_register_rule(test_device(), &rule));
    const single model = new_single("four state_dtype=q8", NULL, 3);
    step_with(model, FLOATS(1, -2, 0.5F));
    ASSERT_ROLE(model.w, "d", FLOATS(1, -2, 0.5F), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_loop_test(small, a_small_moment_beside_a_large_one_moves_as_far, 0, COUNT(specs));
    tcase_add_loop_test(small, state_that_would_overflow_its_format_is_held_back, 0, COUNT(specs));
    tcase_add_test(small, the_host_and_the_device_read_q8_alike);
    tcase_add_test(small, four_quantised_slots_leave_room_for_the_plan);

    tcase_add_loop_test(add_case(suite, "signs", ""),
                        a_negative_value_never_enters_a_nonnegative_slot, 0, 4);

    TCase *range = add_case(suite, "range", "");
    tcase_add_loop_test(range, slow_moments_keep_growing_and_decaying, 0, COUNT(specs));
    tcase_add_test(range, a_second_moment_past_the_blocks_reach_never_becomes_zero);
    tcase_add_test(range, values_that_q8_cannot_hold_are_refused);
}
