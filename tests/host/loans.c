/* Host memory on loan. The index of a loop test says whether it is used in place or copied. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <talweg/host.h>
#include <talweg/shard.h>

#include "checkpoint/runs.h"

enum {
    SIZE = 37, /* whole vectors and a tail */
    MAX_SHIFT = 64,
    ROWS = 3,
    TABLE_ROWS = 100
};

static talweg_tensor *add(talweg_optimizer *opt, const char *name, size_t count, bool in_place)
{
    talweg_tensor *tensor = add_vector(opt, name, count, NULL);
    if (in_place) {
        OK(talweg_bind(tensor, "param", NULL, 0));
        OK(talweg_bind(tensor, "grad", NULL, 0));
    }
    return tensor;
}

static single new_model(const char *spec, size_t count, bool in_place)
{
    talweg_optimizer *opt = new_optimizer(spec);
    talweg_tensor *w = add(opt, "w", count, in_place);
    OK(talweg_allocate(opt));
    return (single){opt, w};
}

static void on_loan(talweg_status (*call)(talweg_optimizer *), talweg_optimizer *opt,
                    const talweg_host_tensor *tensors, size_t count)
{
    talweg_loan *loan;
    OK(talweg_lend(&loan, opt, tensors, count));
    OK(call(opt));
    OK(talweg_reclaim(loan));
}

START_TEST(a_step_updates_memory_at_any_address_and_nothing_around_it)
{
    const single model = new_model("sgd lr=0.5", SIZE, _i);
    float before[3 * SIZE], after[3 * SIZE];
    for (size_t i = 0; i < COUNT(before); i++)
        before[i] = after[i] = (float)i;
    for (size_t i = 1; i <= SIZE; i++)
        after[i] -= before[i + SIZE] / 2;
    for (size_t shift = 0; shift < MAX_SHIFT; shift++) {
        char memory[MAX_SHIFT + sizeof before];
        memcpy(memory + shift, before, sizeof before);
        char *param = memory + shift + sizeof(float), *grad = param + SIZE * sizeof(float);
        on_loan(talweg_step, model.opt, &(talweg_host_tensor){model.w, param, grad}, 1);
        ck_assert_mem_eq(memory + shift, after, sizeof after);
    }
    talweg_optimizer_destroy(model.opt);
}

START_TEST(a_promised_role_takes_no_device_memory_and_ends_with_the_loan)
{
    const single model = new_model("sgd lr=0.5", 1, true);
    float param = 1, grad = 2;
    on_loan(talweg_step, model.opt, &(talweg_host_tensor){model.w, &param, &grad}, 1);
    uint64_t size;
    OK(talweg_memory(&size, model.opt, "param"));
    ck_assert_uint_eq(size, 0);
    REFUSED(talweg_step(model.opt), TALWEG_INVALID, "no buffer for \"param\"");
    talweg_optimizer_destroy(model.opt);
}

START_TEST(zeroed_gradients_come_back)
{
    const single model = new_model("sgd lr=0.5 zero_grad=true", 2, _i);
    float param[] = {1, 2}, grad[] = {2, 8};
    on_loan(talweg_step, model.opt, &(talweg_host_tensor){model.w, param, grad}, 1);
    ASSERT_SAME_BITS(param, FLOATS(0, -2), 2);
    ASSERT_SAME_BITS(grad, FLOATS(0, 0), 2);
    talweg_optimizer_destroy(model.opt);
}

START_TEST(gradients_that_a_call_has_zeroed_come_back)
{
    const single model = new_model("sgd", 1, _i);
    float param = 1, grad = 2;
    on_loan(talweg_zero_grad, model.opt, &(talweg_host_tensor){model.w, &param, &grad}, 1);
    ck_assert_float_eq(grad, 0);
    talweg_optimizer_destroy(model.opt);
}

START_TEST(no_step_takes_the_gradient_of_an_earlier_loan)
{
    const single model = new_model("sgd lr=0.5", 1, _i);
    float param = 4, grad = 2;
    OK(talweg_step_host(model.opt, &(talweg_host_tensor){model.w, &param, &grad}, 1));
    talweg_loan *loan;
    OK(talweg_lend(&loan, model.opt, &(talweg_host_tensor){model.w, &param}, 1));
    OK(talweg_step(model.opt));
    REFUSED(talweg_step(model.opt), TALWEG_INVALID, "no buffer for \"grad\"");
    OK(talweg_reclaim(loan));
    ck_assert_float_eq(param, 3);
    talweg_optimizer_destroy(model.opt);
}

START_TEST(gradients_may_share_memory_with_each_other_and_with_parameters)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    talweg_tensor *a = add(opt, "a", 2, _i), *b = add(opt, "b", 2, _i);
    OK(talweg_allocate(opt));
    float x[] = {2, 4, 6, 8};
    const talweg_host_tensor both[] = {{a, x, x}, {b, x + 2, x}};
    on_loan(talweg_step, opt, both, 2);
    ASSERT_SAME_BITS(x, FLOATS(1, 2, 5, 6), 4);

    talweg_loan *loan;
    OK(talweg_set(opt, NULL, "zero_grad", true));
    REFUSED(talweg_lend(&loan, opt, both, 2), TALWEG_INVALID, "overlaps");
    talweg_optimizer_destroy(opt);
}

START_TEST(a_tensor_without_a_gradient_rests_only_during_the_loan)
{
    const single model = new_model("sgd lr=0.5 weight_decay=1", 1, _i);
    float param = 4, grad = 2;
    on_loan(talweg_step, model.opt, &(talweg_host_tensor){model.w, &param}, 1);
    ck_assert_float_eq(param, 4);
    ck_assert_uint_eq(steps_of(model.w), 0);
    on_loan(talweg_wait, model.opt, &(talweg_host_tensor){model.w, &param}, 1);
    on_loan(talweg_step, model.opt, &(talweg_host_tensor){model.w, &param, &grad}, 1);
    ck_assert_float_eq(param, 1);
    talweg_optimizer_destroy(model.opt);
}

START_TEST(the_average_stays_swapped_in_between_loans)
{
    const single model = new_model("sgd lr=0.5 mean=true", 1, _i);
    float param = 4, grad = 2;
    const talweg_host_tensor lent = {model.w, &param, &grad};
    on_loan(talweg_step, model.opt, &lent, 1);
    on_loan(talweg_step, model.opt, &lent, 1);
    on_loan(talweg_swap_in_average, model.opt, &lent, 1);
    ck_assert_float_eq(param, 2.5F);
    on_loan(talweg_swap_out_average, model.opt, &lent, 1);
    ck_assert_float_eq(param, 2);

    on_loan(talweg_swap_in_average, model.opt, &lent, 1);
    talweg_optimizer_destroy(model.opt);
    ck_assert_float_eq(param, 2.5F);
}

START_TEST(a_swap_without_the_loan_is_refused_and_loses_nothing)
{
    const single model = new_model("sgd lr=0.5 mean=true", 1, _i);
    float param = 4, grad = 2;
    const talweg_host_tensor lent = {model.w, &param, &grad};
    on_loan(talweg_step, model.opt, &lent, 1);
    on_loan(talweg_step, model.opt, &lent, 1);
    REFUSED(talweg_swap_in_average(model.opt), TALWEG_INVALID,
            _i ? "no buffer for \"param\"" : "lend them");
    on_loan(talweg_swap_in_average, model.opt, &lent, 1);
    REFUSED(talweg_swap_out_average(model.opt), TALWEG_INVALID, "\"w\" was on loan");
    on_loan(talweg_swap_out_average, model.opt, &lent, 1);
    ck_assert_float_eq(param, 2);
    talweg_optimizer_destroy(model.opt);
}

static talweg_status save(talweg_optimizer *opt)
{
    return talweg_save(opt, RUN);
}

static talweg_status load(talweg_optimizer *opt)
{
    return talweg_load(opt, RUN);
}

START_TEST(between_loans_nothing_uses_the_parameters)
{
    const single model = new_model("sgd lr=0.5", 1, _i);
    float param = 4, grad = 2;
    const talweg_host_tensor lent = {model.w, &param, &grad};
    on_loan(save, model.opt, &lent, 1);
    OK(talweg_step_host(model.opt, &lent, 1));
    param = 9;
    float value = 0;
    REFUSED(talweg_step(model.opt), TALWEG_INVALID, "param");
    REFUSED(talweg_ascend(model.opt, 1), TALWEG_INVALID, "param");
    REFUSED(save(model.opt), TALWEG_INVALID, "param");
    REFUSED(load(model.opt), TALWEG_INVALID, "param");
    REFUSED(talweg_read(model.w, "param", &value, 1), TALWEG_INVALID, "param");
    REFUSED(talweg_write(model.w, "param", &value, 1), TALWEG_INVALID, "param");
    OK(talweg_step_host(model.opt, &lent, 1));
    ck_assert_float_eq(param, 8);
    on_loan(load, model.opt, &lent, 1);
    ck_assert_float_eq(param, 4);
    param = 6;
    OK(talweg_step_host(model.opt, &lent, 1));
    ck_assert_float_eq(param, 5);
    talweg_optimizer_destroy(model.opt);
}

START_TEST(a_save_before_the_first_loan_is_refused)
{
    const single model = new_model("sgd", 1, _i);
    ck_assert_int_eq(save(model.opt), TALWEG_INVALID);
    talweg_optimizer_destroy(model.opt);
}

/* Here the index says whether the first loan has a gradient. */
START_TEST(weights_loaded_before_the_first_loan_hold)
{
    const single saved = new_single("sgd lr=0.5", FLOATS(7), 1);
    OK(save(saved.opt));
    talweg_optimizer_destroy(saved.opt);

    const single model = new_model("sgd lr=0.5", 1, false);
    OK(load(model.opt));
    float param = 0, grad = 2;
    OK(talweg_step_host(model.opt, &(talweg_host_tensor){model.w, &param, _i ? &grad : NULL}, 1));
    ck_assert_float_eq(param, _i ? 6 : 7);
    param = 3;
    on_loan(talweg_step, model.opt, &(talweg_host_tensor){model.w, &param, &grad}, 1);
    ck_assert_float_eq(param, 2);
    talweg_optimizer_destroy(model.opt);
}

/* A copy from or to any page but the named rows' would fault. */
START_TEST(a_step_copies_only_the_rows_that_it_touches)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), length = page / sizeof(float);
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    OK(talweg_add_group(opt, "tables", "sparse=true"));
    talweg_tensor *table, *frozen = add(opt, "frozen", length, false);
    talweg_tensor *idle = add(opt, "idle", length, false);
    OK(talweg_add_tensor(&table, opt, "table", 2, (size_t[]){TABLE_ROWS, length}, "tables"));
    OK(talweg_allocate(opt));
    OK(talweg_freeze(frozen, true));

    const int32_t rows[] = {TABLE_ROWS - 1, 0, -1, TABLE_ROWS, 0};
    const size_t size = (TABLE_ROWS + 2) * page;
    float *memory = aligned_alloc(page, size), *grad = calloc(COUNT(rows), page);
    float *last = memory + (TABLE_ROWS - 1) * length;
    memset(memory, 0, size);
    last[length - 1] = 3;
    grad[length - 1] = 2;
    grad[length] = grad[4 * length] = 4;
    ck_assert_int_eq(mprotect(memory + length, (TABLE_ROWS - 2) * page, PROT_NONE), 0);
    ck_assert_int_eq(mprotect(last + length, 2 * page, PROT_NONE), 0);
    const talweg_host_tensor lent[] = {{table, memory, grad, rows, COUNT(rows)},
                                       {frozen, last + length, grad},
                                       {idle, last + 2 * length}};
    OK(talweg_step_host(opt, lent, COUNT(lent)));
    ck_assert_float_eq(memory[0], -4);
    ck_assert_float_eq(last[length - 1], 2);
    REFUSED(talweg_wait(opt), TALWEG_INVALID, "row index");
    talweg_optimizer_destroy(opt);
    ck_assert_int_eq(mprotect(memory, size, PROT_READ | PROT_WRITE), 0);
    free(memory);
    free(grad);
}

/* Each tensor has a page to itself, and the pages between them would fault. */
START_TEST(tensors_at_any_distance_step_and_the_gaps_stay_untouched)
{
    enum {
        TENSORS = 70
    };
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), size = page * 2 * TENSORS;
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    char *memory = aligned_alloc(page, size);
    talweg_host_tensor lent[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        char name[8], *own = memory + 2 * (TENSORS - 1 - i) * page, *param = own + i / 30;
        snprintf(name, sizeof name, "%zu", i);
        memcpy(param, FLOATS((float)i, 2), 2 * sizeof(float));
        lent[i] = (talweg_host_tensor){add(opt, name, 1, true), param, param + sizeof(float)};
        ck_assert_int_eq(mprotect(own + page, page, PROT_NONE), 0);
    }
    OK(talweg_allocate(opt));
    OK(talweg_step_host(opt, lent, TENSORS));
    for (size_t i = 0; i < TENSORS; i++)
        ck_assert_mem_eq(lent[i].param, FLOATS((float)i - 1, 2), 2 * sizeof(float));
    talweg_optimizer_destroy(opt);
    ck_assert_int_eq(mprotect(memory, size, PROT_READ | PROT_WRITE), 0);
    free(memory);
}

START_TEST(any_other_loan_has_the_whole_table)
{
    talweg_optimizer *opt = new_optimizer("sgd sparse=true");
    static float param[TABLE_ROWS * 1024];
    talweg_tensor *table = add_vector(opt, "table", COUNT(param), NULL);
    OK(talweg_allocate(opt));
    param[0] = 5;
    talweg_loan *loan;
    OK(talweg_lend(&loan, opt, &(talweg_host_tensor){table, param, (float[]){1}, (int32_t[]){9}, 1},
                   1));
    ck_assert_float_eq(read_first(table, "param"), 5);
    OK(talweg_reclaim(loan));
    talweg_optimizer_destroy(opt);
}

START_TEST(the_step_after_an_ascent_overwrites_no_tensor_that_missed_it)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5 mean=true");
    talweg_tensor *w = add(opt, "w", 1, true), *frozen = add(opt, "frozen", 1, true);
    OK(talweg_allocate(opt));
    OK(talweg_freeze(frozen, true));
    float params[] = {4, 7}, grad = 2;
    const talweg_host_tensor both[] = {{w, &params[0], &grad}, {frozen, &params[1]}};
    talweg_loan *loan;
    OK(talweg_lend(&loan, opt, both, 1));
    OK(talweg_ascend(opt, 1));
    OK(talweg_reclaim(loan));
    OK(talweg_lend(&loan, opt, both, 2));
    REFUSED(talweg_step(opt), TALWEG_INVALID, "\"frozen\" was not on loan");
    OK(talweg_reclaim(loan));
    on_loan(talweg_step, opt, both, 1);
    ASSERT_SAME_BITS(params, FLOATS(3, 7), 2);
    talweg_optimizer_destroy(opt);
}

START_TEST(a_sparse_gradient_is_lent_with_its_rows)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5 sparse=true");
    talweg_tensor *table = add_vector(opt, "table", ROWS, NULL);
    OK(talweg_allocate(opt));
    float param[ROWS] = {1, 2, 3}, grad[] = {2, 4, 6};
    const int32_t rows[] = {2, 0, 2};
    on_loan(talweg_step, opt, &(talweg_host_tensor){table, param, grad, rows, COUNT(rows)}, 1);
    ASSERT_SAME_BITS(param, FLOATS(-1, 2, -1), ROWS);
    ck_assert_uint_eq(role_size(table, "grad"), 0);

    talweg_loan *loan;
    REFUSED(talweg_lend(&loan, opt, &(talweg_host_tensor){table, param, grad, NULL, 1}, 1),
            TALWEG_INVALID, "list of rows is NULL");
    REFUSED(talweg_lend(&loan, opt, &(talweg_host_tensor){table, param, grad, rows, SIZE_MAX}, 1),
            TALWEG_INVALID, "past the limit");
    talweg_optimizer_destroy(opt);
}

START_TEST(mistaken_loans_are_refused_and_leave_the_optimizer_usable)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5"), *other = new_optimizer("sgd");
    talweg_tensor *a = add(opt, "a", 2, _i), *b = add(opt, "b", 2, _i);
    float x[] = {1, 2, 3, 4, 2, 2, 2, 2};
    talweg_loan *loan;
    REFUSED(talweg_lend(&loan, opt, &(talweg_host_tensor){a, x}, 1), TALWEG_INVALID,
            "not allocated");
    OK(talweg_allocate(opt));
    const struct {
        talweg_host_tensor second;
        const char *words;
    } mistakes[] = {
        {{b, x + 1}, "overlaps"},
        {{a, x + 2}, "lent twice"},
        {{b, NULL}, "param is NULL"},
        {{b, x + 2, x + 6, (int32_t[]){0}, 1}, "is dense"},
        {{add_vector(other, "c", 2, NULL), x + 2}, "another optimizer's"},
    };
    for (size_t i = 0; i < COUNT(mistakes); i++) {
        const talweg_host_tensor both[] = {{a, x, x + 4}, mistakes[i].second};
        REFUSED(talweg_lend(&loan, opt, both, 2), TALWEG_INVALID, mistakes[i].words);
        ck_assert_ptr_null(loan);
    }
    on_loan(talweg_step, opt, (talweg_host_tensor[]){{a, x, x + 4}, {b, x + 2, x + 6}}, 2);
    ASSERT_SAME_BITS(x, FLOATS(0, 1, 2, 3), 4);
    talweg_optimizer_destroy(other);
    talweg_optimizer_destroy(opt);
}

START_TEST(an_overlap_is_found_in_whatever_order_the_last_loan_lay)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=0.5");
    talweg_tensor *a = add(opt, "a", 2, _i), *b = add(opt, "b", 2, _i), *c = add(opt, "c", 2, _i);
    OK(talweg_allocate(opt));
    float x[6] = {0};
    for (int places = 0; places < 5 * 5 * 5; places++) {
        const int i = places % 5, j = places / 5 % 5, k = places / 25;
        const talweg_host_tensor all[] = {{a, x + i}, {b, x + j}, {c, x + k}};
        const bool are_apart = abs(i - j) > 1 && abs(j - k) > 1 && abs(i - k) > 1;
        ck_assert_int_eq(talweg_step_host(opt, all, 3), are_apart ? TALWEG_OK : TALWEG_INVALID);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

static void *pointed_at(void *object)
{
    return *(void **)object;
}

START_TEST(any_array_that_has_moved_is_noticed)
{
    char memory[4];
    void *const before[] = {memory, memory + 1, memory + 2};
    void *now[] = {memory, memory + 1, memory + 2};
    void *const objects[] = {&now[0], &now[1], &now[2]};
    ck_assert(talweg_arrays_are_at(before, objects, 3, pointed_at));
    now[_i] = memory + 3;
    ck_assert(!talweg_arrays_are_at(before, objects, 3, pointed_at));
    ck_assert(talweg_arrays_are_at(NULL, NULL, 0, NULL));
    ck_assert(!talweg_arrays_are_at(before, objects, 1, NULL));
}
END_TEST

START_TEST(a_tensor_on_loan_cannot_be_lent_again)
{
    const single model = new_model("sgd", 1, _i);
    float first = 1, second = 2;
    talweg_loan *loan, *again;
    OK(talweg_lend(&loan, model.opt, &(talweg_host_tensor){model.w, &first}, 1));
    REFUSED(talweg_lend(&again, model.opt, &(talweg_host_tensor){model.w, &second}, 1),
            TALWEG_INVALID, "lent or bound already");
    ck_assert_float_eq(read_first(model.w, "param"), 1);
    OK(talweg_reclaim(loan));
    OK(talweg_reclaim(NULL));
    talweg_optimizer_destroy(model.opt);
}

START_TEST(written_statistics_resume_the_schedule_and_the_loss_scale)
{
    const single model = new_single(
        "sgd lr=8 schedule=exponential gamma=0.5 loss_scale=dynamic growth_interval=3", NULL, 1);
    talweg_stats kept = {.step = 2, .skipped = 5, .held_back = 7, .loss_scale = 4, .streak = 2};
    OK(talweg_stats_write(model.opt, &kept));
    step_with(model, FLOATS(4));
    ASSERT_ROLE_IS(model.w, "param", -2, 1e-6);
    const talweg_stats now = stats_of(model.opt);
    ck_assert(now.step == 3 && now.skipped == 5 && now.held_back == 7 && now.streak == 0);
    ck_assert_double_eq(now.loss_scale, 8);
    kept.loss_scale = NAN;
    REFUSED(talweg_stats_write(model.opt, &kept), TALWEG_INVALID, "loss scale");
    talweg_optimizer_destroy(model.opt);
}

/* Another process has a gradient that is three times that of our second tensor. */
static bool add_other_shards(double *totals, const double *partials, size_t count, void *works)
{
    ck_assert_uint_eq(count, 2);
    for (size_t i = 0; i < TALWEG_PARTIAL_SUMS; i++)
        totals[i] = partials[i] + (1 + 9) * partials[TALWEG_PARTIAL_SUMS + i];
    return *(bool *)works;
}

START_TEST(a_joiner_gives_the_norm_of_a_model_that_the_caller_has_sharded)
{
    const double scale = (double[]){1, 1e-30, 1e30}[_i];
    bool works = true;
    talweg_optimizer *opt = new_optimizer("sgd lr=1");
    talweg_tensor *a = add_vector(opt, "a", 1, NULL), *b = add_vector(opt, "b", 1, NULL);
    OK(talweg_allocate(opt));
    OK(talweg_set(opt, NULL, "clip_norm", 6.5 * scale));
    OK(talweg_join_sums(opt, add_other_shards, &works));
    fill_role(a, "grad", (float)(3 * scale));
    fill_role(b, "grad", (float)(4 * scale));
    OK(talweg_step(opt));
    ck_assert_double_eq_tol(stats_of(opt).grad_norm / scale, 13, 1e-5);
    ASSERT_ROLE_IS(b, "param", -2 * scale, 1e-6 * scale);
    works = false;
    REFUSED(talweg_step(opt), TALWEG_CALLBACK_ERROR, "joiner");
    ck_assert_uint_eq(steps_of(b), 1);
    OK(talweg_join_sums(opt, NULL, NULL));
    OK(talweg_step(opt));
    ck_assert_double_eq_tol(stats_of(opt).grad_norm / scale, 5, 1e-5);
    talweg_optimizer_destroy(opt);
}

START_TEST(options_say_whether_they_hold_for_the_whole_optimizer)
{
    ck_assert(talweg_option_is_global("clip_norm") && talweg_option_is_global("SEED"));
    ck_assert(!talweg_option_is_global("lr") && !talweg_option_is_global(NULL));
}

void add_tests(Suite *suite)
{
    /* Not "small": Oclgrind takes memory that is used in place for uninitialised. */
    TCase *loans = add_folder_case(suite, "loans", "in_place");
    tcase_add_loop_test(loans, a_step_updates_memory_at_any_address_and_nothing_around_it, 0, 2);
    tcase_add_test(loans, a_promised_role_takes_no_device_memory_and_ends_with_the_loan);
    tcase_add_loop_test(loans, zeroed_gradients_come_back, 0, 2);
    tcase_add_loop_test(loans, gradients_that_a_call_has_zeroed_come_back, 0, 2);
    tcase_add_loop_test(loans, no_step_takes_the_gradient_of_an_earlier_loan, 0, 2);
    tcase_add_loop_test(loans, gradients_may_share_memory_with_each_other_and_with_parameters, 0,
                        2);
    tcase_add_loop_test(loans, a_tensor_without_a_gradient_rests_only_during_the_loan, 0, 2);
    tcase_add_loop_test(loans, the_average_stays_swapped_in_between_loans, 0, 2);
    tcase_add_loop_test(loans, a_swap_without_the_loan_is_refused_and_loses_nothing, 0, 2);
    tcase_add_loop_test(loans, between_loans_nothing_uses_the_parameters, 0, 2);
    tcase_add_loop_test(loans, a_save_before_the_first_loan_is_refused, 0, 2);
    tcase_add_loop_test(loans, weights_loaded_before_the_first_loan_hold, 0, 2);
    tcase_add_test(loans, a_step_copies_only_the_rows_that_it_touches);
    tcase_add_test(loans, tensors_at_any_distance_step_and_the_gaps_stay_untouched);
    tcase_add_test(loans, any_other_loan_has_the_whole_table);
    tcase_add_test(loans, the_step_after_an_ascent_overwrites_no_tensor_that_missed_it);
    tcase_add_test(loans, a_sparse_gradient_is_lent_with_its_rows);
    tcase_add_loop_test(loans, mistaken_loans_are_refused_and_leave_the_optimizer_usable, 0, 2);
    tcase_add_loop_test(loans, an_overlap_is_found_in_whatever_order_the_last_loan_lay, 0, 2);
    tcase_add_loop_test(loans, a_tensor_on_loan_cannot_be_lent_again, 0, 2);

    TCase *frameworks = add_case(suite, "frameworks", NULL);
    tcase_add_test(frameworks, written_statistics_resume_the_schedule_and_the_loss_scale);
    tcase_add_loop_test(frameworks, a_joiner_gives_the_norm_of_a_model_that_the_caller_has_sharded,
                        0, 3);
    tcase_add_loop_test(frameworks, any_array_that_has_moved_is_noticed, 0, 3);
    tcase_add_test(frameworks, options_say_whether_they_hold_for_the_whole_optimizer);
}
