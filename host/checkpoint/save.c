/* Saving a run: its records, and an array for each role. */
#include "checkpoint/checks.h"
#include "checkpoint/records.h"
#include "checkpoint/writer.h"
#include "store/format.h"

/* The writer's context. */
typedef struct {
    const talweg_entry *at;
    size_t count;
} entry_list;

/* An array of the file, and where its bytes are: in the host's memory, or in a tensor's role. */
typedef struct {
    tw_key key;
    const char *dtype;
    size_t width; /* of an element */
    size_t count;
    bool like_tensor; /* in shape; otherwise it is a vector, or for a scalar a single number */
    bool is_scalar, is_side;
    const void *data;
    const talweg_tensor *tensor;
    unsigned role;
} file_array;

typedef talweg_status visitor(tw_writer *job, const file_array *array);

static talweg_status put_metadata(tw_writer *job)
{
    talweg_optimizer *opt = job->opt;
    /* Hugging Face's loaders refuse metadata without this. */
    TW_TRY(tw_put_member(job, "format", json_string("pt")));
    tw_run run = {.attempts = opt->step.attempts, .measured = opt->step.measured};
    TW_TRY(tw_read_bytes(opt->device, opt->step.ledger.handle, 0, &run.ledger, sizeof run.ledger));
    TW_TRY(tw_put_record(job, TW_RUN_KEY, tw_run_record(&run)));
    for (const tw_group *group = opt->groups; group < opt->groups + opt->group_count; group++)
        TW_TRY(tw_put_record(job, tw_record_key("group", group->name).text,
                             tw_group_record(opt, group)));
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        TW_TRY(tw_put_record(job, tw_record_key("tensor", tensor->name).text,
                             tw_tensor_record(tensor, &job->progress[i])));
    }
    const entry_list *entries = job->context;
    for (size_t i = 0; i < entries->count; i++) {
        const talweg_entry *entry = &entries->at[i];
        const tw_checksum_text checksum = tw_format_checksum(XXH3_64bits(entry->data, entry->size));
        TW_TRY(tw_put_record(job, tw_record_key("entry", entry->key).text,
                             json_pack("{ss}", "checksum", checksum.text)));
    }
    return tw_put_text(job, "}");
}

static talweg_status describe(tw_writer *job, const file_array *array)
{
    const size_t rank = array->like_tensor ? array->tensor->rank : !array->is_scalar;
    const size_t *sizes = array->like_tensor ? array->tensor->shape : &array->count;
    return tw_put_description(job, array->key.text, array->dtype, rank, sizes,
                              array->count * array->width);
}

static talweg_status put_data(tw_writer *job, const file_array *array)
{
    if (array->is_scalar || !array->tensor)
        return tw_put(job, array->data, array->count * array->width);
    const size_t total = tw_whole_size(array->tensor, array->role);
    for (size_t first = 0; first < total; first += TW_CHUNK) {
        const size_t count = tw_min(total - first, TW_CHUNK);
        TW_TRY(tw_fetch_chunk(job, array->tensor, array->role, (tw_span){first, count}, false));
        const unsigned format = array->tensor->layout.formats[array->role];
        TW_TRY(array->is_side ? tw_put(job, job->side, tw_side_bytes(format, count))
                              : tw_put(job, job->codes, tw_code_bytes(format, count)));
    }
    return TALWEG_OK;
}

/* An average that has had no step yet is not saved. Quantised state is two arrays: its codes, and
 * the side data of its blocks. */
static size_t arrays_of(file_array *out, const talweg_tensor *tensor, unsigned role,
                        const tw_progress *progress)
{
    const talweg_rule *rule = tw_group_of(tensor)->rule;
    if (!(tw_listed_roles(tensor) & ~tw_missing_roles(tensor) & ROLE_BIT(role)) ||
        tw_source_role(tensor, role, progress) != role)
        return 0;
    const char *name = tw_role_name(rule, role);
    const bool looks_ahead =
        tw_has_role(tensor, ROLE_ITERATE) && progress->initialised & ROLE_BIT(ROLE_ITERATE);
    const bool is_weights = role == (looks_ahead ? ROLE_ITERATE : ROLE_PARAM);
    const bool is_scalar = tw_is_scalar(rule, role);
    const unsigned format = is_scalar ? FORMAT_F32 : tensor->layout.formats[role];
    out[0] = (file_array){
        .key = is_weights ? tw_weights_key(tensor->name) : tw_state_key(name, tensor->name),
        .dtype = tw_formats[format].dtype,
        .width = tw_element_size(format),
        .count = is_scalar ? 1 : tw_code_count(format, tw_whole_size(tensor, role)),
        .is_scalar = is_scalar,
        .data = is_scalar ? &progress->scalars[role - ROLE_SLOT] : NULL,
        .tensor = tensor,
        .role = role,
    };
    out[0].like_tensor = !is_scalar && role != ROLE_ROWS && out[0].count == tensor->count;
    if (!tw_formats[format].side_bytes)
        return 1;
    out[1] = (file_array){
        .key = tw_side_key(format, name, tensor->name),
        .dtype = TW_SIDE_DTYPE,
        .width = sizeof(uint16_t),
        .count = tw_side_bytes(format, tw_whole_size(tensor, role)) / sizeof(uint16_t),
        .is_side = true,
        .tensor = tensor,
        .role = role,
    };
    return 2;
}

static talweg_status visit_tensor(tw_writer *job, visitor *visit, size_t index, size_t width)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        file_array arrays[2];
        const size_t count =
            arrays_of(arrays, job->opt->tensors[index], role, &job->progress[index]);
        for (size_t i = 0; i < count; i++)
            if (arrays[i].width == width)
                TW_TRY(visit(job, &arrays[i]));
    }
    return TALWEG_OK;
}

/* The format allows no padding, so wide elements go first: then a mapped array is aligned. */
static talweg_status visit_arrays(tw_writer *job, visitor *visit)
{
    for (size_t width = sizeof(float); width > 0; width /= 2)
        for (size_t i = 0; i < job->opt->tensor_count; i++)
            TW_TRY(visit_tensor(job, visit, i, width));
    const entry_list *entries = job->context;
    for (size_t i = 0; i < entries->count; i++) {
        const talweg_entry *entry = &entries->at[i];
        const file_array array = {.key = tw_record_key("entry", entry->key),
                                  .dtype = "U8",
                                  .width = 1,
                                  .count = entry->size,
                                  .data = entry->data};
        TW_TRY(visit(job, &array));
    }
    return TALWEG_OK;
}

static talweg_status put_start(tw_writer *job, uint64_t header_size, uint64_t header_checksum,
                               uint64_t data_checksum)
{
    const tw_preamble preamble =
        tw_preamble_of(TW_CHECKPOINT_FORMAT, header_checksum, data_checksum);
    TW_TRY(tw_put_header_size(job, header_size));
    return tw_put(job, preamble.text, preamble.length);
}

static talweg_status fill(tw_writer *job)
{
    TW_TRY(put_start(job, 0, 0, 0));

    XXH3_64bits_reset(job->checksum);
    uint64_t header_size;
    TW_TRY(put_metadata(job));
    TW_TRY(visit_arrays(job, describe));
    TW_TRY(tw_end_header(&header_size, job));
    const uint64_t header_checksum = XXH3_64bits_digest(job->checksum);

    XXH3_64bits_reset(job->checksum);
    TW_TRY(visit_arrays(job, put_data));
    return put_start(job, header_size, header_checksum, XXH3_64bits_digest(job->checksum));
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

static talweg_status check_save(talweg_optimizer *opt, const char *path,
                                const talweg_entry *entries, size_t count)
{
    if (!path || (count > 0 && !entries))
        return TW_FAIL(TALWEG_INVALID, "cannot save: %s is NULL", path ? "entries" : "path");
    TW_TRY(check_entries(entries, count));
    TW_TRY(tw_check_in_place(opt, "save"));
    TW_TRY(tw_check_reachable(opt, "save"));
    return tw_check_has_weights(opt, "save");
}

talweg_status talweg_save_with(talweg_optimizer *opt, const char *path, const talweg_entry *entries,
                               size_t count)
{
    TW_REQUIRE(opt);
    const talweg_status status = tw_begin(opt, CALL_SAVE, 0, check_save(opt, path, entries, count));
    return tw_end(opt, status == TALWEG_OK
                           ? tw_write_file(opt, path, fill, &(entry_list){entries, count})
                           : status);
}

talweg_status talweg_save(talweg_optimizer *opt, const char *path)
{
    TW_REQUIRE(opt);
    return talweg_save_with(opt, path, NULL, 0);
}
