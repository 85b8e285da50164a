#include "checkpoint/writer.h"

#include <stdlib.h>

#include "checkpoint/checks.h"
#include "store/span.h"
#include "store/values.h"

enum {
    WRITE_BACK_BYTES = 8 << 20 /* the disk starts on each such part while the next is being made */
};

talweg_status tw_put(tw_writer *out, const void *data, size_t bytes)
{
    if (out->stream && bytes > 0 && fwrite(data, 1, bytes, out->stream) != bytes)
        return tw_system_failure("write");
    XXH3_64bits_update(out->checksum, data, bytes);
    if (out->stream && out->written % WRITE_BACK_BYTES + bytes >= WRITE_BACK_BYTES)
        tw_start_writing_back(out->stream);
    out->written += bytes;
    return TALWEG_OK;
}

talweg_status tw_fetch_chunk(tw_writer *out, const talweg_tensor *tensor, unsigned role,
                             tw_span chunk, bool resolved)
{
    TW_TRY(tw_fetch_codes(tensor, role, chunk, out->codes, out->side));
    const tw_span own = tw_own_span(tensor, role), held = tw_overlap(chunk, own);
    if (resolved && held.count > 0)
        TW_TRY(tw_resolve_values(tensor, role, held.begin - own.begin, held.count,
                                 (float *)out->codes + (held.begin - chunk.begin)));
    return TW_HOOK(out->opt, assemble, tensor, role, chunk, tensor->layout.formats[role],
                   out->codes, out->side);
}

talweg_status tw_put_text(tw_writer *out, const char *text)
{
    return tw_put(out, text, strlen(text));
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

talweg_status tw_put_member(tw_writer *out, const char *key, json_t *value)
{
    char *key_text = dump(json_string(key)), *value_text = dump(value);
    talweg_status status = key_text && value_text ? TALWEG_OK : TW_OUT_OF_MEMORY();
    const char *const parts[] = {",", key_text, ":", value_text};
    for (size_t i = 0; i < TW_COUNT(parts) && status == TALWEG_OK; i++)
        status = tw_put_text(out, parts[i]);
    free(key_text);
    free(value_text);
    TW_TRY(status);
    /* Leaves room for the header's end. */
    if (out->written < TW_MAX_HEADER && out->array_count <= TW_MAX_ARRAYS)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "%zu tensors are too many for one file, whose header can have %d bytes and list "
                   "%d arrays; join small tensors, or divide them among optimizers",
                   out->opt->tensor_count, TW_MAX_HEADER, TW_MAX_ARRAYS);
}

talweg_status tw_put_record(tw_writer *out, const char *key, json_t *value)
{
    char *text = dump(value);
    json_t *quoted = json_string(text);
    free(text);
    return tw_put_member(out, key, quoted);
}

talweg_status tw_put_description(tw_writer *out, const char *key, const char *dtype, size_t rank,
                                 const size_t *shape, uint64_t bytes)
{
    json_t *sizes = json_array();
    for (size_t i = 0; sizes && i < rank; i++)
        if (json_array_append_new(sizes, json_integer((json_int_t)shape[i])) != 0) {
            json_decref(sizes);
            sizes = NULL;
        }
    const json_int_t begin = (json_int_t)out->described;
    out->described += bytes;
    out->array_count++;
    json_t *description = json_pack("{sssOs[II]}", "dtype", dtype, "shape", sizes, "data_offsets",
                                    begin, (json_int_t)out->described);
    json_decref(sizes);
    return tw_put_member(out, key, description);
}

talweg_status tw_put_header_size(tw_writer *out, uint64_t size)
{
    if (out->stream && fseek(out->stream, 0, SEEK_SET) != 0)
        return tw_system_failure("write");
    return tw_put(out, &size, sizeof size);
}

talweg_status tw_end_header(uint64_t *size, tw_writer *out)
{
    TW_TRY(tw_put_text(out, "}"));
    while (out->written % sizeof *size != 0)
        TW_TRY(tw_put_text(out, " "));
    *size = out->written - sizeof *size;
    return TALWEG_OK;
}

typedef struct {
    talweg_status (*fill)(tw_writer *);
    tw_writer writer;
} writing;

static talweg_status fill_stream(FILE *stream, void *context)
{
    writing *job = context;
    job->writer.stream = stream;
    XXH3_64bits_reset(job->writer.checksum);
    return job->fill(&job->writer);
}

static talweg_status write_file(writing *job, const char *path)
{
    tw_writer *out = &job->writer;
    TW_TRY(tw_refresh_copies(out->opt, NULL));
    for (size_t i = 0; i < out->opt->tensor_count; i++) {
        const talweg_tensor *tensor = out->opt->tensors[i];
        TW_TRY(tw_get_progress(&out->progress[i], tensor));
    }
    return out->opt->follows ? fill_stream(NULL, job) : tw_replace_file(path, fill_stream, job);
}

talweg_status tw_write_file(talweg_optimizer *opt, const char *path,
                            talweg_status (*fill)(tw_writer *), const void *context)
{
    writing *job = calloc(1, sizeof *job);
    if (!job)
        return TW_OUT_OF_MEMORY();
    job->fill = fill;
    tw_writer *out = &job->writer;
    out->opt = opt;
    out->context = context;
    out->progress = calloc(opt->tensor_count + 1, sizeof *out->progress);
    out->checksum = XXH3_createState();
    const talweg_status status =
        out->progress && out->checksum ? write_file(job, path) : TW_OUT_OF_MEMORY();
    XXH3_freeState(out->checksum);
    free(out->progress);
    free(job);
    return tw_about_shared_file(opt, path, status);
}
