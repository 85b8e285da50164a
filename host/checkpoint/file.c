#include "checkpoint/file.h"

#include <stdlib.h>

#include "base/array.h"
#include "checkpoint/index.h"
#include "checkpoint/migrate.h"

talweg_status tw_add_name(tw_names *names, const char *name)
{
    TW_TRY(TW_MAKE_ROOM(names->at, names->count));
    names->at[names->count++] = name;
    return TALWEG_OK;
}

talweg_status tw_add_copy(tw_names *names, const char *text)
{
    TW_TRY(TW_MAKE_ROOM(names->at, names->count));
    if (!(names->at[names->count] = strdup(text)))
        return TW_OUT_OF_MEMORY();
    names->count++;
    return TALWEG_OK;
}

void tw_free_copies(tw_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free((char *)names->at[i]);
    free(names->at);
    *names = (tw_names){0};
}

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* A later format may seal its header in another way, so this comes before the checksum. */
static talweg_status read_format(talweg_checkpoint *file)
{
    const char *format = text_in(file->contents.metadata, TW_FORMAT_KEY);
    if (!format && !json_object_get(file->contents.metadata, TW_CHECKSUMS_KEY))
        return TALWEG_OK;
    if (!format || format[0] < '1' || format[strspn(format, "0123456789")] != '\0')
        return TW_DAMAGED("its format has no number");
    if (strtoul(format, NULL, 10) > TW_CHECKPOINT_FORMAT)
        return TW_FAIL(TALWEG_BAD_FILE,
                       "the checkpoint is of format %.20s, and Talweg %s reads up to format %d; "
                       "use a newer Talweg",
                       format, talweg_version(), TW_CHECKPOINT_FORMAT);
    file->format = strtoul(format, NULL, 10);
    return TALWEG_OK;
}

static talweg_status verify_header(talweg_checkpoint *file)
{
    const tw_safetensors *contents = &file->contents;
    const char *checksums = text_in(contents->metadata, TW_CHECKSUMS_KEY);
    const char *second = checksums ? strchr(checksums, ' ') : NULL;
    tw_preamble found = tw_preamble_of(file->format, 0, 0);
    if (second && contents->header_size >= found.length) {
        uint64_t checksum;
        file->data_checksum = strtoull(second, NULL, 16);
        TW_TRY(tw_checksum_of(&checksum, contents, found.length, contents->header_size));
        TW_TRY(tw_read_file(contents, 0, found.text, found.length));
        const tw_preamble expected = tw_preamble_of(file->format, checksum, file->data_checksum);
        if (strcmp(found.text, expected.text) == 0)
            return TALWEG_OK;
    }
    return TW_DAMAGED("its header does not match its checksum (a program that rewrites a "
                      "checkpoint must drop its metadata)");
}

talweg_status tw_verify_data(const talweg_checkpoint *file)
{
    if (!file->format)
        return TALWEG_OK;
    const tw_safetensors *contents = &file->contents;
    uint64_t checksum;
    TW_TRY(tw_checksum_of(&checksum, contents, contents->header_size,
                          contents->header_size + contents->data_size));
    return checksum == file->data_checksum ? TALWEG_OK
                                           : TW_DAMAGED("its data does not match its checksum");
}

/* Metadata can only be text, so each record is JSON within a string. */
static talweg_status parse_record(json_t *metadata, void *member)
{
    const char *key = json_object_iter_key(member);
    const json_t *text = json_object_iter_value(member);
    if (!json_is_string(text))
        return TW_DAMAGED("%s is not text", key);
    json_t *record;
    const talweg_status status =
        tw_parse_object(&record, json_string_value(text), json_string_length(text), key);
    if (record)
        json_object_iter_set_new(metadata, member, record);
    return status;
}

static talweg_status read_record(talweg_checkpoint *file, void *member)
{
    const struct {
        const char *kind;
        tw_names *names;
    } lists[] = {{"tensor", &file->tensors}, {"group", &file->groups}, {"entry", &file->entries}};
    const char *key = json_object_iter_key(member);
    if (strcmp(key, TW_RUN_KEY) == 0)
        return parse_record(file->contents.metadata, member);
    for (size_t i = 0; i < TW_COUNT(lists); i++) {
        const char *name = tw_name_in_key(key, lists[i].kind);
        if (!name)
            continue;
        if (!*name || strlen(name) > TALWEG_MAX_NAME)
            return TW_DAMAGED("the name in %.80s is empty or too long", key);
        TW_TRY(tw_add_name(lists[i].names, name));
        return parse_record(file->contents.metadata, member);
    }
    return TALWEG_OK;
}

static const tw_array *find_entry(const talweg_checkpoint *file, const char *key)
{
    return tw_find_record(file, "entry", key)
               ? tw_find_array(&file->contents, tw_record_key("entry", key).text)
               : NULL;
}

static talweg_status read_records(talweg_checkpoint *file)
{
    json_t *metadata = file->contents.metadata;
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        TW_TRY(read_record(file, at));
    for (size_t i = 0; i < file->tensors.count; i++)
        if (!tw_find_weights(file, file->tensors.at[i]))
            return TW_DAMAGED("tensor \"%s\" has no weights", file->tensors.at[i]);
    for (size_t i = 0; file->format == 1 && i < file->groups.count; i++)
        TW_TRY(tw_migrate_group_record(tw_find_record(file, "group", file->groups.at[i])));
    for (size_t i = 0; i < file->entries.count; i++)
        if (!find_entry(file, file->entries.at[i]))
            return TW_DAMAGED("entry \"%s\" has no data", file->entries.at[i]);
    return TALWEG_OK;
}

static talweg_status read_header(talweg_checkpoint *file)
{
    TW_TRY(tw_safetensors_open(&file->contents, file->path));
    TW_TRY(read_format(file));
    if (file->format)
        TW_TRY(verify_header(file));
    return tw_safetensors_index(&file->contents);
}

static talweg_status read_contents(talweg_checkpoint *file)
{
    TW_TRY(tw_is_index(file->path) ? tw_open_index(file) : read_header(file));
    if (file->format)
        return read_records(file);
    for (size_t i = 0; i < file->contents.array_count; i++)
        TW_TRY(tw_add_name(&file->tensors, file->contents.arrays[i].key));
    return TALWEG_OK;
}

talweg_status talweg_checkpoint_open(talweg_checkpoint **out, const char *path)
{
    TW_REQUIRE(out);
    *out = NULL;
    TW_REQUIRE(path);
    talweg_checkpoint *file = calloc(1, sizeof *file);
    if (!file)
        return TW_OUT_OF_MEMORY();
    file->contents.source.descriptor = -1;
    talweg_status status = tw_locate_weights(&file->path, path);
    if (status == TALWEG_OK)
        status = tw_about_file(file->path, read_contents(file));
    if (status == TALWEG_OK)
        *out = file;
    else
        talweg_checkpoint_close(file);
    return status;
}

void tw_forget_comparison(talweg_checkpoint *file)
{
    tw_free_copies(&file->missing);
    tw_free_copies(&file->changes);
    free(file->unused.at);
    file->unused = (tw_names){0};
}

void talweg_checkpoint_close(talweg_checkpoint *file)
{
    if (!file)
        return;
    tw_forget_comparison(file);
    free(file->tensors.at);
    free(file->groups.at);
    free(file->entries.at);
    for (size_t i = 0; i < file->part_count; i++) {
        tw_safetensors_close(&file->parts[i]->contents);
        free(file->parts[i]);
    }
    free(file->parts);
    tw_safetensors_close(&file->contents);
    free(file->path);
    free(file);
}

json_t *tw_find_record(const talweg_checkpoint *file, const char *kind, const char *name)
{
    return file->format ? json_object_get(file->contents.metadata, tw_record_key(kind, name).text)
                        : NULL;
}

const tw_array *tw_find_weights(const talweg_checkpoint *file, const char *tensor)
{
    if (!file->format)
        return tw_find_array(&file->contents, tensor);
    return tw_find_record(file, "tensor", tensor)
               ? tw_find_array(&file->contents, tw_weights_key(tensor).text)
               : NULL;
}

unsigned talweg_checkpoint_format(const talweg_checkpoint *file)
{
    return file ? file->format : 0;
}

static const char *name_at(const tw_names *names, size_t index)
{
    return index < names->count ? names->at[index] : NULL;
}

const char *talweg_checkpoint_tensor_at(const talweg_checkpoint *file, size_t index)
{
    return file ? name_at(&file->tensors, index) : NULL;
}

const char *talweg_checkpoint_group_at(const talweg_checkpoint *file, size_t index)
{
    return file ? name_at(&file->groups, index) : NULL;
}

const char *talweg_checkpoint_entry_at(const talweg_checkpoint *file, size_t index)
{
    return file ? name_at(&file->entries, index) : NULL;
}

const char *talweg_checkpoint_missing_at(const talweg_checkpoint *file, size_t index)
{
    return file ? name_at(&file->missing, index) : NULL;
}

const char *talweg_checkpoint_unused_at(const talweg_checkpoint *file, size_t index)
{
    return file ? name_at(&file->unused, index) : NULL;
}

const char *talweg_checkpoint_change_at(const talweg_checkpoint *file, size_t index)
{
    return file ? name_at(&file->changes, index) : NULL;
}

talweg_status talweg_checkpoint_shape(size_t *rank, size_t *shape, const talweg_checkpoint *file,
                                      const char *tensor)
{
    TW_REQUIRE(rank);
    TW_REQUIRE(shape);
    TW_REQUIRE(file);
    TW_REQUIRE(tensor);
    const tw_array *weights = tw_find_weights(file, tensor);
    if (!weights)
        return TW_FAIL(TALWEG_INVALID, "%s: there is no tensor \"%s\"", file->path, tensor);
    *rank = weights->rank;
    memcpy(shape, weights->shape, weights->rank * sizeof *shape);
    return TALWEG_OK;
}

const char *talweg_checkpoint_tensor_group(const talweg_checkpoint *file, const char *tensor)
{
    return file && tensor ? text_in(tw_find_record(file, "tensor", tensor), "group") : NULL;
}

const char *talweg_checkpoint_spec(const talweg_checkpoint *file, const char *group)
{
    return file ? text_in(tw_find_record(file, "group", group ? group : "default"), "spec") : NULL;
}

talweg_status talweg_checkpoint_entry_size(size_t *out, const talweg_checkpoint *file,
                                           const char *key)
{
    TW_REQUIRE(out);
    TW_REQUIRE(file);
    TW_REQUIRE(key);
    const tw_array *entry = find_entry(file, key);
    if (!entry)
        return TW_FAIL(TALWEG_BAD_FILE, "%s: there is no entry \"%s\"", file->path, key);
    *out = entry->end - entry->begin;
    return TALWEG_OK;
}

/* Entries have checksums of their own, so that reading one need not read the model. */
static talweg_status read_entry(const talweg_checkpoint *file, const char *key, void *data,
                                size_t size)
{
    const tw_safetensors *contents = &file->contents;
    const uint64_t begin = contents->header_size + find_entry(file, key)->begin;
    const char *expected = text_in(tw_find_record(file, "entry", key), "checksum");
    uint64_t checksum;
    TW_TRY(tw_checksum_of(&checksum, contents, begin, begin + size));
    if (!expected || strcmp(expected, tw_format_checksum(checksum).text) != 0)
        return TW_DAMAGED("entry \"%s\" does not match its checksum", key);
    return tw_read_file(contents, begin, data, size);
}

talweg_status talweg_checkpoint_read_entry(const talweg_checkpoint *file, const char *key,
                                           void *data, size_t size)
{
    if (size > 0)
        TW_REQUIRE(data);
    size_t saved_size;
    TW_TRY(talweg_checkpoint_entry_size(&saved_size, file, key));
    if (size != saved_size)
        return TW_FAIL(TALWEG_BAD_FILE, "%s: entry \"%s\" has %zu bytes in the file and %zu here",
                       file->path, key, saved_size, size);
    return tw_about_file(file->path, read_entry(file, key, data, size));
}
