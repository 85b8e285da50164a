#include "checkpoint/copy.h"

#include <inttypes.h>
#include <string.h>

#include "optimizer/optimizer.h"
#include "store/span.h"

static const tw_array *find_state(const talweg_checkpoint *file, const talweg_tensor *tensor,
                                  unsigned role)
{
    const tw_key key = tw_state_key(tw_name_of_role(tensor, role), tensor->name);
    return file->format ? tw_find_array(&file->contents, key.text) : NULL;
}

static bool holds(const tw_array *array, const char *dtype, uint64_t count)
{
    return strcmp(array->dtype, dtype) == 0 && array->count == count;
}

static talweg_status refuse_array(const tw_array *array)
{
    return TW_DAMAGED("\"%s\" cannot be %" PRIu64 " elements of %s", array->key, array->count,
                      array->dtype);
}

static bool find_float_format(tw_saved_role *source, uint64_t count)
{
    static const unsigned formats[] = {FORMAT_F32, FORMAT_BF16, FORMAT_F16};
    for (size_t i = 0; i < TW_COUNT(formats); i++) {
        source->format = formats[i];
        if (holds(source->codes, tw_formats[source->format].dtype, count))
            return true;
    }
    return false;
}

static talweg_status find_master(tw_saved_role *source, const talweg_checkpoint *file,
                                 const talweg_tensor *tensor)
{
    source->master = find_state(file, tensor, ROLE_MASTER);
    source->master_format = source->format == FORMAT_BF16 ? FORMAT_LOW_HALF : FORMAT_F32;
    if (source->master &&
        (source->format == FORMAT_F32 ||
         !holds(source->master, tw_formats[source->master_format].dtype, tensor->count)))
        return refuse_array(source->master);
    return TALWEG_OK;
}

bool tw_saved_looking_ahead(const talweg_checkpoint *file, const talweg_tensor *tensor)
{
    return find_state(file, tensor, ROLE_PARAM) != NULL;
}

talweg_status tw_find_saved_weights(tw_saved_role *out, const talweg_checkpoint *file,
                                    const talweg_tensor *tensor)
{
    const tw_array *weights = tw_find_weights(file, tensor->name);
    *out = (tw_saved_role){.codes = weights};
    if (!file->format && holds(weights, "F64", tensor->count)) {
        *out = (tw_saved_role){.codes = weights, .format = FORMAT_F32, .is_double = true};
        return TALWEG_OK;
    }
    if (!find_float_format(out, tensor->count))
        return TW_FAIL(TALWEG_BAD_FILE, "it is %s in the file; convert it to F32, F16 or BF16",
                       weights->dtype);
    return tw_saved_looking_ahead(file, tensor) ? TALWEG_OK : find_master(out, file, tensor);
}

talweg_status tw_find_saved_param(tw_saved_role *out, const talweg_checkpoint *file,
                                  const talweg_tensor *tensor)
{
    if (!tw_saved_looking_ahead(file, tensor))
        return tw_find_saved_weights(out, file, tensor);
    *out = (tw_saved_role){.codes = find_state(file, tensor, ROLE_PARAM)};
    return find_float_format(out, tensor->count) ? find_master(out, file, tensor)
                                                 : refuse_array(out->codes);
}

/* The key of the side data says which format it is, or without any, the dtype. */
static bool find_state_format(tw_saved_role *source, const talweg_checkpoint *file,
                              const talweg_tensor *tensor, unsigned role)
{
    const size_t count = tw_whole_size(tensor, role);
    for (unsigned format = 0; format < FORMAT_LOW_HALF; format++) {
        const tw_key key = tw_side_key(format, tw_name_of_role(tensor, role), tensor->name);
        source->format = format;
        source->side =
            tw_formats[format].side_bytes ? tw_find_array(&file->contents, key.text) : NULL;
        if (holds(source->codes, tw_formats[format].dtype, tw_code_count(format, count)) &&
            (!tw_formats[format].side_bytes ||
             (source->side &&
              holds(source->side, TW_SIDE_DTYPE, tw_side_bytes(format, count) / sizeof(uint16_t)))))
            return true;
    }
    return false;
}

talweg_status tw_find_saved_state(tw_saved_role *out, const talweg_checkpoint *file,
                                  const talweg_tensor *tensor, unsigned role)
{
    *out = (tw_saved_role){.codes = find_state(file, tensor, role)};
    if (!out->codes)
        return TALWEG_OK;
    bool valid;
    if (tw_is_scalar(tw_group_of(tensor)->rule, role)) {
        valid = holds(out->codes, tw_formats[FORMAT_F32].dtype, 1);
    } else if (role == ROLE_ROWS) {
        out->format = FORMAT_FLAG;
        valid = holds(out->codes, tw_formats[FORMAT_FLAG].dtype, tw_whole_size(tensor, role));
    } else {
        valid = find_state_format(out, file, tensor, role);
    }
    return valid ? TALWEG_OK : refuse_array(out->codes);
}

static talweg_status read_chunk(tw_copier *copier, const tw_saved_role *source, size_t first,
                                size_t count)
{
    if (source->is_double) {
        TW_TRY(tw_read_array(source->codes, first * sizeof(double), copier->doubles,
                             count * sizeof(double)));
        for (size_t i = 0; i < count; i++)
            copier->values[i] = (float)copier->doubles[i];
        memcpy(copier->codes, copier->values, count * sizeof(float));
        return TALWEG_OK;
    }
    const unsigned format = source->format;
    TW_TRY(tw_read_array(source->codes, tw_code_bytes(format, first), copier->codes,
                         tw_code_bytes(format, count)));
    if (source->side)
        TW_TRY(tw_read_array(source->side, tw_side_bytes(format, first), copier->side,
                             tw_side_bytes(format, count)));
    if (!source->master)
        return TALWEG_OK;
    const size_t master_size = tw_element_size(source->master_format);
    return tw_read_array(source->master, first * master_size, copier->master, count * master_size);
}

static bool has_master(const talweg_tensor *tensor, unsigned role)
{
    return role == ROLE_PARAM && tw_has_role(tensor, ROLE_MASTER);
}

talweg_status tw_finish_copies(tw_copier *copier)
{
    const size_t count = copier->pending_count;
    copier->pending_count = 0;
    return tw_read_all(copier->pending, count);
}

static talweg_status read_later(tw_copier *copier, tw_read read)
{
    copier->pending[copier->pending_count++] = read;
    return copier->pending_count == TW_MOST_PENDING ? tw_finish_copies(copier) : TALWEG_OK;
}

/* Of one role, whose format is that of the file. `side` may be NULL. */
static talweg_status copy_codes(tw_copier *copier, const talweg_tensor *tensor, unsigned role,
                                tw_span chunk, const tw_array *codes, const tw_array *side)
{
    const unsigned format = tensor->layout.formats[role];
    tw_reached into;
    TW_TRY(tw_reach_chunk(&into, tensor, role, chunk));
    const bool is_direct = into.codes != NULL;
    if (!is_direct)
        into = (tw_reached){copier->codes, copier->side};
    TW_TRY(read_later(copier, tw_read_of(codes, tw_code_bytes(format, chunk.begin), into.codes,
                                         tw_code_bytes(format, chunk.count))));
    if (side)
        TW_TRY(read_later(copier, tw_read_of(side, tw_side_bytes(format, chunk.begin), into.side,
                                             tw_side_bytes(format, chunk.count))));
    if (is_direct)
        return TALWEG_OK;
    TW_TRY(tw_finish_copies(copier));
    return tw_keep_codes(tensor, role, chunk.begin, chunk.count, into.codes,
                         side ? into.side : NULL);
}

static talweg_status copy_chunk(tw_copier *copier, const talweg_tensor *tensor, unsigned role,
                                const tw_saved_role *source, size_t first, size_t count)
{
    const tw_span chunk = {first, count};
    TW_TRY(copy_codes(copier, tensor, role, chunk, source->codes, source->side));
    return source->master ? copy_codes(copier, tensor, ROLE_MASTER, chunk, source->master, NULL)
                          : TALWEG_OK;
}

static talweg_status check_finite(const float *values, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return TW_FAIL(TALWEG_BAD_FILE,
                           "element %zu is %s; use weights from before the run diverged", first + i,
                           isnan(values[i]) ? "NaN" : "infinite, or too large for fp32");
    return TALWEG_OK;
}

static talweg_status convert_chunk(tw_copier *copier, const talweg_tensor *tensor, unsigned role,
                                   const tw_saved_role *source, size_t first, size_t count)
{
    /* The role may be stored as offsets from parameters that are still to be read. */
    TW_TRY(tw_finish_copies(copier));
    TW_TRY(read_chunk(copier, source, first, count));
    tw_decode(source->format, copier->values, copier->codes, copier->side, count);
    if (source->master)
        tw_join(source->master_format, copier->values, copier->master, count);
    if (!copier->rehearsal)
        return tw_keep_values(tensor, has_master(tensor, role) ? ROLE_MASTER : role, first, count,
                              copier->values);
    if (copier->finite_only && !tensor->is_buffer)
        TW_TRY(check_finite(copier->values, first, count));
    const size_t index = tw_find_unstorable(tensor->layout.formats[role], copier->values, count);
    if (index == count)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_BAD_FILE,
                   "element %zu of \"%s\" is %s in the file, which its format here cannot hold; "
                   "use a wider one",
                   first + index, tw_name_of_role(tensor, role),
                   tw_format_number(copier->values[index]).text);
}

talweg_status tw_copy_role(tw_copier *copier, const talweg_tensor *tensor, unsigned role,
                           const tw_saved_role *source)
{
    const unsigned format = tensor->layout.formats[role];
    const bool same = source->format == format && !source->is_double &&
                      has_master(tensor, role) == !!source->master;
    if (copier->rehearsal && !copier->finite_only && (same || format == FORMAT_F32))
        return TALWEG_OK;
    const size_t total = tw_whole_size(tensor, role);
    for (size_t first = 0; first < total; first += TW_CHUNK) {
        const size_t count = tw_min(total - first, TW_CHUNK);
        if (tw_overlap((tw_span){first, count}, tw_own_span(tensor, role)).count == 0)
            continue;
        TW_TRY((same && !copier->rehearsal ? copy_chunk : convert_chunk)(copier, tensor, role,
                                                                         source, first, count));
    }
    return TALWEG_OK;
}

talweg_status tw_about_tensor(const talweg_tensor *tensor, talweg_status status)
{
    return tw_about(status, "tensor \"%s\"", tensor->name);
}

talweg_status tw_partly_loaded(talweg_status status)
{
    if (status == TALWEG_OK)
        return status;
    return TW_FAIL(status, "%s; the optimizer is partly loaded, so load again before using it",
                   talweg_last_error());
}
