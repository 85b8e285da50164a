/* The matrix product, on small whole numbers, whose sums are exact in any order. */
#include <math.h>
#include <stdlib.h>

#include "device/product.h"
#include "support/fixture.h"

enum {
    MATRICES = 2
};

/* Matrices with NaN before, between and after their rows. */
typedef struct {
    tw_matrices on_device;
    float *values;
    size_t count;
} batch;

/* Its rows begin at multiples of 4 floats, unless a bit of `skew` moves the first matrix (1), each
 * later row (2) or the second matrix (4). */
static batch new_batch(uint32_t rows, uint32_t columns, uint32_t skew, uint64_t *seed)
{
    const uint32_t row_step = (columns + 3) / 4 * 4 + (skew & 2);
    const uint32_t matrix_step = (rows * row_step + 3) / 4 * 4 + (skew & 4 ? 3 : 0);
    const MatrixLayout layout = {4 + (skew & 1), matrix_step, 0, 0, row_step, 1};
    /* It ends with the last element, so that Oclgrind sees a load that runs past that. */
    batch out = {{NULL, MATRICES, {1, 1, rows, columns}, layout},
                 .count = layout.offset + matrix_step + (rows - 1) * row_step + columns};
    out.values = malloc(out.count * sizeof(float));
    for (size_t i = 0; i < out.count; i++) {
        const size_t at = (i - layout.offset) % matrix_step;
        const bool inside = i >= layout.offset && at / row_step < rows && at % row_step < columns;
        out.values[i] = inside ? roundf(8 * random_float(seed)) : NAN;
    }
    out.on_device.buffer = new_buffer(out.values, out.count * sizeof(float));
    return out;
}

static batch new_operand(uint32_t down, uint32_t across, bool transposed, uint32_t skew,
                         uint64_t *seed)
{
    batch m = new_batch(transposed ? across : down, transposed ? down : across, skew, seed);
    if (transposed)
        m.on_device = tw_transposed(m.on_device);
    return m;
}

static float *element(batch m, size_t matrix, size_t row, size_t column)
{
    const MatrixLayout at = m.on_device.layout;
    return m.values + at.offset + matrix * at.tensor_step + row * at.row_step +
           column * at.column_step;
}

static void release(batch m)
{
    free(m.values);
    CL_OK(clReleaseMemObject(m.on_device.buffer));
}

/* out = 2 a b - 3 c + 5 I. A symmetric result takes its lower triangle from the upper. */
static void check_product(const tw_multiplier *multiplier, batch a, batch b, bool symmetric)
{
    const uint32_t rows = a.on_device.batch.rows, columns = b.on_device.batch.columns;
    uint64_t seed = 2;
    const batch c = new_batch(rows, columns, 3, &seed), out = new_batch(rows, columns, 3, &seed);
    OK(tw_multiply_matrices(
        multiplier, out.on_device,
        (tw_product){a.on_device, b.on_device, c.on_device, 2, -3, 5, symmetric}));
    for (size_t m = 0; m < MATRICES; m++)
        for (size_t i = 0; i < rows; i++)
            for (size_t j = 0; j < columns; j++) {
                float sum = 0;
                for (size_t k = 0; k < a.on_device.batch.columns; k++)
                    sum += *element(a, m, i, k) * *element(b, m, k, j);
                *element(out, m, i, j) =
                    symmetric && j < i ? *element(out, m, j, i)
                                       : 2 * sum - 3 * *element(c, m, i, j) + (i == j ? 5.0F : 0);
            }
    float *found = malloc(out.count * sizeof(float));
    read_buffer(found, out.on_device.buffer, out.count * sizeof(float));
    size_t same = 0;
    while (same < out.count &&
           (found[same] == out.values[same] || (isnan(found[same]) && isnan(out.values[same]))))
        same++;
    ck_assert_msg(same == out.count, "%u by %u by %u: float %zu is %g, not %g", rows,
                  a.on_device.batch.columns, columns, same, found[same], out.values[same]);
    free(found);
    release(c);
    release(out);
}

/* The low two bits of `variant` transpose a and b, and the next three skew them. */
static void check_shape(const tw_multiplier *multiplier, uint32_t rows, uint32_t depth,
                        uint32_t columns, uint32_t variant)
{
    uint64_t seed = 1;
    const batch a = new_operand(rows, depth, variant & 1, variant / 4, &seed);
    const batch b = new_operand(depth, columns, variant & 2, variant / 4, &seed);
    check_product(multiplier, a, b, rows == columns);
    release(a);
    release(b);
}

static tw_multiplier new_multiplier(void)
{
    tw_multiplier multiplier;
    OK(tw_multiplier_create(&multiplier, test_device(), test_device()->profile));
    return multiplier;
}

static const char *const tunings[] = {"group_size=256", "group_size=16", "group_size=1"};

START_TEST(every_size_orientation_and_alignment_is_exact)
{
    OK(talweg_device_tune(test_device(), tunings[_i]));
    tw_multiplier multiplier = new_multiplier();
    const uint32_t sides[] = {1, 6, 31, 128, 133}, depths[] = {1, 3, 8, 14, 21, 32};
    const uint32_t skews[] = {0, 1, 2, 4};
    for (size_t i = 0; i < COUNT(sides) * COUNT(sides); i++)
        for (size_t k = 0; k < COUNT(depths); k++)
            for (uint32_t turn = 0; turn < 4; turn++)
                check_shape(&multiplier, sides[i / COUNT(sides)], depths[k],
                            sides[i % COUNT(sides)], turn + 4 * (i % 2 ? skews[(i + k) % 4] : 0));
    check_shape(&multiplier, 260, 1543, 260, 2);
    tw_multiplier_release(&multiplier);
}
END_TEST

START_TEST(so_are_ragged_edges_at_the_end_of_a_buffer)
{
    OK(talweg_device_tune(test_device(), _i ? "group_size=256" : "group_size=4"));
    tw_multiplier multiplier = new_multiplier();
    if (_i)
        check_shape(&multiplier, 6, 18, 7, 0);
    const uint32_t variants[] = {0, 1, 2, 3, 4, 11, 16, 19};
    for (size_t i = 0; !_i && i < COUNT(variants); i++)
        check_shape(&multiplier, 18, 19, i % 3 ? 7 : 18, variants[i]);
    tw_multiplier_release(&multiplier);
}
END_TEST

static cl_ulong local_bytes_of(cl_kernel kernel)
{
    cl_ulong bytes;
    CL_OK(clGetKernelWorkGroupInfo(kernel, test_device()->info.id, CL_KERNEL_LOCAL_MEM_SIZE,
                                   sizeof bytes, &bytes, NULL));
    return bytes;
}

/* PoCL 5 says that every kernel takes none. */
static bool driver_counts_local_memory(void)
{
    const char *source = "kernel void probe(global int *at) {"
                         "    local int table[64];"
                         "    table[at[0]] = at[1];"
                         "    barrier(CLK_LOCAL_MEM_FENCE);"
                         "    at[2] = table[at[3]];"
                         "}";
    cl_program program = clCreateProgramWithSource(test_device()->context, 1, &source, NULL, NULL);
    CL_OK(clBuildProgram(program, 1, &test_device()->info.id, "", NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "probe", NULL);
    const bool counts = local_bytes_of(kernel) > 0;
    CL_OK(clReleaseKernel(kernel));
    CL_OK(clReleaseProgram(program));
    return counts;
}

/* NVIDIA's driver reports 48 KiB, adds 4 bytes to what a kernel declares, and refuses the excess.
 * OpenCL 1.2 promises 32 KiB. */
START_TEST(the_kernel_leaves_the_driver_room_in_local_memory)
{
    talweg_device *device = test_device();
    const cl_ulong pretended = _i ? 32768 : 49152;
    if (device->info.local_memory > pretended)
        device->info.local_memory = pretended;
    tw_multiplier multiplier = new_multiplier();
    const cl_ulong taken = local_bytes_of(multiplier.kernel.handle);
    ck_assert(taken > 0 || !driver_counts_local_memory());
    ck_assert_uint_le(taken + 4, device->info.local_memory);
    check_shape(&multiplier, 7, 1543, 70, 2 * _i);
    tw_multiplier_release(&multiplier);
}
END_TEST

void add_tests(Suite *suite)
{
    const char *profile = getenv("TALWEG_PROFILE");
    const bool has_groups = !profile || !strstr(profile, "cpu");
    TCase *tests = add_case(suite, "product", "");
    tcase_add_loop_test(tests, every_size_orientation_and_alignment_is_exact, 0,
                        has_groups ? COUNT(tunings) : 1);
    tcase_add_loop_test(tests, the_kernel_leaves_the_driver_room_in_local_memory, 0, 2);
    tcase_add_loop_test(add_case(suite, "edges", "small"),
                        so_are_ragged_edges_at_the_end_of_a_buffer, 0, 1 + has_groups);
}
