/* Checkpoints do not know how many ranks wrote them. The cases "save", "killed" and "resume" are
 * the stages of one run, which resume.sh takes through jobs of different sizes. */
#include <stdio.h>
#include <stdlib.h>

#include "shard/parts.h"
#include "shard/spy.h"

#define NARROW "adamw lr=0.01 param_dtype=bf16 grad_dtype=bf16 state_dtype=q8"
#define WIDE "param_dtype=f32 state_dtype=f32"

static const talweg_entry position = {"position", "here", 4};

static void assert_same_file(const char *path, const char *other)
{
    FILE *a = fopen(path, "rb"), *b = fopen(other, "rb");
    ck_assert(a && b);
    int byte, other_byte;
    do {
        byte = getc(a);
        other_byte = getc(b);
    } while (byte == other_byte && byte != EOF);
    ck_assert_msg(byte == other_byte, "the files differ at byte %ld", ftell(a));
    fclose(a);
    fclose(b);
}

START_TEST(ranks_save_the_file_that_one_process_would)
{
    twins pair = new_twins("adamw lr=0.01 param_dtype=bf16 grad_dtype=f32 state_dtype=q8", WIDE);
    take_steps(&pair, 2);
    OK(talweg_save_with(pair.sharded, path_to("sharded"), &position, 1));
    if (am_last()) {
        OK(talweg_save_with(pair.alone, path_to("alone"), &position, 1));
        assert_same_file(path_to("sharded"), path_to("alone"));
    }
    destroy_twins(pair);
}
END_TEST

START_TEST(ranks_read_and_write_the_bytes_that_one_process_would)
{
    twins pair = new_twins("adamw lr=0.01 state_dtype=q4", NULL);
    take_steps(&pair, 2);
    for (size_t i = 0; talweg_tensor_at(pair.alone, i); i++) {
        talweg_tensor *sharded = talweg_tensor_at(pair.sharded, i);
        talweg_stored stored;
        OK(talweg_describe_stored(&stored, sharded, "exp_avg"));
        stored.codes = malloc(stored.code_bytes + 1);
        stored.side = malloc(stored.side_bytes + 1);
        OK(talweg_read_stored(sharded, "exp_avg", &stored));
        OK(talweg_write_stored(talweg_tensor_at(pair.alone, i), "exp_avg", &stored));
        fill_role(sharded, "exp_avg", 0);
        OK(talweg_write_stored(sharded, "exp_avg", &stored));
        free(stored.codes);
        free(stored.side);
    }
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(ranks_export_the_file_that_one_process_would)
{
    twins pair = new_twins("adamw lr=0.01 ema=0.5 param_dtype=bf16", WIDE);
    take_steps(&pair, 2);
    OK(talweg_export(pair.sharded, path_to("sharded")));
    if (am_last()) {
        OK(talweg_export(pair.alone, path_to("alone")));
        assert_same_file(path_to("sharded"), path_to("alone"));
    }
    destroy_twins(pair);
}
END_TEST

START_TEST(whole_tensors_are_saved_and_loaded_with_their_factors)
{
    twins pair = new_twins("adafactor", "adamw");
    take_steps(&pair, 1);
    OK(talweg_save(pair.sharded, path_to("factored")));
    take_steps(&pair, 1);
    OK(talweg_load(pair.sharded, path_to("factored")));
    OK(talweg_step(pair.sharded));
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(a_load_converts_formats_as_in_one_process)
{
    twins wide = new_twins("adamw lr=0.01", "");
    take_steps(&wide, 2);
    OK(talweg_save(wide.sharded, path_to("wide")));
    destroy_twins(wide);

    twins pair = new_twins(NARROW, WIDE);
    talweg_checkpoint *file;
    OK(talweg_checkpoint_open(&file, path_to("wide")));
    FOR_BOTH (pair)
        OK(talweg_load_weights(opt, file, false));
    ASSERT_TWINS(pair, 0);
    FOR_BOTH (pair)
        OK(talweg_load_from(opt, file));
    talweg_checkpoint_close(file);
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

/* Every rank has the whole batch's gradient, so the run is the same in a job of any size. */
static void advance(talweg_optimizer *opt, uint64_t first, uint64_t end)
{
    OK(talweg_set_samples(opt, my_rank == 2 ? 2 : 1));
    for (twins keys = {.batch = first}; keys.batch < end; keys.batch++) {
        talweg_tensor *tensor;
        for (size_t t = 0; (tensor = talweg_tensor_at(opt, t)); t++) {
            float *grad = read_role(tensor, "grad");
            for (size_t i = 0, count = role_size(tensor, "grad"); i < count; i++)
                grad[i] = gradient_at(&keys, 0, tensor, i);
            write_role(tensor, "grad", grad);
            free(grad);
        }
        OK(talweg_step(opt));
    }
}

START_TEST(a_run_is_saved)
{
    twins pair = new_twins("adamw lr=0.01", NULL);
    advance(pair.sharded, 0, 2);
    OK(talweg_save_with(pair.sharded, path_to("run"), &position, 1));
    destroy_twins(pair);
}
END_TEST

START_TEST(a_rank_is_killed_in_a_later_save)
{
    twins pair = new_twins("adamw lr=0.01", NULL);
    advance(pair.sharded, 0, 1);
    const char *victim = getenv("VICTIM");
    spy_die_in_gathering(victim && strtol(victim, NULL, 10) == my_rank ? 7 : 0);
    talweg_save(pair.sharded, path_to("run"));
    destroy_twins(pair);
}
END_TEST

START_TEST(the_run_resumes_as_if_it_had_never_stopped)
{
    twins pair = new_twins("adamw lr=0.01", NULL);
    OK(talweg_load(pair.sharded, path_to("run")));
    advance(pair.sharded, 2, 4);
    advance(pair.alone, 0, 4);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

void add_checkpoint_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "checkpoints", "");
    tcase_add_test(tests, ranks_save_the_file_that_one_process_would);
    tcase_add_test(tests, ranks_read_and_write_the_bytes_that_one_process_would);
    tcase_add_test(tests, ranks_export_the_file_that_one_process_would);
    tcase_add_test(add_case(suite, "factors", "slow"),
                   whole_tensors_are_saved_and_loaded_with_their_factors);
    tcase_add_test(tests, a_load_converts_formats_as_in_one_process);
    tcase_add_test(add_case(suite, "save", "stage"), a_run_is_saved);
    tcase_add_test(add_case(suite, "killed", "stage"), a_rank_is_killed_in_a_later_save);
    tcase_add_test(add_case(suite, "resume", "stage"), the_run_resumes_as_if_it_had_never_stopped);
}
