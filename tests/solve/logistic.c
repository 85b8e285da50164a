/* talweg-logistic, run as a user runs it. The objectives are those that SciPy 1.18's L-BFGS-B
 * reaches in examples/logistic/reference.py, with the same arguments. */
#include <stdio.h>
#include <stdlib.h>

#include "support/harness.h"

static void reaches(double objective, const char *arguments)
{
    static char output[1 << 16];
    char command[4096];
    snprintf(command, sizeof command, "'%s' %s 2>&1", TALWEG_LOGISTIC, arguments);
    FILE *pipe = popen(command, "r"); /* NOLINT(cert-env33-c): users start it from a shell too */
    ck_assert_ptr_nonnull(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
    const char ending[] = "converged\nobjective ", *found = strstr(output, ending);
    ck_assert_msg(pclose(pipe) == 0 && found, "%.2000s", output);
    ck_assert_double_eq_tol(strtod(found + strlen(ending), NULL) / objective, 1, 1e-4);
}

START_TEST(the_example_reaches_scipys_objective_on_a_few_images)
{
    reaches(0.401242075, "--images 500 --l2 0.01 --check");
    reaches(0.401242075, "--images 500 --l2 0.01 --solver 'newton-cg escape=false'");
}

START_TEST(the_example_reaches_scipys_objective_on_the_whole_set)
{
    reaches(0.452472789, "");
}

void add_tests(Suite *suite)
{
    tcase_add_test(add_case(suite, "few", ""),
                   the_example_reaches_scipys_objective_on_a_few_images);
    tcase_add_test(add_case(suite, "whole", "large"),
                   the_example_reaches_scipys_objective_on_the_whole_set);
}
