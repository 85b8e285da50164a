/* One run in legs, each in a process of its own, which may be on another system. RELAY names the
 * file that they hand on. Without it, this process runs two legs. */
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/runs.h"

enum {
    STEPS_PER_LEG = 3
};

static talweg_optimizer *run_up_to(int legs)
{
    talweg_optimizer *opt = new_zoo();
    randomise(opt, "param", 1);
    train(opt, 1, legs * STEPS_PER_LEG);
    return opt;
}

static void run_leg(const char *path)
{
    int legs = 0;
    talweg_checkpoint *file;
    const bool has_begun = talweg_checkpoint_open(&file, path) == TALWEG_OK;
    talweg_optimizer *opt = has_begun ? new_zoo() : run_up_to(0);
    if (has_begun) {
        OK(talweg_checkpoint_read_entry(file, "legs", &legs, sizeof legs));
        OK(talweg_load_from(opt, file));
        talweg_checkpoint_close(file);
    }
    train(opt, legs * STEPS_PER_LEG + 1, (legs + 1) * STEPS_PER_LEG);
    talweg_optimizer *unbroken = run_up_to(++legs);
    assert_same_run(opt, unbroken);
    OK(talweg_save_with(opt, path, &(talweg_entry){"legs", &legs, sizeof legs}, 1));
    printf("leg %d\n", legs);
    fflush(stdout);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(unbroken);
}

START_TEST(each_leg_ends_with_the_bits_of_an_unbroken_run)
{
    const char *path = getenv("RELAY");
    if (!path)
        run_leg(RUN);
    run_leg(path ? path : RUN);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_test(add_folder_case(suite, "relay", ""),
                   each_leg_ends_with_the_bits_of_an_unbroken_run);
}
