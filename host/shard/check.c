/* Whether the ranks have the same optimizer. A digest tells, and only if not are they compared fact
 * by fact, for the message. Both come from one walk. */
#include <stdarg.h>
#include <string.h>
#include <xxhash.h>

#include "shard/shard.h"

enum {
    FACT_SIZE = 2 * TALWEG_MAX_NAME + 256
};

typedef struct {
    tw_communicator *comm; /* NULL while digesting */
    uint64_t digest;
} walk;

static void digest(walk *at, const void *data, size_t bytes)
{
    at->digest = XXH3_64bits_withSeed(data, bytes, at->digest);
}

static void digest_text(walk *at, const char *text)
{
    digest(at, text, strlen(text));
}

/* Completes "this rank has ...". */
TW_PRINTF(2) static talweg_status compare(const walk *at, const char *format, ...)
{
    char own[FACT_SIZE] = "", first[FACT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(own, sizeof own, format, arguments);
    va_end(arguments);
    memcpy(first, own, sizeof first);
    TW_TRY(tw_broadcast(at->comm, first, sizeof first));
    if (strcmp(own, first) == 0)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "it has %s, where rank 0 has %s; the ranks must be alike", own,
                   first);
}

static talweg_status visit_group(walk *at, const tw_group *group)
{
    const tw_spec *spec = &group->spec;
    const uint64_t source = XXH3_64bits(group->rule->source, strlen(group->rule->source));
    if (!at->comm) {
        digest_text(at, group->name);
        digest_text(at, group->rule->name);
        digest(at, &source, sizeof source);
        digest(at, spec->values, spec->count * sizeof *spec->values);
        digest(at, &group->roles, sizeof group->roles);
        return TALWEG_OK;
    }
    TW_TRY(compare(at, "group \"%s\" with the rule %s", group->name, group->rule->name));
    TW_TRY(compare(at, "a source for %s with the hash %llx", group->rule->name,
                   (unsigned long long)source));
    for (size_t i = 0; i < spec->count; i++)
        TW_TRY(compare(at, "%s=%s in group \"%s\"", spec->options[i]->name,
                       tw_format_number(spec->values[i]).text, group->name));
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (tw_role_name(group->rule, role))
            TW_TRY(compare(at, "%s \"%s\" in group \"%s\"",
                           group->roles & ROLE_BIT(role) ? "the role" : "no role",
                           tw_role_name(group->rule, role), group->name));
    return TALWEG_OK;
}

static const char *whereabouts(const talweg_tensor *tensor)
{
    if (!(tensor->layout.bound & ROLE_BIT(ROLE_PARAM)))
        return "";
    return tensor->bindings[ROLE_PARAM].view.buffer ? ", bound" : ", waiting for a buffer";
}

static talweg_status visit_tensor(walk *at, const talweg_tensor *tensor)
{
    const uint8_t *formats = tensor->layout.formats;
    const uint32_t traits[] = {formats[ROLE_PARAM],  formats[ROLE_GRAD],
                               tensor->group,        talweg_is_frozen(tensor),
                               tensor->bank != NULL, tensor->layout.stateless};
    if (!at->comm) {
        digest_text(at, tensor->name);
        digest(at, tensor->shape, tensor->rank * sizeof *tensor->shape);
        digest_text(at, whereabouts(tensor));
        digest(at, traits, sizeof traits);
        return TALWEG_OK;
    }
    TW_TRY(compare(at, "%stensor \"%s\" (%s) in group \"%s\"%s%s%s",
                   talweg_is_frozen(tensor) ? "frozen " : "", tensor->name,
                   tw_format_shape(tensor->rank, tensor->shape).text, tw_group_of(tensor)->name,
                   whereabouts(tensor), tensor->bank ? "" : ", not allocated",
                   tensor->layout.stateless ? ", with no state" : ""));
    return compare(at, "param_dtype=%s grad_dtype=%s in tensor \"%s\"",
                   tw_formats[formats[ROLE_PARAM]].word, tw_formats[formats[ROLE_GRAD]].word,
                   tensor->name);
}

static talweg_status visit(walk *at, const talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->group_count; i++)
        TW_TRY(visit_group(at, &opt->groups[i]));
    if (at->comm)
        TW_TRY(compare(at, "no more groups"));
    for (size_t i = 0; i < opt->tensor_count; i++)
        TW_TRY(visit_tensor(at, opt->tensors[i]));
    return at->comm ? compare(at, "no more tensors") : TALWEG_OK;
}

talweg_status tw_check_ranks(const talweg_optimizer *opt)
{
    walk at = {0};
    TW_TRY(visit(&at, opt));
    bool same;
    TW_TRY(tw_compare(&same, tw_comm_of(opt), at.digest));
    if (same)
        return TALWEG_OK;
    at.comm = tw_comm_of(opt);
    return tw_agree(at.comm, visit(&at, opt));
}
