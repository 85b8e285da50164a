/* Weights alone, from files that other programs wrote. */
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/runs.h"

/* Each of a, b and c holds 1.5 and -2. The mask leaves them unaligned. */
static talweg_checkpoint *open_published(void)
{
    write_safetensors(RUN,
                      "{'__metadata__':{'format':'pt'},"
                      "'c':{'dtype':'BF16','shape':[2],'data_offsets':[13,17]},"
                      "'b':{'dtype':'F16','shape':[2],'data_offsets':[9,13]},"
                      "'a':{'dtype':'F32','shape':[2],'data_offsets':[1,9]},"
                      "'mask':{'dtype':'BOOL','shape':[1],'data_offsets':[0,1]},"
                      "'tiny':{'dtype':'F4','shape':[2],'data_offsets':[17,18]}}  ",
                      "\1"
                      "\0\0\xC0\x3F\0\0\0\xC0"
                      "\0\x3E\0\xC0"
                      "\xC0\x3F\0\xC0"
                      "\0",
                      18);
    return open_checkpoint(RUN);
}

static talweg_optimizer *new_model(const char *spec, const char *const *names)
{
    talweg_optimizer *opt = new_optimizer(spec);
    for (; *names; names++)
        add_vector(opt, *names, 2, NULL);
    OK(talweg_allocate(opt));
    return opt;
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

START_TEST(every_float_dtype_loads_and_the_state_stays)
{
    talweg_checkpoint *file = open_published();
    talweg_optimizer *opt =
        new_model(_i ? "adam param_dtype=bf16 state_dtype=q8" : "adam", NAMES("a", "b", "c"));
    randomise(opt, "param", 1);
    fill_role(tensor_named(opt, "a"), "exp_avg", 4);
    ck_assert_uint_eq(talweg_checkpoint_format(file), 0);
    REFUSED(talweg_load_from(opt, file), TALWEG_BAD_FILE, "talweg_load_weights");
    OK(talweg_load_weights(opt, file, false));
    for (size_t i = 0; i < 3; i++)
        ASSERT_ROLE(talweg_tensor_at(opt, i), _i ? "master" : "param", FLOATS(1.5F, -2), 0);
    ASSERT_ROLE_IS(tensor_named(opt, "a"), "exp_avg", 4, 0);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(missing_and_unused_names_are_reported)
{
    talweg_checkpoint *file = open_published();
    talweg_optimizer *opt = new_model("adam", NAMES("a", "head", "c"));
    fill_role(tensor_named(opt, "head"), "param", 7);
    REFUSED(talweg_load_weights(opt, file, false), TALWEG_BAD_FILE,
            "missing from the file: \"head\"; only in the file: \"b\", \"mask\", \"tiny\"");
    ASSERT_ROLE_IS(tensor_named(opt, "a"), "param", 0, 0);
    OK(talweg_load_weights(opt, file, true));
    ASSERT_ROLE(tensor_named(opt, "c"), "param", FLOATS(1.5F, -2), 0);
    ASSERT_ROLE_IS(tensor_named(opt, "head"), "param", 7, 0);
    talweg_optimizer_destroy(opt);

    ck_assert_str_eq(talweg_checkpoint_missing_at(file, 0), "head");
    ck_assert_pstr_eq(talweg_checkpoint_missing_at(file, 1), NULL);
    for (size_t i = 0; i < 4; i++)
        ck_assert_pstr_eq(talweg_checkpoint_unused_at(file, i), NAMES("b", "mask", "tiny")[i]);
    talweg_checkpoint_close(file);
}
END_TEST

START_TEST(weights_that_do_not_fit_change_nothing)
{
    talweg_checkpoint *file = open_published();
    talweg_optimizer *prefixed = new_model("adam", NAMES("model.a"));
    REFUSED(talweg_load_weights(prefixed, file, true), TALWEG_BAD_FILE, "none matches");
    talweg_optimizer *opt = new_model("adam", NAMES("a", "tiny"));
    REFUSED(talweg_load_weights(opt, file, true), TALWEG_BAD_FILE, "\"tiny\": it is F4");
    OK(talweg_add_tensor(NULL, prefixed, "b", 2, (const size_t[]){1, 2}, NULL));
    OK(talweg_allocate(prefixed));
    REFUSED(talweg_load_weights(prefixed, file, true), TALWEG_BAD_FILE, "is 2 in the file and 1x2");
    ASSERT_ROLE_IS(tensor_named(opt, "a"), "param", 0, 0);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(prefixed);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_checkpoint_offers_its_iterate_to_any_rule)
{
    const single ahead = new_single("sgd lr=1 lookahead=1", NULL, 1);
    const single other = new_single("adam", NULL, 1);
    step_with(ahead, FLOATS(1));
    OK(talweg_save(ahead.opt, RUN));
    talweg_checkpoint *file = open_checkpoint(RUN);
    OK(talweg_load_weights(other.opt, file, false));
    ASSERT_ROLE_IS(other.w, "param", -1, 0);
    ck_assert_pstr_eq(talweg_checkpoint_unused_at(file, 0), NULL);

    step_with(ahead, FLOATS(1));
    OK(talweg_load_weights(ahead.opt, file, false));
    ASSERT_ROLE_IS(ahead.w, "param", -1, 0);
    ASSERT_ROLE_IS(ahead.w, "iterate", -1, 0);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(ahead.opt);
    talweg_optimizer_destroy(other.opt);
}
END_TEST

START_TEST(doubles_are_rounded)
{
    write_safetensors(RUN, "{'a':{'dtype':'F64','shape':[2],'data_offsets':[0,16]}}",
                      (const double[]){0.1, -1e-60}, 16);
    talweg_checkpoint *file = open_checkpoint(RUN);
    talweg_optimizer *opt = new_model(_i ? "sgd param_dtype=bf16" : "sgd", NAMES("a"));
    OK(talweg_load_weights(opt, file, false));
    ASSERT_ROLE(tensor_named(opt, "a"), _i ? "master" : "param", FLOATS(0.1F, 0), 0);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(weights_that_are_not_finite_change_nothing)
{
    const struct {
        const char *spec, *dtype, *words;
        const void *data;
        size_t size;
    } files[] = {
        {"sgd", "F32", "\"b\": element 1 is NaN", FLOATS(1, NAN), 8},
        {"sgd", "F32", "\"b\": element 0 is infinite", FLOATS(-INFINITY, 1), 8},
        {"sgd", "F64", "\"b\": element 1 is infinite", (const double[]){1, 1e300}, 16},
        {"sgd param_dtype=bf16 master=none", "BF16", "\"b\": element 0 is NaN", "\xC0\x7F\0", 4},
    };
    char header[200], data[24] = "\0\0\xC0\x3F\0\0\0\xC0";
    snprintf(header, sizeof header,
             "{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,8]},"
             "'b':{'dtype':'%s','shape':[2],'data_offsets':[8,%zu]}}",
             files[_i].dtype, 8 + files[_i].size);
    memcpy(data + 8, files[_i].data, files[_i].size);
    write_safetensors(RUN, header, data, 8 + files[_i].size);
    talweg_checkpoint *file = open_checkpoint(RUN);
    talweg_optimizer *opt = new_model(files[_i].spec, NAMES("a", "b"));
    REFUSED(talweg_load_weights(opt, file, false), TALWEG_BAD_FILE, files[_i].words);
    ASSERT_ROLE_IS(tensor_named(opt, "a"), "param", 0, 0);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(opt);
}
END_TEST

#define INDEX "model/model.safetensors.index.json"

/* `part` is the file that the index names for "a". */
static void write_split_model(const char *part)
{
    ck_assert_int_eq(mkdir("model", 0700), 0);
    write_safetensors("model/1.safetensors",
                      "{'c':{'dtype':'F32','shape':[2],'data_offsets':[0,8]},"
                      "'b':{'dtype':'F32','shape':[2],'data_offsets':[8,16]}}",
                      FLOATS(5, 6, 3, 4), 16);
    write_safetensors("blob", "{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,8]}}",
                      FLOATS(1, 2), 8);
    ck_assert_int_eq(symlink("../blob", "model/2.safetensors"), 0);
    char index[200];
    snprintf(index, sizeof index,
             "{\"metadata\": {\"total_size\": 24}, \"weight_map\": {\"c\": \"1.safetensors\", "
             "\"a\": %s, \"b\": \"1.safetensors\"}}",
             part);
    write_bytes(INDEX, index, strlen(index));
}

START_TEST(a_model_in_several_files_loads)
{
    write_split_model("\"2.safetensors\"");
    talweg_checkpoint *file = open_checkpoint(NAMES(INDEX, "model", "model/")[_i]);
    talweg_optimizer *opt = new_model("sgd", NAMES("a", "b", "c"));
    OK(talweg_load_weights(opt, file, false));
    for (size_t i = 0; i < 3; i++)
        ASSERT_ROLE(talweg_tensor_at(opt, i), "param", FLOATS(1, 2, 3, 4, 5, 6) + 2 * i, 0);
    REFUSED(talweg_load_from(opt, file), TALWEG_BAD_FILE, "talweg_load_weights");
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_folder_offers_its_one_file)
{
    talweg_checkpoint_close(open_published());
    ck_assert_int_eq(rename(RUN, "model.safetensors"), 0);
    talweg_checkpoint *file = open_checkpoint(".");
    ck_assert_str_eq(talweg_checkpoint_tensor_at(file, 0), "a");
    talweg_checkpoint_close(file);
}
END_TEST

START_TEST(a_folder_with_a_file_and_an_index_is_refused)
{
    talweg_checkpoint *file = open_published();
    talweg_checkpoint_close(file);
    ck_assert_int_eq(rename(RUN, "model.safetensors"), 0);
    write_bytes("model.safetensors.index.json", "{}", 2);
    REFUSED(talweg_checkpoint_open(&file, "."), TALWEG_IO_ERROR,
            "both model.safetensors and model.safetensors.index.json");
}
END_TEST

static const struct {
    const char *part, *words;
    talweg_status status;
} bad_parts[] = {
    {"\"../blob\"", "inside its own folder", TALWEG_BAD_FILE},
    {"\"x/../../blob\"", "inside its own folder", TALWEG_BAD_FILE},
    {"\"/blob\"", "inside its own folder", TALWEG_BAD_FILE},
    {"\"1.safetensors\"", "1.safetensors: it lacks tensor \"a\"", TALWEG_BAD_FILE},
    {"\"3.safetensors\"", "3.safetensors: cannot open", TALWEG_IO_ERROR},
    {"7", "names no file for tensor \"a\"", TALWEG_BAD_FILE},
    {"", "not a JSON object", TALWEG_BAD_FILE},
};

START_TEST(a_wrong_index_is_refused)
{
    write_split_model(bad_parts[_i].part);
    talweg_checkpoint *file;
    REFUSED(talweg_checkpoint_open(&file, "model"), bad_parts[_i].status, bad_parts[_i].words);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_folder_case(suite, "weights", "");
    tcase_add_loop_test(tests, every_float_dtype_loads_and_the_state_stays, 0, 2);
    tcase_add_loop_test(tests, doubles_are_rounded, 0, 2);
    tcase_add_loop_test(tests, weights_that_are_not_finite_change_nothing, 0, 4);
    tcase_add_loop_test(tests, a_model_in_several_files_loads, 0, 3);
    tcase_add_test(tests, a_folder_offers_its_one_file);
    tcase_add_test(tests, a_folder_with_a_file_and_an_index_is_refused);
    tcase_add_loop_test(tests, a_wrong_index_is_refused, 0, COUNT(bad_parts));
    tcase_add_test(tests, missing_and_unused_names_are_reported);
    tcase_add_test(tests, weights_that_do_not_fit_change_nothing);
    tcase_add_test(tests, a_checkpoint_offers_its_iterate_to_any_rule);
}
