#include "store/values.h"

#include <stdlib.h>

#include "base/number.h"
#include "store/format.h"

enum {
    CHUNK = 1 << 18 /* elements converted at a time */
};

typedef struct {
    uint32_t codes[CHUNK];
    uint16_t visible[CHUNK];
    uint16_t bases[CHUNK / Q8_BLOCK];
} staging;

/* Where a stretch of a role lies, in bytes. */
typedef struct {
    cl_mem buffer;
    size_t codes, code_bytes;
    size_t bases, base_bytes;
} stretch;

static stretch locate(const talweg_tensor *tensor, unsigned role, size_t first, size_t count)
{
    const talweg_view view = tw_view(tensor, role);
    const unsigned format = tensor->formats[role];
    const size_t size = tw_element_size(format), element = view.offset + first;
    return (stretch){
        .buffer = view.buffer,
        .codes = element * size,
        .code_bytes = count * size,
        .bases = tw_first_base(tensor->bank, element) * sizeof(uint16_t),
        .base_bytes = tw_format_size(format, count) - count * size,
    };
}

talweg_status tw_read_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                            void *codes, uint16_t *bases)
{
    const stretch at = locate(tensor, role, first, count);
    TW_TRY(tw_read_bytes(tensor->bank->device, at.buffer, at.codes, codes, at.code_bytes));
    return tw_read_bytes(tensor->bank->device, at.buffer, at.bases, bases, at.base_bytes);
}

talweg_status tw_write_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             const void *codes, const uint16_t *bases)
{
    const stretch at = locate(tensor, role, first, count);
    TW_TRY(tw_write_bytes(tensor->bank->device, at.buffer, at.codes, codes, at.code_bytes));
    return tw_write_bytes(tensor->bank->device, at.buffer, at.bases, bases, at.base_bytes);
}

static bool is_plain(const talweg_tensor *tensor, unsigned role)
{
    return tensor->formats[role] == FORMAT_F32 && role != ROLE_MASTER;
}

static talweg_status read_chunk(const talweg_tensor *tensor, unsigned role, size_t first,
                                size_t count, float *values, staging *stage)
{
    TW_TRY(tw_read_codes(tensor, role, first, count, stage->codes, stage->bases));
    if (role != ROLE_MASTER) {
        tw_decode(tensor->formats[role], values, stage->codes, stage->bases, count);
        return TALWEG_OK;
    }
    TW_TRY(tw_read_codes(tensor, ROLE_PARAM, tensor->share_begin + first, count, stage->visible,
                         NULL));
    tw_decode(tensor->formats[ROLE_PARAM], values, stage->visible, NULL, count);
    tw_join(tensor->formats[ROLE_MASTER], values, stage->codes, count);
    return TALWEG_OK;
}

static talweg_status write_chunk(const talweg_tensor *tensor, unsigned role, size_t first,
                                 size_t count, const float *values, staging *stage)
{
    if (role == ROLE_MASTER) {
        tw_split(tensor->formats[ROLE_MASTER], stage->visible, stage->codes, values, count);
        TW_TRY(tw_write_codes(tensor, ROLE_PARAM, tensor->share_begin + first, count,
                              stage->visible, NULL));
    } else {
        tw_encode(tensor->formats[role], stage->codes, stage->bases, values, count);
    }
    return tw_write_codes(tensor, role, first, count, stage->codes, stage->bases);
}

talweg_status tw_read_values(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             float *values)
{
    if (is_plain(tensor, role))
        return tw_read_codes(tensor, role, first, count, values, NULL);
    staging *stage = malloc(sizeof *stage);
    talweg_status status = stage ? TALWEG_OK : TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < count && status == TALWEG_OK; i += CHUNK)
        status = read_chunk(tensor, role, first + i, tw_min(count - i, CHUNK), values + i, stage);
    free(stage);
    return status;
}

talweg_status tw_write_values(const talweg_tensor *tensor, unsigned role, size_t first,
                              size_t count, const float *values)
{
    if (is_plain(tensor, role))
        return tw_write_codes(tensor, role, first, count, values, NULL);
    staging *stage = malloc(sizeof *stage);
    talweg_status status = stage ? TALWEG_OK : TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < count && status == TALWEG_OK; i += CHUNK)
        status = write_chunk(tensor, role, first + i, tw_min(count - i, CHUNK), values + i, stage);
    free(stage);
    return status;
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
        status = tw_write_values(tensor, role, i, tw_min(count - i, CHUNK), values);
    free(values);
    return status;
}
