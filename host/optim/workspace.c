#include "optim/workspace.h"

#include "base/number.h"
#include "optim/orthogonal.h"

typedef struct {
    uint64_t scratch, work[WORK_COUNT];
} sizes;

/* In floats, as kernels/step/factored.cl and orthogonal.cl lay them out. */
static size_t scratch_size(const tw_stage *stage, const talweg_tensor *tensor)
{
    if (stage->rule->driver == TALWEG_ORTHOGONAL)
        return tw_round_up(tensor->share_count, TW_ALIGNMENT);
    if (!stage->bank.factored || tensor->share_count == 0)
        return 0;
    const size_t rows = tw_matrix_rows(tensor), columns = tw_matrix_columns(tensor);
    const size_t matrices = tensor->count / (rows * columns);
    return tw_round_up(matrices * (tw_divide_up(rows, BAND_ROWS) * (columns + 1) + rows),
                       TW_ALIGNMENT);
}

/* Enough for any batch of matrices that have `total` elements, and at most `largest` each. */
static uint64_t batch_bytes(uint64_t total, uint64_t largest, uint64_t limit)
{
    return sizeof(float) * tw_min(total, tw_max(largest, limit));
}

static sizes plan(const tw_stage *stage)
{
    if (!tw_needs_whole_tensors(stage->rule))
        return (sizes){0};
    uint64_t total = 0, largest = 0, grams = 0, largest_gram = 0;
    for (size_t i = 0; i < stage->bank.tensor_count; i++) {
        const talweg_tensor *tensor = stage->bank.tensors[i];
        const uint64_t size = scratch_size(stage, tensor);
        const uint64_t side = size ? tw_min(tw_row_count(tensor), tw_row_length(tensor)) : 0;
        total += size;
        largest = tw_max(largest, size);
        grams += side * side;
        largest_gram = tw_max(largest_gram, side * side);
    }
    sizes bytes = {.scratch = total * sizeof(float),
                   .work[WORK_SUMS] = 2 * stage->bank.tile_count * sizeof(cl_float4)};
    if (stage->rule->driver == TALWEG_ORTHOGONAL) {
        bytes.work[WORK_COPY] = batch_bytes(total, largest, BATCH_ELEMENTS);
        for (size_t i = WORK_GRAM; i <= WORK_SPARE; i++)
            bytes.work[i] = batch_bytes(grams, largest_gram, BATCH_GRAM_ELEMENTS);
    }
    return bytes;
}

static uint64_t taken_by(const tw_buffer *buffer, uint64_t planned)
{
    return buffer->handle || planned == 0 ? buffer->bytes : tw_buffer_size(planned);
}

uint64_t tw_workspace_bytes(const tw_stage *stage)
{
    const sizes planned = plan(stage);
    uint64_t bytes = taken_by(&stage->bank.scratch, planned.scratch);
    for (size_t i = 0; i < WORK_COUNT; i++)
        bytes += taken_by(&stage->work[i], planned.work[i]);
    return bytes;
}

talweg_status tw_stage_allocate(tw_stage *stage)
{
    tw_bank *bank = &stage->bank;
    if (stage->rule->driver == TALWEG_ORTHOGONAL)
        tw_sort_by_shape(bank);
    TW_TRY(tw_bank_allocate(bank));
    const sizes bytes = plan(stage);
    for (size_t i = 0; i < WORK_COUNT; i++)
        if (bytes.work[i] > 0)
            TW_TRY(tw_buffer_create(&stage->work[i], bank->device, bytes.work[i]));
    if (bytes.scratch == 0)
        return TALWEG_OK;
    for (size_t i = 0; i < bank->tensor_count; i++)
        bank->tensors[i]->scratch_size = scratch_size(stage, bank->tensors[i]);
    return tw_bank_share_scratch(bank, sizeof(float));
}
