#include "solve/space.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"

enum {
    MAX_WIDTH = 16,
    FINISH_GROUP_SIZE = 64,
    /* In tiles. So few for a work-item that their sum needs no compensation. */
    FINISH_SPAN = 4 * FINISH_GROUP_SIZE,
    PLAIN_GROUP_SIZE = 64,
    /* A work-item keeps two arrays of its vectors, in a GPU's registers or a CPU's first cache. */
    MAX_VECTORS = 4,
    /* Each tile costs a reduction, so a small work-group gets more vectors than that. */
    MIN_TILE = 1024
};

/* A group size of 0 is the launch profile's. */
static const struct {
    const char *name;
    size_t group_size;
} passes[TW_PASS_COUNT] = {
    [TW_COMBINE] = {"combine"},
    [TW_ADVANCE] = {"advance"},
    [TW_CONFINE] = {"confine"},
    [TW_PLACE] = {"place"},
    [TW_MEASURE] = {"measure"},
    [TW_KEEP_INSIDE] = {"keep_inside"},
    [TW_TURN_DOWNHILL] = {"turn_downhill"},
    [TW_KEEP_FALLING] = {"keep_falling"},
    [TW_RECORD_PAIR] = {"record_pair"},
    [TW_REVIEW_PAIRS] = {"review_pairs"},
    [TW_COPY_PAIR] = {"copy_pair"},
    [TW_BLEND_PAIRS] = {"blend_pairs"},
    [TW_MULTIPLY_ROWS] = {"multiply_rows"},
    [TW_ADD_OUTER] = {"add_outer"},
    [TW_SOLVE_BLOCK] = {"solve_block"},
    [TW_FINISH] = {"finish", FINISH_GROUP_SIZE},
    [TW_SCATTER] = {"scatter", PLAIN_GROUP_SIZE},
    [TW_SHIFT_DIAGONAL] = {"shift_diagonal", PLAIN_GROUP_SIZE},
    [TW_SUM_COLUMNS] = {"sum_columns", PLAIN_GROUP_SIZE},
    [TW_UPDATE_PANEL] = {"update_panel", PLAIN_GROUP_SIZE},
    [TW_FACTOR_BLOCK] = {"factor_block", TW_DENSE_BLOCK},
    [TW_SOLVE_PANEL] = {"solve_panel", PLAIN_GROUP_SIZE},
    [TW_ELIMINATE_BLOCK] = {"eliminate_block", PLAIN_GROUP_SIZE},
};

static size_t vectors_per_item(tw_profile profile, size_t width)
{
    return tw_max(tw_min(profile.vectors, MAX_VECTORS), MIN_TILE / (width * profile.group_size));
}

talweg_status tw_space_plan(tw_space *out, talweg_device *device, size_t size, bool fp64)
{
    if (fp64 && !device->info.fp64)
        return TW_FAIL(TALWEG_INVALID, "%s has no fp64; use dtype=fp32, or another device",
                       device->info.name);
    const size_t element_bytes = fp64 ? sizeof(double) : sizeof(float);
    const size_t width = device->profile.width * sizeof(float) / element_bytes;
    const size_t limit = device->info.max_allocation / element_bytes / width * width;
    if (size > limit)
        return TW_FAIL(TALWEG_NO_MEMORY,
                       "%zu unknowns are past the %zu that one buffer holds on %s", size, limit,
                       device->info.name);

    const size_t tile = vectors_per_item(device->profile, width) * device->profile.group_size;
    *out = (tw_space){
        .device = tw_device_retain(device),
        .size = size,
        .fp64 = fp64,
        .element_bytes = element_bytes,
        .epsilon = fp64 ? DBL_EPSILON : FLT_EPSILON,
        .width = width,
        .vectors = tw_divide_up(size, width),
        .tile_bytes = tile * width * element_bytes,
        .tiles = tw_divide_up(size, tile * width),
    };
    out->spans = tw_divide_up(out->tiles, FINISH_SPAN);
    return TALWEG_OK;
}

/* `limit` becomes the largest group size, up to `group_size`, that every pass over tiles allows. */
static talweg_status compile(unsigned *limit, tw_space *space, unsigned group_size)
{
    const size_t tile = space->tile_bytes / (space->width * space->element_bytes);
    char defines[256];
    snprintf(defines, sizeof defines,
             "#define FP64 %d\n#define WIDTH %zu\n#define GROUP_SIZE %u\n#define VECTORS %zu\n"
             "#define FINISH_GROUP_SIZE %d\n#define BLOCK %d\n#define PATCH %d",
             space->fp64, space->width, group_size, tile / group_size, FINISH_GROUP_SIZE,
             TW_DENSE_BLOCK, TW_DENSE_PATCH);
    *limit = group_size;
    for (size_t i = 0; i < TW_PASS_COUNT; i++) {
        tw_kernel *kernel = &space->kernels[i];
        tw_kernel_release(kernel);
        TW_TRY(tw_kernel_create(kernel, space->device, (tw_source){"solve/passes.cl", defines},
                                passes[i].name,
                                passes[i].group_size ? passes[i].group_size : group_size));
        if (!passes[i].group_size)
            *limit = tw_min(*limit, kernel->group_size);
    }
    return TALWEG_OK;
}

/* Where a kernel allows a smaller work-group than its device, fewer items share the same tile. */
static talweg_status create_kernels(tw_space *space)
{
    for (unsigned built = 0, limit = space->device->profile.group_size; limit != built;) {
        built = limit;
        TW_TRY(compile(&limit, space, built));
    }
    return TALWEG_OK;
}

static talweg_status create_bound(tw_bound *bound, const tw_space *space, double value)
{
    double values[MAX_WIDTH], elements[MAX_WIDTH];
    for (size_t i = 0; i < space->width; i++)
        values[i] = value;
    tw_space_encode(elements, space, values, space->width);
    const size_t bytes = space->width * space->element_bytes;
    TW_TRY(tw_buffer_create(&bound->values, space->device, bytes));
    return tw_write_bytes(space->device, bound->values.handle, 0, elements, bytes);
}

talweg_status tw_space_open(tw_space *space, size_t rows, double lower, double upper)
{
    TW_TRY(create_kernels(space));
    const size_t bytes = rows * 4 * space->element_bytes;
    TW_TRY(tw_buffer_create(&space->partials, space->device, space->tiles * bytes));
    TW_TRY(tw_buffer_create(&space->totals, space->device, space->spans * bytes));
    space->host_totals = malloc(space->spans * bytes);
    if (!space->host_totals)
        return TW_OUT_OF_MEMORY();
    space->bounded = isfinite(lower) || isfinite(upper);
    TW_TRY(create_bound(&space->lower, space, tw_round_inwards(space, lower, INFINITY)));
    return create_bound(&space->upper, space, tw_round_inwards(space, upper, -INFINITY));
}

void tw_space_close(tw_space *space)
{
    if (!space->device)
        return;
    for (size_t i = 0; i < TW_PASS_COUNT; i++)
        tw_kernel_release(&space->kernels[i]);
    tw_buffer_release(space->device, &space->partials);
    tw_buffer_release(space->device, &space->totals);
    free(space->host_totals);
    tw_buffer_release(space->device, &space->lower.values);
    tw_buffer_release(space->device, &space->upper.values);
    talweg_device_close(space->device);
}

size_t tw_vector_bytes(const tw_space *space)
{
    return space->vectors * space->width * space->element_bytes;
}

talweg_status tw_vector_create(tw_buffer *out, const tw_space *space)
{
    return tw_buffer_create(out, space->device, tw_vector_bytes(space));
}

tw_argument tw_real_argument(tw_real *storage, const tw_space *space, double value)
{
    tw_space_encode(storage, space, &value, 1);
    return (tw_argument){space->element_bytes, storage};
}

talweg_status tw_space_launch(const tw_space *space, tw_pass pass, size_t work,
                              const tw_argument *arguments, size_t argument_count)
{
    const tw_kernel *kernel = &space->kernels[pass];
    const size_t groups = passes[pass].group_size ? tw_divide_up(work, kernel->group_size) : work;
    return tw_kernel_launch(space->device, kernel, groups, arguments, argument_count);
}

/* As the kernels' merge: a maximum keeps a NaN. */
static void merge(double total[4], const double row[4], int sums)
{
    for (int i = 0; i < 4; i++) {
        if (i < sums)
            total[i] += row[i];
        else if (row[i] > total[i] || isnan(row[i]))
            total[i] = row[i];
    }
}

talweg_status tw_space_collect(double (*out)[4], const tw_space *space, size_t rows, int sums)
{
    const size_t count = rows * space->spans, row_bytes = 4 * space->element_bytes;
    const tw_buffer totals = space->tiles > 1 ? space->totals : space->partials;
    if (space->tiles > 1)
        TW_TRY(TW_LAUNCH(space, TW_FINISH, count * space->kernels[TW_FINISH].group_size,
                         TW_BUFFER(totals), TW_BUFFER(space->partials), TW_UINT(space->tiles),
                         TW_UINT(FINISH_SPAN), TW_ARGUMENT(sums)));
    TW_TRY(tw_read_bytes(space->device, totals.handle, 0, space->host_totals, count * row_bytes));
    memset(out, 0, rows * sizeof *out);
    for (size_t i = 0; i < count; i++) {
        double row[4];
        tw_space_decode(row, space, (const char *)space->host_totals + i * row_bytes, 4);
        merge(out[i / space->spans], row, sums);
    }
    return TALWEG_OK;
}

void tw_space_encode(void *out, const tw_space *space, const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const float narrow = (float)values[i];
        memcpy((char *)out + i * space->element_bytes,
               space->fp64 ? (const void *)&values[i] : &narrow, space->element_bytes);
    }
}

void tw_space_decode(double *out, const tw_space *space, const void *elements, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        tw_real element;
        memcpy(&element, (const char *)elements + i * space->element_bytes, space->element_bytes);
        out[i] = space->fp64 ? element.wide : element.narrow;
    }
}

talweg_status tw_space_read(const tw_space *space, cl_mem buffer, double *values, size_t count)
{
    const size_t bytes = count * space->element_bytes;
    void *elements = malloc(bytes);
    const talweg_status status =
        elements ? tw_read_bytes(space->device, buffer, 0, elements, bytes) : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        tw_space_decode(values, space, elements, count);
    free(elements);
    return status;
}

double tw_round_inwards(const tw_space *space, double bound, double inside)
{
    if (space->fp64)
        return bound;
    const float nearest = (float)bound;
    const bool outside = inside > 0 ? nearest < bound : nearest > bound;
    return outside ? nextafterf(nearest, (float)inside) : nearest;
}
