/* Check cannot list tests, so this has it run them, and ends each one's process as it is forked. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/harness.h"

static void end_test(void)
{
    tcase_fn_start("", __FILE__, __LINE__); /* Check wants to hear from every test */
    _exit(EXIT_SUCCESS);
}

int list_tests(void)
{
    pthread_atfork(NULL, NULL, end_test);
    Suite *suite = suite_create("list");
    add_tests(suite);
    SRunner *runner = srunner_create(suite);
    srunner_set_fork_status(runner, CK_FORK);
    srunner_run_all(runner, CK_VERBOSE);
    srunner_free(runner);
    return EXIT_SUCCESS;
}
