/* Removing, resetting and reformatting tensors, unsetting options, and keeping a role. */
#include <math.h>
#include <talweg/host.h>

#include "memory/model.h"

static const char *const specs[] = {
    "adamw lr=0.1 ema=0.5",
    "adamw lr=0.1 state_dtype=q4 param_dtype=bf16",
    "nadam lr=0.1 state_dtype=q8",
    "adagrad lr=0.1 initial_accumulator_value=2",
    "sgd lr=0.1 momentum=0.5 lookahead=1 mean=true",
    "adafactor lr=0.1",
    "lamb lr=0.1",
    "muon lr=0.1",
    "schedule_free_adamw lr=0.1",
};

/* A tensor for each letter of `names`. */
static talweg_optimizer *new_model(const char *spec, const char *names)
{
    talweg_optimizer *opt = new_optimizer(spec);
    for (; *names; names++)
        add_table(opt, (char[]){*names, 0}, SIDE, SIDE, NULL);
    OK(talweg_allocate(opt));
    return opt;
}

/* The values depend on the tensor's name and not on its place. */
static void scramble(talweg_optimizer *opt, const char *role, uint64_t round)
{
    for (size_t i = 0; talweg_tensor_at(opt, i); i++) {
        talweg_tensor *tensor = talweg_tensor_at(opt, i);
        uint64_t seed = 256 * round + (uint8_t)*talweg_tensor_name(tensor);
        float *values = random_floats(&seed, role_size(tensor, role));
        write_role(tensor, role, values);
        free(values);
    }
}

static void run(talweg_optimizer *opt, int first, int last)
{
    for (int step = first; step <= last; step++) {
        scramble(opt, "grad", step);
        OK(talweg_step(opt));
    }
}

static talweg_optimizer *new_run(const char *spec, const char *names)
{
    talweg_optimizer *opt = new_model(spec, names);
    scramble(opt, "param", 0);
    run(opt, 1, 2);
    return opt;
}

static void assert_same_tensor(talweg_optimizer *actual, talweg_optimizer *expected,
                               const char *name)
{
    talweg_tensor *model = tensor_named(expected, name);
    for (size_t i = 0; talweg_role_at(model, i); i++)
        assert_same_role(actual, expected, name, talweg_role_at(model, i));
    ck_assert_uint_eq(steps_of(tensor_named(actual, name)), steps_of(model));
}

static void remove_named(talweg_optimizer *opt, const char *name)
{
    OK(talweg_remove_tensors((talweg_tensor *[]){tensor_named(opt, name)}, 1));
}

static talweg_view view_of(talweg_tensor *tensor, const char *role)
{
    talweg_view view;
    OK(talweg_get_view(&view, tensor, role));
    return view;
}

static void assert_lies_at(talweg_tensor *tensor, const char *role, talweg_view view)
{
    ck_assert_ptr_eq(view_of(tensor, role).buffer, view.buffer);
    ck_assert_uint_eq(view_of(tensor, role).offset, view.offset);
}

START_TEST(the_others_go_on_as_if_the_removed_had_never_been)
{
    talweg_optimizer *opt = new_run(specs[_i], "abcd"), *twin = new_run(specs[_i], "bd");
    talweg_tensor *late = add_table(opt, "e", SIDE, SIDE, NULL);
    OK(talweg_remove_tensors(
        (talweg_tensor *[]){tensor_named(opt, "c"), late, tensor_named(opt, "a")}, 3));
    ck_assert_str_eq(talweg_tensor_name(talweg_tensor_at(opt, 0)), "b");
    ck_assert_ptr_eq(talweg_tensor_at(opt, 1), tensor_named(opt, "d"));
    ck_assert_ptr_null(talweg_tensor_at(opt, 2));
    REFUSED(talweg_find_tensor(&late, opt, "a"), TALWEG_INVALID, "no tensor");
    ck_assert_uint_eq(memory_of(opt, NULL), memory_of(twin, NULL));
    run(opt, 3, 4);
    run(twin, 3, 4);
    assert_same_run(opt, twin);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(twin);
}
END_TEST

START_TEST(a_view_keeps_its_place_and_the_gap_beside_it_is_never_written)
{
    talweg_optimizer *opt = new_run("adam", "ab");
    talweg_tensor *b = tensor_named(opt, "b");
    const talweg_view view = view_of(b, "exp_avg");
    float *before = read_role(tensor_named(opt, "a"), "exp_avg"), after[ELEMENTS];
    remove_named(opt, "a");
    ck_assert_uint_eq(memory_of(opt, "param"), FLOAT_ROLE);
    add_table(opt, "a", SIDE, SIDE, NULL);
    OK(talweg_allocate(opt));
    run(opt, 3, 4);
    assert_lies_at(b, "exp_avg", view);
    read_buffer(after, view.buffer, sizeof after);
    ASSERT_SAME_BITS(after, before, ELEMENTS);
    free(before);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_run_goes_on_after_every_tensor_was_replaced)
{
    talweg_optimizer *opt = new_run("sgd lr=0.5 ema=0.5", "ab");
    OK(talweg_configure(opt, NULL, "ema=off"));
    remove_named(opt, "a");
    remove_named(opt, "b");
    ck_assert_uint_eq(memory_of(opt, "param"), 0);
    OK(talweg_step(opt));
    OK(talweg_configure(opt, NULL, "grad_dtype=bf16"));
    talweg_tensor *a = add_vector(opt, "a", 3, NULL);
    OK(talweg_allocate(opt));
    fill_role(a, "grad", 2);
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(a, "param", -1, 0);
    ck_assert_uint_eq(role_size(a, "average"), 3);
    ck_assert_uint_eq(steps_of(a), 1);
    ck_assert_uint_eq(stats_of(opt).step, 4);
    talweg_optimizer_destroy(opt);
}
END_TEST

/* The third tensor brings spare room, which outlasts a removal, whether or not the rest may move.
 */
START_TEST(late_tensors_go_on_as_if_they_had_come_together)
{
    const char *spec = specs[_i / 2], *late = "cdefghijklm";
    talweg_optimizer *opt = new_model(spec, "a"), *twin = new_model(spec, "abcefghijklm");
    add_table(opt, "b", SIDE, SIDE, NULL);
    OK(talweg_allocate(opt));
    for (const char *name = late; *name; name++) {
        talweg_tensor *tensor = add_table(opt, (char[]){*name, 0}, SIDE, SIDE, NULL);
        const uint64_t foreseen = memory_of(opt, NULL);
        OK(talweg_allocate(opt));
        ck_assert_uint_eq(memory_of(opt, NULL), foreseen);
        if (_i % 2)
            view_of(tensor, "param");
        if (*name == 'e')
            remove_named(opt, "d");
    }
    /* Banks for 1, 1, 7 and 25 tensors. The removed one leaves a gap only beside a view. */
    const uint64_t size = memory_of(twin, "param") / 12;
    ck_assert_uint_eq(memory_of(opt, "param"), (1 + 1 + 6 + _i % 2 + 25) * size);
    scramble(opt, "param", 0);
    scramble(twin, "param", 0);
    run(opt, 1, 2);
    run(twin, 1, 2);
    assert_same_run(opt, twin);
    OK(talweg_release_views(opt));
    ck_assert_uint_eq(memory_of(opt, "param"), memory_of(twin, "param"));
    run(opt, 3, 3);
    run(twin, 3, 3);
    assert_same_run(opt, twin);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(twin);
}
END_TEST

/* A buffer has no state, but many tiles all the same. */
START_TEST(large_buffers_can_come_one_at_a_time)
{
    talweg_optimizer *opt = new_optimizer("sgd");
    for (char name[] = "a"; *name <= 'h'; ++*name) {
        talweg_tensor *buffer;
        OK(talweg_add_buffer(&buffer, opt, name, 1, (size_t[]){1 << 19}, NULL));
        OK(talweg_allocate(opt));
        fill_role(buffer, "param", *name);
    }
    OK(talweg_step(opt));
    for (char name[] = "a"; *name <= 'h'; ++*name)
        ASSERT_ROLE_IS(tensor_named(opt, name), "param", *name, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_report_names_the_right_tensor_after_a_removal)
{
    talweg_optimizer *opt = new_model("sgd", "abc");
    fill_role(tensor_named(opt, "b"), "grad", NAN);
    OK(talweg_step(opt));
    remove_named(opt, "a");
    REFUSED(talweg_wait(opt), TALWEG_NONFINITE, "tensor \"b\"");
    OK(talweg_step(opt));
    remove_named(opt, "b");
    REFUSED(talweg_wait(opt), TALWEG_NONFINITE, "tensor \"(removed)\"");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_refused_removal_changes_nothing)
{
    talweg_optimizer *opt = new_run("sgd ema=0.5", "ab"), *twin = new_run("sgd ema=0.5", "ab");
    talweg_tensor *a = tensor_named(opt, "a");
    REFUSED(talweg_remove_tensors((talweg_tensor *[]){a, a}, 2), TALWEG_INVALID, "twice");
    REFUSED(talweg_remove_tensors((talweg_tensor *[]){a, NULL}, 2), TALWEG_INVALID, "tensors[1]");
    REFUSED(talweg_remove_tensors((talweg_tensor *[]){a, tensor_named(twin, "b")}, 2),
            TALWEG_INVALID, "another optimizer");
    OK(talweg_swap_in_average(opt));
    REFUSED(talweg_remove_tensors(&a, 1), TALWEG_INVALID, "swapped in");
    REFUSED(talweg_reset_tensor(a), TALWEG_INVALID, "swapped in");
    REFUSED(talweg_reformat(a, "grad_dtype=f16"), TALWEG_INVALID, "swapped in");
    OK(talweg_swap_out_average(opt));
    assert_same_run(opt, twin);

    float weights[ELEMENTS] = {0};
    talweg_loan *loan;
    OK(talweg_lend(&loan, opt, &(talweg_host_tensor){a, weights}, 1));
    REFUSED(talweg_remove_tensors(&a, 1), TALWEG_INVALID, "talweg_reclaim");
    OK(talweg_reclaim(loan));
    OK(talweg_remove_tensors(&a, 1));
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(twin);
}
END_TEST

START_TEST(later_groups_keep_their_options_when_one_is_removed)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1");
    OK(talweg_add_group(opt, "first", "lr=2"));
    OK(talweg_add_group(opt, "second", "lr=4"));
    add_vector(opt, "a", 3, "first");
    talweg_tensor *b = add_vector(opt, "b", 3, "second");
    OK(talweg_allocate(opt));
    fill_role(b, "grad", 1);
    REFUSED(talweg_remove_group(opt, "default"), TALWEG_INVALID, "every optimizer");
    REFUSED(talweg_remove_group(opt, "first"), TALWEG_INVALID, "its tensors");
    remove_named(opt, "a");
    OK(talweg_step(opt));
    OK(talweg_stats_request(opt));
    OK(talweg_remove_group(opt, "first"));
    OK(talweg_add_group(opt, "first", "lr=8"));
    talweg_stats stats;
    OK(talweg_stats_read(&stats, opt, "second"));
    ck_assert_double_eq(stats.lr, 4);
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(b, "param", -8, 0);
    ck_assert_str_eq(talweg_tensor_group(b), "second");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_reset_tensor_steps_as_a_new_one_with_its_weights)
{
    talweg_optimizer *opt = new_run(specs[_i], "abc"), *twin = new_run(specs[_i], "abc");
    talweg_optimizer *fresh = new_model(specs[_i], "b");
    float *weights =
        read_role(tensor_named(opt, "b"), strstr(specs[_i], "bf16") ? "master" : "param");
    write_role(tensor_named(fresh, "b"), "param", weights);
    OK(talweg_reset_tensor(tensor_named(opt, "b")));
    /* Stochastic rounding draws its bits from the run's count of steps. */
    OK(talweg_stats_write(fresh, &(talweg_stats){.step = 2}));
    run(opt, 3, 4);
    run(twin, 3, 4);
    run(fresh, 3, 4);
    assert_same_tensor(opt, fresh, "b");
    assert_same_tensor(opt, twin, "a");
    assert_same_tensor(opt, twin, "c");
    free(weights);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(twin);
    talweg_optimizer_destroy(fresh);
}
END_TEST

START_TEST(a_reset_needs_no_parameters_and_keeps_the_scalars_of_the_run)
{
    talweg_optimizer *opt = new_optimizer("prodigy");
    talweg_tensor *w = add_vector(opt, "w", 3, NULL);
    talweg_tensor *other = add_vector(opt, "other", 3, NULL);
    OK(talweg_bind(w, "param", NULL, 0));
    OK(talweg_allocate(opt));
    OK(talweg_set_steps(other, 7));
    fill_role(w, "d", 0.25F);
    fill_role(w, "exp_avg", 1);
    OK(talweg_set_steps(w, 7));
    OK(talweg_reset_tensor(w));
    ASSERT_ROLE_IS(w, "d", 0.25, 0);
    ASSERT_ROLE_IS(w, "exp_avg", 0, 0);
    ck_assert_uint_eq(steps_of(w), 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(default_unsets_an_option_together_with_other_changes)
{
    talweg_optimizer *opt = new_model("adamw weight_decay=0.5 schedule=cosine total_steps=9", "a");
    REFUSED(talweg_configure(opt, NULL, "total_steps=default lr=0.1"), TALWEG_INVALID,
            "needs total_steps");
    ck_assert_double_eq(option_of(opt, NULL, "total_steps"), 9);
    OK(talweg_configure(opt, NULL,
                        "schedule=default total_steps=default weight_decay=default lr=0.1"));
    ck_assert_double_eq(option_of(opt, NULL, "weight_decay"), 0.01);
    const char *spec;
    OK(talweg_get_spec(&spec, opt, NULL));
    ck_assert_str_eq(spec, "adamw lr=0.1");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_kept_role_outlasts_its_option_until_it_is_freed)
{
    talweg_optimizer *opt = _i ? new_model("sgd", "a") : new_optimizer("sgd");
    OK(talweg_keep_role(opt, NULL, "average"));
    OK(talweg_configure(opt, NULL, "lr=0.5"));
    talweg_tensor *a = _i ? tensor_named(opt, "a") : add_table(opt, "a", SIDE, SIDE, NULL);
    OK(talweg_allocate(opt));
    fill_role(a, "average", 3);
    run(opt, 1, 2);
    OK(talweg_swap_in_average(opt));
    ASSERT_ROLE_IS(a, "param", 3, 0);
    OK(talweg_swap_out_average(opt));
    OK(talweg_free_role(opt, NULL, "average"));
    ck_assert_uint_eq(memory_of(opt, "average"), 0);

    REFUSED(talweg_keep_role(opt, NULL, "exp_avg"), TALWEG_INVALID, "no state \"exp_avg\"");
    REFUSED(talweg_keep_role(opt, NULL, "grad"), TALWEG_INVALID, "no state \"grad\"");
    OK(talweg_add_group(opt, "rows", "sparse=true"));
    REFUSED(talweg_keep_role(opt, "rows", "average"), TALWEG_INVALID, "sparse=true");
    talweg_optimizer_destroy(opt);
}
END_TEST

static const char *const dtypes[] = {"param_dtype=bf16 grad_dtype=f16", "param_dtype=f16",
                                     "grad_dtype=bf16"};

START_TEST(a_tensor_with_dtypes_of_its_own_is_as_in_a_group_with_them)
{
    const char *spec = "adamw lr=0.1 lower_bound=-0.3 upper_bound=0.3";
    talweg_optimizer *opt = new_optimizer(spec), *twin = new_optimizer(spec),
                     *resumed = new_model(spec, "ab");
    OK(talweg_add_group(twin, "narrow", dtypes[_i]));
    add_table(opt, "a", SIDE, SIDE, NULL);
    OK(talweg_reformat(add_table(opt, "b", SIDE, SIDE, NULL), dtypes[_i]));
    add_table(twin, "a", SIDE, SIDE, NULL);
    add_table(twin, "b", SIDE, SIDE, "narrow");
    for (size_t i = 0; i < 2; i++) {
        talweg_optimizer *each = i ? twin : opt;
        OK(talweg_allocate(each));
        scramble(each, "param", 0);
        run(each, 1, 3);
        OK(talweg_export(each, i ? "twin" : "own"));
    }
    assert_same_tensor(opt, twin, "a");
    assert_same_tensor(opt, twin, "b");
    assert_same_file("own", "twin");
    OK(talweg_save(opt, RUN));
    OK(talweg_reformat(tensor_named(resumed, "b"), dtypes[_i]));
    OK(talweg_load(resumed, RUN));
    assert_same_run(resumed, opt);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(twin);
    talweg_optimizer_destroy(resumed);
}
END_TEST

/* A master holds all of fp32, so the run is the one in fp32 whatever the visible dtype. */
START_TEST(a_run_goes_on_bit_for_bit_through_changes_of_dtype)
{
    const char *spec = _i ? "adamw lr=0.1 state_dtype=q8" : "sgd lr=0.1 momentum=0.5 ema=0.5";
    const char *role = _i ? "exp_avg" : "average";
    static const char *const path[] = {"param_dtype=bf16", "param_dtype=f16", "param_dtype=bf16",
                                       "param_dtype=f32"};
    talweg_optimizer *opt = new_run(spec, "abc"), *twin = new_run(spec, "abc");
    talweg_tensor *a = tensor_named(opt, "a"), *b = tensor_named(opt, "b");
    const talweg_view view = view_of(b, role);
    for (int i = 0; i < (int)COUNT(path); i++) {
        OK(talweg_reformat(a, path[i]));
        OK(talweg_reformat(b, path[i]));
        assert_same_role(opt, twin, "b", "grad");
        ck_assert_uint_le(memory_of(opt, "master"), 3 * FLOAT_ROLE);
        run(opt, 3 + i, 3 + i);
        run(twin, 3 + i, 3 + i);
    }
    assert_lies_at(b, role, view);
    assert_same_run(opt, twin);
    OK(talweg_release_views(opt));
    ck_assert_uint_eq(memory_of(opt, "param"), 3 * FLOAT_ROLE);
    ck_assert_uint_eq(memory_of(opt, "master"), 0);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(twin);
}
END_TEST

/* Every bank has tables of its own, so their bytes tell how many banks there are. */
START_TEST(tensors_that_are_converted_one_by_one_end_up_in_one_bank)
{
    const char *spec = _i ? "sgd lr=0.1" : "sgd lr=0.1 momentum=0.5";
    talweg_optimizer *opt = new_run(spec, "abcd"), *twin = new_run(spec, "abcd");
    for (const char *name = "cadb"; *name; name++)
        OK(talweg_reformat(tensor_named(opt, (char[]){*name, 0}), "param_dtype=bf16"));
    ck_assert_uint_eq(memory_of(opt, "tables"), memory_of(twin, "tables"));
    ck_assert_uint_eq(memory_of(opt, NULL), memory_of(twin, NULL));
    run(opt, 3, 4);
    run(twin, 3, 4);
    for (const char *name = "abcd"; *name; name++) {
        float *actual = read_role(tensor_named(opt, (char[]){*name, 0}), "master");
        float *expected = read_role(tensor_named(twin, (char[]){*name, 0}), "param");
        ASSERT_SAME_BITS(actual, expected, ELEMENTS);
        free(actual);
        free(expected);
    }
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(twin);
}
END_TEST

START_TEST(values_are_converted_and_a_bound_role_waits_for_a_new_buffer)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 master=none");
    talweg_tensor *own = add_vector(opt, "own", 2, NULL),
                  *bound = add_vector(opt, "bound", 2, NULL);
    cl_mem wide = new_buffer(FLOATS(1, 2), 8), narrow = new_buffer((uint16_t[]){0x4040, 0x4080}, 4);
    OK(talweg_bind(bound, "param", wide, 0));
    OK(talweg_allocate(opt));
    write_role(own, "param", FLOATS(1 + 0x1p-10F, 1e5F));
    write_role(own, "grad", FLOATS(0.5F + 0x1p-12F, 0));
    REFUSED(talweg_reformat(own, "param_dtype=f16"), TALWEG_INVALID, "cannot hold");
    REFUSED(talweg_reformat(own, "state_dtype=q8"), TALWEG_INVALID, "unknown option");
    ASSERT_ROLE(own, "param", FLOATS(1 + 0x1p-10F, 1e5F), 0);
    OK(talweg_reformat(own, "param_dtype=bf16 grad_dtype=bf16"));
    ASSERT_ROLE(own, "param", FLOATS(1, 99840), 0);
    ASSERT_ROLE(own, "grad", FLOATS(0.5F, 0), 0);

    fill_role(bound, "grad", 1);
    OK(talweg_reformat(bound, "param_dtype=bf16"));
    REFUSED(talweg_step(opt), TALWEG_INVALID, "no buffer for \"param\"");
    OK(talweg_bind(bound, "param", narrow, 0));
    OK(talweg_step(opt));
    ASSERT_ROLE(bound, "param", FLOATS(2, 3), 0);
    ck_assert_uint_eq(memory_of(opt, "master"), 0);
    talweg_optimizer_destroy(opt);
    clReleaseMemObject(wide);
    clReleaseMemObject(narrow);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *all = add_folder_case(suite, "all", "");
    tcase_add_loop_test(all, the_others_go_on_as_if_the_removed_had_never_been, 0, COUNT(specs));
    tcase_add_test(all, a_view_keeps_its_place_and_the_gap_beside_it_is_never_written);
    tcase_add_test(all, a_run_goes_on_after_every_tensor_was_replaced);
    tcase_add_loop_test(all, late_tensors_go_on_as_if_they_had_come_together, 0, 2 * COUNT(specs));
    tcase_add_test(all, large_buffers_can_come_one_at_a_time);
    tcase_add_test(all, a_report_names_the_right_tensor_after_a_removal);
    tcase_add_test(all, a_refused_removal_changes_nothing);
    tcase_add_test(all, later_groups_keep_their_options_when_one_is_removed);
    tcase_add_loop_test(all, a_reset_tensor_steps_as_a_new_one_with_its_weights, 0, COUNT(specs));
    tcase_add_test(all, a_reset_needs_no_parameters_and_keeps_the_scalars_of_the_run);
    tcase_add_test(all, default_unsets_an_option_together_with_other_changes);
    tcase_add_loop_test(all, a_kept_role_outlasts_its_option_until_it_is_freed, 0, 2);
    tcase_add_loop_test(all, a_tensor_with_dtypes_of_its_own_is_as_in_a_group_with_them, 0,
                        COUNT(dtypes));
    tcase_add_loop_test(all, a_run_goes_on_bit_for_bit_through_changes_of_dtype, 0, 2);
    tcase_add_loop_test(all, tensors_that_are_converted_one_by_one_end_up_in_one_bank, 0, 2);
    tcase_add_test(all, values_are_converted_and_a_bound_role_waits_for_a_new_buffer);
}
