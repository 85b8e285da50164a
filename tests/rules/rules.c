#include "rules/suites.h"

void add_tests(Suite *suite)
{
    add_agreement_tests(suite);
    add_whole_tensor_tests(suite);
    add_case_tests(suite);
    add_textbook_tests(suite);
    add_theory_tests(suite);
}
