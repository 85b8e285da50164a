/* An optimizer's lists of groups and tensors. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "optimizer/optimizer.h"
#include "rules/combinations.h"

/* A JSON object serves as the hash table from names to indices. */
static talweg_status index_name(json_t *ids, const char *name, size_t id)
{
    return json_object_set_new_nocheck(ids, name, json_integer((json_int_t)id)) == 0
               ? TALWEG_OK
               : TW_OUT_OF_MEMORY();
}

static bool look_up(size_t *id, const json_t *ids, const char *name)
{
    const json_t *found = json_object_get(ids, name);
    *id = (size_t)json_integer_value(found);
    return found != NULL;
}

talweg_status tw_append_group(talweg_optimizer *opt, tw_group group, const char *name)
{
    TW_TRY(tw_check_effective(group.rule, &group.spec));
    TW_TRY(TW_MAKE_ROOM(opt->groups, opt->group_count));
    TW_TRY(TW_MAKE_ROOM(opt->step.settings, opt->group_count));
    group.name = strdup(name);
    const talweg_status status =
        group.name ? index_name(opt->group_ids, name, opt->group_count) : TW_OUT_OF_MEMORY();
    if (status != TALWEG_OK) {
        free(group.name);
        return status;
    }
    opt->groups[opt->group_count++] = group;
    tw_publish_groups(opt, (tw_span){opt->group_count - 1, 1});
    return TALWEG_OK;
}

talweg_status tw_find_group(size_t *out, const talweg_optimizer *opt, const char *name)
{
    if (look_up(out, opt->group_ids, name ? name : "default"))
        return TALWEG_OK;
    tw_set_error("unknown group \"%s\"; add it with talweg_add_group (groups:", name);
    for (size_t i = 0; i < opt->group_count; i++)
        tw_append_error(" %s%s", opt->groups[i].name, i + 1 < opt->group_count ? "," : ")");
    return TALWEG_INVALID;
}

talweg_status talweg_add_group(talweg_optimizer *opt, const char *name, const char *options)
{
    TW_REQUIRE(opt);
    TW_REQUIRE(name);
    TW_TRY(tw_check_name("group", name));
    if (json_object_get(opt->group_ids, name))
        return TW_FAIL(TALWEG_INVALID,
                       "there is a group \"%s\" already; change it with "
                       "talweg_set or talweg_configure",
                       name);

    const talweg_rule *rule = opt->groups[0].rule;
    const tw_word rule_name = tw_spec_name(options ? options : "", &options);
    if (rule_name.length && !tw_word_is(rule_name, rule->name))
        TW_TRY(tw_rule_find(&rule, opt->device, rule_name));
    tw_group group;
    TW_TRY(tw_group_init(&group, rule, &opt->groups[0], options));
    return tw_append_group(opt, group, name);
}

static talweg_status enlist(talweg_optimizer *opt, talweg_tensor *tensor)
{
    TW_TRY(TW_MAKE_ROOM(opt->tensors, opt->tensor_count));
    if (json_object_get(opt->tensor_ids, tensor->name))
        return TW_FAIL(TALWEG_INVALID, "there is a tensor \"%s\" already; each needs its own name",
                       tensor->name);
    TW_TRY(index_name(opt->tensor_ids, tensor->name, opt->tensor_count));
    tensor->owner = opt;
    tensor->id = opt->tensor_count;
    opt->tensors[opt->tensor_count++] = tensor;
    return TALWEG_OK;
}

static talweg_status add(talweg_tensor **out, talweg_optimizer *opt, const char *name, size_t rank,
                         const size_t *shape, const char *group, bool is_buffer)
{
    /* Only a step ends an ascent, and a step needs every tensor allocated. */
    if (opt->swap == ASCENDED)
        return tw_check_in_place(opt, "add a tensor");
    if (opt->tensor_count == TALWEG_MAX_TENSORS)
        return TW_FAIL(TALWEG_INVALID, "an optimizer can have at most %d tensors",
                       TALWEG_MAX_TENSORS);
    size_t index;
    TW_TRY(tw_find_group(&index, opt, group));
    talweg_tensor *tensor;
    TW_TRY(tw_tensor_create(&tensor, name, rank, shape));
    tensor->is_buffer = tensor->layout.stateless = tensor->first_freeze.frozen = is_buffer;
    tensor->rests = is_buffer ? REST_FROZEN : 0;
    tensor->layout = tw_layout_in(&opt->groups[index], tensor);
    talweg_status status = tw_check_shape(&opt->groups[index], tensor);
    if (status == TALWEG_OK)
        status = enlist(opt, tensor);
    if (status != TALWEG_OK) {
        tw_tensor_destroy(tensor);
        return status;
    }
    tensor->group = index;
    opt->groups[index].has_tensors = true;
    if (out)
        *out = tensor;
    return TALWEG_OK;
}

talweg_status talweg_add_tensor(talweg_tensor **out, talweg_optimizer *opt, const char *name,
                                size_t rank, const size_t *shape, const char *group)
{
    if (out)
        *out = NULL;
    TW_REQUIRE(opt);
    TW_REQUIRE(name);
    if (rank > 0)
        TW_REQUIRE(shape);
    return add(out, opt, name, rank, shape, group, false);
}

talweg_status talweg_add_buffer(talweg_tensor **out, talweg_optimizer *opt, const char *name,
                                size_t rank, const size_t *shape, const char *group)
{
    if (out)
        *out = NULL;
    TW_REQUIRE(opt);
    TW_REQUIRE(name);
    if (rank > 0)
        TW_REQUIRE(shape);
    return add(out, opt, name, rank, shape, group, true);
}

talweg_status talweg_find_tensor(talweg_tensor **out, const talweg_optimizer *opt, const char *name)
{
    TW_REQUIRE(out);
    TW_REQUIRE(opt);
    TW_REQUIRE(name);
    size_t id;
    *out = look_up(&id, opt->tensor_ids, name) ? opt->tensors[id] : NULL;
    return *out ? TALWEG_OK : TW_FAIL(TALWEG_INVALID, "there is no tensor \"%s\"", name);
}

const char *talweg_group_at(const talweg_optimizer *opt, size_t index)
{
    return opt && index < opt->group_count ? opt->groups[index].name : NULL;
}

talweg_tensor *talweg_tensor_at(const talweg_optimizer *opt, size_t index)
{
    return opt && index < opt->tensor_count ? opt->tensors[index] : NULL;
}

const char *talweg_tensor_group(const talweg_tensor *tensor)
{
    return tensor ? tw_group_of(tensor)->name : "";
}
