/* Saving. The header is streamed as the data is, so memory does not grow with the model. */
#include <stdlib.h>
#include <xxhash.h>

#include "checkpoint/layout.h"
#include "checkpoint/records.h"
#include "checkpoint/replace.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/system.h"
#include "checkpoint/transfer.h"
#include "store/format.h"

typedef struct {
    talweg_optimizer *opt;
    const talweg_entry *entries;
    size_t entry_count;
    Progress *progress; /* for each tensor */

    FILE *stream;
    XXH3_state_t *checksum;
    uint64_t written;
    uint64_t described; /* bytes of data */
    size_t array_count;

    uint32_t codes[TW_CHUNK];
    uint16_t bases[TW_CHUNK / Q8_BLOCK];
} saver;

/* An array of the file, and where its bytes are: in the host's memory, or in a tensor's role. */
typedef struct {
    tw_key key;
    const char *dtype;
    size_t width; /* of an element */
    size_t count;
    bool like_tensor; /* in shape; otherwise it is a vector, or for a scalar a single number */
    bool is_scalar, is_bases;
    const void *data;
    const talweg_tensor *tensor;
    unsigned role;
} piece;

typedef talweg_status visitor(saver *job, const piece *array);

static talweg_status put(saver *job, const void *data, size_t bytes)
{
    if (bytes > 0 && fwrite(data, 1, bytes, job->stream) != bytes)
        return tw_system_failure("write");
    XXH3_64bits_update(job->checksum, data, bytes);
    job->written += bytes;
    return TALWEG_OK;
}

static talweg_status put_text(saver *job, const char *text)
{
    return put(job, text, strlen(text));
}

/* Takes over `value`, which is NULL if there was no memory for it. Not json_dumps, which leaves out
 * a key that it has no memory for, and reports success. */
static char *dump(json_t *value)
{
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY;
    const size_t length = json_dumpb(value, NULL, 0, flags);
    char *text = length ? calloc(length + 1, 1) : NULL;
    if (text && json_dumpb(value, text, length, flags) != length) {
        free(text);
        text = NULL;
    }
    json_decref(value);
    return text;
}

/* The header's next member. It takes over `value`. */
static talweg_status put_member(saver *job, const char *key, json_t *value)
{
    char *key_text = dump(json_string(key)), *value_text = dump(value);
    talweg_status status = key_text && value_text ? TALWEG_OK : TW_OUT_OF_MEMORY();
    const char *const parts[] = {",", key_text, ":", value_text};
    for (size_t i = 0; i < TW_COUNT(parts) && status == TALWEG_OK; i++)
        status = put_text(job, parts[i]);
    free(key_text);
    free(value_text);
    TW_TRY(status);
    /* Leaves room for the header's end. */
    if (job->written < TW_MAX_HEADER && job->array_count <= TW_MAX_ARRAYS)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "%zu tensors are too many for one file, whose header can have %d bytes and list "
                   "%d arrays; join small tensors, or divide them among optimizers",
                   job->opt->tensor_count, TW_MAX_HEADER, TW_MAX_ARRAYS);
}

/* Metadata can only be text, so a record is JSON within a string. It takes over `record`. */
static talweg_status put_record(saver *job, const char *key, json_t *record)
{
    char *text = dump(record);
    json_t *value = json_string(text);
    free(text);
    return put_member(job, key, value);
}

static talweg_status put_metadata(saver *job)
{
    talweg_optimizer *opt = job->opt;
    /* Hugging Face's loaders refuse metadata without this. */
    TW_TRY(put_member(job, "format", json_string("pt")));
    tw_run run = {.attempts = opt->attempts, .measured = opt->last_step_measured};
    TW_TRY(tw_read_bytes(opt->device, opt->ledger.handle, 0, &run.ledger, sizeof run.ledger));
    TW_TRY(put_record(job, TW_RUN_KEY, tw_run_record(&run)));
    for (const tw_group *group = opt->groups; group < opt->groups + opt->group_count; group++)
        TW_TRY(
            put_record(job, tw_record_key("group", group->name).text, tw_group_record(opt, group)));
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        TW_TRY(tw_read_progress(tensor->bank, tensor->index, 1, &job->progress[i]));
        TW_TRY(put_record(job, tw_record_key("tensor", tensor->name).text,
                          tw_tensor_record(tensor, &job->progress[i])));
    }
    for (size_t i = 0; i < job->entry_count; i++) {
        const talweg_entry *entry = &job->entries[i];
        const tw_checksum_text checksum = tw_format_checksum(XXH3_64bits(entry->data, entry->size));
        TW_TRY(put_record(job, tw_record_key("entry", entry->key).text,
                          json_pack("{ss}", "checksum", checksum.text)));
    }
    return put_text(job, "}");
}

static talweg_status describe(saver *job, const piece *array)
{
    const size_t rank = array->like_tensor ? array->tensor->rank : !array->is_scalar;
    const size_t *sizes = array->like_tensor ? array->tensor->shape : &array->count;
    json_t *shape = json_array();
    for (size_t i = 0; shape && i < rank; i++)
        if (json_array_append_new(shape, json_integer((json_int_t)sizes[i])) != 0) {
            json_decref(shape);
            shape = NULL;
        }
    const json_int_t begin = (json_int_t)job->described;
    job->described += array->count * array->width;
    job->array_count++;
    json_t *description = json_pack("{sssOs[II]}", "dtype", array->dtype, "shape", shape,
                                    "data_offsets", begin, (json_int_t)job->described);
    json_decref(shape);
    return put_member(job, array->key.text, description);
}

static talweg_status put_data(saver *job, const piece *array)
{
    if (array->is_scalar || !array->tensor)
        return put(job, array->data, array->count * array->width);
    const size_t total = tw_whole_size(array->tensor, array->role);
    for (size_t first = 0; first < total; first += TW_CHUNK) {
        const size_t count = tw_min(total - first, TW_CHUNK);
        TW_TRY(tw_fetch_codes(array->tensor, array->role, first, count, job->codes, job->bases));
        TW_TRY(array->is_bases ? put(job, job->bases, tw_divide_up(count, Q8_BLOCK) * array->width)
                               : put(job, job->codes, count * array->width));
    }
    return TALWEG_OK;
}

/* A role is no array at all while it reads as the weights, and two in q8. */
static size_t pieces_of(piece *out, const talweg_tensor *tensor, unsigned role,
                        const Progress *progress)
{
    const talweg_rule *rule = tw_group_of(tensor)->rule;
    if (!(tw_listed_roles(tensor) & ~tw_missing_roles(tensor) & ROLE_BIT(role)) ||
        tw_source_role(tensor, role, progress) != role)
        return 0;
    const char *name = tw_role_name(rule, role);
    const bool looks_ahead =
        tw_has_role(tensor, ROLE_ITERATE) && progress->seeded & ROLE_BIT(ROLE_ITERATE);
    const bool is_weights = role == (looks_ahead ? ROLE_ITERATE : ROLE_PARAM);
    const bool is_scalar = tw_is_scalar(rule, role);
    const unsigned format = is_scalar ? FORMAT_F32 : tensor->formats[role];
    out[0] = (piece){
        .key = is_weights ? tw_weights_key(tensor->name) : tw_state_key(name, tensor->name),
        .dtype = tw_dtype_of(format),
        .width = tw_element_size(format),
        .count = is_scalar ? 1 : tw_whole_size(tensor, role),
        .is_scalar = is_scalar,
        .data = is_scalar ? &progress->scalars[role - ROLE_SLOT] : NULL,
        .tensor = tensor,
        .role = role,
    };
    out[0].like_tensor = !is_scalar && role != ROLE_ROWS && out[0].count == tensor->count;
    if (!tw_is_q8(format))
        return 1;
    out[1] = (piece){
        .key = tw_bases_key(format, name, tensor->name),
        .dtype = TW_BASES_DTYPE,
        .width = sizeof(uint16_t),
        .count = tw_divide_up(out[0].count, Q8_BLOCK),
        .is_bases = true,
        .tensor = tensor,
        .role = role,
    };
    return 2;
}

static talweg_status visit_tensor(saver *job, visitor *visit, size_t index, size_t width)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        piece arrays[2];
        const size_t count =
            pieces_of(arrays, job->opt->tensors[index], role, &job->progress[index]);
        for (size_t i = 0; i < count; i++)
            if (arrays[i].width == width)
                TW_TRY(visit(job, &arrays[i]));
    }
    return TALWEG_OK;
}

/* The format allows no padding, so wide elements go first: then a mapped array is aligned. */
static talweg_status visit_arrays(saver *job, visitor *visit)
{
    for (size_t width = sizeof(float); width > 0; width /= 2)
        for (size_t i = 0; i < job->opt->tensor_count; i++)
            TW_TRY(visit_tensor(job, visit, i, width));
    for (size_t i = 0; i < job->entry_count; i++) {
        const talweg_entry *entry = &job->entries[i];
        const piece array = {.key = tw_record_key("entry", entry->key),
                             .dtype = "U8",
                             .width = 1,
                             .count = entry->size,
                             .data = entry->data};
        TW_TRY(visit(job, &array));
    }
    return TALWEG_OK;
}

static talweg_status put_start(saver *job, uint64_t header_size, tw_preamble preamble)
{
    if (fseek(job->stream, 0, SEEK_SET) != 0)
        return tw_system_failure("write");
    TW_TRY(put(job, &header_size, sizeof header_size));
    return put(job, preamble.text, preamble.length);
}

static talweg_status fill(FILE *stream, void *context)
{
    saver *job = context;
    job->stream = stream;
    XXH3_64bits_reset(job->checksum);
    TW_TRY(put_start(job, 0, tw_preamble_of(0, 0)));

    XXH3_64bits_reset(job->checksum);
    TW_TRY(put_metadata(job));
    TW_TRY(visit_arrays(job, describe));
    TW_TRY(put_text(job, "}"));
    while (job->written % sizeof(uint64_t) != 0)
        TW_TRY(put_text(job, " "));
    const uint64_t header_size = job->written - sizeof header_size;
    const uint64_t header_checksum = XXH3_64bits_digest(job->checksum);

    XXH3_64bits_reset(job->checksum);
    TW_TRY(visit_arrays(job, put_data));
    TW_TRY(tw_end_fetching(job->opt));
    return put_start(job, header_size,
                     tw_preamble_of(header_checksum, XXH3_64bits_digest(job->checksum)));
}

static talweg_status check_entry(json_t *seen, const talweg_entry *entry)
{
    if (!entry->key || (!entry->data && entry->size > 0))
        return TW_FAIL(TALWEG_INVALID, "an entry's %s is NULL", entry->key ? "data" : "key");
    TW_TRY(tw_check_name("checkpoint entry", entry->key));
    if (json_object_get(seen, entry->key))
        return TW_FAIL(TALWEG_INVALID, "entry \"%s\" is given twice", entry->key);
    return json_object_set_new(seen, entry->key, json_null()) == 0 ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

static talweg_status check_entries(const talweg_entry *entries, size_t count)
{
    json_t *seen = json_object();
    talweg_status status = TALWEG_OK;
    for (size_t i = 0; i < count && status == TALWEG_OK; i++)
        status = check_entry(seen, &entries[i]);
    json_decref(seen);
    return status;
}

static talweg_status write_or_serve(saver *job, const char *path)
{
    if (!tw_leads(tw_team_of(job->opt)))
        return tw_serve_codes(job->opt, job->codes, job->bases);
    return tw_replace_file(path, fill, job);
}

static talweg_status save(talweg_optimizer *opt, const char *path, const talweg_entry *entries,
                          size_t count)
{
    if (!path || (count > 0 && !entries))
        return TW_FAIL(TALWEG_INVALID, "cannot save: %s is NULL", path ? "entries" : "path");
    TW_TRY(check_entries(entries, count));
    TW_TRY(tw_check_reachable(opt, "save"));
    TW_TRY(tw_check_untorn(opt));
    TW_TRY(tw_check_alike(opt));
    saver *job = calloc(1, sizeof *job);
    if (!job)
        return TW_OUT_OF_MEMORY();
    job->opt = opt;
    job->entries = entries;
    job->entry_count = count;
    job->progress = calloc(opt->tensor_count + 1, sizeof *job->progress);
    job->checksum = XXH3_createState();
    const talweg_status status =
        job->progress && job->checksum ? write_or_serve(job, path) : TW_OUT_OF_MEMORY();
    XXH3_freeState(job->checksum);
    free(job->progress);
    free(job);
    return tw_about_shared_file(opt, path, status);
}

talweg_status talweg_save_with(talweg_optimizer *opt, const char *path, const talweg_entry *entries,
                               size_t count)
{
    TW_REQUIRE(opt);
    tw_begin_call(tw_team_of(opt), CALL_SAVE, 0);
    return tw_agree(tw_team_of(opt), save(opt, path, entries, count));
}

talweg_status talweg_save(talweg_optimizer *opt, const char *path)
{
    TW_REQUIRE(opt);
    return talweg_save_with(opt, path, NULL, 0);
}
