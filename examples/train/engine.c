#include "engine.h"

#include <clblast_c.h>

#include "ranks.h"
#include "train_kernels.h"

bool engine_open(engine *out, const char *selector)
{
    static const char *const names[KERNEL_COUNT] = {
        [GATHER] = "gather",
        [ACTIVATE] = "activate",
        [CROSS_ENTROPY] = "cross_entropy",
        [RELU_BACKWARD] = "relu_backward",
        [SUM_ROWS] = "sum_rows",
        [WIDEN_BF16] = "widen_bf16",
        [WIDEN_F16] = "widen_f16",
        [NARROW_BF16] = "narrow_bf16",
        [NARROW_F16] = "narrow_f16",
    };
    TRY_TALWEG(ranks_open_device(&out->device, selector));
    TRY(ranks_mine() > 0 || advise_on_cards(stderr));
    TRY_TALWEG(talweg_tune_clblast(out->device));
    return create_kernels(out->kernels, out->device, source_train, "", names, KERNEL_COUNT);
}

void engine_close(engine *self)
{
    release_buffer(self->scratch);
    release_kernels(self->kernels, KERNEL_COUNT);
    CLBlastClearCache();
    talweg_device_close(self->device);
}

static bool reserve_scratch(engine *self, size_t bytes)
{
    if (bytes <= self->scratch_bytes)
        return true;
    release_buffer(self->scratch);
    self->scratch_bytes = 0;
    TRY(create_buffer(&self->scratch, self->device, bytes, NULL));
    self->scratch_bytes = bytes;
    return true;
}

static CLBlastTranspose orientation(matrix m)
{
    return m.transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

static size_t stride(matrix m)
{
    return m.transposed ? m.rows : m.columns;
}

/* CLBlast is column-major inside, and transposes a row-major result in a pass of its own. Asking
 * for b' a' in column-major order gives the same bytes without that pass. */
bool multiply(engine *self, talweg_view out, matrix a, matrix b, bool accumulate)
{
    cl_command_queue queue = talweg_device_queue(self->device);
    size_t bytes;
    TRY_CL(CLBlastSGemmTempBufferSize, CLBlastLayoutColMajor, orientation(b), orientation(a),
           b.columns, a.rows, a.columns, b.view.offset, stride(b), a.view.offset, stride(a),
           out.offset, b.columns, &queue, &bytes);
    TRY(reserve_scratch(self, bytes));
    TRY_CL(CLBlastSgemmWithTempBuffer, CLBlastLayoutColMajor, orientation(b), orientation(a),
           b.columns, a.rows, a.columns, 1, b.view.buffer, b.view.offset, stride(b), a.view.buffer,
           a.view.offset, stride(a), accumulate, out.buffer, out.offset, b.columns, &queue, NULL,
           self->scratch);
    return true;
}
