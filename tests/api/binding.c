/* Parameters and gradients in the caller's buffers. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "parts.h"

enum {
    ROOM = 1024, /* floats in a buffer from filled_buffer */
    MARGIN = 40, /* sentinels after a tensor: more than any vector or padding */
    MANY = 70    /* tensors: three launches */
};

static cl_mem filled_buffer(cl_mem_flags flags, float value)
{
    float values[ROOM];
    for (size_t i = 0; i < ROOM; i++)
        values[i] = value;
    cl_mem buffer = clCreateBuffer(talweg_device_context(test_device()),
                                   flags | CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    ck_assert_ptr_nonnull(buffer);
    return buffer;
}

/* Leaves the only reference with the tensor. */
static void hand_over(talweg_tensor *tensor, const char *role, cl_mem buffer, size_t offset)
{
    OK(talweg_bind(tensor, role, buffer, offset));
    CL_OK(clReleaseMemObject(buffer));
}

static talweg_tensor *add_promised(talweg_optimizer *opt, const char *name, size_t count)
{
    talweg_tensor *tensor = add_vector(opt, name, count, NULL);
    OK(talweg_bind(tensor, "param", NULL, 0));
    OK(talweg_bind(tensor, "grad", NULL, 0));
    return tensor;
}

/* Parameters of 1 and gradients of 2. */
static talweg_tensor *add_bound(talweg_optimizer *opt, const char *name, size_t count)
{
    talweg_tensor *tensor = add_vector(opt, name, count, NULL);
    hand_over(tensor, "param", filled_buffer(CL_MEM_READ_WRITE, 1), 0);
    hand_over(tensor, "grad", filled_buffer(CL_MEM_READ_WRITE, 2), 0);
    return tensor;
}

/* NaN sentinels show a stray read in the norm or the guard, and a stray write in their bits. */
static float *between_sentinels(size_t offset, size_t count, float first, float slope)
{
    float *values = malloc((offset + count + MARGIN) * sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (size_t i = 0; i < offset + count + MARGIN; i++)
        values[i] = i >= offset && i - offset < count ? first + slope * (float)(i - offset) : NAN;
    return values;
}

static void bind_ramp(talweg_tensor *tensor, const char *role, size_t offset, float first,
                      float slope)
{
    const size_t count = role_size(tensor, role);
    float *values = between_sentinels(offset, count, first, slope);
    hand_over(tensor, role, new_buffer(values, (offset + count + MARGIN) * sizeof *values), offset);
    free(values);
}

static void assert_ramp(talweg_tensor *tensor, const char *role, float first, float slope)
{
    const talweg_view view = view_of(tensor, role);
    const size_t count = role_size(tensor, role), total = view.offset + count + MARGIN;
    float *expected = between_sentinels(view.offset, count, first, slope);
    float *actual = between_sentinels(view.offset, count, 0, 0);
    read_buffer(actual, view.buffer, total * sizeof *actual);
    ASSERT_SAME_BITS(actual, expected, total);
    free(expected);
    free(actual);
}

START_TEST(any_size_at_any_offset_is_updated_and_nothing_beside_it)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5 zero_grad=true skip_nonfinite=true");
    for (size_t i = 0; i < MANY; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%zu", i);
        talweg_tensor *tensor = add_vector(opt, name, i == 40 ? 16384 + 5 : i, NULL);
        bind_ramp(tensor, "param", i % 17, 1000, 1);
        bind_ramp(tensor, "grad", i % 5, 2 * (float)i, 4);
    }
    OK(talweg_allocate(opt));
    OK(talweg_step(opt));
    OK(talweg_wait(opt));
    for (size_t i = 0; i < MANY; i++) {
        assert_ramp(talweg_tensor_at(opt, i), "param", 1000 - (float)i, -1);
        assert_ramp(talweg_tensor_at(opt, i), "grad", 0, 0);
        ck_assert_uint_eq(steps_of(talweg_tensor_at(opt, i)), 1);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(state_stays_when_gradients_are_bound_anew)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 momentum=0.5");
    talweg_tensor *w = add_vector(opt, "w", 19, NULL);
    OK(talweg_bind(w, "grad", NULL, 0));
    OK(talweg_allocate(opt));
    for (size_t offset = 0; offset < 3; offset++) {
        bind_ramp(w, "grad", offset, 4, 0);
        OK(talweg_step(opt));
    }
    ASSERT_ROLE_IS(w, "param", -(4 + 6 + 7), 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_promise_must_be_kept_before_the_tensor_takes_part)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5 zero_grad=true");
    talweg_tensor *ready = add_bound(opt, "ready", 5), *late = add_promised(opt, "late", 5);
    OK(talweg_allocate(opt));
    float values[5];
    REFUSED(talweg_read(late, "grad", values, 5), TALWEG_INVALID, "no buffer for \"grad\"");
    REFUSED(talweg_step(opt), TALWEG_INVALID, "tensor \"late\" has no buffer");
    OK(talweg_sit_out(late));
    OK(talweg_step(opt));
    REFUSED(talweg_step(opt), TALWEG_INVALID, "bind one, or call talweg_sit_out");
    OK(talweg_zero_grad(opt));

    bind_ramp(late, "param", 1, 10, 1);
    bind_ramp(late, "grad", 2, 2, 0);
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(ready, "param", 0, 0);
    assert_ramp(late, "param", 9, 1);
    ck_assert_uint_eq(steps_of(late), 1);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(roles_that_share_bytes_are_refused_before_anything_is_written)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    talweg_tensor *w = add_bound(opt, "w", 8), *own = add_vector(opt, "own", 8, NULL);
    OK(talweg_allocate(opt));
    cl_mem buffer = view_of(w, "param").buffer;
    OK(talweg_bind(w, "grad", buffer, 7));
    REFUSED(talweg_step(opt), TALWEG_INVALID, "\"param\" of tensor \"w\" overlaps \"grad\"");
    REFUSED(talweg_zero_grad(opt), TALWEG_INVALID, "overlaps");
    OK(talweg_bind(w, "grad", view_of(own, "param").buffer, 0));
    REFUSED(talweg_step(opt), TALWEG_INVALID, "tensor \"own\"");

    OK(talweg_bind(w, "grad", buffer, 8));
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(w, "param", 0.5, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(gradients_may_share_bytes_until_a_step_would_clear_one)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    talweg_tensor *a = add_bound(opt, "a", 8), *b = add_bound(opt, "b", 2);
    talweg_tensor *c = add_bound(opt, "c", 2);
    OK(talweg_allocate(opt));
    cl_mem gradient = view_of(a, "grad").buffer;
    const size_t start = view_of(a, "grad").offset;
    OK(talweg_bind(b, "grad", gradient, start + 1));
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(a, "param", 0, 0);
    ASSERT_ROLE_IS(b, "param", 0, 0);

    OK(talweg_configure(opt, NULL, "zero_grad=true"));
    REFUSED(talweg_step(opt), TALWEG_INVALID, "\"grad\" of tensor \"a\" overlaps \"grad\"");
    OK(talweg_configure(opt, NULL, "zero_grad=false"));
    OK(talweg_bind(c, "param", gradient, start + 5)); /* past b's gradient, but inside a's */
    REFUSED(talweg_step(opt), TALWEG_INVALID, "overlaps \"param\" of tensor \"c\"");
    talweg_optimizer_destroy(opt);
}
END_TEST

static cl_mem second_half_of(cl_mem buffer)
{
    const cl_buffer_region region = {ROOM / 2 * sizeof(float), ROOM / 2 * sizeof(float)};
    cl_mem half = clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
    ck_assert_ptr_nonnull(half);
    return half;
}

START_TEST(a_sub_buffer_on_the_hosts_memory_is_read_and_written_at_its_origin)
{
    static _Alignas(4096) float memory[ROOM] = {[ROOM / 2 + 1] = 3, 4};
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    talweg_tensor *w = add_bound(opt, "w", 2);
    cl_mem parent = clCreateBuffer(talweg_device_context(test_device()), CL_MEM_USE_HOST_PTR,
                                   sizeof memory, memory, NULL);
    hand_over(w, "param", second_half_of(parent), 1);
    OK(talweg_allocate(opt));
    float values[ROOM];
    OK(talweg_read(w, "param", values, 2));
    ASSERT_SAME_BITS(values, FLOATS(3, 4), 2);
    OK(talweg_write(w, "param", FLOATS(5, 6), 2));
    read_buffer(values, parent, sizeof values);
    ASSERT_SAME_BITS(values + ROOM / 2, FLOATS(0, 5, 6, 0), 4);
    talweg_optimizer_destroy(opt);
    CL_OK(clReleaseMemObject(parent));
}
END_TEST

START_TEST(a_sub_buffer_is_a_stretch_of_its_parent)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    talweg_tensor *w = add_bound(opt, "w", 2);
    cl_mem parent = filled_buffer(CL_MEM_READ_WRITE, 8);
    hand_over(w, "param", second_half_of(parent), 1);
    OK(talweg_allocate(opt));
    OK(talweg_step(opt));
    float values[ROOM];
    read_buffer(values, parent, sizeof values);
    ASSERT_SAME_BITS(values + ROOM / 2, FLOATS(8, 7, 7, 8), 4);

    hand_over(w, "grad", parent, ROOM / 2);
    REFUSED(talweg_step(opt), TALWEG_INVALID, "overlaps");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_read_only_gradient_serves_until_it_has_to_be_zeroed)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    talweg_tensor *w = add_bound(opt, "w", 3);
    hand_over(w, "grad", filled_buffer(CL_MEM_READ_ONLY, 4), 0);
    OK(talweg_allocate(opt));
    OK(talweg_step(opt));
    REFUSED(talweg_zero_grad(opt), TALWEG_INVALID, "CL_MEM_READ_WRITE");
    OK(talweg_set(opt, NULL, "zero_grad", true));
    REFUSED(talweg_step(opt), TALWEG_INVALID, "read-only buffer cannot be zeroed");
    ASSERT_ROLE_IS(w, "param", -1, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

static void assert_refused(talweg_tensor *tensor, cl_mem buffer, size_t offset, const char *words)
{
    REFUSED(talweg_bind(tensor, "param", buffer, offset), TALWEG_INVALID, words);
    ck_assert_ptr_nonnull(strstr(talweg_last_error(), "tensor \"w\", role \"param\""));
    CL_OK(clReleaseMemObject(buffer));
}

START_TEST(an_unfit_buffer_is_refused_and_the_last_one_stays)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    talweg_tensor *w = add_bound(opt, "w", 4), *own = add_vector(opt, "own", 1, NULL);
    OK(talweg_allocate(opt));
    talweg_device *other;
    OK(talweg_device_open(&other, NULL));

    assert_refused(w, clCreateBuffer(talweg_device_context(other), 0, 64, NULL, NULL), 0,
                   "another OpenCL context; create it in talweg_device_context");
    assert_refused(w, new_buffer(FLOATS(1, 2, 3, 4), 15), 0, "holds 3 elements of 4 bytes, and 4");
    assert_refused(w, filled_buffer(0, 0), ROOM - 3, "give a larger buffer or a smaller offset");
    assert_refused(w, filled_buffer(0, 0), SIZE_MAX - 1, "too short");
    assert_refused(w, filled_buffer(CL_MEM_READ_ONLY, 0), 0, "read-only");
    assert_refused(w, filled_buffer(CL_MEM_WRITE_ONLY, 0), 0, "write-only");
    REFUSED(talweg_bind(own, "grad", NULL, 0), TALWEG_INVALID, "before talweg_allocate");

    OK(talweg_step(opt));
    ASSERT_ROLE_IS(w, "param", 0, 0);
    talweg_device_close(other);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(state_cannot_be_bound)
{
    talweg_optimizer *opt = new_optimizer("adam");
    REFUSED(talweg_bind(add_vector(opt, "w", 1, NULL), "exp_avg", NULL, 0), TALWEG_INVALID,
            "talweg_get_view");
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_binding_tests(Suite *suite)
{
    TCase *binding = add_case(suite, "binding", "small");
    tcase_add_test(binding, any_size_at_any_offset_is_updated_and_nothing_beside_it);
    tcase_add_test(binding, state_stays_when_gradients_are_bound_anew);
    tcase_add_test(binding, a_promise_must_be_kept_before_the_tensor_takes_part);
    tcase_add_test(binding, roles_that_share_bytes_are_refused_before_anything_is_written);
    tcase_add_test(binding, gradients_may_share_bytes_until_a_step_would_clear_one);
    tcase_add_test(binding, a_sub_buffer_is_a_stretch_of_its_parent);
    tcase_add_test(binding, a_sub_buffer_on_the_hosts_memory_is_read_and_written_at_its_origin);
    tcase_add_test(binding, a_read_only_gradient_serves_until_it_has_to_be_zeroed);
    tcase_add_test(binding, an_unfit_buffer_is_refused_and_the_last_one_stays);
    tcase_add_test(binding, state_cannot_be_bound);
}
