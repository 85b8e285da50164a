/* Any file loads or is refused as bad, a refusal changes nothing, and what loads can step. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "checkpoint/seal.h"
#include "checkpoint/zoo.h"
#include "fuzz.h"

static talweg_optimizer *opt;
/* An input is read under two names, the second as an index, which may name the checkpoint "part".
 */
static char folder[] = "/tmp/talweg-fuzz-XXXXXX", path[64], index_path[64], part_path[64];
static int descriptor;

static void tear_down(void)
{
    talweg_optimizer_destroy(opt);
    remove(path);
    remove(index_path);
    remove(part_path);
    remove(folder);
}

static void set_up(void)
{
    talweg_device *device;
    EXPECT(talweg_device_open(&device, NULL) == TALWEG_OK);
    EXPECT(create_zoo(&opt, device) == TALWEG_OK);
    talweg_device_close(device);
    EXPECT(mkdtemp(folder) && atexit(tear_down) == 0);
    snprintf(path, sizeof path, "%s/input", folder);
    snprintf(index_path, sizeof index_path, "%s/input.index.json", folder);
    snprintf(part_path, sizeof part_path, "%s/part", folder);
    descriptor = open(path, O_WRONLY | O_CREAT, 0600);
    EXPECT(descriptor >= 0 && link(path, index_path) == 0);
    EXPECT(talweg_step(opt) == TALWEG_OK && talweg_save(opt, part_path) == TALWEG_OK);
}

/* Of the spec, and of the tensors that a load reaches first and last. */
static uint64_t fingerprint(void)
{
    const char *spec;
    EXPECT(talweg_get_spec(&spec, opt, NULL) == TALWEG_OK);
    uint64_t hash = XXH3_64bits(spec, strlen(spec));
    const char *const names[] = {"w", "n"};
    for (size_t i = 0; i < 2; i++) {
        talweg_tensor *tensor;
        float values[16];
        size_t count;
        EXPECT(talweg_find_tensor(&tensor, opt, names[i]) == TALWEG_OK);
        EXPECT(talweg_role_size(&count, tensor, "param") == TALWEG_OK);
        EXPECT(talweg_read(tensor, "param", values, count) == TALWEG_OK);
        hash = XXH3_64bits_withSeed(values, count * sizeof *values, hash);
    }
    return hash;
}

static void inspect(const talweg_checkpoint *file)
{
    const char *name;
    for (size_t i = 0; (name = talweg_checkpoint_tensor_at(file, i)); i++) {
        size_t rank, shape[TALWEG_MAX_RANK];
        EXPECT(talweg_checkpoint_shape(&rank, shape, file, name) == TALWEG_OK);
        talweg_checkpoint_spec(file, talweg_checkpoint_tensor_group(file, name));
    }
    for (size_t i = 0; (name = talweg_checkpoint_entry_at(file, i)); i++) {
        size_t size;
        EXPECT(talweg_checkpoint_entry_size(&size, file, name) == TALWEG_OK);
        void *data = malloc(size + 1);
        const talweg_status status = talweg_checkpoint_read_entry(file, name, data, size);
        EXPECT(status == TALWEG_OK || status == TALWEG_BAD_FILE);
        free(data);
    }
}

static void load(talweg_checkpoint *file, bool weights_alone)
{
    const uint64_t before = fingerprint();
    const talweg_status status =
        weights_alone ? talweg_load_weights(opt, file, true) : talweg_load_from(opt, file);
    if (status == TALWEG_OK)
        EXPECT(talweg_step(opt) == TALWEG_OK);
    else
        EXPECT(status == TALWEG_BAD_FILE && fingerprint() == before);
    /* Otherwise a later step would return what there is to report of this one. */
    talweg_wait(opt);
}

static void try_path(const char *name)
{
    talweg_checkpoint *file;
    const talweg_status status = talweg_checkpoint_open(&file, name);
    EXPECT(status == TALWEG_OK || status == TALWEG_BAD_FILE ||
           (name == index_path && status == TALWEG_IO_ERROR));
    if (!file)
        return;
    inspect(file);
    load(file, false);
    load(file, true);
    talweg_checkpoint_close(file);
}

static void try_file(const void *data, size_t size)
{
    EXPECT(pwrite(descriptor, data, size, 0) == (ssize_t)size && ftruncate(descriptor, size) == 0);
    try_path(path);
    try_path(index_path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!opt)
        set_up();
    try_file(data, size);
    /* Otherwise the checksums would hide all that lies behind them. */
    char *sealed = malloc(size + 1);
    EXPECT(sealed);
    reseal(memcpy(sealed, data, size), size);
    if (memcmp(sealed, data, size) != 0)
        try_file(sealed, size);
    free(sealed);
    return 0;
}
