/* talweg.hpp, and the version macros. */
#include <type_traits>

#include <talweg/talweg.hpp>

extern "C" {
#include "support/harness.h"
}

static_assert(!std::is_copy_constructible<talweg::optimizer>::value, "two owners");
static_assert(std::is_nothrow_move_constructible<talweg::optimizer>::value, "a vector can hold it");
static_assert(!std::is_convertible<talweg_device *, talweg::device>::value, "a silent takeover");
static_assert(TALWEG_VERSION_AT_LEAST(0, 1, 99) && !TALWEG_VERSION_AT_LEAST(99, 0, 0), "ordered");
static_assert(TALWEG_VERSION_AT_LEAST(TALWEG_VERSION_MAJOR, TALWEG_VERSION_MINOR,
                                      TALWEG_VERSION_PATCH) &&
                  !TALWEG_VERSION_AT_LEAST(TALWEG_VERSION_MAJOR, TALWEG_VERSION_MINOR,
                                           TALWEG_VERSION_PATCH + 1),
              "up to this very version");

template <class Exception, class Function> static Exception thrown_by(Function function)
{
    try {
        function();
    } catch (const Exception &caught) {
        return caught;
    }
    throw std::logic_error("nothing was thrown");
}

static cl_uint holders_of(cl_command_queue queue)
{
    cl_uint count;
    CL_OK(clGetCommandQueueInfo(queue, CL_QUEUE_REFERENCE_COUNT, sizeof count, &count, nullptr));
    return count;
}

START_TEST(headers_library_and_cmake_agree_on_the_version)
{
    ck_assert_str_eq(TALWEG_VERSION_STRING, PROJECT_VERSION);
    ck_assert_str_eq(talweg_version(), PROJECT_VERSION);
}
END_TEST

START_TEST(an_optimizer_steps_and_resumes_after_its_device_handle_is_gone)
{
    talweg::optimizer opt(talweg::device::open(), "sgd lr=0.5");
    const talweg::tensor w = opt.add_tensor("w", {1, 2});
    opt.allocate();
    w.write("param", {0, 0});
    talweg::check(talweg_save(opt, "start.safetensors"));
    w.write("grad", {2, -4});
    opt.step();
    opt.wait();
    ck_assert((w.read("param") == std::vector<float>{-1, 2}));
    ck_assert_ptr_nonnull(w.view("param").buffer);

    talweg::check(talweg_load_from(opt, talweg::checkpoint::open("start.safetensors")));
    ck_assert((w.read("param") == std::vector<float>{0, 0}));
}
END_TEST

START_TEST(a_failure_throws_its_status_and_keeps_its_message)
{
    const auto no_rule =
        thrown_by<talweg::error>([] { talweg::optimizer opt(test_device(), "adamantine"); });
    const auto no_file = thrown_by<talweg::error>([] { talweg::checkpoint::open("absent"); });
    ck_assert_int_eq(no_rule.status(), TALWEG_INVALID);
    ck_assert_ptr_nonnull(strstr(no_rule.what(), "adamantine"));
    ck_assert_int_eq(no_file.status(), TALWEG_IO_ERROR);
}
END_TEST

START_TEST(an_object_ends_once_with_its_last_owner)
{
    cl_command_queue queue = talweg_device_queue(test_device());
    const cl_uint before = holders_of(queue);
    {
        auto kept = talweg::device::from_queue(queue), replaced = talweg::device::from_queue(queue);
        ck_assert_uint_eq(holders_of(queue), before + 2);
        replaced = std::move(kept);
        ck_assert_uint_eq(holders_of(queue), before + 1);
        const talweg::device adopted(replaced.release());
        ck_assert(adopted && !replaced);
    }
    ck_assert_uint_eq(holders_of(queue), before);
}
END_TEST

START_TEST(a_loan_ends_with_its_scope_or_when_reclaimed)
{
    talweg::optimizer opt(test_device(), "sgd lr=0.5");
    const talweg::tensor w = opt.add_tensor("w", {1});
    opt.allocate();
    float param = 3, grad = 2;
    {
        const talweg::loan loan(opt, {{w, &param, &grad}});
        opt.step();
    }
    ck_assert_float_eq(param, 2);
    talweg::loan loan(opt, {{w, &param, &grad}});
    opt.step();
    loan.reclaim();
    ck_assert_float_eq(param, 1);
}
END_TEST

/* (x - 3)^2 */
static talweg_reply parabola(talweg_call &call)
{
    float x;
    CL_OK(clEnqueueReadBuffer(call.queue, call.x.buffer, CL_TRUE, 0, sizeof x, &x, 0, nullptr,
                              nullptr));
    const float slope = 2 * (x - 3);
    CL_OK(clEnqueueWriteBuffer(call.queue, call.out.buffer, CL_TRUE, 0, sizeof slope, &slope, 0,
                               nullptr, nullptr));
    call.value = (x - 3) * (x - 3);
    return TALWEG_CONTINUE;
}

START_TEST(a_callbacks_exception_comes_out_and_the_moved_solver_goes_on)
{
    talweg::solver solver;
    bool fails = true;
    {
        talweg::solver first(test_device(), "lbfgs dtype=fp32", 1);
        first.set_callback(TALWEG_OBJECTIVE, [&fails](talweg_call &call) {
            return fails ? throw std::range_error("mine") : parabola(call);
        });
        solver = std::move(first);
    }
    const auto mine = thrown_by<std::range_error>([&] { solver.iterate(); });
    ck_assert_str_eq(mine.what(), "mine");

    fails = false;
    ck_assert_int_eq(solver.run().outcome, TALWEG_CONVERGED);
    double x;
    talweg::check(talweg_solver_read(solver, "x", &x, 1));
    ck_assert_double_eq_tol(x, 3, 1e-5);

    solver.set_callback(TALWEG_OBJECTIVE, [](talweg_call &) { return TALWEG_FAIL; });
    ck_assert_int_eq(thrown_by<talweg::error>([&] { solver.run(); }).status(),
                     TALWEG_CALLBACK_ERROR);
    solver.set_callback(TALWEG_OBJECTIVE, nullptr);
    ck_assert_int_eq(thrown_by<talweg::error>([&] { solver.run(); }).status(), TALWEG_INVALID);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "handles", "");
    tcase_add_test(tests, headers_library_and_cmake_agree_on_the_version);
    tcase_add_test(tests, an_optimizer_steps_and_resumes_after_its_device_handle_is_gone);
    tcase_add_test(tests, a_failure_throws_its_status_and_keeps_its_message);
    tcase_add_test(tests, an_object_ends_once_with_its_last_owner);
    tcase_add_test(tests, a_loan_ends_with_its_scope_or_when_reclaimed);
    tcase_add_test(tests, a_callbacks_exception_comes_out_and_the_moved_solver_goes_on);
}
