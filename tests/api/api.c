#include "parts.h"

void add_tests(Suite *suite)
{
    add_spec_tests(suite);
    add_group_tests(suite);
    add_tensor_tests(suite);
    add_argument_tests(suite);
    add_capacity_tests(suite);
    add_lifetime_tests(suite);
    add_own_rule_tests(suite);
}
