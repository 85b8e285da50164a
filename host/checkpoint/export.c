/* Exporting the weights that one would evaluate, as a plain safetensors file. */
#include <string.h>

#include "checkpoint/checks.h"
#include "checkpoint/writer.h"
#include "store/format.h"

/* An average that was turned off keeps its values, but training has since left them behind. */
static bool is_averaging(const tw_group *group)
{
    return tw_driver_of(group->rule)->roles & ROLE_BIT(ROLE_AVERAGE) ||
           tw_is_on(&group->spec, OPTION_MEAN) || tw_option(&group->spec, OPTION_EMA) != EMA_OFF;
}

static unsigned evaluated_role(const talweg_tensor *tensor, const tw_progress *progress)
{
    if (tensor->owner->swap == SWAPPED)
        return ROLE_PARAM;
    const unsigned wanted = is_averaging(tw_group_of(tensor)) ? ROLE_AVERAGE : ROLE_ITERATE;
    const unsigned role = tw_source_role(tensor, wanted, progress);
    return role != ROLE_MASTER && tw_has_role(tensor, role) ? role : ROLE_PARAM;
}

static talweg_status describe(tw_writer *out, size_t index)
{
    const talweg_tensor *tensor = out->opt->tensors[index];
    const unsigned format = tensor->layout.formats[ROLE_PARAM];
    return tw_put_description(out, tensor->name, tw_formats[format].dtype, tensor->rank,
                              tensor->shape, tw_format_size(format, tensor->count));
}

static talweg_status put_weights(tw_writer *out, size_t index)
{
    const talweg_tensor *tensor = out->opt->tensors[index];
    const unsigned role = evaluated_role(tensor, &out->progress[index]);
    const unsigned format = tensor->layout.formats[ROLE_PARAM];
    for (size_t first = 0; first < tensor->count; first += TW_CHUNK) {
        const size_t count = tw_min(tensor->count - first, TW_CHUNK);
        TW_TRY(tw_fetch_chunk(out, tensor, role, (tw_span){first, count}, true));
        tw_decode(tensor->layout.formats[role], out->values, out->codes, out->side, count);
        for (size_t i = 0; i < count && !tensor->is_buffer; i++)
            if (!isfinite(out->values[i]))
                return TW_FAIL(TALWEG_NONFINITE,
                               "element %zu of tensor \"%s\" is NaN or infinite; export weights "
                               "from before the run diverged",
                               first + i, tensor->name);
        tw_encode(format, out->codes, out->side, out->values, count);
        TW_TRY(tw_put(out, out->codes, tw_format_size(format, count)));
    }
    return TALWEG_OK;
}

/* The format allows no padding, so wide elements go first: then a mapped array is aligned. */
static talweg_status visit_tensors(tw_writer *out, talweg_status (*visit)(tw_writer *, size_t))
{
    for (size_t width = sizeof(float); width > 1; width /= 2)
        for (size_t i = 0; i < out->opt->tensor_count; i++)
            if (tw_element_size(out->opt->tensors[i]->layout.formats[ROLE_PARAM]) == width)
                TW_TRY(visit(out, i));
    return TALWEG_OK;
}

static talweg_status fill(tw_writer *out)
{
    uint64_t header_size = 0;
    TW_TRY(tw_put_header_size(out, header_size));
    TW_TRY(tw_put_text(out, "{\"__metadata__\":{\"format\":\"pt\"}"));
    TW_TRY(visit_tensors(out, describe));
    TW_TRY(tw_end_header(&header_size, out));
    TW_TRY(visit_tensors(out, put_weights));
    return tw_put_header_size(out, header_size);
}

static talweg_status check_export(talweg_optimizer *opt, const char *path)
{
    if (!path)
        return TW_FAIL(TALWEG_INVALID, "cannot export: path is NULL");
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (strcmp(opt->tensors[i]->name, "__metadata__") == 0)
            return TW_FAIL(TALWEG_INVALID, "cannot export tensor \"__metadata__\", since "
                                           "safetensors reserves that name; give it another");
    if (opt->swap != SWAPPED)
        TW_TRY(tw_check_in_place(opt, "export"));
    TW_TRY(tw_check_reachable(opt, "export"));
    return tw_check_has_weights(opt, "export");
}

talweg_status talweg_export(talweg_optimizer *opt, const char *path)
{
    TW_REQUIRE(opt);
    const talweg_status status = tw_begin(opt, CALL_EXPORT, 0, check_export(opt, path));
    return tw_end(opt, status == TALWEG_OK ? tw_write_file(opt, path, fill, NULL) : status);
}
