#include "optim/orthogonal.h"

#include <stdlib.h>

#include "base/number.h"
#include "device/blas.h"

/* Matrices of one shape, `stride` floats apart. They begin their buffer, since CLBlast's batched
 * product ignores the offset of a matrix that needs no padding. */
typedef struct {
    cl_mem buffer;
    size_t stride;
    size_t rows, columns;
    bool transposed;
} matrices;

static int compare_shapes(const void *a, const void *b)
{
    const talweg_tensor *x = *(talweg_tensor *const *)a, *y = *(talweg_tensor *const *)b;
    const size_t keys[][2] = {{tw_row_count(x), tw_row_count(y)},
                              {x->share_count, y->share_count},
                              {x->group, y->group},
                              {x->id, y->id}};
    for (size_t i = 0; i < TW_COUNT(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

void tw_sort_by_shape(tw_bank *bank)
{
    qsort(bank->tensors, bank->tensor_count, sizeof(talweg_tensor *), compare_shapes);
}

static matrices transposed(matrices m)
{
    m.transposed = true;
    return m;
}

/* c = alpha a b + beta c */
static talweg_status multiply(talweg_device *device, size_t count, float alpha, matrices a,
                              matrices b, float beta, matrices c)
{
    return TW_BLAS(CLBlastSgemmStridedBatched, CLBlastLayoutRowMajor,
                   a.transposed ? CLBlastTransposeYes : CLBlastTransposeNo,
                   b.transposed ? CLBlastTransposeYes : CLBlastTransposeNo, c.rows, c.columns,
                   a.transposed ? a.rows : a.columns, alpha, a.buffer, 0, a.columns, a.stride,
                   b.buffer, 0, b.columns, b.stride, beta, c.buffer, 0, c.columns, c.stride, count,
                   &device->queue, NULL);
}

static talweg_status copy(talweg_device *device, talweg_view from, talweg_view to, size_t count)
{
    return TW_CL(clEnqueueCopyBuffer, device->queue, from.buffer, to.buffer,
                 from.offset * sizeof(float), to.offset * sizeof(float), count * sizeof(float), 0,
                 NULL, NULL);
}

static talweg_status duplicate(talweg_device *device, size_t count, matrices from, matrices to)
{
    return copy(device, (talweg_view){from.buffer}, (talweg_view){to.buffer}, count * from.stride);
}

static float option(const tw_spec *spec, const char *name)
{
    return (float)spec->values[tw_spec_index(spec, name)];
}

/* X = a X + (b G + c G G) X, where G is the smaller of X's two Gram matrices. */
static talweg_status iterate(const tw_stage *stage, const tw_spec *spec, matrices x, size_t count)
{
    talweg_device *device = stage->bank.device;
    const bool tall = x.rows > x.columns;
    const size_t side = tall ? x.columns : x.rows;
    const matrices old = {stage->work[WORK_COPY].handle, x.stride, x.rows, x.columns};
    const matrices gram = {stage->work[WORK_GRAM].handle, side * side, side, side};
    const matrices polynomial = {stage->work[WORK_POLYNOMIAL].handle, side * side, side, side};

    TW_TRY(multiply(device, count, 1, tall ? transposed(x) : x, tall ? x : transposed(x), 0, gram));
    TW_TRY(duplicate(device, count, gram, polynomial));
    TW_TRY(multiply(device, count, option(spec, "ns_c"), gram, gram, option(spec, "ns_b"),
                    polynomial));
    TW_TRY(duplicate(device, count, x, old));
    return multiply(device, count, 1, tall ? old : polynomial, tall ? polynomial : old,
                    option(spec, "ns_a"), x);
}

static bool has_work(const TensorRow *row)
{
    return row->count > 0 && !row->rests;
}

/* The number of tensors from `first` that go into one batch. */
static size_t batch_size(const tw_bank *bank, size_t first)
{
    const size_t fitting =
        tw_min(BATCH_ELEMENTS / bank->tensors[first]->scratch_size, BATCH_MATRICES);
    const size_t most = tw_min(fitting, bank->tensor_count - first);
    const TensorRow *rows = &bank->rows[first];
    size_t count = 1;
    while (count < most && has_work(&rows[count]) && rows[count].count == rows->count &&
           rows[count].row_count == rows->row_count && rows[count].group == rows->group)
        count++;
    return count;
}

static talweg_status orthogonalise_batch(const tw_stage *stage, const tw_group *groups,
                                         size_t first, size_t count)
{
    const tw_bank *bank = &stage->bank;
    const TensorRow *row = &bank->rows[first];
    const tw_spec *spec = &groups[row->group].spec;
    const matrices x = {stage->work[WORK_MATRICES].handle, bank->tensors[first]->scratch_size,
                        row->row_count, row->row_length};
    const talweg_view home = {bank->scratch.handle, row->scratch}, work = {x.buffer};
    TW_TRY(copy(bank->device, home, work, count * x.stride));
    for (int step = (int)option(spec, "ns_steps"); step > 0; step--)
        TW_TRY(iterate(stage, spec, x, count));
    return copy(bank->device, work, home, count * x.stride);
}

talweg_status tw_orthogonalise(const tw_stage *stage, const tw_group *groups)
{
    for (size_t first = 0, count; first < stage->bank.tensor_count; first += count) {
        count = 1;
        if (has_work(&stage->bank.rows[first])) {
            count = batch_size(&stage->bank, first);
            TW_TRY(orthogonalise_batch(stage, groups, first, count));
        }
    }
    return TALWEG_OK;
}
