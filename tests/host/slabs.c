/* State in the caller's memory. */
#include <stdlib.h>

#include <talweg/host.h>

#include "support/fixture.h"

enum {
    PAGE = 4096,
    SIZE = 37 /* whole vectors and a tail */
};

static struct {
    int live, left; /* slabs, and how many more may be allocated */
} pool;

static void *allocate(size_t bytes, void *user)
{
    ck_assert_ptr_eq(user, &pool);
    if (pool.left == 0)
        return NULL;
    pool.left--;
    pool.live++;
    return memset(aligned_alloc(PAGE, (bytes + PAGE - 1) / PAGE * PAGE), 0, bytes);
}

static void release(void *slab, void *user)
{
    ck_assert_ptr_eq(user, &pool);
    pool.live--;
    free(slab);
}

static const talweg_allocator allocator = {allocate, release, &pool};

static single new_hosted(const char *spec, int slabs)
{
    pool.live = 0;
    pool.left = slabs;
    talweg_optimizer *opt = new_optimizer(spec);
    OK(talweg_set_allocator(opt, &allocator));
    add_vector(opt, "before", 5, NULL);
    return (single){opt, add_vector(opt, "w", SIZE, NULL)};
}

static void finish(single model)
{
    talweg_optimizer_destroy(model.opt);
    ck_assert_int_eq(pool.live, 0);
}

static talweg_stored stored_of(talweg_tensor *tensor, const char *role)
{
    talweg_stored stored;
    void *slab;
    OK(talweg_locate(&stored, &slab, tensor, role));
    ck_assert((slab != NULL) == (stored.codes != NULL));
    return stored;
}

static float *floats_of(talweg_tensor *tensor, const char *role)
{
    float *values = stored_of(tensor, role).codes;
    ck_assert_ptr_nonnull(values);
    return values;
}

/* With a gradient of 1, in the parameters of Talweg's own buffer. */
static void step(single model)
{
    talweg_loan *loan;
    fill_role(model.w, "grad", 1);
    OK(talweg_lend(&loan, model.opt, NULL, 0));
    OK(talweg_step(model.opt));
    OK(talweg_reclaim(loan));
}

START_TEST(a_step_updates_the_slab_and_takes_what_the_caller_wrote_there)
{
    const single model = new_hosted("sgd lr=1 momentum=0.5", 1);
    OK(talweg_allocate(model.opt));
    float *velocity = floats_of(model.w, "momentum_buffer");
    step(model);
    ck_assert_float_eq(velocity[SIZE - 1], 1);
    velocity[0] = 8;
    ck_assert_float_eq(read_first(model.w, "momentum_buffer"), 8);
    step(model);
    ASSERT_SAME_BITS(velocity, FLOATS(5, 1.5F), 2);
    ck_assert_float_eq(read_first(model.w, "param"), -6);
    fill_role(model.w, "momentum_buffer", 3);
    ck_assert_float_eq(velocity[SIZE - 1], 3);
    REFUSED(talweg_step(model.opt), TALWEG_INVALID, "call talweg_lend first");
    REFUSED(talweg_set_allocator(model.opt, &allocator), TALWEG_INVALID, "before talweg_allocate");
    finish(model);
}

START_TEST(a_step_by_tensor_returns_the_slabs_at_its_end)
{
    const single model = new_hosted("sgd lr=1 momentum=0.5", 1);
    OK(talweg_allocate(model.opt));
    const float *velocity = floats_of(model.w, "momentum_buffer");
    fill_role(model.w, "grad", 2);
    OK(talweg_step_begin(model.opt));
    OK(talweg_step_tensor(model.w));
    OK(talweg_step_end(model.opt));
    ck_assert_float_eq(velocity[0], 2);
    finish(model);
}

START_TEST(an_edit_of_the_velocity_leaves_the_iterate_where_it_was)
{
    const single model = new_hosted("nag lr=1 momentum=0.5", 2);
    OK(talweg_allocate(model.opt));
    float *velocity = floats_of(model.w, "momentum_buffer");
    step(model);
    velocity[0] = 0;
    step(model);
    ck_assert_float_eq(read_first(model.w, "iterate"), -2);
    finish(model);
}

START_TEST(narrow_state_is_located_with_its_side_data)
{
    const single model = new_hosted("sgd momentum=0.5 state_dtype=q8", 1);
    OK(talweg_allocate(model.opt));
    step(model);
    const talweg_stored stored = stored_of(model.w, "momentum_buffer");
    ck_assert_str_eq(stored.format, "q8");
    float values[SIZE];
    OK(talweg_decode(values, &stored));
    for (size_t i = 0; i < SIZE; i++)
        ck_assert_float_eq(values[i], 1);
    finish(model);
}

START_TEST(roles_that_are_worked_out_lie_nowhere)
{
    const single model = new_hosted("nag ema=0.5", 3);
    OK(talweg_allocate(model.opt));
    ck_assert_ptr_null(stored_of(model.w, "average").codes);
    step(model);
    ck_assert_ptr_nonnull(stored_of(model.w, "average").codes);
    ck_assert_ptr_null(stored_of(model.w, "iterate").codes);
    finish(model);
}

START_TEST(offsets_and_what_comes_of_them_lie_nowhere)
{
    const single model = new_hosted(_i ? "prodigy" : "schedule_free_adamw", 4);
    OK(talweg_allocate(model.opt));
    step(model);
    ck_assert_ptr_nonnull(stored_of(model.w, "exp_avg_sq").codes);
    ck_assert_ptr_null(stored_of(model.w, _i ? "p0" : "z").codes);
    if (!_i)
        ck_assert_ptr_null(stored_of(model.w, "average").codes);
    finish(model);
}

START_TEST(a_resize_takes_the_callers_edits_to_the_new_slab)
{
    const single model = new_hosted("sgd momentum=0.5", 3);
    OK(talweg_allocate(model.opt));
    (floats_of(model.w, "momentum_buffer"))[30] = 7;
    OK(talweg_select_rows(&model.w, 1, (int32_t[]){30, TALWEG_NEW_ROW}, 2, NULL));
    const float *velocity = floats_of(model.w, "momentum_buffer");
    ASSERT_SAME_BITS(velocity, FLOATS(7, 0), 2);
    finish(model);
}

START_TEST(located_state_stays_in_its_slab_while_tensors_come_and_go)
{
    const single model = new_hosted("sgd lr=1 momentum=0.5", 9);
    OK(talweg_allocate(model.opt));
    const float *velocity = floats_of(model.w, "momentum_buffer");
    step(model);
    talweg_tensor *before = talweg_tensor_at(model.opt, 0);
    OK(talweg_remove_tensors(&before, 1));
    OK(talweg_reformat(model.w, "param_dtype=bf16 grad_dtype=f16"));
    add_vector(model.opt, "late", 5, NULL);
    OK(talweg_allocate(model.opt));
    step(model);
    ck_assert_ptr_eq(stored_of(model.w, "momentum_buffer").codes, velocity);
    ck_assert_float_eq(velocity[0], 1.5F);
    ck_assert_float_eq(read_first(model.w, "master"), -2.5F);
    OK(talweg_reset_tensor(model.w));
    ck_assert_float_eq(velocity[0], 0);
    ck_assert_float_eq(read_first(model.w, "master"), -2.5F);
    finish(model);
}

START_TEST(a_removal_packs_what_is_not_located_and_releases_the_old_slab)
{
    const single model = new_hosted("sgd lr=1 momentum=0.5", 2);
    OK(talweg_allocate(model.opt));
    step(model);
    talweg_tensor *before = talweg_tensor_at(model.opt, 0);
    OK(talweg_remove_tensors(&before, 1));
    ck_assert(pool.live == 1 && pool.left == 0);
    ASSERT_ROLE_IS(model.w, "momentum_buffer", 1, 0);
    finish(model);
}

START_TEST(an_allocator_without_memory_is_an_ordinary_failure)
{
    const single model = new_hosted("adam", 1);
    REFUSED(talweg_allocate(model.opt), TALWEG_NO_MEMORY, "no room");
    ck_assert_int_eq(pool.live, 0);
    pool.left = 2;
    OK(talweg_allocate(model.opt));
    finish(model);
}

START_TEST(one_call_gives_all_counts_and_scalars)
{
    const single model = new_hosted("schedule_free_sgd lr=0.25", 3);
    OK(talweg_allocate(model.opt));
    step(model);
    OK(talweg_sit_out(talweg_tensor_at(model.opt, 0)));
    step(model);
    talweg_progress progress[2];
    REFUSED(talweg_get_progress(progress, model.opt, 1), TALWEG_INVALID, "2 tensors");
    OK(talweg_get_progress(progress, model.opt, 2));
    ck_assert(progress[0].steps == 1 && progress[1].steps == 2);
    ck_assert_str_eq(rule_named("schedule_free_sgd")->slots[1].name, "lr_max");
    ck_assert_float_eq(progress[1].scalars[1], 0.25F);
    finish(model);
}

START_TEST(the_training_weights_can_be_read_while_the_average_is_swapped_in)
{
    const single model = new_single("sgd lr=1 mean=true", NULL, 1);
    step_with(model, FLOATS(1));
    step_with(model, FLOATS(1));
    float value;
    REFUSED(talweg_read(model.w, "stash", &value, 1), TALWEG_INVALID, "no role");
    OK(talweg_swap_in_average(model.opt));
    OK(talweg_read(model.w, "stash", &value, 1));
    ck_assert(value == -2 && read_first(model.w, "param") == -1.5F);
    talweg_optimizer_destroy(model.opt);
}

void add_tests(Suite *suite)
{
    TCase *slabs = add_case(suite, "slabs", "in_place");
    tcase_add_test(slabs, a_step_updates_the_slab_and_takes_what_the_caller_wrote_there);
    tcase_add_test(slabs, a_step_by_tensor_returns_the_slabs_at_its_end);
    tcase_add_test(slabs, an_edit_of_the_velocity_leaves_the_iterate_where_it_was);
    tcase_add_test(slabs, narrow_state_is_located_with_its_side_data);
    tcase_add_test(slabs, roles_that_are_worked_out_lie_nowhere);
    tcase_add_loop_test(slabs, offsets_and_what_comes_of_them_lie_nowhere, 0, 2);
    tcase_add_test(slabs, a_resize_takes_the_callers_edits_to_the_new_slab);
    tcase_add_test(slabs, located_state_stays_in_its_slab_while_tensors_come_and_go);
    tcase_add_test(slabs, a_removal_packs_what_is_not_located_and_releases_the_old_slab);
    tcase_add_test(slabs, an_allocator_without_memory_is_an_ordinary_failure);
    tcase_add_test(slabs, one_call_gives_all_counts_and_scalars);
    tcase_add_test(slabs, the_training_weights_can_be_read_while_the_average_is_swapped_in);
}
