#include "checkpoint/runs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/seal.h"

bytes read_bytes(const char *path)
{
    FILE *stream = fopen(path, "rb");
    ck_assert_msg(stream && fseek(stream, 0, SEEK_END) == 0, "cannot read %s", path);
    bytes file = {.size = ftell(stream)};
    file.data = calloc(file.size + 1, 1);
    ck_assert(fseek(stream, 0, SEEK_SET) == 0);
    ck_assert_uint_eq(fread(file.data, 1, file.size, stream), file.size);
    fclose(stream);
    return file;
}

void write_bytes(const char *path, const void *data, size_t size)
{
    remove(path); /* truncating makes some file systems flush */
    FILE *stream = fopen(path, "wb");
    ck_assert(stream && fwrite(data, 1, size, stream) == size && fclose(stream) == 0);
}

void assert_same_file(const char *a, const char *b)
{
    const bytes first = read_bytes(a), second = read_bytes(b);
    ck_assert_msg(first.size == second.size && memcmp(first.data, second.data, first.size) == 0,
                  "%s and %s differ", a, b);
    free(first.data);
    free(second.data);
}

void write_safetensors(const char *path, const char *header, const void *data, size_t size)
{
    const uint64_t length = strlen(header);
    FILE *stream = fopen(path, "wb");
    ck_assert_ptr_nonnull(stream);
    fwrite(&length, sizeof length, 1, stream);
    for (; *header; header++)
        fputc(*header == '\'' ? '"' : *header, stream);
    ck_assert(fwrite(data, 1, size, stream) == size && fclose(stream) == 0);
}

void forge(const char *path, const char *old, const char *replacement)
{
    const bytes file = read_bytes(path);
    const char *at = strstr(file.data + sizeof(uint64_t), old);
    ck_assert_msg(at, "%s has no %s", path, old);
    const size_t before = at - file.data, after = file.size - before - strlen(old);
    const size_t length = strlen(replacement);
    const bytes forged = {calloc(before + length + after + 1, 1), before + length + after};
    memcpy(forged.data, file.data, before);
    memcpy(forged.data + before, replacement, length + 1);
    memcpy(forged.data + before + length, at + strlen(old), after + 1);
    reseal(forged.data, forged.size);
    write_bytes(RUN, forged.data, forged.size);
    free(forged.data);
    free(file.data);
}

talweg_optimizer *new_zoo(void)
{
    talweg_optimizer *opt;
    OK(create_zoo(&opt, test_device()));
    return opt;
}

talweg_tensor *tensor_named(talweg_optimizer *opt, const char *name)
{
    talweg_tensor *tensor;
    OK(talweg_find_tensor(&tensor, opt, name));
    return tensor;
}

double option_of(talweg_optimizer *opt, const char *group, const char *key)
{
    double value;
    OK(talweg_get(&value, opt, group, key));
    return value;
}

talweg_checkpoint *open_checkpoint(const char *path)
{
    talweg_checkpoint *file;
    OK(talweg_checkpoint_open(&file, path));
    return file;
}

void randomise(talweg_optimizer *opt, const char *role, uint64_t seed)
{
    talweg_tensor *tensor;
    for (size_t i = 0; (tensor = talweg_tensor_at(opt, i)); i++) {
        uint64_t own_seed = seed * 256 + (unsigned char)talweg_tensor_name(tensor)[0];
        float *values = random_floats(&own_seed, role_size(tensor, role));
        write_role(tensor, role, values);
        free(values);
    }
}

void train(talweg_optimizer *opt, int first, int last)
{
    for (int step = first; step <= last; step++) {
        randomise(opt, "grad", step);
        OK(talweg_step(opt));
    }
}

static void assert_same_tensor(talweg_tensor *actual, talweg_tensor *expected)
{
    ck_assert_uint_eq(steps_of(actual), steps_of(expected));
    ck_assert(talweg_is_frozen(actual) == talweg_is_frozen(expected));
    const char *role;
    size_t index = 0;
    for (; (role = talweg_role_at(expected, index)); index++) {
        float *a = read_role(actual, role), *b = read_role(expected, role);
        ck_assert_msg(strcmp(role, "grad") == 0 ||
                          memcmp(a, b, role_size(expected, role) * sizeof *a) == 0,
                      "\"%s\" of \"%s\" differs", role, talweg_tensor_name(expected));
        free(a);
        free(b);
    }
    ck_assert_pstr_eq(talweg_role_at(actual, index), NULL);
}

void assert_same_run(talweg_optimizer *actual, talweg_optimizer *expected)
{
    talweg_tensor *tensor;
    for (size_t i = 0; (tensor = talweg_tensor_at(expected, i)); i++)
        assert_same_tensor(tensor_named(actual, talweg_tensor_name(tensor)), tensor);
    const talweg_stats a = stats_of(actual), b = stats_of(expected);
    ck_assert(a.step == b.step && a.skipped == b.skipped && a.held_back == b.held_back);
    ck_assert(a.lr == b.lr && a.loss_scale == b.loss_scale);
    ck_assert(a.grad_norm == b.grad_norm || (isnan(a.grad_norm) && isnan(b.grad_norm)));
    const char *spec, *expected_spec;
    OK(talweg_get_spec(&spec, actual, NULL));
    OK(talweg_get_spec(&expected_spec, expected, NULL));
    ck_assert_str_eq(spec, expected_spec);
}
