#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#ifndef _WIN32
#include <dlfcn.h>
#endif

enum {
    TIMEOUT_SECONDS = 300 /* a cold kernel cache on a busy machine */
};

static talweg_device *device;

talweg_device *test_device(void)
{
    if (device)
        return device;
    OK(talweg_device_open(&device, NULL));
#ifdef WITH_CLBLAST
    OK(talweg_tune_clblast(device)); /* halves the time that a matrix product compiles */
#endif
    return device;
}

static void close_device(void)
{
    talweg_device_close(device);
    device = NULL;
}

TCase *add_case(Suite *suite, const char *name, const char *tags)
{
    TCase *tests = tcase_create(name);
    tcase_set_tags(tests, tags);
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    tcase_add_checked_fixture(tests, NULL, close_device);
    suite_add_tcase(suite, tests);
    return tests;
}

static void set_by_default(const char *variable, const char *value)
{
#ifdef _WIN32
    if (!getenv(variable))
        _putenv_s(variable, value);
#else
    setenv(variable, value, 0);
#endif
}

/* Each test is a fork, which would spend more time on linking PoCL's compiler than on its work.
 * Oclgrind, which comes by LD_PRELOAD, brings another version of that compiler. */
static void link_pocl_once(void)
{
#ifndef _WIN32
    FILE *icd = getenv("LD_PRELOAD") ? NULL : fopen(POCL_ALONE "pocl.icd", "r");
    if (!icd)
        return;
    char library[4096];
    if (fscanf(icd, "%4095[^\n]", library) == 1)
        dlopen(library, RTLD_NOW);
    fclose(icd);
#endif
}

int main(int argc, char **argv)
{
    /* PoCL would otherwise swallow the host's integer divisions by zero. */
    set_by_default("POCL_SIGFPE_HANDLER", "0");
    const bool has_pocl = access(POCL_ALONE "pocl.icd", R_OK) == 0;
    if (!getenv("CK_INCLUDE_TAGS"))
        set_by_default("CK_EXCLUDE_TAGS", has_pocl ? "large" : "large pocl");
#ifdef _WIN32
    (void)argc;
#else
    if (argc > 1 && strcmp(argv[1], "--list") == 0)
        return list_tests();
#endif
    link_pocl_once();
    Suite *suite = suite_create(argv[0]);
    add_tests(suite);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
