#include "common/mnist.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "common/fail.h"

#define DEBIAN_FOLDER "/usr/share/datasets/fashion-mnist"
#define FETCH_AGAIN "; download or unpack it again"
#define NO_OTHER_FORMAT "Only IDX files of grey images are supported, and no CSV"

enum {
    IDX_BYTES = 0x08, /* an IDX file starts with 0, 0, the type of its elements, and its rank */
    MAX_BYTES = INT_MAX
};

typedef struct {
    const char *content, *needed_shape;
    unsigned rank;
    char path[PATH_MAX];
    gzFile stream; /* zlib reads plain files too */
    size_t count, item_size;
} idx_file;

static bool find(idx_file *file, const char *folder, const char *split)
{
    for (const char *separator = "-."; *separator; separator++)
        for (int gzipped = 0; gzipped < 2; gzipped++) {
            snprintf(file->path, sizeof file->path, "%s/%s-%s%cidx%u-ubyte%s", folder, split,
                     file->content, *separator, file->rank, gzipped ? ".gz" : "");
            /* Some tools unpack an archive into a folder of the same name. */
            struct stat status;
            if (stat(file->path, &status) == 0 && !S_ISDIR(status.st_mode))
                return true;
        }
    return FAIL("no %s-%s-idx%u-ubyte or its .gz in %s; install the package "
                "dataset-fashion-mnist, or name a folder of MNIST-format files with --data or "
                "FASHION_MNIST. " NO_OTHER_FORMAT,
                split, file->content, file->rank, folder);
}

/* Ask after every read: zlib 1.3.2 forgets a truncated stream at the next one. */
static int last_error(idx_file *file)
{
    int code;
    gzerror(file->stream, &code);
    return code;
}

static bool explain_short_read(idx_file *file)
{
    const int code = last_error(file);
    if (code == Z_ERRNO)
        return FAIL("%s: %s", file->path, strerror(errno));
    return FAIL("%s is %s" FETCH_AGAIN, file->path,
                code == Z_DATA_ERROR ? "corrupted" : "truncated");
}

static bool read_bytes(idx_file *file, void *out, size_t size)
{
    return (gzfread(out, 1, size, file->stream) == size && last_error(file) == Z_OK) ||
           explain_short_read(file);
}

static bool read_number(idx_file *file, size_t *out)
{
    uint8_t bytes[4];
    TRY(read_bytes(file, bytes, sizeof bytes));
    *out = (size_t)bytes[0] << 24 | (size_t)bytes[1] << 16 | (size_t)bytes[2] << 8 | bytes[3];
    return true;
}

static bool read_magic(idx_file *file)
{
    static const char *const types[UINT8_MAX + 1] = {
        [IDX_BYTES] = "unsigned bytes", [0x09] = "signed bytes", [0x0B] = "16-bit integers",
        [0x0C] = "32-bit integers",     [0x0D] = "floats",       [0x0E] = "doubles"};
    uint8_t magic[4];
    TRY(read_bytes(file, magic, sizeof magic));
    const unsigned type = magic[2], rank = magic[3];
    if (magic[0] == '<')
        return FAIL("%s is a web page" FETCH_AGAIN, file->path);
    if (magic[0] || magic[1] || !types[type])
        return FAIL("%s is not an IDX file; convert it. " NO_OTHER_FORMAT, file->path);
    if (type != IDX_BYTES)
        return FAIL("%s holds %s, which are not supported; convert them to unsigned bytes",
                    file->path, types[type]);
    return rank == file->rank || FAIL("%s has the rank %u, which is not supported; %s", file->path,
                                      rank, file->needed_shape);
}

static bool read_header(idx_file *file)
{
    TRY(read_magic(file));
    size_t bytes = 1;
    for (unsigned axis = 0; axis < file->rank; axis++) {
        size_t length;
        TRY(read_number(file, &length));
        if (length == 0)
            return FAIL("%s is empty; training needs at least one sample in each file", file->path);
        if (length > MAX_BYTES / bytes)
            return FAIL("%s declares 2 GiB of %s or more, which is past the limit; use a subset",
                        file->path, file->content);
        bytes *= length;
        if (axis == 0)
            file->count = length;
    }
    file->item_size = bytes / file->count;
    return true;
}

static bool read_items(idx_file *file, uint8_t **out)
{
    *out = malloc(file->count * file->item_size);
    if (!*out)
        return FAIL("%s does not fit in memory; use a subset", file->path);
    TRY(read_bytes(file, *out, file->count * file->item_size));
    /* Reading to the end also makes zlib compare its checksum. */
    const bool has_more = gzgetc(file->stream) != -1;
    if (last_error(file) != Z_OK)
        return explain_short_read(file);
    return !has_more || FAIL("%s is corrupted: it holds more than the %zu %s that its header "
                             "declares" FETCH_AGAIN,
                             file->path, file->count, file->content);
}

static bool load_file(uint8_t **out, idx_file *file, const char *folder, const char *split)
{
    TRY(find(file, folder, split));
    file->stream = gzopen(file->path, "rb");
    if (!file->stream)
        return FAIL("%s: %s", file->path, strerror(errno));
    const bool ok = read_header(file) && read_items(file, out);
    gzclose(file->stream);
    return ok;
}

static bool load_split(mnist_split *out, const char *folder, const char *split)
{
    idx_file images = {"images", "images need the rank 3, so convert colour to grey", .rank = 3};
    idx_file labels = {"labels", "labels need the rank 1, with one class for each image",
                       .rank = 1};
    TRY(load_file(&out->images, &images, folder, split));
    TRY(load_file(&out->labels, &labels, folder, split));
    out->count = images.count;
    out->pixels = images.item_size;
    return images.count == labels.count ||
           FAIL("%s has %zu images but %s has %zu labels; take both from the same data set",
                images.path, images.count, labels.path, labels.count);
}

static void count_classes(size_t *classes, const mnist_split *split)
{
    for (size_t i = 0; i < split->count; i++)
        if (split->labels[i] >= *classes)
            *classes = split->labels[i] + 1U;
}

static bool load(mnist *out, const char *folder)
{
    TRY(load_split(&out->train, folder, "train"));
    TRY(load_split(&out->test, folder, "t10k"));
    count_classes(&out->classes, &out->train);
    count_classes(&out->classes, &out->test);
    return out->train.pixels == out->test.pixels ||
           FAIL("%s has training images of %zu pixels but test images of %zu; take both from the "
                "same data set",
                folder, out->train.pixels, out->test.pixels);
}

bool mnist_load(mnist *out, const char *folder)
{
    *out = (mnist){0};
    if (!folder)
        folder = getenv("FASHION_MNIST");
    if (load(out, folder && *folder ? folder : DEBIAN_FOLDER))
        return true;
    mnist_free(out);
    return false;
}

void mnist_free(mnist *data)
{
    free(data->train.images);
    free(data->train.labels);
    free(data->test.images);
    free(data->test.labels);
    *data = (mnist){0};
}
