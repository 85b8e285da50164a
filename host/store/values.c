#include "store/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "store/format.h"

enum {
    CHUNK = 1 << 18 /* elements converted at a time */
};

typedef struct {
    uint32_t codes[CHUNK];
    float weights[CHUNK];
    uint16_t visible[CHUNK];
    uint16_t side[CHUNK / TW_MAX_BLOCK];
} chunk_memory;

/* Where a range of a role lies, in bytes. */
typedef struct {
    cl_mem buffer;
    char *slab; /* if not NULL, the true values are there and not in the buffer */
    size_t codes, code_bytes;
    size_t side, side_bytes;
} byte_range;

static byte_range locate(const talweg_tensor *tensor, unsigned role, size_t first, size_t count)
{
    const talweg_view view = tw_view(tensor, role);
    const unsigned format = tensor->layout.formats[role];
    const size_t element = view.offset + first;
    return (byte_range){
        .buffer = view.buffer,
        .slab = tw_host_has_slabs(tensor->bank) ? tensor->bank->roles[role].slab : NULL,
        .codes = tw_code_bytes(format, element),
        .code_bytes = tw_code_bytes(format, count),
        .side = tw_code_bytes(format, tensor->bank->capacity[SPACE_STATE]) +
                tw_side_bytes(format, element),
        .side_bytes = tw_side_bytes(format, count),
    };
}

static talweg_status read_part(const talweg_tensor *tensor, byte_range at, size_t offset,
                               void *data, size_t bytes)
{
    if (!at.slab || bytes == 0)
        return tw_read_bytes(tensor->bank->device, at.buffer, offset, data, bytes);
    memmove(data, at.slab + offset, bytes);
    return TALWEG_OK;
}

static talweg_status write_part(const talweg_tensor *tensor, byte_range at, size_t offset,
                                const void *data, size_t bytes)
{
    if (!at.slab || bytes == 0)
        return tw_write_bytes(tensor->bank->device, at.buffer, offset, data, bytes);
    memmove(at.slab + offset, data, bytes);
    return TALWEG_OK;
}

talweg_status tw_read_stored(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             void *codes, void *side)
{
    const byte_range at = locate(tensor, role, first, count);
    TW_TRY(read_part(tensor, at, at.codes, codes, at.code_bytes));
    return side ? read_part(tensor, at, at.side, side, at.side_bytes) : TALWEG_OK;
}

talweg_status tw_write_stored(const talweg_tensor *tensor, unsigned role, size_t first,
                              size_t count, const void *codes, const void *side)
{
    const byte_range at = locate(tensor, role, first, count);
    TW_TRY(write_part(tensor, at, at.codes, codes, at.code_bytes));
    return side ? write_part(tensor, at, at.side, side, at.side_bytes) : TALWEG_OK;
}

talweg_status tw_reach_codes(tw_reached *out, const talweg_tensor *tensor, unsigned role,
                             size_t first)
{
    const byte_range at = locate(tensor, role, first, 0);
    char *memory = at.slab;
    *out = (tw_reached){0};
    if (tensor->layout.relative & ROLE_BIT(role))
        return TALWEG_OK;
    if (!memory)
        TW_TRY(tw_reach_memory(&memory, tensor->bank->device, at.buffer));
    if (memory)
        *out = (tw_reached){memory + at.codes, tw_formats[tensor->layout.formats[role]].side_bytes
                                                   ? memory + at.side
                                                   : NULL};
    return TALWEG_OK;
}

void tw_locate_in_slab(talweg_stored *out, const talweg_tensor *tensor, unsigned role)
{
    const byte_range at = locate(tensor, role, 0, out->count);
    out->codes = tensor->bank->roles[role].slab + at.codes;
    out->side = tensor->bank->roles[role].slab + (at.side_bytes ? at.side : 0);
}

/* The parameters of this process's span, with their master's precision, even during a swap. */
static talweg_status read_weights(const talweg_tensor *tensor, size_t first, size_t count,
                                  float *weights, chunk_memory *room)
{
    if (tensor->stashed)
        TW_TRY(tw_read_stored(tensor, ROLE_STASH, first, count, room->codes, NULL));
    else if (tw_missing_roles(tensor) & ROLE_BIT(ROLE_PARAM))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": this state follows the parameters; bind or lend them first",
                       tensor->name);
    else
        TW_TRY(tw_read_stored(tensor, ROLE_PARAM, tensor->layout.span.begin + first, count,
                              room->codes, NULL));
    tw_decode(tensor->layout.formats[ROLE_PARAM], weights, room->codes, NULL, count);
    if (!tw_has_role(tensor, ROLE_MASTER))
        return TALWEG_OK;
    TW_TRY(tw_read_stored(tensor, ROLE_MASTER, first, count, room->codes, NULL));
    tw_join(tensor->layout.formats[ROLE_MASTER], weights, room->codes, count);
    return TALWEG_OK;
}

static bool has_nan(const float *values, size_t count)
{
    size_t index = 0;
    while (index < count && !isnan(values[index]))
        index++;
    return index < count;
}

/* As tw_resolve_copy and tw_catch_up in the kernels. `progress` is NULL for an offset. */
static talweg_status resolve_chunk(const talweg_tensor *tensor, const tw_progress *progress,
                                   tw_span chunk, float *values, chunk_memory *room)
{
    TW_TRY(read_weights(tensor, chunk.begin, chunk.count, room->weights, room));
    const bool looks_ahead =
        progress && tensor->layout.roles & progress->initialised & ROLE_BIT(ROLE_ITERATE);
    if (looks_ahead)
        TW_TRY(tw_read_stored(tensor, ROLE_ITERATE, chunk.begin, chunk.count, room->codes, NULL));
    const float lag = progress ? LAG_SHARE(progress->average_lag) : 0;
    for (size_t i = 0; i < chunk.count; i++) {
        const float weight =
            looks_ahead ? room->weights[i] + tw_float_of(room->codes[i]) : room->weights[i];
        if (!progress)
            values[i] += weight;
        else if (isnan(values[i]) || (lag == 1 && isfinite(weight)))
            values[i] = weight;
        else if (lag != 0 && isfinite(weight - values[i]))
            values[i] = fmaf(lag, weight - values[i], values[i]);
    }
    return TALWEG_OK;
}

static talweg_status resolve(const talweg_tensor *tensor, const tw_progress *progress, size_t first,
                             size_t count, float *values)
{
    chunk_memory *room = malloc(sizeof *room);
    talweg_status status = room ? TALWEG_OK : TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < count && status == TALWEG_OK; i += CHUNK)
        status = resolve_chunk(tensor, progress, (tw_span){first + i, tw_min(count - i, CHUNK)},
                               values + i, room);
    free(room);
    return status;
}

talweg_status tw_read_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                            void *codes, void *side)
{
    TW_TRY(tw_read_stored(tensor, role, first, count, codes, side));
    return tensor->layout.relative & ROLE_BIT(role) ? resolve(tensor, NULL, first, count, codes)
                                                    : TALWEG_OK;
}

talweg_status tw_resolve_values(const talweg_tensor *tensor, unsigned role, size_t first,
                                size_t count, float *values)
{
    if (!(tensor->layout.copies & ~tensor->layout.relative & ROLE_BIT(role)))
        return TALWEG_OK;
    tw_progress progress;
    TW_TRY(tw_read_progress(tensor->bank, tensor->index, 1, &progress));
    if (role != ROLE_AVERAGE)
        progress.average_lag = 0;
    return progress.average_lag || has_nan(values, count)
               ? resolve(tensor, &progress, first, count, values)
               : TALWEG_OK;
}

static talweg_status write_offsets(const talweg_tensor *tensor, unsigned role, size_t first,
                                   size_t count, const float *values, chunk_memory *room)
{
    float *offsets = room->weights;
    TW_TRY(read_weights(tensor, first, count, offsets, room));
    for (size_t i = 0; i < count; i++)
        offsets[i] = values[i] - offsets[i];
    return tw_write_stored(tensor, role, first, count, offsets, NULL);
}

talweg_status tw_write_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             const void *codes, const void *side)
{
    if (!(tensor->layout.relative & ROLE_BIT(role)))
        return tw_write_stored(tensor, role, first, count, codes, side);
    chunk_memory *room = malloc(sizeof *room);
    talweg_status status = room ? TALWEG_OK : TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < count && status == TALWEG_OK; i += CHUNK)
        status = write_offsets(tensor, role, first + i, tw_min(count - i, CHUNK),
                               (const float *)codes + i, room);
    free(room);
    return status;
}

static bool is_plain(const talweg_tensor *tensor, unsigned role)
{
    return tensor->layout.formats[role] == FORMAT_F32 && role != ROLE_MASTER;
}

static talweg_status read_chunk(const talweg_tensor *tensor, unsigned role, size_t first,
                                size_t count, float *values, chunk_memory *room)
{
    if (role == ROLE_MASTER)
        return read_weights(tensor, first, count, values, room);
    TW_TRY(tw_read_codes(tensor, role, first, count, room->codes, room->side));
    tw_decode(tensor->layout.formats[role], values, room->codes, room->side, count);
    return TALWEG_OK;
}

static talweg_status write_chunk(const talweg_tensor *tensor, unsigned role, size_t first,
                                 size_t count, const float *values, chunk_memory *room)
{
    if (role == ROLE_MASTER) {
        tw_split(tensor->layout.formats[ROLE_MASTER], room->visible, room->codes, values, count);
        TW_TRY(tw_write_codes(tensor, ROLE_PARAM, tensor->layout.span.begin + first, count,
                              room->visible, NULL));
    } else {
        tw_encode(tensor->layout.formats[role], room->codes, room->side, values, count);
    }
    return tw_write_codes(tensor, role, first, count, room->codes, room->side);
}

talweg_status tw_read_values(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             float *values)
{
    if (is_plain(tensor, role)) {
        TW_TRY(tw_read_codes(tensor, role, first, count, values, NULL));
        return tw_resolve_values(tensor, role, first, count, values);
    }
    chunk_memory *room = malloc(sizeof *room);
    talweg_status status = room ? TALWEG_OK : TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < count && status == TALWEG_OK; i += CHUNK)
        status = read_chunk(tensor, role, first + i, tw_min(count - i, CHUNK), values + i, room);
    free(room);
    return status;
}

talweg_status tw_write_values(const talweg_tensor *tensor, unsigned role, size_t first,
                              size_t count, const float *values)
{
    if (is_plain(tensor, role))
        return tw_write_codes(tensor, role, first, count, values, NULL);
    chunk_memory *room = malloc(sizeof *room);
    talweg_status status = room ? TALWEG_OK : TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < count && status == TALWEG_OK; i += CHUNK)
        status = write_chunk(tensor, role, first + i, tw_min(count - i, CHUNK), values + i, room);
    free(room);
    return status;
}

talweg_status tw_catch_up_average(const talweg_tensor *tensor)
{
    tw_progress progress = {0};
    if (tw_has_role(tensor, ROLE_AVERAGE))
        TW_TRY(tw_read_progress(tensor->bank, tensor->index, 1, &progress));
    if (progress.average_lag == 0)
        return TALWEG_OK;
    const size_t count = tw_space_size(tensor, SPACE_STATE);
    float *values = malloc((count + 1) * sizeof *values);
    talweg_status status =
        values ? tw_read_values(tensor, ROLE_AVERAGE, 0, count, values) : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        status = tw_write_values(tensor, ROLE_AVERAGE, 0, count, values);
    free(values);
    TW_TRY(status);
    progress.average_lag = 0;
    return tw_write_progress(tensor->bank, tensor->index, 1, &progress);
}

talweg_status tw_fill_values(const talweg_tensor *tensor, unsigned role, float value)
{
    const size_t count = tw_space_size(tensor, SPACE_OF(role)), chunk = tw_min(count, CHUNK);
    float *values = malloc((chunk + 1) * sizeof *values);
    if (!values)
        return TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < chunk; i++)
        values[i] = value;
    talweg_status status = TALWEG_OK;
    for (size_t i = 0; i < count && status == TALWEG_OK; i += CHUNK)
        status = tensor->layout.copies & ROLE_BIT(role)
                     ? tw_write_stored(tensor, role, i, tw_min(count - i, CHUNK), values, NULL)
                     : tw_write_values(tensor, role, i, tw_min(count - i, CHUNK), values);
    free(values);
    return status;
}

talweg_status tw_clear_role(const talweg_tensor *tensor, unsigned role)
{
    const byte_range at = locate(tensor, role, 0, tw_padded_size(tensor, SPACE_OF(role)));
    if (at.slab) {
        memset(at.slab + at.codes, 0, at.code_bytes);
        memset(at.slab + at.side, 0, at.side_bytes);
    } else if (at.buffer) {
        TW_TRY(tw_clear_bytes(tensor->bank->device, at.buffer, at.codes, at.code_bytes));
        TW_TRY(tw_clear_bytes(tensor->bank->device, at.buffer, at.side, at.side_bytes));
    }
    return TALWEG_OK;
}
