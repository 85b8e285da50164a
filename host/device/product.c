#include "device/product.h"

#include <math.h>
#include <stdio.h>

#include "base/number.h"

/* For a work-group of `items` by `items`. */
static talweg_status compile(tw_kernel *out, talweg_device *device, bool gpu, size_t items,
                             const char *file, const char *name)
{
    char definitions[128];
    snprintf(definitions, sizeof definitions,
             "#define GPU %d\n#define WIDTH %d\n#define ITEMS %zu\n#define LOCAL_BYTES %zu", gpu,
             gpu ? 4 : 16, items, (size_t)device->info.local_memory);
    return tw_kernel_create(out, device, (tw_source){file, definitions}, name, items * items);
}

talweg_status tw_compile_with_products(tw_kernel *out, talweg_device *device, tw_profile profile,
                                       const char *file, const char *name)
{
    size_t items = 1;
    while (profile.gpu && 4 * items * items <= profile.group_size)
        items *= 2;
    /* The kernel's registers may allow it a smaller work-group than the device's largest. */
    for (;; items /= 2) {
        TW_TRY(compile(out, device, profile.gpu, items, file, name));
        if (out->group_size == items * items)
            return TALWEG_OK;
        tw_kernel_release(out);
    }
}

talweg_status tw_multiplier_create(tw_multiplier *out, talweg_device *device, tw_profile profile)
{
    *out = (tw_multiplier){device, .tile_rows = CPU_TILE_ROWS, .tile_columns = CPU_TILE_COLUMNS};
    TW_TRY(
        tw_compile_with_products(&out->kernel, device, profile, "product/multiply.cl", "multiply"));
    if (profile.gpu)
        out->tile_rows = out->tile_columns =
            (size_t)sqrt((double)out->kernel.group_size) * GPU_ITEM_SIDE;
    return TALWEG_OK;
}

void tw_multiplier_release(tw_multiplier *multiplier)
{
    tw_kernel_release(&multiplier->kernel);
}

tw_matrices tw_transposed(tw_matrices m)
{
    tw_matrices turned = m;
    turned.batch.rows = m.batch.columns;
    turned.batch.columns = m.batch.rows;
    turned.layout.row_step = m.layout.column_step;
    turned.layout.column_step = m.layout.row_step;
    return turned;
}

talweg_status tw_multiply_matrices(const tw_multiplier *multiplier, tw_matrices out,
                                   tw_product product)
{
    const Product described = {
        .batch = out.batch,
        .a = product.a.layout,
        .b = product.b.layout,
        .c = product.c.layout,
        .out = out.layout,
        .depth = product.a.batch.columns,
        .symmetric = product.symmetric,
        .alpha = product.alpha,
        .beta = product.beta,
        .gamma = product.gamma,
    };
    const tw_argument arguments[] = {
        TW_ARGUMENT(described),        TW_ARGUMENT(product.a.buffer), TW_ARGUMENT(product.b.buffer),
        TW_ARGUMENT(product.c.buffer), TW_ARGUMENT(out.buffer),
    };
    const size_t tiles = tw_divide_up(out.batch.rows, multiplier->tile_rows) *
                         tw_divide_up(out.batch.columns, multiplier->tile_columns);
    return tw_kernel_launch(multiplier->device, &multiplier->kernel, tw_matrix_count(out) * tiles,
                            arguments, TW_COUNT(arguments));
}
