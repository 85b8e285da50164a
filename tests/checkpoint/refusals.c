/* A file that is damaged or does not fit is refused with the cause, and changes nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/runs.h"

/* Holds the optimizer's state, to compare with after the refusals. */
static talweg_optimizer *new_witness(void)
{
    talweg_optimizer *opt = new_zoo();
    randomise(opt, "param", 1);
    OK(talweg_save(opt, "before"));
    return opt;
}

static void assert_unchanged(talweg_optimizer *opt)
{
    OK(talweg_save(opt, "after"));
    assert_same_file("before", "after");
    talweg_optimizer_destroy(opt);
}

START_TEST(a_flipped_bit_in_any_byte_is_refused)
{
    talweg_optimizer *opt = new_witness();
    const bytes file = read_bytes(FORMAT_1_FILE);
    for (size_t i = 0; i < file.size; i++) {
        file.data[i] ^= 1 << i % 8;
        write_bytes(RUN, file.data, file.size);
        ck_assert_msg(talweg_load(opt, RUN) == TALWEG_BAD_FILE, "byte %zu", i);
        file.data[i] ^= 1 << i % 8;
    }
    free(file.data);
    assert_unchanged(opt);
}
END_TEST

START_TEST(a_file_of_any_other_length_is_refused)
{
    const bytes file = read_bytes(FORMAT_1_FILE);
    talweg_checkpoint *opened;
    write_bytes(RUN, file.data, file.size + 1);
    REFUSED(talweg_checkpoint_open(&opened, RUN), TALWEG_BAD_FILE, "follow its last tensor");
    for (size_t size = file.size; size-- > 0;) {
        ck_assert_int_eq(truncate(RUN, size), 0);
        REFUSED(talweg_checkpoint_open(&opened, RUN), TALWEG_BAD_FILE, "truncated");
    }
    free(file.data);
}
END_TEST

START_TEST(damaged_data_is_refused_for_weights_and_entries_too)
{
    talweg_optimizer *opt = new_witness();
    const bytes damaged = read_bytes(FORMAT_1_FILE);
    damaged.data[damaged.size - 1] ^= 1;
    write_bytes(RUN, damaged.data, damaged.size);
    talweg_checkpoint *file = open_checkpoint(RUN);
    char position[5];
    REFUSED(talweg_checkpoint_read_entry(file, "position", position, 5), TALWEG_BAD_FILE,
            "entry \"position\" does not match its checksum");
    REFUSED(talweg_load_weights(opt, file, false), TALWEG_BAD_FILE, "data does not match");
    talweg_checkpoint_close(file);
    free(damaged.data);
    assert_unchanged(opt);
}
END_TEST

/* Its file has 24 MB in 300 arrays, which is more than one list of pending reads. */
static talweg_optimizer *new_large_run(uint64_t seed)
{
    talweg_optimizer *opt = new_optimizer("lion");
    for (int i = 0; i < 150; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%d", i);
        add_vector(opt, name, 20001, NULL);
    }
    OK(talweg_allocate(opt));
    randomise(opt, "param", seed);
    randomise(opt, "exp_avg", seed + 1);
    return opt;
}

START_TEST(a_file_that_two_threads_read_is_checked_and_loaded_whole)
{
    talweg_optimizer *saved = new_large_run(1), *opt = new_large_run(3);
    OK(talweg_save(saved, RUN));
    const bytes whole = read_bytes(RUN);
    talweg_checkpoint *file = open_checkpoint(RUN);
    ck_assert_int_eq(truncate(RUN, whole.size / 2), 0);
    REFUSED(talweg_load_from(opt, file), TALWEG_BAD_FILE, "truncated while it was being read");
    talweg_checkpoint_close(file);

    whole.data[whole.size / 2] ^= 1;
    write_bytes(RUN, whole.data, whole.size);
    REFUSED(talweg_load(opt, RUN), TALWEG_BAD_FILE, "data does not match");
    whole.data[whole.size / 2] ^= 1;
    write_bytes(RUN, whole.data, whole.size);
    OK(talweg_load(opt, RUN));
    assert_same_run(opt, saved);
    free(whole.data);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(saved);
}
END_TEST

#define FIELD(key, value) "\\\"" key "\\\":\\\"" value

/* Files with sound checksums. Most go wrong at a late tensor, after others would have loaded. */
static const struct {
    const char *old, *replacement, *words;
} forgeries[] = {
    {"format\":\"1", "format\":\"3", "format 3, and Talweg"},
    {"format\":\"1", "format\":\"100000000000000000000000", "use a newer Talweg"},
    {"format\":\"1", "format\":\"one", "format has no number"},
    {"\"n\":{\"dtype\":\"F32\",\"shape\":[4,2]", "\"n\":{\"dtype\":\"F32\",\"shape\":[2,4]",
     RUN ": tensor \"n\" is 2x4 in the file and 4x2 here"},
    {"\"n\":{\"dtype\":\"F32\"", "\"n\":{\"dtype\":\"I32\"", "I32 in the file"},
    {"\"n\":{", "\"m\":{", "\"n\" has no weights"},
    {"tensor/n\"", "later/n\"", "missing from the file: \"n\""},
    {"talweg/group/default", "talweg/group/other", "no record"},
    {FIELD("spec", "nag"), FIELD("spec", "sgd"), "its rule is sgd in the file and nag here"},
    {FIELD("spec", "nag"), FIELD("spec", "nag wind=1"), "unknown option \"wind\""},
    {FIELD("group", "ahead"), FIELD("group", "f16"), "its rule is rmsprop in the file"},
    {"param row_mask", "param velocity row_mask", "\"velocity\", which nag does not keep"},
    {"state/momentum_buffer/n", "later/momentum_buffer/n", "lacks \"momentum_buffer\""},
    {"state/average/w", "later/average/w", "lacks \"average\""},
    {"talweg/q8/", "talweg/q9/", "cannot be 37 elements of U8"},
    {"master/b\":{\"dtype\":\"I16", "master/b\":{\"dtype\":\"F16", "cannot be 37 elements of F16"},
    {FIELD("steps", "5"), FIELD("steps", "-5"), "\"steps\" is missing or wrong"},
    {FIELD("loss_scale", "4"), FIELD("loss_scale", "0"), "\"loss_scale\" is missing or wrong"},
};

START_TEST(a_file_that_does_not_fit_is_refused_with_the_cause)
{
    talweg_optimizer *opt = new_witness();
    for (size_t i = 0; i < COUNT(forgeries); i++) {
        forge(FORMAT_1_FILE, forgeries[i].old, forgeries[i].replacement);
        REFUSED(talweg_load(opt, RUN), TALWEG_BAD_FILE, forgeries[i].words);
    }
    assert_unchanged(opt);
}
END_TEST

START_TEST(a_tensor_that_the_optimizer_lacks_is_not_dropped_in_silence)
{
    const single run = new_single("sgd", NULL, 15);
    REFUSED(talweg_load(run.opt, FORMAT_1_FILE), TALWEG_BAD_FILE,
            "only in the file: \"__metadata__\", ");
    add_vector(run.opt, "late", 1, NULL);
    REFUSED(talweg_load(run.opt, FORMAT_1_FILE), TALWEG_INVALID, "talweg_allocate");
    REFUSED(talweg_save(run.opt, RUN), TALWEG_INVALID, "talweg_allocate");
    talweg_optimizer_destroy(run.opt);
}
END_TEST

#define ARRAY(shape, offsets) "{'dtype':'F32','shape':[" shape "],'data_offsets':[" offsets "]}"

static const struct {
    const char *header, *words;
} headers[] = {
    {"{'a':" ARRAY("1,1,1,1,1,1,1,1,2", "0,8") "}", "rank 9; the limit is 8"},
    {"{'a':" ARRAY("-2", "0,8") "}", "impossible shape"},
    {"{'a':" ARRAY("2.0", "0,8") "}", "impossible shape"},
    {"{'a':" ARRAY("4294967296,4294967296", "0,0") "}", "impossible shape"},
    {"{'a':" ARRAY("3", "0,8") "}", "8 bytes for 3 elements"},
    {"{'a':" ARRAY("2", "8,0") "}", "data_offsets"},
    {"{'a':" ARRAY("2", "-8,-1") "}", "data_offsets"},
    {"{'a':" ARRAY("1", "4,8") "}", "does not begin where"},
    {"{'a':" ARRAY("2", "0,8") ",'b':" ARRAY("1", "4,8") "}", "does not begin where"},
    {"{'a':" ARRAY("1", "0,4") ",'a':" ARRAY("1", "4,8") "}", "duplicate"},
    {"{'a':3}", "lacks a dtype"},
    {"{'a':", "not a JSON object"},
};

START_TEST(a_malformed_header_is_refused)
{
    write_safetensors(RUN, headers[_i].header, FLOATS(1, 2), 8);
    talweg_checkpoint *file;
    REFUSED(talweg_checkpoint_open(&file, RUN), TALWEG_BAD_FILE, headers[_i].words);
    ck_assert_ptr_null(file);
}
END_TEST

START_TEST(a_file_past_the_limits_is_refused)
{
    talweg_checkpoint *file;
    const uint64_t start[] = {100000001, '{'};
    write_bytes(RUN, start, sizeof start);
    REFUSED(talweg_checkpoint_open(&file, RUN), TALWEG_BAD_FILE, "the limit is 100000000");

    bytes header;
    FILE *stream = open_memstream(&header.data, &header.size);
    for (int i = 0; i <= TALWEG_MAX_TENSORS; i++)
        fprintf(stream, "%c'%d':null", i ? ',' : '{', i);
    fputc('}', stream);
    ck_assert_int_eq(fclose(stream), 0);
    write_safetensors(RUN, header.data, "", 0);
    free(header.data);
    REFUSED(talweg_checkpoint_open(&file, RUN), TALWEG_BAD_FILE, "the limit is 1000000");
}
END_TEST

START_TEST(something_else_altogether_is_named)
{
    static const char *const others[][2] = {
        {"version 1 of a pointer\noid sha256:0\n", "Git LFS"},
        {"PK\3\4 archive/data.pkl", "torch.save"},
        {"<!DOCTYPE html>", "not a safetensors file"},
    };
    talweg_checkpoint *file;
    REFUSED(talweg_checkpoint_open(&file, RUN), TALWEG_IO_ERROR, RUN ": cannot open: No such file");
    REFUSED(talweg_checkpoint_open(&file, "."), TALWEG_IO_ERROR, "folder");
    ck_assert_int_eq(mkfifo("pipe", 0600), 0);
    REFUSED(talweg_checkpoint_open(&file, "pipe"), TALWEG_IO_ERROR, "pipe or socket");
    for (size_t i = 0; i < COUNT(others); i++) {
        write_bytes(RUN, others[i][0], strlen(others[i][0]));
        REFUSED(talweg_checkpoint_open(&file, RUN), TALWEG_BAD_FILE, others[i][1]);
    }
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_folder_case(suite, "refusals", "");
    tcase_add_test(tests, a_flipped_bit_in_any_byte_is_refused);
    tcase_add_test(tests, a_file_of_any_other_length_is_refused);
    tcase_add_test(tests, damaged_data_is_refused_for_weights_and_entries_too);
    tcase_add_test(tests, a_file_that_two_threads_read_is_checked_and_loaded_whole);
    tcase_add_test(tests, a_file_that_does_not_fit_is_refused_with_the_cause);
    tcase_add_test(tests, a_tensor_that_the_optimizer_lacks_is_not_dropped_in_silence);
    tcase_add_loop_test(tests, a_malformed_header_is_refused, 0, COUNT(headers));
    tcase_add_test(tests, a_file_past_the_limits_is_refused);
    tcase_add_test(tests, something_else_altogether_is_named);
}
