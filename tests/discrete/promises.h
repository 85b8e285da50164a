#ifndef TESTS_DISCRETE_PROMISES_H
#define TESTS_DISCRETE_PROMISES_H

#include "support/harness.h"

void add_promises(Suite *suite);

#endif
