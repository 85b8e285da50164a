#include "solve/space.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"

enum {
    /* The host, or the pass that needs the total, merges this many pieces itself. */
    FEW_TILES = 16,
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
    [TW_POINT_DOWNHILL] = {"point_downhill"},
    [TW_MEASURE] = {"measure"},
    [TW_KEEP_INSIDE] = {"keep_inside"},
    [TW_TURN_DOWNHILL] = {"turn_downhill"},
    [TW_KEEP_FALLING] = {"keep_falling"},
    [TW_COMPARE_SCALES] = {"compare_scales"},
    [TW_TAKE_SIZES] = {"take_sizes"},
    [TW_SUM_LOSSES] = {"sum_losses"},
    [TW_WEIGH_RESIDUALS] = {"weigh_residuals"},
    [TW_MULTIPLY_ELEMENTS] = {"multiply_elements"},
    [TW_MARK_MOVABLE] = {"mark_movable"},
    [TW_SET_COLUMN] = {"set_column"},
    [TW_RECORD_PAIR] = {"record_pair"},
    [TW_REVIEW_PAIRS] = {"review_pairs"},
    [TW_COPY_PAIRS] = {"copy_pairs"},
    [TW_BLEND_PAIRS] = {"blend_pairs"},
    [TW_MULTIPLY_ROWS] = {"multiply_rows"},
    [TW_ADD_OUTER] = {"add_outer"},
    [TW_ADD_SLABS] = {"add_slabs"},
    [TW_WEIGH_PAIRS] = {"weigh_pairs"},
    [TW_LOOK_AHEAD] = {"look_ahead"},
    [TW_SOLVE_BLOCK] = {"solve_block"},
    [TW_FINISH] = {"finish", FINISH_GROUP_SIZE},
    [TW_SCATTER] = {"scatter", PLAIN_GROUP_SIZE},
    [TW_SHIFT_DIAGONAL] = {"shift_diagonal", PLAIN_GROUP_SIZE},
    [TW_SUM_COLUMNS] = {"sum_columns", PLAIN_GROUP_SIZE},
    [TW_UPDATE_PANEL] = {"update_panel", PLAIN_GROUP_SIZE},
    [TW_FACTOR_BLOCK] = {"factor_block", TW_DENSE_BLOCK},
    [TW_SOLVE_PANEL] = {"solve_panel", PLAIN_GROUP_SIZE},
    [TW_ELIMINATE_BLOCK] = {"eliminate_block", PLAIN_GROUP_SIZE},
    [TW_MULTIPLY_SLABS] = {"multiply_slabs", PLAIN_GROUP_SIZE},
    [TW_DAMP] = {"damp", PLAIN_GROUP_SIZE},
    [TW_NUDGE] = {"nudge", PLAIN_GROUP_SIZE},
};

static size_t vectors_per_item(tw_profile profile, size_t width)
{
    return tw_max(tw_min(profile.vectors, MAX_VECTORS), MIN_TILE / (width * profile.group_size));
}

bool tw_is_small(const tw_space *space)
{
    return space->tiles <= FEW_TILES;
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
        .traits =
            {[TW_LOWER].common = -INFINITY, [TW_UPPER].common = INFINITY, [TW_SCALE].common = 1},
    };
    out->parts = tw_is_small(out) ? out->tiles : tw_divide_up(out->tiles, FINISH_SPAN);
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
        const tw_kernel like = {.program = space->kernels[0].program,
                                .group_size =
                                    passes[i].group_size ? passes[i].group_size : group_size};
        TW_TRY(like.program ? tw_kernel_create_like(kernel, space->device, &like, passes[i].name)
                            : tw_kernel_create(kernel, space->device,
                                               (tw_source){"solve/passes.cl", defines},
                                               passes[i].name, like.group_size));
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

talweg_status tw_space_open(tw_space *space, size_t pairs)
{
    TW_TRY(create_kernels(space));
    const size_t bytes = (TW_PAIR_ROW + pairs) * 4 * space->element_bytes;
    TW_TRY(tw_buffer_create(&space->partials, space->device, space->tiles * bytes));
    if (!tw_is_small(space))
        TW_TRY(tw_buffer_create(&space->totals, space->device, space->parts * bytes));
    space->host_totals = malloc(space->parts * bytes);
    return space->host_totals ? TALWEG_OK : TW_OUT_OF_MEMORY();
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
    for (size_t i = 0; i < TW_TRAIT_COUNT; i++)
        tw_buffer_release(space->device, &space->traits[i].values);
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

tw_argument tw_common_traits(cl_double4 *storage, const tw_space *space)
{
    for (size_t i = 0; i < TW_TRAIT_COUNT; i++)
        tw_space_encode((char *)storage + i * space->element_bytes, space, &space->traits[i].common,
                        1);
    return (tw_argument){TW_TRAIT_COUNT * space->element_bytes, storage};
}

cl_uint tw_varying_traits(const tw_space *space)
{
    cl_uint bits = 0;
    for (size_t i = 0; i < TW_TRAIT_COUNT; i++)
        bits |= (cl_uint)space->traits[i].varies << i;
    return bits;
}

tw_argument tw_trait_argument(const tw_space *space, int trait)
{
    const tw_buffer *buffer =
        space->traits[trait].varies ? &space->traits[trait].values : &space->partials;
    return tw_buffer_argument(&buffer->handle, buffer->serial);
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

talweg_status tw_space_reduce(const tw_space *space, size_t first, size_t rows, int sums)
{
    if (tw_is_small(space))
        return TALWEG_OK;
    return TW_LAUNCH(space, TW_FINISH, rows * space->parts * space->kernels[TW_FINISH].group_size,
                     TW_BUFFER(space->totals), TW_BUFFER(space->partials), TW_UINT(space->tiles),
                     TW_UINT(FINISH_SPAN), TW_UINT(first), TW_ARGUMENT(sums));
}

const tw_buffer *tw_space_totals(const tw_space *space)
{
    return tw_is_small(space) ? &space->partials : &space->totals;
}

talweg_status tw_space_fetch(double (*out)[4], const tw_space *space, size_t first, size_t rows,
                             int sums)
{
    const size_t count = rows * space->parts, piece_bytes = 4 * space->element_bytes;
    TW_TRY(tw_read_bytes(space->device, tw_space_totals(space)->handle,
                         first * space->parts * piece_bytes, space->host_totals,
                         count * piece_bytes));
    memset(out, 0, rows * sizeof *out);
    for (size_t i = 0; i < count; i++) {
        double piece[4];
        tw_space_decode(piece, space, (const char *)space->host_totals + i * piece_bytes, 4);
        merge(out[i / space->parts], piece, sums);
    }
    return TALWEG_OK;
}

talweg_status tw_space_collect(double out[4], const tw_space *space, int sums)
{
    TW_TRY(tw_space_reduce(space, 0, 1, sums));
    return tw_space_fetch((double(*)[4])out, space, 0, 1, sums);
}

void tw_space_encode(void *out, const tw_space *space, const double *values, size_t count)
{
    if (space->fp64)
        memcpy(out, values, count * sizeof *values);
    for (size_t i = 0; i < count && !space->fp64; i++)
        memcpy((char *)out + i * sizeof(float), &(float){(float)values[i]}, sizeof(float));
}

void tw_space_decode(double *out, const tw_space *space, const void *elements, size_t count)
{
    if (space->fp64)
        memmove(out, elements, count * sizeof *out);
    for (size_t i = count; !space->fp64 && i-- > 0;) {
        float element;
        memcpy(&element, (const char *)elements + i * sizeof element, sizeof element);
        out[i] = element;
    }
}

talweg_status tw_space_read(const tw_space *space, cl_mem buffer, double *values, size_t count)
{
    TW_TRY(tw_read_bytes(space->device, buffer, 0, values, count * space->element_bytes));
    tw_space_decode(values, space, values, count);
    return TALWEG_OK;
}

double tw_round_inwards(const tw_space *space, double bound, double inside)
{
    if (space->fp64)
        return bound;
    const float nearest = (float)bound;
    const bool outside = inside > 0 ? nearest < bound : nearest > bound;
    return outside ? nextafterf(nearest, (float)inside) : nearest;
}
