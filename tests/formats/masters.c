/* 16-bit parameters: their masters, their limits, and the caller's hand in them. */
#include <math.h>
#include <stdlib.h>

#include "formats/narrow.h"

static const char *const masters[] = {"master=split", "master=none"};

START_TEST(eps_does_not_vanish_in_f16)
{
    const single model = new_single("adam param_dtype=f16 grad_dtype=f16", FLOATS(1), 1);
    step_with(model, FLOATS(0));
    ASSERT_ROLE_IS(model.w, "param", 1, 0);
    /* This gradient's square is far below f16's range. */
    step_with(model, FLOATS(0x1p-20F));
    OK(talweg_wait(model.opt));
    const double root_v = sqrt(0.001 / (1 - 0.999 * 0.999));
    ASSERT_ROLE_IS(model.w, "master", 1 - 1e-3 * (0.1 / 0.19) / (root_v + 1e-8 * 0x1p20), 1e-7);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(small_updates_add_up_with_or_without_a_master)
{
    for (size_t k = 0; k < COUNT(masters); k++) {
        const single model = new_narrow(formats[_i], k == 0 ? "" : masters[k], 4096);
        OK(talweg_set(model.opt, NULL, "lr", 1e-3));
        fill_role(model.w, "param", 1);
        fill_role(model.w, "grad", 1);
        for (int step = 0; step < 100; step++)
            OK(talweg_step(model.opt));
        float *w = read_role(model.w, "param");
        double sum = 0;
        for (size_t i = 0; i < 4096; i++)
            sum += w[i];
        /* Half of bf16's spacing there, and seven standard errors of the random walk. */
        ck_assert_double_eq_tol(sum / 4096, 0.9, 0x1p-9);
        free(w);
        talweg_optimizer_destroy(model.opt);
    }
}
END_TEST

START_TEST(a_master_gives_the_bits_of_fp32)
{
    const size_t count = 203;
    const char *const options = "lr=0.003 weight_decay=0.1 l1=0.01 warmup_steps=5";
    uint64_t seed = 5;
    float *values = random_floats(&seed, count);
    const single narrow = new_narrow(formats[_i], options, count);
    const single wide = new_single("sgd", values, count);
    OK(talweg_configure(wide.opt, NULL, options));
    write_role(narrow.w, "param", values);
    for (int step = 0; step < 20; step++) {
        for (size_t i = 0; i < count; i++)
            values[i] = ldexpf(random_float(&seed), 6 - (int)(i % 24));
        step_with(narrow, values);
        OK(talweg_read(narrow.w, "grad", values, count));
        step_with(wide, values);
    }
    float *master = read_role(narrow.w, "master");
    OK(talweg_read(wide.w, "param", values, count));
    ASSERT_SAME_BITS(master, values, count);
    free(master);
    free(values);
    talweg_optimizer_destroy(narrow.opt);
    talweg_optimizer_destroy(wide.opt);
}
END_TEST

START_TEST(a_parameter_overwritten_through_its_view_takes_the_new_value)
{
    const format f = formats[_i];
    const uint16_t one = f.bias << f.fraction_bits;
    const uint16_t written[] = {0, SIGN, one + 9, SIGN | one, f.infinity, SIGN | f.infinity};
    /* What the master holds beyond the parameter: the most, the least, and next to nothing. */
    const float before[] = {0x1.00FFFEp5F, -0x1.01p5F, 0x1.FFFFFEp-3F, 1e-30F};
    const single model = new_narrow(f, "", COUNT(written));
    for (size_t k = 0; k < COUNT(before); k++) {
        fill_role(model.w, "param", before[k]);
        write_patterns(model.w, "param", written);
        float expected[COUNT(written)];
        for (size_t i = 0; i < COUNT(written); i++)
            expected[i] = value_of(f, written[i]);
        ASSERT_ROLE(model.w, "master", expected, 0x1p-8);
        step_with(model, FLOATS(0, 0, 0, 0, 0, 0));
        ASSERT_ROLE(model.w, "param", expected, 0);

        step_with(model, FLOATS(1, -1, -0.5F, 0.5F, 1, 1));
        ASSERT_ROLE(model.w, "param", FLOATS(-1, 1, expected[2] + 0.5F, -1.5F, INFINITY, -INFINITY),
                    0);
    }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(what_would_overflow_the_format_is_held_back)
{
    const format f = formats[_i];
    const float largest = value_of(f, f.infinity - 1), below = value_of(f, f.infinity - 2);
    const float gap = largest - below;
    for (size_t k = 0; k < COUNT(masters); k++) {
        const single model = new_narrow(f, masters[k], 4);
        write_role(model.w, "param", FLOATS(largest, -largest, below, largest));
        step_with(model, FLOATS(-gap / 2, gap / 2, -gap, gap));
        REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "2 elements");
        ASSERT_ROLE(model.w, "param", FLOATS(largest, -largest, largest, below), 0);
        REFUSED(talweg_write(model.w, "param", FLOATS(0, 0, largest + gap / 2, 0), 4),
                TALWEG_INVALID, "element 2");
        talweg_optimizer_destroy(model.opt);
    }
}
END_TEST

START_TEST(rounding_never_leaves_the_bounds)
{
    for (size_t k = 0; k < COUNT(masters); k++) {
        const single model = new_narrow(formats[_i], masters[k], 64);
        OK(talweg_configure(model.opt, NULL, "lower_bound=1e-9 upper_bound=0.3"));
        for (int direction = -1; direction <= 1; direction += 2) {
            fill_role(model.w, "grad", (float)direction);
            OK(talweg_step(model.opt));
            const float w = read_first(model.w, "param");
            ck_assert(direction < 0 ? w <= 0.3 && w > 0.298 : w >= 1e-9 && w < 1e-7);
            ASSERT_ROLE_IS(model.w, "param", w, 0);
        }
        talweg_optimizer_destroy(model.opt);
    }
}
END_TEST

enum {
    ONE = 0x3F80, /* in bf16 */
    TWO = 0x4000,
    SENTINEL = 0x7FC1,
    SPAN = 200
};

/* At odd offsets, side by side, and last in the buffer. */
static const struct {
    size_t offset, count;
} spans[] = {{1, 1}, {3, 7}, {10, 17}, {29, 64}, {96, 40}, {SPAN - 33, 33}};

static void paint(uint16_t *patterns, uint16_t inside)
{
    for (size_t i = 0; i < SPAN; i++)
        patterns[i] = SENTINEL;
    for (size_t k = 0; k < COUNT(spans); k++)
        for (size_t i = 0; i < spans[k].count; i++)
            patterns[spans[k].offset + i] = inside;
}

static cl_mem new_painted(uint16_t inside)
{
    uint16_t patterns[SPAN];
    paint(patterns, inside);
    return new_buffer(patterns, sizeof patterns);
}

static void assert_painted(cl_mem buffer, uint16_t inside)
{
    uint16_t actual[SPAN], expected[SPAN];
    paint(expected, inside);
    read_buffer(actual, buffer, sizeof actual);
    ck_assert_mem_eq(actual, expected, sizeof actual);
}

START_TEST(bound_buffers_at_odd_offsets_are_updated_and_nothing_beside_them)
{
    talweg_optimizer *opt = new_narrow_optimizer(formats[BF16], "lr=0.0009765625");
    cl_mem params = new_painted(TWO), grads = new_painted(ONE);
    for (size_t k = 0; k < COUNT(spans); k++) {
        talweg_tensor *tensor = add_vector(opt, &"abcdef"[k], spans[k].count, NULL);
        OK(talweg_bind(tensor, "param", params, spans[k].offset));
        OK(talweg_bind(tensor, "grad", grads, spans[k].offset));
    }
    OK(talweg_allocate(opt));
    OK(talweg_step(opt));
    assert_painted(params, TWO);
    /* Only with what the master kept of the first step does this one reach a value of bf16. */
    OK(talweg_configure(opt, NULL, "lr=0.9990234375 zero_grad=true"));
    OK(talweg_step(opt));
    OK(talweg_wait(opt));
    assert_painted(params, ONE);
    assert_painted(grads, 0);
    for (size_t k = 0; k < COUNT(spans); k++)
        ASSERT_ROLE_IS(talweg_tensor_at(opt, k), "master", 1, 0);
    talweg_optimizer_destroy(opt);
    clReleaseMemObject(params);
    clReleaseMemObject(grads);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_loop_test(small, a_master_gives_the_bits_of_fp32, 0, FORMATS);
    tcase_add_loop_test(small, a_parameter_overwritten_through_its_view_takes_the_new_value, 0,
                        FORMATS);
    tcase_add_loop_test(small, what_would_overflow_the_format_is_held_back, 0, FORMATS);
    tcase_add_test(small, bound_buffers_at_odd_offsets_are_updated_and_nothing_beside_them);

    TCase *precision = add_case(suite, "precision", "");
    tcase_add_test(precision, eps_does_not_vanish_in_f16);
    tcase_add_loop_test(precision, small_updates_add_up_with_or_without_a_master, 0, FORMATS);
    tcase_add_loop_test(precision, rounding_never_leaves_the_bounds, 0, FORMATS);
}
