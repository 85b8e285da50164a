#include "checkpoint/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/number.h"

enum {
    LENGTH_BYTES = sizeof(uint64_t)
};

talweg_status tw_read_file(const tw_safetensors *file, uint64_t begin, void *data, size_t bytes)
{
    return tw_file_read(file->source, LENGTH_BYTES + begin, data, bytes);
}

tw_read tw_read_of(const tw_array *array, uint64_t offset, void *data, size_t bytes)
{
    const tw_safetensors *file = array->file;
    return (tw_read){file->source, LENGTH_BYTES + file->header_size + array->begin + offset, data,
                     bytes};
}

talweg_status tw_read_array(const tw_array *array, uint64_t offset, void *data, size_t bytes)
{
    const tw_read read = tw_read_of(array, offset, data, bytes);
    return tw_file_read(read.file, read.offset, data, bytes);
}

#ifdef __ELF__
/* Some builds of xxHash have this form, which uses the processor's widest vectors. */
extern __typeof__(XXH3_64bits_update) XXH3_64bits_update_dispatch __attribute__((weak));
#endif

static void hash_block(void *state, const void *data, size_t bytes)
{
#ifdef __ELF__
    if (XXH3_64bits_update_dispatch) {
        XXH3_64bits_update_dispatch(state, data, bytes);
        return;
    }
#endif
    XXH3_64bits_update(state, data, bytes);
}

talweg_status tw_checksum_of(uint64_t *out, const tw_safetensors *file, uint64_t begin,
                             uint64_t end)
{
    *out = 0;
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return TW_OUT_OF_MEMORY();
    XXH3_64bits_reset(state);
    const talweg_status status =
        tw_read_through(file->source, LENGTH_BYTES + begin, end - begin, hash_block, state);
    *out = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return status;
}

typedef struct {
    const char *next, *end;
} cursor;

/* Jansson reports most failed allocations as bad syntax, and after some it drops a byte and goes
 * on. Only errno tells, and the next number clears that, so it is looked at before each byte. */
static size_t feed_byte(void *out, size_t room, void *context)
{
    cursor *text = context;
    if (errno == ENOMEM || text->next == text->end || room == 0)
        return 0;
    *(char *)out = *text->next++;
    return 1;
}

talweg_status tw_parse_object(json_t **out, const char *text, size_t length, const char *what)
{
    json_error_t error;
    errno = 0;
    *out = json_load_callback(feed_byte, &(cursor){text, text + length}, JSON_REJECT_DUPLICATES,
                              &error);
    if (errno == ENOMEM)
        return TW_OUT_OF_MEMORY();
    if (!json_is_object(*out))
        return TW_DAMAGED("%s is not a JSON object (%s)", what, *out ? "a list" : error.text);
    return TALWEG_OK;
}

/* What people most often have in hand instead. */
static talweg_status refuse_other_kind(const char *start)
{
    static const struct {
        const char *start, *advice;
    } kinds[] = {
        {"version ", " but a Git LFS pointer; fetch the file itself with git lfs pull"},
        {"PK\3\4", " but a zip archive, as from torch.save; convert it to safetensors"},
        {"GGUF", " but GGUF; convert it to safetensors"},
        {"\x1F\x8B", " but gzip; unpack it first"},
    };
    const char *advice = ", or its first bytes are damaged";
    for (size_t i = 0; i < TW_COUNT(kinds); i++)
        if (strncmp(start, kinds[i].start, strlen(kinds[i].start)) == 0)
            advice = kinds[i].advice;
    return TW_FAIL(TALWEG_BAD_FILE, "this is not a safetensors file%s", advice);
}

static talweg_status measure(tw_safetensors *file, uint64_t size)
{
    char start[LENGTH_BYTES + 1];
    if (size < sizeof start)
        return TW_FAIL(TALWEG_BAD_FILE, "the file is truncated: it has %" PRIu64 " bytes", size);
    TW_TRY(tw_file_read(file->source, 0, start, sizeof start));
    memcpy(&file->header_size, start, LENGTH_BYTES);
    if (!strchr("{ \t\r\n", start[LENGTH_BYTES]) || file->header_size > UINT32_MAX)
        return refuse_other_kind(start);
    if (file->header_size > TW_MAX_HEADER)
        return TW_FAIL(TALWEG_BAD_FILE, "the header has %" PRIu64 " bytes; the limit is %d",
                       file->header_size, TW_MAX_HEADER);
    if (file->header_size > size - LENGTH_BYTES)
        return TW_FAIL(TALWEG_BAD_FILE, "the file is truncated: it ends inside its header");
    file->data_size = size - LENGTH_BYTES - file->header_size;
    return TALWEG_OK;
}

static talweg_status parse_header(tw_safetensors *file, uint64_t offset, const char *what)
{
    char *text = malloc(file->header_size + 1);
    talweg_status status =
        text ? tw_file_read(file->source, offset, text, file->header_size) : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        status = tw_parse_object(&file->header, text, file->header_size, what);
    free(text);
    return status;
}

talweg_status tw_safetensors_open(tw_safetensors *file, const char *path)
{
    *file = (tw_safetensors){0};
    TW_TRY(tw_file_open(&file->source, path));
    TW_TRY(measure(file, file->source.size));
    TW_TRY(parse_header(file, LENGTH_BYTES, "its header"));
    file->metadata = json_object_get(file->header, "__metadata__");
    return TALWEG_OK;
}

talweg_status tw_open_json(tw_safetensors *file, const char *path)
{
    *file = (tw_safetensors){0};
    TW_TRY(tw_file_open(&file->source, path));
    file->header_size = file->source.size;
    if (file->header_size > TW_MAX_HEADER)
        return TW_FAIL(TALWEG_BAD_FILE, "the file has %" PRIu64 " bytes; the limit for JSON is %d",
                       file->header_size, TW_MAX_HEADER);
    return parse_header(file, 0, "its text");
}

/* 0 for a dtype that is unknown here, whose array is never read. */
static size_t dtype_size(const char *dtype)
{
    static const struct {
        const char *name;
        size_t size;
    } dtypes[] = {
        {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"U16", 2}, {"I16", 2}, {"F16", 2}, {"BF16", 2},
        {"U32", 4},  {"I32", 4}, {"F32", 4}, {"U64", 8}, {"I64", 8}, {"F64", 8},
    };
    for (size_t i = 0; i < TW_COUNT(dtypes); i++)
        if (strcmp(dtype, dtypes[i].name) == 0)
            return dtypes[i].size;
    return 0;
}

static talweg_status read_shape(tw_array *array, const json_t *shape)
{
    array->rank = json_array_size(shape);
    if (array->rank > TALWEG_MAX_RANK)
        return TW_FAIL(TALWEG_BAD_FILE, "tensor \"%s\" has rank %zu; the limit is %d", array->key,
                       array->rank, TALWEG_MAX_RANK);
    array->count = 1;
    bool valid = json_is_array(shape);
    for (size_t i = 0; valid && i < array->rank; i++) {
        const json_t *size = json_array_get(shape, i);
        array->shape[i] = json_integer_value(size);
        valid = json_is_integer(size) && json_integer_value(size) >= 0 &&
                (array->count == 0 || array->shape[i] <= SIZE_MAX / array->count);
        array->count *= array->shape[i];
    }
    return valid ? TALWEG_OK : TW_DAMAGED("\"%s\" has an impossible shape", array->key);
}

static talweg_status read_description(tw_array *array, json_t *description)
{
    const json_t *offsets = json_object_get(description, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    array->dtype = json_string_value(json_object_get(description, "dtype"));
    array->begin = json_integer_value(begin);
    array->end = json_integer_value(end);
    if (!array->dtype || json_array_size(offsets) != 2 || !json_is_integer(begin) ||
        !json_is_integer(end) || array->begin > array->end || array->end > INT64_MAX)
        return TW_DAMAGED("\"%s\" lacks a dtype or two data_offsets in order", array->key);
    TW_TRY(read_shape(array, json_object_get(description, "shape")));
    const uint64_t size = dtype_size(array->dtype), bytes = array->end - array->begin;
    if (size && (bytes % size != 0 || bytes / size != array->count))
        return TW_DAMAGED("\"%s\" has %" PRIu64 " bytes for %" PRIu64 " elements of %s", array->key,
                          bytes, array->count, array->dtype);
    return TALWEG_OK;
}

static int compare_places(const void *left, const void *right)
{
    const tw_array *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int compare_keys(const void *left, const void *right)
{
    return strcmp(((const tw_array *)left)->key, ((const tw_array *)right)->key);
}

static talweg_status check_arrays_fill_data(tw_safetensors *file)
{
    qsort(file->arrays, file->array_count, sizeof *file->arrays, compare_places);
    uint64_t end = 0;
    for (size_t i = 0; i < file->array_count; end = file->arrays[i++].end)
        if (file->arrays[i].begin != end)
            return TW_DAMAGED("\"%s\" does not begin where the data before it ends",
                              file->arrays[i].key);
    if (end > file->data_size)
        return TW_FAIL(TALWEG_BAD_FILE,
                       "the file is truncated: it has %" PRIu64 " of its %" PRIu64 " bytes of data",
                       file->data_size, end);
    if (end < file->data_size)
        return TW_DAMAGED("%" PRIu64 " bytes follow its last tensor", file->data_size - end);
    return TALWEG_OK;
}

talweg_status tw_safetensors_index(tw_safetensors *file)
{
    const size_t count = json_object_size(file->header) - (file->metadata != NULL);
    if (count > TW_MAX_ARRAYS)
        return TW_FAIL(TALWEG_BAD_FILE, "the file has %zu tensors; the limit is %d", count,
                       TW_MAX_ARRAYS);
    file->arrays = calloc(count + 1, sizeof *file->arrays);
    if (!file->arrays)
        return TW_OUT_OF_MEMORY();
    for (void *at = json_object_iter(file->header); at;
         at = json_object_iter_next(file->header, at)) {
        if (strcmp(json_object_iter_key(at), "__metadata__") == 0)
            continue;
        tw_array *array = &file->arrays[file->array_count++];
        array->file = file;
        array->key = json_object_iter_key(at);
        TW_TRY(read_description(array, json_object_iter_value(at)));
    }
    TW_TRY(check_arrays_fill_data(file));
    tw_sort_arrays(file);
    return TALWEG_OK;
}

void tw_sort_arrays(tw_safetensors *file)
{
    qsort(file->arrays, file->array_count, sizeof *file->arrays, compare_keys);
}

void tw_safetensors_close(tw_safetensors *file)
{
    tw_file_close(file->source);
    json_decref(file->header);
    free(file->arrays);
}

const tw_array *tw_find_array(const tw_safetensors *file, const char *key)
{
    const tw_array wanted = {.key = key};
    return bsearch(&wanted, file->arrays, file->array_count, sizeof wanted, compare_keys);
}
