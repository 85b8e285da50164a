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

talweg_status talweg_remove_group(talweg_optimizer *opt, const char *name)
{
    TW_REQUIRE(opt);
    TW_REQUIRE(name);
    size_t index;
    TW_TRY(tw_find_group(&index, opt, name));
    TW_TRY(tw_check_between_steps(opt, "remove a group"));
    if (index == 0 || opt->groups[index].has_tensors)
        return TW_FAIL(TALWEG_INVALID, "cannot remove group \"%s\"; %s", name,
                       index ? "remove its tensors first" : "every optimizer has it");
    json_object_del(opt->group_ids, name);
    free(opt->groups[index].name);
    opt->group_count--;
    opt->snapshot.rate_count -= index < opt->snapshot.rate_count;
    for (size_t i = index; i < opt->group_count; i++) {
        opt->groups[i] = opt->groups[i + 1];
        json_integer_set(json_object_get(opt->group_ids, opt->groups[i].name), (json_int_t)i);
        if (i < opt->snapshot.rate_count)
            opt->snapshot.rates[i] = opt->snapshot.rates[i + 1];
    }
    opt->step.stale = tw_overlap(opt->step.stale, (tw_span){0, opt->group_count});
    if (index == opt->group_count)
        return TALWEG_OK;
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (opt->tensors[i]->group > index) {
            opt->tensors[i]->group--;
            tw_bank_refresh(opt->tensors[i]);
        }
    tw_publish_groups(opt, (tw_span){index, opt->group_count - index});
    return TALWEG_OK;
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
    tensor->serial = opt->tensors_added++;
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
    tensor->is_buffer = tensor->layout.stateless = is_buffer;
    tensor->setup.frozen_at_first = tensor->setup.frozen_at_start = is_buffer;
    tensor->rests = is_buffer ? REST_FROZEN : 0;
    /* The dtype options list their words in the order of the formats. */
    tensor->layout.formats[ROLE_PARAM] =
        (uint8_t)tw_option(&opt->groups[index].spec, OPTION_PARAM_DTYPE);
    tensor->layout.formats[ROLE_GRAD] =
        (uint8_t)tw_option(&opt->groups[index].spec, OPTION_GRAD_DTYPE);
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

/* Takes the tensors that `leaves` marks, by id, out of their banks. */
static talweg_status vacate(talweg_optimizer *opt, const bool *leaves)
{
    tw_move *move = NULL;
    for (size_t id = 0; id < opt->allocated_count; id++) {
        if (!leaves[id])
            continue;
        if (!move) {
            TW_TRY(tw_finish_move(opt));
            TW_TRY(tw_move_create(&move, tw_model_of(opt), MOVE_OUT));
        }
        tw_move_choose(move, opt->tensors[id]);
        opt->tensors[id]->viewed = 0;
    }
    return move ? tw_make_move(opt, move) : TALWEG_OK;
}

static void delist(talweg_optimizer *opt, const bool *leaves)
{
    for (tw_group *group = opt->groups; group < opt->groups + opt->group_count; group++) {
        group->kept |= group->has_tensors ? group->roles & LASTING_ROLES : 0;
        group->has_tensors = false;
    }
    const size_t count = opt->tensor_count;
    opt->tensor_count = opt->allocated_count = 0;
    for (size_t id = 0; id < count; id++) {
        talweg_tensor *tensor = opt->tensors[id];
        if (leaves[id]) {
            json_object_del(opt->tensor_ids, tensor->name);
            tw_tensor_destroy(tensor);
            continue;
        }
        tensor->id = opt->tensor_count++;
        opt->tensors[tensor->id] = tensor;
        opt->allocated_count += tensor->bank != NULL;
        opt->groups[tensor->group].has_tensors = true;
        json_integer_set(json_object_get(opt->tensor_ids, tensor->name), tensor->id);
        if (opt->move && tensor->bank && tensor->id < id) /* the driver has interrupted it */
            opt->move->moved_tensors[tensor->id] = opt->move->moved_tensors[id];
    }
}

static talweg_status remove_tensors(talweg_optimizer *opt, talweg_tensor *const *tensors,
                                    size_t count, bool *leaves)
{
    TW_TRY(tw_check_rearrangeable(opt, "remove a tensor"));
    for (size_t i = 0; i < count; i++) {
        if (!tensors[i] || tensors[i]->owner != opt || leaves[tensors[i]->id])
            return TW_FAIL(TALWEG_INVALID,
                           "tensors[%zu] is NULL, listed twice, or another optimizer's", i);
        leaves[tensors[i]->id] = true;
    }
    TW_TRY(vacate(opt, leaves));
    delist(opt, leaves);
    return TALWEG_OK;
}

talweg_status talweg_remove_tensors(talweg_tensor *const *tensors, size_t count)
{
    if (count == 0)
        return TALWEG_OK;
    TW_REQUIRE(tensors);
    TW_REQUIRE(tensors[0]);
    talweg_optimizer *opt = tensors[0]->owner;
    bool *leaves = calloc(opt->tensor_count, sizeof *leaves);
    const talweg_status status =
        leaves ? remove_tensors(opt, tensors, count, leaves) : TW_OUT_OF_MEMORY();
    free(leaves);
    return status;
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
