/* Drivers differ in how they find and cache included files, so each gets one text. A file comes in
 * once, at its first #include, which therefore must not depend on a condition. */
#include "device/source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/os.h"
#include "talweg_kernels.h"

#define INCLUDE "#include \""

typedef struct {
    tw_source source;
    bool included[TW_COUNT(tw_source_files)];
    tw_text text;
} assembly;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static size_t find_file(const char *name, size_t length)
{
    size_t index = 0;
    while (index < TW_COUNT(tw_source_files) && (strlen(tw_source_files[index][0]) != length ||
                                                 !starts_with(name, tw_source_files[index][0])))
        index++;
    return index;
}

static const char *stand_in_for(tw_source source, const char *name)
{
    if (strcmp(name, "config.h") == 0 || strcmp(name, "fit/config.h") == 0)
        return source.config;
    return strcmp(name, "rule.cl") == 0 || strcmp(name, "fit/model.cl") == 0 ? source.rule : NULL;
}

static void include(assembly *job, const char *wanted, size_t wanted_length)
{
    const size_t index = find_file(wanted, wanted_length);
    if (index == TW_COUNT(tw_source_files)) {
        tw_print(&job->text, "#error there is no file %.*s\n", (int)wanted_length, wanted);
        return;
    }
    if (job->included[index])
        return;
    job->included[index] = true;
    const char *name = tw_source_files[index][0], *at = tw_source_files[index][1];
    const char *stand_in = stand_in_for(job->source, name);
    if (stand_in) {
        tw_print(&job->text, "%s\n", stand_in);
        return;
    }
    /* An embedded file begins with a #line of its own, which counts as line 0. */
    for (int line = 0, length; *at; line++, at += length + (at[length] == '\n')) {
        length = (int)strcspn(at, "\n");
        if (starts_with(at, INCLUDE)) {
            include(job, at + strlen(INCLUDE), strcspn(at + strlen(INCLUDE), "\""));
            tw_print(&job->text, "#line %d \"%s\"\n", line + 1, name);
        } else {
            tw_print(&job->text, "%.*s\n", starts_with(at, "#pragma once") ? 0 : length, at);
        }
    }
}

static talweg_status write_text(FILE *stream, void *text)
{
    return fputs(text, stream) < 0 ? tw_system_failure("write") : TALWEG_OK;
}

static talweg_status dump(const char *folder, const char *file, char *text)
{
    const char *name = strrchr(file, '/') + 1;
    tw_text path = {0};
    tw_print(&path, "%s/%.*s-%016" PRIx64 ".cl", folder, (int)strcspn(name, "."), name,
             XXH3_64bits(text, strlen(text)));
    TW_TRY(tw_text_finish(&path));
    const talweg_status status = tw_about(tw_replace_file(path.data, write_text, text),
                                          "TALWEG_DUMP_PROGRAMS: %s", path.data);
    free(path.data);
    return status;
}

talweg_status tw_assemble(char **out, tw_source source)
{
    assembly job = {source};
    include(&job, source.file, strlen(source.file));
    TW_TRY(tw_text_finish(&job.text));
    const char *folder = tw_path_from_environment("TALWEG_DUMP_PROGRAMS");
    const talweg_status status =
        folder && *folder ? dump(folder, source.file, job.text.data) : TALWEG_OK;
    if (status == TALWEG_OK)
        *out = job.text.data;
    else
        free(job.text.data);
    return status;
}
