#include "parts.h"

void add_tests(Suite *suite)
{
    add_queue_tests(suite);
    add_binding_tests(suite);
    add_growth_tests(suite);
    add_guard_tests(suite);
}
