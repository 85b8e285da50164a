#include "checkpoint/index.h"

#include <stdlib.h>

#include "base/array.h"

/* NULL if there is no memory. */
static char *join(const char *folder, size_t length, const char *name)
{
    const char *slash = length > 0 && !strchr(TW_SEPARATORS, folder[length - 1]) ? "/" : "";
    const size_t size = length + strlen(slash) + strlen(name) + 1;
    char *path = malloc(size);
    if (path)
        snprintf(path, size, "%.*s%s%s", (int)length, folder, slash, name);
    return path;
}

talweg_status tw_locate_weights(char **out, const char *path)
{
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json"};
    if (!tw_is_folder(path))
        return (*out = strdup(path)) ? TALWEG_OK : TW_OUT_OF_MEMORY();
    char *whole = join(path, strlen(path), names[0]), *index = join(path, strlen(path), names[1]);
    talweg_status status = whole && index ? TALWEG_OK : TW_OUT_OF_MEMORY();
    const bool has_whole = whole && tw_exists(whole);
    if (status == TALWEG_OK && has_whole == tw_exists(index))
        status =
            TW_FAIL(TALWEG_IO_ERROR,
                    has_whole ? "%s: this folder has both %s and %s, and one may be left from "
                                "an earlier save; give the name of the file that you want"
                              : "%s: this is a folder with no %s or %s; give the name of a file",
                    path, names[0], names[1]);
    *out = status != TALWEG_OK ? NULL : has_whole ? whole : index;
    free(*out == whole ? NULL : whole);
    free(*out == index ? NULL : index);
    return status;
}

bool tw_is_index(const char *path)
{
    const char *const ending = ".index.json";
    const size_t length = strlen(path);
    return length >= strlen(ending) && strcmp(path + length - strlen(ending), ending) == 0;
}

/* Only the name is judged: a download cache fills its folders with links to elsewhere. */
static bool stays_in_folder(const char *name)
{
    if (!*name || tw_is_rooted(name))
        return false;
    for (const char *at = name; *at; at += strspn(at, TW_SEPARATORS)) {
        const size_t length = strcspn(at, TW_SEPARATORS);
        if (length == 2 && strncmp(at, "..", 2) == 0)
            return false;
        at += length;
    }
    return true;
}

static talweg_status open_part(talweg_checkpoint *file, const char *name)
{
    if (!stays_in_folder(name))
        return TW_FAIL(TALWEG_BAD_FILE, "an index may only name files inside its own folder");
    TW_TRY(TW_MAKE_ROOM(file->parts, file->part_count));
    char *path = join(file->path, tw_folder_length(file->path), name);
    tw_part *part = path ? malloc(sizeof *part) : NULL;
    talweg_status status = part ? TALWEG_OK : TW_OUT_OF_MEMORY();
    if (part) {
        file->parts[file->part_count++] = part;
        part->name = name;
        status = tw_safetensors_open(&part->contents, path);
        if (status == TALWEG_OK)
            status = tw_safetensors_index(&part->contents);
    }
    free(path);
    return status;
}

static talweg_status adopt_array(talweg_checkpoint *file, const char *key, const char *part_name)
{
    size_t index = 0;
    while (index < file->part_count && strcmp(file->parts[index]->name, part_name) != 0)
        index++;
    if (index == file->part_count)
        TW_TRY(open_part(file, part_name));
    const tw_array *array = tw_find_array(&file->parts[index]->contents, key);
    if (!array)
        return TW_FAIL(TALWEG_BAD_FILE, "it lacks tensor \"%s\", which the index puts there", key);
    file->contents.arrays[file->contents.array_count++] = *array;
    return TALWEG_OK;
}

talweg_status tw_open_index(talweg_checkpoint *file)
{
    tw_safetensors *contents = &file->contents;
    TW_TRY(tw_open_json(contents, file->path));
    json_t *map = json_object_get(contents->header, "weight_map");
    if (!json_is_object(map))
        return TW_FAIL(TALWEG_BAD_FILE, "this JSON has no \"weight_map\"; give a "
                                        "model.safetensors.index.json, or a safetensors file");
    if (json_object_size(map) > TW_MAX_ARRAYS)
        return TW_FAIL(TALWEG_BAD_FILE, "the index has %zu tensors; the limit is %d",
                       json_object_size(map), TW_MAX_ARRAYS);
    if (!(contents->arrays = calloc(json_object_size(map) + 1, sizeof *contents->arrays)))
        return TW_OUT_OF_MEMORY();
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *key = json_object_iter_key(at);
        const char *part_name = json_string_value(json_object_iter_value(at));
        if (!part_name)
            return TW_DAMAGED("it names no file for tensor \"%s\"", key);
        TW_TRY(tw_about_file(part_name, adopt_array(file, key, part_name)));
    }
    tw_sort_arrays(contents);
    return TALWEG_OK;
}
