/* The parts of test-rules. They share a program so that no kernel is compiled twice at once. */
#ifndef TESTS_RULES_SUITES_H
#define TESTS_RULES_SUITES_H

#include "support/harness.h"

void add_agreement_tests(Suite *suite);
void add_whole_tensor_tests(Suite *suite);
void add_case_tests(Suite *suite);
void add_textbook_tests(Suite *suite);
void add_theory_tests(Suite *suite);

#endif
