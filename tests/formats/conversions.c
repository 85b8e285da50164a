/* All 65,536 patterns of bf16 and f16, through the host's conversions and the device's. */
#include <float.h>
#include <math.h>

#include "formats/narrow.h"

static uint16_t every_pattern[PATTERNS], patterns[PATTERNS];
static float values[PATTERNS];

/* The places between two neighbours that decide a rounding: on one, and around their middle. */
static const float shares[] = {0, 0.5F - 0x1p-12F, 0.5F, 0.5F + 0x1p-12F};

static single new_table(format f, const char *options)
{
    for (unsigned p = 0; p < PATTERNS; p++)
        every_pattern[p] = p;
    return new_narrow(f, options, PATTERNS);
}

/* To the next value away from zero, or 0 where that is not finite. */
static float gap_at(format f, unsigned p)
{
    return p % SIGN + 1 < f.infinity ? value_of(f, p + 1) - value_of(f, p) : 0;
}

/* A device may take what is below 2^-126 for 0, so bf16's least values stay where they are. */
static float device_gap_at(format f, unsigned p)
{
    return fabsf(gap_at(f, p)) < 2 * 2 * FLT_MIN ? 0 : gap_at(f, p);
}

static bool is_same(float actual, float expected)
{
    return isnan(expected) ? isnan(actual)
                           : actual == expected && !signbit(actual) == !signbit(expected);
}

static bool is_same_on_device(float actual, float expected)
{
    return is_same(actual, expected) || (actual == 0 && fabsf(expected) < FLT_MIN);
}

static void expect(bool holds, format f, unsigned p, float actual)
{
    if (!holds)
        ck_abort_msg("%s: pattern 0x%04x, which is %a, gave %a", f.name, p, value_of(f, p), actual);
}

START_TEST(the_host_widens_every_pattern_and_narrows_to_the_nearest_even)
{
    const format f = formats[_i];
    const single model = new_table(f, "");
    write_patterns(model.w, "grad", every_pattern);
    OK(talweg_read(model.w, "grad", values, PATTERNS));
    for (unsigned p = 0; p < PATTERNS; p++)
        expect(is_same(values[p], value_of(f, p)), f, p, values[p]);

    for (size_t k = 0; k < COUNT(shares); k++) {
        for (unsigned p = 0; p < PATTERNS; p++)
            values[p] = value_of(f, p) + shares[k] * gap_at(f, p);
        write_role(model.w, "grad", values);
        read_patterns(patterns, model.w, "grad");
        for (unsigned p = 0; p < PATTERNS; p++) {
            const bool up = gap_at(f, p) != 0 && (shares[k] == 0.5F ? p % 2 : shares[k] > 0.5F);
            const float actual = value_of(f, patterns[p]);
            expect(is_same(actual, value_of(f, p + up)), f, p, actual);
        }
    }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* Starts each parameter at its own pattern, and moves it `share` of the way to the next. */
static void move_every_pattern(single model, format f, float share)
{
    fill_role(model.w, "param", 0);
    write_patterns(model.w, "param", every_pattern);
    for (unsigned p = 0; p < PATTERNS; p++)
        values[p] = -device_gap_at(f, p);
    OK(talweg_set(model.opt, NULL, "lr", share));
    step_with(model, values);
    read_patterns(patterns, model.w, "param");
}

START_TEST(the_device_widens_every_pattern_and_narrows_to_the_nearest)
{
    const format f = formats[_i];
    const single model = new_table(f, "");
    write_patterns(model.w, "grad", every_pattern);
    OK(talweg_step(model.opt));
    ck_assert_uint_eq(stats_of(model.opt).held_back, 2 * (SIGN - f.infinity));
    OK(talweg_read(model.w, "master", values, PATTERNS));
    for (unsigned p = 0; p < PATTERNS; p++)
        expect(is_same_on_device(values[p], p % SIGN < f.infinity ? -value_of(f, p) : 0), f, p,
               values[p]);

    for (size_t k = 0; k < COUNT(shares); k++) {
        move_every_pattern(model, f, shares[k]);
        for (unsigned p = 0; p < PATTERNS; p++) {
            const bool tie_goes_up = _i == BF16 || p % 2;
            const bool up =
                device_gap_at(f, p) != 0 && (shares[k] == 0.5F ? tie_goes_up : shares[k] > 0.5F);
            const float actual = value_of(f, patterns[p]);
            expect(is_same_on_device(actual, value_of(f, p + up)), f, p, actual);
        }
    }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(random_rounding_keeps_every_pattern_and_chooses_between_neighbours)
{
    const format f = formats[_i];
    const single model = new_table(f, "master=none");
    for (size_t k = 0; k < COUNT(shares); k++) {
        move_every_pattern(model, f, shares[k]);
        for (unsigned p = 0; p < PATTERNS; p++) {
            const float actual = value_of(f, patterns[p]);
            const bool may_go_up = shares[k] * device_gap_at(f, p) != 0;
            expect(is_same_on_device(actual, value_of(f, p)) || (may_go_up && patterns[p] == p + 1),
                   f, p, actual);
        }
    }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *all = add_case(suite, "patterns", "");
    tcase_add_loop_test(all, the_host_widens_every_pattern_and_narrows_to_the_nearest_even, 0,
                        FORMATS);
    tcase_add_loop_test(all, the_device_widens_every_pattern_and_narrows_to_the_nearest, 0,
                        FORMATS);
    tcase_add_loop_test(all, random_rounding_keeps_every_pattern_and_chooses_between_neighbours, 0,
                        FORMATS);
}
