/* A step never stores a non-finite value. */
#include <float.h>
#include <math.h>

#include "parts.h"

START_TEST(a_bad_element_keeps_its_parameter_and_state_while_the_rest_move)
{
    single model = new_single("adam lr=0.25", NULL, 5);
    step_with(model, FLOATS(1, 1, 1, 1, 1));
    const float w = read_first(model.w, "param"), m = read_first(model.w, "exp_avg");
    const float v = read_first(model.w, "exp_avg_sq");

    /* The last is finite, but its square is not. */
    step_with(model, FLOATS(1, NAN, INFINITY, -INFINITY, 1e30F));
    REFUSED(talweg_wait(model.opt), TALWEG_NONFINITE, "4 elements");
    const float moved[] = {read_first(model.w, "param"), read_first(model.w, "exp_avg"),
                           read_first(model.w, "exp_avg_sq")};
    ASSERT_NEAR(moved, FLOATS(-0.5F, 0.19F, 0.001999F), 3, 1e-6);
    ASSERT_ROLE(model.w, "param", FLOATS(moved[0], w, w, w, w), 0);
    ASSERT_ROLE(model.w, "exp_avg", FLOATS(moved[1], m, m, m, m), 0);
    ASSERT_ROLE(model.w, "exp_avg_sq", FLOATS(moved[2], v, v, v, v), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(waiting_tells_once_and_names_the_tensor)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1");
    talweg_tensor *bad = add_vector(opt, "bad", 5001, NULL), *big = add_vector(opt, "big", 1, NULL);
    add_vector(opt, "good", 3, NULL);
    OK(talweg_allocate(opt));
    fill_role(bad, "grad", NAN);
    OK(talweg_step(opt));
    OK(talweg_zero_grad(opt));
    OK(talweg_step(opt));
    REFUSED(talweg_wait(opt), TALWEG_NONFINITE, "5001 elements");
    ck_assert_ptr_nonnull(strstr(talweg_last_error(), "tensor \"bad\""));
    OK(talweg_wait(opt));

    fill_role(big, "param", FLT_MAX);
    fill_role(big, "grad", -FLT_MAX);
    OK(talweg_step(opt));
    REFUSED(talweg_wait(opt), TALWEG_NONFINITE, "1 element would");
    ck_assert_ptr_nonnull(strstr(talweg_last_error(), "tensor \"big\""));
    ASSERT_ROLE_IS(big, "param", FLT_MAX, 0);
    ck_assert_uint_eq(stats_of(opt).held_back, 5002);
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_guard_tests(Suite *suite)
{
    TCase *guard = add_case(suite, "guard", "small");
    tcase_add_test(guard, a_bad_element_keeps_its_parameter_and_state_while_the_rest_move);
    tcase_add_test(guard, waiting_tells_once_and_names_the_tensor);
}
