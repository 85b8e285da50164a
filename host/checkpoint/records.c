#include "checkpoint/records.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "checkpoint/safetensors.h"

/* Every value is text: JSON has no NaN, and many of its readers round integers past 2^53. */
typedef struct {
    const char *key, *text;
} field;

static json_t *record_of(const field *fields, size_t count)
{
    json_t *record = json_object();
    for (size_t i = 0; i < count; i++)
        if (json_object_set_new(record, fields[i].key, json_string(fields[i].text)) != 0) {
            json_decref(record);
            return NULL;
        }
    return record;
}

static tw_number_text format_count(uint64_t count)
{
    tw_number_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64, count);
    return out;
}

static talweg_status refuse_field(const char *key)
{
    return TW_DAMAGED("the field \"%s\" is missing or wrong", key);
}

static talweg_status read_text(const char **out, const json_t *record, const char *key)
{
    *out = json_string_value(json_object_get(record, key));
    return *out ? TALWEG_OK : refuse_field(key);
}

static talweg_status read_count(uint64_t *out, const json_t *record, const char *key, uint64_t most)
{
    const char *text;
    TW_TRY(read_text(&text, record, key));
    *out = strtoull(text, NULL, 10);
    return *out <= most && strcmp(text, format_count(*out).text) == 0 ? TALWEG_OK
                                                                      : refuse_field(key);
}

static talweg_status read_count_or_0(uint64_t *out, const json_t *record, const char *key,
                                     uint64_t most)
{
    *out = 0;
    return json_object_get(record, key) ? read_count(out, record, key, most) : TALWEG_OK;
}

static talweg_status read_number(double *out, const json_t *record, const char *key)
{
    const char *text, *end;
    TW_TRY(read_text(&text, record, key));
    *out = tw_parse_number(text, &end);
    return *text && !*end ? TALWEG_OK : refuse_field(key);
}

static talweg_status read_flag(bool *out, const json_t *record, const char *key)
{
    const char *text;
    TW_TRY(read_text(&text, record, key));
    *out = strcmp(text, "true") == 0;
    return *out || strcmp(text, "false") == 0 ? TALWEG_OK : refuse_field(key);
}

json_t *tw_run_record(const tw_run *run)
{
    const tw_ledger *ledger = &run->ledger;
    const double norm = run->measured ? ldexp((double)ledger->norm, ledger->norm_exponent) : NAN;
    const tw_number_text numbers[] = {
        format_count(run->attempts - ledger->skipped), format_count(ledger->skipped),
        format_count(tw_held_count(ledger)),           tw_format_number(norm),
        tw_format_number(ledger->loss_scale),          format_count(ledger->finite_streak),
    };
    const field fields[] = {
        {"step", numbers[0].text},       {"skipped", numbers[1].text},
        {"held_back", numbers[2].text},  {"grad_norm", numbers[3].text},
        {"loss_scale", numbers[4].text}, {"finite_streak", numbers[5].text},
        {"version", talweg_version()},
    };
    return record_of(fields, TW_COUNT(fields));
}

talweg_status tw_read_run_record(tw_run *out, const json_t *record)
{
    uint64_t step, skipped, held, streak;
    double norm, loss_scale;
    TW_TRY(read_count(&step, record, "step", UINT64_MAX));
    TW_TRY(read_count(&skipped, record, "skipped", UINT64_MAX - step));
    TW_TRY(read_count(&held, record, "held_back", UINT64_MAX));
    TW_TRY(read_count(&streak, record, "finite_streak", UINT32_MAX));
    TW_TRY(read_number(&norm, record, "grad_norm"));
    TW_TRY(read_number(&loss_scale, record, "loss_scale"));
    if (!(loss_scale >= 0x1p-60 && loss_scale <= 0x1p60))
        return refuse_field("loss_scale");
    *out = (tw_run){
        .attempts = step + skipped,
        .measured = !isnan(norm),
        .ledger = {.loss_scale = (float)loss_scale,
                   .finite_streak = streak,
                   .skipped = skipped,
                   .held_low = (uint32_t)held,
                   .held_high = held >> 32},
    };
    out->ledger.norm = (float)(isfinite(norm) ? frexp(norm, &out->ledger.norm_exponent) : norm);
    return TALWEG_OK;
}

static bool add_spec(json_t *record, const char *key, const tw_group *group, const tw_group *parent)
{
    tw_text text = {0};
    tw_print_spec(&text, group, parent);
    if (tw_text_finish(&text) != TALWEG_OK)
        return false;
    const bool added = json_object_set_new(record, key, json_string(text.data)) == 0;
    free(text.data);
    return added;
}

static const char *const setup_keys[SETUP_COUNT] = {
    [SETUP_ALLOCATED] = "spec_at_allocation",
    [SETUP_STARTED] = "spec_at_start",
};

json_t *tw_group_record(const talweg_optimizer *opt, const tw_group *group)
{
    tw_group shown = *group, first = opt->groups[0];
    const tw_group *parent = group == opt->groups ? NULL : &first;
    json_t *record = json_object();
    bool whole = add_spec(record, "spec", &shown, parent);
    for (unsigned moment = 0; moment < SETUP_COUNT; moment++) {
        shown.spec = shown.setup[moment];
        first.spec = first.setup[moment];
        whole &= add_spec(record, setup_keys[moment], &shown, parent);
    }
    shown.spec = tw_defaults_of(group);
    memset(shown.spec.given, true, sizeof shown.spec.given);
    whole &= add_spec(record, "defaults", &shown, parent);
    if (whole)
        return record;
    json_decref(record);
    return NULL;
}

static talweg_status read_options(const char **out, const json_t *record, const char *key,
                                  const talweg_rule *rule)
{
    const char *spec;
    TW_TRY(read_text(&spec, record, key));
    const tw_word name = tw_spec_name(spec, out);
    if (tw_word_is(name, rule->name))
        return TALWEG_OK;
    return TW_FAIL(TALWEG_BAD_FILE,
                   "its rule is %.*s in the file and %s here; use the same rule, or "
                   "talweg_load_weights for the weights alone",
                   name.length, name.start, rule->name);
}

talweg_status tw_check_rule(const json_t *group_record, const talweg_rule *rule)
{
    const char *options;
    return read_options(&options, group_record, "spec", rule);
}

/* Over the group's defaults. */
static talweg_status read_spec(tw_spec *out, const tw_group *group, const json_t *record,
                               const char *key)
{
    const char *options;
    TW_TRY(read_options(&options, record, key, group->rule));
    *out = tw_defaults_of(group);
    return tw_spec_parse(out, options);
}

static talweg_status read_group(tw_group *out, const json_t *record, const talweg_rule *rule)
{
    TW_TRY(tw_group_init(out, rule, NULL, ""));
    const tw_spec today = out->spec;
    tw_spec defaults;
    TW_TRY(read_spec(&defaults, out, record, "defaults"));
    memcpy(out->defaults, defaults.values, sizeof out->defaults);
    for (unsigned moment = 0; moment < SETUP_COUNT; moment++)
        TW_TRY(read_spec(&out->setup[moment], out, record, setup_keys[moment]));
    TW_TRY(read_spec(&out->spec, out, record, "spec"));
    /* A spec that recreates the group must name what was only a default then. */
    for (size_t i = 0; i < today.count; i++)
        out->spec.given[i] |= out->spec.values[i] != today.values[i];
    return tw_group_validate(out, &defaults);
}

talweg_status tw_read_group_record(tw_group *out, const json_t *record, const talweg_rule *rule)
{
    const talweg_status status = read_group(out, record, rule);
    if (status != TALWEG_INVALID)
        return status;
    return tw_about(TALWEG_BAD_FILE, "its options may be from a newer Talweg");
}

uint32_t tw_listed_roles(const talweg_tensor *tensor)
{
    uint32_t roles = tensor->layout.roles & ~(ROLE_BIT(ROLE_GRAD) | ROLE_BIT(ROLE_STASH));
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (tw_is_scalar(tw_group_of(tensor)->rule, role) && !tensor->layout.stateless)
            roles |= ROLE_BIT(role);
    return roles;
}

/* Roles go by name, so that a later release is free to number them anew. */
typedef struct {
    char text[ROLE_COUNT * 33];
} role_list;

static role_list format_roles(const talweg_rule *rule, uint64_t roles)
{
    role_list list = {""};
    size_t length = 0;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (roles & ROLE_BIT(role) && tw_role_name(rule, role))
            length += snprintf(list.text + length, sizeof list.text - length, "%s%s",
                               length ? " " : "", tw_role_name(rule, role));
    return list;
}

static talweg_status read_roles(uint32_t *out, const json_t *record, const char *key,
                                const talweg_rule *rule)
{
    const char *at;
    TW_TRY(read_text(&at, record, key));
    for (*out = 0; *at; at += strspn(at, " ")) {
        const tw_word name = {at, (int)strcspn(at, " ")};
        unsigned role = 0;
        while (role < ROLE_COUNT &&
               !(tw_role_name(rule, role) && tw_word_is(name, tw_role_name(rule, role))))
            role++;
        if (role == ROLE_COUNT)
            return TW_FAIL(TALWEG_BAD_FILE,
                           "the file has its \"%.*s\", which %s does not keep here", name.length,
                           name.start, rule->name);
        *out |= ROLE_BIT(role);
        at += name.length;
    }
    return TALWEG_OK;
}

json_t *tw_tensor_record(const talweg_tensor *tensor, const tw_progress *progress)
{
    const tw_group *group = tw_group_of(tensor);
    const tw_number_text steps = format_count(progress->steps);
    const tw_number_text average_start = format_count(progress->average_start);
    const tw_number_text idle_steps = format_count(progress->idle_steps);
    const tw_number_text average_lag = format_count(progress->average_lag);
    const tw_number_text clip_average = tw_format_number(progress->clip.average);
    const tw_number_text clip_steps = format_count(progress->clip.count);
    const role_list roles = format_roles(group->rule, tw_listed_roles(tensor));
    const role_list initialised = format_roles(group->rule, progress->initialised);
    const field fields[] = {
        {"group", group->name},
        {"steps", steps.text},
        {"average_start", average_start.text},
        {"idle_steps", idle_steps.text},
        {"average_lag", average_lag.text},
        {"clip_average", clip_average.text},
        {"clip_steps", clip_steps.text},
        {"roles", roles.text},
        {"seeded", initialised.text},
        {"frozen", talweg_is_frozen(tensor) ? "true" : "false"},
        {"frozen_at_first", tensor->setup.frozen_at_first ? "true" : "false"},
        {"frozen_at_start", tensor->setup.frozen_at_start ? "true" : "false"},
    };
    return record_of(fields, TW_COUNT(fields));
}

talweg_status tw_read_tensor_group(const char **out, const json_t *record)
{
    return read_text(out, record, "group");
}

static talweg_status read_clip_history(tw_clip_history *out, const json_t *record)
{
    uint64_t count;
    double average = 0;
    TW_TRY(read_count_or_0(&count, record, "clip_steps", MOST_CLIP_STEPS));
    if (count > 0)
        TW_TRY(read_number(&average, record, "clip_average"));
    *out = (tw_clip_history){(float)average, count};
    return tw_is_clip_history(*out) ? TALWEG_OK : refuse_field("clip_average");
}

talweg_status tw_read_tensor_record(tw_saved_tensor *out, const json_t *record,
                                    const talweg_rule *rule)
{
    TW_TRY(tw_read_tensor_group(&out->group, record));
    TW_TRY(read_count(&out->steps, record, "steps", UINT64_MAX));
    TW_TRY(read_count_or_0(&out->average_start, record, "average_start", out->steps));
    TW_TRY(read_count_or_0(&out->idle_steps, record, "idle_steps", INT64_MAX));
    TW_TRY(read_count_or_0(&out->average_lag, record, "average_lag", UINT64_MAX));
    TW_TRY(read_clip_history(&out->clip, record));
    TW_TRY(read_roles(&out->roles, record, "roles", rule));
    TW_TRY(read_roles(&out->initialised, record, "seeded", rule));
    TW_TRY(read_flag(&out->frozen, record, "frozen"));
    TW_TRY(read_flag(&out->frozen_at_start, record, "frozen_at_start"));
    const char *key =
        json_object_get(record, "frozen_at_first") ? "frozen_at_first" : "frozen_at_start";
    return read_flag(&out->frozen_at_first, record, key);
}
