/* What the library promises on a card with its own memory. */
#include "discrete/promises.h"

#include <stdio.h>
#include <stdlib.h>

#include "discrete/card.h"
#include "support/fixture.h"

/* More steps than the health watch lets pass, so that it reads the ledger twice. */
START_TEST(steps_changes_and_statistics_use_pinned_memory_alone)
{
    single model = new_single("sgd lr=1 clip_norm=10", NULL, 2);
    talweg_tensor *w = model.w;
    fill_role(w, "grad", 1);
    for (int t = 1; t <= 1000; t++) {
        OK(talweg_set(model.opt, NULL, "lr", t));
        OK(talweg_freeze(w, t % 2));
        OK(talweg_step(model.opt));
    }
    OK(talweg_stats_request(model.opt));
    OK(talweg_sit_out(w));
    OK(talweg_step(model.opt));
    OK(talweg_zero_grad(model.opt));
    while (!talweg_stats_ready(model.opt))
        continue;
    ck_assert_uint_eq(stats_of(model.opt).step, 1000);
    ck_assert_int_eq(card_take_pageable_transfers(), 0);
    ASSERT_ROLE_IS(w, "param", -500.0 * 501, 0); /* the sum of the even rates */
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* One table is larger than a block of pinned memory, and several are under way at once. */
START_TEST(each_step_gets_its_own_copy_of_a_large_table)
{
    enum {
        TENSORS = 50000
    };
    talweg_optimizer *opt = new_optimizer("sgd lr=1");
    for (size_t i = 0; i < TENSORS; i++) {
        char name[16];
        snprintf(name, sizeof name, "%zu", i);
        add_vector(opt, name, 1, NULL);
    }
    OK(talweg_allocate(opt));
    const size_t samples[] = {0, 1, TENSORS / 2, TENSORS - 2, TENSORS - 1};
    for (size_t step = 0; step < 3; step++) {
        for (size_t i = 0; i < TENSORS; i++)
            talweg_freeze(talweg_tensor_at(opt, i), i % 4 <= step);
        OK(talweg_step(opt));
    }
    ck_assert_int_eq(card_take_pageable_transfers(), 0);
    for (size_t i = 0; i < COUNT(samples); i++)
        ck_assert_uint_eq(steps_of(talweg_tensor_at(opt, samples[i])), samples[i] % 4);
    talweg_optimizer_destroy(opt);
}
END_TEST

/* Prodigy clears its sums with a fill, as a load does the roles that its file lacks. */
START_TEST(the_library_clears_buffers_as_apples_driver_needs)
{
    single model = new_single("prodigy", NULL, 2);
    step_with(model, FLOATS(1, -1));
    float *moved = read_role(model.w, "param");
    ck_assert(moved[0] < 0 && moved[1] == -moved[0]);
    free(moved);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_promises(Suite *suite)
{
    TCase *promises = add_case(suite, "promises", "");
    tcase_add_checked_fixture(promises, card_install, NULL);
    tcase_add_test(promises, steps_changes_and_statistics_use_pinned_memory_alone);
    tcase_add_test(promises, each_step_gets_its_own_copy_of_a_large_table);
    tcase_add_test(promises, the_library_clears_buffers_as_apples_driver_needs);
}
