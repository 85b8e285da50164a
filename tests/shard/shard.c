#include "shard/parts.h"

void add_tests(Suite *suite)
{
    add_step_tests(suite);
    /* A rank on its own is an ordinary optimizer. */
    if (rank_count > 1) {
        add_feature_tests(suite);
        add_memory_tests(suite);
        add_error_tests(suite);
    }
    add_checkpoint_tests(suite);
}
