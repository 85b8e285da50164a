/* Each file of this folder adds its own cases. */
#ifndef TESTS_API_PARTS_H
#define TESTS_API_PARTS_H

#include "support/fixture.h"

void add_spec_tests(Suite *suite);
void add_group_tests(Suite *suite);
void add_tensor_tests(Suite *suite);
void add_argument_tests(Suite *suite);
void add_capacity_tests(Suite *suite);
void add_lifetime_tests(Suite *suite);
void add_own_rule_tests(Suite *suite);

void add_queue_tests(Suite *suite);
void add_binding_tests(Suite *suite);
void add_growth_tests(Suite *suite);
void add_guard_tests(Suite *suite);

static inline double option_of(talweg_optimizer *opt, const char *group, const char *key)
{
    double value;
    OK(talweg_get(&value, opt, group, key));
    return value;
}

static inline const char *spec_of(talweg_optimizer *opt, const char *group)
{
    const char *spec;
    OK(talweg_get_spec(&spec, opt, group));
    return spec;
}

static inline talweg_view view_of(talweg_tensor *tensor, const char *role)
{
    talweg_view view;
    OK(talweg_get_view(&view, tensor, role));
    return view;
}

#endif
