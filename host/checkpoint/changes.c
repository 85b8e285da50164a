#include "checkpoint/changes.h"

enum {
    LINE_SIZE = TALWEG_MAX_NAME + 256
};

static talweg_status list_option(tw_names *lines, const tw_group *before, const tw_group *after,
                                 size_t index)
{
    const talweg_option *option = before->spec.options[index];
    const double from = before->spec.values[index], to = after->spec.values[index];
    if (from == to)
        return TALWEG_OK;
    char line[LINE_SIZE];
    snprintf(line, sizeof line, "group \"%s\": %s changed from %s to %s", before->name,
             option->name, tw_option_format(option, from).text, tw_option_format(option, to).text);
    return tw_add_copy(lines, line);
}

talweg_status tw_list_option_changes(tw_names *lines, const talweg_optimizer *opt,
                                     const tw_group *drafts)
{
    for (size_t i = 0; i < opt->group_count; i++) {
        const tw_spec *spec = &drafts[i].spec;
        const size_t end = i ? tw_common_index(spec, FIRST_GLOBAL_OPTION) : spec->count;
        for (size_t option = 0; option < end; option++)
            TW_TRY(list_option(lines, &opt->groups[i], &drafts[i], option));
    }
    return TALWEG_OK;
}

talweg_status tw_list_freezing(tw_names *lines, const talweg_tensor *tensor, bool frozen)
{
    if (talweg_is_frozen(tensor) == frozen)
        return TALWEG_OK;
    char line[LINE_SIZE];
    snprintf(line, sizeof line, "tensor \"%s\": %s", tensor->name, frozen ? "frozen" : "thawed");
    return tw_add_copy(lines, line);
}
