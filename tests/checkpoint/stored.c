/* Narrow state on its way out of an optimizer and back: as bytes, and through a file. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/runs.h"

enum {
    LENGTH = 1061 /* odd, and with a last block that is not full */
};

static const struct {
    const char *spec, *format, *nonnegative_format;
    size_t code_bytes, side_bytes;
} kinds[] = {
    {"adam state_dtype=q4", "q4", "q4_nonnegative", 531, 134},
    {"adam state_dtype=q8", "q8", "q8_nonnegative", 1061, 134},
    {"adam state_dtype=bf16", "bf16", "bf16", 2122, 0},
    {"adam", "f32", "f32", 4244, 0},
};

static const char *const moments[] = {"exp_avg", "exp_avg_sq"};

static single new_trained(const char *spec)
{
    const single run = new_single(spec, NULL, LENGTH);
    randomise(run.opt, "param", 0);
    train(run.opt, 1, 3);
    return run;
}

/* The test frees its codes, which the side data follows. */
static talweg_stored stored_of(talweg_tensor *tensor, const char *role)
{
    talweg_stored stored;
    OK(talweg_describe_stored(&stored, tensor, role));
    stored.codes = calloc(stored.code_bytes + stored.side_bytes + 2, 1);
    stored.side = (uint16_t *)stored.codes + (stored.code_bytes + 1) / 2;
    OK(talweg_read_stored(tensor, role, &stored));
    return stored;
}

static void copy_stored(talweg_tensor *to, talweg_tensor *from, const char *role)
{
    const talweg_stored stored = stored_of(from, role);
    OK(talweg_write_stored(to, role, &stored));
    free(stored.codes);
}

static void assert_same_bytes(talweg_tensor *actual, talweg_tensor *expected, const char *role)
{
    const talweg_stored a = stored_of(actual, role), b = stored_of(expected, role);
    ck_assert_mem_eq(a.codes, b.codes, a.code_bytes);
    ck_assert_mem_eq(a.side, b.side, a.side_bytes);
    free(a.codes);
    free(b.codes);
}

START_TEST(state_keeps_its_size_and_a_run_goes_on_from_its_bytes)
{
    const single saved = new_trained(kinds[_i].spec);
    const single resumed = new_single(kinds[_i].spec, NULL, LENGTH);
    copy_stored(resumed.w, saved.w, "param");
    for (size_t k = 0; k < COUNT(moments); k++) {
        const talweg_stored stored = stored_of(saved.w, moments[k]);
        ck_assert_str_eq(stored.format, k ? kinds[_i].nonnegative_format : kinds[_i].format);
        ck_assert_uint_eq(stored.code_bytes, kinds[_i].code_bytes);
        ck_assert_uint_eq(stored.side_bytes, kinds[_i].side_bytes);
        float values[LENGTH];
        OK(talweg_decode(values, &stored));
        ASSERT_ROLE(saved.w, moments[k], values, 0);
        OK(talweg_write_stored(resumed.w, moments[k], &stored));
        free(stored.codes);
    }
    OK(talweg_set_steps(resumed.w, 3));
    train(saved.opt, 4, 6);
    train(resumed.opt, 4, 6);
    for (size_t i = 0; talweg_role_at(saved.w, i); i++)
        assert_same_bytes(resumed.w, saved.w, talweg_role_at(saved.w, i));
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(resumed.opt);
}
END_TEST

/* Every level of q4 is one of the other formats' too. */
START_TEST(q4_goes_through_any_format_unchanged_by_file_and_by_bytes)
{
    const single saved = new_trained(kinds[0].spec);
    for (int by_file = 0; by_file < 2; by_file++) {
        const single other = new_single(kinds[_i].spec, NULL, LENGTH);
        const single back = new_single(kinds[0].spec, NULL, LENGTH);
        const single way[] = {saved, other, back};
        for (size_t stop = 1; stop < COUNT(way); stop++) {
            if (by_file) {
                OK(talweg_save(way[stop - 1].opt, RUN));
                OK(talweg_load(way[stop].opt, RUN));
            }
            for (size_t k = 0; k < COUNT(moments); k++) {
                if (!by_file)
                    copy_stored(way[stop].w, way[stop - 1].w, moments[k]);
                float *expected = read_role(saved.w, moments[k]);
                ASSERT_ROLE(way[stop].w, moments[k], expected, 0);
                free(expected);
            }
        }
        for (size_t k = 0; k < COUNT(moments); k++)
            assert_same_bytes(back.w, saved.w, moments[k]);
        talweg_optimizer_destroy(other.opt);
        talweg_optimizer_destroy(back.opt);
    }
    talweg_optimizer_destroy(saved.opt);
}
END_TEST

/* Worked out by hand from docs/checkpoint-format.md. 1 has the bits 254 << 22, and 1016 << 20. */
START_TEST(codes_mean_what_the_manual_says)
{
    uint8_t codes[] = {0xF1, 0x02, 0x09};
    float values[5];
    OK(talweg_decode(values, &(talweg_stored){"q4", 5, codes, (uint16_t[]){253}, 3, 2}));
    ASSERT_SAME_BITS(values, FLOATS(1, -8, 1.5F, 0, -1), 5);
    OK(talweg_decode(values,
                     &(talweg_stored){"q4_nonnegative", 5, codes, (uint16_t[]){253}, 3, 2}));
    ASSERT_SAME_BITS(values, FLOATS(1, 128, 1.5F, 0, 16), 5);
    OK(talweg_decode(values, &(talweg_stored){"q8", 3, codes, (uint16_t[]){1015}, 3, 2}));
    ASSERT_SAME_BITS(values, FLOATS(-0x1p14F, 1.125F, 2), 3);

    const single run = new_single(kinds[0].spec, NULL, 5);
    write_role(run.w, "param", FLOATS(0, 0, 0, 0, 0));
    write_role(run.w, "exp_avg", FLOATS(0.6F, -8.5F, 1.6F, 0.3F, -1));
    OK(talweg_save(run.opt, RUN));
    const bytes file = read_bytes(RUN);
    ck_assert_ptr_nonnull(strstr(file.data + 8, "\"talweg/q4/exp_avg/w\":{\"dtype\":\"I16\""));
    /* The narrowest arrays come last: each moment's side data, and then each one's codes. */
    ck_assert_mem_eq(file.data + file.size - 10, "\xFD\0\0\0\xF1\x02\x09\0\0\0", 10);
    free(file.data);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(wrong_bytes_are_refused_and_change_nothing)
{
    const single run = new_single(kinds[0].spec, NULL, 2);
    write_role(run.w, "exp_avg", FLOATS(1, 2));
    uint8_t code = 0x71;
    uint16_t side = 503; /* its top code is infinity */
    const struct {
        talweg_stored stored;
        const char *message;
    } mistakes[] = {
        {{"q4", 2, &code, &side, 1, 2}, "element 1 of \"exp_avg\" is damaged"},
        {{"q5", 2, &code, &side, 1, 2}, "\"q5\" is no format"},
        {{"q8", 2, &code, &side, 1, 2}, "2 values in q8 cannot be 1 bytes"},
        {{"q4", 2, &code, &side, 1, 0}, "and 0 of side data"},
        {{"q4", 1, &code, &side, 1, 2}, "has 2 values, but the count is 1"},
        {{"q4", 2, &code, NULL, 1, 2}, "side is NULL"},
        {{NULL, 2, &code, &side, 1, 2}, "format is NULL"},
    };
    for (size_t i = 0; i < COUNT(mistakes); i++)
        REFUSED(talweg_write_stored(run.w, "exp_avg", &mistakes[i].stored), TALWEG_INVALID,
                mistakes[i].message);
    REFUSED(talweg_read_stored(run.w, "exp_avg_sq", &mistakes[0].stored), TALWEG_INVALID,
            "is stored in q4_nonnegative, not q4");
    REFUSED(talweg_read_stored(run.w, "velocity", &mistakes[0].stored), TALWEG_INVALID, "no role");
    REFUSED(talweg_decode(NULL, &mistakes[0].stored), TALWEG_INVALID, "values is NULL");
    ASSERT_ROLE(run.w, "exp_avg", FLOATS(1, 2), 0);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_folder_case(suite, "stored", "");
    tcase_add_loop_test(tests, state_keeps_its_size_and_a_run_goes_on_from_its_bytes, 0,
                        COUNT(kinds));
    tcase_add_loop_test(tests, q4_goes_through_any_format_unchanged_by_file_and_by_bytes, 0,
                        COUNT(kinds));
    tcase_add_test(tests, codes_mean_what_the_manual_says);
    tcase_add_test(tests, wrong_bytes_are_refused_and_change_nothing);
}
