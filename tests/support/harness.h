/* What every test program shares: its main, its device, and assertions on statuses. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <check.h>
#include <string.h>

#include <talweg/opencl.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define OK(call) ck_assert_msg((call) == TALWEG_OK, "%s: %s", #call, talweg_last_error())
#define CL_OK(call) ck_assert_int_eq(call, CL_SUCCESS)

/* The call must fail with `status`, and its message must hold `words`. */
#define REFUSED(call, status, words)                                                               \
    do {                                                                                           \
        ck_assert_int_eq(call, status);                                                            \
        ck_assert_msg(strstr(talweg_last_error(), words), "no \"%s\" in: %s", words,               \
                      talweg_last_error());                                                        \
    } while (0)

/* Values for OCL_ICD_VENDORS. The mock is a GPU that gives no context, in tests/device. */
#define POCL_ALONE VENDORS "pocl/"
#define MOCK_ALONE VENDORS "mock/"
#define POCL_AND_MOCK VENDORS

/* Each test program defines this, and adds its tests to the cases that it asks add_case for. */
void add_tests(Suite *suite);

/* Cases tagged "small" also run under Oclgrind; those tagged "large" only when asked for, and
 * those tagged "pocl" only where it is installed. */
TCase *add_case(Suite *suite, const char *name, const char *tags);

/* For --list: prints the tests that Check's variables select, and runs none. */
int list_tests(void);

/* Opened on first use, inside the test's own process, and closed when the test ends. */
talweg_device *test_device(void);

#endif
