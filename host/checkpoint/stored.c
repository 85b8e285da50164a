/* State as it is stored, for callers who keep checkpoints of their own. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/layout.h"
#include "optimizer/optimizer.h"
#include "store/span.h"

enum {
    CHECKED_AT_ONCE = 64 * TW_MAX_BLOCK
};

/* A tensor's role by its name. Any that is not narrow state travels as fp32. */
typedef struct {
    unsigned role, format;
    size_t count;
} found_role;

static talweg_status find_role(found_role *out, const talweg_tensor *tensor, const char *name)
{
    TW_TRY(tw_settle(tensor->owner));
    TW_TRY(talweg_role_size(&out->count, tensor, name));
    TW_TRY(tw_find_role(&out->role, tensor, name));
    const bool is_state = out->role >= ROLE_SLOT && tw_has_role(tensor, out->role);
    out->format = is_state ? tensor->layout.formats[out->role] : FORMAT_F32;
    return TALWEG_OK;
}

/* Leaves in `out` the format that `stored` names, once its sizes agree with that. */
static talweg_status find_format(unsigned *out, const talweg_stored *stored)
{
    if (!stored || !stored->format)
        return TW_FAIL(TALWEG_INVALID, "stored%s is NULL", stored ? "->format" : "");
    for (*out = 0; strcmp(stored->format, tw_formats[*out].word) != 0;)
        if (++*out == FORMAT_LOW_HALF)
            return TW_FAIL(TALWEG_INVALID, "\"%.40s\" is no format that Talweg %s stores",
                           stored->format, talweg_version());
    if (stored->count > INT32_MAX || stored->code_bytes != tw_code_bytes(*out, stored->count) ||
        stored->side_bytes != tw_side_bytes(*out, stored->count))
        return TW_FAIL(TALWEG_INVALID,
                       "%zu values in %s cannot be %zu bytes of codes and %zu of side data",
                       stored->count, stored->format, stored->code_bytes, stored->side_bytes);
    if ((stored->code_bytes && !stored->codes) || (stored->side_bytes && !stored->side))
        return TW_FAIL(TALWEG_INVALID, "stored->%s is NULL", stored->codes ? "side" : "codes");
    return TALWEG_OK;
}

talweg_status talweg_describe_stored(talweg_stored *out, const talweg_tensor *tensor,
                                     const char *role)
{
    TW_REQUIRE(out);
    TW_REQUIRE(tensor);
    TW_REQUIRE(role);
    found_role found;
    TW_TRY(find_role(&found, tensor, role));
    *out = tw_describe(found.format, found.count);
    return TALWEG_OK;
}

talweg_status talweg_decode(float *values, const talweg_stored *stored)
{
    unsigned format;
    TW_TRY(find_format(&format, stored));
    if (stored->count == 0)
        return TALWEG_OK;
    TW_REQUIRE(values);
    tw_decode(format, values, stored->codes, stored->side, stored->count);
    return TALWEG_OK;
}

static talweg_status check_read(const talweg_tensor *tensor, found_role found,
                                const talweg_stored *stored)
{
    unsigned format;
    TW_TRY(find_format(&format, stored));
    TW_TRY(tw_check_count(tensor, found.role, stored->count));
    if (format != found.format)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": \"%s\" is stored in %s, not %s; ask talweg_describe_stored",
                       tensor->name, tw_name_of_role(tensor, found.role),
                       tw_formats[found.format].word, stored->format);
    return tw_check_allocated(tensor);
}

static talweg_status read_codes(const talweg_tensor *tensor, found_role found,
                                const talweg_stored *stored)
{
    const tw_span all = {0, found.count};
    TW_TRY(tw_fetch_codes(tensor, found.role, all, stored->codes, stored->side));
    return TW_HOOK(tensor->owner, assemble, tensor, found.role, all, found.format, stored->codes,
                   stored->side);
}

/* Unlike any subject of talweg_read and talweg_write, so that ranks cannot mix the two up. */
static uint64_t subject_of(const talweg_tensor *tensor, found_role found)
{
    return ((uint64_t)tensor->id * ROLE_COUNT + found.role) | 1ULL << 48;
}

talweg_status talweg_read_stored(talweg_tensor *tensor, const char *role,
                                 const talweg_stored *stored)
{
    TW_REQUIRE(tensor);
    TW_REQUIRE(role);
    found_role found;
    TW_TRY(find_role(&found, tensor, role));
    const talweg_status checked = check_read(tensor, found, stored);
    if (found.format == FORMAT_F32)
        return checked == TALWEG_OK ? talweg_read(tensor, role, stored->codes, found.count)
                                    : checked;
    TW_TRY(tw_begin(tensor->owner, CALL_READ, subject_of(tensor, found), checked));
    return tw_end(tensor->owner, read_codes(tensor, found, stored));
}

/* Damaged side data can stand for values that no step would store. */
static talweg_status check_values(const talweg_tensor *tensor, found_role found,
                                  const talweg_stored *stored)
{
    float values[CHECKED_AT_ONCE];
    for (size_t first = 0; first < found.count && stored->side_bytes; first += CHECKED_AT_ONCE) {
        const size_t count = tw_min(found.count - first, CHECKED_AT_ONCE);
        tw_decode(found.format, values, (char *)stored->codes + tw_code_bytes(found.format, first),
                  (char *)stored->side + tw_side_bytes(found.format, first), count);
        const size_t bad = tw_find_unstorable(found.format, values, count);
        if (bad < count)
            return TW_FAIL(TALWEG_INVALID, "tensor \"%s\": element %zu of \"%s\" is damaged",
                           tensor->name, first + bad, tw_name_of_role(tensor, found.role));
    }
    return tw_check_allocated(tensor);
}

static talweg_status write_codes(const talweg_tensor *tensor, found_role found,
                                 const talweg_stored *stored)
{
    tw_progress progress;
    TW_TRY(tw_read_progress(tensor->bank, tensor->index, 1, &progress));
    TW_TRY(tw_keep_codes(tensor, found.role, 0, found.count, stored->codes, stored->side));
    progress.initialised |= ROLE_BIT(found.role);
    progress.lead_rate = 0;
    return tw_write_progress(tensor->bank, tensor->index, 1, &progress);
}

static talweg_status write_converted(talweg_tensor *tensor, const char *role, unsigned format,
                                     const talweg_stored *stored)
{
    if (format == FORMAT_F32)
        return talweg_write(tensor, role, stored->codes, stored->count);
    float *values = malloc((stored->count + 1) * sizeof *values);
    if (!values)
        return TW_OUT_OF_MEMORY();
    tw_decode(format, values, stored->codes, stored->side, stored->count);
    const talweg_status status = talweg_write(tensor, role, values, stored->count);
    free(values);
    return status;
}

talweg_status talweg_write_stored(talweg_tensor *tensor, const char *role,
                                  const talweg_stored *stored)
{
    TW_REQUIRE(tensor);
    TW_REQUIRE(role);
    found_role found;
    unsigned format;
    TW_TRY(find_role(&found, tensor, role));
    TW_TRY(find_format(&format, stored));
    TW_TRY(tw_check_count(tensor, found.role, stored->count));
    TW_TRY(tw_provide_role(tensor, found.role));
    TW_TRY(find_role(&found, tensor, role));
    if (format != found.format || format == FORMAT_F32)
        return write_converted(tensor, role, format, stored);
    TW_TRY(tw_begin(tensor->owner, CALL_WRITE, subject_of(tensor, found),
                    check_values(tensor, found, stored)));
    return tw_end(tensor->owner, write_codes(tensor, found, stored));
}
