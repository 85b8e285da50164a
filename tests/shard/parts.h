/* The files of test-shard. */
#ifndef TESTS_SHARD_PARTS_H
#define TESTS_SHARD_PARTS_H

#include "shard/twins.h"

void add_step_tests(Suite *suite);
void add_feature_tests(Suite *suite);
void add_memory_tests(Suite *suite);
void add_error_tests(Suite *suite);
void add_checkpoint_tests(Suite *suite);

#endif
