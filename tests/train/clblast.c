#include "support/harness.h"

#include <clblast_c.h>

/* No side is a multiple of a tile. */
enum {
    M = 37,
    N = 19,
    K = 11
};

static cl_mem upload(float *values, size_t size)
{
    cl_mem buffer = clCreateBuffer(talweg_device_context(test_device()), CL_MEM_COPY_HOST_PTR, size,
                                   values, NULL);
    ck_assert_ptr_nonnull(buffer);
    return buffer;
}

START_TEST(a_tuned_product_of_small_integers_is_exact)
{
    float a[M * K], b[K * N], c[M * N] = {0};
    for (int i = 0; i < M * K; i++)
        a[i] = (float)(i % 7 - 3);
    for (int i = 0; i < K * N; i++)
        b[i] = (float)(i % 5 - 2);
    OK(talweg_tune_clblast(test_device()));

    cl_command_queue queue = talweg_device_queue(test_device());
    cl_mem buffers[] = {upload(a, sizeof a), upload(b, sizeof b), upload(c, sizeof c)};
    ck_assert_int_eq(CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, M,
                                  N, K, 1, buffers[0], 0, K, buffers[1], 0, N, 0, buffers[2], 0, N,
                                  &queue, NULL),
                     CLBlastSuccess);
    ck_assert_int_eq(clEnqueueReadBuffer(queue, buffers[2], CL_TRUE, 0, sizeof c, c, 0, NULL, NULL),
                     CL_SUCCESS);
    for (int i = 0; i < M * N; i++) {
        float sum = 0;
        for (int k = 0; k < K; k++)
            sum += a[i / N * K + k] * b[k * N + i % N];
        ck_assert_float_eq(c[i], sum);
    }
    for (size_t i = 0; i < COUNT(buffers); i++)
        clReleaseMemObject(buffers[i]);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_test(add_case(suite, "clblast", ""), a_tuned_product_of_small_integers_is_exact);
}
